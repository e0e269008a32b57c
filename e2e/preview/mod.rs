//! Dry runs, `--diff` and the report.

mod diff;
mod dry_run;
mod report;
