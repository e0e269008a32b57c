//! Gets the values of settings files, with as few `cue` processes as possible.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use super::parse::Settings;
use super::{Content, SettingsFile};
use crate::steps::cue::Package;
use crate::sys::cancel::Cancel;
use crate::sys::process::{self, Limit, Process};
use crate::text::{indented, relative, shown};

pub fn evaluate_all(files: &[&SettingsFile], cancel: &Cancel) -> Result<HashMap<PathBuf, Settings>> {
    let mut declared = HashMap::new();
    let mut modules: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &file in files {
        match &file.content {
            Content::Yaml(value) => _ = declared.insert(file.path.clone(), file.declared(value)?),
            Content::Cue(package) => {
                let root = package.name.as_ref().and(package.module.as_ref()).map(|module| &module.root);
                modules.entry(root).or_default().push((file, package));
            }
        }
    }
    for (root, members) in modules {
        let cue = Cue::find()?;
        let packages: Vec<_> = members.iter().map(|(_, package)| *package).collect();
        // One bad package fails the whole call, so then each is asked alone, to name the file.
        let mut together =
            root.and_then(|root| export_all(&cue, root, &packages, cancel).ok()).into_iter().flatten();
        for (file, package) in members {
            let value = together.next().map_or_else(|| export_one(&cue, package, cancel), Ok);
            let settings = value.and_then(as_settings).with_context(|| shown(&file.path))?;
            declared.insert(file.path.clone(), file.declared(&settings)?);
        }
    }
    Ok(declared)
}

fn export_all(cue: &Cue, root: &Path, packages: &[&Package], cancel: &Cancel) -> Result<Vec<Value>> {
    let argument = |package: &&Package| {
        format!(
            "./{}:{}",
            relative(&package.dir, root).display(),
            package.name.as_deref().unwrap_or_default()
        )
    };
    let arguments: Vec<_> = packages.iter().map(argument).collect();
    cue.export(root, &arguments.iter().map(String::as_str).collect::<Vec<_>>(), None, cancel)
}

fn export_one(cue: &Cue, package: &Package, cancel: &Cancel) -> Result<Value> {
    let argument = package.name.as_ref().map_or("yconverge.cue".into(), |name| format!(".:{name}"));
    let export =
        |field| cue.export(&package.dir, &[&argument], field, cancel).map(|mut values| values.remove(0));
    // The fields that we do not read need not be concrete, so after a failure ours are asked for one by one.
    let value = export(None).or_else(|whole_error| {
        let mut fields = Map::new();
        for field in ["step", "yconverge", "before", "inventory"] {
            match export(Some(field)) {
                Ok(value) => _ = fields.insert(field.into(), value),
                Err(error) if is_absent(&error, field) && field != "step" => {}
                Err(error) => return Err(if is_absent(&error, field) { whole_error } else { error }),
            }
        }
        Ok(fields.into())
    });
    cancel.check()?;
    value.map_err(|error| anyhow::anyhow!("it does not evaluate:\n{}", indented(&format!("{error:#}"))))
}

/// Gives a CUE package the shape of a `yconverge.yaml`.
fn as_settings(package: Value) -> Result<Value> {
    if let Some(field) = ["before", "inventory"]
        .into_iter()
        .find(|field| package.get(field).is_some_and(|_| package["yconverge"].get(field).is_none()))
    {
        bail!("`{field}` would be ignored at the top level; write `yconverge: {field}: …`");
    }
    let no_checks = json!({"checks": []});
    let Some(step) = package.get("step").or(package.get("yconverge").map(|_| &no_checks)) else {
        bail!("it has no top-level field `step`; for a step without checks, write `step: checks: []`");
    };
    let fields = step.as_object().context("`step` must be a struct with `checks`")?;
    // A vendored schema may add fields of its own, but then it has `checks` too.
    for field in fields.keys().map(String::as_str).filter(|field| *field != "checks") {
        match field {
            "before"
            | "inventory"
            | "contexts"
            | "manifests"
            | "variables"
            | "render"
            | "inputs"
            | "enableHelm"
            | "restartOnConfigChange"
            | "wait"
            | "timeout" => {
                bail!("`{field}` belongs at the top level, in the struct `yconverge` beside `step`")
            }
            "dependsOn" => bail!("`dependsOn` is for yconverge.yaml; in CUE, import the directory"),
            _ if !fields.contains_key("checks") => bail!("unknown field `step.{field}`, expected `checks`"),
            _ => {}
        }
    }
    let mut settings = package
        .get("yconverge")
        .map_or(Some(Map::new()), |own| own.as_object().cloned())
        .context("`yconverge` must be a struct")?;
    if settings.contains_key("dependsOn") || settings.contains_key("checks") {
        bail!(
            "`yconverge` takes neither `dependsOn` nor `checks`; import the directory, or use `step: checks`"
        );
    }
    settings.insert("checks".into(), step["checks"].clone());
    Ok(settings.into())
}

const LIMIT: Duration = Duration::from_secs(60);

pub struct Cue(PathBuf);

/// Whether the export of one field failed because the package has no such field.
pub fn is_absent(error: &anyhow::Error, field: &str) -> bool {
    error.to_string().starts_with(&format!("reference \"{field}\" not found"))
}

impl Cue {
    pub fn find() -> Result<Self> {
        let advice = "yconverge.cue files need it. Install it from \
                      https://cuelang.org/docs/introduction/installation/";
        process::find("cue", advice).map(Self)
    }

    /// One value for each of `packages`, which are relative to the module at `root`.
    pub fn export(
        &self,
        root: &Path,
        packages: &[&str],
        field: Option<&str>,
        cancel: &Cancel,
    ) -> Result<Vec<Value>> {
        let mut args = vec![OsString::from("export"), "--out=json".into()];
        args.extend(field.map(|field| format!("--expression={field}").into()));
        args.extend(packages.iter().map(OsString::from));
        let finished = Process::new(&self.0, args, Limit::Total(LIMIT)).dir(root).capture("", cancel)?;
        if !finished.status.is_success() {
            match finished.stderr.trim_end() {
                "" => bail!("cue: {}", finished.status),
                message => bail!("{message}"),
            }
        }
        let values = serde_json::Deserializer::from_str(&finished.stdout).into_iter();
        let values: Vec<Value> = values.collect::<Result<_, _>>()?;
        if values.len() != packages.len() {
            bail!("cue gave {} values for {} packages", values.len(), packages.len());
        }
        Ok(values)
    }
}
