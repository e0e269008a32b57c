//! The only module that prints: events become kubectl's lines, diffs, progress or a document.

pub mod diff;
mod escape;
pub mod graph;
mod progress;
pub mod summary;
pub mod yaml;

use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use parking_lot::Mutex;

use self::progress::Progress;
use self::summary::Summary;
use crate::plan::mode::Mode;
use crate::report::{Event, ObjectAction, ObjectReport, Report};

const HEADER: Style = AnsiColor::Cyan.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const QUIET: Style = Style::new().dimmed();

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Lines,
    /// Without the objects that stay as they are and the checks that pass.
    Changes,
    /// The same on stderr, for the diff that `--confirm` asks about. stdout may be a file, and is the real run's.
    Review,
    /// These two have nothing but a table at the end.
    Status,
    History,
    Json,
    Yaml,
}

pub struct Printer {
    format: Format,
    has_short_diffs: bool,
    progress: Option<Progress>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Headers that are printed only if a line follows.
    step_header: Option<String>,
    printed_step: Option<String>,
    group: Option<Mode>,
    printed_group: Option<Mode>,
    is_checking: bool,
    is_acting: bool,
    stdout_error: Option<io::Error>,
}

impl Printer {
    pub fn new(format: Format, with_progress: bool) -> Self {
        Self {
            format,
            has_short_diffs: false,
            progress: with_progress.then(Progress::start).flatten(),
            state: Mutex::default(),
        }
    }

    /// A short diff is one line, with the number of lines that are added and removed.
    pub fn with_short_diffs(self, has_short_diffs: bool) -> Self {
        Self { has_short_diffs, ..self }
    }

    pub fn event(&self, event: &Event) {
        let state = &mut *self.state.lock();
        let is_terse = matches!(self.format, Format::Changes | Format::Review);
        match event {
            Event::Step { .. } | Event::Object(_) | Event::Output(_)
                if matches!(self.format, Format::Status | Format::History) => {}
            Event::Step { dir, total, is_target, .. } => {
                *state = State {
                    stdout_error: state.stdout_error.take(),
                    printed_step: state.printed_step.take(),
                    ..State::default()
                };
                state.step_header = (*total > 1).then(|| step_header(dir, *is_target));
                if !is_terse {
                    self.line(state, None);
                }
            }
            Event::ActionStarted { number, total, description } => {
                state.is_acting = true;
                self.line(state, Some(&header(&format!("before {number}/{total} {description}"))));
            }
            Event::CheckStarted { number, total, kind } => {
                (state.group, state.is_checking) = (None, true);
                if !is_terse {
                    self.line(state, Some(&header(&format!("check {number}/{total} {kind}"))));
                }
            }
            Event::Group(mode) => state.group = Some(*mode),
            Event::Object(object) if is_terse && object.action == ObjectAction::Unchanged => {}
            Event::Object(object) => self.object(state, object),
            Event::Output(_) if is_terse && state.is_checking => {}
            // An action is the user's own program, and may mean its colours or its commands to a CI runner.
            Event::Output(line) if state.is_acting => self.line(state, Some(line)),
            Event::Output(line) => self.line(state, Some(&escape::text(line))),
            // A watch keeps its screen for results, and the live line says how far a rollout is.
            Event::Rollout(_) if is_terse && self.progress.is_some() => {}
            Event::Note(text) | Event::Rollout(text) => {
                self.stderr(&format!("{QUIET}{}{QUIET:#}", escape::text(text)))
            }
            Event::Warning(text) => {
                self.stderr(&format!("{WARNING}Warning:{WARNING:#} {}", escape::text(text)))
            }
            Event::Error(text) => self.error(text),
            Event::Progress { dir, activity } => {
                if let Some(progress) = &self.progress {
                    progress.set(dir, activity.as_deref().map(escape::text).as_deref());
                }
            }
            Event::Action(_) => state.is_acting = false,
            Event::Check(_) => {}
        }
    }

    fn object(&self, state: &mut State, object: &ObjectReport) {
        if self.is_document() {
            return;
        }
        if let Some((dir, is_target)) = &object.step {
            state.step_header =
                Some(step_header(dir, *is_target)).filter(|it| Some(it) != state.printed_step.as_ref());
        }
        if object.action == ObjectAction::Pruned || object.sides.is_some() {
            state.group = None;
        }
        let show = if self.has_short_diffs { diff::short } else { diff::coloured };
        let text = object
            .sides
            .as_ref()
            .map(|sides| show(&object.id(), sides))
            .or(object.line.as_deref().map(|line| coloured(&escape::text(line), object)));
        if text.is_some() {
            self.line(state, text.as_deref());
        }
    }

