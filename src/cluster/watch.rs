//! Waits for objects by watching them, or by polling where a watch is not allowed.

use std::collections::HashMap;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::backoff::Backoff;
use super::client::Client;
use super::read;
use crate::error::Cause;
use crate::error::{ApiError, ApiResult};
use crate::k8s::fields::Condition;
use crate::k8s::json::Json;
use crate::k8s::live::{Live, Metadata, StoredObject};
use crate::k8s::object::ObjectId;
use crate::k8s::resource::{Address, ApiResource};
use crate::k8s::selector;
use crate::k8s::status::Readiness;
use crate::sys::cancel::{Cancelled, TICK};
use crate::text::duration;

/// An object's readiness can also depend on what is not watched, such as its events.
const REEVALUATION: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Asks `status` about each object, by position, whenever it has changed. Ends when all are ready,
/// when one has failed, or at the timeout, and gives how each then stands.
pub fn until_ready(
    client: &Client,
    objects: &[Address],
    timeout: Duration,
    mut status: impl FnMut(usize, &Live) -> Readiness,
) -> Result<Vec<(Readiness, Live)>, Cancelled> {
    let deadline = Instant::now() + timeout;
    let first = look(client, objects).into_iter().enumerate();
    let mut states: Vec<_> = first.map(|(at, live)| (status(at, &live), live)).collect();
    let watched = waiting(&states);
    if !watched.is_empty() && !timeout.is_zero() {
        let addresses: Vec<_> = watched.iter().map(|at| objects[*at]).collect();
        let (sender, updates) = mpsc::channel();
        let watcher = client.stopped_by(&client.cancel.child());
        thread::scope(|scope| {
            for members in read::collections(&addresses) {
                let (watcher, sender) = (&watcher, sender.clone());
                let members: Vec<_> = members.into_iter().map(|at| (watched[at], addresses[at])).collect();
                scope.spawn(move || send_updates(watcher, &members, &sender));
            }
            let mut evaluated = Instant::now();
            while !waiting(&states).is_empty() && Instant::now() < deadline && !client.cancel.is_raised() {
                if let Ok((at, live)) = updates.recv_timeout(TICK)
                    && matches!(states[at].0, Readiness::Waiting(_))
                {
                    states[at] = (status(at, &live), live);
                } else if evaluated.elapsed() > REEVALUATION {
                    for at in waiting(&states) {
                        states[at].0 = status(at, &states[at].1);
                    }
                    evaluated = Instant::now();
                }
            }
            watcher.cancel.raise();
        });
        // A last read, for a watch that a gateway has held back.
        let late = waiting(&states);
        let addresses: Vec<_> = late.iter().map(|at| objects[*at]).collect();
        for (at, live) in late.iter().zip(look(client, &addresses)) {
            states[*at] = (status(*at, &live), live);
        }
    }
    client.cancel.check().map(|()| states)
}

/// A wait polls by itself, so an error is one more state of the object.
fn look(client: &Client, objects: &[Address]) -> Vec<Live> {
    read::objects(&client.without_retries(), objects).into_iter().map(Live::from).collect()
}

/// The objects that are still worth waiting for. After a failure, none is.
fn waiting(states: &[(Readiness, Live)]) -> Vec<usize> {
    if states.iter().any(|(readiness, _)| matches!(readiness, Readiness::Failed(_))) {
        return Vec::new();
    }
    (0..states.len()).filter(|at| matches!(states[*at].0, Readiness::Waiting(_))).collect()
}

/// Sends the states of `members`, which are of one resource and namespace, until it is cancelled.
fn send_updates(client: &Client, members: &[(usize, Address)], updates: &Sender<(usize, Live)>) {
    let (first, resource) = members[0].1;
    // Someone whose rights cover only this name may still watch it.
    let selector =
        if members.len() == 1 { selector::field("metadata.name", &first.name) } else { String::new() };
    let selector = ("fieldSelector", selector.as_str());
    let addresses: Vec<_> = members.iter().map(|(_, address)| *address).collect();
    let positions: HashMap<_, _> = members.iter().map(|(at, (id, _))| (id.name.as_str(), *at)).collect();
    let mut may_watch = true;
    let mut backoff = Backoff::polling(duration::MAX, &client.cancel);
    loop {
        // The version comes first, so that no change can fall between the read and the watch.
        let listed = may_watch
            .then(|| client.without_retries().list_page(resource, &first.namespace, &[selector], 1)?.json());
        let states = look(client, &addresses);
        // A watch tells only of changes, so it cannot make up for a read that has failed.
        let listed = listed.filter(|_| {
            !states.iter().any(|live| matches!(live, Live::Unknown(error) if error.is_transient()))
        });
        for ((at, _), live) in members.iter().zip(states) {
            let _ = updates.send((*at, live));
        }
        let on_change = |name: &str, live| {
            if let Some(at) = positions.get(name) {
                let _ = updates.send((*at, live));
            }
        };
        let watch =
            |list: Value| watch_from(client, members[0].1, selector, list.resource_version(), on_change);
        if let Some(Err(error)) = listed.map(|list| watch(list?)) {
            may_watch = error.is_pending();
        }
        if backoff.sleep_before_retry().is_err() {
            return;
        }
    }
}

