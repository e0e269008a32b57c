//! What surrounds the create of a replacement: validating it, deleting the old object, and putting
//! that back if the create fails.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::attempt::Attempt;
use super::{advice, observe, replacement, send};
use crate::context::StepContext;
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::inventory::additions;
use crate::inventory::format;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::marks;
use crate::k8s::object::ObjectId;
use crate::k8s::params::{DeleteParams, WriteParams};
use crate::kubectl::outcome::{self, Outcome};
use crate::plan::groups::Group;
use crate::plan::mode::{DELETE, DELETE_PODS_FIRST, Mode};
use crate::plan::state::{self, ObjectState, WriteMode};
use crate::prune::candidates::known;
use crate::prune::cascade::{Cascade, Loss, NeighboursByNamespace};
use crate::prune::facts;
use crate::prune::neighbours;
use crate::report::ObjectAction;
use crate::sys::pool;

/// The objects that are still open afterwards can be created. A dry run ends here for all of them.
pub fn delete_old_objects(attempt: &Attempt, objects: &mut [&mut ObjectState]) {
    if objects.is_empty() {
        return;
    }
    validate(attempt, state::open(objects, |state| state.cascade.is_none()));
    if attempt.is_diff() {
        let same = state::open(objects, ObjectState::is_replaced_by_the_same);
        same.into_iter().for_each(|state| state.succeed(ObjectAction::Unchanged, None));
    }
    // The dry run before a step's writes tries no delete.
    if attempt.mode != WriteMode::Preflight {
        state::open(objects, |_| true).into_iter().for_each(|state| detach(attempt, state));
        delete(attempt, state::open(objects, |_| true));
    }
    match attempt.mode {
        WriteMode::Apply => {
            observe::await_gone(attempt.client, &mut state::open(objects, |_| true));
            state::open(objects, |_| true).into_iter().for_each(|state| delete_tied(attempt, state));
        }
        _ if attempt.is_diff() => preview_under_alias(attempt, state::open(objects, |_| true)),
        _ => state::open(objects, |_| true)
            .into_iter()
            .for_each(|state| state.succeed(state.expected_action(), None)),
    }
}

/// Finds out, while the old objects are still there, whether they may go and the new ones can come.
fn validate(attempt: &Attempt, objects: Vec<&mut ObjectState>) {
    let ids: Vec<_> = objects.iter().map(|state| state.object.id.clone()).collect();
    let ids = Vec::from_iter(&ids);
    let neighbours = read_around_old_objects(attempt, &objects, &ids);
    let validate = |state: &mut ObjectState| {
        // For a user who may not get the old object, the new one tells at least whether its kind has data.
        let old = state.live().value().unwrap_or_else(|| state.object.with_namespace(state.source().clone()));
        if let Err(error) = can_create(attempt, state, &old, &ids) {
            return attempt.fail(state, error);
        }
        let warn = |reason: String| {
            attempt.ctx.warn(format!("{} is replaced, although {reason}", state.object.id.located()))
        };
        let cascade =
            known(neighbours.get(&state.object.id.namespace)).and_then(|around| around.cascade(&old));
        let cascade = match allow_delete(attempt, state, cascade) {
            Ok(cascade) => cascade,
            Err(error) => return state.fail(error),
        };
        if state.object.id.group_kind() == kinds::JOB
            && old.number("/status/active") > 0
            && !attempt.ctx.run.command.is_status()
        {
            warn("it is still running".into());
        }
        for advice in advice::claims_to_resize(state, &old, attempt.ctx.run.options) {
            attempt.ctx.warn(format!("{}: {advice}", state.object.id));
        }
        state.cascade = Some(cascade.into());
    };
    pool::REQUESTS.map(objects, validate);
}

/// The old Jobs of hooks are from before their phase, so one read serves them all, however many waves they have.
fn read_around_old_objects(
    attempt: &Attempt,
    objects: &[&mut ObjectState],
    ids: &[&ObjectId],
) -> Arc<NeighboursByNamespace> {
    let read = || Arc::new(read_neighbours(attempt, ids));
    let place = |state: &&mut ObjectState| {
        Some((state.due_hook().filter(|_| state.is_hook_job())?.due?, state.object.id.namespace.clone()))
    };
    match objects.iter().map(place).collect::<Option<BTreeSet<_>>>() {
        Some(places) => attempt.counters.around_hooks.lock().entry(places).or_insert_with(read).clone(),
        None => read(),
    }
}

