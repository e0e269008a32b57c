//! Starting the plugin, or another program, in a lab.

use std::path::Path;
use std::process;
use std::time::Duration;

use crate::waiting::TIMEOUT;
use crate::{Lab, Outcome, Running};

impl Lab {
    /// Runs the plugin to its end.
    #[track_caller]
    pub fn run(&self, args: &str) -> Outcome {
        self.command(args).run()
    }

    /// Starts the plugin in the background.
    #[track_caller]
    pub fn start(&self, args: &str) -> Running {
        self.command(args).start()
    }

    /// The plugin, to be adjusted before it runs. A kubectl in front of it would only start it, so that is left to the
    /// benchmark, a release build, and to the tests that use [`Lab::sh`].
    #[track_caller]
    pub fn command(&self, args: &str) -> Command<'_> {
        if cfg!(debug_assertions) {
            self.program(&self.plugin, args)
        } else {
            self.program("kubectl", &format!("yconverge {args}"))
        }
    }

    /// Runs a `sh` script as the plugin's user, for pipes or for plain kubectl.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.program("sh", "-c").arg(script).run()
    }

    /// Any program, as the plugin's user. The package's binaries and examples are on `PATH`.
    #[track_caller]
    pub fn program(&self, program: impl AsRef<Path>, args: &str) -> Command<'_> {
        let mut process = process::Command::new(program.as_ref());
        process
            .args(self.placeholders.words(args))
            .current_dir(self.root())
            .env_clear()
            .envs(self.environment());
        Command { lab: self, process, limit: TIMEOUT }
    }
}

/// A command that has not started. Its stdin is empty, and its output is not a terminal.
#[must_use = "a command does nothing until `run` or `start`"]
pub struct Command<'a> {
    lab: &'a Lab,
    process: process::Command,
    limit: Duration,
}

impl Command<'_> {
    /// Adds one argument, without splitting it.
    pub fn arg(mut self, arg: &str) -> Self {
        self.process.arg(self.lab.placeholders.fill(arg));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.process.env(name, self.lab.placeholders.fill(value));
        self
    }

    /// Unsets an environment variable.
    pub fn without_env(mut self, name: &str) -> Self {
        self.process.env_remove(name);
        self
    }

    /// Runs it in a directory of the lab other than the root.
    pub fn in_dir(mut self, dir: &str) -> Self {
        self.process.current_dir(self.lab.path(dir));
        self
    }

    /// How long each wait for it may take before the test fails. The default is a minute.
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().finish()
    }

    /// Starts it in the background.
    pub fn start(self) -> Running {
        Running::start(self.lab, self.process, self.limit)
    }
}
