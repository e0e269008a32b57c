//! `kubectl proxy` on a Unix socket: the one connection for everything but the writes of a group.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;

use super::context::Selection;
use super::{Kubectl, login};
use crate::sys::cancel::Cancel;
use crate::sys::private_dir;
use crate::sys::process::daemon::Daemon;

const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Proxy {
    kubectl: Arc<Kubectl>,
    /// Requests that are under way keep an earlier process alive until they end.
    current: Mutex<Option<Arc<Instance>>>,
    login_sender: Sender<Option<String>>,
    login_receiver: Mutex<Receiver<Option<String>>>,
}

/// One process.
pub struct Instance {
    daemon: Daemon,
    socket: PathBuf,
    has_started: Mutex<bool>,
    has_requests: Arc<AtomicBool>,
    /// What the process printed before its first request, which tells why it did not start.
    last_error: Arc<Mutex<String>>,
}

impl Proxy {
    pub fn new(kubectl: Arc<Kubectl>) -> Self {
        let (login_sender, login_receiver) = mpsc::channel();
        Self { kubectl, current: Mutex::default(), login_sender, login_receiver: Mutex::new(login_receiver) }
    }

    /// Starts the process unless it runs. It reaches no server before the first request.
    pub fn start(&self, selection: &Selection) -> Result<Arc<Instance>> {
        let mut current = self.current.lock();
        if let Some(instance) = &*current {
            return Ok(instance.clone());
        }
        let dir = private_dir::create()?;
        let socket = dir.path().join("proxy.sock");
        let last_error = Arc::<Mutex<String>>::default();
        let (kubectl, sender, error) = (self.kubectl.clone(), self.login_sender.clone(), last_error.clone());
        let has_requests = Arc::<AtomicBool>::default();
        let may_be_logging_in = has_requests.clone();
        let on_stderr = move |chunk: &[u8]| {
            for line in String::from_utf8_lossy(chunk).lines().filter(|line| !line.trim().is_empty()) {
                if !may_be_logging_in.load(Ordering::SeqCst) {
                    *error.lock() += &format!("{line}\n");
                } else if login::is_proxy_log(line) {
                    tracing::debug!("{line}");
                } else {
                    kubectl.login_lines.learn(line);
                    let _ = sender.send(Some(line.into()));
                }
            }
        };
        let daemon = Daemon::start(self.kubectl.proxy(selection, &socket)?, dir.path(), on_stderr)?;
        let _removed_by_the_daemon = dir.keep();
        Ok(current
            .insert(Arc::new(Instance {
                daemon,
                socket,
                has_started: Mutex::new(false),
                has_requests,
                last_error,
            }))
            .clone())
    }

    /// The next request gets a new process, which reads the kubeconfig and logs in anew.
    pub fn retire(&self) {
        let _stopped_outside_the_lock = self.current.lock().take();
    }

    /// As `retire`, unless another request has found the same fault first.
    pub fn retire_instance(&self, instance: &Arc<Instance>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, instance));
    }

    /// A connection for one request, and the process to keep for as long as that lasts.
    pub fn connect(&self, selection: &Selection, cancel: &Cancel) -> Result<(UnixStream, Arc<Instance>)> {
        let connect = || -> Result<_> {
            let instance = self.start(selection)?;
            let stream = instance.connect(cancel);
            if stream.is_err() && !cancel.is_raised() {
                self.retire_instance(&instance);
            }
            Ok((stream?, instance))
        };
        // The first try fails if the process has died.
        connect()
            .or_else(|_| cancel.check().map_err(Into::into).and_then(|()| connect()))
            .context("kubectl proxy failed")
    }

    /// Passes on what the credential plugin prints, for as long as `work` runs.
    pub fn with_login_output<T>(&self, on_line: impl Fn(&str) + Sync, work: impl FnOnce() -> T) -> T {
        struct EndOfWork<'a>(&'a Sender<Option<String>>);
        impl Drop for EndOfWork<'_> {
            fn drop(&mut self) {
                let _ = self.0.send(None);
            }
        }
        thread::scope(|scope| {
            scope.spawn(|| {
                let lines = self.login_receiver.lock();
                while let Ok(Some(line)) = lines.recv() {
                    on_line(&line);
                }
            });
            let _end = EndOfWork(&self.login_sender);
            work()
        })
    }
}

impl Instance {
    /// Once this has succeeded, the process has read the kubeconfig.
    pub fn await_start(&self, cancel: &Cancel) -> Result<()> {
        let mut has_started = self.has_started.lock();
        if !*has_started && !self.daemon.await_announcement(START_TIMEOUT, cancel)? {
            bail!("{}", self.last_error.lock().trim().trim_start_matches("error: "));
        }
        *has_started = true;
        Ok(())
    }

    fn connect(&self, cancel: &Cancel) -> Result<UnixStream> {
        self.await_start(cancel)?;
        self.has_requests.store(true, Ordering::SeqCst);
        Ok(UnixStream::connect(&self.socket)?)
    }
}
