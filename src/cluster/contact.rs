//! The cluster of a run, and the first contact: it resolves the kube context, logs in, and checks that the server answers.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::client::Client;
use super::connection::{ClusterInfo, Connection};
use crate::error::Cause;
use crate::error::OnceResult;
use crate::events::Events;
use crate::k8s::known_kinds::KnownKinds;
use crate::k8s::params::Version;
use crate::kubectl::LOGIN_TIMEOUT;
use crate::kubectl::context::{self, KubeContext, Login, Selection};
use crate::run_options::RunOptions;
use crate::steps::step::Step;
use crate::sys::cache;
use crate::sys::cancel::Cancel;
use crate::sys::http::Request;
use crate::text::shown;

/// Enough to get past a dropped connection, and little enough not to keep a person waiting.
const RETRY_TIME: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

/// It connects on first use, as an action may have to create the cluster. The run then stays with that context.
pub struct Cluster<'a> {
    pub connection: &'a Connection,
    pub options: &'a RunOptions,
    pub events: &'a Events<'a>,
    /// Stops everything at once.
    pub cancel: Cancel,
    pub kinds: KnownKinds,
    /// Each of these may allow only some contexts.
    steps: &'a [Step],
    /// What the kubeconfig said before the first contact.
    context: OnceResult<KubeContext>,
    info: OnceResult<Arc<ClusterInfo>>,
    /// Whether the server has answered the first contact.
    reached: OnceResult<()>,
    /// It is set for as long as `connect_during` runs.
    connects_in_background: AtomicBool,
    /// Stops the requests, as `cancel` does, and also when the first contact has failed.
    stop_requests: Cancel,
}

impl<'a> Cluster<'a> {
    pub fn new(
        connection: &'a Connection,
        options: &'a RunOptions,
        events: &'a Events<'a>,
        steps: &'a [Step],
        cancel: &Cancel,
    ) -> Self {
        let (kinds, context, info, reached, connects_in_background) = Default::default();
        Self {
            connection,
            options,
            events,
            cancel: cancel.clone(),
            kinds,
            steps,
            context,
            info,
            reached,
            connects_in_background,
            stop_requests: cancel.child(),
        }
    }

