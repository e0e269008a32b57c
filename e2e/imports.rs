//! The source keeps its shape: imports go one way, between folders and between files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// Each top folder, with the others that it may import.
const LAYERS: [(&str, &str); 7] = [
    ("cli", "output run discover tool model"),
    ("output", "model"),
    ("run", "plan discover tool model"),
    ("plan", "model"),
    ("discover", "tool model"),
    ("tool", "model"),
    ("model", ""),
];
const PHASES: [&str; 6] = ["action", "render", "lock", "apply", "check", "prune"];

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
    for (layer, _) in LAYERS {
        read_modules(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer),
            &[layer.into()],
            &mut modules,
        );
    }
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
fn a_folder_imports_only_those_below_it_and_no_phase_imports_another() {
    let phase = |module: &Module| {
        module.get(1).filter(|name| module[0] == "run" && PHASES.contains(&name.as_str())).cloned()
    };
    for (module, targets) in imports() {
        let (_, allowed) = LAYERS.iter().find(|(layer, _)| *layer == module[0]).unwrap();
        for target in targets {
            let is_allowed = target[0] == module[0] || allowed.split(' ').any(|layer| layer == target[0]);
            let crosses_phases =
                phase(&module).zip(phase(&target)).is_some_and(|(ours, theirs)| ours != theirs);
            assert!(is_allowed && !crosses_phases, "{} imports {}", module.join("::"), target.join("::"));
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
