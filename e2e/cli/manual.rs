//! The README and the docs say what the plugin does.

use std::fs;
use std::path::Path;

use lab::Lab;

use crate::support::{PLUGIN, code_blocks};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

fn page(path: &str) -> String {
    fs::read_to_string(Path::new(REPOSITORY).join(path)).unwrap()
}

/// The page's first fenced block in a language, as its first line and the rest.
fn block(path: &str, language: &str) -> (String, String) {
    let page = page(path);
    let (_, block) = code_blocks(&page).find(|(found, _)| *found == language).unwrap();
    let (first, rest) = block.split_once('\n').unwrap();
    (first.into(), rest.into())
}

#[test]
fn the_flag_reference_is_the_help() {
    let (command, shown) = block("docs/reference.md", "console");
    Lab::offline(PLUGIN).sh(command.trim_start_matches("$ ")).succeeds().prints(shown.lines());
}

#[test]
fn the_two_settings_examples_make_the_same_plan() {
    for (language, file) in [("yaml", "web/yconverge.yaml"), ("cue", "web/yconverge.cue")] {
        let lab = Lab::offline(PLUGIN);
        lab.write("cue.mod/module.cue", "module: \"example.test/shop\"\nlanguage: version: \"v0.16.0\"\n");
        lab.write("db/yconverge.cue", "package db\nstep: checks: []\n");
        let (first, rest) = block("docs/settings.md", language);
        lab.write(file, format!("{first}\n{rest}"));

        lab.run("-k web --dry-run=client --prune")
            .succeeds()
            .prints(["yconverge dependency db", "yconverge target web"]);
    }
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let docs = fs::read_dir(Path::new(REPOSITORY).join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    for from in docs.chain(["README.md", "CONTRIBUTING.md", "SECURITY.md", "CHANGELOG.md"].map(String::from))
    {
        assert!(
            !from.starts_with("docs/") || page("README.md").contains(&from),
            "the README does not list {from}"
        );
        let text = page(&from);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(REPOSITORY).join(&from);
            let to = if file.is_empty() { own } else { own.with_file_name(file) };
            assert!(to.exists(), "{from} links to {link}");
            let has_heading =
                || fs::read_to_string(&to).unwrap().lines().any(|line| slug(line).as_deref() == Some(anchor));
            assert!(anchor.is_empty() || has_heading(), "{from} links to {link}");
        }
    }
}

fn slug(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(heading.chars().filter(|c| c.is_alphanumeric() || *c == '-').collect())
}
