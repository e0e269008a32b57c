//! Asks the server which kinds it has, and where it keeps each.

use std::collections::{BTreeSet, HashMap};

use super::client::Client;
use crate::error::{ApiError, ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, aggregated_resources, api_versions};
use crate::k8s::known_kinds::Gvk;
use crate::k8s::live;
use crate::k8s::object::{ObjectId, split_api_version};
use crate::k8s::resource::{ApiResource, ServedResource};
use crate::k8s::type_name;
use crate::sys::http::Request;
use crate::sys::pool;

/// From Kubernetes 1.30 this gets every resource in one reply. An older server lists only its groups.
const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

/// Asks the server about each API version at most once.
pub fn resolve(client: &Client, gvks: BTreeSet<Gvk>) -> HashMap<Gvk, ApiResult<ApiResource>> {
    let unknown: BTreeSet<_> = gvks
        .iter()
        .filter(|gvk| client.kinds.known(gvk).is_none())
        .map(|(api_version, _)| api_version)
        .collect();
    let client = &client.without_awaiting_apis();
    let asked = pool::REQUESTS.map(unknown, |api_version| (api_version, fetch(client, api_version).err()));
    let errors: HashMap<_, _> = asked.into_iter().collect();
    let find = |gvk @ (api_version, kind): &Gvk| {
        client.kinds.known(gvk).ok_or_else(|| match errors.get(api_version) {
            Some(Some(error)) => error.clone(),
            _ => ApiError::new(
                Cause::UnknownKind,
                format!("no matches for kind {kind:?} in version {api_version:?}"),
            ),
        })
    };
    gvks.iter().map(|gvk| (gvk.clone(), find(gvk))).collect()
}

pub fn resolve_one(client: &Client, gvk: Gvk) -> ApiResult<ApiResource> {
    resolve(client, [gvk.clone()].into())[&gvk].clone()
}

fn fetch(client: &Client, api_version: &str) -> ApiResult<Vec<ServedResource>> {
    let entries = client.resources(api_version)?;
    for ServedResource { resource, .. } in &entries {
        client.kinds.served.lock().insert((api_version.into(), resource.kind.clone()), resource.clone());
    }
    Ok(entries)
}

/// Whether a server of its own has the API version. A user who may not ask is told that none does.
pub fn is_aggregated(client: &Client, api_version: &str) -> ApiResult<bool> {
    if kinds::is_built_in_group(split_api_version(api_version).0) {
        return Ok(false);
    }
    // The lock is kept during the request, so that the objects of a kind share one.
    let mut known = client.kinds.aggregated.lock();
    let ask = || match client.get((&kinds::api_service_id(api_version), &kinds::resource(kinds::API_SERVICE)))
    {
        Err(error) if error.cause == Cause::Forbidden => Ok(false),
        found => Ok(found?.is_some_and(|service| service.at("/spec/service").is_object())),
    };
    known.entry(api_version.into()).or_insert_with(ask).clone()
}

/// The resource that a check's `TYPE` means to kubectl.
pub fn find_type(client: &Client, typed: &str) -> ApiResult<ApiResource> {
    if let Some(resource) =
        type_name::built_in(typed).or_else(|| client.kinds.by_typed_name.lock().get(typed).cloned())
    {
        return Ok(resource);
    }
    let Apis { served, down } =
        all(client, |api_version| type_name::allows(&typed.to_lowercase(), api_version))?;
    let Some(found) = type_name::resolve(typed, &served) else {
        let mut text = format!("the server doesn't have a resource type {typed:?}");
        if let Some(api_version) = down.iter().find(|it| type_name::allows(&typed.to_lowercase(), it)) {
            text += &format!(", unless it is in the API {api_version}, which is down");
        }
        return Err(ApiError::new(Cause::UnknownKind, text));
    };
    client.kinds.by_typed_name.lock().insert(typed.into(), found.clone());
    Ok(found.clone())
}

