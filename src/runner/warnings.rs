//! Warnings about what a step's writes leave wrong although they succeed.

use std::cell::LazyCell;

use anyhow::{Result, bail};
use serde_json::Value;

use super::replacement;
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::drift::managed_fields::{self, Field};
use crate::drift::stale;
use crate::inventory::additions;
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, RBAC};
use crate::k8s::object::{Object, ObjectId};
use crate::plan::change::Change;
use crate::plan::outcome;
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;
use crate::preview::dry_run;
use crate::render::images;
use crate::steps::step::Step;
use crate::sys::pool;
use crate::text;

/// The field managers of Helm, Flux and Argo CD.
const TOOLS: [&str; 5] =
    ["helm", "helm-controller", "kustomize-controller", "argocd-controller", "argocd-application-controller"];
/// Parts of the keys of the labels and annotations by which those tools know their objects.
const TRACKING: [&str; 4] =
    ["helm.sh/", "app.kubernetes.io/managed-by", "toolkit.fluxcd.io/", "argocd.argoproj.io/"];

/// An object's own error comes first, and stops the step by itself.
pub fn refuse_server_warnings(client: &Client, step: &Step, objects: &[Outcome]) -> Result<()> {
    if client.options.warnings_as_errors
        && objects.iter().any(|outcome| outcome.has_server_warning)
        && !outcome::has_failure(objects)
    {
        bail!("{}: the server gave warnings, and --warnings-as-errors is set", step.name());
    }
    Ok(())
}

/// Names the fields that stay although the source lacks them. `writes` is the client that the objects were sent with.
pub fn warn_of_remaining(writes: WriteClient, objects: &[Outcome]) {
    let is_updated = |outcome: &&Outcome| {
        outcome.done().is_some() && matches!(outcome.change(), Change::Send(_) | Change::Put(_))
    };
    let warnings = pool::REQUESTS.map(objects.iter().filter(is_updated), |outcome| {
        let dropped =
            remaining(writes, outcome).map(|(fields, stored)| explain(writes, outcome, &fields, &stored));
        dropped.into_iter().flatten().chain(left_by_earlier_tool(writes, outcome))
    });
    for warning in warnings.into_iter().flatten() {
        writes.client.events.warn(warning);
    }
}

/// For the first apply of a whole manifest: what the tool before has set and the manifest lacks, other than defaults.
fn left_by_earlier_tool(writes: WriteClient, outcome: &Outcome) -> Option<String> {
    let before = outcome
        .live()
        .value()
        .filter(|live| managed_fields::is_unapplied(live) && !replacement::runs_once(live))?;
    let is_tool = |entry: &&Value| TOOLS.contains(&ManagedFieldsEntry::of(entry).manager);
    let tool = managed_fields::entries(&before)
        .iter()
        .find(is_tool)
        .filter(|_| !additions::is_marked(outcome.source()))?;
    let counts = |field: &Field| {
        !stale::is_meant_to_stay(field) && !TRACKING.iter().any(|key| field.to_string().contains(key))
    };
    let mut fields =
        stale::set_by(managed_fields::entries(&before).iter().filter(is_tool), outcome.source(), counts);
    fields.first()?;
    let mut stored = match outcome.done()?.stored.clone() {
        None if !writes.is_dry_run() => writes.client.get(outcome.address()?).ok()??,
        stored => stored.unwrap_or(before.clone()),
    };
    let fresh = dry_run::stored_as(writes.client, outcome, "yconverge-preview").unwrap_or_default();
    fields.retain(|field| field.get(&stored).is_some_and(|value| field.get(&fresh) != Some(value)));
    fields.first()?;
    let mut patch = Vec::new();
    for field in &fields {
        patch.extend(field.removal(&stored)?);
        field.remove(&mut stored);
    }
    let (id, patch) = (&outcome.object.id, Value::from(patch).to_string());
    let words = ["-n", &id.namespace, "patch", &id.kubectl_name(), "--type=json", "-p", &patch];
    Some(format!(
        "{id}: {} has set {}, which the manifest lacks and an apply leaves; to remove that, run: {}",
        ManagedFieldsEntry::of(tool).manager,
        Vec::from_iter(fields.iter().map(Field::to_string)).join(", "),
        text::kubectl(writes.client.options, &words[if id.namespace.is_empty() { 2 } else { 0 }..])
    ))
}

/// The fields that have left the source and kept their values, and the object that has them.
fn remaining(writes: WriteClient, outcome: &Outcome) -> Option<(Vec<Field>, Value)> {
    let before = outcome.live().value()?;
    let mut fields = stale::left_source(outcome.source(), &before);
    if fields.is_empty() {
        return None;
    }
    // A preview has stored nothing, so it knows only of the fields that another manager holds.
    if writes.is_dry_run() {
        fields.retain(|field| {
            field.get(&before).is_some() && stale::other_field_manager(field, &before).is_some()
        });
        return Some((fields, before));
    }
    let stored = writes.client.without_retries().get(outcome.address()?).ok()??;
    fields.retain(|field| field.get(&stored).is_some_and(|value| field.get(&before) == Some(value)));
    Some((fields, stored))
}

fn explain(writes: WriteClient, outcome: &Outcome, fields: &[Field], stored: &Value) -> Vec<String> {
    // A new object of this source shows which values are only defaults.
    let fresh = LazyCell::new(|| dry_run::stored_as(writes.client, outcome, "yconverge-preview"));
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
                .push(format!("{}: {field} has left the source, but stays, as {reason}", outcome.object.id));
        }
    }
    warnings
}

/// Names each binding whose account does not exist, beside a namesake in the step. kustomize moves a subject along
/// with its account only if the base gives both the same namespace.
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
pub fn warn_of_other_images(client: &Client, step: &Step, objects: &[Planned]) {
    let overrides = &client.options.images;
    for outcome in
        objects.iter().filter(|outcome| !overrides.is_empty() && step.is_target && outcome.is_write())
    {
        let live = outcome.live().value().filter(images::may_have_images).unwrap_or_default();
        for [old, new] in images::other_changes(&live, &outcome.object.value, overrides) {
            client.events.warn(format!(
                "{} goes from the image {old} to {new}, which its manifest has; to keep the old one, add an --image \
                 for it",
                outcome.object.id.located()
            ));
        }
    }
}
