//! A user's command, with the environment that checks and actions are promised.

use std::path::PathBuf;
use std::time::Duration;

use super::context::RunContext;
use crate::model::step::Placement;
use crate::tool::process::Process;

pub struct Environment {
    context: String,
    namespace: String,
    kubeconfig: Option<std::ffi::OsString>,
}

impl Environment {
    /// `namespace` is the command's own, if it has one.
    pub fn new(run: &RunContext, namespace: Option<&str>, placement: &Placement) -> Self {
        let options = run.options;
        // The context is not pinned here, as the command may be about to make the cluster.
        let pinned = run.pinned_context();
        let context = pinned
            .cloned()
            .or_else(|| run.connection.kubectl.context(options.context.as_deref(), &run.cancel).ok());
        let default =
            context.as_ref().map(|context| context.namespace.as_str()).or(options.namespace.as_deref());
        let namespace = namespace.or(placement.namespace()).or(default).unwrap_or("default").to_owned();
        let files: Vec<PathBuf> = match (
            pinned.map_or(&options.kubeconfig, |context| &context.kubeconfig),
            std::env::var_os("KUBECONFIG"),
        ) {
            (Some(file), _) => vec![file.clone()],
            (None, inherited) => inherited.iter().flat_map(std::env::split_paths).collect(),
        };
        // An action runs in another directory, where a relative path would name another file.
        let kubeconfig = std::env::join_paths(files.iter().flat_map(std::path::absolute)).ok();
        let name = match context {
            // A pod's context exists only in the kubeconfig that comes with pinning it.
            Some(context) if pinned.is_none() && context.kubeconfig != options.kubeconfig => None,
            Some(context) => Some(context.name),
            None => options.context.clone(),
        };
        Self {
            context: name.unwrap_or_default(),
            namespace,
            kubeconfig: kubeconfig.filter(|paths| !paths.is_empty()),
        }
    }

    pub fn command(&self, run: &RunContext, command: &str, limit: Duration) -> Process {
        let process = Process::shell(command, limit, &run.events.secrets)
            .env("CONTEXT", &self.context)
            .env("NAMESPACE", &self.namespace)
            .env("NS_GUESS", &self.namespace);
        self.kubeconfig.iter().fold(process, |process, paths| process.env("KUBECONFIG", paths))
    }
}
