//! Runs each step on a thread of its own, as soon as the `Schedule` allows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::Result;

use super::step::{self, Work};
use crate::context::{RunContext, StepChanges, StepResult};
use crate::render::summary::{RenderSummary, Summaries};
use crate::render::{self, Render, Rendered};
use crate::steps::resources::StepResources;
use crate::steps::schedule::{Schedule, ScheduledStep, StepState};

enum Message {
    /// The step's actions have ended and its objects are known.
    Rendered(usize, Box<StepResources>, Option<Arc<RenderSummary>>),
    Ended(usize, Box<StepResult>),
}

/// Reports the end of a step's thread even if it panics, as a library user's closure may.
struct EndGuard {
    sender: Sender<Message>,
    index: usize,
    result: StepResult,
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        let _ = self.sender.send(Message::Ended(self.index, std::mem::take(&mut self.result).into()));
    }
}

/// Fills in the `results` of the steps that run. Late renders are added to `summaries`.
pub fn run(
    run: &RunContext,
    renders: Vec<Render>,
    summaries: &mut Summaries,
    results: &mut [StepResult],
    work: Work,
) -> Result<()> {
    let mut changes = StepChanges::default();
    let mut schedule = new_schedule(run, &renders);
    let mut renders: HashMap<_, _> = renders.into_iter().enumerate().collect();
    let default_namespace = || run.cluster.pinned_context().map(|context| context.namespace.as_str());
    let (sender, messages) = mpsc::channel();
    thread::scope(|scope| {
        loop {
            while !run.wind_down.is_raised()
                && let Some(index) = schedule.next(default_namespace())
                && let Some(render) = renders.remove(&index)
            {
                schedule.steps[index].state = StepState::Running;
                let guard = EndGuard { sender: sender.clone(), index, result: StepResult::default() };
                let (summaries, earlier) = (summaries.to_vec(), changes.clone());
                scope.spawn(move || run_step(run, render, summaries, &earlier, guard, work));
            }
            if schedule.count(StepState::Running) == 0 {
                break;
            }
            match messages.recv() {
                Ok(Message::Rendered(index, resources, summary)) => {
                    schedule.steps[index].resources = Some(*resources);
                    summaries[index] = summary;
                }
                Ok(Message::Ended(index, result)) => {
                    schedule.steps[index].state =
                        if result.has_succeeded() { StepState::Succeeded } else { StepState::Failed };
                    schedule.stops_on_failure |=
                        run.cluster.connected_client().is_some_and(|client| client.has_lost_cluster());
                    changes.extend(result.changes.clone());
                    results[index] = *result;
                }
                Err(_) => break,
            }
        }
    });
    run.events.flush();
    let has_objects =
        schedule.steps.iter().flat_map(|step| &step.resources).any(|resources| !resources.is_empty());
    if !has_objects && results.iter().all(StepResult::has_succeeded) {
        render::refuse_unmatched_selector(run)?;
    }
    Ok(run.cancel.check()?)
}

fn new_schedule<'a>(run: &RunContext<'a>, renders: &[Render]) -> Schedule<'a> {
    let mut steps = Vec::new();
    for (index, (step, render)) in run.steps.iter().zip(renders).enumerate() {
        let resources = match render {
            Render::Done(rendered, _) => {
                Some(StepResources::of(&rendered.objects, step.inventory_namespace()))
            }
            Render::Failed(_) => Some(StepResources::default()),
            Render::Later => None,
        };
        let state = if run.selected[index] { StepState::Waiting } else { StepState::Skipped };
        if state == StepState::Skipped {
            run.events.finish_step(index);
        }
        steps.push(ScheduledStep { state, depends_on: &step.depends_on, resources });
    }
    Schedule { steps, jobs: run.options.jobs, stops_on_failure: run.view.is_none() }
}

fn run_step(
    run: &RunContext,
    render: Render,
    summaries: Vec<Option<Arc<RenderSummary>>>,
    earlier: &StepChanges,
    mut guard: EndGuard,
    work: Work,
) {
    let index = guard.index;
    let on_render = |rendered: &Rendered| {
        let resources = StepResources::of(&rendered.objects, run.steps[index].inventory_namespace());
        let _ = guard.sender.send(Message::Rendered(index, resources.into(), rendered.summary.clone()));
    };
    guard.result = step::run(run, index, render, summaries, earlier, on_render, work);
}
