//! A whole run, from the first render to the last prune or delete.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use crate::approval::changes::ChangeSet;
use crate::check::definition::CheckKind;
use crate::cluster::connection::Connection;
use crate::cluster::contact::Cluster;
use crate::cluster::writer::Writer;
use crate::command::Command;
use crate::command::Removal;
use crate::command::View;
use crate::context::RunContext;
use crate::context::{Ending, StepResult};
use crate::error::OnceResult;
use crate::events::{Events, Sink};
use crate::hooks::annotations::Phase;
use crate::hooks::{due, markers};
use crate::inventory::store::Inventories;
use crate::inventory::{history, lock};
use crate::k8s::kinds;
use crate::k8s::object::SourceObject;
use crate::output::yaml;
use crate::preview::shape::ValidShapes;
use crate::render::renderer::Renderer;
use crate::render::summary::{RenderSummary, Summaries};
use crate::render::{self, Render};
use crate::report::{Event, Report};
use crate::run_options::RunOptions;
use crate::runner::{observe, scheduler};
use crate::steps::input::Inputs;
use crate::steps::planning;
use crate::steps::step::Step;
use crate::sys::cancel::Cancel;
use crate::sys::files;
use crate::sys::git::Checkouts;
use crate::{prune, text};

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

/// The person whom `--confirm` asks.
pub struct Reviewer<'a> {
    /// Gets the events of the diff.
    pub show: Sink<'a>,
    pub ask: &'a dyn Fn(&str) -> Result<bool>,
}

pub fn converge(
    command: Command,
    options: &RunOptions,
    cancel: &Cancel,
    sink: Sink,
    reviewer: Option<Reviewer>,
) -> Report {
    let plan = || -> Result<_> {
        let steps = planning::steps(command, options, &mut Inputs::new(), cancel)?;
        Ok(Plan { steps, connection: Connection::new(options)?, cancel, sink })
    };
    match plan() {
        Err(error) => {
            let events = Events::new(command, sink);
            events.fail(None, &error);
            events.finish(cancel)
        }
        Ok(plan) if reviewer.is_some() || options.expected_digest.is_some() => {
            plan.run_if_approved(command, options, reviewer)
        }
        Ok(plan) => plan.run((command, options, None), sink).0,
    }
}

/// A run that needs approval goes over these steps twice: as a diff, and then for real.
struct Plan<'a> {
    steps: Vec<Step>,
    connection: Connection,
    cancel: &'a Cancel,
    /// The user's own.
    sink: Sink<'a>,
}

impl Plan<'_> {
    /// Also gives what a diff puts up for approval.
    fn run(
        &self,
        (command, options, approved): (Command, &RunOptions, Option<&ChangeSet>),
        sink: Sink,
    ) -> (Report, ChangeSet) {
        let Self { steps, connection, cancel, .. } = self;
        let (mut events, selected) = (Events::new(command, sink), vec![true; steps.len()]);
        events.direct_sink = self.sink;
        let summaries = &mut vec![None; steps.len()];
        let results = run_steps(
            (command, options, approved),
            steps,
            &selected,
            connection,
            summaries,
            &Stop::under(cancel),
            &events,
        );
        let mut report = events.finish(cancel);
        let mut changes = ChangeSet::default();
        results.into_iter().for_each(|result| changes.extend(result.proposal));
        if report.ok && command.show() == Some(View::Diff) {
            // A plan of nothing but actions has not connected, and its commands still get a context.
            let current = || Some(connection.kubectl.context(options.context.as_deref(), cancel).ok()?.name);
            let context = if report.context.is_empty() {
                current().unwrap_or_default()
            } else {
                report.context.clone()
            };
            report.has_changes = changes.count() > 0;
            report.digest = Some(changes.digest(&context, &events.secrets));
        }
        (report, changes)
    }

    /// If the changes are not approved, the report is that of their diff.
    fn run_if_approved(&self, command: Command, options: &RunOptions, reviewer: Option<Reviewer>) -> Report {
        let sink = self.sink;
        // `--expect` shows its diff only if that is not the expected one.
        let held_back = Mutex::new(Vec::new());
        let hold_back = |event: &Event| match event {
            Event::Progress { .. } => sink(event),
            _ => held_back.lock().push(event.clone()),
        };
        let (mut preview, changes) =
            self.run((command.as_diff(), options, None), reviewer.as_ref().map_or(&hold_back, |it| it.show));
        let refusal =
            preview.ok.then(|| approve(&preview, &changes, options, reviewer)).and_then(Result::err);
        if preview.ok && refusal.is_none() {
            // Another window may have switched the current context while the question was open.
            let context = Some(preview.context).filter(|name| !name.is_empty()).or(options.context.clone());
            return self.run((command, &RunOptions { context, ..options.clone() }, Some(&changes)), sink).0;
        }
        let refusal = refusal.map(|error| format!("{error:#}"));
        held_back.into_inner().iter().chain(&refusal.clone().map(Event::Error)).for_each(sink);
        preview.errors.extend(refusal);
        Report { ok: false, ..preview }
    }
}

