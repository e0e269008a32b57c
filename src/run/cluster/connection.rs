//! Resolves the kube context on first use, checks that the server answers, and stays with it.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use super::client::Client;
use crate::model::error::Cause;
use crate::model::k8s::json::Json;
use crate::model::options::Options;
use crate::run::backoff::Backoff;
use crate::run::events::Events;
use crate::tool::kubectl::{KubeContext, Kubectl, PinnedKubectl};

/// Enough to get past a dropped connection, and little enough not to keep a person waiting.
const FIRST_CONTACT: Duration = Duration::from_secs(2);

pub struct Connection {
    pub kubectl: Kubectl,
    pinned: OnceLock<Result<PinnedKubectl, String>>,
    server_version: OnceLock<String>,
}

impl Connection {
    pub fn new(kubectl: Kubectl) -> Self {
        Self { kubectl, pinned: OnceLock::new(), server_version: OnceLock::new() }
    }

    pub fn pinned(&self) -> Option<&PinnedKubectl> {
        self.pinned.get()?.as_ref().ok()
    }

    /// For a command's environment. It does not pin, as the command may be about to make the cluster.
    pub fn context_now(&self) -> Option<KubeContext> {
        self.pinned().map(|kubectl| kubectl.context.clone()).or_else(|| self.kubectl.context().ok())
    }

    pub fn client<'a>(&self, options: &'a Options, events: &'a Events<'a>) -> Result<Client<'a>> {
        match self.pinned.get_or_init(|| self.connect(options, events).map_err(|error| format!("{error:#}")))
        {
            Ok(kubectl) => Ok(Client { kubectl: kubectl.clone(), options, events }),
            Err(error) => bail!("{error}"),
        }
    }

    fn connect(&self, options: &Options, events: &Events) -> Result<PinnedKubectl> {
        let kubectl = self.kubectl.pin(self.kubectl.context()?);
        let KubeContext { name, server, .. } = &kubectl.context;
        events.set_context(name);
        if options.context.is_none() {
            events.note(format!("using the current context, {name}"));
        }
        if options.was_reachable {
            return Ok(kubectl);
        }
        match Backoff::new(FIRST_CONTACT, kubectl.cancel()).retry(|| kubectl.server_version()) {
            Ok(version) => _ = self.server_version.set(version),
            // The server is there, and the run's own requests will tell what they may do.
            Err(error) if matches!(error.cause, Cause::Forbidden | Cause::NotFound | Cause::Unavailable) => {}
            Err(error) => bail!("cannot reach the cluster of context {name} at {server}: {error}"),
        }
        Ok(kubectl)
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
