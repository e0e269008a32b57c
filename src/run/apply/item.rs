//! An object on its way into the cluster.

use serde_json::Value;

use crate::model::error::ApiError;
use crate::model::k8s::kinds::ApiResource;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::Object;
use crate::model::mode::KubectlCommand;
use crate::model::report::ObjectAction;
use crate::plan::apply::change::Change;
use crate::plan::apply::groups::Stage;
use crate::run::cluster::read::Wanted;

pub struct Item {
    pub object: Object,
    pub stage: Stage,
    /// `None` while the server does not offer its kind.
    pub resource: Option<ApiResource>,
    /// As last read, which is before the write.
    pub live: Live,
    pub change: Change,
    /// The server has found no fault in the object that is to replace the live one.
    pub is_validated: bool,
    /// kubectl's line for the delete of the old object.
    pub deletion: Option<String>,
    pub outcome: Option<Result<Done, ApiError>>,
}

pub struct Done {
    pub action: ObjectAction,
    pub line: Option<String>,
    /// In a diff, what the server would store, if it could tell.
    pub stored: Option<Value>,
}

impl Item {
    pub fn new(object: Object) -> Self {
        Self {
            object,
            stage: Stage::Main,
            resource: None,
            live: Live::Missing,
            change: Change::Unchanged,
            is_validated: false,
            deletion: None,
            outcome: None,
        }
    }

    pub fn wanted(&self) -> Option<Wanted<'_>> {
        Some((&self.object.id, self.resource.as_ref()?))
    }

    pub fn path(&self) -> String {
        self.wanted().map(|(id, resource)| resource.path(id)).unwrap_or_default()
    }

    pub fn command(&self) -> Option<&'static KubectlCommand> {
        self.change.write().map(|write| write.command)
    }

    /// What is sent, as a value.
    pub fn source(&self) -> &Value {
        self.change.write().and_then(|write| write.body.as_ref()).unwrap_or(&self.object.value)
    }

    /// A source that was exported from a cluster may still have this.
    pub fn pins_version(&self) -> bool {
        self.object.value.pointer("/metadata/resourceVersion").is_some()
    }

    pub fn is_unserved(&self) -> bool {
        matches!(self.live, Live::Unserved(_))
    }

    /// What could not be read counts as existing.
    pub fn may_exist(&self) -> bool {
        matches!(self.live, Live::Present(_) | Live::Unknown(_))
    }

    pub fn is_open(&self) -> bool {
        self.outcome.is_none()
    }

    pub fn action(&self) -> Option<ObjectAction> {
        Some(self.outcome.as_ref()?.as_ref().ok()?.action)
    }

    pub fn error(&self) -> Option<&ApiError> {
        self.outcome.as_ref()?.as_ref().err()
    }

    pub fn fail(&mut self, error: ApiError) {
        self.outcome = Some(Err(error));
    }

    /// What a successful write amounts to, going by what was there.
    pub fn expected_action(&self) -> ObjectAction {
        match self.live {
            _ if self.deletion.is_some() => ObjectAction::Replaced,
            Live::Present(_) | Live::Unknown(_) => ObjectAction::Configured,
            Live::Missing | Live::Unserved(_) => ObjectAction::Created,
        }
    }

    /// Ends with the line that kubectl would print, where it printed none.
    pub fn succeed(&mut self, action: ObjectAction, is_dry_run: bool, stored: Option<Value>) {
        let word = match action {
            ObjectAction::Skipped => None,
            ObjectAction::Unchanged => Some(action.word()),
            _ if self.object.mode.spec().command.is_server_side() => Some("serverside-applied"),
            ObjectAction::Replaced => Some("created"),
            _ => Some(action.word()),
        };
        let suffix = if is_dry_run { " (server dry run)" } else { "" };
        let line = word.map(|word| format!("{} {word}{suffix}", self.object.id.kubectl_name()));
        self.outcome = Some(Ok(Done { action, line, stored }));
    }
}
