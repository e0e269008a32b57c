//! The one place that starts a process. It owns time limits, cancellation and the `-v` trace.

pub mod daemon;
pub mod standby;

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind};

use super::cancel::{Cancel, TICK};
use crate::secrets::Secrets;
use crate::text::duration;

/// After a child's exit, how long its messages may take to arrive. A daemon that it left behind
/// keeps the pipe open for ever. A tool's stdout is data, though, and is always read to its end.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// How many silent ticks end the stdout of a filter that has exited. Unlike a clock, they stop with Ctrl-Z.
const FILTER_DRAIN_TICKS: u32 = 100;
const MAX_FILTER_STDERR: usize = 64 << 10;
const MAX_LINE_LENGTH: usize = 64 << 10;

const SHELL: &str = "/bin/sh";

#[derive(Clone, Copy)]
pub enum Limit {
    Total(Duration),
    /// The longest time without output, for work that takes as long as its input is big.
    Silence(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitStatus {
    Exited(i32),
    Killed,
    TimedOut(Duration),
}

impl ExitStatus {
    pub fn is_success(self) -> bool {
        self == ExitStatus::Exited(0)
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ExitStatus::Exited(code) => write!(f, "exit status {code}"),
            ExitStatus::Killed => f.write_str("killed by a signal"),
            ExitStatus::TimedOut(limit) => write!(f, "timed out after {}", duration::show(*limit)),
        }
    }
}

#[derive(Debug)]
pub struct Finished<Stdout = String> {
    pub status: ExitStatus,
    pub stdout: Stdout,
    pub stderr: String,
}

pub struct Process {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(String, OsString)>,
    dir: Option<PathBuf>,
    /// The command line, for the trace.
    shown: String,
    limit: Limit,
}

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, PartialEq)]
enum Streams {
    Apart,
    /// Apart, but a helper that the child leaves running may keep stdout open.
    Filter,
    /// stderr counts as stdout, so that their lines keep their order.
    Merged,
}

/// Runs `work`, which makes a pipe or starts a child, while no other thread does either. On macOS a new pipe is
/// inheritable for a moment, and a child that got one end would keep the stream open for as long as it lives.
pub fn exclusively<T>(work: impl FnOnce() -> T) -> T {
    static LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _held = LOCK.lock();
    work()
}

fn pipe() -> io::Result<(PipeReader, io::PipeWriter)> {
    exclusively(io::pipe)
}

/// Each watch holds a socket, and a shell on macOS allows only 256 open files. Go programs raise that limit too.
pub fn raise_limit_on_open_files() {
    // macOS refuses more, even if it reports no hard limit.
    const WANTED: u64 = 10_240;
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let current = limit.current.map(|current| current.max(WANTED.min(limit.maximum.unwrap_or(WANTED))));
    let _the_old_limit_stays = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}

/// Finds a program on PATH, or says how to get it.
pub fn find(program: &str, how_to_install: &str) -> Result<PathBuf> {
    let path = which::which(program).ok();
    let path = path.with_context(|| format!("{program} is not on PATH; {how_to_install}"))?;
    Ok(std::path::absolute(path)?)
}

/// The device of the terminal on stdin, if there is one.
pub fn terminal() -> Option<OsString> {
    let name = rustix::termios::ttyname(io::stdin(), Vec::new()).ok()?;
    Some(std::os::unix::ffi::OsStringExt::from_vec(name.into_bytes()))
}

impl Process {
    pub fn new(program: &Path, args: Vec<OsString>, limit: Limit) -> Self {
        let words = program.file_name().into_iter().chain(args.iter().map(OsString::as_os_str));
        let shown = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        Self { program: program.into(), args, env: Vec::new(), dir: None, shown, limit }
    }

    /// A user's command. `flags` are `-c`, perhaps with other options of the shell.
    pub fn shell(flags: &str, command: &str, limit: Duration, secrets: &Secrets) -> Self {
        let args = [flags, "--", command].map(OsString::from).into();
        Self {
            shown: format!("sh {flags} {:?}", secrets.mask(command)),
            ..Self::new(Path::new(SHELL), args, Limit::Total(limit))
        }
    }

    /// Has `script` start the process. Its arguments are `first`, and then the command line.
    pub fn through_shell(self, script: &str, first: impl IntoIterator<Item = OsString>) -> Self {
        let shell = ["-c", script, "sh"].map(OsString::from);
        let args = shell.into_iter().chain(first).chain([self.program.into()]).chain(self.args).collect();
        Self { program: SHELL.into(), args, ..self }
    }

