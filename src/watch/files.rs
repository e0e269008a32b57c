//! Hears when an input may have changed, and tells the user's saves from what the run's own actions write.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use crate::report::Event;
use crate::steps::input::{Input, Inputs};
use crate::steps::step::Step;
use crate::sys::cancel::TICK;
use crate::sys::files::{self, Snapshot};
use crate::text::shown;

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

pub struct Baseline {
    /// A file that differs from this was saved by the user.
    expected: Snapshot,
    /// What each step renders from. `None` after a save, which it may or may not have seen.
    by_step: Vec<Option<Snapshot>>,
    step: usize,
    pub is_acting: bool,
}

impl Baseline {
    pub fn new(expected: Snapshot, steps: &[Step]) -> Self {
        let by_step = steps.iter().map(|step| Some(expected.part(&step.inputs))).collect();
        Self { expected, by_step, step: 0, is_acting: false }
    }

    pub fn of_step(&self, index: usize) -> Option<&Snapshot> {
        self.by_step[index].as_ref()
    }

    pub fn is_outdated(&self) -> bool {
        self.expected.is_outdated()
    }

    /// Names the first input that has been saved, and counts the others.
    pub fn changed_files(&self) -> Option<String> {
        let now = self.expected.refreshed();
        let mut changed = now.0.iter().filter(|(input, digest)| self.expected.0.get(input) != Some(digest));
        // Of the files that a pattern matches, the newest is the likeliest.
        let input = changed.next()?.0;
        let paths = if matches!(input, Input::Glob(_)) { files::paths_of(input) } else { Default::default() };
        let newest = paths
            .into_iter()
            .filter(|path| path != input.path())
            .max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        let first = shown(&files::clean(newest.as_deref().unwrap_or(input.path())));
        Some(match changed.count() {
            0 => first,
            more => format!("{first} and {more} more"),
        })
    }

    /// Tells whether there has been a save, and forgets what the steps that it touches rendered from.
    pub fn notice_saves(&mut self) -> bool {
        if !self.is_outdated() {
            return false;
        }
        for used in &mut self.by_step {
            used.take_if(|used| used.is_outdated());
        }
        true
    }

    /// Whether an input changed during an action, too late for a step that reads it.
    pub fn has_unused_change(&self) -> bool {
        let mut used = self.by_step.iter().flatten().flat_map(|used| &used.0);
        used.any(|(input, digest)| self.expected.0.get(input) != Some(digest))
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Step { number, .. } => self.step = number - 1,
            Event::ActionStarted { .. } => self.is_acting = true,
            Event::Action(_) => {
                self.is_acting = false;
                self.expected = self.expected.refreshed();
                // This step and the later ones render from what the action wrote. Their settings
                // were read before it, though.
                for (input, digest) in
                    self.by_step[self.step..].iter_mut().flatten().flat_map(|used| &mut used.0)
                {
                    if !is_settings(input)
                        && let Some(now) = self.expected.0.get(input)
                    {
                        *digest = *now;
                    }
                }
            }
            _ => {}
        }
    }
}

fn is_settings(input: &Input) -> bool {
    match input {
        Input::File(path) => path.file_stem().is_some_and(|stem| stem == "yconverge"),
        Input::CuePackage(_) => true,
        Input::Tree(_) | Input::Glob(_) => false,
    }
}
