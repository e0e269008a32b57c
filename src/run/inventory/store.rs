//! One inventory, and its ConfigMap.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::model::error::{Cause, Fault};
use crate::model::inventory::{self, Inventory, InventoryName};
use crate::model::k8s::kinds::Resource;
use crate::model::k8s::object::ObjectId;
use crate::run::Run;
use crate::tool::kubectl::{Cluster, outcome};

const MANAGER: &str = "yconverge";

pub struct Book {
    pub name: InventoryName,
    pub entries: Inventory,
    /// What the cluster holds, and under which resourceVersion.
    stored: Option<(Inventory, Value)>,
}

fn config_maps() -> Resource {
    Resource::namespaced("v1", "configmaps")
}

impl Book {
    pub fn load(run: &Run, cluster: &Cluster, name: &InventoryName) -> Result<Self> {
        let stored =
            fetch(run, cluster, name).with_context(|| format!("cannot read the inventory {name}"))?;
        let entries = stored.as_ref().map(|(entries, _)| entries.clone()).unwrap_or_default();
        Ok(Self { name: name.clone(), entries, stored })
    }

    /// Leaves an object in the cluster for good.
    pub fn give_up(&mut self, run: &Run, id: &ObjectId, reason: &str) {
        run.out.note(format!("{} is kept: {reason}", id.located()));
        self.entries.remove(id);
    }

    /// Writes only if the entries have changed. An inventory that is left empty is deleted.
    pub fn save(&mut self, run: &Run, cluster: &Cluster) -> Result<()> {
        let failure = format!("cannot write the inventory {}", self.name);
        let mut backoff = run.backoff();
        while self.stored.as_ref().map_or(!self.entries.is_empty(), |(stored, _)| *stored != self.entries) {
            match self.write(cluster) {
                Ok(version) => self.stored = version.map(|version| (self.entries.clone(), version)),
                // We hold the Lease, so a clash is with a write of our own that got no answer.
                Err(fault)
                    if (fault.is_transient()
                        || matches!(fault.cause, Cause::Conflict | Cause::AlreadyExists))
                        && backoff.again()? =>
                {
                    self.stored = fetch(run, cluster, &self.name).context(failure.clone())?;
                }
                Err(fault) => return Err(fault).context(failure),
            }
        }
        Ok(())
    }

    /// The new resourceVersion, if the ConfigMap is still there.
    fn write(&self, cluster: &Cluster) -> Result<Option<Value>, Fault> {
        let mut config_map = inventory::to_config_map(&self.name, &self.entries).map_err(Fault::other)?;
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

fn fetch(run: &Run, cluster: &Cluster, name: &InventoryName) -> Result<Option<(Inventory, Value)>> {
    match run.backoff().retry(|| cluster.get_json(&config_maps().path(&name.id()))) {
        Ok(stored) => {
            Ok(Some((inventory::from_config_map(&stored)?, stored["metadata"]["resourceVersion"].clone())))
        }
        Err(fault) if fault.cause == Cause::NotFound => Ok(None),
        Err(fault) => Err(fault.into()),
    }
}
