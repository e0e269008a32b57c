//! One inventory, and its ConfigMap.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::model::error::{ApiError, Cause};
use crate::model::inventory::{self, Inventory, InventoryName};
use crate::model::k8s::kinds::ApiResource;
use crate::model::k8s::object::ObjectId;
use crate::run::RunContext;
use crate::tool::kubectl::{PinnedKubectl, outcome};

const MANAGER: &str = "yconverge";

pub struct InventoryStore {
    pub name: InventoryName,
    pub entries: Inventory,
    /// What the cluster holds, and under which resourceVersion.
    stored: Option<(Inventory, Value)>,
}

fn config_maps() -> ApiResource {
    ApiResource::namespaced("v1", "configmaps")
}

impl InventoryStore {
    pub fn load(run: &RunContext, cluster: &PinnedKubectl, name: &InventoryName) -> Result<Self> {
        let stored =
            fetch(run, cluster, name).with_context(|| format!("cannot read the inventory {name}"))?;
        let entries = stored.as_ref().map(|(entries, _)| entries.clone()).unwrap_or_default();
        Ok(Self { name: name.clone(), entries, stored })
    }

    /// Leaves an object in the cluster for good.
    pub fn keep_and_forget(&mut self, run: &RunContext, id: &ObjectId, reason: &str) {
        run.events.note(format!("{} is kept: {reason}", id.located()));
        self.entries.remove(id);
    }

    /// Writes only if the entries have changed. An inventory that is left empty is deleted.
    pub fn save(&mut self, run: &RunContext, cluster: &PinnedKubectl) -> Result<()> {
        let failure = format!("cannot write the inventory {}", self.name);
        let mut backoff = run.backoff();
        while self.stored.as_ref().map_or(!self.entries.is_empty(), |(stored, _)| *stored != self.entries) {
            match self.write(cluster) {
                Ok(version) => self.stored = version.map(|version| (self.entries.clone(), version)),
                // We hold the Lease, so a clash is with a write of our own that got no answer.
                Err(error)
                    if (error.is_transient()
                        || matches!(error.cause, Cause::Conflict | Cause::AlreadyExists))
                        && backoff.again()? =>
                {
                    self.stored = fetch(run, cluster, &self.name).context(failure.clone())?;
                }
                Err(error) => return Err(error).context(failure),
            }
        }
        Ok(())
    }

    /// The new resourceVersion, if the ConfigMap is still there.
    fn write(&self, cluster: &PinnedKubectl) -> Result<Option<Value>, ApiError> {
        let mut config_map = inventory::to_config_map(&self.name, &self.entries).map_err(ApiError::other)?;
        let path = config_maps().path(&self.name.id());
        let written = match &self.stored {
            None => cluster.create_raw(&config_maps().collection_path(&self.name.namespace), &config_map)?,
            Some((_, version)) if self.entries.is_empty() => {
                return cluster
                    .delete_raw(&path, json!({"resourceVersion": version}), false, false)
                    .map(|()| None);
            }
            Some((_, version)) => {
                config_map["metadata"]["resourceVersion"] = version.clone();
                outcome::json_answer(cluster.replace_raw(&path, &config_map, MANAGER, false)?)?
            }
        };
        Ok(Some(written["metadata"]["resourceVersion"].clone()))
    }
}

fn fetch(
    run: &RunContext,
    cluster: &PinnedKubectl,
    name: &InventoryName,
) -> Result<Option<(Inventory, Value)>> {
    match run.backoff().retry(|| cluster.get_json(&config_maps().path(&name.id()))) {
        Ok(stored) => {
            Ok(Some((inventory::from_config_map(&stored)?, stored["metadata"]["resourceVersion"].clone())))
        }
        Err(error) if error.cause == Cause::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}