/// Applies the rule for deletes. `--delete-data` lifts it for the data of an object that has the mode `replace`.
fn allow_delete(attempt: &Attempt, state: &ObjectState, cascade: ApiResult<Cascade>) -> ApiResult<Cascade> {
    let has_mode = state.object.mode == Mode::Replace;
    let may_lose_data = has_mode && attempt.ctx.run.options.delete_data;
    let cascade = match cascade {
        Err(error) if may_lose_data && !error.is_transient() => Cascade::default(),
        cascade => cascade.map_err(|error| {
            error.reworded(format!("cannot tell what would be garbage-collected with it: {error}"))
        })?,
    };
    let refusal = "the mode replace would delete it, and";
    if let Some(approved) = attempt.ctx.run.approved
        && let Some(new) = approved.unapproved_data(&state.object.id, &cascade.data)
    {
        return Err(ApiError::other(format!(
            "it would take {} along, which was not approved",
            new.located()
        )));
    }
    // The live object gets the mark of an addition only with our first write.
    let addition = additions::is_marked(state.source()).then(|| Loss::FieldsOf("someone else".into()));
    Err(ApiError::other(match cascade.loss.as_ref().or(addition.as_ref().filter(|_| !has_mode)) {
        Some(loss) if !has_mode => advice::never_recreated(loss),
        Some(loss @ Loss::FieldsOf(_)) => format!("{refusal} {loss}; give it another mode"),
        Some(loss) if !may_lose_data => {
            format!("{refusal} {loss}; give it another mode, or pass --delete-data")
        }
        Some(_) if let Some(obstacle) = what_has_to_stay(attempt, state)? => format!("{refusal} {obstacle}"),
        _ => return Ok(cascade),
    }))
}

/// Even with `--delete-data`, a keep mark holds, and a CRD stays for an object that the plan would not bring back.
fn what_has_to_stay(attempt: &Attempt, state: &ObjectState) -> ApiResult<Option<String>> {
    let (StepContext { summaries, .. }, live) = (attempt.ctx, state.live().value().unwrap_or_default());
    if let Some(mark) = marks::against_delete(&live).or_else(|| marks::against_delete(&state.object.value)) {
        return Ok(Some(format!("it has the keep mark {mark}")));
    }
    if !kinds::is_namespace_or_crd(&state.object.id) {
        return Ok(None);
    }
    let desired = attempt.client.desired(summaries.iter().flatten());
    let is_strangers = |object: &Value| {
        let id = ObjectId::of(object);
        (state.object.id.group_kind() == kinds::CRD || object.label(format::LABEL).is_some())
            && !desired.contains_key(&id)
    };
    let contents = facts::read_contents(attempt.client, &live, |_| false)?;
    let mut unowned = contents.iter().filter(|object| object.owner_references().is_empty());
    let staying = unowned.find(|object| marks::against_delete(object).is_some() || is_strangers(object));
    Ok(staying.map(|object| format!("{} has to stay", ObjectId::of(object).located())))
}

/// What could go with these objects. The rest of the plan has to stay.
pub fn read_neighbours(attempt: &Attempt, ids: &[&ObjectId]) -> NeighboursByNamespace {
    let StepContext { summaries, .. } = attempt.ctx;
    let desired = attempt.client.desired(summaries.iter().flatten());
    let going: HashSet<_> = ids.iter().copied().collect();
    let staying = desired.iter().filter(|(id, _)| !going.contains(id));
    neighbours::read_neighbours(
        attempt.client,
        ids,
        staying.map(|(id, object)| (object.api_version.as_str(), id)),
    )
}

