//! The inventories of a run, each with its ConfigMap, and those of other plans.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::bail;
use anyhow::{Context, Result, anyhow};
use parking_lot::{Mutex, MutexGuard};

use super::format::{self, HistoryEntry, HookRecord, Inventory, InventoryName, OtherInventories};
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::cluster::writer::Writer;
use crate::error::{ApiError, ApiResult, Cause, Detail, OnceResult};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::params::{DeleteParams, WriteParams};
use crate::steps::step::Step;
use crate::sys::cancel::Cancel;

/// By the step's position in the plan.
pub type Stores = HashMap<usize, Mutex<InventoryStore>>;

#[derive(Default)]
pub struct Inventories {
    stores: OnceResult<Stores>,
    own_uids: OnceLock<Arc<HashSet<String>>>,
    /// The inventories of other plans, for the guards of all steps. A prune reads them afresh.
    others: OnceResult<OtherInventories>,
}

impl Inventories {
    pub fn open_once(&self, open: impl FnOnce() -> Result<Stores>) -> Result<()> {
        self.stores.get_or_try(open).map(drop)
    }

    /// The inventory of a step, if it has one.
    pub fn store(&self, step: usize) -> Option<MutexGuard<'_, InventoryStore>> {
        self.stores.get()?.get(&step).map(Mutex::lock)
    }

    /// The uids of the objects that the plan had created or taken over when the run began.
    pub fn own_uids(&self) -> Arc<HashSet<String>> {
        let stores = self.stores.get().into_iter().flat_map(HashMap::values);
        self.own_uids
            .get_or_init(|| Arc::new(stores.flat_map(|store| store.lock().own_uids()).collect()))
            .clone()
    }

    pub fn others(&self, client: &Client, steps: &[Step]) -> Result<&OtherInventories> {
        self.others
            .get_or_try(|| others_of(client, steps).context("cannot tell whether another inventory lists it"))
    }

    /// Runs `read`, and meanwhile reads the inventories of other plans if the run has not yet. They are kept only if
    /// `are_needed` now, since a later step is better served by a later read.
    pub fn with_others<T>(
        &self,
        client: &Client,
        steps: &[Step],
        read: impl FnOnce() -> T,
        are_needed: impl Fn(&T) -> bool,
    ) -> T {
        std::thread::scope(|scope| {
            let others = self
                .others
                .get()
                .is_none()
                .then(|| scope.spawn(|| others_of(&client.without_retries(), steps)));
            let result = read();
            if let Some(Ok(Ok(others))) = others.map(|others| others.join()).filter(|_| are_needed(&result)) {
                let _ = self.others.get_or_try(|| Ok(others));
            }
            result
        })
    }

    /// Locks an inventory whose namespace did not exist when the others were locked. If it exists by now, another run
    /// has written the step since this one read it, and the error is `Overtaken`.
    pub fn acquire_late(&self, writer: &Writer, client: &Client, step: usize, cancel: &Cancel) -> Result<()> {
        let Some(mut store) = self.store(step).filter(|store| !writer.has_lease(&store.name)) else {
            return Ok(());
        };
        if !writer.acquire(client, &store.name, cancel)? {
            return Err(missing_namespace(&store.name));
        }
        let current = InventoryStore::load(client, &store.name)?;
        if current.exists() {
            *store = current;
            writer.note_contention();
            bail!(Overtaken);
        }
        Ok(())
    }
}

/// The step has to begin again, from its render.
#[derive(Debug)]
pub struct Overtaken;

impl std::fmt::Display for Overtaken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("another run has written the step meanwhile")
    }
}

pub fn missing_namespace(name: &InventoryName) -> anyhow::Error {
    anyhow!("the namespace of the inventory {name} does not exist; add it to the step, or name another")
}

pub struct InventoryStore {
    pub name: InventoryName,
    pub entries: Inventory,
    /// The inventories that the step's direct dependencies have had.
    pub dependencies: BTreeSet<InventoryName>,
    pub hooks: HookRecord,
    /// Takes the place of `hooks` just before the step's first write.
    pub next_hooks: Option<HookRecord>,
    /// Each object of the step has had its entry updated in this run.
    pub has_intents: bool,
    /// The step has begun to write its objects.
    pub is_changing: bool,
    /// It goes in front of the stored history at the next write.
    new_run: Option<HistoryEntry>,
    stored: Option<Stored>,
}

