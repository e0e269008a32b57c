//! Reads live objects in bulk, at a cost that follows the step and not the cluster.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::client::Client;
use crate::k8s::json::Json;
use crate::k8s::live::{Read, StoredObject};
use crate::k8s::resource::Address;
use crate::kubectl::api;
use crate::sys::pool;

/// From this many objects of a kind in a namespace, a list is cheaper than a request for each.
const MIN_OBJECTS_FOR_LIST: usize = 6;

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    metadata: Value,
}

/// Reads the objects, in the order of `wanted`. A transient error is waited out.
pub fn objects(client: &Client, wanted: &[Address]) -> Vec<Read> {
    let mut found = objects_without_retry(client, wanted);
    let (mut backoff, began) = (client.backoff(), Instant::now());
    loop {
        let is_pending = |at: &usize| {
            found[*at]
                .as_ref()
                .is_err_and(|error| client.is_worth_a_retry(&wanted[*at].0.group, error, began))
        };
        let pending: Vec<_> = (0..wanted.len()).filter(is_pending).collect();
        let Some(Err(error)) = pending.first().map(|at| &found[*at]) else { return found };
        if client.cancel.is_raised() {
            return found;
        }
        client.events.note_retry(client.timeout, &error.text);
        if !backoff.sleep_before_retry().unwrap_or(false) {
            return found;
        }
        let again = objects_without_retry(client, &pending.iter().map(|at| wanted[*at]).collect::<Vec<_>>());
        for (at, live) in pending.into_iter().zip(again) {
            found[at] = live;
        }
    }
}

/// The positions in `wanted` of the objects of each resource in each namespace.
pub fn collections(wanted: &[Address]) -> Vec<Vec<usize>> {
    let mut collections: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (at, (id, resource)) in wanted.iter().enumerate() {
        collections.entry((resource, &id.namespace)).or_default().push(at);
    }
    collections.into_values().collect()
}

/// Reads the objects once, in the order of `wanted`.
fn objects_without_retry(client: &Client, wanted: &[Address]) -> Vec<Read> {
    let client = &client.without_retries();
    let (many, few): (Vec<_>, Vec<_>) =
        collections(wanted).into_iter().partition(|members| members.len() >= MIN_OBJECTS_FOR_LIST);
    let requests = many.into_iter().chain(few.concat().into_iter().map(|at| vec![at]));
    let answers = pool::REQUESTS.map(requests, |members| match members[..] {
        [at] => vec![(at, by_name(client, wanted[at]))],
        _ => by_list(client, wanted, &members).unwrap_or_default(),
    });
    let mut found: BTreeMap<_, _> = answers.into_iter().flatten().collect();
    let rest: Vec<_> = (0..wanted.len()).filter(|at| !found.contains_key(at)).collect();
    found.extend(pool::REQUESTS.map(rest, |at| (at, by_name(client, wanted[at]))));
    for secret in found.values().flatten().flatten().filter(|stored| stored.kind == "Secret") {
        client.events.secrets.learn(&secret.value());
    }
    found.into_values().collect()
}

/// Answers for as many as it can. A list that is refused, or that others crowd, leaves some open.
fn by_list(client: &Client, wanted: &[Address], members: &[usize]) -> Option<Vec<(usize, Read)>> {
    let (first, resource) = wanted[members[0]];
    let reply = match client.list_page(resource, &first.namespace, &[], 2 * members.len() + 10) {
        Err(error) if error.is_transient() => {
            return Some(members.iter().map(|at| (*at, Err(error.clone()))).collect());
        }
        reply => reply.ok()?,
    };
    let page: Page = serde_json::from_str(&reply.body).ok()?;
    let mut by_name = HashMap::new();
    for item in page.items.unwrap_or_default() {
        let stored = StoredObject::of(resource, item.get().into()).ok()?;
        by_name.insert(stored.metadata.name.clone(), stored);
    }
    let is_last_page = page.metadata.text("/continue").is_empty();
    let answer = |at: &usize| match by_name.remove(&wanted[*at].0.name) {
        Some(stored) => Some((*at, Ok(Some(stored)))),
        None => is_last_page.then_some((*at, Ok(None))),
    };
    Some(members.iter().filter_map(answer).collect())
}

fn by_name(client: &Client, address @ (_, resource): Address) -> Read {
    client.get_text(address)?.map(|text| StoredObject::of(resource, text).map_err(api::not_json)).transpose()
}
