//! What comes before the create of a replacement: validating it, and deleting the old object.

use std::collections::HashMap;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::send::Sender;
use super::{advice, replacement};
use crate::approval::changes::ChangeSet;
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::hooks::annotations::Phase;
use crate::inventory::additions;
use crate::inventory::format;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::marks;
use crate::k8s::object::ObjectId;
use crate::k8s::params::DeleteParams;
use crate::kubectl::answer::{self, Answer};
use crate::plan::mode::{DELETE, DELETE_PODS_FIRST, Mode};
use crate::plan::outcome;
use crate::plan::outcome::Outcome;
use crate::preview::dry_run;
use crate::prune::candidates::known;
use crate::prune::cascade::{Cascade, Loss, OwnerGraphs};
use crate::prune::facts;
use crate::prune::owners;
use crate::render::summary::Summaries;
use crate::sys::pool;

/// The phases and namespaces of some hooks.
type HookPlaces = BTreeSet<(Phase, String)>;

/// Holds the deletes of a step to the rule for deletes. It only reads.
pub struct Replacer<'a> {
    client: &'a Client<'a>,
    summaries: &'a Summaries,
    approved: Option<&'a ChangeSet>,
    /// What has been read around the old Jobs of hooks.
    around_hooks: Mutex<HashMap<HookPlaces, Arc<OwnerGraphs>>>,
}

impl<'a> Replacer<'a> {
    pub fn new(client: &'a Client<'a>, summaries: &'a Summaries, approved: Option<&'a ChangeSet>) -> Self {
        Self { client, summaries, approved, around_hooks: Mutex::default() }
    }

    /// Finds out, while the old objects are still there, whether they may go and the new ones can come.
    pub fn validate(&self, objects: Vec<&mut Outcome>) {
        if objects.is_empty() {
            return;
        }
        let ids: Vec<_> = objects.iter().map(|outcome| outcome.object.id.clone()).collect();
        let ids = Vec::from_iter(&ids);
        let graphs = self.read_around_old_objects(&objects, &ids);
        let validate = |outcome: &mut Outcome| {
            // For a user who may not get the old object, the new one tells at least whether its kind has data.
            let old = outcome
                .live()
                .value()
                .unwrap_or_else(|| outcome.object.with_namespace(outcome.source().clone()));
            if let Err(error) = self.can_create(outcome, &old, &ids) {
                return outcome.fail(error);
            }
            let cascade =
                known(graphs.get(&outcome.object.id.namespace)).and_then(|around| around.cascade(&old));
            let cascade = match self.allow_delete(outcome, cascade) {
                Ok(cascade) => cascade,
                Err(error) => return outcome.fail(error),
            };
            if outcome.object.id.group_kind() == kinds::JOB
                && old.number("/status/active") > 0
                && !self.client.options.status
            {
                self.client.events.warn(format!(
                    "{} is replaced, although it is still running",
                    outcome.object.id.located()
                ));
            }
            for advice in advice::claims_to_resize(outcome, &old, self.client.options) {
                self.client.events.warn(format!("{}: {advice}", outcome.object.id));
            }
            outcome.cascade = Some(cascade.into());
        };
        pool::REQUESTS.map(objects, validate);
    }

    /// The old Jobs of hooks are from before their phase, so one read serves them all, however many waves they have.
    fn read_around_old_objects(&self, objects: &[&mut Outcome], ids: &[&ObjectId]) -> Arc<OwnerGraphs> {
        let read = || Arc::new(self.read_owner_graphs(ids));
        let place = |outcome: &&mut Outcome| {
            Some((
                outcome.due_hook().filter(|_| outcome.is_hook_job())?.due?,
                outcome.object.id.namespace.clone(),
            ))
        };
        match objects.iter().map(place).collect::<Option<BTreeSet<_>>>() {
            Some(places) => self.around_hooks.lock().entry(places).or_insert_with(read).clone(),
            None => read(),
        }
    }

    /// Applies the rule for deletes. `--delete-data` lifts it for the data of an object that has the mode `replace`.
    fn allow_delete(&self, outcome: &Outcome, cascade: ApiResult<Cascade>) -> ApiResult<Cascade> {
        let has_mode = outcome.object.mode == Mode::Replace;
        let may_lose_data = has_mode && self.client.options.delete_data;
        let cascade = match cascade {
            Err(error) if may_lose_data && !error.is_transient() => Cascade::default(),
            cascade => cascade.map_err(|error| {
                error.reworded(format!("cannot tell what would be garbage-collected with it: {error}"))
            })?,
        };
        let refusal = "the mode replace would delete it, and";
        if let Some(approved) = self.approved
            && let Some(new) = approved.unapproved_data(&outcome.object.id, &cascade.data)
        {
            return Err(ApiError::other(format!(
                "it would take {} along, which was not approved",
                new.located()
            )));
        }
        // The live object gets the mark of an addition only with our first write.
        let addition = additions::is_marked(outcome.source()).then(|| Loss::FieldsOf("someone else".into()));
        Err(ApiError::other(match cascade.loss.as_ref().or(addition.as_ref().filter(|_| !has_mode)) {
            Some(loss) if !has_mode => advice::never_recreated(loss),
            Some(loss @ Loss::FieldsOf(_)) => format!("{refusal} {loss}; give it another mode"),
            Some(loss) if !may_lose_data => {
                format!("{refusal} {loss}; give it another mode, or pass --delete-data")
            }
            Some(_) if let Some(obstacle) = self.what_has_to_stay(outcome)? => {
                format!("{refusal} {obstacle}")
            }
            _ => return Ok(cascade),
        }))
    }