    /// Makes the first contact beside `work`, whose first reads thus share their round trip with it. If the server is out
    /// of reach, those fail as cancelled, and `await_answer` has the reason.
    pub fn connect_during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.connects_in_background.store(true, Ordering::SeqCst);
        let result = thread::scope(|scope| {
            scope.spawn(|| self.await_answer());
            work()
        });
        self.connects_in_background.store(false, Ordering::SeqCst);
        result
    }

    fn is_connecting(&self) -> bool {
        self.connects_in_background.load(Ordering::SeqCst)
    }

    /// Waits for the end of the first contact, if that is made in the background.
    pub fn await_answer(&self) -> Result<()> {
        if self.is_connecting() { self.reach(self.info()?) } else { Ok(()) }
    }

    /// Whether the first contact has succeeded, or else will be made on first use.
    pub fn is_settled(&self) -> bool {
        !self.is_connecting() || self.reached.get().is_some()
    }

    pub fn client(&self) -> Result<Client<'_>> {
        let info = self.info()?;
        if !self.is_connecting() || info.version.get().is_some() {
            self.reach(info)?;
        }
        self.connection.follow_kubeconfig();
        Ok(Client::new(self.connection, info, self.options, self.events, &self.kinds, &self.stop_requests))
    }

    /// The client, if the run has connected or is doing so.
    pub fn connected_client(&self) -> Option<Client<'_>> {
        (self.is_connecting() || self.pinned_context().is_some()).then(|| self.client().ok())?
    }

    pub fn pinned_context(&self) -> Option<&KubeContext> {
        Some(&self.info.get()?.context)
    }

    /// The namespace of objects that name none, as far as it is known without a first contact.
    pub fn namespace(&self) -> Option<&str> {
        self.pinned_context().map(|context| context.namespace.as_str()).or(self.options.namespace.as_deref())
    }

    fn info(&self) -> Result<&Arc<ClusterInfo>> {
        self.info.get_or_try(|| self.log_in())
    }

    /// The first part of the first contact. Nothing else asks the cluster before a credential plugin has ended, and
    /// nothing at all if the plan refuses the context.
    fn log_in(&self) -> Result<Arc<ClusterInfo>> {
        let Self { connection, options, events, .. } = self;
        connection.follow_kubeconfig();
        *connection.silent_since.lock() = None;
        if let Some(known) = connection.known.lock().clone() {
            events.set_context(&known.context.name);
            self.refuse_other_context(&known.context.name)?;
            return Ok(known);
        }
        let context = self.context()?.clone();
        events.set_context(&context.name);
        self.refuse_other_context(&context.name)?;
        if options.context.is_none() {
            events.note_on_connection(&format!("using the current context, {}", context.name));
        }
        let has_plugin = context.login != Login::Static;
        let mut info = ClusterInfo::new(context, OnceLock::new());
        if has_plugin {
            let (_paused, began) = (events.pause_progress(), Instant::now());
            info.version = self.read_version(&info)?.into();
            info.login_time = 2 * began.elapsed();
            // Some plugins store their token in the kubeconfig.
            connection.accept_kubeconfig();
        }
        Ok(connection.known.lock().insert(Arc::new(info)).clone())
    }

    /// The second part, which reads the server's version unless that is known.
    fn reach(&self, info: &ClusterInfo) -> Result<()> {
        let reach = || {
            let version = info.version.get().cloned().map_or_else(|| self.read_version(info), Ok);
            if version.is_err() {
                *self.connection.known.lock() = None;
                self.stop_requests.raise();
            }
            info.version.get_or_init(|| version.as_ref().ok().cloned().flatten());
            version.map(drop)
        };
        self.reached.get_or_try(reach).copied()
    }

    /// Fails if the server does not answer.
    fn read_version(&self, shared: &ClusterInfo) -> Result<Option<Version>> {
        let (Self { connection, options, events, cancel, kinds, .. }, context) = (self, &shared.context);
        let info = ClusterInfo::new(context.clone(), None.into());
        let ask = |max_silence| {
            // The queue may be full of requests that wait for this one.
            let client = Client::new(connection, &info, options, events, kinds, cancel).for_housekeeping();
            let client = client.stopped_by(cancel).with_timeouts(max_silence, RETRY_TIME);
            client.get_document(&Request::get("/version".into()))
        };
        let began = Instant::now();
        let mut reply = ask(if context.login == Login::Static { ANSWER_TIMEOUT } else { LOGIN_TIMEOUT });
        // A busy server may have put the request behind the first reads.
        let is_unanswered = reply.as_ref().is_err_and(|error| error.cause == Cause::Connection);
        if is_unanswered && began.elapsed() > ANSWER_TIMEOUT && shared.has_early_reply.load(Ordering::SeqCst)
        {
            reply = ask(connection.kubectl.timeout());
        }
        match reply {
            Ok(version) => Ok(Version::of(&version)),
            // The server is there, and the run's own requests will tell what they may do.
            Err(error) if matches!(error.cause, Cause::Forbidden | Cause::Unavailable) => Ok(None),
            Err(error) => {
                connection.proxy.retire();
                bail!("cannot reach the cluster of context {} at {}: {error}", context.name, context.server)
            }
        }
    }

    /// The proxy takes as long to start as the context to resolve, so the two run side by side. Each picks the context by
    /// itself, so that proxy is kept only if no one has written to the kubeconfig until both have read it.
    fn context(&self) -> Result<&KubeContext> {
        let Self { connection, options, cancel, .. } = self;
        self.context.get_or_try(|| {
            let files = context::kubeconfig_files(options);
            let stamps = || Vec::from_iter(files.iter().map(|file| cache::stamp(file)));
            let before = stamps();
            let selection =
                Selection { kubeconfig: options.kubeconfig.clone(), context: options.context.clone() };
            let has_file = files.iter().any(|file| file.is_file());
            let proxy = has_file.then(|| connection.proxy.start(&selection)).transpose()?;
            let context = connection.kubectl.context(options.context.as_deref(), cancel);
            let is_same = context.as_ref().is_ok_and(|context| context.kubeconfig == options.kubeconfig)
                && proxy.is_some_and(|proxy| proxy.await_start(cancel).is_ok())
                && stamps() == before;
            if connection.follow_kubeconfig() || !is_same {
                connection.proxy.retire();
            }
            context
        })
    }

    pub fn warn_of_version_skew(&self) {
        if let Some(client) = self.connected_client()
            && let Some(server) = client.info.version()
            && let Some(kubectl) = client.connection.kubectl.version(&client.cancel)
            && kubectl.minor.abs_diff(server.minor) > 1
        {
            client.events.warn(format!(
                "kubectl is {} and the server is {}; a version skew of more than one minor version is \
             unsupported, and may be the cause",
                kubectl.text, server.text
            ));
        }
    }

    /// Checks `contexts` before any command runs. If an action has yet to bring the context, the first contact checks it.
    pub fn refuse_other_context_early(&self) -> Result<()> {
        if self.steps.iter().all(|step| step.contexts.is_empty()) {
            return Ok(());
        }
        let current = || self.connection.kubectl.context(None, &self.cancel).ok().map(|context| context.name);
        self.options.context.clone().or_else(current).map_or(Ok(()), |name| self.refuse_other_context(&name))
    }

    /// Fails unless every list of the plan allows the context.
    fn refuse_other_context(&self, name: &str) -> Result<()> {
        let lists = || self.steps.iter().flat_map(|step| &step.contexts);
        let Some(refusing) = lists().find(|list| !list.allows(name)) else { return Ok(()) };
        let known = self.connection.kubectl.context_names(&self.cancel).unwrap_or_default();
        let allowed = known.lines().filter(|name| lists().all(|list| list.allows(name)));
        let flags: Vec<_> =
            allowed.map(|name| format!("--context={}", shlex::try_quote(name).unwrap_or_default())).collect();
        let advice = if flags.is_empty() {
            "none of your kubeconfig's contexts is allowed".into()
        } else {
            format!("use {}", flags.join(" or "))
        };
        let patterns: Vec<_> = refusing.patterns.iter().map(glob::Pattern::as_str).collect();
        bail!(
            "{} allows only the contexts [{}], and this run is for {name}; {advice}",
            shown(&refusing.file),
            patterns.join(", ")
        )
    }
}
