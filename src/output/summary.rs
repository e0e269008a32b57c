//! The line that ends every run.

use std::time::Duration;

use crate::model::command::Command;
use crate::model::report::{ObjectAction, Report};
use crate::model::text::count;

pub fn line(report: &Report, command: Command, elapsed: Duration) -> String {
    use ObjectAction::*;
    let mut parts = Vec::new();
    for action in [Created, Configured, Replaced, Unchanged, Skipped, Pruned, Deleted, Failed] {
        let word = if command.is_lint() { "routed" } else { action.word() };
        let number = report.objects().filter(|object| object.action == action).count();
        if number > 0 {
            parts.push(format!("{number} {word}"));
        }
    }
    let actions =
        report.steps.iter().flat_map(|step| &step.actions).filter(|action| action.ran.is_some()).count();
    if actions > 0 {
        parts.push(format!("{} run", count(actions, "action")));
    }
    for (ok, word) in [(true, "passed"), (false, "failed")] {
        let number = report.steps.iter().flat_map(|step| &step.checks).filter(|check| check.ok == ok).count();
        if number > 0 {
            parts.push(format!("{} {word}", count(number, "check")));
        }
    }
    if command.is_diff() {
        parts.push(count(report.differences(), "difference"));
    }
    if !report.ok {
        parts.push(count(report.errors.len(), "error"));
    }
    let outcome = if parts.is_empty() { "nothing to do".into() } else { parts.join(", ") };
    let suffix = if report.dry_run { " (dry run)" } else { "" };
    format!("{} in {:.1}s: {outcome}{suffix}", count(report.steps.len(), "step"), elapsed.as_secs_f64())
}