fn approve(
    preview: &Report,
    changes: &ChangeSet,
    options: &RunOptions,
    reviewer: Option<Reviewer>,
) -> Result<()> {
    if let Some(expected) = &options.expected_digest {
        ensure!(
            preview.digest.as_ref() == Some(expected) || expected.is_empty() && changes.count() == 0,
            "nothing was written, as the changes are not those of the digest {expected}; review them again, \
             with --diff in place of --expect and the same other flags"
        );
    }
    if let Some(reviewer) = reviewer.filter(|_| changes.count() > 0) {
        let place = if preview.context.is_empty() {
            String::new()
        } else {
            format!(" in the context {}", preview.context)
        };
        let question = format!("Make {}{place}?", text::count(changes.count(), "change"));
        ensure!((reviewer.ask)(&question)?, "nothing was written, as the changes were not confirmed");
    }
    Ok(())
}

/// A watch brings the `summaries` of the steps that it leaves out.
pub fn run_steps<'a>(
    (command, options, approved): (Command, &'a RunOptions, Option<&'a ChangeSet>),
    steps: &'a [Step],
    selected: &'a [bool],
    connection: &'a Connection,
    summaries: &mut Summaries,
    stop: &Stop,
    events: &'a Events<'a>,
) -> Vec<StepResult> {
    steps.iter().for_each(|step| files::learn_names(&step.inputs, &events.secrets));
    let cluster = &Cluster::new(connection, options, events, steps, &stop.cancel);
    // Actions take long and may change the kubeconfig, so a plan with one gets no early start.
    let expects_write =
        matches!(command, Command::Apply { .. }) && steps.iter().all(|step| step.actions.is_empty());
    let run = RunContext {
        cluster,
        renderer: Renderer {
            cluster,
            is_offline: command.is_lint(),
            removal: Removal::of(command),
            expects_write,
            helm_flags: OnceResult::default(),
        },
        command,
        options,
        removal: Removal::of(command),
        view: command.show(),
        approved,
        steps,
        selected,
        events,
        cancel: stop.cancel.clone(),
        wind_down: stop.wind_down.clone(),
        checks: match command {
            Command::Preview { checks, .. } => checks,
            _ => command.checks(),
        },
        valid_shapes: ValidShapes::default(),
        inventories: Inventories::default(),
        checkouts: Checkouts::default(),
        writer: Writer::for_command(command),
    };
    let mut results = Vec::from_iter(steps.iter().map(|_| StepResult::default()));
    let work = || {
        let outcome = run_phases(&run, summaries, &mut results);
        connection.kubectl.standby.end();
        history::record(&run, &results, outcome.is_ok());
        outcome
    };
    let outcome = connection
        .proxy
        .with_login_output(|line| events.note_on_connection(line), || lock::while_renewing(&run, work));
    if outcome.is_err() || results.iter().any(|result| result.ending == Ending::Failed) {
        // The next run of a watch asks again whether the cluster is there.
        *connection.known.lock() = None;
        cluster.warn_of_version_skew();
    }
    if let Err(error) = outcome {
        results.iter_mut().for_each(|result| result.ending = Ending::Unfinished);
        if !stop.wind_down.is_raised() {
            events.fail(None, &error);
        }
    }
    results
}

fn run_phases(run: &RunContext, summaries: &mut Summaries, results: &mut [StepResult]) -> Result<()> {
    refuse_other_context_early(run)?;
    if run.command == Command::History {
        return history::report(run);
    }
    let connects_early = can_connect_early(run);
    let renders = thread::scope(|scope| {
        if connects_early {
            // The run keeps the result, good or bad.
            scope.spawn(|| run.cluster.client());
        }
        render::render_in_advance(run, summaries)
    })?;
    render::namespace_flag::refuse_unused(run, summaries)?;
    let skipped = || render_skipped_dependencies(run);
    if run.command.is_delete() {
        return delete(run, renders, summaries, results);
    }
    if run.command == Command::PrintObjects {
        return print_objects(run, renders, summaries);
    }
    if connects_early && !matches!(run.command, Command::Check(_)) {
        lock::open_inventories(run, &run.cluster.client()?, summaries)?;
    }
    scheduler::run(run, renders, summaries, results)?;
    match run.command {
        Command::Apply { .. } | Command::Preview { .. } => {
            prune::after_steps(run, summaries, results, &skipped)?
        }
        Command::Lint { prune: true } => {
            run.events.note("what would be pruned depends on the cluster; use --dry-run=server")
        }
        _ => {}
    }
    Ok(())
}

