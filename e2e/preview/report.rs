//! `-o json` and `-o yaml`: one document on stdout, whatever happens.

use lab::{Lab, Outcome, Value, closed_port, configmap, exec, job, json, namespace, secret, wait};

use crate::support::{PLUGIN, lab};

/// Each object's name and action, over all steps.
fn actions(report: &Value) -> Vec<String> {
    let objects =
        report["steps"].as_array().unwrap().iter().flat_map(|step| step["objects"].as_array().unwrap());
    let mut actions: Vec<_> =
        objects.map(|object| format!("{} {}", object["name"], object["action"]).replace('"', "")).collect();
    actions.sort();
    actions
}

fn yaml(outcome: &Outcome) -> Value {
    serde_yaml::from_str(outcome.stdout()).unwrap()
}

#[test]
fn a_run_is_one_document_with_its_steps_objects_and_checks() {
    let lab = lab();
    lab.step("base").objects([namespace("<ns>-new").mode("create")]);
    lab.step("app").objects([configmap("a", "1")]).depends_on(["../base"]).checks([wait(
        "configmap/a",
        "create",
    )
    .description("is there")]);

    let mut report = lab.run("-k app -o json -v").succeeds().json();

    assert!(report["steps"][1]["checks"][0]["seconds"].take().is_number());
    let (own, new) = (lab.namespace(), format!("{}-new", lab.namespace()));
    let expected = json!({"version": 1, "ok": true, "context": "lab", "dryRun": false, "steps": [
        {"dir": "base", "actions": [], "checks": [], "objects": [
            {"apiVersion": "v1", "kind": "Namespace", "namespace": "", "name": new, "mode": "create", "action": "created"},
        ]},
        {"dir": "app", "actions": [], "objects": [
            {"apiVersion": "v1", "kind": "ConfigMap", "namespace": own, "name": "a", "mode": "apply", "action": "created"},
        ], "checks": [{"kind": "wait", "description": "is there", "ok": true, "seconds": null}]},
    ]});
    assert_eq!(report, expected);
}

#[test]
fn a_server_dry_run_reports_the_actions_of_the_real_run() {
    let lab = lab();
    lab.may_warn("it is still running");
    let objects = |value, other| {
        [
            configmap("edited", value),
            configmap("shared", value).mode("serverside"),
            configmap("same", "1"),
            configmap("seed", value).mode("create"),
            job("migrate").mode("replace"),
            configmap(other, "1"),
        ]
    };
    lab.step("app").objects(objects("1", "old")).setting("inventory", "<ns>/shop");
    lab.run("-k app").succeeds();
    lab.step("app").objects(objects("2", "new"));

    let preview = lab.run("-k app --prune -o json --dry-run=server").succeeds().wrote_nothing().json();
    let real = lab.run("-k app --prune -o json").succeeds().json();

    let expected = [
        "edited configured",
        "migrate replaced",
        "new created",
        "old pruned",
        "same unchanged",
        "seed skipped",
        "shared configured",
    ];
    assert_eq!(actions(&real), expected);
    assert_eq!(actions(&preview), expected);
    assert_eq!([&preview["dryRun"], &real["dryRun"]], [true, false]);
}

#[test]
fn yaml_holds_the_same_as_json_and_quotes_what_an_older_parser_would_misread() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "on"), configmap("no", "1")]);

    let as_yaml = lab.run("-k app --diff -o yaml").exits(1);

    assert_eq!(yaml(&as_yaml), lab.run("-k app --diff -o json").json());
    as_yaml.stdout_lacks("name: no\n").stdout_lacks("key: on\n");
}

#[test]
fn a_diff_has_a_patch_for_each_object_that_would_change() {
    let lab = lab();
    let objects =
        |value| [configmap("a", value), configmap("same", "1"), secret("login", &format!("hunter-{value}"))];
    lab.step("app").objects(objects("old"));
    lab.run("-k app").succeeds();
    lab.step("app").objects(objects("new"));

    let report = lab.run("-k app --diff -o json").exits(1).json();

    let objects = report["steps"][0]["objects"].as_array().unwrap();
    let replace = |value| json!([{"op": "replace", "path": "/data/key", "value": value}]);
    let patches: Vec<_> = objects.iter().map(|object| object.get("patch").cloned()).collect();
    assert_eq!(patches, [Some(replace("new")), None, Some(replace("*** (after)"))]);
    assert_eq!([&report["ok"], &report["dryRun"]], [true, true]);
}

#[test]
fn a_refused_object_is_failed_with_its_error() {
    let lab = lab();
    lab.step("app").objects([configmap("bad", "1").label("bogus key", "1"), configmap("good", "1")]);

    for (flag, code) in [("--diff", 2), ("--dry-run=server", 1), ("", 1)] {
        let report = lab.run(&format!("-k app -o json {flag}")).exits(code).json();

        assert_eq!(report["ok"], false);
        assert_eq!(actions(&report), ["bad failed", "good created"]);
        let mut objects = report["steps"][0]["objects"].as_array().unwrap().iter();
        assert!(objects.any(|object| object["error"].to_string().contains("bogus")), "{report}");
    }
}

#[test]
fn a_failed_check_has_its_error() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").checks([exec("echo fine"), exec("echo broken; exit 3").timeout("0s")]);

    let report = yaml(&lab.run("-k app -o yaml").fails());

    let checks = &report["steps"][0]["checks"];
    assert_eq!([&report["ok"], &checks[0]["ok"], &checks[1]["ok"]], [false, true, false]);
    assert!(checks[1]["error"].as_str().unwrap().contains("exit status 3"), "{report}");
}

#[test]
fn a_run_that_fails_before_its_first_object_is_a_document_too() {
    let lab = lab();
    lab.step("render").resource("absent.yaml");
    lab.step("cycle").depends_on(["../cycle"]);
    lab.step("app").objects([configmap("a", "1")]);
    lab.use_port(closed_port());

    for args in ["absent", "render", "cycle", "app --context=absent", "app --timeout=1s"] {
        let report = lab.run(&format!("-o json -k {args}")).fails().json();

        assert_eq!([&report["version"], &report["ok"]], [&json!(1), &json!(false)]);
        assert!(report["steps"].is_array() && report["errors"][0].is_string(), "{report}");
    }
}

#[test]
fn an_interrupted_run_is_a_document_too() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").checks([exec("touch <root>/began; sleep 600")]);

    let mut run = lab.start("-k app -o json");
    run.wait_until("the check runs", |_| lab.path("began").exists());

    assert_eq!(run.interrupt().exits(130).json()["ok"], false);
}

#[test]
fn a_client_dry_run_reports_each_object_with_its_mode() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects([job("migrate").mode("replace")]);

    let report = lab.run("-k app --dry-run=client -o json").succeeds().json();

    assert_eq!(report["dryRun"], true);
    assert_eq!(report["steps"][0]["objects"][0]["mode"], "replace");
    assert_eq!(actions(&report), ["migrate skipped"]);
}
