//! Hears from the file system when an input may have changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use crate::model::input::Inputs;
use crate::sys::cancel::TICK;

/// Saves that follow each other within this time are one change.
const QUIET: Duration = Duration::from_millis(50);
const MAX_BURST: Duration = Duration::from_secs(2);
/// For the file systems that send no notifications, such as a container's shared folders.
const POLL: Duration = Duration::from_secs(2);

/// Notifications for the inputs. They only say when to compare contents.
pub struct Files {
    pub inputs: Inputs,
    watcher: RecommendedWatcher,
    watched: BTreeMap<PathBuf, RecursiveMode>,
    notifications: Receiver<()>,
    last_poll: Instant,
}

impl Files {
    pub fn new() -> Result<Self> {
        let (sender, notifications) = mpsc::channel();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            // Our own reading must not wake us.
            if !event.is_ok_and(|event| event.kind.is_access()) {
                let _ = sender.send(());
            }
        });
        let watcher = watcher.context("cannot watch files")?;
        Ok(Self {
            inputs: Inputs::new(),
            watcher,
            watched: BTreeMap::new(),
            notifications,
            last_poll: Instant::now(),
        })
    }

    /// Watches directories and not files, since editors save by renaming a new file into place.
    pub fn follow(&mut self, inputs: Inputs) {
        for dir in std::mem::take(&mut self.watched).keys() {
            let _ = self.watcher.unwatch(dir);
        }
        for input in &inputs {
            let path = input.path();
            let real = path.canonicalize().unwrap_or_else(|_| path.into());
            for dir in
                [path, &real].into_iter().filter_map(|path| path.ancestors().find(|dir: &&Path| dir.is_dir()))
            {
                let mode = self.watched.entry(dir.into()).or_insert(RecursiveMode::NonRecursive);
                if input.is_recursive() && dir == real {
                    *mode = RecursiveMode::Recursive;
                }
            }
        }
        for (dir, mode) in &self.watched {
            // The poll covers a directory that cannot be watched.
            let _ = self.watcher.watch(dir, *mode);
        }
        self.inputs = inputs;
    }

    /// Waits a moment for a notification, and tells whether it is time to compare contents.
    pub fn may_have_changed(&mut self) -> bool {
        let is_notified = self.notifications.recv_timeout(TICK).is_ok();
        while self.notifications.try_recv().is_ok() {}
        let is_due = is_notified || self.last_poll.elapsed() > POLL;
        if is_due {
            self.last_poll = Instant::now();
        }
        is_due
    }

    pub fn debounce(&self) {
        let began = Instant::now();
        while self.notifications.recv_timeout(QUIET).is_ok() && began.elapsed() < MAX_BURST {}
    }
}
