//! A user's command, with the environment that checks and actions are promised.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::context::RunContext;
use super::events::Events;
use crate::model::step::Placement;
use crate::tool::kubectl::context;
use crate::tool::kubectl::overlay::Overlay;
use crate::tool::process::Process;

pub struct Environment<'a> {
    events: &'a Events<'a>,
    /// Where the run's context is not the current one, so that a bare kubectl still reaches it.
    overlay: Option<Overlay>,
    context: String,
    namespace: String,
    /// Empty if kubectl is to use its default.
    kubeconfig: Vec<PathBuf>,
}

impl Drop for Environment<'_> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.overlay.as_ref().map(Overlay::hand_over_new_entries) {
            self.events.warn(format!("{error:#}"));
        }
    }
}

impl<'a> Environment<'a> {
    /// `namespace` is the command's own, if it has one.
    pub fn new(run: &RunContext<'a>, namespace: Option<&str>, placement: &Placement) -> Result<Self> {
        let options = run.options;
        // The context is not pinned here, as the command may be about to make the cluster.
        let current = || run.connection.kubectl.context(options.context.as_deref(), &run.cancel).ok();
        let context = run.pinned_context().cloned().or_else(current);
        let default = context.as_ref().map(|context| &context.namespace).or(options.namespace.as_ref());
        let namespace =
            namespace.or(placement.namespace()).or(default.map(String::as_str)).unwrap_or("default");
        let mut environment = Self {
            events: run.events,
            overlay: None,
            context: options.context.clone().unwrap_or_default(),
            namespace: namespace.into(),
            kubeconfig: context::named_kubeconfig_files(options),
        };
        match context {
            Some(context) if context.kubeconfig == options.kubeconfig => {
                let files = context::kubeconfig_files(options);
                environment.overlay = Overlay::new(&context.name, &files)?;
                if let Some(overlay) = &environment.overlay {
                    environment.kubeconfig = [vec![overlay.path()], files].concat();
                }
                environment.context = context.name;
            }
            // A pod's context exists only in the kubeconfig that comes with pinning it.
            Some(_) if run.pinned_context().is_none() => environment.context.clear(),
            Some(context) => {
                (environment.context, environment.kubeconfig) =
                    (context.name, Vec::from_iter(context.kubeconfig));
            }
            None => {}
        }
        Ok(environment)
    }

    pub fn command(&self, command: &str, limit: Duration) -> Process {
        let process = Process::shell(command, limit, &self.events.secrets)
            .env("CONTEXT", &self.context)
            .env("NAMESPACE", &self.namespace)
            .env("NS_GUESS", &self.namespace);
        // An action runs in another directory, where a relative path would name another file.
        match std::env::join_paths(self.kubeconfig.iter().flat_map(std::path::absolute)) {
            Ok(paths) if !paths.is_empty() => process.env("KUBECONFIG", paths),
            _ => process,
        }
    }
}
