//! The table of `--status`.

use crate::model::report::Report;
use crate::model::status::Problem;

pub fn table(report: &Report) -> String {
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
            };
            lines.push(format!("  {} {problem}\n    {}", finding.id.located(), finding.reason));
        }
    }
    lines.join("\n") + "\n"
}
