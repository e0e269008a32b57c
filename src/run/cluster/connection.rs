//! The way to the cluster. The context is resolved when it is first needed, and pinned from then on.

use std::sync::{Once, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::model::error::Cause;
use crate::model::format::duration;
use crate::model::k8s::json::Json;
use crate::run::RunContext;
use crate::run::backoff::Backoff;
use crate::run::events::Events;
use crate::tool::kubectl::{KubeContext, Kubectl, PinnedKubectl};

/// Enough to get past a dropped connection, and little enough not to keep a person waiting.
const FIRST_CONTACT: Duration = Duration::from_secs(2);

pub struct Connection {
    pub kubectl: Kubectl,
    pinned: OnceLock<Result<PinnedKubectl, String>>,
    server_version: OnceLock<String>,
    has_retried: Once,
}

impl Connection {
    pub fn new(kubectl: Kubectl) -> Self {
        Self { kubectl, pinned: OnceLock::new(), server_version: OnceLock::new(), has_retried: Once::new() }
    }

    pub fn pinned(&self) -> Option<&PinnedKubectl> {
        self.pinned.get()?.as_ref().ok()
    }

    /// For a command's environment. It does not pin, as the command may be about to make the cluster.
    pub fn context_now(&self) -> Option<KubeContext> {
        self.pinned().map(|cluster| cluster.context.clone()).or_else(|| self.kubectl.context().ok())
    }

    pub fn warn_of_version_skew(&self, events: &Events) {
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
            events.warn(format!(
                "kubectl is {client} and the server is {server}; a version skew of more than one \
                 minor version is unsupported, and may be the cause"
            ));
        }
    }
}

impl RunContext<'_> {
    pub fn cluster(&self) -> Result<&PinnedKubectl> {
        let pinned =
            self.connection.pinned.get_or_init(|| self.connect().map_err(|error| format!("{error:#}")));
        pinned.as_ref().map_err(|error| anyhow!("{error}"))
    }

    fn connect(&self) -> Result<PinnedKubectl> {
        let cluster = self.connection.kubectl.pin(self.connection.kubectl.context()?);
        let KubeContext { name, server, .. } = &cluster.context;
        self.events.set_context(name);
        if self.options.context.is_none() {
            self.events.note(format!("using the current context, {name}"));
        }
        if self.options.was_reachable {
            return Ok(cluster);
        }
        match Backoff::new(FIRST_CONTACT, &self.cancel).retry(|| cluster.server_version()) {
            Ok(version) => _ = self.connection.server_version.set(version),
            // The server is there, and the run's own requests will tell what they may do.
            Err(error) if matches!(error.cause, Cause::Forbidden | Cause::NotFound | Cause::Unavailable) => {}
            Err(error) => {
                return Err(anyhow!("cannot reach the cluster of context {name} at {server}: {error}"));
            }
        }
        Ok(cluster)
    }

    /// For a single call that is retried within `--timeout`.
    pub fn backoff(&self) -> Backoff<'_> {
        Backoff::new(self.options.timeout, &self.cancel)
    }

    pub fn note_retry(&self, reason: &str) {
        self.connection.has_retried.call_once(|| {
            let timeout = duration::show(self.options.timeout);
            self.events.note(format!("retrying for up to {timeout}: {reason}"));
        });
    }
}
