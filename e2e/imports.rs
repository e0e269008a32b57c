//! The source keeps its shape: imports go one way, between folders and between files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// The top modules, from the lowest up. A module may import those of its own row and of the rows before.
const LAYERS: [&str; 9] = [
    "yaml k8s model",
    // The planner is pure, as nothing that does I/O comes before it.
    "plan",
    "sys events output",
    "kubectl steps options",
    "cluster",
    // The context of a run has some of the types of the features that are given it.
    "context shell check prune",
    "render",
    "runner converge",
    "watch cli",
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
            found.insert(child, text.split("\n#[cfg(test)]").next().unwrap().into());
        }
    }
}

/// For each module, the modules that it names.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules.retain(|module, _| !["lib", "main", "bin"].contains(&module[0].as_str()));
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
fn a_module_imports_none_from_a_higher_layer() {
    let layer = |module: &Module| {
        let found = LAYERS.iter().position(|row| row.split(' ').any(|name| name == module[0]));
        found.unwrap_or_else(|| panic!("{} is in no layer", module[0]))
    };
    for (module, targets) in imports() {
        for target in targets {
            assert!(layer(&target) <= layer(&module), "{} imports {}", module.join("::"), target.join("::"));
        }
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