    pub fn dir(self, dir: &Path) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.retain(|(earlier, _)| earlier != name);
        self.env.push((name.into(), value.into()));
        self
    }

    fn expression(&self) -> duct::Expression {
        let expression = duct::cmd(&self.program, &self.args).unchecked();
        let expression =
            self.env.iter().fold(expression, |expression, (name, value)| expression.env(name, value));
        self.dir.iter().fold(expression, |expression, dir| expression.dir(dir))
    }

    /// Runs to the end with `stdin` as input, and keeps both streams.
    pub fn capture(self, stdin: &str, cancel: &Cancel) -> Result<Finished> {
        self.capture_with(stdin, cancel, |_| None)
    }

    /// As `capture`, with a socket as descriptor 3 and no input.
    pub fn capture_with_socket(self, socket: UnixStream, cancel: &Cancel) -> Result<Finished> {
        let process = self.through_shell(r#"exec "$@" 3<&0 </dev/null"#, []);
        process.collect(process.expression().stdin_file(socket), cancel, |_| None)
    }

    /// Runs the process and collects its output. `on_stderr` sees that stream as it comes, and may allow a longer
    /// silence after it.
    pub fn capture_with(
        self,
        stdin: &str,
        cancel: &Cancel,
        on_stderr: impl FnMut(&[u8]) -> Option<Duration>,
    ) -> Result<Finished> {
        self.collect(self.expression().stdin_bytes(stdin), cancel, on_stderr)
    }

    fn collect(
        &self,
        expression: duct::Expression,
        cancel: &Cancel,
        mut on_stderr: impl FnMut(&[u8]) -> Option<Duration>,
    ) -> Result<Finished> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let on_output = |stream, bytes: &[u8]| match stream {
            Stream::Stdout => {
                stdout.extend(bytes);
                None
            }
            Stream::Stderr => {
                stderr.extend(bytes);
                on_stderr(bytes)
            }
        };
        let status = self.run(expression, &ChildMarker::new(), Streams::Apart, cancel, on_output)?;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ok(Finished { status, stdout: text(stdout), stderr: text(stderr) })
    }

    /// Runs a user's command whose stdout is data, of up to `limit` bytes. Only the end of its stderr is kept.
    /// The flag tells that a process which it left running could still have added to stdout.
    pub fn filter(self, stdin: String, limit: u64, cancel: &Cancel) -> Result<(Finished<Vec<u8>>, bool)> {
        let mut is_open = true;
        let (marker, stop) = (ChildMarker::new(), cancel.child());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        // A helper may keep stdin open too, so nothing waits for this thread.
        let (reader, mut writer) = pipe()?;
        thread::spawn(move || writer.write_all(stdin.as_bytes()));
        let status = self.run(
            self.expression().stdin_file(reader),
            &marker,
            Streams::Filter,
            &stop,
            |stream, bytes| {
                match stream {
                    Stream::Stdout if bytes.is_empty() => is_open = false,
                    Stream::Stdout => stdout.extend(bytes),
                    Stream::Stderr => stderr.extend(bytes),
                }
                if stdout.len() as u64 > limit {
                    stop.raise();
                }
                stderr.drain(..stderr.len().saturating_sub(MAX_FILTER_STDERR));
                None
            },
        );
        ensure!(stdout.len() as u64 <= limit, "it printed more than the limit of {} MiB", limit >> 20);
        let status = status?;
        if !status.is_success() {
            marker.end_all(&[]);
        }
        // A line that was cut goes whole, since half of a Secret's value would not be masked.
        let lines = stderr
            .split_inclusive(|byte| *byte == b'\n')
            .skip(usize::from(stderr.len() == MAX_FILTER_STDERR));
        Ok((Finished { status, stdout, stderr: lines.map(String::from_utf8_lossy).collect() }, is_open))
    }

    /// Runs to the end, and passes on the lines of both streams as they come. Only a command
    /// that succeeds may leave something running, such as a cluster or a port-forward. It may read
    /// from the terminal.
    pub fn stream(self, cancel: &Cancel, mut on_line: impl FnMut(&str)) -> Result<ExitStatus> {
        let marker = ChildMarker::new();
        let may_prompt = io::stdin().is_terminal();
        let mut line = Vec::new();
        let mut flush = |line: &mut Vec<u8>| {
            on_line(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']));
            line.clear();
        };
        let expression = if may_prompt { self.expression() } else { self.expression().stdin_null() };
        let status = self.run(expression, &marker, Streams::Merged, cancel, |_, bytes| {
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                let is_prompt = may_prompt && [b": ", b"? ", b"] "].iter().any(|end| line.ends_with(*end));
                if line.ends_with(b"\n") || is_prompt || line.len() > MAX_LINE_LENGTH {
                    flush(&mut line);
                }
            }
            None
        })?;
        if !line.is_empty() {
            flush(&mut line);
        }
        if !status.is_success() {
            marker.end_all(&[]);
        }
        Ok(status)
    }

    fn run(
        &self,
        expression: duct::Expression,
        marker: &ChildMarker,
        streams: Streams,
        cancel: &Cancel,
        mut on_output: impl FnMut(Stream, &[u8]) -> Option<Duration>,
    ) -> Result<ExitStatus> {
        cancel.check()?;
        tracing::debug!("{}", self.shown);
        let (sender, output) = mpsc::sync_channel(64);
        let forwarded = |stream| -> io::Result<_> {
            let (reader, writer) = pipe()?;
            let sender = sender.clone();
            thread::spawn(move || forward(reader, stream, &sender));
            Ok(writer)
        };
        let stdout = forwarded(Stream::Stdout)?;
        let stderr =
            if streams == Streams::Merged { stdout.try_clone()? } else { forwarded(Stream::Stderr)? };
        drop(sender);
        let started =
            exclusively(|| expression.env(&marker.0, "1").stdout_file(stdout).stderr_file(stderr).start());
        let child = started.with_context(|| format!("cannot start {}", self.shown))?;

        let began = Instant::now();
        let (mut last_output, mut allowed_silence) = (began, None);
        let mut exit: Option<(ExitStatus, Instant)> = None;
        let (mut awaits_data, mut silent_ticks) = (streams != Streams::Merged, 0);
        loop {
            let received = output.recv_timeout(TICK);
            if let Ok((stream, bytes)) = &received {
                awaits_data &= !(matches!(stream, Stream::Stdout) && bytes.is_empty());
                allowed_silence = on_output(*stream, bytes);
                last_output = Instant::now();
            }
            silent_ticks = match &received {
                Ok((Stream::Stdout, _)) => 0,
                _ => silent_ticks + u32::from(received.is_err() && exit.is_some()),
            };
            awaits_data &= streams != Streams::Filter || silent_ticks < FILTER_DRAIN_TICKS;
            let is_closed = matches!(received, Err(RecvTimeoutError::Disconnected));
            if exit.is_none()
                && let Some(ended) = child.try_wait()?
            {
                exit = Some((
                    ended.status.code().map_or(ExitStatus::Killed, ExitStatus::Exited),
                    Instant::now(),
                ));
            }
            let is_over = |at: Instant| {
                let timeout = if received.is_err() { DRAIN_TIMEOUT } else { 10 * DRAIN_TIMEOUT };
                is_closed || !awaits_data && at.elapsed() > timeout
            };
            let (since, limit) = match self.limit {
                Limit::Total(limit) => (began, limit),
                Limit::Silence(limit) => (last_output, limit.max(allowed_silence.unwrap_or_default())),
            };
            let is_overdue = since.elapsed() > limit && (exit.is_none() || awaits_data);
            match exit {
                Some((status, at)) if is_over(at) && !cancel.is_raised() => return Ok(status),
                _ if is_overdue || cancel.is_raised() => {
                    marker.end_all(&if exit.is_none() { child.pids() } else { Vec::new() });
                    child.try_wait()?;
                    cancel.check()?;
                    return Ok(ExitStatus::TimedOut(limit));
                }
                _ if is_closed => thread::sleep(Duration::from_millis(1)),
                _ => {}
            }
        }
    }
}

