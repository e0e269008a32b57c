//! Runs steps side by side wherever that gives the same result as running them in plan order.

use std::sync::mpsc;

use super::render::{self, Render};
use super::{RunContext, step};
use crate::model::k8s::object::Object;
use crate::plan::steps::resources::StepResources;

enum Message {
    /// Its actions have ended and its objects are known.
    Rendered(usize, Box<StepResources>),
    Ended(usize, bool),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Running,
    Ended { succeeded: bool },
}

struct Scheduler<'a> {
    run: &'a RunContext<'a>,
    states: Vec<State>,
    /// `None` until the step is rendered. Such a step could need, or bring, anything.
    resources_by_step: Vec<Option<StepResources>>,
    has_failed: bool,
}

/// Tells for each step whether it ran and succeeded.
pub fn run(run: &RunContext, renders: Vec<Render>) -> Vec<bool> {
    let resources = |index: usize, objects: &[Object]| {
        StepResources::of(objects, run.steps[index].inventory.as_ref().map(|name| name.namespace.as_str()))
    };
    let known = |(index, render): (usize, &Render)| match render {
        Render::Done(rendered) => Some(resources(index, &rendered.objects)),
        Render::Failed(_) => Some(StepResources::default()),
        Render::Later => None,
    };
    let state = |selected: &bool| if *selected { State::Waiting } else { State::Ended { succeeded: false } };
    let mut board = Scheduler {
        run,
        states: run.selected.iter().map(state).collect(),
        resources_by_step: renders.iter().enumerate().map(known).collect(),
        has_failed: false,
    };
    (0..run.steps.len())
        .filter(|index| !run.selected[*index])
        .for_each(|index| run.events.finish_step(index));
    let mut renders: Vec<_> = renders.into_iter().map(Some).collect();
    let (sender, messages) = mpsc::channel();
    std::thread::scope(|scope| {
        loop {
            while let Some((index, render)) =
                board.next().and_then(|index| Some((index, renders[index].take()?)))
            {
                board.states[index] = State::Running;
                let sender = sender.clone();
                scope.spawn(move || {
                    let mut ending = Ending { sender, index, succeeded: false };
                    let on_render = |objects: &[Object]| {
                        _ = ending.sender.send(Message::Rendered(index, resources(index, objects).into()));
                    };
                    ending.succeeded = step::run(run, index, render, on_render);
                });
            }
            if !board.states.contains(&State::Running) {
                break;
            }
            match messages.recv() {
                Ok(Message::Rendered(index, resources)) => board.resources_by_step[index] = Some(*resources),
                Ok(Message::Ended(index, succeeded)) => {
                    board.states[index] = State::Ended { succeeded };
                    board.has_failed |= !succeeded;
                }
                Err(_) => break,
            }
        }
    });
    let succeeded: Vec<_> =
        board.states.iter().map(|state| *state == State::Ended { succeeded: true }).collect();
    let has_objects = board.resources_by_step.iter().flatten().any(|resources| !resources.is_empty());
    if !has_objects
        && !succeeded.contains(&false)
        && let Err(error) = render::refuse_idle_selector(run)
    {
        run.events.fail(Some(run.steps.len()), &error);
    }
    succeeded
}

/// Reports the end of a step's thread even if it panics, as a library's hook may.
struct Ending {
    sender: mpsc::Sender<Message>,
    index: usize,
    succeeded: bool,
}

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.sender.send(Message::Ended(self.index, self.succeeded));
    }
}

impl Scheduler<'_> {
    /// The earliest step that may start now.
    fn next(&self) -> Option<usize> {
        let options = &self.run.options;
        let running = self.states.iter().filter(|state| **state == State::Running).count();
        if running >= options.jobs
            || self.run.wind_down.is_raised()
            || self.has_failed && !options.intent.is_preview()
        {
            return None;
        }
        (0..self.states.len()).find(|index| self.states[*index] == State::Waiting && self.is_free(*index))
    }

    fn is_free(&self, index: usize) -> bool {
        let unfinished =
            || (0..index).filter(|earlier| !matches!(self.states[*earlier], State::Ended { .. }));
        let default = self.run.connection.pinned().map(|cluster| cluster.context.namespace.as_str());
        let is_apart =
            |earlier: usize| match (&self.resources_by_step[earlier], &self.resources_by_step[index]) {
                (Some(theirs), Some(ours)) => !ours.conflicts_with(theirs, default),
                _ => false,
            };
        !unfinished().any(|earlier| self.run.steps[index].depends_on.contains(&earlier))
            && unfinished().all(is_apart)
    }
}
