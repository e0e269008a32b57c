//! Finds out what the cluster has for a step's objects, and waits for what has to happen before a write.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::check::readiness::{self, ReadinessHints};
use crate::cluster::backoff::Backoff;
use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::cluster::{read, watch};
use crate::error::{ApiError, Cause};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::known_kinds::gvk_of;
use crate::k8s::live::Live;
use crate::k8s::object::{ObjectId, SourceId, SourceObject};
use crate::k8s::status::Readiness;
use crate::plan::change::ChangeOptions;
use crate::plan::planned::Observed;
use crate::plan::planned::Planned;
use crate::steps::step::Step;
use crate::sys::pool;

/// Reads the live objects and decides each change.
pub fn fetch_live(client: &Client, objects: Vec<SourceObject>, options: &ChangeOptions) -> Vec<Planned> {
    client.kinds.expect_crds(&objects);
    let observed = observe(client, &Vec::from_iter(objects.iter().map(|object| &object.value)));
    // Comparing is real work where a step has large CRDs.
    let planned =
        |(object, (id, observed)): (SourceObject, _)| Planned::new(object.with_id(id), observed, options);
    pool::CORES.map(objects.into_iter().zip(observed), planned)
}

/// Reads the objects again, and decides their changes anew.
pub fn refetch_live(client: &Client, options: &ChangeOptions, objects: &mut [&mut Planned]) {
    let observed = observe(client, &Vec::from_iter(objects.iter().map(|planned| &planned.object.value)));
    for (planned, (id, observed)) in objects.iter_mut().zip(observed) {
        planned.observe(id, observed, options);
    }
}

/// Finds only where the objects are, which is all that `--checks-only` and `--delete` need.
pub fn resolve_without_reading(client: &Client, objects: Vec<SourceObject>) -> Vec<Planned> {
    client.kinds.expect_crds(&objects);
    let observed = locate(client, &Vec::from_iter(objects.iter().map(|object| &object.value)));
    let planned = |(object, (id, observed)): (SourceObject, _)| {
        Planned::new(object.with_id(id), observed, &ChangeOptions::default())
    };
    objects.into_iter().zip(observed).map(planned).collect()
}

fn observe(client: &Client, sources: &[&Value]) -> Vec<(ObjectId, Observed)> {
    let mut observed = locate(client, sources);
    let served = observed.iter().filter_map(|(id, at)| Some((id, at.resource.as_ref()?)));
    let found = read::objects(&client.without_awaiting_apis(), &served.collect::<Vec<_>>());
    for ((_, observed), live) in observed.iter_mut().filter(|(_, at)| at.resource.is_some()).zip(found) {
        observed.live = live.into();
    }
    // A user may get the rights in a new Namespace from the step itself, and nothing is in it yet.
    let missing = observed
        .iter()
        .filter(|(id, at)| id.group_kind() == kinds::NAMESPACE && matches!(at.live, Live::Missing));
    let missing: HashSet<_> = missing.map(|(id, _)| id.name.clone()).collect();
    for (_, at) in observed.iter_mut().filter(|(id, _)| missing.contains(&id.namespace)) {
        if matches!(&at.live, Live::Unknown(error) if error.cause == Cause::Forbidden) {
            at.live = Live::Missing;
        }
    }
    observed
}

/// Finds the id and the resource of each object. An unknown kind is taken to have a namespace.
fn locate(client: &Client, sources: &[&Value]) -> Vec<(ObjectId, Observed)> {
    let resources = discovery::resolve(client, sources.iter().map(|source| gvk_of(source)).collect());
    let locate = |source: &&Value| {
        let gvk = gvk_of(source);
        let (resource, live) = match resources[&gvk].clone() {
            Ok(resource) => (Some(resource), Live::Unknown(ApiError::other("it was not read"))),
            Err(error) => (None, Err(error).into()),
        };
        let observed = Observed { resource, defined: client.kinds.expected(&gvk), live };
        let is_namespaced = client.kinds.is_namespaced(source.api_version(), source.kind());
        (SourceId::of(source).resolve(is_namespaced.unwrap_or(true), client.namespace()), observed)
    };
    sources.iter().map(locate).collect()
}

