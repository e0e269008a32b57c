//! Refuses a change to a CRD that would make the server drop fields of the stored objects.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::cluster::client::Client;
use crate::command::Removal;
use crate::context::StepContext;
use crate::drift::{merge, schema};
use crate::inventory::additions;
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;
use crate::k8s::{kinds, marks};
use crate::plan::mode::Existing;
use crate::render::summary;

const WAY_OUT: &str = "keep the field in the CRD, or pass --delete-data";

pub fn refuse_dropped_fields(ctx: StepContext, client: &Client, live: &Value, new: &Value) -> Result<()> {
    let served = kinds::defined_by(live);
    for (version, schema) in schema::narrowed_versions(live, new) {
        let doubt = || format!("its new schema drops fields that stored objects may use; {WAY_OUT}");
        let resource = served.iter().find(|it| it.api_version.ends_with(&format!("/{version}")));
        let resource = resource.or(served.first()).with_context(doubt)?;
        for stored in client.list(resource, "", &[]).with_context(doubt)? {
            if schema::dropped_field(schema, &stored, &stored).is_some()
                && let Some(field) = schema::dropped_field(schema, &after_run(ctx, client, &stored), &stored)
            {
                let id = ObjectId::of(&stored).located();
                bail!("its new schema lacks {field}, so the server would drop that from {id}; {WAY_OUT}");
            }
        }
    }
    Ok(())
}

/// What the run leaves of a stored object, as far as that is known now. It is null if nothing of it is left.
fn after_run(ctx: StepContext, client: &Client, stored: &Value) -> Value {
    let (StepContext { run, summaries, .. }, id) = (ctx, ObjectId::of(stored));
    let rendered = summary::all_objects(summaries)
        .find(|object| object.id.resolve(!id.namespace.is_empty(), client.namespace()) == id);
    let is_listed = |index| {
        let store = run.inventories.store(index);
        store.is_some_and(|store| {
            store.entries.get(&id).is_some_and(|it| it.uid.as_deref() == Some(stored.uid()))
        })
    };
    let is_pruned = || {
        run.removal == Removal::Prune
            && run.options.selector().is_none()
            && summaries.iter().all(Option::is_some)
            && marks::against_prune(stored).is_none()
            && (0..run.steps.len()).any(is_listed)
            && additions::author(stored, false).is_none()
            && run
                .inventories
                .others(client, run.steps)
                .is_ok_and(|it| it.listing(&id, stored.uid()) == Ok(None))
    };
    let source =
        rendered.filter(|object| object.is_selected).and_then(|object| object.custom_source.as_ref());
    match source.map(|source| (source.mode.spec().existing, &source.value)) {
        Some((Existing::Update, source)) => merge::onto(stored, source),
        Some((Existing::Replace, source)) => source.clone(),
        None if rendered.is_none() && is_pruned() => Value::Null,
        _ => stored.clone(),
    }
}
