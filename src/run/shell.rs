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
    kubeconfig: Option<std::ffi::OsString>,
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
        let pinned = run.pinned_context();
        let context = pinned
            .cloned()
            .or_else(|| run.connection.kubectl.context(options.context.as_deref(), &run.cancel).ok());
        let default =
            context.as_ref().map(|context| context.namespace.as_str()).or(options.namespace.as_deref());
        let namespace = namespace.or(placement.namespace()).or(default).unwrap_or("default").to_owned();
        let mut files: Vec<PathBuf> = match (
            pinned.map_or(&options.kubeconfig, |context| &context.kubeconfig),
            std::env::var_os("KUBECONFIG"),
        ) {
            (Some(file), _) => vec![file.clone()],
            (None, inherited) => inherited.iter().flat_map(std::env::split_paths).collect(),
        };
        let users_files = context::kubeconfig_files(options);
        let from_users_files = context.as_ref().filter(|context| context.kubeconfig == options.kubeconfig);
        let overlay =
            from_users_files.map(|context| Overlay::new(&context.name, &users_files)).transpose()?.flatten();
        if let Some(overlay) = &overlay {
            files = [overlay.path()].into_iter().chain(users_files).collect();
        }
        // An action runs in another directory, where a relative path would name another file.
        let kubeconfig = std::env::join_paths(files.iter().flat_map(std::path::absolute)).ok();
        let name = match context {
            // A pod's context exists only in the kubeconfig that comes with pinning it.
            Some(context) if pinned.is_none() && context.kubeconfig != options.kubeconfig => None,
            Some(context) => Some(context.name),
            None => options.context.clone(),
        };
        Ok(Self {
            events: run.events,
            overlay,
            context: name.unwrap_or_default(),
            namespace,
            kubeconfig: kubeconfig.filter(|paths| !paths.is_empty()),
        })
    }

    pub fn command(&self, run: &RunContext, command: &str, limit: Duration) -> Process {
        let process = Process::shell(command, limit, &run.events.secrets)
            .env("CONTEXT", &self.context)
            .env("NAMESPACE", &self.namespace)
            .env("NS_GUESS", &self.namespace);
        self.kubeconfig.iter().fold(process, |process, paths| process.env("KUBECONFIG", paths))
    }
}
