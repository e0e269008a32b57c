//! Reads what the rule for deletes has to know, and saves what a delete would take along.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::cluster::client::Client;
use super::cluster::connection::MAX_REQUESTS;
use super::cluster::discovery::Gvk;
use super::cluster::read;
use super::cluster::write_client::WriteClient;
use super::context::RunContext;
use super::pool;
use crate::model::error::{ApiResult, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::resource::ApiResource;
use crate::plan::delete::{self, Cascade, DATA_KINDS, Neighbours};

/// Reads afresh, since no earlier read counts. An owner is in its dependent's namespace, or in none.
pub fn neighbours(run: &RunContext, client: &Client, targets: &[&ObjectId]) -> ApiResult<Neighbours> {
    let mut namespaces: BTreeSet<_> = targets.iter().map(|id| id.namespace.as_str()).collect();
    if namespaces.contains("") {
        namespaces = [""].into();
    }
    let (data, held) = std::thread::scope(|scope| {
        let data = scope.spawn(|| data(client, targets, &namespaces));
        let held = held(run, client, targets, &namespaces);
        (data.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), held)
    });
    let mut neighbours = Neighbours { data: data?, held: held?, owners: HashMap::new() };
    let lasting_data = neighbours.data.iter().filter(|data| !delete::is_ephemeral(data));
    let mut wanted: BTreeSet<_> = lasting_data.chain(&neighbours.held).flat_map(owners_of).collect();
    while !wanted.is_empty() {
        let mut found = read_existing(run, client, std::mem::take(&mut wanted))?;
        found.retain(|owner| !neighbours.owners.contains_key(owner.uid()));
        wanted.extend(found.iter().flat_map(owners_of));
        neighbours.owners.extend(found.into_iter().map(|owner| (owner.uid().into(), owner)));
    }
    Ok(neighbours)
}

fn data(client: &Client, targets: &[&ObjectId], namespaces: &BTreeSet<&str>) -> ApiResult<Vec<Value>> {
    let scopes: Vec<_> = if namespaces.contains("") {
        DATA_KINDS.iter().map(|kind| (*kind, "")).collect()
    } else {
        namespaces.iter().map(|namespace| (kinds::PVC, *namespace)).collect()
    };
    // Operators make claims belong to their custom resources. A built-in kind tells by its spec.
    let may_own_claims =
        targets.iter().any(|id| !kinds::is_built_in_group(&id.group) && !id.namespace.is_empty());
    let lists = pool::map(MAX_REQUESTS, scopes, |(kind, namespace)| {
        match client.backoff().retry(|| client.list_metadata(&kinds::resource(kind), namespace)) {
            Err(error) if error.cause == Cause::Forbidden && !(may_own_claims && kind == kinds::PVC) => {
                Ok(Vec::new())
            }
            listed => listed,
        }
    });
    Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

fn held(
    run: &RunContext,
    client: &Client,
    targets: &[&ObjectId],
    namespaces: &BTreeSet<&str>,
) -> ApiResult<Vec<Value>> {
    let mut wanted = BTreeSet::new();
    for object in run.planned.lock().values().flatten() {
        let id = kinds::placed(&object.id, client.namespace());
        let is_in_reach = namespaces.contains("")
            || namespaces.contains(id.namespace.as_str()) && !kinds::is_cluster_scoped(id.group_kind());
        if is_in_reach && !targets.contains(&&id) {
            wanted.insert((object.api_version.clone(), id));
        }
    }
    read_existing(run, client, wanted)
}

fn owners_of(object: &Value) -> Vec<(String, ObjectId)> {
    let owner = |reference: &Value| {
        let id = ObjectId {
            namespace: object.namespace().into(),
            name: reference.text("/name").into(),
            ..ObjectId::of(reference)
        };
        (reference.api_version().to_owned(), id)
    };
    object.owner_references().iter().map(owner).collect()
}

/// Each id comes with its API version. What the user may not see is left out.
fn read_existing(
    run: &RunContext,
    client: &Client,
    wanted: BTreeSet<(String, ObjectId)>,
) -> ApiResult<Vec<Value>> {
    let gvk = |(api_version, id): &(String, ObjectId)| -> Gvk { (api_version.clone(), id.kind.clone()) };
    let resources = run.discovery.resolve(client, wanted.iter().map(gvk).collect());
    let mut located = Vec::new();
    for entry @ (_, id) in &wanted {
        if let Ok(resource) = &resources[&gvk(entry)] {
            located.push((
                resource.id(if resource.namespaced { &id.namespace } else { "" }, &id.name),
                resource,
            ));
        }
    }
    let addresses: Vec<_> = located.iter().map(|(id, resource)| (id, *resource)).collect();
    let mut found = Vec::new();
    for live in read::objects(client, &addresses) {
        match live {
            Live::Unknown(error) if error.cause != Cause::Forbidden => return Err(error),
            live => found.extend(live.value()),
        }
    }
    Ok(found)
}

/// The resource of an object that has been read.
pub fn resource_of(run: &RunContext, client: &Client, live: &Value) -> ApiResult<ApiResource> {
    run.discovery.resolve_one(client, (live.api_version().into(), live.kind().into()))
}

/// Takes the owner references off the objects of the plan that would go with `owner`.
pub fn detach(run: &RunContext, writes: WriteClient, owner: &ObjectId, cascade: &Cascade) -> ApiResult<()> {
    let client = writes.client;
    for detached in &cascade.detached {
        let (id, resource) = (ObjectId::of(detached), resource_of(run, client, detached)?);
        let patch =
            json!({"metadata": {"uid": detached.uid(), "ownerReferences": detached.owner_references()}});
        match client.backoff().retry(|| writes.patch((&id, &resource), &patch)) {
            Err(error) if error.cause != Cause::NotFound => {
                let held = id.kubectl_name();
                return Err(error.reworded(format!("it owns {held}, which the source holds: {error}")));
            }
            _ => run.events.note(format!(
                "{} is detached from its owner {}, so that it stays",
                id.located(),
                owner.kubectl_name()
            )),
        }
    }
    Ok(())
}
