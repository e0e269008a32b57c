//! One inventory, and its ConfigMap.

use anyhow::{Context, Result};

use crate::model::error::{ApiError, ApiResult, Cause, Detail};
use crate::model::inventory::{self, Inventory, InventoryName};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::{DeleteParams, WriteParams};
use crate::run::cluster::client::Client;
use crate::run::cluster::write_client::WriteClient;
use crate::run::cluster::writer::Writer;
use crate::run::events::Events;

pub struct InventoryStore {
    pub name: InventoryName,
    pub entries: Inventory,
    /// What the cluster holds, and under which resourceVersion.
    stored: Option<(Inventory, String)>,
}

impl InventoryStore {
    pub fn load(client: &Client, name: &InventoryName) -> Result<Self> {
        let stored = fetch(client, name).with_context(|| format!("cannot read the inventory {name}"))?;
        let entries = stored.as_ref().map(|(entries, _)| entries.clone()).unwrap_or_default();
        Ok(Self { name: name.clone(), entries, stored })
    }

    /// For a step that has no inventory. It must not be saved.
    pub fn empty(namespace: &str) -> Self {
        Self {
            name: InventoryName { namespace: namespace.into(), name: String::new() },
            entries: Inventory::new(),
            stored: None,
        }
    }

    /// Leaves an object in the cluster for good.
    pub fn keep_and_forget(&mut self, events: &Events, id: &ObjectId, reason: &str) {
        events.note(format!("{} is kept: {reason}", id.located()));
        self.entries.remove(id);
    }

    /// Writes only if the entries have changed. An inventory that is left empty is deleted.
    pub fn save(&mut self, writer: &Writer, client: &Client) -> Result<()> {
        let failure = format!("cannot write the inventory {}", self.name);
        let mut backoff = client.backoff();
        while self.stored.as_ref().map_or(!self.entries.is_empty(), |(stored, _)| *stored != self.entries) {
            match self.write(writer.client(client)) {
                Ok(version) => self.stored = version.map(|version| (self.entries.clone(), version)),
                Err(error) if may_pass_after_a_merge(&error) && backoff.again()? => {
                    let current = fetch(client, &self.name).context(failure.clone())?;
                    if let Some((theirs, _)) = &current {
                        let base = self.stored.take().unwrap_or_default().0;
                        self.entries = inventory::merge(&base, &self.entries, theirs.clone());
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
        let mut config_map = inventory::to_config_map(&self.name, &self.entries).map_err(ApiError::other)?;
        let address = (&self.name.id(), &kinds::resource(kinds::CONFIG_MAP));
        let written = match &self.stored {
            None => client.create(address, &config_map, &WriteParams::OWN)?,
            Some((_, version)) if self.entries.is_empty() => {
                client.delete(
                    address,
                    &DeleteParams { resource_version: Some(version), ..DeleteParams::default() },
                )?;
                return Ok(None);
            }
            Some((_, version)) => {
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

fn fetch(client: &Client, name: &InventoryName) -> Result<Option<(Inventory, String)>> {
    let stored = client.backoff().retry(|| client.get((&name.id(), &kinds::resource(kinds::CONFIG_MAP))))?;
    stored
        .map(|stored| Ok((inventory::from_config_map(&stored)?, stored.resource_version().into())))
        .transpose()
}
