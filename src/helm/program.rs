//! Runs the user's helm, and reads its errors.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::sys::cancel::Cancel;
use crate::sys::process::{self, Limit, Process};
use crate::text::pattern::pattern;

const TIMEOUT: Limit = Limit::Total(Duration::from_secs(600));
/// These would lead helm to another server, or make it bring credentials.
const CONNECTION: &str = "HELM_KUBEASGROUPS HELM_KUBEASUSER HELM_KUBECAFILE HELM_KUBECONTEXT HELM_KUBETOKEN";

pub fn find() -> Result<PathBuf> {
    process::find("helm", "helmCharts needs it, from https://helm.sh/docs/intro/install/")
}

/// The flags with which this helm takes its lookups and all its capabilities from the server.
pub fn server_flags(cancel: &Cancel) -> Result<&'static [&'static str]> {
    pattern!(VERSION, r"v(\d+)\.(\d+)\.");
    let said =
        Process::new(&find()?, vec!["version".into(), "--short".into()], TIMEOUT).capture("", cancel)?;
    let found = VERSION
        .captures(&said.stdout)
        .with_context(|| format!("helm does not tell its version: {}", said.stderr))?;
    let version: (u32, u32) = (found[1].parse()?, found[2].parse()?);
    ensure!(version >= (3, 13), "a chart's `lookup` needs Helm 3.13 or later; upgrade helm");
    Ok(if version.0 == 3 { &["--dry-run=server", "--validate"] } else { &["--dry-run=server"] })
}

/// The objects, or else helm's own words. Without a `server`, helm asks none.
pub fn template(
    args: &[String],
    stdin: &str,
    server: Option<&str>,
    cancel: &Cancel,
) -> Result<Result<String, String>> {
    let args = ["template"].into_iter().chain(args.iter().map(String::as_str)).map(OsString::from);
    let process = CONNECTION
        .split(' ')
        .fold(Process::new(&find()?, args.collect(), TIMEOUT), |process, name| process.env(name, ""));
    let process = process
        .env("KUBECONFIG", "/dev/null")
        .env("KUBECACHEDIR", "/dev/null")
        .env("HELM_BURST_LIMIT", "100000");
    let finished = process.env("HELM_KUBEAPISERVER", server.unwrap_or_default()).capture(stdin, cancel)?;
    Ok(if finished.status.is_success() { Ok(finished.stdout) } else { Err(failure(&finished.stderr)) })
}

/// Warnings can come before the error.
fn failure(stderr: &str) -> String {
    pattern!(ERROR, r"(?ms)^Error: (.*?)\s*(^Use --debug flag|\z)");
    ERROR.captures(stderr).map_or(stderr.trim().into(), |found| found[1].into())
}

/// Each `GROUP/VERSION/KIND` that helm has rendered, and has then not found in the server's lists.
pub fn unserved_kinds(failure: &str) -> Vec<String> {
    pattern!(NO_MATCH, r#"no matches for kind "([^"]+)" in version "([^"]+)""#);
    NO_MATCH.captures_iter(failure).map(|found| format!("{}/{}", &found[2], &found[1])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_has_only_the_words_of_the_chart() {
        let stderr = "level=WARN msg=\"This chart contains CRDs\"\nError: execution error at (c/templates/a.yaml:9:23): boom\n\n\
                      Use --debug flag to render out invalid YAML\n";
        assert_eq!(failure(stderr), "execution error at (c/templates/a.yaml:9:23): boom");
    }
}
