//! `--wait`: until every object of a step is ready.

use std::collections::HashMap;

use anyhow::{Result, bail};
use serde_json::Value;

use super::context::CheckContext;
use super::{explain, object};
use crate::model::error::{ApiError, Cause, MultiError};
use crate::model::format::duration;
use crate::model::format::text::indented;
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::split_api_version;
use crate::plan::apply::state::ObjectState;
use crate::plan::check::readiness::{self, Facts};
use crate::plan::check::status::Readiness;
use crate::run::backoff::Backoff;
use crate::run::cluster::client::Client;
use crate::run::cluster::read;

/// More would bury the first, and each costs several requests.
const MAX_EXPLAINED: usize = 3;

struct Judge<'a> {
    shared: CheckContext<'a>,
    client: &'a Client<'a>,
    /// CRDs and storage classes, each read once.
    lookups: HashMap<String, Option<Value>>,
}

/// `is_fresh` says that the items' live objects are current, and stays so if they sufficed.
pub fn await_all(shared: CheckContext, is_fresh: &mut bool) -> Result<()> {
    let (ctx, run, client) = (shared.ctx, shared.ctx.run, shared.client()?);
    let mut judge = Judge { shared, client: &client, lookups: HashMap::new() };
    let mut backoff = Backoff::polling(run.options.timeout, client.cancel());
    let mut pending: Vec<_> = shared.objects.iter().collect();
    loop {
        let mut read = match *is_fresh {
            true => Vec::new(),
            false => read::objects(
                &client,
                &pending.iter().filter_map(|applied| applied.address()).collect::<Vec<_>>(),
            ),
        }
        .into_iter();
        let mut unready = Vec::new();
        for applied in pending {
            let live = applied.resource().and_then(|_| read.next()).unwrap_or_else(|| applied.live().clone());
            match judge.one(applied, &live) {
                Readiness::Ready(_) => {}
                state => unready.push((applied, state, live)),
            }
        }
        run.wind_down.check()?;
        let Some((first, Readiness::Waiting(state) | Readiness::Failed(state), _)) = unready.first() else {
            return Ok(());
        };
        *is_fresh = false;
        let total = shared.objects.len();
        ctx.progress(format!(
            "{} of {total} objects ready; {}: {state}",
            total - unready.len(),
            first.object.id
        ));
        let has_failed = |(_, state, _): &(_, Readiness, _)| matches!(state, Readiness::Failed(_));
        if unready.iter().any(has_failed) {
            unready.retain(has_failed);
        } else if backoff.again()? {
            pending = unready.into_iter().map(|(applied, ..)| applied).collect();
            continue;
        }
        let message = |(rank, (applied, state, live)): (usize, (&ObjectState, Readiness, Live))| {
            let (verdict, reason) = match state {
                Readiness::Waiting(reason) => {
                    (format!("is not ready after {}", duration::show(run.options.timeout)), reason)
                }
                Readiness::Failed(reason) | Readiness::Ready(reason) => {
                    ("will not become ready".into(), reason)
                }
            };
            let causes =
                explain::with_causes(&client, reason, live.value().filter(|_| rank < MAX_EXPLAINED).as_ref());
            format!("{}: {} {verdict}:\n{}", ctx.step.name(), applied.object.id, indented(&causes))
        };
        bail!(MultiError(unready.into_iter().enumerate().map(message).collect()));
    }
}

impl Judge<'_> {
    fn one(&mut self, applied: &ObjectState, live: &Live) -> Readiness {
        let id = &applied.object.id;
        let object = match live {
            Live::Present(stored) => Ok(Some(stored.value())),
            Live::Missing if id.group_kind() == kinds::JOB => {
                object::finished_job(self.shared, self.client, &id.namespace, &id.name)
            }
            Live::Missing => Ok(None),
            Live::Unserved(error) | Live::Unknown(error) => Err(error.clone()),
        };
        match object
            .and_then(|object| object.map(|object| Ok((self.facts(applied, &object)?, object))).transpose())
        {
            Ok(Some((facts, object))) => readiness::status(&object, facts),
            Ok(None) => Readiness::Waiting("it does not exist".into()),
            Err(error) if error.is_pending() => Readiness::Waiting(error.text),
            Err(error) => Readiness::Failed(error.text),
        }
    }

    fn facts(&mut self, applied: &ObjectState, object: &Value) -> Result<Facts, ApiError> {
        let id = &applied.object.id;
        let mut facts = Facts::default();
        if id.group_kind() == kinds::PVC && object.text("/status/phase") == "Pending" {
            facts.binds_on_first_use = self.binds_on_first_use(object)?;
        }
        if let Some(resource) = applied.resource().filter(|_| !kinds::is_built_in_group(&id.group)) {
            let crd = self.look_up(format!("customresourcedefinitions/{}.{}", resource.plural, id.group))?;
            facts.expects_ready_condition = crd.is_some_and(|crd| {
                readiness::crd_prints_ready(crd, split_api_version(&resource.api_version).1)
            });
        }
        Ok(facts)
    }

    fn binds_on_first_use(&mut self, claim: &Value) -> Result<bool, ApiError> {
        const MODE: &str = "WaitForFirstConsumer";
        let class = claim.text("/spec/storageClassName");
        if !class.is_empty()
            && let Some(class) = self.look_up(format!("storageclasses/{class}"))?
        {
            return Ok(class["volumeBindingMode"] == MODE);
        }
        let filter = format!("--field-selector=involvedObject.uid={},reason={MODE}", claim.uid());
        Ok(self
            .client
            .kubectl
            .get("events", claim.namespace(), &[&filter])
            .is_ok_and(|events| !events.is_empty()))
    }

    /// `None` also for what a user who is confined to a namespace may not read.
    fn look_up(&mut self, what: String) -> Result<Option<&Value>, ApiError> {
        if !self.lookups.contains_key(&what) {
            let found = match self.client.kubectl.get(&what, "default", &[]) {
                Err(error) if error.cause == Cause::Forbidden => None,
                found => found?.pop(),
            };
            self.lookups.insert(what.clone(), found);
        }
        Ok(self.lookups[&what].as_ref())
    }
}
