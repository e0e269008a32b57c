//! Doing: one run of a plan, from the first render to the last prune.

use std::thread;

use anyhow::Result;

use self::cluster::connection::Connection;
use self::cluster::contact;
use self::cluster::discovery::Discovery;
use self::cluster::writer::Writer;
use self::context::RunContext;
use self::events::{Events, Sink};
use self::inventory::Inventories;
use crate::model::check::CheckKind;
use crate::model::command::Command;
use crate::model::error::OnceResult;
use crate::model::format::text;
use crate::model::input::Inputs;
use crate::model::options::RunOptions;
use crate::model::report::Report;
use crate::model::step::Step;
use crate::plan::summary::Summaries;
use crate::tool::cancel::Cancel;
use crate::tool::pool::Pool;

// The phases. None imports another.
mod action;
mod apply;
mod check;
mod lock;
mod prune;
mod render;

// What runs the phases.
pub mod planning;
mod scheduler;
mod step;
mod teardown;
pub mod watch;

// What the phases share.
mod allowed_contexts;
mod backoff;
mod bindings;
mod cascade;
mod cluster;
mod context;
mod events;
mod inventory;
mod origin;
mod record;
mod report;
mod shell;
mod snapshot;

/// The two ways to stop a run. `wind_down` is a child of `cancel`.
struct Stop {
    cancel: Cancel,
    wind_down: Cancel,
}

impl Stop {
    fn under(parent: &Cancel) -> Self {
        let cancel = parent.child();
        Self { wind_down: cancel.child(), cancel }
    }
}

pub fn converge(command: Command, options: &RunOptions, cancel: &Cancel, sink: Sink) -> Report {
    let events = Events::new(command, sink);
    let run = || -> Result<()> {
        let steps = planning::steps(command, options, &mut Inputs::new(), cancel)?;
        let (selected, connection) = (vec![true; steps.len()], Connection::new(options)?);
        run_steps(
            (command, options),
            &steps,
            &selected,
            &connection,
            &mut vec![None; steps.len()],
            &Stop::under(cancel),
            &events,
        );
        Ok(())
    };
    if let Err(error) = run() {
        events.fail(None, &error);
    }
    events.finish(cancel)
}

/// Tells for each step whether it ran and succeeded. A watch brings the `summaries` of the steps that it leaves out.
fn run_steps<'a>(
    (command, options): (Command, &'a RunOptions),
    steps: &'a [Step],
    selected: &'a [bool],
    connection: &'a Connection,
    summaries: &mut Summaries,
    stop: &Stop,
    events: &'a Events<'a>,
) -> Vec<bool> {
    for input in steps.iter().flat_map(|step| &step.inputs) {
        for name in text::shown(input.path()).split('/') {
            events.secrets.learn_name(name);
        }
    }
    let run = RunContext {
        command,
        options,
        steps,
        selected,
        events,
        cancel: stop.cancel.clone(),
        wind_down: stop.wind_down.clone(),
        connection,
        cluster: OnceResult::default(),
        jobs: Pool::new(options.jobs),
        discovery: Discovery::default(),
        inventories: Inventories::default(),
        writer: Writer::for_command(command),
    };
    let outcome = connection.proxy.with_login_output(
        |line| events.login_output(line),
        || lock::while_renewing(&run, || run_phases(&run, summaries)),
    );
    if events.has_failed() || outcome.is_err() {
        // The next run of a watch asks again whether the cluster is there.
        *connection.known.lock() = None;
        if let Some(client) = run.connected_client() {
            contact::warn_of_version_skew(&client);
        }
    }
    outcome.unwrap_or_else(|error| {
        if !stop.wind_down.is_raised() {
            events.fail(None, &error);
        }
        vec![false; steps.len()]
    })
}

fn run_phases(run: &RunContext, summaries: &mut Summaries) -> Result<Vec<bool>> {
    for warning in run.selected_steps().flat_map(|(_, step)| &step.warnings) {
        run.events.warn(warning);
    }
    refuse_other_context_early(run)?;
    let connects_early = can_connect_early(run);
    let renders = thread::scope(|scope| {
        if connects_early {
            // The run keeps the result, good or bad.
            scope.spawn(|| run.client());
        }
        render::render_in_advance(run, summaries)
    })?;
    let skipped = || teardown::render_skipped_dependencies(run);
    if run.command.is_delete() {
        return teardown::run(run, renders, summaries).map(|()| vec![true; run.steps.len()]);
    }
    if connects_early && !matches!(run.command, Command::Check(_)) {
        lock::open_inventories(run, &run.client()?, summaries)?;
    }
    let (succeeded, changes) = scheduler::run(run, renders, summaries);
    run.events.flush();
    run.cancel.check()?;
    render::unmatched::warn_of_namespace(run, summaries);
    match run.command {
        Command::Apply { .. } | Command::Preview { .. } => {
            prune::after_steps(run, summaries, &succeeded, &changes, &skipped)?
        }
        Command::Lint { prune: true } => {
            run.events.note("what would be pruned depends on the cluster; use --dry-run=server")
        }
        _ => {}
    }
    Ok(succeeded)
}

/// Before any command runs. With no context yet, an action may bring one, which the first contact checks.
fn refuse_other_context_early(run: &RunContext) -> Result<()> {
    if run.command.is_lint() || run.steps.iter().all(|step| step.contexts.is_empty()) {
        return Ok(());
    }
    let current = || run.connection.kubectl.context(None, &run.cancel).ok().map(|context| context.name);
    run.options.context.clone().or_else(current).map_or(Ok(()), |name| run.refuse_other_context(&name))
}

/// An action may create the cluster or switch the context, so a plan with one connects later.
fn can_connect_early(run: &RunContext) -> bool {
    let needs_cluster = |step: &Step| {
        step.has_source() || step.checks.iter().any(|c| !matches!(c.item.kind, CheckKind::Exec { .. }))
    };
    !run.command.is_lint()
        && run.selected_steps().any(|(_, step)| needs_cluster(step))
        && !run.selected_steps().any(|(_, step)| run.runs_actions(step))
}
