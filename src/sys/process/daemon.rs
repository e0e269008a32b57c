//! A child that runs in the background, and ends with this process even after SIGKILL.

use std::io::{self, BufRead, BufReader, PipeWriter, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::termios::{self, OptionalActions, Termios};

use super::{Process, terminal};
use super::{exclusively, pipe};
use crate::sys::cancel::{Cancel, TICK};
use crate::text::duration;

/// Runs `$3...` with `$1` as its stdin. When our end of the pipe on stdin closes, however that comes
/// about, the script ends the child with its descendants, and removes the directory `$2`.
///
/// The child stays in our process group, or it could not prompt on the terminal. It ignores Ctrl-C
/// and hangups, as it is still needed while the run winds down.
const SUPERVISOR: &str = r#"
input=$1 dir=$2; shift 2
trap '' HUP INT
"$@" <"$input" &
trap '' TERM
exec >/dev/null 2>&1
children() {
  [ -e /proc/$$/task/$$/children ] || { pgrep -P "$1" || [ $? = 1 ]; return; }
  for file in /proc/"$1"/task/*/children; do read -r pids <"$file"; echo $pids; done
}
end() { for pid in $(children "$1"); do end "$pid"; done; kill -s KILL "$1"; }
read -r _
for pid in $(children $$ || echo $!); do end "$pid"; done
wait
rm -rf "$dir"
"#;

pub struct Daemon {
    supervisor: duct::Handle,
    lifeline: Option<PipeWriter>,
    /// A password prompt that is cut off would leave the terminal's echo off.
    terminal_settings: Option<Termios>,
    /// Gets one message: whether the child printed a line on stdout before it ended.
    announcement: Mutex<Receiver<bool>>,
}

impl Daemon {
    /// Starts the child. `on_stderr` gets the child's stderr as it comes. `dir` is removed when the child has ended.
    pub fn start(
        process: Process,
        dir: &Path,
        mut on_stderr: impl FnMut(&[u8]) + Send + 'static,
    ) -> Result<Self> {
        tracing::debug!("{}", process.shown);
        let input = terminal().unwrap_or_else(|| "/dev/null".into());
        let process = process.through_shell(SUPERVISOR, [input, dir.into()]);
        let ((stdin, lifeline), (stdout, stdout_end), (mut stderr, stderr_end)) = (pipe()?, pipe()?, pipe()?);
        let terminal_settings = termios::tcgetattr(io::stdin()).ok();
        let started = exclusively(|| {
            process.expression().stdin_file(stdin).stdout_file(stdout_end).stderr_file(stderr_end).start()
        });
        let supervisor = started.with_context(|| format!("cannot start {}", process.shown))?;
        let errors = thread::spawn(move || {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(length @ 1..) = stderr.read(&mut buffer) {
                on_stderr(&buffer[..length]);
            }
        });
        let (announce, announcement) = mpsc::channel();
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            let has_line = stdout.read_line(&mut String::new()).is_ok_and(|length| length > 0);
            if !has_line {
                // The reason has to be in before anyone asks for it.
                let _ = errors.join();
            }
            let _ = announce.send(has_line);
            let _ = io::copy(&mut stdout, &mut io::sink());
        });
        Ok(Self {
            supervisor,
            lifeline: Some(lifeline),
            terminal_settings,
            announcement: Mutex::new(announcement),
        })
    }

    /// Waits for the first line on stdout. `false` means that the child ended without one.
    pub fn await_announcement(&self, timeout: Duration, cancel: &Cancel) -> Result<bool> {
        let began = Instant::now();
        while began.elapsed() < timeout {
            cancel.check()?;
            match self.announcement.lock().recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return Ok(received.unwrap_or(false)),
            }
        }
        bail!("it did not start within {}", duration::show(timeout))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = self.supervisor.wait_timeout(Duration::from_secs(2));
        let has_echo = |settings: &Termios| settings.local_modes.contains(termios::LocalModes::ECHO);
        if let Some(before) = &self.terminal_settings
            && termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp())
            && termios::tcgetattr(io::stdin()).is_ok_and(|now| has_echo(before) && !has_echo(&now))
        {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}
