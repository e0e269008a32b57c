//! A step's `before` actions.

use std::time::Instant;

use anyhow::{Context, Result, bail};

use crate::approval::changes::Approval;
use crate::check::definition::Action;
use crate::context::StepContext;
use crate::report::{ActionReport, Event};
use crate::shell::Environment;
use crate::steps::step::Declared;
use crate::sys::process::ExitStatus;
use crate::text::{duration, shown};

pub fn run_all(ctx: StepContext) -> Result<()> {
    let total = ctx.step.actions.len();
    for (declared, number) in ctx.step.actions.iter().zip(1..) {
        let description = declared.item.description.clone();
        ctx.emit(Event::ActionStarted { number, total, description: description.clone() });
        ctx.progress(format!("before {number}/{total} {description}"));
        let began = Instant::now();
        let mut state = ActionState::default();
        let result = run_one(ctx, declared, &mut state);
        ctx.emit(Event::Action(ActionReport {
            description: description.clone(),
            ran: state.ran.map(Into::into),
            is_difference: state.has_work && ctx.run.command.is_diff(),
            ok: result.is_ok(),
            seconds: duration::seconds(began.elapsed()),
            error: result.as_ref().err().map(|error| format!("{error:#}")),
        }));
        let file = shown(&declared.file);
        result.with_context(|| {
            format!("{}: action {number}/{total} {description:?} of {file} failed", ctx.step.name())
        })?;
    }
    Ok(())
}

/// How far an action got, also if it then failed.
#[derive(Default)]
struct ActionState {
    /// The `unless` command exited non-zero, so the action has work to do.
    has_work: bool,
    /// The name of the field that was run.
    ran: Option<&'static str>,
}

fn run_one(ctx: StepContext, declared: &Declared<Action>, state: &mut ActionState) -> Result<()> {
    let StepContext { run, step, .. } = ctx;
    let Action { command, unless, preview, timeout, description } = &declared.item;
    let read_only = || Environment::new(run.cluster, None, &declared.placement);
    let dir = declared.file.parent().unwrap_or(&ctx.step.dir);
    if let Some(unless) = unless {
        let environment = read_only()?;
        match environment
            .test(unless, *timeout)
            .dir(dir)
            .stream(&run.cancel, |line| tracing::debug!("{}", run.events.secrets.mask(line)))?
        {
            ExitStatus::Exited(0) => return Ok(()),
            ExitStatus::Exited(_) => state.has_work = true,
            // No answer is not a "no": the command may be costly to repeat.
            other => bail!("its `unless` command did not finish: {other}"),
        }
    }
    match run.approval {
        Approval::Proposing(changes) => {
            changes.lock().add_action(step.index, &declared.item);
            if preview.is_some() {
                run.events.note(format!("a real run would run the action {description:?}"));
            }
        }
        Approval::Given(approved) if !approved.allows_action(step.index, &declared.item) => {
            bail!("it was not approved, as it had no work to do in the preview")
        }
        _ => {}
    }
    let (field, command, environment) = match preview {
        _ if !run.command.is_preview() => {
            ("command", command, Environment::for_action(run.cluster, &declared.placement)?)
        }
        Some(preview) => ("preview", preview, read_only()?),
        None => {
            run.events.note(format!("a real run would run the action {description:?}, which has no preview"));
            return Ok(());
        }
    };
    state.ran = Some(field);
    let status = environment
        .script(command, *timeout)
        .dir(dir)
        .stream(&run.cancel, |line| run.events.emit_output(step.index, line));
    // A command that fails may have made a cluster already, and the copy has the only credentials for it.
    if field == "command" {
        environment.finish()?;
    }
    match status? {
        ExitStatus::Exited(0) => Ok(()),
        status => bail!("{status}"),
    }
}
