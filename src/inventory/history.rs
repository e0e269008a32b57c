//! Each inventory remembers the last runs that changed its step or failed in it.

use std::path::Path;

use anyhow::{Result, bail};

use super::format::HistoryEntry;
use super::lease;
use super::store::InventoryStore;
use crate::context::RunContext;
use crate::context::{Ending, StepResult};
use crate::error::UsageError;
use crate::render::images::ImageOverride;
use crate::steps::kustomization::Kustomization;
use crate::steps::step::Chart;
use crate::sys::git::Checkout;
use crate::sys::pool;

/// Remembers the commit, before a step's first write. The checkout may have moved on by the time that its checks end.
pub fn begin(run: &RunContext, index: usize, store: &mut InventoryStore) {
    store.is_changing = true;
    let _remembered = checkout(run, index);
}

fn checkout(run: &RunContext, index: usize) -> Result<Checkout, String> {
    run.checkouts.containing(&run.steps[index].dir, has_only_downloads)
}

/// A chart that kustomize has downloaded is no edit, in any version and for any kustomization of the checkout.
fn has_only_downloads(untracked: &Path) -> bool {
    let name = untracked.file_name().unwrap_or_default().to_string_lossy();
    let is_download = |chart: Chart| {
        chart.has_repository
            && untracked.parent() == Some(&chart.home)
            && (name == chart.name || name.starts_with(&format!("{}-", chart.name)))
    };
    let Ok(mut children) = untracked.read_dir() else { return false };
    untracked
        .ancestors()
        .flat_map(Kustomization::read)
        .flatten()
        .flat_map(|it| it.chart_entries())
        .any(is_download)
        || children.all(|child| child.is_ok_and(|child| has_only_downloads(&child.path())))
}

/// Adds the run to the history of each step that it has changed or failed in, while it still has their Leases.
/// `has_ended_well` is false after an error that belongs to no step.
pub fn record(run: &RunContext, results: &[StepResult], has_ended_well: bool) {
    let Some(writer) = &run.writer else { return };
    let outcome = |index: usize| {
        let store =
            run.inventories.store(index).filter(|store| store.exists() && writer.has_lease(&store.name))?;
        let StepResult { ending, has_changed, .. } = results[index];
        // A retry may pass without a write, as when the pods have come up since.
        let is_retry = store
            .history()
            .first()
            .is_some_and(|last| ["failed", "interrupted"].contains(&last.outcome.as_str()));
        let has_passed = has_ended_well
            && ending == Ending::Succeeded
            && run.checks.apply_to(&run.steps[index])
            && !run.options.skip_checks
            && run.options.selector().is_none();
        let outcomes = [
            (ending == Ending::Failed, "failed"),
            (run.wind_down.is_raised() && (has_changed || store.is_changing), "interrupted"),
            (has_changed && !has_ended_well, "failed"),
            (has_changed && run.removal.is_delete(), "deleted"),
            (has_changed || is_retry && has_passed, "succeeded"),
        ];
        outcomes.into_iter().find_map(|(holds, outcome)| holds.then_some((index, outcome)))
    };
    let outcomes: Vec<_> = (0..run.steps.len()).filter_map(outcome).collect();
    let Some(client) = outcomes.first().and_then(|_| run.cluster.connected_client()) else { return };
    let client = client.for_housekeeping();
    // A run that has lost a Lease has said so already, and may write nothing more.
    if writer.renew(&client).is_err() {
        return;
    }
    pool::REQUESTS.map(outcomes, |(index, outcome)| {
        let checkout = checkout(run, index).unwrap_or_else(|error| {
            run.events.note(format!("this run is recorded without its git commit, as {error}"));
            Default::default()
        });
        let entry = HistoryEntry {
            time: format!("{:.0}", client.server_time()),
            user: lease::local_user(),
            commit: checkout.commit,
            dirty: checkout.is_dirty,
            images: run.options.images.iter().map(as_stored).collect(),
            outcome: outcome.into(),
        };
        if let Some(Err(error)) =
            run.inventories.store(index).map(|mut store| store.add_run(entry, writer, &client))
        {
            run.events.warn(format!("the run is not in the history: {error:#}"));
        }
    });
}

/// An image has no login in it, but a script may have put one before the registry by mistake.
fn as_stored(ImageOverride { name, reference }: &ImageOverride) -> String {
    let without_login = |image: &str| {
        let registry_and_path = &image[..image.rfind('/').unwrap_or_default()];
        image[registry_and_path.rfind('@').map_or(0, |at| at + 1)..].to_owned()
    };
    format!("{}={}", without_login(name), without_login(reference))
}

/// Whether the history shows that no `--image` has set this image. It has to reach back to a run that succeeded.
pub fn rules_out_override(history: &[HistoryEntry], image: &str) -> bool {
    let mut overrides = history.iter().flat_map(|run| &run.images);
    history.iter().any(|run| run.outcome == "succeeded")
        && !overrides.any(|set| set.ends_with(&format!("={image}")))
}

/// Prints the history of each step, with no render and no Lease.
pub fn report(run: &RunContext) -> Result<()> {
    let named =
        run.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.inventory.as_ref()?)));
    let named: Vec<_> = named.collect();
    if named.is_empty() {
        bail!(UsageError("--history needs an inventory, and no step has one; add `inventory: NAME` to yconverge.yaml, or pass --inventory=NAME".into()));
    }
    let client = run.cluster.client()?;
    run.events.flush();
    for (index, name) in named {
        let store = InventoryStore::load(&client, name)?;
        if !store.exists() {
            run.events.note(format!("the inventory {name} does not exist"));
        }
        run.announce(index);
        run.events.set_history(index, store.history());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_login_is_not_stored_and_a_digest_is() {
        for (typed, stored) in [
            ("web=me:p@ss/word@host:5000/web:1", "web=host:5000/web:1"),
            ("web=https://token@host/web@sha256:ab", "web=host/web@sha256:ab"),
            ("web=web@sha256:ab", "web=web@sha256:ab"),
        ] {
            assert_eq!(super::as_stored(&typed.parse().unwrap()), stored);
        }
    }
}
