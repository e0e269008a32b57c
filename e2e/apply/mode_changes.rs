//! An object that goes from one mode to another, or grows too big for the last-applied annotation.

use lab::{Lab, Manifest, Value, configmap, json};

use crate::support::lab;

/// `big` is a plain object that is too big for the annotation, and `big-MODE` is one in that mode.
fn in_mode(object: Manifest, mode: &str) -> Manifest {
    match mode.strip_prefix("big") {
        Some(rest) => {
            in_mode(object.set("/binaryData/big", "AAAA".repeat(70_000)), rest.trim_start_matches('-'))
        }
        None if ["plain", ""].contains(&mode) => object,
        None => object.mode(mode),
    }
}

/// Takes a ConfigMap along each path, one mode a run. Each run changes a value, adds a key and
/// drops the key of the run before. Someone else's key must outlast them all.
#[track_caller]
fn walk<const RUNS: usize>(lab: &Lab, first_command: &str, paths: &[[&str; RUNS]]) {
    let name = |path: &[&str; RUNS]| path.join(".");
    let names = paths.iter().map(name).collect::<Vec<_>>().join(" ");
    for run in 0..RUNS {
        let (value, key) = (run.to_string(), format!("only-{run}"));
        let object = |path: &[&str; RUNS]| {
            in_mode(configmap(&name(path), &value).set(&format!("/data/{key}"), "x"), path[run])
        };
        lab.step("app").objects(paths.iter().map(object));
        if run == 0 {
            lab.sh(first_command).succeeds();
            lab.kubectl(&format!(r#"patch configmaps {names} -p '{{"data":{{"theirs":"x"}}}}'"#));
            continue;
        }
        lab.run("-k app").succeeds();

        let expected = json!({"key": value, key: "x", "theirs": "x"});
        let live = lab.get("configmaps");
        let is_wrong = |item: &&Value| {
            let path = paths.iter().find(|path| item["metadata"]["name"] == name(path));
            path.is_some_and(|path| {
                item["data"] != expected || item["binaryData"].is_null() == path[run].starts_with("big")
            })
        };
        let wrong = live["items"].as_array().unwrap().iter().filter(is_wrong);
        let wrong: Vec<_> =
            wrong.map(|item| format!("{} has {}", item["metadata"]["name"], item["data"])).collect();
        assert!(wrong.is_empty(), "after run {run}, expected {expected}, but:\n{}", wrong.join("\n"));
    }
}

#[test]
fn an_object_goes_from_plain_to_serverside_and_back() {
    let paths = [
        ["plain", "serverside", "plain", "serverside"],
        ["serverside", "plain", "plain", "serverside"],
        ["serverside", "plain", "serverside", "plain"],
        ["plain", "plain", "serverside", "serverside"],
        ["plain", "serverside-force", "serverside", "plain"],
    ];

    walk(&lab(), "kubectl yconverge -k app", &paths);
}

#[test]
fn an_object_that_was_created_or_replaced_goes_on_in_another_mode() {
    let paths = [
        ["create", "plain", "serverside"],
        ["create", "serverside", "plain"],
        ["replace", "plain", "plain"],
        ["replace", "serverside", "serverside"],
    ];

    walk(&lab(), "kubectl yconverge -k app", &paths);
}

#[test]
fn an_object_that_kubectl_applied_goes_on_in_any_mode() {
    let paths = [
        ["plain", "serverside", "plain"],
        ["serverside", "serverside", "serverside"],
        ["serverside", "plain", "plain"],
        ["create", "serverside", "plain"],
        ["plain", "big", "plain"],
    ];

    walk(&lab(), "kubectl apply -k app", &paths);
}

#[test]
fn an_object_grows_past_the_annotation_and_shrinks_again() {
    let paths = [["plain", "big", "plain"], ["big", "plain", "big"], ["big", "serverside", "big"]];

    walk(&lab(), "kubectl yconverge -k app", &paths);
}

#[test]
fn an_object_that_was_created_without_the_annotation_still_loses_dropped_fields() {
    let paths = [
        ["big-create", "plain", "plain"],
        ["big-create", "serverside", "serverside"],
        ["big-replace", "big", "plain"],
    ];

    walk(&lab(), "kubectl yconverge -k app", &paths);
}

#[test]
fn an_object_too_big_for_the_annotation_goes_without_it_and_with_a_note() {
    let lab = lab();
    lab.step("app")
        .objects(["big", "big-create", "big-replace"].map(|mode| in_mode(configmap(mode, "1"), mode)));

    lab.run("-k app")
        .succeeds()
        .prints_in_order(["big-create created", "big-replace created", "big serverside-applied"])
        .stderr_has("ConfigMap <ns>/big is too large")
        .stderr_has("ConfigMap <ns>/big-create is too large")
        .stderr_has("ConfigMap <ns>/big-replace is too large");
}

#[test]
fn a_big_plain_object_overwrites_a_hand_edit_as_a_small_one_does() {
    let lab = lab();
    lab.step("app").objects([in_mode(configmap("a", "ours"), "big")]);
    lab.run("-k app").succeeds();
    lab.patch("configmap/a", json!({"data": {"key": "theirs"}}));

    lab.run("-k app").succeeds();

    assert_eq!(lab.value("a"), "ours");
}

#[test]
fn a_change_to_serverside_takes_no_field_from_another_owner() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1").set("/data/shared", "ours")]);
    lab.run("-k app").succeeds();
    lab.patch("configmap/a", json!({"data": {"shared": "theirs"}}));
    lab.step("app").objects([configmap("a", "2").set("/data/shared", "ours").mode("serverside")]);

    lab.run("-k app").fails().stderr_has(".data.shared");

    assert_eq!(lab.get("configmap/a")["data"], json!({"key": "1", "shared": "theirs"}));
}
