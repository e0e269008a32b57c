//! Reading text files as people save them, and telling later whether any has changed.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::secrets::Secrets;
use crate::steps::input::{Glob, Input, Inputs, WILDCARDS};
use crate::text::shown;
use crate::yaml;
use crate::yaml::walker::Refusal;

pub const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// A kustomization can hold patches and literals inline.
pub const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// A file names something that is not there. An action may yet make it.
#[derive(Debug)]
pub struct MissingInput {
    file: PathBuf,
    entry: String,
}

impl MissingInput {
    pub fn new(file: &Path, entry: &str) -> Self {
        Self { file: file.into(), entry: entry.into() }
    }
}

impl std::fmt::Display for MissingInput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} does not exist", shown(&self.file), self.entry)
    }
}

impl std::error::Error for MissingInput {}

/// What a pattern matches, in sorted order. As in a shell, a wildcard passes over hidden files.
/// A broken link or an unreadable directory on the way is among them, as it may hide a match.
/// `glob::glob` would pass over those, and follow links in circles.
pub fn expand(Glob { dir, pattern }: &Glob) -> BTreeSet<PathBuf> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let parts: Vec<_> = pattern.split('/').collect();
    let (mut found, mut entered) = (BTreeSet::new(), HashSet::new());
    let mut pending = VecDeque::from_iter(dir.is_dir().then(|| (dir.clone(), &parts[..])));
    while let Some((path, parts)) = pending.pop_front() {
        match parts {
            _ if is_broken_link(&path) || parts.is_empty() && path.exists() => _ = found.insert(path),
            [name, rest @ ..] if !name.contains(WILDCARDS) => pending.push_back((path.join(name), rest)),
            [_, ..] if path.is_dir() && path.read_dir().is_err() => _ = found.insert(path),
            [part, rest @ ..] if path.is_dir() && entered.insert((path.canonicalize().ok(), rest.len())) => {
                // `**` stands for no directory, or for one and then itself again.
                pending.extend((*part == "**").then(|| (path.clone(), rest)));
                let (rest, pattern) = (if *part == "**" { parts } else { rest }, glob::Pattern::new(part));
                let names = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
                for name in names.collect::<BTreeSet<_>>() {
                    if pattern.as_ref().is_ok_and(|it| it.matches_with(&name.to_string_lossy(), options)) {
                        pending.push_back((path.join(name), rest));
                    }
                }
            }
            _ => {}
        }
    }
    found
}

/// Keeps the names of these files from being masked, as an error has to give them whole.
pub fn learn_names(inputs: &Inputs, secrets: &Secrets) {
    inputs.iter().flat_map(paths_of).for_each(|path| secrets.learn_path(&path));
}

/// The input's own path, and those that it covers.
pub fn paths_of(input: &Input) -> BTreeSet<PathBuf> {
    let mut paths = match input {
        Input::File(_) => BTreeSet::new(),
        Input::Tree(dir) => expand(&Glob::new(dir, "**")),
        Input::CuePackage(dir) => expand(&Glob::new(dir, "*.cue")),
        Input::Glob(glob) => expand(glob),
    };
    paths.insert(input.path().into());
    paths
}

pub fn is_broken_link(path: &Path) -> bool {
    path.is_symlink() && !path.exists()
}

pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let too_large = || anyhow::anyhow!("{} is larger than the limit of {} MiB", shown(path), limit >> 20);
    if path.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", shown(path)))?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// The text of a file, without its byte-order mark.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let bytes = read_bytes(path, limit)?;
    if matches!(bytes[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, ..] | [_, 0, ..]) {
        bail!("{} is saved as UTF-16, which kustomize misreads; save it as UTF-8", shown(path));
    }
    let text = String::from_utf8(bytes).ok().with_context(|| format!("{} is not UTF-8 text", shown(path)))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn parse<T>(path: &Path, text: &str, parser: fn(&str) -> Result<T>) -> Result<T> {
    parser(text).map_err(|error| located(path, error))
}

fn located(path: &Path, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<usize>() {
        Some(line) => anyhow::anyhow!("{}", error.root_cause()).context(format!("{}:{line}", shown(path))),
        None => error.context(shown(path)),
    }
}

pub fn read_documents(path: &Path) -> Result<Vec<Value>> {
    parse(path, &read(path, MAX_SOURCE_BYTES)?, yaml::parse_all)
}

/// Refuses the YAML of which kustomize would take only a part, or on which it would run out of
/// memory. Whatever else our parser dislikes is for kustomize to judge.
pub fn verify_yaml(path: &Path) -> Result<()> {
    const LOST_DOCUMENT: &str = "kustomize would drop a later document; put a `---` line before each";
    let text = read(path, MAX_SOURCE_BYTES)?;
    if text.contains("\r---") {
        bail!(
            "{}: its lines end with a bare CR, so kustomize would drop all but the first document",
            shown(path)
        );
    }
    match yaml::parse_all(&text) {
        Err(error) if error.is::<Refusal>() => Err(located(path, error)),
        // These are libyaml's words.
        Err(error)
            if error.root_cause().to_string().starts_with("did not find expected <document start>") =>
        {
            bail!("{}: {LOST_DOCUMENT}", located(path, error))
        }
        _ => Ok(()),
    }
}

/// A digest for each input. Contents count and times do not, so rewriting a file is no change.
#[derive(Clone, Default, PartialEq)]
pub struct Snapshot(pub BTreeMap<Input, [u8; 32]>);

impl Snapshot {
    pub fn of<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Self {
        Self(inputs.into_iter().map(|input| (input.clone(), digest(input))).collect())
    }

    /// The same inputs as they are now.
    pub fn refreshed(&self) -> Self {
        Self::of(self.0.keys())
    }

    pub fn is_outdated(&self) -> bool {
        self.refreshed() != *self
    }

    pub fn part(&self, inputs: &Inputs) -> Self {
        Self(inputs.iter().filter_map(|input| Some((input.clone(), *self.0.get(input)?))).collect())
    }
}

fn digest(input: &Input) -> [u8; 32] {
    let is_cue = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "cue");
    let (mut pending, enters_dirs) = match input {
        Input::File(path) => (vec![path.clone()], false),
        Input::Tree(dir) => (vec![dir.clone()], true),
        Input::Glob(glob) => (Vec::from_iter(expand(glob)), !glob.pattern.contains(WILDCARDS)),
        Input::CuePackage(dir) => (entries(dir).into_iter().filter(is_cue).collect(), false),
    };
    let (mut hasher, mut entered) = (Sha256::new(), HashSet::new());
    while let Some(path) = pending.pop() {
        // The real path counts too, since a symlink can be pointed elsewhere.
        let real = path.canonicalize().ok();
        hasher.update(format!("{:?}", (&path, &real)));
        if path.is_file() {
            hasher.update(format!("{:?}", std::fs::read(path).ok().map(Sha256::digest)));
        } else if enters_dirs && entered.insert(real) {
            pending.extend(entries(&path));
        }
    }
    hasher.finalize().into()
}

/// Lists a directory, without the swap and backup files of editors.
fn entries(dir: &Path) -> Vec<PathBuf> {
    let is_scratch =
        |name: &str| name.ends_with('~') || name.starts_with(['.', '#']) && name != ".helmignore";
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        entries.filter(|e| !is_scratch(&e.file_name().to_string_lossy())).map(|e| e.path()).collect();
    paths.sort();
    paths
}

/// Resolves `..` by the letter, as kustomize does before it looks at the disk.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        if component == std::path::Component::ParentDir {
            cleaned.pop();
        } else {
            cleaned.push(component);
        }
    }
    cleaned
}
