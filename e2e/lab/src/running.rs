//! A command in the background.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::audit::Audit;
use crate::fixture::Warnings;
use crate::guard::Guarded;
use crate::outcome::transcript;
use crate::placeholders::Placeholders;
use crate::process::Meter;
use crate::waiting::poll;
use crate::{Lab, Outcome, Request, Usage};

/// A command that has started. Dropping it ends the command.
#[must_use = "dropping it ends the command"]
pub struct Running {
    process: Guarded,
    line: String,
    // Files, because a pipe would stay open for as long as a stray grandchild lives.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
    limit: Duration,
    audit: Option<Audit>,
    placeholders: Placeholders,
    allowed: Warnings,
    awaited: Vec<String>,
}

impl Running {
    pub(crate) fn start(lab: &Lab, mut command: Command, limit: Duration) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new_in(lab.scratch.path()).unwrap());
        command.stdout(stdout.reopen().unwrap());
        command.stderr(stderr.reopen().unwrap());
        let program = Path::new(command.get_program()).file_name();
        let words = program.into_iter().chain(command.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        Running {
            line: words.join(" "),
            audit: lab.audit_from_now(),
            started: Instant::now(),
            process: Guarded::spawn(&mut command),
            placeholders: lab.placeholders.clone(),
            allowed: lab.warnings.clone(),
            awaited: Vec::new(),
            stdout,
            stderr,
            limit,
        }
    }

    /// Its stdout so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Its stderr so far.
    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Its requests to the API server so far.
    pub fn requests(&self) -> Vec<Request> {
        self.audit.as_ref().expect("a cluster").requests()
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.process.status().is_none()
    }

    /// Waits until `text` is on its stdout or stderr.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Running {
        let text = self.placeholders.fill(text);
        self.awaited.push(text.clone());
        self.wait_until(&format!("it says {text:?}"), |run| {
            run.stdout().contains(&text) || run.stderr().contains(&text)
        })
    }

    /// Like [`eventually`](crate::eventually), but fails at once if the command ends first, and
    /// shows its output.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) -> &mut Running {
        let mut held = false;
        poll(self.limit, Duration::from_millis(10), || {
            let ended = !self.is_running();
            held = holds(self);
            held || ended
        });
        if !held {
            self.fail(&format!("waited in vain until {what}"));
        }
        self
    }

    /// Sends SIGINT to the command alone, and waits for its end.
    #[track_caller]
    pub fn interrupt(mut self) -> Outcome {
        self.process.signal(Signal::INT);
        self.finish()
    }

    /// Sends SIGINT to its whole process group, as a terminal does, and waits for its end.
    #[track_caller]
    pub fn ctrl_c(mut self) -> Outcome {
        self.process.signal_group(Signal::INT);
        self.finish()
    }

    /// Sends SIGTERM to the command alone, and waits for its end.
    #[track_caller]
    pub fn terminate(mut self) -> Outcome {
        self.process.signal(Signal::TERM);
        self.finish()
    }

    /// Sends SIGKILL to its whole process group, and waits for its end.
    #[track_caller]
    pub fn kill(mut self) -> Outcome {
        self.process.signal_group(Signal::KILL);
        self.finish()
    }

    /// Waits for its end. Fails if that takes too long, or if it panicked.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_while(|| ())
    }

    /// Waits for its end, and measures the process meanwhile.
    #[track_caller]
    pub fn finish_measured(self) -> (Outcome, Usage) {
        let mut meter = Meter::new(self.process.id());
        (self.finish_while(|| meter.sample()), meter.usage)
    }

    #[track_caller]
    fn finish_while(mut self, mut each_turn: impl FnMut()) -> Outcome {
        // Only the benchmark, a release build, needs to know just when.
        let pause = Duration::from_millis(if cfg!(debug_assertions) { 10 } else { 3 });
        poll(self.limit, pause, || {
            each_turn();
            !self.is_running()
        });
        let Some(status) = self.process.status() else {
            self.fail(&format!("it did not end within {:?}", self.limit));
        };
        let outcome = Outcome {
            status,
            elapsed: self.started.elapsed(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            line: self.line,
            audit: self.audit.map(Audit::until_now),
            placeholders: self.placeholders,
            expected: [self.awaited, self.allowed.lock().unwrap().clone()].concat(),
        };
        outcome.never_says("panicked at")
    }

    #[track_caller]
    fn fail(&mut self, problem: &str) -> ! {
        let status = self.process.status();
        let output = transcript(&self.line, status, &self.stdout(), &self.stderr());
        panic!("{problem}\n{output}");
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned()
}
