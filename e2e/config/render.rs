//! `render` commands, and `--image`.

use lab::{Lab, MODE_LABEL, Value, configmap, deployment, job, json, secret};

use crate::support::{PLUGIN, lab, results, save, watching};

#[test]
fn commands_filter_the_objects_base_first_and_previews_see_the_result() {
    let lab = lab();
    lab.step("base").objects([configmap("a", "ONE")]).setting("render", "sed s/ONE/TWO/");
    lab.step("app").resource("../base").setting("render", "touch ran; sed s/TWO/$CONTEXT/");

    lab.run("-k app --dry-run=client").succeeds().stderr_has("a lint runs no command");
    assert!(!lab.path("app/ran").exists());
    lab.run("-k app --diff").exits(1).stdout_has("key: lab");
    lab.run("-k app").succeeds();
    assert_eq!(lab.value("a"), "lab");
}

#[test]
fn a_command_that_fails_writes_nothing_and_shows_no_secret() {
    let lab = lab();
    lab.write("app/plain", Value::from(secret("s", "made-up-value")).to_string());
    lab.write("app/yconverge.yaml", "render: cat plain; cat plain >&2; echo no key >&2; exit 3");

    lab.run("-k app")
        .fails()
        .stderr_has("app/yconverge.yaml")
        .stderr_has("no key")
        .never_says("made-up")
        .wrote_nothing();
}

#[test]
fn a_manifest_reaches_its_command_as_written_and_a_watch_follows_the_inputs() {
    let lab = lab();
    lab.write("app/a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {key: @VALUE@}\n");
    lab.write("app/src/deep/value", "one");
    lab.write("app/yconverge.cue", r#"yconverge: {manifests: ["*.yaml"], inputs: ["src/**"], render: "sed s/@VALUE@/$(cat src/deep/value)/"}"#);
    let mut watch = watching(&lab, "-k app");
    assert_eq!(lab.value("a"), "one");

    save(&lab, "app/src/deep/value", "two");

    watch.wait_until("it has run again", |watch| results(watch).len() > 1);
    assert_eq!(lab.value("a"), "two");
}

#[test]
fn sops_ciphertext_is_refused_at_every_level() {
    let lab = lab();
    lab.step("app").objects([secret("s", "ENC[AES256_GCM,data:AA,iv:AA,tag:AA,type:str]")]);

    lab.run("-k app --validate=ignore")
        .fails()
        .stderr_has("app/objects.yaml")
        .stderr_has("`render`")
        .wrote_nothing();
}

#[test]
fn an_image_is_set_in_every_step_and_one_that_matches_nothing_stops_the_plan() {
    let lab = lab();
    lab.step("db").objects([job("migrate").image("shop/web@sha256:ab")]);
    lab.step("app").objects([deployment("web").image("shop/web:1").replicas(0)]).depends_on(["../db"]);

    lab.run("-k app --image shop/web=shop/web:2 --image shop/wbe=x")
        .fails()
        .stderr_has("shop/wbe")
        .wrote_nothing();
    lab.run("-k app --image shop/web=shop/web:").exits(2);
    lab.run("-k app --image shop/web=shop/web:2").succeeds();

    assert_eq!(
        lab.kubectl("get job/migrate deployment/web -o jsonpath={..containers[0].image}"),
        "shop/web:2 shop/web:2"
    );
}

#[test]
fn a_mode_that_is_an_annotation_gets_a_warning() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app")
        .objects([configmap("a", "1").set("/metadata/annotations", json!({MODE_LABEL: "create"}))]);

    lab.run("-k app --dry-run=client").succeeds().stderr_has("make it a label");
}
