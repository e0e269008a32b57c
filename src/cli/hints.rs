//! For the flags of kubectl that people bring along. The nearest spelling would be bad advice.

use std::ffi::OsString;

const HINTS: &[(&[&str], &str)] = &[
    (&["--force-conflicts"], "give the object the label yolean.se/converge-mode: serverside-force"),
    (&["--server-side", "--field-manager"], "give the objects the label yolean.se/converge-mode: serverside"),
    (&["--force"], "use --recreate-immutable, or give the object the label yolean.se/converge-mode: replace"),
    (&["-R", "--recursive"], "name the files in yconverge.yaml, with `manifests: [\"**/*.yaml\"]`"),
    (&["-v", "--v"], "use -v with no level, which shows every command and request"),
    (
        &["--all", "--prune-allowlist", "--applyset"],
        "--prune goes by an inventory; name one with --inventory",
    ),
];

/// For the first word that is such a flag.
pub fn for_words(words: &[OsString]) -> Option<String> {
    words.iter().filter_map(|word| word.to_str()).filter(|word| *word != "-v").find_map(|word| {
        let (_, hint) =
            HINTS.iter().find(|(flags, _)| flags.iter().any(|flag| word.split('=').next() == Some(flag)))?;
        Some(format!("{word} is a flag of kubectl, and not of this plugin; {hint}"))
    })
}
