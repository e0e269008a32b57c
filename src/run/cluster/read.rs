//! Reads live objects in bulk, at a cost that follows the step and not the cluster.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::client::Client;
use crate::model::error::{ApiError, Cause};
use crate::model::format::duration;
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::{self, Address};
use crate::model::k8s::live::{Live, StoredObject};
use crate::model::k8s::object::{ObjectId, split_api_version};
use crate::plan::apply::shards;
use crate::run::backoff::Backoff;
use crate::run::pool;
use crate::tool::kubectl::{PinnedKubectl, outcome, stderr};

/// From this many objects of a kind in a namespace, a list is quicker than a request for each.
const MIN_OBJECTS_FOR_LIST: usize = 6;

const SHARD_SIZE: usize = 8;

#[derive(Deserialize)]
struct List<'a> {
    #[serde(default, borrow)]
    items: Option<Vec<&'a RawValue>>,
    #[serde(default)]
    metadata: serde_json::Value,
}

/// In the order of `wanted`. A transient error is waited out.
pub fn objects(client: &Client, wanted: &[Address]) -> Vec<Live> {
    let mut found = once(&client.kubectl, wanted, client.options.jobs);
    let mut backoff = client.backoff();
    loop {
        let is_pending = |at: &usize| matches!(&found[*at], Live::Unknown(error) if error.is_transient());
        let pending: Vec<_> = (0..wanted.len()).filter(is_pending).collect();
        let Some(Live::Unknown(error)) = pending.first().map(|at| &found[*at]) else { break };
        client.events.note_retry(client.options.timeout, &error.text);
        if !backoff.again().unwrap_or(false) {
            break;
        }
        let again = once(
            &client.kubectl,
            &pending.iter().map(|at| wanted[*at]).collect::<Vec<_>>(),
            client.options.jobs,
        );
        for (at, live) in pending.into_iter().zip(again) {
            found[at] = live;
        }
    }
    for secret in found.iter().filter_map(Live::stored).filter(|stored| stored.kind == "Secret") {
        client.events.secrets.learn(&secret.value());
    }
    found
}

/// Waits until no object of `wanted` is being deleted. Those that stay get an error.
pub fn await_gone(client: &Client, wanted: &[Address]) -> HashMap<ObjectId, ApiError> {
    let timeout = client.options.timeout;
    let mut backoff = Backoff::polling(timeout, client.cancel());
    let mut wanted = wanted.to_vec();
    loop {
        let found = objects(client, &wanted);
        let staying: Vec<_> =
            wanted.into_iter().zip(found).filter(|(_, live)| may_be_staying(live)).collect();
        if staying.is_empty() || !backoff.again().unwrap_or(false) {
            return staying.into_iter().map(|((id, _), live)| (id.clone(), stuck(&live, timeout))).collect();
        }
        wanted = staying.into_iter().map(|(wanted, _)| wanted).collect();
    }
}

fn stuck(live: &Live, timeout: Duration) -> ApiError {
    if let Live::Unknown(error) | Live::Unserved(error) = live {
        return ApiError::other(format!("cannot tell whether it is gone: {error}"));
    }
    let object = live.value().unwrap_or_default();
    let finalizers = object.list("/metadata/finalizers").iter().chain(object.list("/spec/finalizers"));
    let finalizers: Vec<_> = finalizers.map(|finalizer| finalizer.text("")).collect();
    let holder = match finalizers[..] {
        [] => "its grace period has not ended".into(),
        ["foregroundDeletion"] => "the finalizer foregroundDeletion waits for its pods to end".into(),
        _ => format!("it is held by the finalizer {}", finalizers.join(", ")),
    };
    ApiError::other(format!("still being deleted after {}: {holder}", duration::show(timeout)))
}

fn may_be_staying(live: &Live) -> bool {
    match live {
        Live::Unknown(error) | Live::Unserved(error) => error.is_transient(),
        _ => live.is_being_deleted(),
    }
}

