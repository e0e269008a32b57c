//! The connection to the cluster, for one run or for the whole of a watch.

use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::k8s::params::Version;
use crate::kubectl::Kubectl;
use crate::kubectl::context::{self, KubeContext};
use crate::kubectl::proxy::Proxy;
use crate::run_options::RunOptions;
use crate::steps::input::Input;
use crate::sys::cancel::Stopwatch;
use crate::sys::files::Snapshot;
use crate::sys::pool::Pool;
use crate::sys::pool::{MAX_REQUESTS, Semaphore};
use crate::sys::process;

pub struct Connection {
    pub kubectl: Arc<Kubectl>,
    pub proxy: Proxy,
    pub requests: Semaphore,
    /// The threads that write, which `--jobs` bounds.
    pub jobs: Pool,
    /// The kubeconfig as the proxy has read it.
    kubeconfig: Mutex<Snapshot>,
    /// The `Date` of the latest reply, and when that came.
    pub server_time: Mutex<Option<(Timestamp, Stopwatch)>>,
    /// Since when no request has had an answer, if the last one had none.
    pub silent_since: Mutex<Option<Instant>>,
    /// What the first contact found, for the next run of a watch.
    pub known: Mutex<Option<Arc<ClusterInfo>>>,
}

pub struct ClusterInfo {
    pub context: KubeContext,
    /// The end of the first contact sets it, to `None` if the server does not tell.
    pub version: OnceLock<Option<Version>>,
    /// How much longer a call may take for having to log in.
    pub login_time: Duration,
    /// How many requests have wanted to go out beside the first contact.
    pub early_requests: AtomicUsize,
    /// Whether one of those has had a reply, which shows that the server is there.
    pub has_early_reply: AtomicBool,
}

impl ClusterInfo {
    pub fn new(context: KubeContext, version: OnceLock<Option<Version>>) -> Self {
        let (login_time, early_requests, has_early_reply) = Default::default();
        Self { context, version, login_time, early_requests, has_early_reply }
    }

    /// The server's version. This waits for the first contact, if that is still under way.
    pub fn version(&self) -> Option<&Version> {
        self.version.wait().as_ref()
    }
}

impl Connection {
    pub fn new(options: &RunOptions) -> Result<Self> {
        process::raise_limit_on_open_files();
        let kubectl = Arc::new(Kubectl::find(options)?);
        let files: Vec<_> = context::kubeconfig_files(options).into_iter().map(Input::File).collect();
        Ok(Self {
            proxy: Proxy::new(kubectl.clone()),
            kubectl,
            requests: Semaphore::new(MAX_REQUESTS),
            jobs: Pool::new(options.jobs),
            kubeconfig: Mutex::new(Snapshot::of(&files)),
            server_time: Mutex::default(),
            silent_since: Mutex::default(),
            known: Mutex::default(),
        })
    }

    /// Retires the proxy if the kubeconfig has changed. Each writing kubectl reads the kubeconfig anew, and the proxy
    /// must not be left on another cluster or with older credentials. Tells whether there was a change.
    pub fn follow_kubeconfig(&self) -> bool {
        let has_changed = self.accept_kubeconfig();
        if has_changed {
            self.proxy.retire();
            *self.known.lock() = None;
        }
        has_changed
    }

    /// Records the state of the kubeconfig's files. Returns true if it has changed.
    pub fn accept_kubeconfig(&self) -> bool {
        let mut seen = self.kubeconfig.lock();
        let now = seen.refreshed();
        std::mem::replace(&mut *seen, now) != *seen
    }
}
