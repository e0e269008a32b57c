//! Processes and directories that go away with this process, however it ends.
//!
//! `Drop` does not run for a static, or after a signal. So each resource also has a `sh` that
//! waits on a pipe from this process, and cleans up if the pipe closes with nothing said.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::waiting::poll;

struct Guard(Child);

impl Guard {
    fn new(clean_up: &str, subject: &str) -> Guard {
        let script = format!("read -r dismissed || {{ {clean_up}; }}");
        let shell = Command::new("sh")
            .args(["-c", &script, "guard", subject])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0) // out of reach of Ctrl-C
            .spawn();
        Guard(shell.expect("sh starts"))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = writeln!(pipe);
        }
        let _ = self.0.wait();
    }
}

/// A child in a process group of its own.
pub(crate) struct Guarded {
    child: Child,
    /// Dismissed as soon as the child is reaped, because its id may then be reused.
    guard: Option<Guard>,
}

impl Guarded {
    pub fn spawn(command: &mut Command) -> Guarded {
        let child = with_default_signals(command).stdin(Stdio::null()).process_group(0).spawn();
        let child = child.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        // SIGTERM first, so that the plugin can end the groups that it started.
        let end = r#"kill -s TERM -- "-$1"; sleep 0.3; kill -s KILL -- "-$1""#;
        let guard = Some(Guard::new(end, &child.id().to_string()));
        Guarded { child, guard }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, once it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        self.guard = None;
        Some(status)
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub fn signal_group(&mut self, signal: Signal) {
        if self.status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        self.signal_group(Signal::TERM);
        let (grace, pause) = (Duration::from_millis(300), Duration::from_millis(5));
        if !poll(grace, pause, || self.status().is_some()) {
            self.signal_group(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// A test run in the background of a script, or under nohup, inherits some signals as ignored.
#[allow(unsafe_code, reason = "std has no other way to act between fork and exec")]
fn with_default_signals(command: &mut Command) -> &mut Command {
    // SAFETY: `signal` is async-signal-safe, and the closure touches no memory of the parent.
    unsafe {
        command.pre_exec(|| {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(())
        })
    }
}

/// A temporary directory, with no symlink in its path.
pub(crate) struct Scratch {
    path: PathBuf,
    _guard: Guard,
}

impl Scratch {
    pub fn new() -> Scratch {
        let dir = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap());
        let path = dir.expect("a temporary directory").keep();
        // The pause lets the processes that write here end first.
        let _guard = Guard::new(r#"sleep 0.6; rm -rf "$1""#, path.to_str().unwrap());
        Scratch { path, _guard }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::eventually;

    /// What the kernel does to the pipe when this process dies.
    fn abandon(guard: &mut Guard) {
        guard.0.stdin = None;
    }

    #[test]
    fn an_abandoned_process_is_ended_even_if_it_ignores_sigterm() {
        let stubborn = ["-c", "trap '' TERM; echo; sleep 600"];
        let mut process = Guarded::spawn(Command::new("sh").args(stubborn).stdout(Stdio::piped()));
        process.child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        abandon(process.guard.as_mut().unwrap());
        eventually("it has ended", || process.status().is_some());
    }

    #[test]
    fn an_abandoned_directory_is_removed() {
        let mut scratch = Scratch::new();
        fs::write(scratch.join("file"), "").unwrap();
        abandon(&mut scratch._guard);
        eventually("it is gone", || !scratch.path().exists());
    }
}
