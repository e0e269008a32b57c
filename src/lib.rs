//! Makes a Kubernetes cluster match a kustomization, as `kubectl yconverge` does.
//!
//! ```no_run
//! use kubectl_yconverge::{Event, Options, converge};
//!
//! let report = converge(&Options::new("app").context("staging").wait(true), |event| {
//!     if let Event::Object(object) = event {
//!         println!("{} {}: {:?}", object.kind, object.name, object.action);
//!     }
//! });
//! assert!(report.ok, "{:?}", report.errors);
//! ```
//!
//! All access to the cluster goes through the `kubectl` on `PATH`. The library prints nothing and
//! handles no signals, so use a [`CancellationToken`] to stop a run. It raises the process's soft
//! limit on open files, since each watch holds a socket.
//!
//! [`Options`] has methods for the common flags, and [`Options::from_args`] takes the command line's
//! own words. [`Options::edit_objects`] takes a closure that changes a step's rendered objects, as
//! `examples/label_everything.rs` shows. Each [`Event`] comes in the plan's order, with Secret values
//! masked. The [`Report`] is the document that `-o json` prints.
//!
//! A program that uses these items as they are documented keeps working, unless the changelog has an
//! upgrade step for it. The types may gain fields and variants.

#![deny(missing_docs)]

mod approval;
mod check;
mod cli;
mod cluster;
mod command;
mod context;
mod converge;
mod drift;
mod error;
mod events;
mod helm;
mod hooks;
mod inventory;
mod k8s;
mod kubectl;
mod options;
mod output;
mod plan;
mod preview;
mod prune;
mod render;
mod report;
mod run;
mod run_options;
mod runner;
mod secrets;
mod shell;
mod steps;
mod sys;
#[cfg(test)]
mod testing;
mod text;
mod watch;
mod yaml;

pub use error::UsageError;
pub use inventory::format::HistoryEntry;
pub use options::{CancellationToken, Intent, Options};
pub use plan::mode::Mode;
pub use report::{
    ActionReport, CheckReport, Event, Finding, ObjectAction, ObjectReport, Problem, Report, StepReport,
    StepStatus,
};

/// Runs to the end, and tells how it went. A failure is a report whose `ok` is false.
///
/// `on_event` is called from several threads, but never from two at once.
#[must_use = "the report is the only sign of a failure"]
pub fn converge(options: &Options, on_event: impl FnMut(&Event) + Send) -> Report {
    let on_event = parking_lot::Mutex::new(on_event);
    let sink = |event: &Event| on_event.lock()(event);
    match command::Command::of(&options.run) {
        Ok(command) => run::run(command, &options.run, &options.cancel, &sink, None),
        Err(error) => {
            sink(&Event::Error(error.to_string()));
            Report { ok: false, errors: vec![error.to_string()], ..Report::new(false) }
        }
    }
}

/// The whole of the `kubectl-yconverge` program.
#[doc(hidden)]
pub fn command_line() -> std::process::ExitCode {
    cli::main()
}