/// An empty chunk marks the end.
fn forward(mut reader: PipeReader, stream: Stream, sender: &SyncSender<(Stream, Vec<u8>)>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
            // Reading goes on when nobody listens, so that a daemon does not die of a closed pipe.
            Ok(length) => _ = sender.send((stream, buffer[..length].to_vec())),
        }
    }
    _ = sender.send((stream, Vec::new()));
}

/// Time to release a lock or save state before the kill.
const GRACE: Duration = Duration::from_secs(2);

/// The name of a variable that only one child and its descendants have. The name is what is
/// unique, so that the children of a nested run carry the outer run's marker too.
pub struct ChildMarker(pub String);

impl ChildMarker {
    pub fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        Self(format!("YCONVERGE_CHILD_{}_{now:X}_{count}", std::process::id()))
    }

    /// Ends `children`, every process with this marker, and the descendants of both.
    pub fn end_all(&self, children: &[u32]) {
        let mut family: HashSet<_> = children.iter().copied().map(Pid::from_u32).collect();
        let mut asked = HashSet::new();
        let began = Instant::now();
        // A process of another user, under sudo, cannot be ended: hence the second bound.
        while began.elapsed() < GRACE + GRACE / 2 {
            let Ok(mut system) = System::new() else { return };
            let environment = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, environment);
            self.extend(&mut family, &system);
            if family.is_empty() {
                return;
            }
            for process in family.iter().filter_map(|pid| system.process(*pid)) {
                if began.elapsed() > GRACE {
                    process.kill();
                } else if asked.insert(process.pid()) {
                    process.kill_with(Signal::Term);
                }
            }
            std::thread::sleep(TICK);
        }
    }

    fn extend(&self, family: &mut HashSet<Pid>, system: &System) {
        let entry = OsString::from(format!("{}=1", self.0));
        loop {
            let before = family.len();
            for (pid, process) in system.processes() {
                let is_child = process.parent().is_some_and(|parent| family.contains(&parent));
                if is_child || process.environ().contains(&entry) {
                    family.insert(*pid);
                }
            }
            if family.len() == before {
                break;
            }
        }
        family.retain(|pid| system.process(*pid).is_some_and(|p| p.status() != ProcessStatus::Zombie));
    }
}