    /// Names what keeps the object from a delete. Even with `--delete-data`, a keep mark holds, and a CRD stays for
    /// an object that the plan would not bring back.
    fn what_has_to_stay(&self, outcome: &Outcome) -> ApiResult<Option<String>> {
        let live = outcome.live().value().unwrap_or_default();
        if let Some(mark) =
            marks::against_delete(&live).or_else(|| marks::against_delete(&outcome.object.value))
        {
            return Ok(Some(format!("it has the keep mark {mark}")));
        }
        if !kinds::is_namespace_or_crd(&outcome.object.id) {
            return Ok(None);
        }
        let desired = self.client.desired(self.summaries.iter().flatten());
        let is_strangers = |object: &Value| {
            let id = ObjectId::of(object);
            (outcome.object.id.group_kind() == kinds::CRD || object.label(format::LABEL).is_some())
                && !desired.contains_key(&id)
        };
        let contents = facts::read_contents(self.client, &live, |_| false)?;
        let mut unowned = contents.iter().filter(|object| object.owner_references().is_empty());
        let staying = unowned.find(|object| marks::against_delete(object).is_some() || is_strangers(object));
        Ok(staying.map(|object| format!("{} has to stay", ObjectId::of(object).located())))
    }

    /// What could go with these objects. The rest of the plan has to stay.
    pub fn read_owner_graphs(&self, ids: &[&ObjectId]) -> OwnerGraphs {
        let desired = self.client.desired(self.summaries.iter().flatten());
        let going: HashSet<_> = ids.iter().copied().collect();
        let staying = desired.iter().filter(|(id, _)| !going.contains(id));
        owners::read_owner_graphs(
            self.client,
            ids,
            staying.map(|(id, object)| (object.api_version.as_str(), id)),
        )
    }

    /// Asks whether the server would take the new object. `going` has the objects that are deleted beside this one.
    fn can_create(&self, outcome: &Outcome, old: &Value, going: &[&ObjectId]) -> ApiResult<()> {
        let (id, new) = (&outcome.object.id, outcome.source());
        match dry_run::create(
            self.client,
            outcome,
            id,
            replacement::without_ports_in_use(new, old).as_ref().unwrap_or(new),
        ) {
            Err(error) if error.has(&Detail::NoDryRun) => {
                self.client.events.warn(format!("{} is replaced without a dry run: {error}", id.located()));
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
        for service in self.client.list_visible(&kinds::resource(kinds::SERVICE), &id.namespace, &[])? {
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
}

/// Deletes the old objects that are still pending, and first detaches what must not be garbage-collected with them. The
/// `replace` group is deleted by kubectl, and an object that is recreated by its uid.
pub fn delete(sender: &Sender, objects: &mut [&mut Outcome]) {
    for outcome in outcome::pending(objects, |_| true) {
        if let Some(Err(error)) =
            outcome.cascade.as_ref().map(|cascade| owners::detach(sender.writes, &outcome.object.id, cascade))
        {
            outcome.fail(error);
        }
    }
    let mut objects = outcome::pending(objects, |_| true);
    if !objects.iter().all(|outcome| outcome.object.mode == Mode::Replace) {
        sender.writes.client.connection.jobs.map(objects, |outcome| delete_by_uid(sender.writes, outcome));
        return;
    }
    let command = |outcome: &&mut Outcome| {
        if outcome.object.id.group_kind() == kinds::JOB { &DELETE_PODS_FIRST } else { &DELETE }
    };
    let commands = objects.iter().map(command).collect();
    let answers = sender.send_to_kubectl(&mut objects, commands);
    for (outcome, answer) in objects.into_iter().zip(answers) {
        match answer {
            Answer::Line(line) => outcome.set_deleted(Some(line)),
            Answer::Failed(error) => outcome.fail(error),
            _ => outcome.set_deleted(None),
        }
    }
}

fn delete_by_uid(writes: WriteClient, outcome: &mut Outcome) {
    let Some(address) = outcome.address() else { return outcome.set_deleted(None) };
    let params = DeleteParams {
        uid: outcome.live().uid(),
        propagation: replacement::propagation(outcome.source(), &outcome.live().value().unwrap_or_default()),
        ..DeleteParams::default()
    };
    match writes.delete(address, &params) {
        Err(error) if error.cause != Cause::NotFound => outcome.fail(error),
        _ => outcome.set_deleted(Some(answer::deleted_line(&outcome.object.id, writes.is_dry_run()))),
    }
}
