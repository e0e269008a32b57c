//! Refuses the writes of a step that would succeed, and lose something that the cluster has.

use anyhow::Result;
use anyhow::bail;
use anyhow::ensure;

use super::crd_fields;
use crate::approval::changes;
use crate::cluster::client::Client;
use crate::context::StepContext;
use crate::drift::{diff, normalize};
use crate::error::ApiError;
use crate::inventory::history;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::plan::planned::Planned;
use crate::render::images;
use crate::steps::variables::Variables;
use crate::sys::pool;
use crate::yaml::binary;

/// A guard gets a write to an object that exists, and gives the reason to refuse it as an error.
type Guard = fn(StepContext, &Client, &Planned) -> Result<()>;

const GUARDS: &[Guard] = &[listed_elsewhere, emptied_secret, undone_image, dropped_fields];

pub fn is_update(planned: &Planned) -> bool {
    planned.is_write() && planned.live().stored().is_some()
}

pub fn refuse_losses(ctx: StepContext, client: &Client, objects: &mut [&mut Planned]) {
    let updates = objects.iter_mut().filter(|planned| is_update(planned));
    pool::REQUESTS.map(updates, |planned| {
        planned.refusal =
            GUARDS.iter().try_for_each(|guard| guard(ctx, client, planned)).err().map(ApiError::other);
    });
}

/// Refuses a change to an object of another plan. Two teams may have chosen the same name. An object that stays as it
/// is can still move from one plan to another.
fn listed_elsewhere(StepContext { run, .. }: StepContext, client: &Client, planned: &Planned) -> Result<()> {
    if run.options.force_inventory {
        return Ok(());
    }
    let others = run.inventories.others(client, run.steps)?;
    let differs = || {
        let [live, after] = changes::predicted_sides(planned);
        !planned.has_same_source() && diff::sides(live, after).is_some()
    };
    match others.listing(&planned.object.id, planned.live().uid().unwrap_or_default()) {
        Ok(Some(other)) if differs() => bail!(
            "the inventory {other} of another plan lists it; change it in that plan, give yours another name, or \
             pass --force-inventory"
        ),
        Err(error) if differs() => bail!(error),
        _ => Ok(()),
    }
}

/// A variable that a pipeline lacks, or a command that fails quietly, leaves an empty value behind.
fn emptied_secret(StepContext { step, .. }: StepContext, _: &Client, planned: &Planned) -> Result<()> {
    if planned.object.id.group_kind() != kinds::SECRET
        || step.variables.is_empty() && step.commands.is_empty()
    {
        return Ok(());
    }
    let has_empty_variable = Variables::of(step).has_empty();
    let live = planned.live().value().unwrap_or_default();
    for (key, value) in normalize::as_stored(&planned.object.value).entries("/data") {
        let [old, new] =
            [&live["data"][key], value].map(|it| binary::decode(it.text("")).unwrap_or_default());
        let (old, new) = (old.trim_ascii(), new.trim_ascii());
        // An empty variable inside a longer value, such as a URL, cuts one piece out of it.
        let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
        let is_cut =
            new.len() < old.len() && (new.is_empty() || has_empty_variable && old.ends_with(&new[start..]));
        ensure!(
            !is_cut,
            "its key {key} would become empty, or lose a part; check the step's variables and its `render` command, or remove the \
             key from the source"
        );
    }
    Ok(())
}

/// A pipeline that sets the image of an app must not undo what another has set in a dependency.
fn undone_image(ctx: StepContext, _: &Client, planned: &Planned) -> Result<()> {
    let overrides = &ctx.run.options.images;
    if overrides.is_empty() || ctx.step.is_target {
        return Ok(());
    }
    let live = planned.live().value().filter(images::may_have_images).unwrap_or_default();
    for [old, new] in images::other_changes(&live, &planned.object.value, overrides) {
        // With no record, any image may have come from an --image.
        let store = ctx.run.inventories.store(ctx.step.index);
        ensure!(
            store.is_some_and(|store| history::rules_out_override(&store.history(), old)),
            "it would go from the image {old}, which an earlier --image may have set, to {new}; pass --skip-deps, \
             or an --image for the one that you want"
        );
    }
    Ok(())
}

fn dropped_fields(ctx: StepContext, client: &Client, planned: &Planned) -> Result<()> {
    if planned.object.id.group_kind() != kinds::CRD || ctx.run.options.delete_data {
        return Ok(());
    }
    crd_fields::refuse_dropped_fields(
        ctx,
        client,
        &planned.live().value().unwrap_or_default(),
        planned.source(),
    )
}
