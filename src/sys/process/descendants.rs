//! Ending a child together with everything that it started.
//!
//! A process group would be the usual way, but a child outside the terminal's foreground group
//! cannot prompt. So each child gets a marker in its environment, which even an orphan keeps.

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind};

use crate::sys::cancel::TICK;

/// Time to release a lock or save state before the kill.
const GRACE: Duration = Duration::from_secs(2);

/// The name of a variable that only one child and its descendants have. The name is what is
/// unique, so that the children of a nested run carry the outer run's marker too.
pub struct ChildMarker(pub String);

impl ChildMarker {
    pub fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        Self(format!("YCONVERGE_CHILD_{}_{now:X}_{count}", std::process::id()))
    }

    /// Ends `children`, every process with this marker, and the descendants of both.
    pub fn end_all(&self, children: &[u32]) {
        let mut family: HashSet<_> = children.iter().copied().map(Pid::from_u32).collect();
        let mut asked = HashSet::new();
        let began = Instant::now();
        // A process of another user, under sudo, cannot be ended: hence the second bound.
        while began.elapsed() < GRACE + GRACE / 2 {
            let Ok(mut system) = System::new() else { return };
            let environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, environment);
            self.extend(&mut family, &system);
            if family.is_empty() {
                return;
            }
            for process in family.iter().filter_map(|pid| system.process(*pid)) {
                if began.elapsed() > GRACE {
                    process.kill();
                } else if asked.insert(process.pid()) {
                    process.kill_with(Signal::Term);
                }
            }
            std::thread::sleep(TICK);
        }
    }

    fn extend(&self, family: &mut HashSet<Pid>, system: &System) {
        let entry = OsString::from(format!("{}=1", self.0));
        loop {
            let before = family.len();
            for (pid, process) in system.processes() {
                let is_child = process.parent().is_some_and(|parent| family.contains(&parent));
                if is_child || process.environ().contains(&entry) {
                    family.insert(*pid);
                }
            }
            if family.len() == before {
                break;
            }
        }
        family.retain(|pid| system.process(*pid).is_some_and(|p| p.status() != ProcessStatus::Zombie));
    }
}
