//! The program that kustomize runs in place of helm. It gives each chart flags of its own, and reports what
//! helm has printed. It is a shell script, as the executable of a library's user is not ours to start.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::kubectl::stderr;
use crate::sys::private_dir;
use crate::text::pattern::pattern;

/// kustomize asks for the version in a way that Helm 4 refuses, and may accept only version 3. Helm 4 checks
/// more in a server dry run than a render should. The report goes to descriptor 3, so no Secret is put on disk.
const SCRIPT: &str = r#"
here=${0%/*}
unset HELM_KUBEAPISERVER HELM_KUBEASGROUPS HELM_KUBEASUSER HELM_KUBECAFILE HELM_KUBECONTEXT HELM_KUBETOKEN
case $1 in
    version) [ -s "$here/version" ] || "$helm" version --short >"$here/version"; echo v3.0.0; exit ;;
    template) shift ;;
    *) exec "$helm" "$@" 3>&- ;;
esac
arguments=$(printf '%s\n' "$@")
call=0
while [ -e "$here/$call" ]; do call=$((call + 1)); done
read -r version <"$here/version"
case $version in v3.*) ;; *) set -- "$@" --take-ownership --disable-openapi-validation ;; esac
output=$(template "$@" 2>"$here/$call" 3>&-)
status=$?
printf '\000%s' "$arguments" "$status" "$(cat "$here/$call")" "$output" '' >&3
printf '%s\n' "$output"
exit $status
"#;

pub struct HelmCommand {
    path: PathBuf,
    _dir: TempDir,
}

impl HelmCommand {
    /// `common` are flags for every chart. `own` has those for each in the order of the calls, and its last
    /// entry counts for any further call. The flags of an entry of `helmCharts` come last, so they win.
    pub fn new(helm: &Path, common: &[String], own: &[Vec<String>]) -> Result<Self> {
        let quoted = |words: &[String]| shlex::try_join(words.iter().map(String::as_str));
        let mut script = format!("#!/bin/sh\nhelm={}\n", quoted(&[helm.to_string_lossy().into()])?);
        script += "template() {\ncase $call in\n";
        for (call, flags) in own.iter().enumerate() {
            let call = if call + 1 == own.len() { "*".into() } else { call.to_string() };
            script += &format!("{call}) set -- {} \"$@\" ;;\n", quoted(flags)?);
        }
        script += &format!("esac\n\"$helm\" template {} \"$@\"\n}}{SCRIPT}", quoted(common)?);
        // A temporary directory may be mounted so that nothing in it can be run.
        let write = |dir: TempDir| {
            let path = dir.path().join("helm");
            fs::write(&path, &script)
                .and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o700)))
                .ok()?;
            which::which(&path).is_ok().then_some(Self { path, _dir: dir })
        };
        let written = private_dir::candidates().find_map(write);
        written.context("cannot store a script for helm; set TMPDIR to a directory in which programs may run")
    }

    pub fn path(&self) -> &OsStr {
        self.path.as_os_str()
    }
}

/// One `helm template`.
#[derive(Debug)]
pub struct HelmCall {
    /// `None` if the entry has no `releaseName`.
    pub release: Option<String>,
    pub chart: PathBuf,
    pub includes_crds: bool,
    /// The chart has called `lookup`.
    pub looks_up: bool,
    pub output: Result<String, HelmFailure>,
}

#[derive(Debug, PartialEq)]
pub enum HelmFailure {
    /// This helm is older than 3.13.
    NoServerDryRun,
    /// Helm 4 refuses a server dry run of a kind that the cluster does not serve yet.
    UnservedKind(String),
    Other(String),
}

/// With this flag, helm logs each request.
pub const LOG_REQUESTS: &str = "-v=6";
// Each `lookup` begins by asking for the resources of its API version.
pattern!(LOOKUP, r#"GET\W+(url=")?\S+/(api/v1|apis/[^/\s]+/[^/\s]+)\?timeout"#);

/// Takes the script's reports out of the stderr of `kubectl kustomize`.
pub fn take_calls(stderr: &mut String) -> Vec<HelmCall> {
    let (mut calls, mut rest) = (Vec::new(), String::new());
    for record in Vec::from_iter(stderr.split('\0')).chunks(5) {
        rest += record[0];
        let &[_, arguments, status, log, output] = record else { continue };
        let mut arguments = arguments.lines();
        calls.push(HelmCall {
            release: arguments.next().filter(|name| !name.starts_with('-')).map(Into::into),
            chart: arguments.next().unwrap_or_default().into(),
            includes_crds: arguments.any(|flag| flag == "--include-crds"),
            looks_up: LOOKUP.is_match(log),
            output: if status == "0" { Ok(output.into()) } else { Err(failure(log)) },
        });
    }
    *stderr = rest;
    calls
}

fn failure(log: &str) -> HelmFailure {
    let is_told = |line: &&str| {
        !stderr::is_warning_or_log(line)
            && !line.starts_with("level=")
            && !line.starts_with("Use --debug flag")
    };
    let text = Vec::from_iter(log.lines().filter(is_told)).join("\n");
    let text = text.trim().trim_start_matches("Error: ").to_owned();
    if text.starts_with(r#"invalid argument "server" for "--dry-run""#) {
        HelmFailure::NoServerDryRun
    } else if text.starts_with("unable to build kubernetes objects") {
        HelmFailure::UnservedKind(text)
    } else {
        HelmFailure::Other(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(status: u8, log: &str) -> HelmCall {
        let mut stderr =
            format!("# Warning\n\0shop\n/charts/shop\n-f\nvalues\0{status}\0{log}\0kind: Pod\0error: late");
        let call = take_calls(&mut stderr).pop().unwrap();
        assert_eq!(stderr, "# Warning\nerror: late");
        call
    }

    #[test]
    fn a_lookup_is_told_from_the_requests_that_helm_4_always_makes() {
        assert!(call(0, include_str!("../../testdata/helm/3-lookup.stderr")).looks_up);
        assert!(call(0, include_str!("../../testdata/helm/4-lookup.stderr")).looks_up);
        let unserved = call(1, include_str!("../../testdata/helm/4-unserved.stderr"));
        assert!(!unserved.looks_up && matches!(unserved.output, Err(HelmFailure::UnservedKind(_))));
    }

    #[test]
    fn a_failure_has_only_the_words_of_the_chart() {
        let failed = call(1, include_str!("../../testdata/helm/3-fail.stderr"));
        assert_eq!((failed.release.as_deref(), failed.chart.to_str()), (Some("shop"), Some("/charts/shop")));
        assert_eq!(
            failed.output,
            Err(HelmFailure::Other("execution error at (c/templates/a.yaml:9:23): boom".into()))
        );
    }
}
