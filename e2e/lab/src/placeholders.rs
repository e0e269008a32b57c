//! `<ns>` and `<root>`, which let a test be written with plain strings.

use std::path::PathBuf;

#[derive(Clone)]
pub(crate) struct Placeholders {
    pub namespace: String,
    pub root: PathBuf,
}

impl Placeholders {
    pub fn fill(&self, text: &str) -> String {
        text.replace("<ns>", &self.namespace).replace("<root>", self.root.to_str().unwrap())
    }

    /// Splits first, so that a space in the root's path stays inside its word.
    #[track_caller]
    pub fn words(&self, line: &str) -> Vec<String> {
        let Some(words) = shlex::split(line) else {
            panic!("unbalanced quotes in: {line}");
        };
        words.iter().map(|word| self.fill(word)).collect()
    }
}
