//! What a run remembers of each rendered object, for the steps and the prune that come later.

use super::references;
use crate::model::k8s::object::{Object, ObjectId};

#[derive(Clone)]
pub struct PlannedObject {
    /// Has the namespace as written, until its step has run.
    pub id: ObjectId,
    pub api_version: String,
    pub needs: Vec<ObjectId>,
    /// By `-l`.
    pub is_selected: bool,
    /// Set in a preview, if a real run would have changed the live object by the time of a prune.
    pub pending_write: Option<PendingWrite>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PendingWrite {
    Sent,
    /// The step has checks or `--wait`, so the old pods would have made way too.
    Awaited,
}

impl PlannedObject {
    pub fn of(object: &Object) -> Self {
        let needs = references::of(&object.value, &object.id.namespace);
        Self {
            id: object.id.clone(),
            api_version: object.api_version().into(),
            needs,
            is_selected: true,
            pending_write: None,
        }
    }
}
