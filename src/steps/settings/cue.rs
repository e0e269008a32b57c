//! Evaluating CUE packages with the `cue` program.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::sys::cancel::Cancel;
use crate::sys::process::{self, Limit, Process};

const LIMIT: Duration = Duration::from_secs(60);

pub struct Cue(PathBuf);

/// Whether the export of one field failed because the package has no such field.
pub fn is_absent(error: &anyhow::Error, field: &str) -> bool {
    error.to_string().starts_with(&format!("reference \"{field}\" not found"))
}

impl Cue {
    pub fn find() -> Result<Self> {
        let advice = "yconverge.cue files need it. Install it from \
                      https://cuelang.org/docs/introduction/installation/";
        process::find("cue", advice).map(Self)
    }

    /// One value for each of `packages`, which are relative to the module at `root`.
    pub fn export(
        &self,
        root: &Path,
        packages: &[&str],
        field: Option<&str>,
        cancel: &Cancel,
    ) -> Result<Vec<Value>> {
        let mut args = vec![OsString::from("export"), "--out=json".into()];
        args.extend(field.map(|field| format!("--expression={field}").into()));
        args.extend(packages.iter().map(OsString::from));
        let finished = Process::new(&self.0, args, Limit::Total(LIMIT)).dir(root).capture("", cancel)?;
        if !finished.status.is_success() {
            match finished.stderr.trim_end() {
                "" => bail!("cue: {}", finished.status),
                message => bail!("{message}"),
            }
        }
        let values = serde_json::Deserializer::from_str(&finished.stdout).into_iter();
        let values: Vec<Value> = values.collect::<Result<_, _>>()?;
        if values.len() != packages.len() {
            bail!("cue gave {} values for {} packages", values.len(), packages.len());
        }
        Ok(values)
    }
}
