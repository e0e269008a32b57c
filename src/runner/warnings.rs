//! Warnings about what a step's writes leave wrong although they succeed.

use std::cell::LazyCell;

use serde_json::Value;

use super::attempt::Attempt;
use crate::cluster::client::Client;
use crate::context::StepContext;
use crate::drift::managed_fields::Field;
use crate::drift::stale;
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, RBAC};
use crate::k8s::object::{Object, ObjectId};
use crate::plan::change::Change;
use crate::plan::state::ObjectState;
use crate::render::images;
use crate::sys::pool;

pub fn warn_of_remaining(attempt: &Attempt, objects: &[ObjectState]) {
    let is_updated = |state: &&ObjectState| {
        state.done().is_some() && matches!(state.change(), Change::Send(_) | Change::Put(_))
    };
    let warnings = pool::REQUESTS.map(objects.iter().filter(is_updated), |state| {
        remaining(attempt, state).map(|(fields, stored)| explain(attempt, state, &fields, &stored))
    });
    for warning in warnings.into_iter().flatten().flatten() {
        attempt.ctx.warn(warning);
    }
}

/// The fields that have left the source and kept their values, and the object that has them.
fn remaining(attempt: &Attempt, state: &ObjectState) -> Option<(Vec<Field>, Value)> {
    let before = state.live().value()?;
    let mut fields = stale::left_source(state.source(), &before);
    if fields.is_empty() {
        return None;
    }
    // A preview has stored nothing, so it knows only of the fields that another manager holds.
    if attempt.mode.is_dry_run() {
        fields.retain(|field| {
            field.get(&before).is_some() && stale::other_field_manager(field, &before).is_some()
        });
        return Some((fields, before));
    }
    let stored = attempt.client.without_retries().get(state.address()?).ok()??;
    fields.retain(|field| field.get(&stored).is_some_and(|value| field.get(&before) == Some(value)));
    Some((fields, stored))
}

fn explain(attempt: &Attempt, state: &ObjectState, fields: &[Field], stored: &Value) -> Vec<String> {
    // A new object of this source shows which values are only defaults.
    let fresh = LazyCell::new(|| attempt.preview_as(state, "yconverge-preview"));
    let mut warnings = Vec::new();
    for field in fields {
        let any_owner =
            || stale::other_owners(field, stored).next().map(|entry| ManagedFieldsEntry::of(entry).manager);
        let owner = stale::other_field_manager(field, stored).or_else(any_owner);
        let is_default =
            fresh.as_ref().map_or(owner.is_none(), |fresh| field.get(fresh) == field.get(stored));
        if !is_default {
            let reason = owner.map_or("the server keeps it".into(), |owner| format!("{owner} owns it too"));
            warnings
                .push(format!("{}: {field} has left the source, but stays, as {reason}", state.object.id));
        }
    }
    warnings
}

/// kustomize moves a subject along with its account only if the base gives both the same namespace.
pub fn warn_of_moved_accounts<'a>(client: &Client, objects: impl Iterator<Item = &'a Object> + Clone) {
    let resource = kinds::resource(kinds::SERVICE_ACCOUNT);
    let ids = objects.clone().map(|object| &object.id);
    let accounts: Vec<&ObjectId> = ids.filter(|id| id.group_kind() == kinds::SERVICE_ACCOUNT).collect();
    for binding in objects.filter(|object| object.id.group == RBAC) {
        for subject in binding.value.list("/subjects").iter().filter(|it| it.kind() == "ServiceAccount") {
            let namespace = Some(subject.text("/namespace")).filter(|name| !name.is_empty());
            let wanted = resource.id(namespace.unwrap_or(&binding.id.namespace), subject.text("/name"));
            if let Some(namesake) = accounts.iter().find(|account| account.name == wanted.name)
                && !wanted.namespace.is_empty()
                && !accounts.contains(&&wanted)
                && matches!(client.without_retries().get_text((&wanted, &resource)), Ok(None))
            {
                let (binding, wanted, namespace) = (&binding.id, wanted.located(), &namesake.namespace);
                client.events.warn(format!(
                    "{binding} grants its role to {wanted}, which does not exist. The step has an account \
                     of that name in {namespace}: if that one is meant, set the subject's namespace to it"
                ));
            }
        }
    }
}

/// Names the images of a target that go back to what its manifests say, beside one that `--image` sets.
pub fn warn_of_other_images(ctx: StepContext, objects: &[ObjectState]) {
    let overrides = &ctx.run.options.images;
    for state in
        objects.iter().filter(|state| !overrides.is_empty() && ctx.step.is_target && state.is_open_write())
    {
        let live = state.live().value().filter(images::may_have_images).unwrap_or_default();
        for [old, new] in images::other_changes(&live, &state.object.value, overrides) {
            ctx.warn(format!(
                "{} goes from the image {old} to {new}, which its manifest has; to keep the old one, add an --image \
                 for it",
                state.object.id.located()
            ));
        }
    }
}
