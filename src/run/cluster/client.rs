//! The handle through which a run reaches its cluster.

use serde_json::Value;

use crate::model::error::ApiError;
use crate::model::k8s::kinds::Address;
use crate::model::k8s::params::{DeleteParams, PutParams};
use crate::model::options::Options;
use crate::run::backoff::Backoff;
use crate::run::events::Events;
use crate::tool::cancel::Cancel;
use crate::tool::kubectl::{PinnedKubectl, outcome, stderr};

#[derive(Clone)]
pub struct Client<'a> {
    pub kubectl: PinnedKubectl,
    pub options: &'a Options,
    pub events: &'a Events<'a>,
}

impl Client<'_> {
    /// The namespace of objects and checks that name none.
    pub fn namespace(&self) -> &str {
        &self.kubectl.context.namespace
    }

    pub fn cancel(&self) -> &Cancel {
        self.kubectl.cancel()
    }

    /// The same client, for work that stops on another flag.
    pub fn stopped_by(&self, cancel: &Cancel) -> Self {
        Self { kubectl: self.kubectl.stopped_by(cancel.clone()), ..*self }
    }

    /// For short calls that must not queue behind others and must outlive a cancellation.
    pub fn for_housekeeping(&self) -> Self {
        Self { kubectl: self.kubectl.for_housekeeping(), ..*self }
    }

    /// For a call that is retried within `--timeout`.
    pub fn backoff(&self) -> Backoff<'_> {
        Backoff::new(self.options.timeout, self.cancel())
    }

    pub fn get(&self, (id, resource): Address) -> Result<Value, ApiError> {
        self.kubectl.get_json(&resource.path(id))
    }

    /// Only if the server says so. A user may have no right to ask.
    pub fn lacks_namespace(&self, name: &str) -> bool {
        self.kubectl.get(&format!("namespaces/{name}"), name, &[]).is_ok_and(|found| found.is_empty())
    }

    pub fn create(&self, (id, resource): Address, object: &Value) -> Result<Value, ApiError> {
        self.kubectl.create_raw(&resource.collection_path(&id.namespace), object)
    }

    /// Stores `object` as it is, if its resourceVersion still holds.
    pub fn update(
        &self,
        (id, resource): Address,
        object: &Value,
        params: &PutParams,
    ) -> Result<Reply, ApiError> {
        let finished =
            self.kubectl.replace_raw(&resource.path(id), object, params.manager, params.dry_run)?;
        let warnings = stderr::parse(&finished.stderr).warnings;
        Ok(Reply { object: outcome::json_answer(finished)?, warnings })
    }

    pub fn delete(&self, (id, resource): Address, params: &DeleteParams) -> Result<(), ApiError> {
        self.kubectl.delete_raw(&resource.path(id), &params.body())
    }
}

pub struct Reply {
    pub object: Value,
    pub warnings: Vec<String>,
}
