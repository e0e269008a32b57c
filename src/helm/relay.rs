//! The program that kustomize runs in place of helm. It hands each `helm template` over to the plugin. It is a shell
//! script, as the executable of a library's user is not ours to start.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::sys::{private_dir, process};

/// kustomize asks for the version in a way that Helm 4 refuses, and may accept only version 3. Descriptor 3 is a socket
/// to the plugin, so no Secret is put on disk. The answer is a line with its size, and then the objects.
const SCRIPT: &str = r#"
case $1 in
    version) echo v3.0.0; exit ;;
    template) shift ;;
    *) exec "$helm" "$@" 3>&- ;;
esac
printf '%s\000' $# "$@" >&3
read -r size <&3 && exec head -c "$size" <&3
"#;

/// One `helm template`, as kustomize asks for it.
#[derive(Debug, Default, PartialEq)]
pub struct Request {
    /// `None` if the entry has no `releaseName`.
    pub release: Option<String>,
    pub chart: PathBuf,
    pub namespace: Option<String>,
    /// The first one is kustomize's own merge of the entry's values.
    pub values_files: Vec<String>,
    pub api_versions: Vec<String>,
    pub kube_version: Option<String>,
    pub other_flags: Vec<String>,
}

impl Request {
    pub fn includes_crds(&self) -> bool {
        self.other_flags.iter().any(|flag| flag == "--include-crds")
    }

    /// The order of the words depends on the version of kustomize.
    fn parse(words: impl IntoIterator<Item = String>) -> Self {
        let (mut request, mut operands, mut words) = (Self::default(), Vec::new(), words.into_iter());
        while let Some(word) = words.next() {
            match word.as_str() {
                "--namespace" => request.namespace = words.next(),
                "-f" | "--values" => request.values_files.extend(words.next()),
                "--api-versions" => request.api_versions.extend(words.next()),
                "--kube-version" => request.kube_version = words.next(),
                "--name-template" => request.other_flags.extend([word].into_iter().chain(words.next())),
                flag if flag.starts_with('-') => request.other_flags.push(word),
                _ => operands.push(word),
            }
        }
        Self { chart: operands.pop().unwrap_or_default().into(), release: operands.pop(), ..request }
    }
}

/// The calls of helm that one kustomize makes.
pub struct Calls<'a>(&'a UnixStream);

impl Calls<'_> {
    pub fn answer_each(self, mut answer: impl FnMut(Request) -> Result<String>) -> Result<()> {
        let mut socket = self.0;
        let mut words = BufReader::new(socket)
            .split(0)
            .map_while(Result::ok)
            .map(|word| String::from_utf8_lossy(&word).into_owned());
        while let Some(count) = words.next() {
            let objects = answer(Request::parse(words.by_ref().take(count.parse()?)))?;
            let _kustomize_may_have_been_stopped = write!(socket, "{}\n{objects}\n", objects.len() + 1);
        }
        Ok(())
    }
}

/// Runs `kustomize` with the path of the script and the socket for its descriptor 3, and `serve` beside it. An error of
/// `serve` ends it.
pub fn run<T>(
    helm: &Path,
    kustomize: impl FnOnce(&Path, UnixStream) -> T,
    serve: impl FnOnce(Calls) -> Result<()> + Send,
) -> Result<T> {
    let script = format!("#!/bin/sh\nhelm={}{SCRIPT}", shlex::try_quote(&helm.to_string_lossy())?);
    // A temporary directory may be mounted so that nothing in it can be run.
    let can_run = |path: PathBuf| {
        let written = fs::write(&path, &script)
            .and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o700)));
        written.is_ok() && which::which(&path).is_ok()
    };
    let dir = private_dir::candidates().find(|dir| can_run(dir.path().join("helm")));
    let dir =
        dir.context("cannot store a script for helm; set TMPDIR to a directory in which programs may run")?;
    let (ours, theirs) = process::exclusively(UnixStream::pair)?;
    thread::scope(|scope| {
        let served = scope.spawn(|| (serve(Calls(&ours)), ours.shutdown(Shutdown::Both)).0);
        let finished = kustomize(&dir.path().join("helm"), theirs);
        let _may_be_closed_already = ours.shutdown(Shutdown::Both);
        served.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| finished)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_call_of_kustomize_4_reads_like_that_of_5() {
        let parse = |line: &str| Request::parse(line.split(' ').map(String::from));
        let request = parse("one /charts/shop --namespace a -f values --include-crds");
        assert_eq!((request.release.as_deref(), request.chart.to_str()), (Some("one"), Some("/charts/shop")));
        assert_eq!(parse("one --namespace a /charts/shop --values values --include-crds"), request);
        assert_eq!(parse("--generate-name /charts/shop --name-template x").release, None);
    }
}
