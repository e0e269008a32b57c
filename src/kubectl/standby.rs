//! The kubectl that an edit most likely needs, started while kustomize still renders. It reaches no server
//! before it has read an object, so one that is not used has no effect.

use parking_lot::Mutex;

use crate::sys::cancel::Cancel;
use crate::sys::process::Process;
use crate::sys::process::standby::Standby;

/// A run starts at most one, as soon as it both wants one and knows its context.
#[derive(Default)]
pub struct StandbySlot(Mutex<State>);

#[derive(Default)]
struct State {
    is_wanted: bool,
    unstarted: Option<Process>,
    started: Option<Standby>,
}

impl StandbySlot {
    pub fn want(&self, cancel: &Cancel) {
        self.update(cancel, |state| state.is_wanted = true);
    }

    pub(super) fn offer(&self, process: Process, cancel: &Cancel) {
        self.update(cancel, |state| state.unstarted = Some(process));
    }

    pub(super) fn take(&self) -> Option<Standby> {
        self.0.lock().started.take_if(|standby| standby.is_waiting())
    }

    pub fn end(&self) {
        let _ended_outside_the_lock = std::mem::take(&mut *self.0.lock());
    }

    fn update(&self, cancel: &Cancel, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        if state.is_wanted
            && let Some(process) = state.unstarted.take()
        {
            state.started = Standby::start(process, cancel).ok();
        }
    }
}