enum Request<'a> {
    List(&'a [usize]),
    ByName(&'a [usize]),
}

fn once(cluster: &PinnedKubectl, wanted: &[Address], jobs: usize) -> Vec<Live> {
    let mut buckets: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (at, (id, resource)) in wanted.iter().enumerate() {
        buckets.entry((resource, &id.namespace)).or_default().push(at);
    }
    let (many, few): (Vec<_>, Vec<_>) =
        buckets.into_values().partition(|bucket| bucket.len() >= MIN_OBJECTS_FOR_LIST);
    let few = few.concat();
    let mut found = vec![None; wanted.len()];
    let mut perform = |requests: Vec<Request>| -> Vec<usize> {
        let answers = pool::map(jobs, requests, |request| match request {
            Request::List(bucket) => list(cluster, wanted, bucket).unwrap_or_default(),
            Request::ByName(shard) => by_name(cluster, wanted, shard),
        });
        answers.into_iter().flatten().for_each(|(at, live)| found[at] = Some(live));
        (0..wanted.len()).filter(|at| found[*at].is_none()).collect()
    };
    let lists = many.iter().map(|bucket| Request::List(bucket));
    let rest = perform(lists.chain(shards::split_by(&few, SHARD_SIZE, jobs).map(Request::ByName)).collect());
    perform(shards::split_by(&rest, SHARD_SIZE, jobs).map(Request::ByName).collect());
    found.into_iter().flatten().collect()
}

/// Answers for as many as it can. A list that is refused, or that others crowd, leaves some open.
fn list(cluster: &PinnedKubectl, wanted: &[Address], bucket: &[usize]) -> Option<Vec<(usize, Live)>> {
    let (first, resource) = wanted[bucket[0]];
    let path = format!("{}?limit={}", resource.collection_path(&first.namespace), 2 * bucket.len() + 10);
    let text = cluster.get_raw(&path).ok()?;
    let page: List = serde_json::from_str(&text).ok()?;
    let mut by_name = HashMap::new();
    for item in page.items.unwrap_or_default() {
        let mut stored = StoredObject::parse(item.get()).ok()?;
        (stored.api_version, stored.kind) = (resource.api_version.clone(), first.kind.clone());
        by_name.insert(stored.metadata.name.clone(), stored);
    }
    let is_whole = page.metadata["continue"].as_str().is_none_or(str::is_empty);
    let answer = |at: &usize| match by_name.remove(&wanted[*at].0.name) {
        Some(stored) => Some((*at, Live::Present(stored))),
        None => is_whole.then_some((*at, Live::Missing)),
    };
    Some(bucket.iter().filter_map(answer).collect())
}

fn by_name(cluster: &PinnedKubectl, wanted: &[Address], shard: &[usize]) -> Vec<(usize, Live)> {
    let stub = |at: &usize| {
        let (id, resource) = wanted[*at];
        let metadata = json!({"name": id.name, "namespace": id.namespace});
        format!("{}\n", json!({"apiVersion": resource.api_version, "kind": id.kind, "metadata": metadata}))
    };
    let (mut found, faults) = match cluster.get_named(&shard.iter().map(stub).collect::<String>()) {
        Ok(finished) => match parse_named(&finished.stdout) {
            Ok(found) => (found, outcome::errors_of(&finished)),
            Err(error) if finished.status.is_success() => {
                (HashMap::new(), vec![(Default::default(), ApiError::other(error))])
            }
            Err(_) => (HashMap::new(), vec![(Default::default(), outcome::error_of(&finished))]),
        },
        Err(error) => (HashMap::new(), vec![(stderr::Subject::default(), error)]),
    };
    let is_unplaced = |subject| !shard.iter().any(|at| outcome::concerns(subject, wanted[*at].0));
    let unplaced = faults.iter().find(|(subject, _)| is_unplaced(subject));
    let answer = |at: &usize| {
        let id = wanted[*at].0;
        let own = faults.iter().find(|(subject, _)| outcome::concerns(subject, id));
        let error = own.or(unplaced).map(|(_, error)| error.clone());
        let live = match (found.remove(id), error) {
            (Some(stored), _) => Live::Present(stored),
            (None, None) => Live::Missing,
            // Its API server or conversion webhook is down, and the step may hold the fix.
            (None, Some(error))
                if error.cause == Cause::Unavailable && !kinds::is_built_in_group(&id.group) =>
            {
                Live::Unserved(error)
            }
            (None, Some(error)) => Live::Unknown(error),
        };
        (*at, live)
    };
    shard.iter().map(answer).collect()
}

fn parse_named(stdout: &str) -> serde_json::Result<HashMap<ObjectId, StoredObject>> {
    if stdout.trim().is_empty() {
        return Ok(HashMap::new());
    }
    let items = serde_json::from_str::<List>(stdout)?.items;
    let texts = items.map_or(vec![stdout], |items| items.into_iter().map(RawValue::get).collect());
    let keyed = |text| {
        let stored = StoredObject::parse(text)?;
        let group = split_api_version(&stored.api_version).0;
        Ok((ObjectId::new(group, &stored.kind, &stored.metadata.namespace, &stored.metadata.name), stored))
    };
    texts.into_iter().map(keyed).collect()
}