/// Checks `contexts` before any command runs. If an action has yet to bring the context, the first contact checks it.
fn refuse_other_context_early(run: &RunContext) -> Result<()> {
    if run.command.is_lint() || run.steps.iter().all(|step| step.contexts.is_empty()) {
        return Ok(());
    }
    let current =
        || run.cluster.connection.kubectl.context(None, &run.cancel).ok().map(|context| context.name);
    run.options
        .context
        .clone()
        .or_else(current)
        .map_or(Ok(()), |name| run.cluster.refuse_other_context(&name))
}

/// An action may create the cluster or switch the context, so a plan with one connects later.
fn can_connect_early(run: &RunContext) -> bool {
    let needs_cluster = |step: &Step| {
        step.has_source() || step.checks.iter().any(|c| !matches!(c.item.kind, CheckKind::Exec { .. }))
    };
    !matches!(run.command, Command::Lint { .. } | Command::PrintObjects)
        && run.selected_steps().any(|(_, step)| needs_cluster(step))
        && !run.selected_steps().any(|(_, step)| run.runs_actions(step))
}

/// Every step is rendered first, as a later one may have a Secret whose value an earlier one repeats.
fn print_objects(run: &RunContext, renders: Vec<Render>, summaries: &mut Summaries) -> Result<()> {
    let mut objects = Vec::new();
    for (index, render) in renders.into_iter().enumerate() {
        objects.extend(render::finish(run, index, render, summaries, false, |_| ())?.objects);
    }
    for object in objects {
        let object = kinds::with_guessed_id(object, run.options.namespace.as_deref());
        let mut value = object.with_namespace(object.value.clone());
        run.events.secrets.mask_object(&mut value);
        let document = yaml::to_string(&value)?;
        run.events.emit_line(0, format!("---\n{}", document.strip_suffix('\n').unwrap_or(&document)));
    }
    Ok(())
}

pub fn delete(
    run: &RunContext,
    renders: Vec<Render>,
    summaries: &mut Summaries,
    results: &mut [StepResult],
) -> Result<()> {
    let client = run.cluster.client()?;
    let finish = |(index, render)| render::finish(run, index, render, summaries, false, |_| ());
    let renders: Vec<_> = renders.into_iter().enumerate().map(finish).collect::<Result<_>>()?;
    render::namespace_flag::refuse_unused(run, summaries)?;
    lock::open_inventories(run, &client, summaries)?;
    let (mut objects, mut pending) = (Vec::new(), Vec::new());
    for (index, (step, mut rendered)) in run.steps.iter().zip(renders).enumerate() {
        if rendered.basis.as_ref().is_some_and(|basis| basis.is_outdated(run, index)) {
            rendered = render::finish(run, index, Render::Later, summaries, false, |_| ())?;
        }
        let is_delete_hook = |it: &&SourceObject| {
            [Phase::Before, Phase::After].iter().any(|phase| due::runs_on_delete(&it.value, *phase))
        };
        for hook in rendered.unselected.iter().filter(is_delete_hook).filter(|_| step.is_target) {
            run.events.warn(format!(
                "{}: -l leaves out the delete hook {}, so it does not run",
                step.name(),
                hook.id.kubectl_name()
            ));
        }
        if step.is_target && run.writer.is_some() && run.options.selector().is_none() {
            let sources = Vec::from_iter(rendered.objects.iter().map(|object| &object.value));
            let charts = Vec::from_iter(rendered.charts.releases.iter().map(|release| release.name.as_str()));
            pending.extend(markers::find(&client, step, &sources, &charts)?);
        }
        objects.push(
            observe::resolve_without_reading(&client, rendered.objects)
                .into_iter()
                .map(|state| state.object)
                .collect(),
        );
    }
    run.events.flush();
    prune::delete_targets(run, &client, summaries, &objects, results, &|| render_skipped_dependencies(run))?;
    markers::delete(run.write_client(&client), &pending)
}

/// What `--skip-deps` leaves out is not written, but its objects must not be deleted either.
pub fn render_skipped_dependencies(run: &RunContext) -> Result<Vec<(Step, Result<Arc<RenderSummary>>)>> {
    let render = |step: Step| {
        let summary = render::now(&run.renderer, &step)
            .and_then(|rendered| rendered.summary.context("it was not rendered"));
        (step, summary)
    };
    Ok(planning::skipped_dependencies(run.command, run.options, &run.cancel)?
        .into_iter()
        .map(render)
        .collect())
}
