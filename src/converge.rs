//! What each command does with the steps of a plan, from the first render to the last prune or delete.

use anyhow::Result;

use crate::approval::changes::ChangeSet;
use crate::check::definition::CheckKind;
use crate::cluster::connection::Connection;
use crate::cluster::contact::Cluster;
use crate::cluster::writer::Writer;
use crate::command::{Action, Checks, Command, Removal, View};
use crate::context::{Ending, RunContext, StepResult};
use crate::events::Events;
use crate::inventory::{history, lock};
use crate::preview::lint;
use crate::prune;
use crate::render::renderer::Renderer;
use crate::render::summary::Summaries;
use crate::render::{self, Render};
use crate::run_options::RunOptions;
use crate::runner::{scheduler, step};
use crate::steps::step::Step;
use crate::sys::cancel::Cancel;
use crate::sys::files;

pub struct Request<'a> {
    pub command: Command,
    pub options: &'a RunOptions,
    /// The run may make these changes, and no others.
    pub approved: Option<&'a ChangeSet>,
    pub steps: &'a [Step],
    /// A watch leaves out the steps whose inputs are as they were.
    pub selected: &'a [bool],
    pub connection: &'a Connection,
}

/// The two ways to stop a run. `wind_down` is a child of `cancel`.
pub struct Stop {
    pub cancel: Cancel,
    pub wind_down: Cancel,
}

impl Stop {
    pub fn under(parent: &Cancel) -> Self {
        let cancel = parent.child();
        Self { wind_down: cancel.child(), cancel }
    }
}

/// Carries out the command. Each command starts from a run that can only read, and gives it what else it needs.
fn dispatch(
    command: Command,
    mut run: RunContext,
    summaries: &mut Summaries,
    results: &mut [StepResult],
) -> Result<()> {
    match command {
        Command::History => history::report(&run),
        Command::PrintObjects => {
            run.cluster.refuse_other_context_early()?;
            render::print::print_objects(&run, render_all(&run, summaries)?, summaries)
        }
        Command::Lint { prune } => {
            (run.renderer.is_offline, run.view) = (true, Some(View::Lines));
            scheduler::run(&run, render_all(&run, summaries)?, summaries, results, |ctx, rendered, _| {
                lint::list(ctx.run.events, ctx.step, ctx.run.options, rendered.objects);
                Ok(())
            })?;
            prune.then(|| {
                run.events.note("what would be pruned depends on the cluster; use --dry-run=server")
            });
            Ok(())
        }
        Command::Check(checks) => {
            (run.checks, run.only_checks) = (checks, true);
            let renders = connect_early(&run, || render_all(&run, summaries))?;
            scheduler::run(&run, renders, summaries, results, |ctx, rendered, _| {
                step::check_only(ctx, rendered.objects)
            })
        }
        Command::Converge { removal, action, checks } => {
            (run.removal, run.renderer.removal, run.checks) = (removal, removal, checks);
            match action {
                Action::Show(view) => run.view = Some(view),
                Action::Apply => run.writer = Some(Writer::new()),
            }
            lock::while_renewing(&run, || {
                let ended = connect_early(&run, || converge_steps(&run, summaries, results));
                history::record(&run, results, ended.is_ok());
                ended
            })
        }
    }
}

/// Makes the cluster match the steps, in the order of their dependencies, or shows what that would do.
fn converge_steps(run: &RunContext, summaries: &mut Summaries, results: &mut [StepResult]) -> Result<()> {
    let renders = render_all(run, summaries)?;
    let converge = || {
        if run.removal.is_delete() {
            run.cluster.await_answer()?;
            return prune::delete::delete(run, renders, summaries, results);
        }
        if can_connect_early(run) {
            lock::open_inventories(run, &run.cluster.client()?, summaries)?;
        }
        scheduler::run(run, renders, summaries, results, step::converge)?;
        prune::after_steps(run, summaries, results)
    };
    let ended = converge();
    // A first contact that has failed is the cause of any other error.
    run.cluster.await_answer().and(ended)
}

/// Gives the result of each step. A watch brings the `summaries` of the steps that it leaves out.
pub fn converge<'a>(
    request: &Request<'a>,
    summaries: &mut Summaries,
    stop: &Stop,
    events: &'a Events<'a>,
) -> Vec<StepResult> {
    let Request { command, options, approved, steps, selected, connection } = *request;
    steps.iter().for_each(|step| files::learn_names(&step.inputs, &events.secrets));
    let cluster = &Cluster::new(connection, options, events, steps, &stop.cancel);
    let run = RunContext {
        cluster,
        renderer: Renderer::new(cluster),
        options,
        steps,
        selected,
        events,
        cancel: stop.cancel.clone(),
        wind_down: stop.wind_down.clone(),
        approved,
        removal: Removal::None,
        view: None,
        checks: Checks::NONE,
        only_checks: false,
        writer: None,
        valid_shapes: Default::default(),
        inventories: Default::default(),
        checkouts: Default::default(),
        announced: steps.iter().map(|_| Default::default()).collect(),
    };
    let mut results = Vec::from_iter(steps.iter().map(|_| StepResult::default()));
    let work = || dispatch(command, run, summaries, &mut results);
    let ended = connection.proxy.with_login_output(|line| events.note_on_connection(line), work);
    if ended.is_err() || results.iter().any(|result| result.ending == Ending::Failed) {
        // The next run of a watch asks again whether the cluster is there.
        *connection.known.lock() = None;
        cluster.warn_of_version_skew();
    }
    if let Err(error) = ended {
        results.iter_mut().for_each(|result| result.ending = Ending::Unfinished);
        if !stop.wind_down.is_raised() {
            events.fail(None, &error);
        }
    }
    results
}

/// Renders what can be rendered before the first step starts.
fn render_all(run: &RunContext, summaries: &mut Summaries) -> Result<Vec<Render>> {
    let renders = render::render_in_advance(run, summaries)?;
    render::namespace_flag::refuse_unused(run, summaries)?;
    Ok(renders)
}

/// Does `work`, and meanwhile makes the first contact if the plan allows that.
fn connect_early<T>(run: &RunContext, work: impl FnOnce() -> Result<T>) -> Result<T> {
    run.cluster.refuse_other_context_early()?;
    if can_connect_early(run) { run.cluster.connect_during(work) } else { work() }
}

/// An action may create the cluster or switch the context, so a plan with one connects later.
fn can_connect_early(run: &RunContext) -> bool {
    let needs_cluster = |step: &Step| {
        step.has_source() || step.checks.iter().any(|c| !matches!(c.item.kind, CheckKind::Exec { .. }))
    };
    run.selected_steps().any(|(_, step)| needs_cluster(step))
        && !run.selected_steps().any(|(_, step)| run.runs_actions(step))
}
