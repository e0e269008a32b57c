//! What can become of an object that is up for deletion, and every reason to keep one.

use std::fmt;

use crate::k8s::object::ObjectId;
use crate::model::command::Command;
use crate::model::error::ApiError;
use crate::model::inventory::InventoryName;
use crate::plan::cascade::{Cascade, Loss};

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
    pub fn of(command: Command) -> Self {
        match command {
            Command::Delete { data: true, .. } => Self::DeleteData,
            Command::Delete { .. } => Self::Delete,
            _ if command.has_prune() => Self::Prune,
            _ => Self::None,
        }
    }

    pub fn is_delete(self) -> bool {
        self >= Self::Delete
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Delete(Cascade),
    Keep(KeepReason),
    /// `--prune` would delete it, and the run has no such flag.
    LeftOver,
    /// It leaves the inventory without a note, mostly because it is gone.
    Forget,
    /// It has moved to the step with this index, whose inventory takes the entry.
    HandOver(usize),
    Unreadable(ApiError),
    /// It is none of this run's business, and its entry stays.
    Ignore,
}

#[derive(Clone, Debug)]
pub enum KeepReason {
    /// The source has its name, but someone else created it.
    NeverApplied,
    /// Someone else has created it since it was listed.
    Recreated,
    Marked(String),
    ListedBy(InventoryName),
    /// A step that is not being deleted has it too.
    SharedWith(String),
    /// It is data itself, or the source only added to it.
    Precious(Loss, Removal),

    // The reasons below may pass, so the object stays in the inventory.
    /// It has moved to a step that this run has not applied.
    MovedTo(String),
    UsedBy(ObjectId),
    /// It is the Namespace or the CRD of an object that stays.
    Contains(ObjectId),
    WouldTake(Loss, Removal),
    /// A fact could not be read. The text says which.
    Unknown(&'static str, ApiError),
    /// An object that may need it is stuck in its own deletion.
    Behind(ObjectId),
}

impl KeepReason {
    /// Whether the object leaves the inventory, so that no later run deletes it.
    pub fn is_for_good(&self) -> bool {
        use KeepReason::*;
        matches!(self, NeverApplied | Recreated | Marked(_) | ListedBy(_) | SharedWith(_) | Precious(..))
    }
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverApplied => {
                f.write_str("someone else created it, and the source was never applied to it")
            }
            Self::Recreated => f.write_str("someone else has created it since it was applied"),
            Self::Marked(mark) => write!(f, "it has the mark {mark}"),
            Self::ListedBy(inventory) => write!(f, "the inventory {inventory} lists it too"),
            Self::SharedWith(step) => write!(f, "the source of {step} has it too"),
            Self::Precious(loss @ Loss::FieldsOf(_), _) => write!(f, "{loss}"),
            Self::Precious(loss, Removal::Delete) | Self::WouldTake(loss, Removal::Delete) => {
                write!(f, "{loss}; --delete-data deletes it too")
            }
            Self::Precious(loss, _) => write!(f, "{loss}; delete it by hand"),
            Self::WouldTake(loss, _) => write!(f, "{loss}"),
            Self::MovedTo(step) => write!(f, "it has moved to {step}, which this run has not applied"),
            Self::UsedBy(user) => write!(f, "it is still in use by {}", user.kubectl_name()),
            Self::Contains(id) => write!(f, "{} has to stay", id.located()),
            Self::Unknown(question, error) => write!(f, "cannot tell {question}: {error}"),
            Self::Behind(id) => write!(f, "{} has to go first", id.kubectl_name()),
        }
    }
}
