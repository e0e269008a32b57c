//! Finds out whether a release is installed, which decides between install and upgrade.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cluster::client::Client;
use crate::error::Cause;
use crate::hooks::{due, markers};
use crate::inventory::format::ReleaseState;
use crate::inventory::store::InventoryStore;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::Read;
use crate::k8s::object::SourceId;
use crate::prune::owners;
use crate::steps::step::Step;

/// What Helm would install together: the objects of an entry of `helmCharts`, or the rest of a step.
#[derive(Clone, Default)]
pub struct Release {
    /// Such as `chart redis as main`. It is empty for the rest of a step, as are the next three fields.
    pub name: String,
    /// What Helm calls it, if its entry says.
    pub helm_name: Option<String>,
    pub namespace: String,
    pub members: HashSet<SourceId>,
    /// Its first install is to come, or has not finished.
    pub is_install: bool,
}

impl Release {
    /// Its name in the inventory's record.
    pub fn key(&self) -> String {
        if self.name.is_empty() {
            "other objects".into()
        } else {
            format!("{} in {}", self.name, self.namespace)
        }
    }

    /// Goes by the record, and for a release that it does not know, by the cluster. `all` has the objects of the step.
    pub fn read_state(
        &mut self,
        client: &Client,
        step: &Step,
        store: Option<&InventoryStore>,
        all: &[&Value],
    ) -> Result<()> {
        if let Some(state) = store.and_then(|store| store.hooks.releases.get(&self.key())) {
            self.is_install = *state == ReleaseState::Installing;
            return Ok(());
        }

        let is_own = |object: &Value| self.name.is_empty() || self.members.contains(&SourceId::of(object));
        let own: Vec<_> = all.iter().copied().filter(|object| is_own(object)).collect();
        let has_passed = |object: &&Value| {
            let id = kinds::guess_id(&SourceId::of(object), client.namespace());
            store.and_then(|store| store.entries.get(&id)).is_some_and(|entry| entry.source.is_some())
        };
        // With an inventory, a chart of nothing but hooks would be in the record if it had been installed.
        let witnesses = due::witnesses(&own, if store.is_some() { &[] } else { all });
        self.is_install = !(own.iter().any(has_passed) || any_exists(client, &witnesses)?)
            || markers::find(client, step, all, &[&self.name])?.iter().any(|marker| {
                marker
                    .install_of
                    .as_ref()
                    .is_some_and(|name| *name == self.name || marker.hook.is_some_and(|at| is_own(all[at])))
            });
        Ok(())
    }
}

fn any_exists(client: &Client, objects: &[&Value]) -> Result<bool> {
    let read = |objects: &[&Value]| {
        let wanted =
            |it: &&Value| (it.api_version().into(), kinds::guess_id(&SourceId::of(it), client.namespace()));
        owners::read_each(client, objects.iter().map(wanted).collect())
    };
    let exists =
        |(_, live): &(_, Read)| live.iter().flatten().any(|it| it.metadata.deletion_timestamp.is_none());
    // One read is enough for a release that is there.
    let (first, rest) = objects.split_at(objects.len().min(1));
    let mut found = read(first);
    if !found.iter().any(exists) {
        found.extend(read(rest));
    }
    if found.iter().any(exists) {
        return Ok(true);
    }
    // The objects that the user may read speak for the others.
    let has_answer = found.iter().any(|(_, live)| live.is_ok());
    found.into_iter().try_fold(false, |_, (id, live)| match live {
        Err(error)
            if error.cause != Cause::UnknownKind && !(has_answer && error.cause == Cause::Forbidden) =>
        {
            Err(error).context(format!("cannot tell whether {id} is installed"))
        }
        _ => Ok(false),
    })
}
