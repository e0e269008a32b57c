//! Finds out whether a set of objects is installed, which decides between install and upgrade.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cluster::client::Client;
use crate::context::RunContext;
use crate::error::Cause;
use crate::hooks::due::{self, ReleaseState};
use crate::hooks::marker::Marker;
use crate::hooks::markers;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::Read;
use crate::k8s::object::SourceId;
use crate::prune::neighbours;
use crate::steps::step::Step;

/// What Helm would install together: the objects of an entry of `helmCharts`, or the rest of a step.
#[derive(Clone, Default)]
pub struct Release {
    /// Tells its markers from those of other releases.
    pub name: String,
    pub members: HashSet<SourceId>,
    pub state: ReleaseState,
    /// The chart calls `lookup`, and can find its own objects that way.
    pub looks_up: bool,
    /// The render lacks a hook of the first install that is still pending.
    pub lacks_install_hook: bool,
}

impl Release {
    /// The name starts with that of the step's inventory, which is all that `--delete --inventory` knows.
    pub fn new(step: &Step, name: &str) -> Self {
        Self { name: Self::prefix(step) + name, ..Self::default() }
    }

    pub fn prefix(step: &Step) -> String {
        step.inventory.as_ref().map(|inventory| format!("{inventory}: ")).unwrap_or_default()
    }

    /// Asks the cluster. `all` has the objects of the step.
    pub fn read_state(&mut self, run: &RunContext, client: &Client, all: &[&Value]) -> Result<()> {
        let mut own: Vec<_> =
            all.iter().copied().filter(|object| self.members.contains(&SourceId::of(object))).collect();
        let id = |object: &Value| kinds::guess_id(&SourceId::of(object), client.namespace());
        if own.is_empty() {
            own = all.into();
        }
        let witnesses = due::witnesses(&own, all);
        let read = |objects: &[&Value]| {
            let wanted = objects.iter().map(|object| (object.api_version().into(), id(object))).collect();
            neighbours::read_each(run, client, wanted)
        };
        let exists =
            |(_, live): &(_, Read)| live.iter().flatten().any(|it| it.metadata.deletion_timestamp.is_none());
        // One read is enough for a release that is there.
        let (first, rest) = witnesses.split_at(witnesses.len().min(1));
        let mut found = read(first);
        if !found.iter().any(exists) {
            found.extend(read(rest));
        }
        if !found.iter().any(exists) {
            for (id, live) in found {
                if let Err(error) = live
                    && error.cause != Cause::UnknownKind
                {
                    return Err(error).with_context(|| format!("cannot tell whether {id} is installed"));
                }
            }
            self.state = ReleaseState::New;
            return Ok(());
        }
        let ids: Vec<_> = own.iter().map(|object| id(object)).collect();
        let is_rendered = |marker: &Marker| ids.iter().any(|id| due::is_marker_of(marker, id));
        let mut pending = markers::list(client, due::marker_namespaces(ids.iter(), client.namespace()))?;
        pending.retain(|marker| marker.is_install && (marker.release == self.name || is_rendered(marker)));
        self.state = if pending.is_empty() { ReleaseState::Installed } else { ReleaseState::Installing };
        self.lacks_install_hook = !pending.iter().all(is_rendered);
        Ok(())
    }
}
