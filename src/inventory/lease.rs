//! The Lease that locks an inventory.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::backoff::Backoff;
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::drift::managed_fields;
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::inventory::format::InventoryName;
use crate::k8s::fields::{self, LeaseSpec, ManagedFieldsEntry};
use crate::k8s::json;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::params::{DeleteParams, WriteParams};
use crate::k8s::resource::ApiResource;
use crate::sys::cancel::{Cancel, Stopwatch};

/// How long the Lease of a crashed run blocks others.
const DURATION: Duration = Duration::from_secs(20);
pub const RENEWAL: Duration = Duration::from_secs(4);

/// A write that starts within this long of a renewal has time to land before the Lease expires.
pub const MAX_AGE_FOR_WRITE: Duration = Duration::from_secs(10);

/// A run with many Leases renews only a few of them. Each of the others names a leader in this annotation, and lasts for
/// as long as that one has the same holder.
const LEADER: &str = "yconverge/renewed-with";
/// How long a Lease with a leader lasts for someone who cannot read the leader.
const FOLLOWER_DURATION: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Lease {
    pub name: InventoryName,
    holder: String,
    /// As last written by us.
    held: Option<Value>,
    /// When the last write that succeeded was sent.
    written: Stopwatch,
    /// When the last renewal was sent, of this Lease or of its leader.
    pub renewed: Stopwatch,
}

fn leases() -> ApiResource {
    kinds::resource(kinds::LEASE)
}

fn now(client: &Client) -> String {
    format!("{:.6}", client.server_time())
}

/// The user as `USER@HOST`.
pub fn local_user() -> String {
    let user = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| match rustix::process::getuid() {
        uid if uid.is_root() => "root".into(),
        uid => format!("uid {}", uid.as_raw()),
    });
    format!("{user}@{}", sysinfo::System::host_name().unwrap_or_default())
}

/// The name under which a run that begins now holds its Leases.
pub fn new_holder() -> String {
    format!("{} (pid {}) since {:.3}", local_user(), std::process::id(), Timestamp::now())
}

fn id_of(name: &InventoryName) -> ObjectId {
    leases().id(&name.namespace, &format!("yconverge-{}", name.name))
}

impl Lease {
    pub fn new(name: &InventoryName, holder: &str) -> Self {
        Self {
            name: name.clone(),
            holder: holder.into(),
            held: None,
            written: Stopwatch::start(),
            renewed: Stopwatch::start(),
        }
    }

