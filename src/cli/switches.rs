//! Go's flag parser takes `--skip-checks=true`, so scripts for the Go plugin may have it.

use std::ffi::OsString;

const TRUE: [&str; 6] = ["1", "t", "T", "true", "True", "TRUE"];
const FALSE: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];

/// The long and the short form of a flag, with their dashes.
pub fn spellings(arg: &clap::Arg) -> impl Iterator<Item = String> {
    let long = arg.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(arg.get_short().map(|short| format!("-{short}")))
}

/// Leaves each switch bare, or out. The last word about it wins.
pub fn as_bare_flags(command: &clap::Command, words: Vec<OsString>) -> Vec<OsString> {
    let switches =
        command.get_arguments().filter(|arg| !arg.get_action().takes_values() || arg.is_require_equals_set());
    let switches: Vec<Vec<_>> = switches.map(|arg| spellings(arg).collect()).collect();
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::args::Args;

    #[test]
    fn the_last_word_wins() {
        for (typed, meant) in [
            ("--prune --wait --prune=false", "--wait"),
            ("--prune=false --prune=1", "--prune"),
            ("-v --verbose=F --diff --diff=0 --print-deps=tree --print-deps=false", ""),
            ("--validate=false --prune=maybe", "--validate=false --prune=maybe"),
        ] {
            assert_eq!(
                as_bare_flags(&Args::command(), typed.split(' ').map(Into::into).collect())
                    .join(" ".as_ref()),
                meant
            );
        }
    }
}
