//! Tells what a credential plugin prints from what kubectl does. The two share one stderr.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::stderr;
use crate::text::pattern::pattern;

pattern!(
    PROXY_LOG,
    r"^[IWE]\d{4} .* (proxy_server|upgradeaware|proxy|transport|util)\.go:\d+\]|^[\d/: ]*(httputil|http2?): "
);

pub fn is_proxy_log(line: &str) -> bool {
    PROXY_LOG.is_match(line)
}

/// The lines that the plugin printed for the proxy, where kubectl prints no errors of its own.
#[derive(Default)]
pub struct KnownLines(Mutex<HashSet<String>>);

impl KnownLines {
    pub fn learn(&self, line: &str) {
        self.0.lock().insert(without_digits(line));
    }

    fn contains(&self, line: &str) -> bool {
        self.0.lock().contains(&without_digits(line))
    }
}

/// Times and counters differ from one login to the next.
fn without_digits(line: &str) -> String {
    line.trim().replace(|c: char| c.is_ascii_digit(), "")
}

/// Splits the stderr of one kubectl process as it comes. A login precedes every request, so the
/// plugin's text is what stands before kubectl's first error, and what it has printed before.
pub struct Splitter<'a> {
    known: &'a KnownLines,
    has_error: bool,
    kubectl_stderr: Vec<u8>,
}

impl<'a> Splitter<'a> {
    pub fn new(known: &'a KnownLines) -> Self {
        Self { known, has_error: false, kubectl_stderr: Vec::new() }
    }

    /// Gives the plugin's lines in `chunk`. A prompt has no line end, and counts as a line.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<String> {
        let mut plugin_lines = Vec::new();
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            let text = String::from_utf8_lossy(piece);
            let is_known = self.known.contains(&text);
            self.has_error |= !is_known && stderr::starts_an_error(&text);
            if !is_known && (self.has_error || stderr::is_warning_or_log(&text)) {
                self.kubectl_stderr.extend(piece);
            } else if !text.trim().is_empty() {
                plugin_lines.push(text.trim_end().to_owned());
            }
        }
        plugin_lines
    }

    pub fn into_kubectl_stderr(self) -> String {
        String::from_utf8_lossy(&self.kubectl_stderr).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubectl::stderr::tests::sample;

    #[test]
    fn a_plugins_text_is_taken_out_even_if_it_looks_like_kubectls() {
        let known = KnownLines::default();
        known.learn("error: the cache of 10:01 is stale");
        for name in ["create-mixed", "immutable-among-others", "conflicts", "warnings"] {
            let mut splitter = Splitter::new(&known);
            assert_eq!(
                splitter.feed(b"error: the cache of 10:02 is stale\nCode: "),
                ["error: the cache of 10:02 is stale", "Code:"]
            );
            assert_eq!(splitter.feed(sample(name).as_bytes()), [""; 0], "{name}");
            assert_eq!(splitter.into_kubectl_stderr(), sample(name));
        }
    }
}
