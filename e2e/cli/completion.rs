//! Tab completion, asked for as a shell asks kubectl.

use lab::{Lab, json};

use crate::support::PLUGIN;

/// The candidates without their descriptions, and then the directive.
#[track_caller]
fn offers(lab: &Lab, words: &str) -> Vec<String> {
    let outcome = lab.sh(&format!("kubectl __complete yconverge {words}")).succeeds();
    outcome.stdout().lines().map(|line| line.split('\t').next().unwrap().into()).collect()
}

#[test]
fn flags_are_offered_with_their_help() {
    let lab = Lab::offline(PLUGIN);

    assert_eq!(offers(&lab, "-k app --pr"), ["--print-objects", "--print-deps", "--prune", ":4"]);
    assert!(offers(&lab, "--wait ''").contains(&"--watch".into()));
    lab.sh("kubectl __complete yconverge --wat").stdout_has("--watch\tConverge again");
}

#[test]
fn the_values_of_a_flag_are_offered_after_a_space_or_an_equals_sign() {
    let lab = Lab::offline(PLUGIN);

    assert_eq!(offers(&lab, "--dry-run ''"), ["none", "client", "server", ":4"]);
    assert_eq!(offers(&lab, "--dry-run=s"), ["server", ":4"]);
    assert_eq!(offers(&lab, "-o j"), ["json", ":4"]);
    assert_eq!(offers(&lab, "--print-deps="), ["list", "tree", "dot", "mermaid", ":4"]);
    assert_eq!(offers(&lab, "--kubeconfig ''"), [":0"]);
}

#[test]
fn contexts_come_from_the_kubeconfig_in_use() {
    let lab = Lab::offline(PLUGIN);
    let config =
        |names: [&str; 2]| json!({"contexts": names.map(|name| json!({"name": name, "context": {}}))});
    assert_eq!(offers(&lab, "--context ''"), [":4"]);
    lab.write(lab.kubeconfig(), config(["prod", "staging"]).to_string());
    lab.write(lab.home().join("other"), config(["one", "two"]).to_string());

    assert_eq!(offers(&lab, "--context ''"), ["prod", "staging", ":4"]);
    assert_eq!(offers(&lab, "--context=s"), ["staging", ":4"]);
    assert_eq!(offers(&lab, "--kubeconfig $HOME/other --context t"), ["two", ":4"]);
}

#[test]
fn directories_are_offered_level_by_level_without_files_or_hidden_ones() {
    let lab = Lab::offline(PLUGIN);
    for file in ["envs/prod/x", "envs/staging/x", "envs/.git/x", "envs/README"] {
        lab.write(file, "");
    }

    assert_eq!(offers(&lab, "-k e"), ["envs/", ":6"]);
    assert_eq!(offers(&lab, "-k envs/"), ["envs/prod/", "envs/staging/", ":6"]);
    assert_eq!(offers(&lab, "--kustomize-dir=envs/p"), ["envs/prod/", ":6"]);
}
