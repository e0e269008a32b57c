//! The last lines of containers' logs, kept because a pod may be gone when they are wanted.

use std::collections::{HashMap, HashSet, VecDeque};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use crate::cluster::backoff::Backoff;
use crate::cluster::client::Client;
use crate::k8s::object::ObjectId;
use crate::kubectl::{LOG_LINES, LogRange};
use crate::text::indented;

const MAX_LINE_LENGTH: usize = 400;
const MAX_STREAMS: usize = 8;
/// The kubelet sends this in place of the log of a container that it has removed.
const REMOVED: &str = "unable to retrieve container logs";

/// A pod, and the name of one of its containers.
pub type ContainerId = (ObjectId, String);

#[derive(Default)]
pub struct Logs {
    kept: Mutex<HashMap<ContainerId, String>>,
    /// These come second, as a stream may be of a later run that was cut short.
    streamed: Mutex<HashMap<ContainerId, String>>,
}

impl Logs {
    /// The lines under a heading, or a sentence that says why there are none.
    pub fn show(&self, client: &Client, source: &ContainerId, range: LogRange) -> String {
        let (pod, container) = source;
        let read = client.logs(pod, container, range).map_err(|error| error.text).and_then(|log| {
            if log.starts_with(REMOVED) { Err("the kubelet has removed it".into()) } else { Ok(log) }
        });
        let (mut kept, streamed) = (self.kept.lock(), self.streamed.lock());
        if let Some(log) = read.as_ref().ok().filter(|log| !log.trim().is_empty()) {
            kept.insert(source.clone(), log.clone());
        }
        let title = format!("log of {container} in {}", pod.name);
        match (kept.get(source).or(streamed.get(source)), read) {
            (Some(log), _) => format!("{title}:\n{}", indented(&printable(&client.events.secrets.mask(log)))),
            (None, Ok(_)) => format!("the {title} is empty"),
            (None, Err(error)) => format!("cannot read the {title}: {}", error.trim()),
        }
    }

    /// Follows a log. Keeps the last lines as they come, until the container ends or the client is cancelled.
    fn follow(&self, client: &Client, source: &ContainerId) {
        let mut tail = VecDeque::new();
        // If this fails, `show` meets the same error and reports it.
        let _ = client.follow_log(&source.0, &source.1, |line| {
            tail.push_back(line.to_owned());
            tail.drain(..tail.len().saturating_sub(LOG_LINES));
            self.streamed.lock().insert(source.clone(), tail.make_contiguous().join("\n"));
        });
    }
}

/// The logs that a wait follows. Dropping it cancels its client, which ends them.
pub struct Streams<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    client: &'scope Client<'scope>,
    logs: &'scope Logs,
    runs: HashSet<(ContainerId, i64)>,
    threads: Vec<ScopedJoinHandle<'scope, ()>>,
}

impl<'scope, 'env> Streams<'scope, 'env> {
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        client: &'scope Client<'scope>,
        logs: &'scope Logs,
    ) -> Self {
        Self { scope, client, logs, runs: HashSet::new(), threads: Vec::new() }
    }

    /// `run` is a container and its restart count. Each run is followed once.
    pub fn follow(&mut self, run: (ContainerId, i64)) {
        self.threads.retain(|thread| !thread.is_finished());
        if self.threads.len() < MAX_STREAMS && self.runs.insert(run.clone()) {
            let (client, logs) = (self.client, self.logs);
            self.threads.push(self.scope.spawn(move || logs.follow(client, &run.0)));
        }
    }

    /// The last lines of a Job that has failed may still be on their way.
    pub fn await_last_lines(&self) {
        let mut backoff = Backoff::new(Duration::from_secs(1), &self.client.cancel);
        let is_open = || !self.threads.iter().all(ScopedJoinHandle::is_finished);
        while is_open() && backoff.sleep_before_retry().unwrap_or(false) {}
    }
}

impl Drop for Streams<'_, '_> {
    fn drop(&mut self) {
        self.client.cancel.raise();
    }
}

/// A container's escape codes and endless lines must not take over the terminal.
fn printable(log: &str) -> String {
    let plain = anstream::adapter::strip_str(log).to_string().replace('\r', "");
    let lines: Vec<String> = plain.lines().map(|line| line.chars().take(MAX_LINE_LENGTH).collect()).collect();
    lines.join("\n")
}
