//! A Job that deletes itself leaves only events, and those of earlier Jobs of its name look the same.

use anyhow::{Context, Result};
use serde_json::Value;

use super::context::CheckContext;
use crate::model::error::{ApiResult, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::{kinds, selector};
use crate::model::mode::Mode;
use crate::plan::apply::state::ObjectState;
use crate::plan::check::job;
use crate::run::cluster::client::Client;
use crate::run::context::StepContext;

/// Before the apply: the uids of the Jobs whose events must not count.
pub fn earlier_jobs(ctx: StepContext, client: &Client, objects: &[ObjectState]) -> Result<Vec<String>> {
    let options = ctx.run.options;
    let checks = ctx.run.command.checks();
    let is_checked = checks.readiness || checks.declared && !ctx.step.checks.is_empty();
    if !is_checked {
        return Ok(Vec::new());
    }
    let deletes_itself = |state: &&ObjectState| {
        state.object.id.group_kind() == kinds::JOB
            && !state.object.value.at("/spec/ttlSecondsAfterFinished").is_null()
    };
    let mut uids = Vec::new();
    for state in objects.iter().filter(deletes_itself) {
        let id = &state.object.id;
        let is_replaced = state.object.mode == Mode::Replace || options.recreate_immutable;
        let events = match events(client, id) {
            // Then the check cannot read them either.
            Err(error) if error.cause == Cause::Forbidden => Vec::new(),
            events => events.with_context(|| format!("cannot read the events of {id}"))?,
        };
        let seen = events.into_iter().map(|event| event.text("/involvedObject/uid").to_owned());
        uids.extend(seen.filter(|uid| is_replaced || Some(uid.as_str()) != state.live().uid()));
    }
    Ok(uids)
}

/// A Job that is gone, as its events describe it.
pub fn finished(shared: &CheckContext, client: &Client, id: &ObjectId) -> ApiResult<Option<Value>> {
    Ok(job::from_events(&id.name, &events(client, id)?, shared.earlier_jobs))
}

fn events(client: &Client, id: &ObjectId) -> ApiResult<Vec<Value>> {
    let selector = format!("involvedObject.kind=Job,{}", selector::field("involvedObject.name", &id.name));
    client.list(&kinds::resource(kinds::EVENT), &id.namespace, &[("fieldSelector", &selector)])
}
