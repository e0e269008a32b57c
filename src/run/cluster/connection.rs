//! The way to the cluster. The context is resolved when it is first needed, and pinned from then on.

use std::sync::{Once, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::model::error::Cause;
use crate::model::format::duration;
use crate::model::k8s::json::Json;
use crate::run::Run;
use crate::run::backoff::Backoff;
use crate::run::events::Emitter;
use crate::tool::kubectl::{Cluster, Context, Kubectl};

/// Enough to get past a dropped connection, and little enough not to keep a person waiting.
const FIRST_CONTACT: Duration = Duration::from_secs(2);

pub struct Link {
    pub kubectl: Kubectl,
    pinned: OnceLock<Result<Cluster, String>>,
    server_version: OnceLock<String>,
    has_retried: Once,
}

impl Link {
    pub fn new(kubectl: Kubectl) -> Self {
        Self { kubectl, pinned: OnceLock::new(), server_version: OnceLock::new(), has_retried: Once::new() }
    }

    pub fn pinned(&self) -> Option<&Cluster> {
        self.pinned.get()?.as_ref().ok()
    }

    /// For a command's environment. It does not pin, as the command may be about to make the cluster.
    pub fn context_now(&self) -> Option<Context> {
        self.pinned().map(|cluster| cluster.context.clone()).or_else(|| self.kubectl.context().ok())
    }

    pub fn mention_version_skew(&self, out: &Emitter) {
        let version = |json: &str, pointer| {
            let text = serde_json::from_str::<Value>(json).ok()?.text(pointer).to_owned();
            Some((text.split('.').nth(1)?.parse::<u32>().ok()?, text))
        };
        if let Some((server_minor, server)) =
            self.server_version.get().and_then(|json| version(json, "/gitVersion"))
            && let Ok(json) = self.kubectl.client_version()
            && let Some((client_minor, client)) = version(&json, "/clientVersion/gitVersion")
            && client_minor.abs_diff(server_minor) > 1
        {
            out.warn(format!(
                "kubectl is {client} and the server is {server}; a version skew of more than one \
                 minor version is unsupported, and may be the cause"
            ));
        }
    }
}

impl Run<'_> {
    pub fn cluster(&self) -> Result<&Cluster> {
        let pinned = self.link.pinned.get_or_init(|| self.connect().map_err(|error| format!("{error:#}")));
        pinned.as_ref().map_err(|error| anyhow!("{error}"))
    }

    fn connect(&self) -> Result<Cluster> {
        let cluster = self.link.kubectl.pin(self.link.kubectl.context()?);
        let Context { name, server, .. } = &cluster.context;
        self.out.set_context(name);
        if self.options.context.is_none() {
            self.out.note(format!("using the current context, {name}"));
        }
        if self.options.was_reachable {
            return Ok(cluster);
        }
        match Backoff::new(FIRST_CONTACT, &self.cancel).retry(|| cluster.server_version()) {
            Ok(version) => _ = self.link.server_version.set(version),
            // The server is there, and the run's own requests will tell what they may do.
            Err(fault) if matches!(fault.cause, Cause::Forbidden | Cause::NotFound | Cause::Unavailable) => {}
            Err(fault) => {
                return Err(anyhow!("cannot reach the cluster of context {name} at {server}: {fault}"));
            }
        }
        Ok(cluster)
    }

    /// For a single call that is retried within `--timeout`.
    pub fn backoff(&self) -> Backoff<'_> {
        Backoff::new(self.options.timeout, &self.cancel)
    }

    pub fn mention_retry(&self, reason: &str) {
        self.link.has_retried.call_once(|| {
            let timeout = duration::show(self.options.timeout);
            self.out.note(format!("retrying for up to {timeout}: {reason}"));
        });
    }
}