/// `going` has the objects that are deleted beside this one.
fn can_create(attempt: &Attempt, state: &ObjectState, old: &Value, going: &[&ObjectId]) -> ApiResult<()> {
    let (id, new) = (&state.object.id, state.source());
    match attempt.dry_run_create(
        state,
        id,
        replacement::without_ports_in_use(new, old).as_ref().unwrap_or(new),
    ) {
        Err(error) if error.has(&Detail::NoDryRun) => {
            attempt.ctx.warn(format!("{} is replaced without a dry run: {error}", id.located()));
            replacement::refuse_oversize(new, old)?
        }
        Err(error) if !replacement::is_caused_by_old_object(&error, old) => return Err(error),
        _ => replacement::refuse_oversize(new, old)?,
    }
    let mut new_ips = replacement::cluster_ips(new);
    new_ips.retain(|ip| !replacement::cluster_ips(old).contains(ip));
    if new_ips.is_empty() {
        return Ok(());
    }
    for service in attempt.client.list_visible(&kinds::resource(kinds::SERVICE), &id.namespace, &[])? {
        let holder = ObjectId::of(&service);
        if let Some(ip) = replacement::cluster_ips(&service).into_iter().find(|ip| new_ips.contains(ip))
            && !going.contains(&&holder)
        {
            return Err(ApiError::other(format!(
                "the clusterIP {ip} is already allocated to {}",
                holder.located()
            )));
        }
    }
    Ok(())
}

/// Removes the owner references of the objects that must not be garbage-collected with the old one.
fn detach(attempt: &Attempt, state: &mut ObjectState) {
    if let Some(cascade) = &state.cascade
        && let Err(error) = neighbours::detach(attempt.writes(), &state.object.id, cascade)
    {
        state.fail(error);
    }
}

/// The `replace` group is deleted by kubectl. An object that is recreated is deleted by its uid.
fn delete(attempt: &Attempt, objects: Vec<&mut ObjectState>) {
    if !objects.iter().all(|state| state.object.mode == Mode::Replace) {
        attempt.ctx.run.jobs.map(objects, |state| delete_by_uid(attempt, state));
        return;
    }
    let sent: Vec<_> = objects.iter().map(|state| &**state).collect();
    let command = |state: &&ObjectState| {
        if state.object.id.group_kind() == kinds::JOB { &DELETE_PODS_FIRST } else { &DELETE }
    };
    let outcomes = send::send_to_kubectl(attempt, &sent, sent.iter().map(command).collect());
    for (state, outcome) in objects.into_iter().zip(outcomes) {
        match outcome {
            Outcome::Line(line) => state.set_deleted(Some(line)),
            Outcome::Failed(error) => state.fail(error),
            _ => state.set_deleted(None),
        }
    }
}

fn delete_by_uid(attempt: &Attempt, state: &mut ObjectState) {
    let Some(address) = state.address() else { return state.set_deleted(None) };
    let params = DeleteParams {
        uid: state.live().uid(),
        propagation: replacement::propagation(state.source(), &state.live().value().unwrap_or_default()),
        ..DeleteParams::default()
    };
    match attempt.writes().delete(address, &params) {
        Err(error) if error.cause != Cause::NotFound => state.fail(error),
        _ => state.set_deleted(Some(outcome::deleted_line(&state.object.id, attempt.mode.is_dry_run()))),
    }
}

/// Deletes what is tied to the deleted object, rather than race with the controller that would.
fn delete_tied(attempt: &Attempt, state: &ObjectState) {
    for tied in state.cascade.iter().flat_map(|cascade| &cascade.tied) {
        if let Ok(resource) = neighbours::resource_of(attempt.client, tied) {
            let params = DeleteParams { uid: Some(tied.uid()), ..DeleteParams::default() };
            let _mostly_gone_already = attempt.writes().delete((&ObjectId::of(tied), &resource), &params);
        }
    }
}

/// The server tells what it would store only for a name that is free, and not while the old object
/// has a port or the quota.
fn preview_under_alias(attempt: &Attempt, objects: Vec<&mut ObjectState>) {
    pool::REQUESTS.map(objects.into_iter().enumerate(), |(at, state)| {
        let alias = format!("yconverge-preview-{at}");
        let mut stored = attempt.preview_as(state, &alias);
        if let Some(stored) = &mut stored {
            replacement::rename(stored, &alias, &state.object.id.name);
        }
        state.succeed(state.expected_action(), stored);
    });
}

