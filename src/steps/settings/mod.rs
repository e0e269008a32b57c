//! A directory's `yconverge.yaml` or `yconverge.cue`.

pub mod evaluate;
pub mod parse;
pub mod spec;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use self::parse::{Settings, SettingsError, typed};
use self::spec::Spec;
use super::cue::Package;
use super::input::Inputs;
use super::step_dir::{self, SETTINGS_NAMES};
use crate::sys::files;
use crate::text::shown;
use crate::yaml::{self, walker};

/// Read as far as that can be done without `cue`, which is enough for the order of the steps.
pub struct SettingsFile {
    pub path: PathBuf,
    pub depends_on: Vec<PathBuf>,
    /// Other files that its meaning depends on.
    pub inputs: Inputs,
    pub content: Content,
    text: String,
}

pub enum Content {
    Yaml(Value),
    Cue(Package),
}

impl SettingsFile {
    pub fn read(dir: &Path, seen: &mut Inputs) -> Result<Option<Self>> {
        let [yaml, cue] = SETTINGS_NAMES.map(|name| dir.join(name));
        match (yaml.is_file(), cue.is_file()) {
            (true, true) => bail!("{} has both yconverge.yaml and yconverge.cue; keep one", shown(dir)),
            (true, false) => Self::read_yaml(yaml, dir, seen).map(Some),
            (false, true) => Self::read_cue(cue, seen).map(Some),
            (false, false) if dir.join("yconverge.yml").is_file() => {
                bail!("{} would be ignored; name it yconverge.yaml", shown(&dir.join("yconverge.yml")))
            }
            (false, false) => Ok(None),
        }
    }

    fn read_yaml(path: PathBuf, dir: &Path, seen: &mut Inputs) -> Result<Self> {
        let text = files::read(&path, files::MAX_SETTINGS_BYTES)?;
        let mut value = files::parse(&path, &text, yaml::parse_one)?;
        if value.is_null() {
            value = Value::Object(Default::default());
        }
        let spec = typed::<Spec<Value, Value>>(&value);
        let mut file =
            Self { path, text, content: Content::Yaml(value), depends_on: Vec::new(), inputs: Inputs::new() };
        let depends_on = spec.map_err(|error| file.with_location(error))?.depends_on;
        for (index, entry) in depends_on.into_iter().flatten().enumerate() {
            let found = step_dir::resolve_pattern(dir, &entry.0, seen);
            let at_entry =
                |error| SettingsError::new(format!("dependsOn: {error:#}")).under(index).under("dependsOn");
            file.depends_on.extend(found.map_err(|error| file.with_location(at_entry(error)))?);
        }
        Ok(file)
    }

    fn read_cue(path: PathBuf, seen: &mut Inputs) -> Result<Self> {
        let text = files::read(&path, files::MAX_SETTINGS_BYTES)?;
        let mut inputs = Inputs::new();
        let package = Package::read(&path, &mut inputs);
        seen.extend(inputs.iter().cloned());
        let package = package?;
        let depends_on = package.dependencies(seen).with_context(|| shown(&path))?;
        Ok(Self { path, text, depends_on, inputs, content: Content::Cue(package) })
    }

    /// `value` has the shape of a `yconverge.yaml`.
    pub fn declared(&self, value: &Value) -> Result<Settings> {
        Settings::from_value(value).map_err(|error| self.with_location(error))
    }

    fn with_location(&self, SettingsError { path, message }: SettingsError) -> anyhow::Error {
        let line = match self.content {
            Content::Yaml(_) => walker::line_of(&self.text, &path),
            Content::Cue(_) => {
                let quoted = message.split(['"', '`']).nth(1);
                let words: Vec<_> = path.last().map(String::as_str).into_iter().chain(quoted).collect();
                line_in_cue(&self.text, &words)
            }
        };
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        anyhow!("{}{line}: {message}", shown(&self.path))
    }
}

/// CUE can compute a value anywhere, so a line is given only where a single one has all the `words`.
fn line_in_cue(text: &str, words: &[&str]) -> Option<usize> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| words.iter().all(|word| line.contains(word)));
    match (lines.next(), lines.next()) {
        (Some((_, number)), None) => Some(number),
        _ => None,
    }
}
