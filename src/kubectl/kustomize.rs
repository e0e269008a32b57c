//! Reads what `kubectl kustomize` has printed.

use regex::Regex;

use crate::sys::process::{ExitStatus, Finished};

/// The places where kustomize quotes a patch, a literal or a part of a file, each with what stands in for it. Such
/// a quote may have a Secret's value, in a spelling or from a broken file that masking cannot know.
const QUOTES: [(&str, &str); 9] = [
    (r"(?s) with config: `\n.*\n`", ""),
    (r#"\[patch: "(?:[^"\\]|\\.)*"\]"#, "[an inline patch]"),
    (r"(?s)evalsymlink failure on '[^']*\n.*", "an inline patch is no object with a kind and a name"),
    (r"(?s)literal sources \[.*\]: (invalid literal source) .*(, expected key=value)", "$1 ***$2"),
    (
        r"(?s)(node contents:|out of bounds for value|invalid map key:|invalid utf8 bytes at line \d+:)\s.*",
        "$1 ***",
    ),
    (r"(?s)(cannot (?:decode|unmarshal) !!\w+) `.*`", "$1 ***"),
    (r"(unknown anchor) '.*'", "$1 ***"),
    (r"(?s)(map\[\w+\]interface \{\})\{.*\}", "${1}{***}"),
    (r"(?s)\bmap\[[^\]\s]+:.*\]", "map[***]"),
];

fn without_quotes(said: &str) -> String {
    QUOTES.iter().fold(said.into(), |said, (quote, stand_in)| {
        Regex::new(quote).expect("the pattern is valid").replace_all(&said, *stand_in).into_owned()
    })
}

pub struct KustomizeOutput {
    pub yaml: String,
    pub warnings: Vec<String>,
}

pub enum KustomizeFailure {
    NeedsHelm,
    /// A file lies outside its kustomization's directory.
    LoadRestricted(String),
    Other(ExitStatus, String),
}

pub fn parse(finished: Finished) -> Result<KustomizeOutput, KustomizeFailure> {
    let said = finished.stderr.trim().trim_start_matches("error: ");
    if finished.status.is_success() {
        let lines = said.lines().filter(|line| !line.trim().is_empty());
        let warnings = lines.map(|line| line.trim_start_matches("# ").trim_start_matches("Warning: ").into());
        Ok(KustomizeOutput { warnings: warnings.collect(), yaml: finished.stdout })
    } else if said == "kustomization.yaml is empty" {
        Ok(KustomizeOutput { yaml: String::new(), warnings: vec![said.into()] })
    } else if said.contains("must specify --enable-helm") {
        Err(KustomizeFailure::NeedsHelm)
    } else if said.contains("is not in or below") {
        Err(KustomizeFailure::LoadRestricted(said.into()))
    } else {
        // After an error in a file, kustomize tries the file as a directory, and reports that too.
        let said =
            said.trim_end_matches(": file is not directory").replace(": must build at directory:", " in");
        Err(KustomizeFailure::Other(finished.status, without_quotes(&said)))
    }
}
