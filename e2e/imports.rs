//! The source keeps its shape: the rules do no I/O, and imports go one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// The files and folders of `src` that do no I/O, and so import nothing but each other.
const PURE: &[&str] = &[
    "approval/changes.rs",
    "approval/gate.rs",
    "check/definition.rs",
    "command.rs",
    "drift/",
    "error.rs",
    "helm/output.rs",
    "helm/random.rs",
    "hooks/annotations.rs",
    "hooks/due.rs",
    "hooks/hook.rs",
    "hooks/waves.rs",
    "inventory/additions.rs",
    "inventory/format.rs",
    "inventory/ownership.rs",
    "k8s/",
    "plan/",
    "preview/hand_edits.rs",
    "preview/pending.rs",
    "preview/shape.rs",
    "prune/cascade.rs",
    "render/images.rs",
    "render/summary.rs",
    "render/typos.rs",
    "report.rs",
    "run_options.rs",
    "runner/advice.rs",
    "runner/replacement.rs",
    "runner/retry.rs",
    "secrets.rs",
    "steps/input.rs",
    "steps/step.rs",
    "testing.rs",
    "text/",
    "yaml/",
];

/// A module's path from the crate's root.
type Module = Vec<String>;

fn read_modules(dir: &Path, module: &[String], found: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let child = if name == "mod" { module.to_vec() } else { [module, &[name]].concat() };
        if path.is_dir() {
            read_modules(&path, &child, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            found.insert(child, without_tests(&text).into());
        }
    }
}

/// The tests of a file are a module at its end. Any other item that is only for tests counts as code.
fn without_tests(text: &str) -> &str {
    ["\nmod tests {", "\npub mod tests {"]
        .iter()
        .find_map(|start| text.split_once(start))
        .map_or(text, |(code, _)| code)
}

/// The code of each module of the library.
fn modules() -> BTreeMap<Module, String> {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules.retain(|module, _| {
        !["lib", "main", "bin"].contains(&module[0].as_str()) && module.last().unwrap() != "tests"
    });
    modules
}

/// For each module, the modules that it names.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let modules = modules();
    let path = Regex::new(r"\b(crate|super|self)((?:::\w+)*)::(?:\{([^}]*)\}|(\w+))").unwrap();
    let imported = |module: &Module, text: &str| {
        let mut found = BTreeSet::new();
        for parts in path.captures_iter(text) {
            let start = match &parts[1] {
                "crate" => &[][..],
                "super" => &module[..module.len() - 1],
                _ => module,
            };
            for last in
                parts.get(3).or(parts.get(4)).unwrap().as_str().split(',').filter(|it| !it.trim().is_empty())
            {
                let rest = parts[2].split("::").skip(1).chain([last.trim()]).map(String::from);
                let mut target: Module = start.iter().cloned().chain(rest).collect();
                while !modules.contains_key(&target) && target.pop().is_some() {}
                found.insert(target);
            }
        }
        found.retain(|target| !target.is_empty() && target != module);
        found
    };
    modules.iter().map(|(module, text)| (module.clone(), imported(module, text))).collect()
}

#[test]
fn a_pure_file_does_no_io_and_imports_only_pure_files() {
    let (modules, imports) = (modules(), imports());
    let file = |module: &Module| format!("{}.rs", module.join("/"));
    let covers =
        |entry: &str, module: &Module| file(module).starts_with(entry) || entry == module.join("/") + "/";
    let is_pure = |module: &Module| PURE.iter().any(|entry| covers(entry, module));
    let io = Regex::new(r"\bstd::\{?.*\b(fs|net|process|thread)\b|\b(duct|tempfile|ureq)::").unwrap();
    for entry in PURE {
        assert!(modules.keys().any(|module| covers(entry, module)), "{entry} does not exist");
    }
    for (module, text) in modules.iter().filter(|(module, _)| is_pure(module)) {
        assert!(!io.is_match(text), "{} does I/O", file(module));
        for target in &imports[module] {
            assert!(is_pure(target), "{} imports {}", file(module), file(target));
        }
    }
}

#[test]
fn the_imports_below_an_item_for_tests_are_seen() {
    let imports = imports();
    for (module, imported) in [("check", "report"), ("prune", "context")] {
        assert!(imports[&vec![module.to_owned()]].contains(&vec![imported.to_owned()]), "{module}");
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    assert!(left.values().map(BTreeSet::len).sum::<usize>() > left.len(), "the imports were not found");
    while let Some(leaf) =
        left.keys().find(|module| !left[*module].iter().any(|it| left.contains_key(it))).cloned()
    {
        left.remove(&leaf);
    }
    while let Some(root) = left.keys().find(|module| !left.values().any(|it| it.contains(*module))).cloned() {
        left.remove(&root);
    }
    let cycle: Vec<_> = left.keys().map(|module| module.join("::")).collect();
    assert!(cycle.is_empty(), "these import each other: {cycle:#?}");
}
