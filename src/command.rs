//! The kind of a run, which is worked out once from its flags.

use crate::steps::step::Step;

/// Each variant has only the settings that make sense for it, so that a run of checks cannot prune.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    /// `--dry-run=client`, which needs no cluster. With `prune` it says that it cannot show one.
    Lint {
        prune: bool,
    },
    Apply {
        checks: Checks,
        prune: bool,
    },
    /// A preview runs no checks. It has them to tell whether a real run would wait before it prunes.
    Preview {
        show: Show,
        checks: Checks,
        prune: bool,
    },
    /// `--checks-only`
    Check(Checks),
    Delete {
        data: bool,
        preview: Option<Show>,
    },
    /// `--print-objects`
    PrintObjects,
    /// `--history`
    History,
}

/// What a preview prints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Show {
    /// `--dry-run=server`
    Lines,
    Diff,
    Status,
}

/// What follows the writes of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checks {
    /// `--wait`
    pub readiness: bool,
    /// The checks of the settings files, which `--skip-checks` turns off.
    pub declared: bool,
}

impl Checks {
    /// Whether anything follows the writes of this step.
    pub fn apply_to(self, step: &Step) -> bool {
        self.readiness || self.declared && !step.checks.is_empty()
    }
}

impl Command {
    /// Whether the run may change the cluster.
    pub fn writes(self) -> bool {
        matches!(self, Self::Apply { .. } | Self::Delete { preview: None, .. })
    }

    pub fn is_lint(self) -> bool {
        matches!(self, Self::Lint { .. })
    }

    pub fn is_preview(self) -> bool {
        self.is_lint() || self.show().is_some()
    }

    /// Whether each object's patch is worked out, as for `--diff` and `--status`.
    pub fn is_diff(self) -> bool {
        matches!(self.show(), Some(Show::Diff | Show::Status))
    }

    /// The diff of what this run would write. A run that writes nothing stays as it is.
    pub fn as_diff(self) -> Self {
        match self {
            Self::Apply { checks, prune } => Self::Preview { show: Show::Diff, checks, prune },
            Self::Delete { data, preview: None } => Self::Delete { data, preview: Some(Show::Diff) },
            other => other,
        }
    }

    pub fn is_status(self) -> bool {
        self.show() == Some(Show::Status)
    }

    pub fn is_delete(self) -> bool {
        matches!(self, Self::Delete { .. })
    }

    pub fn has_prune(self) -> bool {
        matches!(self, Self::Lint { prune } | Self::Apply { prune, .. } | Self::Preview { prune, .. } if prune)
    }

    /// Whether `before` actions run, or their previews.
    pub fn runs_actions(self) -> bool {
        matches!(self, Self::Apply { .. } | Self::Preview { show: Show::Lines | Show::Diff, .. })
    }

    /// The checks that the run carries out.
    pub fn checks(self) -> Checks {
        match self {
            Self::Apply { checks, .. } | Self::Check(checks) => checks,
            _ => Checks::default(),
        }
    }

    fn show(self) -> Option<Show> {
        match self {
            Self::Preview { show, .. } => Some(show),
            Self::Delete { preview, .. } => preview,
            _ => None,
        }
    }
}
