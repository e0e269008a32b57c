//! Reads what the rule for deletes has to know, and saves what a delete would take along.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::cascade::{self, Cascade, DATA_KINDS, OwnerGraph, OwnerGraphs};
use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::cluster::read;
use crate::cluster::write_client::WriteClient;
use crate::error::{ApiError, ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::known_kinds::Gvk;
use crate::k8s::live::Read;
use crate::k8s::object::ObjectId;
use crate::k8s::resource::ApiResource;
use crate::sys::pool;

/// An object with the API version to read it in.
type Wanted = (String, ObjectId);

/// Reads afresh, for the namespace of each target. An owner is in its dependent's namespace, or in none.
/// `staying` has the objects that a delete must not take along, each with its API version.
pub fn read_owner_graphs<'a>(
    client: &Client,
    targets: &[&ObjectId],
    staying: impl Iterator<Item = (&'a str, &'a ObjectId)>,
) -> OwnerGraphs {
    let mut scopes: HashMap<&str, BTreeSet<Wanted>> =
        targets.iter().map(|id| (id.namespace.as_str(), BTreeSet::new())).collect();
    for (api_version, id) in staying {
        for scope in ["", id.namespace.as_str()] {
            if let Some(wanted) = scopes.get_mut(scope) {
                wanted.insert((api_version.into(), id.clone()));
            }
        }
    }
    let read =
        |(namespace, staying): (&str, _)| (namespace.to_owned(), read_scope(client, namespace, staying));
    pool::REQUESTS.map(scopes, read).into_iter().collect()
}

fn read_scope(client: &Client, namespace: &str, staying: BTreeSet<Wanted>) -> ApiResult<OwnerGraph> {
    let data_kinds: &[_] = if namespace.is_empty() { &DATA_KINDS } else { &[kinds::PVC] };
    let list = |kind: &_| client.list_metadata(&kinds::resource(*kind), namespace);
    let (mut data, mut read_error) = (Vec::new(), None);
    for listed in pool::REQUESTS.map(data_kinds, list) {
        match listed {
            Err(error) if error.cause == Cause::Forbidden => read_error = Some(error),
            listed => data.extend(listed?),
        }
    }
    let mut found = Vec::new();
    for (_, live) in read_each(client, staying) {
        match live {
            Ok(stored) => found.extend(stored.map(|stored| stored.value())),
            Err(error) if matches!(error.cause, Cause::Forbidden | Cause::UnknownKind) => {}
            Err(error) => return Err(error),
        }
    }
    let lasting_data = data.iter().filter(|data| !cascade::is_ephemeral(data));
    let (mut owners, mut asked) = (HashMap::new(), BTreeSet::new());
    let mut wanted: BTreeSet<_> = lasting_data.chain(&found).flat_map(owners_of).collect();
    while !wanted.is_empty() {
        asked.extend(wanted.iter().cloned());
        for (id, live) in read_each(client, std::mem::take(&mut wanted)) {
            match owner(client, &id, live) {
                Ok(Some(owner)) => {
                    wanted.extend(owners_of(&owner).into_iter().filter(|next| !asked.contains(next)));
                    owners.insert(owner.uid().to_owned(), owner);
                }
                Ok(None) => {}
                Err(error) if error.cause == Cause::Forbidden => read_error = Some(error),
                Err(error) => {
                    return Err(ApiError::other(format!("cannot read the owner {}: {error}", id.located())));
                }
            }
        }
    }
    let mut graph = OwnerGraph::new(&data, &found, owners);
    graph.read_error = read_error;
    Ok(graph)
}

/// Reads an owner, and gives `None` only if it is gone for certain. A reference may name a version that is no longer
/// served.
fn owner(client: &Client, id: &ObjectId, live: Read) -> ApiResult<Option<Value>> {
    match live {
        Err(error) if error.cause == Cause::UnknownKind => match discovery::preferred(client, id)? {
            Some(resource) => client.get((&in_scope(id, &resource), &resource)),
            None => Ok(None),
        },
        live => Ok(live?.map(|stored| stored.value())),
    }
}

/// An owner reference does not tell whether its kind has a namespace.
fn in_scope(id: &ObjectId, resource: &ApiResource) -> ObjectId {
    resource.id(if resource.namespaced { &id.namespace } else { "" }, &id.name)
}

fn owners_of(object: &Value) -> Vec<Wanted> {
    let owners = object.owner_references().into_iter();
    owners
        .map(|owner| (owner.api_version.to_owned(), ObjectId::of_owner(&owner, object.namespace())))
        .collect()
}

pub fn read_each(client: &Client, wanted: BTreeSet<Wanted>) -> Vec<(ObjectId, Read)> {
    let gvk = |(api_version, id): &Wanted| -> Gvk { (api_version.clone(), id.kind.clone()) };
    let resources = discovery::resolve(client, wanted.iter().map(gvk).collect());
    let (mut located, mut found) = (Vec::new(), Vec::new());
    for entry @ (_, id) in &wanted {
        match &resources[&gvk(entry)] {
            Ok(resource) => located.push((in_scope(id, resource), resource)),
            Err(error) => found.push((id.clone(), Err(error.clone()))),
        }
    }
    let read = read::objects(client, &Vec::from_iter(located.iter().map(|(id, resource)| (id, *resource))));
    found.extend(located.into_iter().map(|(id, _)| id).zip(read));
    found
}

/// The resource of an object that has been read.
pub fn resource_of(client: &Client, live: &Value) -> ApiResult<ApiResource> {
    discovery::resolve_one(client, (live.api_version().into(), live.kind().into()))
}

/// Takes the owner references off the objects that have to stay, and would go with `owner`.
pub fn detach(writes: WriteClient, owner: &ObjectId, cascade: &Cascade) -> ApiResult<()> {
    let client = writes.client;
    for detached in &cascade.detached {
        let (id, resource) = (ObjectId::of(detached), resource_of(client, detached)?);
        let patch = json!({"metadata": {"uid": detached.uid(), "ownerReferences": detached.at("/metadata/ownerReferences")}});
        match client.backoff().retry(|| writes.patch((&id, &resource), &patch)) {
            Err(error) if error.cause != Cause::NotFound => {
                let held = id.kubectl_name();
                return Err(error.reworded(format!("it owns {held}, which has to stay: {error}")));
            }
            Err(_) => {}
            Ok(_) => client.events.note(format!(
                "{} {} detached from its owner {}, so that it stays",
                id.located(),
                if writes.is_dry_run() { "would be" } else { "is" },
                owner.kubectl_name()
            )),
        }
    }
    Ok(())
}
