//! What ends a run: the tables of `--status` and `--history`, and the summary line.

use std::time::Duration;

use crate::report::{ObjectAction, Problem, Report};
use crate::text::count;

/// What the summary line counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Summary {
    Renders,
    Changes,
    /// The changes, and how many of them are differences.
    Differences,
}

pub fn line(report: &Report, summary: Summary, elapsed: Duration) -> String {
    use ObjectAction::*;
    let mut parts = Vec::new();
    for action in [Created, Configured, Replaced, Unchanged, Skipped, Pruned, Deleted, Failed] {
        match report.objects().filter(|object| object.action == action).count() {
            0 => {}
            number if summary == Summary::Renders => {
                parts.push(format!("{} rendered", count(number, "object")))
            }
            number => parts.push(format!("{number} {}", action.word())),
        }
    }
    let actions =
        report.steps.iter().flat_map(|step| &step.actions).filter(|action| action.ran.is_some()).count();
    if actions > 0 {
        let word = if report.dry_run { "previewed" } else { "run" };
        parts.push(format!("{} {word}", count(actions, "action")));
    }
    for (ok, word) in [(true, "passed"), (false, "failed")] {
        let number = report.steps.iter().flat_map(|step| &step.checks).filter(|check| check.ok == ok).count();
        if number > 0 {
            parts.push(format!("{} {word}", count(number, "check")));
        }
    }
    if summary == Summary::Differences {
        parts.push(count(report.differences(), "difference"));
    }
    if !report.ok {
        parts.push(count(report.errors.len(), "error"));
    }
    let outcome = if parts.is_empty() { "nothing to do".into() } else { parts.join(", ") };
    let suffix = match report.dry_run {
        true if summary == Summary::Renders => " (dry run, not compared with a cluster)",
        true => " (dry run)",
        false => "",
    };
    format!("{} in {:.1}s: {outcome}{suffix}", count(report.steps.len(), "step"), elapsed.as_secs_f64())
}

pub fn status_table(report: &Report) -> String {
    let steps: Vec<_> =
        report.steps.iter().filter_map(|step| Some((&step.dir, step.status.as_ref()?))).collect();
    let width = steps.iter().map(|(dir, _)| dir.chars().count()).fold("STEP".len(), usize::max);
    let mut lines = vec![format!("{:width$}  OBJECTS  DIFFER  NOT READY  LEFT OVER", "STEP")];
    for (dir, status) in &steps {
        let counts = format!(
            "{:>7}  {:>6}  {:>9}  {:>9}",
            status.objects, status.differ, status.not_ready, status.left_over
        );
        lines.push(format!("{dir:width$}  {counts}{}", if status.failed { "  error" } else { "" }));
    }
    for (dir, status) in steps.iter().filter(|(_, status)| !status.findings.is_empty()) {
        lines.push(format!("\n{dir}"));
        for finding in &status.findings {
            let problem = match finding.problem {
                Problem::Differs => "differs",
                Problem::NotReady => "is not ready",
                Problem::LeftOver => "is left over",
                Problem::EditedByHand => "was edited by hand",
            };
            let reason = finding.reason.replace('\n', "\n    ");
            lines.push(format!("  {} {problem}\n    {reason}", finding.id().located()));
        }
    }
    lines.join("\n") + "\n"
}

pub fn history_table(report: &Report) -> String {
    let mut rows = vec![["STEP", "TIME", "OUTCOME", "COMMIT", "USER", "IMAGES"].map(String::from)];
    for step in &report.steps {
        for run in step.history.iter().flatten().cloned() {
            let commit = format!(
                "{:.12}{}",
                run.commit.as_deref().unwrap_or("-"),
                if run.dirty { "-dirty" } else { "" }
            );
            rows.push([step.dir.clone(), run.time, run.outcome, commit, run.user, run.images.join(" ")]);
        }
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let line = |row: &[String; 6]| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        format!("{}\n", Vec::from_iter(cells).join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
