//! What a caller asks for, and its one conversion to a `Command`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::command::{Checks, Command, Show};
use crate::error::UsageError;
use crate::request::RunOptions;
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
    pub(crate) intent: Intent,
    /// `--status`, for which the intent is `Diff`.
    pub(crate) status: bool,
    pub(crate) print_objects: bool,
    pub(crate) history: bool,
    pub(crate) confirm: bool,
    pub(crate) prune: bool,
    pub(crate) delete: bool,
    pub(crate) wait: bool,
    pub(crate) skip_checks: bool,
    pub(crate) run: RunOptions,
    pub(crate) cancel: Cancel,
}

impl Options {
    /// Converges `dir` and what it depends on, in the current context.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self::default().target(dir)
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
        Self { intent, status: false, history: false, ..self }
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
        Self { run: RunOptions { timeout: timeout.min(duration::MAX), ..self.run }, ..self }
    }

    /// `--wait`
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }

    /// `--skip-checks`
    pub fn skip_checks(self, skip_checks: bool) -> Self {
        Self { skip_checks, ..self }
    }

    /// `--prune`
    pub fn prune(self, prune: bool) -> Self {
        Self { prune, ..self }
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

impl Options {
    /// The kind of the run, if its flags go together. The command line and the library both ask this.
    pub(crate) fn command(&self) -> Result<Command, UsageError> {
        let Self { intent, status, prune, delete, ref run, .. } = *self;
        let conflicts = [
            (
                run.targets.is_empty()
                    && run.files.is_empty()
                    && !((delete || self.history) && run.inventory.is_some()),
                "name a directory; only --delete and --history can go by --inventory alone",
            ),
            (
                run.inventory.is_some() && run.targets.len() > 1,
                "--inventory is for one target; with several, give each its own in yconverge.yaml",
            ),
            (
                (self.confirm || run.expected_digest.is_some()) && intent != Intent::Apply,
                "--confirm and --expect are for a run that writes, and not for a preview or --checks-only",
            ),
            (
                delete && intent == Intent::ClientDryRun,
                "what --delete removes depends on the cluster; use --dry-run=server or --diff",
            ),
            (
                delete && intent == Intent::ChecksOnly,
                "--checks-only writes nothing, so it cannot go with --delete",
            ),
            (
                prune && intent == Intent::ChecksOnly,
                "--checks-only writes nothing, so it cannot go with --prune",
            ),
            (prune && status, "--status shows what is left over by itself, so it cannot go with --prune"),
        ];
        if let Some((_, message)) = conflicts.into_iter().find(|(is_conflict, _)| *is_conflict) {
            return Err(UsageError(message.into()));
        }
        if self.print_objects {
            return Ok(Command::PrintObjects);
        }
        if self.history {
            return Ok(Command::History);
        }
        let checks = Checks { readiness: self.wait, declared: !self.skip_checks };
        let preview = match intent {
            Intent::ClientDryRun => return Ok(Command::Lint { prune }),
            Intent::ChecksOnly => return Ok(Command::Check(checks)),
            Intent::Apply => None,
            Intent::ServerDryRun => Some(Show::Lines),
            Intent::Diff if status => Some(Show::Status),
            Intent::Diff => Some(Show::Diff),
        };
        Ok(match preview {
            _ if delete => Command::Delete { data: run.delete_data, preview },
            Some(show) => Command::Preview { show, checks, prune },
            None => Command::Apply { checks, prune },
        })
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
                let command = Options { intent, prune, delete, ..Options::new("app") }.command();
                assert_eq!(
                    command.is_ok_and(Command::writes),
                    intent == Apply,
                    "{intent:?} {prune} {delete}"
                );
            }
        }
        assert!(Options::default().command().is_err());
    }
}
