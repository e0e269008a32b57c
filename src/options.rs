//! How a library's caller says what a run is to do.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::cli::args;
use crate::command::Command;
use crate::error::UsageError;
use crate::run_options::DryRun;
use crate::run_options::RunOptions;
use crate::sys::cancel::Cancel;
use crate::text::duration;

/// Whether a run writes, previews or only verifies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// Make the cluster match, and run the checks.
    #[default]
    Apply,
    /// Plan, render and list the objects of each group, with no cluster.
    ClientDryRun,
    /// Have the server judge each change, and write nothing.
    ServerDryRun,
    /// A server dry run that also works out each object's patch.
    Diff,
    /// Run the checks, and write nothing.
    ChecksOnly,
}

/// Stops the runs that it was given to with [`Options::cancellation_token`]. Its clones are the same token.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken(Cancel);

impl CancellationToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns at once. Each run ends its child processes, releases its Leases and reports a failure.
    pub fn cancel(&self) {
        self.0.raise();
    }
}

/// The settings of a run. Each method means what the flag of the same name does, and
/// [`Options::from_args`] takes every flag.
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(crate) run: RunOptions,
    pub(crate) cancel: Cancel,
}

impl Options {
    /// Converges `dir` and what it depends on, in the current context.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self::default().target(dir)
    }

    /// Takes the command line's own words, without the program's name.
    ///
    /// ```
    /// use kubectl_yconverge::Options;
    ///
    /// assert!(Options::from_args(["app", "--delete", "-l", "tier=web"]).is_ok());
    /// assert!(Options::from_args(["app", "--delete", "--checks-only"]).is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// The words are refused wherever the command line would refuse them. So are the flags that say what
    /// a program prints or how long it runs: `--output`, `--verbose`, `--print-deps`, `--print-objects`,
    /// `--schema`, `--confirm`, `--watch`, `--help` and `--version`.
    pub fn from_args(words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, UsageError> {
        let only_for_programs = || {
            let flags = "--output, --verbose, --print-deps, --print-objects, --schema, --confirm, --watch, --help and --version";
            UsageError(format!("{flags} are only for the command line"))
        };
        let run = args::parse(words.into_iter().map(Into::into).collect()).map_err(|error| {
            // What follows the first paragraph is about --help.
            let text = error.to_string();
            let reason = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            if error.use_stderr() { UsageError(reason.into()) } else { only_for_programs() }
        })?;
        let prints = run.output.is_some() || run.print_deps.is_some() || run.schema.is_some();
        if prints || run.verbose || run.print_objects || run.confirm || run.watch {
            return Err(only_for_programs());
        }
        Command::of(&run).map(|_| Self { run, cancel: Cancel::default() })
    }

    /// One more directory to converge in the same plan.
    pub fn target(mut self, dir: impl Into<PathBuf>) -> Self {
        self.run.targets.push(dir.into());
        self
    }

    /// `--skip-deps`
    pub fn skip_deps(self, skip_deps: bool) -> Self {
        Self { run: RunOptions { skip_deps, ..self.run }, ..self }
    }

    /// `--dry-run`, `--diff` or `--checks-only`.
    pub fn intent(self, intent: Intent) -> Self {
        let dry_run = match intent {
            Intent::ClientDryRun => DryRun::Client,
            Intent::ServerDryRun => DryRun::Server,
            _ => DryRun::None,
        };
        let (diff, checks_only) = (intent == Intent::Diff, intent == Intent::ChecksOnly);
        Self {
            run: RunOptions { dry_run, diff, checks_only, status: false, history: false, ..self.run },
            ..self
        }
    }

    /// `--context`
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { run: RunOptions { context: Some(name.into()), ..self.run }, ..self }
    }

    /// `--kubeconfig`
    pub fn kubeconfig(self, file: impl Into<PathBuf>) -> Self {
        Self { run: RunOptions { kubeconfig: Some(file.into()), ..self.run }, ..self }
    }

    /// `--namespace`
    pub fn namespace(self, name: impl Into<String>) -> Self {
        Self { run: RunOptions { namespace: Some(name.into()), ..self.run }, ..self }
    }

    /// `--timeout`, up to a year.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { run: RunOptions { timeout: Some(timeout.min(duration::MAX)), ..self.run }, ..self }
    }

    /// `--wait`
    pub fn wait(self, wait: bool) -> Self {
        Self { run: RunOptions { wait, never_waits: !wait, ..self.run }, ..self }
    }

    /// `--skip-checks`
    pub fn skip_checks(self, skip_checks: bool) -> Self {
        Self { run: RunOptions { skip_checks, ..self.run }, ..self }
    }

    /// `--prune`
    pub fn prune(self, prune: bool) -> Self {
        Self { run: RunOptions { prune, ..self.run }, ..self }
    }

    /// `--enable-helm`
    pub fn enable_helm(self, enable_helm: bool) -> Self {
        Self { run: RunOptions { enable_helm, ..self.run }, ..self }
    }

    /// Lets another thread stop the run, as Ctrl-C stops the command line.
    pub fn cancellation_token(self, token: &CancellationToken) -> Self {
        Self { cancel: token.0.clone(), ..self }
    }

    /// Lets `edit_objects` add, change or drop a step's rendered objects before they are split into groups.
    ///
    /// It gets the step's absolute directory, and may be called for several steps at once.
    /// An error from it counts as a failed render.
    pub fn edit_objects(
        self,
        edit_objects: impl Fn(&Path, &mut Vec<Value>) -> Result<(), Box<dyn Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { run: RunOptions { edit_objects: Some(Arc::new(edit_objects)), ..self.run }, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_apply_and_a_delete_write() {
        use Intent::*;
        for intent in [Apply, ClientDryRun, ServerDryRun, Diff, ChecksOnly] {
            for (prune, delete) in [(false, false), (true, false), (false, true), (true, true)] {
                let command = Command::of(&RunOptions {
                    delete,
                    ..Options::new("app").intent(intent).prune(prune).run
                });
                assert_eq!(
                    matches!(command, Ok(Command::Converge { action: crate::command::Action::Apply, .. })),
                    intent == Apply,
                    "{intent:?} {prune} {delete}"
                );
            }
        }
        assert!(Command::of(&Options::default().run).is_err());
    }
}
