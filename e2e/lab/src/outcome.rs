//! What a command did, and assertions on it.

use std::fmt;
use std::process::ExitStatus;
use std::time::Duration;

use serde_json::Value;

use crate::Request;
use crate::audit::Audit;
use crate::placeholders::Placeholders;

/// A command that has ended. Assertions chain, and one that fails shows the whole output.
///
/// A `Warning:` line on its stderr fails the test, unless an assertion has looked for a text in that line, or
/// [`Lab::may_warn`](crate::Lab::may_warn) allows it.
pub struct Outcome {
    pub(crate) line: String,
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) elapsed: Duration,
    pub(crate) audit: Option<Audit>,
    pub(crate) placeholders: Placeholders,
    /// The texts that the test expects on stderr.
    pub(crate) expected: Vec<String>,
}

impl Drop for Outcome {
    fn drop(&mut self) {
        let is_expected =
            |line: &str| self.expected.iter().flat_map(|text| text.lines()).any(|text| line.contains(text));
        let warning = self.stderr.lines().find(|line| line.starts_with("Warning:") && !is_expected(line));
        if let Some(warning) = warning.filter(|_| !std::thread::panicking()) {
            panic!("expected no {warning}\n{self}");
        }
    }
}

impl Outcome {
    /// It exited with 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// It exited with 1.
    #[track_caller]
    pub fn fails(self) -> Self {
        self.exits(1)
    }

    /// It exited with `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        self.require(self.code() == Some(code), &format!("exit status {code}"));
        self
    }

    /// Its stdout is exactly these lines.
    #[track_caller]
    pub fn prints(self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let line = |line: &str| self.placeholders.fill(line) + "\n";
        let expected: String = lines.into_iter().map(|text| line(text.as_ref())).collect();
        self.require(self.stdout == expected, &format!("stdout:\n{expected}"));
        self
    }

    /// Its stdout is empty.
    #[track_caller]
    pub fn prints_nothing(self) -> Self {
        self.require(self.stdout.is_empty(), "nothing on stdout");
        self
    }

    /// Its stdout has these texts in this order, with anything between them.
    #[track_caller]
    pub fn prints_in_order(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut rest = self.stdout.as_str();
        for text in texts {
            let text = self.placeholders.fill(text.as_ref());
            let found = rest.split_once(&text);
            self.require(found.is_some(), &format!("{text:?} next on stdout"));
            rest = found.unwrap().1;
        }
        self
    }

    /// Its stdout contains `text`.
    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        let found = self.finds(&self.stdout, text);
        self.require(found, &format!("{text:?} on stdout"));
        self
    }

    /// Its stdout does not contain `text`.
    #[track_caller]
    pub fn stdout_lacks(self, text: &str) -> Self {
        let found = self.finds(&self.stdout, text);
        self.require(!found, &format!("no {text:?} on stdout"));
        self
    }

    /// Its stderr contains `text`.
    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        let found = self.finds(&self.stderr, text);
        self.require(found, &format!("{text:?} on stderr"));
        self.may_warn(text)
    }

    pub(crate) fn may_warn(mut self, text: &str) -> Self {
        self.expected.push(self.placeholders.fill(text));
        self
    }

    /// Its stderr does not contain `text`.
    #[track_caller]
    pub fn stderr_lacks(self, text: &str) -> Self {
        let found = self.finds(&self.stderr, text);
        self.require(!found, &format!("no {text:?} on stderr"));
        self
    }

    /// Neither stream contains `text`.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        self.stdout_lacks(text).stderr_lacks(text)
    }

    /// It sent no request that could change the cluster.
    #[track_caller]
    pub fn wrote_nothing(self) -> Self {
        let writes = self.writes();
        self.require(writes.is_empty(), &format!("no writes, not {writes:?}"));
        self
    }

    /// It sent exactly these [writes](Outcome::writes), in any order.
    #[track_caller]
    pub fn wrote(self, writes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let fill = |write| self.placeholders.fill(AsRef::as_ref(&write));
        let mut expected: Vec<_> = writes.into_iter().map(fill).collect();
        let mut sent = self.writes();
        expected.sort();
        sent.sort();
        self.require(sent == expected, &format!("{expected:?}, not {sent:?}"));
        self
    }

    /// It ended in less than `seconds`. Leave a wide margin: tests run side by side.
    #[track_caller]
    pub fn within(self, seconds: u64) -> Self {
        let expectation = format!("an end within {seconds}s, not {:.1?}", self.elapsed);
        self.require(self.elapsed.as_secs() < seconds, &expectation);
        self
    }

    /// The exit status, or `None` if a signal ended it.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// All of its stdout.
    pub fn stdout(&self) -> &str {
        &self.stdout
    }

    /// All of its stderr.
    pub fn stderr(&self) -> &str {
        &self.stderr
    }

    /// Its stdout, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        let document = serde_json::from_str(&self.stdout);
        self.require(document.is_ok(), "one JSON document on stdout");
        document.unwrap()
    }

    /// The time from its start until its end was seen.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Every request of the lab's users while it ran, in order, reads and discovery too.
    pub fn requests(&self) -> Vec<Request> {
        self.audit.as_ref().expect("a cluster").requests()
    }

    /// The requests that could change the cluster, in order, such as `patch configmaps/a`.
    pub fn writes(&self) -> Vec<String> {
        let writes = self.requests().into_iter().filter(Request::is_write);
        writes.map(|write| write.to_string()).collect()
    }

    fn finds(&self, stream: &str, text: &str) -> bool {
        stream.contains(&self.placeholders.fill(text))
    }

    #[track_caller]
    fn require(&self, holds: bool, expectation: &str) {
        assert!(holds, "expected {expectation}\n{self}");
    }
}

/// The command, its status and its whole output, for the message of an assertion.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let status = Some(self.status);
        f.write_str(&transcript(&self.line, status, &self.stdout, &self.stderr))
    }
}

pub(crate) fn transcript(line: &str, status: Option<ExitStatus>, out: &str, err: &str) -> String {
    let status = status.map_or("still running".to_owned(), |status| status.to_string());
    format!("$ {line}\n--- stdout\n{out}--- stderr\n{err}--- {status}")
}
