//! From the words of a command line to the options of a run.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::run_options::RunOptions;
use crate::steps::input::ManifestSource;
use crate::steps::manifests;
use crate::sys::files::MAX_SOURCE_BYTES;

/// Parses the command line. `words` are without the program's name.
pub fn parse(words: Vec<OsString>) -> Result<RunOptions, clap::Error> {
    let names_wait = words.iter().any(|word| word.as_encoded_bytes().starts_with(b"--wait="));
    let words = as_bare_flags(&RunOptions::command(), words);
    let options = RunOptions::try_parse_from([OsString::new()].iter().chain(&words));
    let options = options.map_err(|error| match hint_for_kubectl_flags(&words) {
        Some(hint) if error.use_stderr() => usage_error(&hint),
        _ => error,
    })?;
    let targets = targets(&options).map_err(|message| usage_error(&message))?;
    let files =
        options.filename.iter().map(manifest_source).collect::<Result<_, _>>().map_err(usage_error)?;
    Ok(RunOptions { targets, files, never_waits: names_wait && !options.wait, ..options })
}

pub fn usage_error(message: &str) -> clap::Error {
    RunOptions::command().error(ErrorKind::ArgumentConflict, message)
}

/// The shell's `apps/*` also matches what lies beside the directories. A README is passed over, and a manifest is
/// refused.
fn targets(RunOptions { kustomize_dir, targets, .. }: &RunOptions) -> Result<Vec<PathBuf>, String> {
    if kustomize_dir.iter().any(|dir| Some(dir) != kustomize_dir.first()) {
        return Err("-k is given twice; to converge several directories, name them without -k".into());
    }
    let mut targets: Vec<_> = kustomize_dir.iter().chain(targets).cloned().collect();
    if targets.iter().any(|path| path.is_dir()) {
        let files: Vec<_> = targets.extract_if(.., |path| path.is_file()).collect();
        if let Some(file) = files.iter().find(|path| manifests::is_manifest(path)).map(|path| path.display())
        {
            return Err(format!(
                "{file} is a manifest among directories; leave it out, and apply it with -f"
            ));
        }
    }
    Ok(targets)
}

fn manifest_source(path: &PathBuf) -> Result<ManifestSource, &'static str> {
    if path != "-" {
        return Ok(ManifestSource::File(path.clone()));
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes).map_err(|_| "cannot read stdin")?;
    if bytes.len() as u64 > MAX_SOURCE_BYTES {
        return Err("stdin is larger than the limit of 64 MiB");
    }
    Ok(ManifestSource::Stdin(bytes.into()))
}

const TRUE: [&str; 6] = ["1", "t", "T", "true", "True", "TRUE"];
const FALSE: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];

/// The long and the short form of a flag, with their dashes.
pub fn switch_spellings(arg: &clap::Arg) -> impl Iterator<Item = String> {
    let long = arg.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(arg.get_short().map(|short| format!("-{short}")))
}

/// Leaves each switch bare, or out. The last word about it wins.
pub fn as_bare_flags(command: &clap::Command, words: Vec<OsString>) -> Vec<OsString> {
    let switches =
        command.get_arguments().filter(|arg| !arg.get_action().takes_values() || arg.is_require_equals_set());
    let switches: Vec<Vec<_>> = switches.map(|arg| switch_spellings(arg).collect()).collect();
    let flag_of = |word: &OsString| {
        word.to_str().and_then(|word| word.split('=').next()).unwrap_or_default().to_owned()
    };
    let mut bare = Vec::new();
    for word in words {
        let value = word.to_str().and_then(|word| word.split_once('=')).map_or("", |(_, value)| value);
        match switches.iter().find(|spellings| spellings.contains(&flag_of(&word))) {
            Some(_) if TRUE.contains(&value) => bare.push(flag_of(&word).into()),
            Some(spellings) if FALSE.contains(&value) => {
                bare.retain(|earlier| !spellings.contains(&flag_of(earlier)))
            }
            _ => bare.push(word),
        }
    }
    bare
}

const HINTS: &[(&[&str], &str)] = &[
    (&["--force-conflicts"], "give the object the label yolean.se/converge-mode: serverside-force"),
    (&["--server-side", "--field-manager"], "give the objects the label yolean.se/converge-mode: serverside"),
    (&["--force"], "use --recreate-immutable, or give the object the label yolean.se/converge-mode: replace"),
    (&["-R", "--recursive"], "name the files in yconverge.yaml, with `manifests: [\"**/*.yaml\"]`"),
    (&["-v", "--v"], "use -v with no level, which shows every command and request"),
    (
        &["--all", "--prune-allowlist", "--applyset"],
        "--prune goes by an inventory; name one with --inventory",
    ),
];

/// The advice for the first word that is a flag of kubectl and not of the plugin.
pub fn hint_for_kubectl_flags(words: &[OsString]) -> Option<String> {
    words.iter().filter_map(|word| word.to_str()).filter(|word| *word != "-v").find_map(|word| {
        let (_, hint) =
            HINTS.iter().find(|(flags, _)| flags.iter().any(|flag| word.split('=').next() == Some(flag)))?;
        Some(format!("{word} is a flag of kubectl, and not of this plugin; {hint}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_wins() {
        for (typed, meant) in [
            ("--prune --wait --prune=false", "--wait"),
            ("--prune=false --prune=1", "--prune"),
            ("-v --verbose=F --diff --diff=0 --print-deps=tree --print-deps=false", ""),
            ("--validate=false --prune=maybe", "--validate=false --prune=maybe"),
        ] {
            assert_eq!(
                as_bare_flags(&RunOptions::command(), typed.split(' ').map(Into::into).collect())
                    .join(" ".as_ref()),
                meant
            );
        }
    }
}
