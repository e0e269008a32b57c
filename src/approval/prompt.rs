//! The question of `--confirm`. It goes by the terminal itself, as stdin may have had the manifests.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use anyhow::{Context, Result};

use crate::sys::cancel::{Cancel, TICK};
use crate::sys::process;

pub struct Terminal(File);

impl Terminal {
    /// Opens the terminal, and gives `None` if neither stdin nor stderr is one, as in CI.
    pub fn open() -> Option<Self> {
        let is_attended = io::stdin().is_terminal() || io::stderr().is_terminal();
        let mut devices = is_attended.then(|| "/dev/tty".into()).into_iter().chain(process::terminal());
        devices.find_map(|device| File::options().read(true).write(true).open(device).ok()).map(Self)
    }

    /// Asks the question. Anything but `y` or `yes` is a no.
    pub fn ask(&self, question: &str, cancel: &Cancel) -> Result<bool> {
        write!(&self.0, "{question} [y/N] ")?;
        // A signal does not end a read, so the read has a thread of its own.
        let (terminal, (sender, answers)) = (self.0.try_clone()?, mpsc::channel());
        thread::spawn(move || sender.send(BufReader::new(terminal).lines().next().transpose()));
        loop {
            cancel.check()?;
            match answers.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => {
                    let answer = answer?.context("cannot read the answer")?.unwrap_or_default();
                    return Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()));
                }
            }
        }
    }
}
