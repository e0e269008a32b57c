//! The dry runs that the plugin sends by itself, for one new object each.

use serde_json::Value;

use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::cluster::write_client::WriteClient;
use crate::error::{ApiError, ApiResult, Detail};
use crate::k8s::json;
use crate::k8s::object::ObjectId;
use crate::k8s::params::WriteParams;
use crate::kubectl::api::Reply;
use crate::plan::mode::CREATE_MANAGER;
use crate::plan::planned::Planned;

/// An aggregated API may ignore `dryRun` and store the object, so it gets no dry run of our own accord.
pub fn allow(client: &Client, planned: &Planned) -> ApiResult<()> {
    if discovery::is_aggregated(client, planned.object.api_version())? {
        let error = ApiError::other("its API is aggregated, and may not support dry runs");
        return Err(ApiError { detail: Some(Detail::NoDryRun), ..error });
    }
    Ok(())
}

/// Asks the server what it would store for a new object. `id` may differ from the object's own.
pub fn create(client: &Client, planned: &Planned, id: &ObjectId, body: &Value) -> ApiResult<Reply> {
    let resource = planned.resource().ok_or_else(|| ApiError::other("its kind is not served"))?;
    allow(client, planned)?;
    let params = WriteParams { manager: CREATE_MANAGER, validation: client.options.validation };
    WriteClient::dry_run(client).create((id, resource), body, &params)
}

/// What the server would store for the object under a name that is free, if it can tell.
pub fn stored_as(client: &Client, planned: &Planned, alias: &str) -> Option<Value> {
    let mut copy = planned.source().clone();
    json::set(&mut copy, &["metadata", "name"], alias.into());
    create(client, planned, &planned.object.id, &copy).ok()?.json().ok()
}