/// Refuses each object that cannot be written as it was read.
pub fn refuse_unwritable(objects: &mut [&mut Planned]) {
    let mut seen = HashSet::new();
    for planned in objects {
        let id = &planned.object.id;
        let refusal = match planned.live() {
            _ if !seen.insert(id.clone()) => {
                ApiError::other("it is rendered twice, once with its namespace and once without")
            }
            Live::Unserved(error)
                if error.cause == Cause::UnknownKind && kinds::is_built_in_group(&id.group) =>
            {
                error.clone()
            }
            Live::Unknown(error)
                if planned.hook.is_some() || !planned.is_unserved() && planned.read_error().is_some() =>
            {
                error.clone()
            }
            _ => continue,
        };
        planned.refusal = Some(refusal);
    }
}

/// An apply to an object that is being deleted reports success, and then the object goes.
pub fn await_deletions(client: &Client, step: &Step, options: &ChangeOptions, objects: &mut [&mut Planned]) {
    let going = Vec::from_iter(
        objects.iter().filter(|planned| planned.live().is_being_deleted() && !planned.is_idle_hook()),
    );
    let Some(first) = going.first() else { return };
    for planned in &going {
        client.events.note(format!("{} is being deleted; waiting until it is gone", planned.object.id));
    }
    client.events.progress(step, format!("waiting until {} is gone", first.object.id));
    let mut stuck =
        watch::await_gone(client, &Vec::from_iter(going.iter().filter_map(|planned| planned.address())));
    for planned in objects.iter_mut() {
        planned.refusal = stuck.remove(&planned.object.id).or(planned.refusal.take());
    }
    // A Namespace or a CRD takes other objects with it.
    refetch_live(client, options, objects);
}

/// Waits until the server offers the kinds of the objects, which is when `is_awaited` turns false.
pub fn await_kinds(
    client: &Client,
    step: &Step,
    options: &ChangeOptions,
    objects: &mut [&mut Planned],
    is_awaited: fn(&Planned) -> bool,
) -> Result<()> {
    let mut backoff = Backoff::polling(step.timeout, &client.cancel);
    let mut waiting = Vec::from_iter(
        objects.iter_mut().map(|planned| &mut **planned).filter(|planned| is_awaited(planned)),
    );
    await_crds(client, &waiting, backoff.remaining())?;
    loop {
        refetch_live(client, options, &mut waiting);
        waiting.retain(|planned| is_awaited(planned));
        let Some(first) = waiting.first() else { return Ok(()) };
        client.events.progress(step, format!("waiting until {} is served", first.object.id.kind));
        if let Some(error) = first.read_error()
            && !first.awaits_planned_crd()
        {
            client.events.note_retry(step.timeout, &format!("{}: {error}", first.object.id));
        }
        if !backoff.sleep_before_retry()? {
            break;
        }
    }
    for planned in waiting {
        planned.refusal = planned.read_error().cloned();
    }
    Ok(())
}

/// Waits until the plan's CRDs for these objects are established, or have failed to be.
fn await_crds(client: &Client, objects: &[&mut Planned], timeout: Duration) -> Result<()> {
    let ids: BTreeSet<_> =
        objects.iter().filter_map(|planned| Some(planned.planned_resource()?.crd_id())).collect();
    let crds = kinds::resource(kinds::CRD);
    let addresses: Vec<_> = ids.iter().map(|id| (id, &crds)).collect();
    watch::until_ready(client, &addresses, timeout, |_, live| match live.value() {
        Some(crd) => readiness::status(&crd, ReadinessHints::default()),
        // Discovery has the last word.
        None => Readiness::Ready(String::new()),
    })?;
    Ok(())
}
