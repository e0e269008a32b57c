//! A user's command, with the environment that checks and actions are promised.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::cluster::contact::Cluster;
use crate::events::Events;
use crate::kubectl::context;
use crate::kubectl::overlay::Overlay;
use crate::steps::step::Placement;
use crate::sys::process::Process;

pub struct Environment<'a> {
    events: &'a Events<'a>,
    /// It lets a bare kubectl reach the run's context, and a tool take `KUBECONFIG` for one file.
    overlay: Option<Overlay<'a>>,
    context: String,
    namespace: String,
    /// `None` if kubectl is to use its default.
    kubeconfig: Option<PathBuf>,
}

impl<'a> Environment<'a> {
    /// What the command writes to its kubeconfig is thrown away. `namespace` is its own, if it has one.
    pub fn new(cluster: &Cluster<'a>, namespace: Option<&str>, placement: &Placement) -> Result<Self> {
        Self::build(cluster, namespace, placement, false)
    }

    /// The environment of an action's `command`, which may add a cluster to the user's kubeconfig. Call `finish`
    /// afterwards.
    pub fn for_action(cluster: &Cluster<'a>, placement: &Placement) -> Result<Self> {
        Self::build(cluster, None, placement, true)
    }

    pub fn finish(self) -> Result<()> {
        self.overlay.as_ref().map_or(Ok(()), Overlay::hand_over_changes)
    }

    fn build(
        cluster: &Cluster<'a>,
        namespace: Option<&str>,
        placement: &Placement,
        may_write: bool,
    ) -> Result<Self> {
        let options = cluster.options;
        // The context is not pinned here, as the command may be about to make the cluster.
        let current = || cluster.connection.kubectl.context(options.context.as_deref(), &cluster.cancel).ok();
        let context = cluster.pinned_context().cloned().or_else(current);
        let default = context.as_ref().map(|context| &context.namespace).or(options.namespace.as_ref());
        let namespace =
            namespace.or(placement.namespace()).or(default.map(String::as_str)).unwrap_or("default");
        let mut environment = Self {
            events: cluster.events,
            overlay: None,
            context: options.context.clone().unwrap_or_default(),
            namespace: namespace.into(),
            kubeconfig: context::named_kubeconfig_files(options).pop(),
        };
        match context {
            // A pod's context exists only in the kubeconfig that comes with pinning it.
            Some(pod) if pod.kubeconfig != options.kubeconfig => match cluster.pinned_context() {
                Some(_) => (environment.context, environment.kubeconfig) = (pod.name, pod.kubeconfig),
                None => environment.context.clear(),
            },
            context => {
                let (name, files) = (context.map(|context| context.name), context::kubeconfig_files(options));
                environment.overlay =
                    Overlay::new(&cluster.connection.kubectl, name.as_deref(), &files, may_write)?;
                environment.kubeconfig =
                    environment.overlay.as_ref().map(Overlay::path).or(environment.kubeconfig.take());
                environment.context = name.or(options.context.clone()).unwrap_or_default();
            }
        }
        Ok(environment)
    }

    /// A command that does work, and so stops at the first line that fails.
    pub fn script(&self, command: &str, limit: Duration) -> Process {
        self.shell("-ec", command, limit)
    }

    /// A command that answers a question with the status of its last line.
    pub fn test(&self, command: &str, limit: Duration) -> Process {
        self.shell("-c", command, limit)
    }

    fn shell(&self, flags: &str, command: &str, limit: Duration) -> Process {
        let process = Process::shell(flags, command, limit, &self.events.secrets)
            .env("CONTEXT", &self.context)
            .env("NAMESPACE", &self.namespace)
            .env("NS_GUESS", &self.namespace);
        // An action runs in another directory, where a relative path would name another file.
        match self.kubeconfig.as_ref().map(std::path::absolute) {
            Some(Ok(path)) => process.env("KUBECONFIG", path),
            _ => process,
        }
    }
}