/// The resources that the server has or that the steps so far define, and the API versions whose kinds are not known.
pub fn capabilities(client: &Client) -> ApiResult<(BTreeSet<ApiResource>, Vec<String>)> {
    let Apis { served, down } = all(client, |_| true)?;
    Ok((
        served
            .into_iter()
            .map(|it| it.resource)
            .chain(client.kinds.defined.lock().values().cloned())
            .collect(),
        down,
    ))
}

/// Every kind that can be listed in a namespace, once for each of its versions. `goes` tells whether the run deletes an
/// APIService, whose objects then do not count.
pub fn namespaced(client: &Client, goes: impl Fn(&ObjectId) -> bool) -> ApiResult<Vec<ApiResource>> {
    let Apis { served, down } = all(client, |_| true)?;
    if let Some(api_version) = down.iter().find(|it| !goes(&kinds::api_service_id(it))) {
        let service = kinds::api_service_id(api_version);
        return Err(ApiError::other(format!(
            "the API {api_version} is down; repair or delete the {service}"
        )));
    }
    Ok(served
        .into_iter()
        .filter(|it| it.can_be_listed && it.resource.namespaced)
        .map(|it| it.resource)
        .collect())
}

/// An older server is asked only about the API versions that `is_wanted` picks.
fn all(client: &Client, is_wanted: impl Fn(&str) -> bool) -> ApiResult<Apis> {
    let groups = client.get_document(&Request { accept: AGGREGATED, ..Request::get("/apis".into()) })?;
    if !groups.kind().starts_with("APIGroup") {
        return Err(ApiError::other("the reply is not the API server's list of groups"));
    }
    let listed = ["v1".to_owned()].into_iter().chain(groups.list("/groups").iter().flat_map(api_versions));
    let client = &client.without_awaiting_apis();
    let asked = pool::REQUESTS.map(listed.filter(|it| is_wanted(it)), |api_version| {
        match fetch(client, &api_version) {
            Err(error)
                if !error.is_transient() && api_version != "v1"
                    || live::is_down(split_api_version(&api_version).0, &error) =>
            {
                Ok((api_version, None))
            }
            served => Ok((api_version, Some(served?))),
        }
    });
    let mut apis = Apis::default();
    for answer in asked
        .into_iter()
        .chain(groups.list("/items").iter().flat_map(aggregated_resources).map(ApiResult::Ok))
    {
        match answer? {
            (_, Some(served)) => apis.served.extend(served),
            (api_version, None) => apis.down.push(api_version),
        }
    }
    Ok(apis)
}

/// A kind in the most preferred version that serves it. `None` means that it is gone for certain.
pub fn preferred(client: &Client, id: &ObjectId) -> ApiResult<Option<ApiResource>> {
    if let Some(resource) = kinds::built_in(id.group_kind()) {
        return Ok(Some(resource));
    }
    let mut first_error = None;
    for api_version in client.api_versions()?.iter().filter(|it| split_api_version(it).0 == id.group) {
        match fetch(client, api_version).map(|all| all.into_iter().find(|it| it.resource.kind == id.kind)) {
            Ok(Some(found)) => return Ok(Some(found.resource)),
            Ok(None) => {}
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) => Err(error),
        None if still_has_crd(client, id)? => Err(ApiError::other("its CRD exists but serves no version")),
        None => Ok(None),
    }
}

/// What the server has. An API that is down must not hide the others.
#[derive(Default)]
struct Apis {
    served: Vec<ServedResource>,
    /// The API versions whose resources could not be read.
    down: Vec<String>,
}

fn still_has_crd(client: &Client, id: &ObjectId) -> ApiResult<bool> {
    match client.list(&kinds::resource(kinds::CRD), "", &[]) {
        Ok(crds) => Ok(crds
            .iter()
            .any(|crd| (crd.text("/spec/group"), crd.text("/spec/names/kind")) == id.group_kind())),
        // A user who is confined to a namespace has only discovery to go by.
        Err(error) if error.cause == Cause::Forbidden => Ok(false),
        Err(error) => Err(error),
    }
}