/// What the cluster has.
#[derive(Clone, Default)]
struct Stored {
    entries: Inventory,
    dependencies: BTreeSet<InventoryName>,
    hooks: HookRecord,
    history: Vec<HistoryEntry>,
    resource_version: String,
}

impl InventoryStore {
    pub fn load(client: &Client, name: &InventoryName) -> Result<Self> {
        let stored = fetch(client, name).with_context(|| format!("cannot read the inventory {name}"))?;
        let Stored { entries, dependencies, hooks, .. } = stored.clone().unwrap_or_default();
        Ok(Self {
            name: name.clone(),
            entries,
            dependencies,
            hooks,
            next_hooks: None,
            has_intents: false,
            is_changing: false,
            new_run: None,
            stored,
        })
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    /// The resourceVersion, which changes with every run that writes to the step.
    pub fn version(&self) -> Option<String> {
        self.stored.as_ref().map(|stored| stored.resource_version.clone())
    }

    /// The newest run comes first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        let stored = self.stored.as_ref().map_or(&[][..], |stored| &stored.history);
        self.new_run.iter().chain(stored).take(format::MAX_HISTORY).cloned().collect()
    }

    /// Stores the run and nothing else, as an interrupted one may have left the entries half updated.
    pub fn add_run(&mut self, run: HistoryEntry, writer: &Writer, client: &Client) -> Result<()> {
        Stored { entries: self.entries, dependencies: self.dependencies, hooks: self.hooks, .. } =
            self.stored.clone().unwrap_or_default();
        self.new_run = Some(run);
        self.save(writer, client)
    }

    /// The uids of the objects that the step has created or taken over.
    pub fn own_uids(&self) -> HashSet<String> {
        self.entries
            .values()
            .filter(|entry| !entry.was_created_by_others())
            .filter_map(|entry| entry.uid.clone())
            .collect()
    }

    fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.dependencies.is_empty() && self.hooks == HookRecord::default()
    }

    fn is_saved(&self) -> bool {
        let is_same = |stored: &Stored| {
            stored.entries == self.entries
                && stored.dependencies == self.dependencies
                && stored.hooks == self.hooks
                && self.new_run.is_none()
        };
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
                    let (hooks, history) = (self.hooks.clone(), self.history());
                    self.stored = version.map(|resource_version| Stored {
                        entries,
                        dependencies,
                        hooks,
                        history,
                        resource_version,
                    });
                    self.new_run = None;
                }
                Err(error) if may_pass_after_a_merge(&error) && backoff.sleep_before_retry()? => {
                    let current = fetch(client, &self.name).context(failure.clone())?;
                    if let Some(theirs) = &current {
                        let base = self.stored.take().unwrap_or_default().entries;
                        self.entries = format::merge(&base, &self.entries, theirs.entries.clone());
                        self.new_run.take_if(|run| theirs.history.contains(run));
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
        let mut config_map = format::to_config_map(
            &self.name,
            &self.entries,
            &self.dependencies,
            &self.history(),
            &self.hooks,
        )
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
                entries: format::from_config_map(&stored)?,
                dependencies: format::dependencies(&stored),
                hooks: format::hook_record(&stored)?,
                history: format::history(&stored),
                resource_version: stored.resource_version().into(),
            })
        })
        .transpose()
}

fn others_of(client: &Client, steps: &[Step]) -> ApiResult<OtherInventories> {
    load_others(client, &Vec::from_iter(steps.iter().flat_map(|step| &step.inventory)))
}

/// Reads the inventories besides `own`: those of every namespace if the user may, or else those next to `own`.
pub fn load_others(client: &Client, own: &[&InventoryName]) -> ApiResult<OtherInventories> {
    let list = |namespace| {
        let query = [("labelSelector", format::LABEL)];
        match client.list(&kinds::resource(kinds::CONFIG_MAP), namespace, &query) {
            Err(error) if error.cause == Cause::Forbidden => Ok(None),
            listed => listed.map(Some),
        }
    };
    let mut namespaces: BTreeSet<_> = own.iter().map(|name| name.namespace.as_str()).collect();
    namespaces.extend(own.is_empty().then(|| client.namespace()));
    let lists = match list("")? {
        Some(all) => vec![Some(all)],
        None => namespaces.into_iter().map(list).collect::<ApiResult<_>>()?,
    };
    Ok(OtherInventories::among(lists.iter().flatten().flatten(), own))
}