/// Brings back what the deletes of a batch have taken and nothing has created again. No earlier read
/// counts after a delete, so the open objects of the wave are read again. A later wave is read at its turn.
pub fn restore_after_deletes(attempt: &Attempt, objects: &mut [ObjectState], batch: &[usize], group: &Group) {
    let deleted: Vec<_> = batch.iter().copied().filter(|at| objects[*at].deletion().is_some()).collect();
    if deleted.is_empty() || attempt.ctx.run.cancel.is_raised() {
        return;
    }
    deleted.iter().for_each(|at| restore_old_object(attempt, &mut objects[*at]));
    for at in deleted {
        let owner = objects[at].object.id.kubectl_name();
        for copy in objects[at].cascade.as_ref().map(|cascade| cascade.tied.clone()).unwrap_or_default() {
            let own = objects.iter().position(|state| state.object.id == ObjectId::of(&copy));
            let is_to_come = |at: &usize| {
                objects[*at].is_open() || group.members.contains(at) && !objects[*at].change().is_write()
            };
            // The step creates its own objects from their source, unless it is past them or has failed.
            match own.filter(is_to_come) {
                Some(own) if !state::has_failure(objects) => objects[own].reopen(),
                _ => restore_tied_object(attempt, &mut objects[own.unwrap_or(at)], &copy, &owner),
            }
        }
    }
    let wave = objects[batch[0]].wave;
    let mut open: Vec<_> = objects.iter_mut().filter(|state| state.is_open() && state.wave == wave).collect();
    observe::refetch_live(attempt.client, attempt.options, &mut open);
}

/// Puts the old object back if the create has failed after its delete.
fn restore_old_object(attempt: &Attempt, state: &mut ObjectState) {
    let (Some(error), Some(old)) = (state.error().cloned(), state.deleted_object()) else { return };
    let restored = if replacement::runs_once(&old) { None } else { Some(create_again(attempt, &old)) };
    state.is_restored |= restored == Some(Ok(true));
    let fate = match restored {
        None => "is not put back, as that would run it again".into(),
        Some(Ok(true)) => "has been put back".into(),
        Some(Ok(false)) => return,
        Some(Err(failure)) => format!("could not be put back: {failure}"),
    };
    state.fail(error.reworded(format!("{error}\nThe old object was deleted, and {fate}.")));
}

/// Puts back an object that the cluster has deleted with another. `state` takes the outcome.
fn restore_tied_object(attempt: &Attempt, state: &mut ObjectState, copy: &Value, owner: &str) {
    let collected = format!("{} was garbage-collected with {owner}", ObjectId::of(copy).located());
    match create_again(attempt, copy) {
        Ok(true) => {
            attempt.ctx.note(format!("{collected}, and has been recreated"));
            state.is_restored = true;
        }
        Ok(false) => {}
        Err(error) => {
            state.fail(ApiError::other(format!("{collected}, and could not be recreated: {error}")))
        }
    }
}

/// `false` if the name is taken.
fn create_again(attempt: &Attempt, old: &Value) -> ApiResult<bool> {
    let client = attempt.client;
    let (id, resource) = (ObjectId::of(old), neighbours::resource_of(client, old)?);
    match client.backoff().retry(|| {
        attempt.writes().create((&id, &resource), &replacement::without_server_fields(old), &WriteParams::OWN)
    }) {
        Err(error) if matches!(error.cause, Cause::AlreadyExists | Cause::Conflict) => return Ok(false),
        created => created?,
    };
    // The create has made us the manager of every field, which would be a conflict for the next apply.
    let managers = json!({"metadata": {"managedFields": old.at("/metadata/managedFields")}});
    if let Err(error) = attempt.writes().patch((&id, &resource), &managers) {
        attempt.ctx.warn(format!("cannot give {} its field managers back: {error}", id.located()));
    }
    Ok(true)
}
