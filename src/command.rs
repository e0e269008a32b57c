//! The kind of a run, which is worked out once from its flags.

use crate::error::UsageError;
use crate::k8s::selector::Selector;
use crate::run_options::{DryRun, RunOptions};
use crate::steps::step::Step;

/// Each variant has only the settings that make sense for it, so that a run of checks cannot prune.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    /// `--dry-run=client`, which needs no cluster. With `prune` it says that it cannot show one.
    Lint { prune: bool },
    /// A preview runs no checks. It has them to tell whether a real run would wait before it prunes.
    Converge { removal: Removal, action: Action, checks: Checks },
    /// `--checks-only`
    Check(Checks),
    /// `--print-objects`
    PrintObjects,
    /// `--history`
    History,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Show(View),
    Apply,
}

/// How far a run goes in deleting.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Removal {
    /// What is left over is only named.
    None,
    Prune,
    Delete,
    DeleteData,
}

impl Removal {
    pub fn is_delete(self) -> bool {
        self >= Self::Delete
    }
}

/// What a preview prints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    /// `--dry-run=server`
    Lines,
    Diff,
    Status,
}

/// What follows the writes of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checks {
    /// `--wait`, or the step's setting if the flag is not given.
    pub readiness: Option<bool>,
    /// The checks of the settings files, which `--skip-checks` turns off.
    pub declared: bool,
}

impl Checks {
    pub const NONE: Self = Self { readiness: Some(false), declared: false };

    pub fn awaits_readiness(self, step: &Step) -> bool {
        self.readiness.unwrap_or(step.waits)
    }

    /// Whether anything follows the writes of this step.
    pub fn apply_to(self, step: &Step) -> bool {
        self.awaits_readiness(step) || self.declared && !step.checks.is_empty()
    }
}

/// The one table of the flags that do not go together.
fn conflict(options: &RunOptions) -> Option<String> {
    let (diff, status, history) =
        (("--diff", options.diff), ("--status", options.status), ("--history", options.history));
    let (watch, prune, delete) =
        (("--watch", options.watch), ("--prune", options.prune), ("--delete", options.delete));
    let (checks_only, objects) =
        (("--checks-only", options.checks_only), ("--print-objects", options.print_objects));
    let (output, deps) =
        (("--output", options.output.is_some()), ("--print-deps", options.print_deps.is_some()));
    let (confirm, expect) = (("--confirm", options.confirm), ("--expect", options.expected_digest.is_some()));
    let dry_run = ("--dry-run", options.dry_run != DryRun::None);
    let lint = ("--dry-run=client, which asks no cluster", options.dry_run == DryRun::Client);
    // A script's unset variable gives an empty selector, which selects everything.
    let no_selector = (
        "an empty selector; to delete every object, leave -l out",
        options.selector.as_ref().is_some_and(Selector::is_empty),
    );
    let several = ("several targets; give each its own in yconverge.yaml", options.targets.len() > 1);
    let table: [(_, &[_]); 11] = [
        (("--filename", !options.files.is_empty()), &[("a directory", !options.targets.is_empty())]),
        (("--inventory", options.inventory.is_some()), &[several]),
        (output, &[watch, deps, objects]),
        (watch, &[deps]),
        (diff, &[lint, checks_only]),
        (status, &[dry_run, diff, watch, prune, checks_only, delete]),
        (objects, &[dry_run, diff, status, deps, watch, checks_only, delete, history]),
        (history, &[dry_run, diff, status, deps, watch, checks_only, delete]),
        (checks_only, &[prune, delete]),
        (delete, &[watch, lint, no_selector]),
        (
            if confirm.1 { confirm } else { expect },
            &[
                dry_run,
                diff,
                status,
                deps,
                watch,
                checks_only,
                objects,
                history,
                ("--expect", confirm.1 && expect.1),
            ],
        ),
    ];
    let mut given = table.iter().filter(|((_, is_given), _)| *is_given);
    given.find_map(|((flag, _), others)| {
        others
            .iter()
            .find(|(_, is_given)| *is_given)
            .map(|(other, _)| format!("{flag} cannot be used with {other}"))
    })
}

impl Command {
    /// The kind of a run, if its flags go together.
    pub fn of(options: &RunOptions) -> Result<Self, UsageError> {
        let RunOptions { dry_run, prune, delete, .. } = *options;
        if options.targets.is_empty()
            && options.files.is_empty()
            && !((delete || options.history) && options.inventory.is_some())
        {
            return Err(UsageError(
                "name a directory; only --delete and --history can go by --inventory alone".into(),
            ));
        }
        conflict(options).map_or(Ok(()), |message| Err(UsageError(message)))?;
        let checks = Checks {
            readiness: (options.wait || options.never_waits).then_some(options.wait),
            declared: !options.skip_checks,
        };
        let action = match dry_run {
            _ if options.print_objects => return Ok(Self::PrintObjects),
            _ if options.history => return Ok(Self::History),
            DryRun::None if options.checks_only => return Ok(Self::Check(checks)),
            // The Go plugin takes --checks-only beside a dry run, and no check runs in one.
            _ if options.checks_only => return Ok(Self::Check(Checks::NONE)),
            DryRun::Client => return Ok(Self::Lint { prune }),
            _ if options.status => Action::Show(View::Status),
            _ if options.diff => Action::Show(View::Diff),
            DryRun::Server => Action::Show(View::Lines),
            DryRun::None => Action::Apply,
        };
        let removal = match (delete, options.delete_data, prune) {
            (true, true, _) => Removal::DeleteData,
            (true, false, _) => Removal::Delete,
            (false, _, true) => Removal::Prune,
            (false, _, false) => Removal::None,
        };
        Ok(Self::Converge { removal, action, checks: if delete { Checks::NONE } else { checks } })
    }
}
