//! The command line: arguments in, signals, and the exit code out.

pub mod args;
mod complete;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::approval::prompt::Terminal;
use crate::command::Command;
use crate::command::{Action, View};
use crate::output::summary::Summary;
use crate::output::{self, Format, Printer, graph};
use crate::report::Report;
use crate::run::{self, Reviewer};
use crate::run_options::{Graph, Output, RunOptions, Schema};
use crate::steps::planning;
use crate::steps::settings::spec;
use crate::sys::cancel::Cancel;
use crate::watch;

const FAILURE: u8 = 1;
const USAGE_ERROR: u8 = 2;

pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    if words.first().is_some_and(|word| word == "__complete") {
        Printer::new(Format::Lines, false).stdout(&complete::candidates(&words[1..]));
        return ExitCode::SUCCESS;
    }
    let options = args::parse(words).unwrap_or_else(|error| error.exit());
    if let Some(schema) = options.schema {
        let printer = Printer::new(Format::Lines, false);
        printer.stdout(&match schema {
            Schema::Json => spec::json_schema(),
            Schema::Cue => spec::CUE_SCHEMA.into(),
        });
        return ExitCode::from(if printer.close() { 0 } else { FAILURE });
    }
    let refuse = |message: &str| -> ! { args::usage_error(message).exit() };
    let command = Command::of(&options).unwrap_or_else(|error| refuse(&error.0));
    let no_terminal =
        || refuse("--confirm needs a terminal to ask on; in CI, use --diff and then --expect=DIGEST");
    let terminal = options.confirm.then(|| Terminal::open().unwrap_or_else(no_terminal));
    if options.verbose {
        output::trace_commands();
    }
    let (format, summary) = match command {
        Command::History => (Format::History, None),
        Command::PrintObjects => (Format::Lines, None),
        Command::Lint { .. } => (Format::Lines, Some(Summary::Renders)),
        Command::Converge { action: Action::Show(View::Status), .. } => {
            (Format::Status, Some(Summary::Differences))
        }
        Command::Converge { action: Action::Show(View::Diff), .. } => {
            (Format::Changes, Some(Summary::Differences))
        }
        Command::Converge { .. } | Command::Check(_) => (Format::Lines, Some(Summary::Changes)),
    };
    let format = match options.output {
        Some(Output::Json) => Format::Json,
        Some(Output::Yaml) => Format::Yaml,
        None if format == Format::Lines && (options.watch || options.quiet) => Format::Changes,
        None => format,
    };
    let printer = Printer::new(format, !options.verbose).with_short_diffs(options.quiet);
    let failure = failure_code(summary);
    let code = perform(command, &options, &printer, summary, terminal).unwrap_or_else(|error| {
        printer.error(&format!("{error:#}"));
        failure
    });
    ExitCode::from(if printer.close() { code } else { code.max(failure) })
}

fn perform(
    command: Command,
    options: &RunOptions,
    printer: &Printer,
    summary: Option<Summary>,
    terminal: Option<Terminal>,
) -> Result<u8> {
    if let Some(format) = options.print_deps {
        let draw = match format {
            Graph::List => graph::list,
            Graph::Tree => graph::tree,
            Graph::Dot => graph::dot,
            Graph::Mermaid => graph::mermaid,
        };
        printer.stdout(&draw(&planning::outline(options)?));
        return Ok(0);
    }
    let cancel = Cancel::default();
    let signal_code = on_signals(&cancel)?;
    let sink = |event: &_| printer.event(event);
    let report = if options.watch {
        watch::watch(command, options, &cancel, &sink, &|report, elapsed| {
            printer.report(report, summary, elapsed)
        })?
    } else {
        let began = Instant::now();
        let report = match terminal {
            None => run::run(command, options, &cancel, &sink, None),
            Some(terminal) => {
                let review = Printer::new(Format::Review, !options.verbose).with_short_diffs(options.quiet);
                let reviewer = Reviewer {
                    show: &|event| review.event(event),
                    ask: &|question| terminal.ask(question, &cancel),
                };
                run::run(command, options, &cancel, &sink, Some(reviewer))
            }
        };
        printer.report(&report, summary, began.elapsed());
        Some(report)
    };
    Ok(match signal_code.load(Ordering::SeqCst) {
        0 => report.map_or(0, |report| exit_code(&report, summary)),
        code => code as u8,
    })
}

/// Raises `cancel` on a signal, and gives the exit code that a shell expects for it.
fn on_signals(cancel: &Cancel) -> Result<Arc<AtomicUsize>> {
    let code = Arc::new(AtomicUsize::new(0));
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
        signal_hook::flag::register_usize(signal, code.clone(), 128 + signal as usize)?;
        signal_hook::flag::register(signal, cancel.flag())?;
    }
    Ok(code)
}

/// As under nohup. A handler would undo that, for us and for our children.
#[allow(unsafe_code, reason = "no safe crate reads a signal's disposition")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid sigaction, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// As with `kubectl diff`, 1 stands for differences wherever those are counted.
fn failure_code(summary: Option<Summary>) -> u8 {
    if summary == Some(Summary::Differences) { USAGE_ERROR } else { FAILURE }
}

fn exit_code(report: &Report, summary: Option<Summary>) -> u8 {
    if report.ok {
        u8::from(report.differences() > 0)
    } else if report.is_usage_error {
        USAGE_ERROR
    } else {
        failure_code(summary)
    }
}