    /// Waits up to `--timeout` for its turn. `false` means that the namespace does not exist.
    pub fn acquire(&mut self, writes: WriteClient, cancel: &Cancel) -> Result<bool> {
        let client = writes.client;
        let mut backoff = Backoff::polling(client.timeout, cancel);
        loop {
            cancel.check()?;
            let obstacle = match self.take(writes) {
                Ok(None) => return Ok(true),
                Ok(Some(holder)) => {
                    client
                        .events
                        .note(format!("waiting for the inventory {}, which is held by {holder}", self.name));
                    format!("it is held by {holder}")
                }
                Err(error) if error.has(&Detail::MissingNamespace) => {
                    return Ok(false);
                }
                Err(error)
                    if error.is_transient() || matches!(error.cause, Cause::Conflict | Cause::NotFound) =>
                {
                    error.text
                }
                Err(error) if error.has(&Detail::NamespaceTerminating) => error.text,
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot lock the inventory {}", self.name));
                }
            };
            if !backoff.sleep_before_retry()? {
                bail!("cannot lock the inventory {}: {obstacle}", self.name);
            }
        }
    }

    /// Takes the Lease, or tells who has it.
    pub fn take(&mut self, writes: WriteClient) -> ApiResult<Option<String>> {
        let client = writes.client;
        let (id, sent) = (id_of(&self.name), Stopwatch::start());
        let now = &now(client);
        let spec = LeaseSpec {
            holder_identity: &self.holder,
            lease_duration_seconds: DURATION.as_secs() as i64,
            acquire_time: now,
            renew_time: now,
        };
        let mut lease = json!({
            "apiVersion": leases().api_version,
            "kind": id.kind,
            "metadata": {"namespace": id.namespace, "name": id.name},
            "spec": spec,
        });
        match writes.create((&id, &leases()), &lease, &WriteParams::OWN).and_then(|reply| reply.json()) {
            Err(error) if error.cause == Cause::AlreadyExists => {}
            created => return created.map(|created| self.remember(created, sent)).map(|()| None),
        }
        let current = client
            .without_retries()
            .get((&id, &leases()))?
            .ok_or(ApiError::new(Cause::Conflict, "it has just been released"))?;
        if let Some(holder) =
            live_holder(&current, client.server_time(), Duration::MAX).filter(|holder| *holder != self.holder)
            && !has_lost_its_leader(client, &current, holder)?
        {
            return Ok(Some(holder.into()));
        }
        lease["metadata"] = current["metadata"].clone();
        self.update(writes, lease, None).map(|()| None)
    }

    fn remember(&mut self, lease: Value, sent: Stopwatch) {
        (self.held, self.written, self.renewed) = (Some(lease), sent, sent);
    }

    fn update(
        &mut self,
        writes: WriteClient,
        mut lease: Value,
        leader: Option<&InventoryName>,
    ) -> ApiResult<()> {
        let client = writes.client;
        let sent = Stopwatch::start();
        lease["spec"]["renewTime"] = now(client).into();
        lease["spec"]["leaseDurationSeconds"] =
            leader.map_or(DURATION, |_| FOLLOWER_DURATION).as_secs().into();
        match leader {
            Some(leader) => {
                json::set(&mut lease, &["metadata", "annotations", LEADER], leader.to_string().into())
            }
            None => _ = lease["metadata"]["annotations"].as_object_mut().and_then(|all| all.remove(LEADER)),
        }
        let stored = writes.update((&id_of(&self.name), &leases()), &lease, &WriteParams::OWN)?.json()?;
        self.remember(stored, sent);
        Ok(())
    }

    /// The Lease as the cluster has it, if we are its holder.
    fn if_ours(&self, client: &Client) -> ApiResult<Option<Value>> {
        Ok(client
            .without_retries()
            .get((&id_of(&self.name), &leases()))?
            .filter(|lease| fields::read::<LeaseSpec>(&lease["spec"]).holder_identity == self.holder))
    }

    pub fn leader(&self) -> Option<InventoryName> {
        leader_of(self.held.as_ref()?)
    }

    /// Counts the renewal of its leader as its own, and returns true. It returns false if it has to be written itself:
    /// when it names another leader, when half of its own duration is over, or when the run may have been suspended for
    /// long enough to let the leader expire.
    pub fn follow(&mut self, leader: &InventoryName, renewed: Stopwatch) -> bool {
        let follows = self.leader().as_ref() == Some(leader)
            && self.written.elapsed() < FOLLOWER_DURATION / 2
            && self.renewed.elapsed() < MAX_AGE_FOR_WRITE;
        if follows {
            self.renewed = renewed;
        }
        follows
    }

    pub fn confirm(&self, client: &Client) -> Result<()> {
        let current = client.backoff().retry(|| self.if_ours(client));
        current
            .with_context(|| format!("cannot read the lock on the inventory {}", self.name))?
            .map(drop)
            .ok_or_else(|| self.lost())
    }

    fn lost(&self) -> anyhow::Error {
        anyhow::anyhow!("lost the lock on the inventory {}: its Lease was taken or deleted", self.name)
    }

    /// An error means that another run may be writing now.
    pub fn renew(&mut self, writes: WriteClient, leader: Option<&InventoryName>) -> Result<()> {
        let client = writes.client;
        let Some(held) = self.held.clone() else { return Ok(()) };
        let Err(error) = self.update(writes, held, leader) else { return Ok(()) };
        match self.if_ours(client) {
            Ok(None) => return Err(self.lost()),
            _ if self.renewed.elapsed() > DURATION => {
                bail!("lost the lock on the inventory {}: {error}", self.name)
            }
            Ok(current) => self.held = current,
            Err(_) => {}
        }
        Ok(())
    }

    /// Deletes the Lease, also after an `acquire` that failed, since a request without an answer may have landed.
    pub fn release(&mut self, writes: WriteClient) -> ApiResult<()> {
        let client = writes.client;
        let mut known = self.held.take();
        client.backoff().retry(|| {
            let Some(lease) = known.take().map_or_else(|| self.if_ours(client), |lease| Ok(Some(lease)))?
            else {
                return Ok(());
            };
            let params =
                DeleteParams { resource_version: Some(lease.resource_version()), ..DeleteParams::default() };
            match writes.delete((&id_of(&self.name), &leases()), &params) {
                Err(error) if error.cause == Cause::NotFound => Ok(()),
                Err(error) if error.cause == Cause::Conflict => {
                    Err(ApiError::new(Cause::Unavailable, error.text))
                }
                deleted => deleted,
            }
        })
    }
}

fn leader_of(lease: &Value) -> Option<InventoryName> {
    lease.annotation(LEADER)?.parse().ok()
}

fn has_lost_its_leader(client: &Client, lease: &Value, holder: &str) -> ApiResult<bool> {
    let now = client.server_time();
    let Some(leader) = leader_of(lease).filter(|_| live_holder(lease, now, DURATION).is_none()) else {
        return Ok(false);
    };
    match client.without_retries().get((&id_of(&leader), &leases())) {
        Err(error) if error.cause == Cause::Forbidden => Ok(false),
        leader => Ok(leader?.is_none_or(|leader| live_holder(&leader, now, Duration::MAX) != Some(holder))),
    }
}

/// The holder of a Lease that was renewed within its own duration, and within `max_age`.
fn live_holder(lease: &Value, now: Timestamp, max_age: Duration) -> Option<&str> {
    let spec: LeaseSpec = fields::read(&lease["spec"]);
    let stamped: Timestamp = spec.renew_time.parse().ok()?;
    // A holder whose clock is ahead cannot have renewed later than the server saw it write.
    let written = managed_fields::entries(lease)
        .iter()
        .filter_map(|entry| ManagedFieldsEntry::of(entry).time.parse().ok())
        .max();
    let age = now.as_second() - stamped.min(written.unwrap_or(stamped)).as_second();
    let is_live = age <= spec.lease_duration_seconds && age as f64 <= max_age.as_secs_f64();
    Some(spec.holder_identity).filter(|holder| is_live && !holder.is_empty())
}
