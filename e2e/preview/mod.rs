//! Dry runs, `--diff` and the report.

mod approval;
mod diff;
mod dry_run;
mod report;