/// Watches the collection of an object, and resumes for as long as the server knows the version.
fn watch_from(
    client: &Client,
    (id, resource): Address,
    selector: (&str, &str),
    version: &str,
    on_change: impl Fn(&str, Live),
) -> ApiResult<()> {
    let mut version = Some(version.to_owned());
    while let Some(from) = version.clone() {
        client.watch(resource, &id.namespace, &[selector, ("resourceVersion", &from)], |line| {
            let event = parse_event(line, resource);
            version = event.as_ref().map(|(metadata, _)| metadata.resource_version.clone());
            if let Some((metadata, Some(live))) = event {
                on_change(&metadata.name, live);
            }
        })?;
        // A server that ends each watch at once must not be asked in a tight loop.
        client.cancel.sleep(5 * TICK).map_err(ApiError::other)?;
    }
    Ok(())
}

/// Parses a line of a watch, and gives `None` for an error such as an expired version. A bookmark has no state.
fn parse_event(line: &str, resource: &ApiResource) -> Option<(Metadata, Option<Live>)> {
    let event: WatchEvent = serde_json::from_str(line).ok()?;
    let stored = StoredObject::of(resource, event.object.get().into()).ok()?;
    let metadata = stored.metadata.clone();
    match event.r#type {
        "ADDED" | "MODIFIED" => Some((metadata, Some(Live::Present(stored)))),
        "DELETED" => Some((metadata, Some(Live::Missing))),
        "BOOKMARK" => Some((metadata, None)),
        _ => None,
    }
}

/// Waits until no object of `objects` is being deleted. Those that stay get an error.
pub fn await_gone(client: &Client, objects: &[Address]) -> HashMap<ObjectId, ApiError> {
    let timeout = client.timeout;
    // The states are kept here, so that an interrupt does not lose those of the objects that are gone.
    let mut states = vec![Readiness::Waiting(String::new()); objects.len()];
    let ended = until_ready(client, objects, timeout, |at, live| {
        if !client.cancel.is_raised() {
            states[at] = deletion_status(live, timeout);
        }
        states[at].clone()
    });
    let stuck = objects.iter().zip(states).filter_map(|((id, _), readiness)| match readiness {
        Readiness::Ready(_) => None,
        Readiness::Waiting(reason) | Readiness::Failed(reason) => {
            Some(((*id).clone(), ended.as_ref().map_or_else(ApiError::other, |_| ApiError::other(reason))))
        }
    });
    stuck.collect()
}

/// The object is "ready" when it is gone. The reason is worded for the end of `timeout`.
pub fn deletion_status(live: &Live, timeout: Duration) -> Readiness {
    let unsure = |error| Readiness::Waiting(format!("cannot tell whether it is gone: {error}"));
    match live {
        // A user who may delete it and not get it has no way to tell, and neither has kubectl.
        Live::Unknown(error) if error.cause != Cause::Forbidden => unsure(error),
        Live::Present(stored) if live.is_being_deleted() => {
            let (timeout, obstacle) = (duration::show(timeout), obstacle(&stored.value()));
            Readiness::Waiting(format!("still being deleted after {timeout}: {obstacle}"))
        }
        _ => Readiness::Ready("gone".into()),
    }
}

fn obstacle(object: &Value) -> String {
    let finalizers = object.list("/metadata/finalizers").iter().chain(object.list("/spec/finalizers"));
    let finalizers: Vec<_> = finalizers.map(|finalizer| finalizer.text("")).collect();
    let conditions: Vec<_> =
        object.conditions().filter(Condition::is_true).map(|found| found.message).collect();
    match finalizers[..] {
        // A Namespace's own finalizer says nothing, and its conditions name those inside it.
        _ if object.kind() == "Namespace" && !conditions.is_empty() => conditions.join("; "),
        [] => "its grace period has not ended".into(),
        ["foregroundDeletion"] => "the finalizer foregroundDeletion waits for its pods to end".into(),
        _ => format!("it is held by the finalizer {}", finalizers.join(", ")),
    }
}
