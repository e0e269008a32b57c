//! Looks into a Namespace or a CRD for objects with a keep mark, which no inventory may list any more.

use std::collections::HashSet;

use serde_json::Value;

use crate::model::error::{ApiResult, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::{discovery, kinds};
use crate::plan::prune::filters;
use crate::run::cluster::client::Client;
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::context::RunContext;
use crate::run::pool;

pub fn marked(run: &RunContext, client: &Client, container: &Value) -> ApiResult<Vec<ObjectId>> {
    let (mut resources, namespace) = if ObjectId::of(container).group_kind() == kinds::NAMESPACE {
        (client.backoff().retry(|| run.discovery.namespaced(client))?, container.name())
    } else {
        (discovery::defined_by(container), "")
    };
    let mut seen = HashSet::new();
    resources.retain(|resource| resource.kind != kinds::EVENT.1 && seen.insert(resource.id("", "")));
    let lists = pool::map(MAX_REQUESTS, &resources, |resource| {
        client.backoff().retry(|| client.list_metadata(resource, namespace))
    });
    // A controller may copy a mark to what it owns.
    let is_marked =
        |object: &&Value| filters::keep_mark(object).is_some() && object.owner_references().is_empty();
    let mut marked = Vec::new();
    for list in lists {
        match list {
            Ok(objects) => marked.extend(objects.iter().filter(is_marked).map(ObjectId::of)),
            Err(error) if error.is_transient() || error.cause == Cause::Unauthorized => return Err(error),
            // The kind cannot be listed, or not by this user.
            Err(_) => {}
        }
    }
    Ok(marked)
}
