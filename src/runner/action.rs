//! A step's `before` actions.

use std::time::Instant;

use anyhow::{Context, Result, bail};

use crate::approval::changes::ChangeSet;
use crate::check::definition::Action;
use crate::cluster::contact::Cluster;
use crate::command::View;
use crate::report::{ActionReport, Event};
use crate::shell::Environment;
use crate::steps::step::{Declared, Step};
use crate::sys::process::ExitStatus;
use crate::text::{duration, shown};

pub struct Actions<'a> {
    pub cluster: &'a Cluster<'a>,
    pub step: &'a Step,
    /// With one, an action's `preview` runs in place of its `command`.
    pub view: Option<View>,
    pub approved: Option<&'a ChangeSet>,
}

/// How far an action got, also if it then failed.
#[derive(Default)]
struct ActionState {
    /// It has no `unless` command, or that has exited non-zero.
    has_work: bool,
    /// The name of the field that was run.
    ran: Option<&'static str>,
}

impl Actions<'_> {
    /// Runs the actions in order. `proposal` gets each action that has work to do.
    pub fn run(&self, proposal: &mut ChangeSet) -> Result<()> {
        let (step, events, total) = (self.step, self.cluster.events, self.step.actions.len());
        for (declared, number) in step.actions.iter().zip(1..) {
            let description = declared.item.description.clone();
            events.emit(step.index, Event::ActionStarted { number, total, description: description.clone() });
            events.progress(step, format!("before {number}/{total} {description}"));
            let (began, mut state) = (Instant::now(), ActionState::default());
            let result = self.run_one(declared, &mut state);
            if state.has_work {
                proposal.add_action(step.index, &declared.item);
            }
            let report = ActionReport {
                description: description.clone(),
                ran: state.ran.map(Into::into),
                is_difference: state.has_work
                    && declared.item.unless.is_some()
                    && self.view == Some(View::Diff),
                ok: result.is_ok(),
                seconds: duration::seconds(began.elapsed()),
                error: result.as_ref().err().map(|error| format!("{error:#}")),
            };
            events.emit(step.index, Event::Action(report));
            let file = shown(&declared.file);
            result.with_context(|| {
                format!("{}: action {number}/{total} {description:?} of {file} failed", step.name())
            })?;
        }
        Ok(())
    }

    fn run_one(&self, declared: &Declared<Action>, state: &mut ActionState) -> Result<()> {
        let Self { cluster: cluster @ Cluster { events, cancel, .. }, step, view, approved } = *self;
        let Action { command, unless, preview, timeout, description } = &declared.item;
        let read_only = || Environment::new(cluster, None, &declared.placement);
        let dir = declared.file.parent().unwrap_or(&step.dir);
        if let Some(unless) = unless {
            let environment = read_only()?;
            match environment
                .test(unless, *timeout)
                .dir(dir)
                .stream(cancel, |line| tracing::debug!("{}", events.secrets.mask(line)))?
            {
                ExitStatus::Exited(0) => return Ok(()),
                ExitStatus::Exited(_) => {}
                // No answer is not a "no": the command may be costly to repeat.
                other => bail!("its `unless` command did not finish: {other}"),
            }
        }
        state.has_work = true;
        if approved.is_some_and(|approved| !approved.allows_action(step.index, &declared.item)) {
            bail!("it was not approved, as it had no work to do in the preview");
        }
        let (field, command, environment) = match (view, preview) {
            (None, _) => ("command", command, Environment::for_action(cluster, &declared.placement)?),
            (Some(view), Some(preview)) => {
                if view == View::Diff {
                    events.note(format!("a real run would run the action {description:?}"));
                }
                ("preview", preview, read_only()?)
            }
            (Some(_), None) => {
                events.note(format!("a real run would run the action {description:?}, which has no preview"));
                return Ok(());
            }
        };
        state.ran = Some(field);
        let status = environment
            .script(command, *timeout)
            .dir(dir)
            .stream(cancel, |line| events.emit_output(step.index, line));
        // A command that fails may have made a cluster already, and the copy has the only credentials for it.
        if field == "command" {
            environment.finish()?;
        }
        match status? {
            ExitStatus::Exited(0) => Ok(()),
            status => bail!("{status}"),
        }
    }
}
