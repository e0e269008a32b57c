//! What `kubectl kustomize` says on stderr.

use super::classify::pattern;
use crate::sys::process::{ExitStatus, Finished};

// kustomize quotes a whole inline patch, which may hold a Secret's value.
pattern!(CONFIG, r"(?s) with config: `\n.*\n`");
pattern!(PATCH, r#"\[patch: "(?:[^"\\]|\\.)*"\]"#);

pub struct Output {
    pub yaml: String,
    pub warnings: Vec<String>,
}

pub enum Failure {
    NeedsHelm,
    /// This kubectl lacks `--helm-kube-version` and `--helm-api-versions`.
    TakesNoHelmFacts,
    /// A file lies outside its kustomization's directory.
    LoadRestricted(String),
    Other(ExitStatus, String),
}

pub fn parse(finished: Finished) -> Result<Output, Failure> {
    let said = finished.stderr.trim().trim_start_matches("error: ");
    if finished.status.is_success() {
        let lines = said.lines().filter(|line| !line.trim().is_empty());
        let warnings = lines.map(|line| line.trim_start_matches("# ").trim_start_matches("Warning: ").into());
        Ok(Output { warnings: warnings.collect(), yaml: finished.stdout })
    } else if said == "kustomization.yaml is empty" {
        Ok(Output { yaml: String::new(), warnings: vec![said.into()] })
    } else if said.contains("must specify --enable-helm") {
        Err(Failure::NeedsHelm)
    } else if said.starts_with("unknown flag: --helm-") {
        Err(Failure::TakesNoHelmFacts)
    } else if said.contains("is not in or below") {
        Err(Failure::LoadRestricted(said.into()))
    } else {
        // After an error in a file, kustomize tries the file as a directory, and reports that too.
        let said =
            said.trim_end_matches(": file is not directory").replace(": must build at directory:", " in");
        let said = CONFIG.replace(&said, "");
        Err(Failure::Other(finished.status, PATCH.replace_all(&said, "[an inline patch]").into()))
    }
}
