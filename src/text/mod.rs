//! The wording of messages: counts, paths, and the kubectl commands that they suggest.

use std::path::{Component, Path, PathBuf};

use crate::run_options::RunOptions;

/// A number with its noun, such as "1 step" or "2 steps".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

/// The relative path from the directory `from` to `to`. Both are absolute and free of symlinks.
pub fn relative(to: &Path, from: &Path) -> PathBuf {
    let shared = to.components().zip(from.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let path: PathBuf = up.chain(to.components().skip(shared)).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path }
}

/// A path as the user would type it from the working directory.
pub fn shown(path: &Path) -> String {
    match std::env::current_dir() {
        Ok(here) if path.is_absolute() => relative(path, &here).display().to_string(),
        _ => path.display().to_string(),
    }
}

/// A command to paste. Each word is quoted for the shell, and it has the run's own cluster flags, so that it cannot
/// reach another cluster.
pub fn kubectl(options: &RunOptions, words: &[&str]) -> String {
    let kubeconfig = options.kubeconfig.as_ref().map(|file| file.display().to_string());
    let flags = [("context", &options.context), ("kubeconfig", &kubeconfig), ("as", &options.impersonate)];
    let flags: Vec<_> =
        flags.iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?))).collect();
    let quote =
        |word: &str| shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned();
    let quoted = words.iter().copied().chain(flags.iter().map(String::as_str)).map(|word| {
        match word.split_once('=') {
            Some((flag, value)) if flag.starts_with("--") => format!("{}={}", quote(flag), quote(value)),
            _ => quote(word),
        }
    });
    format!("kubectl {}", Vec::from_iter(quoted).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_paths_go_up_and_down() {
        for (to, expected) in [("/repo/app", "."), ("/repo/app/qa", "qa"), ("/repo/db", "../db")] {
            assert_eq!(relative(Path::new(to), Path::new("/repo/app")), Path::new(expected));
        }
    }

    #[test]
    fn the_flags_that_were_given_are_repeated_as_shell_words() {
        assert_eq!(kubectl(&RunOptions::default(), &["get", "pod", "a; b"]), "kubectl get pod 'a; b'");
        assert_eq!(
            kubectl(
                &RunOptions {
                    context: Some("prod".into()),
                    kubeconfig: Some("my $config".into()),
                    ..RunOptions::default()
                },
                &["-n", "shop", "get", "pods"]
            ),
            "kubectl -n shop get pods --context=prod --kubeconfig='my $config'"
        );
    }
}

pub mod duration;
pub mod pattern;