    fn is_document(&self) -> bool {
        matches!(self.format, Format::Json | Format::Yaml)
    }

    /// Prints the headers that are due, and then the line.
    fn line(&self, state: &mut State, line: Option<&str>) {
        let mut lines = Vec::from_iter(state.step_header.take());
        state.printed_step = lines.first().cloned().or(state.printed_step.take());
        if line.is_some()
            && std::mem::replace(&mut state.printed_group, state.group) != state.group
            && let Some(label) = state.group.and_then(|mode| mode.spec().label)
        {
            lines.push(header(&format!("converge-mode={label}")));
        }
        lines.extend(line.map(String::from));
        for line in lines {
            if self.is_document() || self.format == Format::Review {
                self.stderr(&line);
            } else {
                self.write(state, &format!("{line}\n"));
            }
        }
    }

    /// A reader that has gone, as with `| head`, is no reason to stop converging.
    fn write(&self, state: &mut State, text: &str) {
        let written = self.without_progress(|| anstream::stdout().write_all(text.as_bytes()));
        state.stdout_error = written
            .err()
            .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
            .or(state.stdout_error.take());
    }

    fn without_progress<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.progress {
            Some(progress) => progress.suspend(print),
            None => print(),
        }
    }

    pub fn stdout(&self, text: &str) {
        self.write(&mut self.state.lock(), text);
    }

    fn stderr(&self, line: &str) {
        let _ = self.without_progress(|| anstream::stderr().write_all(format!("{line}\n").as_bytes()));
    }

    pub fn error(&self, text: &str) {
        self.stderr(&format!("{ERROR}error:{ERROR:#} {}", escape::text(text)));
    }

    /// The end of a run: its document, if one was asked for, and the summary.
    pub fn report(&self, report: &Report, summary: Option<Summary>, elapsed: Duration) {
        let document = match self.format {
            Format::Json => {
                serde_json::to_string_pretty(report).map(|json| escape::document(&json) + "\n").ok()
            }
            Format::Yaml => yaml::to_string(report).ok(),
            Format::History => report.ok.then(|| escape::text(&summary::history_table(report))),
            Format::Status if !report.steps.is_empty() => {
                return self.stdout(&escape::text(&summary::status_table(report)));
            }
            _ => None,
        };
        if let Some(document) = document {
            self.stdout(&document);
        }
        let Some(summary) = summary else { return };
        if let Some(digest) = report.digest.as_ref().filter(|_| report.has_changes) {
            self.stderr(&format!("digest: {digest}"));
        }
        let style = if report.ok { Style::new().bold() } else { ERROR };
        self.stderr(&format!("{style}{}{style:#}", summary::line(report, summary, elapsed)));
    }

    /// Tells whether all of stdout was written.
    pub fn close(&self) -> bool {
        let error = self.state.lock().stdout_error.take();
        error.inspect(|error| self.error(&format!("cannot write to stdout: {error}"))).is_none()
    }
}

fn step_header(dir: &str, is_target: bool) -> String {
    header(&format!("{} {dir}", if is_target { "target" } else { "dependency" }))
}

fn header(text: &str) -> String {
    format!("{HEADER}yconverge {}{HEADER:#}", escape::text(text))
}

/// Colours the verb of one of kubectl's lines.
fn coloured(line: &str, object: &ObjectReport) -> String {
    let style = match object.action {
        ObjectAction::Created => AnsiColor::Green.on_default(),
        ObjectAction::Configured | ObjectAction::Replaced => AnsiColor::Yellow.on_default(),
        ObjectAction::Pruned | ObjectAction::Deleted | ObjectAction::Failed => AnsiColor::Red.on_default(),
        ObjectAction::Unchanged | ObjectAction::Skipped => QUIET,
    };
    line.split_once(' ').map_or(line.into(), |(name, verb)| format!("{name} {style}{verb}{style:#}"))
}

/// The trace of `-v`, on stderr.
pub fn trace_commands() {
    let format =
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_target(false).with_level(false);
    format
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .fmt_fields(tracing_subscriber::fmt::format::debug_fn(|line, _, message| {
            line.write_str(&escape::text(&format!("{message:?}")))
        }))
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .init();
}
