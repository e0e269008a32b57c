//! One inventory, and its ConfigMap.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};

use crate::model::error::{ApiError, ApiResult, Cause, Detail};
use crate::model::inventory::{self, Inventory, InventoryName};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::params::{DeleteParams, WriteParams};
use crate::run::cluster::client::Client;
use crate::run::cluster::write_client::WriteClient;
use crate::run::cluster::writer::Writer;

pub struct InventoryStore {
    pub name: InventoryName,
    pub entries: Inventory,
    /// The inventories that the step's direct dependencies have had.
    pub dependencies: BTreeSet<InventoryName>,
    stored: Option<Stored>,
}

/// What the cluster has.
#[derive(Clone, Default)]
struct Stored {
    entries: Inventory,
    dependencies: BTreeSet<InventoryName>,
    resource_version: String,
}

impl InventoryStore {
    pub fn load(client: &Client, name: &InventoryName) -> Result<Self> {
        let stored = fetch(client, name).with_context(|| format!("cannot read the inventory {name}"))?;
        let Stored { entries, dependencies, .. } = stored.clone().unwrap_or_default();
        Ok(Self { name: name.clone(), entries, dependencies, stored })
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    /// The uids of the objects that the step has created or taken over.
    pub fn own_uids(&self) -> HashSet<String> {
        self.entries
            .values()
            .filter(|entry| !entry.is_adopted())
            .filter_map(|entry| entry.uid.clone())
            .collect()
    }

    fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.dependencies.is_empty()
    }

    fn is_saved(&self) -> bool {
        let is_same =
            |stored: &Stored| stored.entries == self.entries && stored.dependencies == self.dependencies;
        self.stored.as_ref().map_or(self.is_empty(), is_same)
    }

    /// Writes only if something has changed. An inventory that is left empty is deleted.
    pub fn save(&mut self, writer: &Writer, client: &Client) -> Result<()> {
        let failure = format!("cannot write the inventory {}", self.name);
        let mut backoff = client.backoff();
        while !self.is_saved() {
            match self.write(writer.client(client)) {
                Ok(version) => {
                    let (entries, dependencies) = (self.entries.clone(), self.dependencies.clone());
                    self.stored =
                        version.map(|resource_version| Stored { entries, dependencies, resource_version });
                }
                Err(error) if may_pass_after_a_merge(&error) && backoff.sleep_before_retry()? => {
                    let current = fetch(client, &self.name).context(failure.clone())?;
                    if let Some(theirs) = &current {
                        let base = self.stored.take().unwrap_or_default().entries;
                        self.entries = inventory::merge(&base, &self.entries, theirs.entries.clone());
                    }
                    self.stored = current;
                }
                Err(error) => return Err(error).context(failure),
            }
        }
        Ok(())
    }

    /// The new resourceVersion, if the ConfigMap is still there.
    fn write(&self, client: WriteClient) -> ApiResult<Option<String>> {
        let mut config_map = inventory::to_config_map(&self.name, &self.entries, &self.dependencies)
            .map_err(ApiError::other)?;
        let address = (&self.name.id(), &kinds::resource(kinds::CONFIG_MAP));
        let written = match &self.stored {
            None => client.create(address, &config_map, &WriteParams::OWN)?,
            Some(Stored { resource_version: version, .. }) if self.is_empty() => {
                client.delete(
                    address,
                    &DeleteParams { resource_version: Some(version), ..DeleteParams::default() },
                )?;
                return Ok(None);
            }
            Some(Stored { resource_version: version, .. }) => {
                config_map["metadata"]["resourceVersion"] = version.as_str().into();
                client.update(address, &config_map, &WriteParams::OWN)?
            }
        };
        Ok(Some(written.json()?.resource_version().into()))
    }
}

/// A clash is with a write of our own that got no answer, or with someone who ignores the Lease.
fn may_pass_after_a_merge(error: &ApiError) -> bool {
    let is_clash = matches!(error.cause, Cause::Conflict | Cause::AlreadyExists | Cause::NotFound);
    error.is_transient() || is_clash && !error.has(&Detail::MissingNamespace)
}

fn fetch(client: &Client, name: &InventoryName) -> Result<Option<Stored>> {
    let stored = client.get((&name.id(), &kinds::resource(kinds::CONFIG_MAP)))?;
    stored
        .map(|stored| {
            Ok(Stored {
                entries: inventory::from_config_map(&stored)?,
                dependencies: inventory::dependencies(&stored),
                resource_version: stored.resource_version().into(),
            })
        })
        .transpose()
}
