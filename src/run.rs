//! A run from its flags to its report. One that needs approval goes over its steps twice: as a diff, and then for real.

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use crate::approval::changes::ChangeSet;
use crate::cluster::connection::Connection;
use crate::command::Action;
use crate::command::Command;
use crate::command::View;
use crate::converge::{self, Request, Stop};
use crate::events::{Events, Sink};
use crate::report::{Event, Report};
use crate::run_options::RunOptions;
use crate::steps::input::Inputs;
use crate::steps::planning;
use crate::steps::step::Step;
use crate::sys::cancel::Cancel;
use crate::text;

/// The person whom `--confirm` asks.
pub struct Reviewer<'a> {
    /// Gets the events of the diff.
    pub show: Sink<'a>,
    pub ask: &'a dyn Fn(&str) -> Result<bool>,
}

pub fn run(
    command: Command,
    options: &RunOptions,
    cancel: &Cancel,
    sink: Sink,
    reviewer: Option<Reviewer>,
) -> Report {
    let plan = || -> Result<_> {
        let steps = planning::steps(command, options, &mut Inputs::new(), cancel)?;
        Ok(Passes { steps, connection: Connection::new(options)?, cancel, sink })
    };
    match (plan(), command) {
        (Err(error), _) => {
            let events = Events::new(command, sink);
            events.fail(None, &error);
            events.finish(cancel)
        }
        (Ok(passes), Command::Converge { removal, checks, .. })
            if reviewer.is_some() || options.expected_digest.is_some() =>
        {
            let diff = Command::Converge { removal, action: Action::Show(View::Diff), checks };
            passes.run_if_approved([diff, command], options, reviewer)
        }
        (Ok(passes), _) => passes.run(command, options, None, sink).0,
    }
}

/// What the passes over the steps share.
struct Passes<'a> {
    steps: Vec<Step>,
    connection: Connection,
    cancel: &'a Cancel,
    /// The user's own.
    sink: Sink<'a>,
}

impl Passes<'_> {
    /// Goes over the steps once, and also gives what a diff puts up for approval.
    fn run(
        &self,
        command: Command,
        options: &RunOptions,
        approved: Option<&ChangeSet>,
        sink: Sink,
    ) -> (Report, ChangeSet) {
        let Self { steps, connection, cancel, .. } = self;
        let (mut events, selected) = (Events::new(command, sink), vec![true; steps.len()]);
        events.direct_sink = self.sink;
        let request = Request { command, options, approved, steps, selected: &selected, connection };
        let results =
            converge::converge(&request, &mut vec![None; steps.len()], &Stop::under(cancel), &events);
        let mut report = events.finish(cancel);
        let mut changes = ChangeSet::default();
        results.into_iter().for_each(|result| changes.extend(result.proposal));
        if report.ok && matches!(command, Command::Converge { action: Action::Show(View::Diff), .. }) {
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

    /// Shows the diff, and applies it if it is approved. If the changes are not approved, the report is that of their
    /// diff.
    fn run_if_approved(
        &self,
        [diff, apply]: [Command; 2],
        options: &RunOptions,
        reviewer: Option<Reviewer>,
    ) -> Report {
        let sink = self.sink;
        // `--expect` shows its diff only if that is not the expected one.
        let held_back = Mutex::new(Vec::new());
        let hold_back = |event: &Event| match event {
            Event::Progress { .. } => sink(event),
            _ => held_back.lock().push(event.clone()),
        };
        let (mut preview, changes) =
            self.run(diff, options, None, reviewer.as_ref().map_or(&hold_back, |it| it.show));
        let refusal =
            preview.ok.then(|| approve(&preview, &changes, options, reviewer)).and_then(Result::err);
        if preview.ok && refusal.is_none() {
            // Another window may have switched the current context while the question was open.
            let context = Some(preview.context).filter(|name| !name.is_empty()).or(options.context.clone());
            return self.run(apply, &RunOptions { context, ..options.clone() }, Some(&changes), sink).0;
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
