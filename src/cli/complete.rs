//! Tab completion in kubectl's plugin protocol: a candidate a line, then `:` and a directive.

use std::ffi::OsString;

use clap::{Arg, Command, CommandFactory};

use super::args::switch_spellings;
use crate::kubectl::Kubectl;
use crate::run_options::RunOptions;
use crate::sys::cancel::Cancel;

const FILES: u8 = 0;
const NO_SPACE: u8 = 2;
const NO_FILES: u8 = 4;

/// The last of `words` is the one being typed.
pub fn candidates(words: &[OsString]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let (typed, earlier) = words.split_last().map_or(("", &[][..]), |(last, earlier)| (last, earlier));
    let mut command = RunOptions::command();
    command.build();
    let awaits_value = |arg: &&Arg| arg.get_action().takes_values() && !arg.is_require_equals_set();
    let (found, directive) =
        match typed.split_once('=').and_then(|(flag, value)| Some((find(&command, flag)?, value))) {
            // The shell's script puts the flag back in front.
            Some((arg, value)) => values(arg, value, earlier),
            None => match earlier.last().and_then(|flag| find(&command, flag)).filter(awaits_value) {
                Some(arg) => values(arg, typed, earlier),
                None if typed.is_empty() || typed.starts_with('-') => (flags(&command, typed), NO_FILES),
                None => (
                    directories(typed).into_iter().filter(|dir| dir.starts_with(typed)).collect(),
                    NO_FILES | NO_SPACE,
                ),
            },
        };
    found.into_iter().map(|line| line + "\n").collect::<String>() + &format!(":{directive}\n")
}

fn find<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| switch_spellings(arg).any(|spelling| spelling == flag))
}

fn flags(command: &Command, typed: &str) -> Vec<String> {
    let described = |arg: &Arg| {
        let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        switch_spellings(arg)
            .filter(|flag| flag.starts_with(typed))
            .map(|flag| format!("{flag}\t{help}"))
            .collect::<Vec<_>>()
    };
    command.get_arguments().flat_map(described).collect()
}

fn values(arg: &Arg, typed: &str, earlier: &[String]) -> (Vec<String>, u8) {
    let (all, directive) = match arg.get_long() {
        Some("kubeconfig" | "filename") => (Vec::new(), FILES),
        Some("kustomize-dir") => (directories(typed), NO_FILES | NO_SPACE),
        Some("context") => (contexts(earlier).unwrap_or_default(), NO_FILES),
        _ => (arg.get_possible_values().iter().map(|value| value.get_name().into()).collect(), NO_FILES),
    };
    (all.into_iter().filter(|value| value.starts_with(typed)).collect(), directive)
}

fn directories(typed: &str) -> Vec<String> {
    let (parent, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let entries =
        std::fs::read_dir(if parent.is_empty() { "." } else { parent }).into_iter().flatten().flatten();
    let names = entries
        .filter(|entry| entry.path().is_dir())
        .filter_map(|entry| entry.file_name().into_string().ok());
    let visible = names.filter(|name| !name.starts_with('.') || start.starts_with('.'));
    let mut paths: Vec<_> = visible.map(|name| format!("{parent}{name}/")).collect();
    paths.sort();
    paths
}

fn contexts(earlier: &[String]) -> Option<Vec<String>> {
    let joined = earlier.iter().find_map(|word| word.strip_prefix("--kubeconfig="));
    let apart = earlier.windows(2).find(|pair| pair[0] == "--kubeconfig").map(|pair| pair[1].as_str());
    let options = RunOptions { kubeconfig: joined.or(apart).map(Into::into), ..RunOptions::default() };
    let names = Kubectl::find(&options).ok()?.context_names(&Cancel::default()).ok()?;
    Some(names.lines().map(Into::into).collect())
}
