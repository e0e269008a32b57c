//! `restartOnConfigChange`.

use lab::{Lab, configmap, deployment, json, secret};

use crate::support::{lab, writes_to};

fn write(lab: &Lab, [used, password, unused]: [&str; 3]) {
    let reader = deployment("reader")
        .set("/spec/template/spec/volumes/0", json!({"name": "v", "configMap": {"name": "used"}}));
    let login = deployment("login")
        .set("/spec/template/spec/containers/0/envFrom/0/secretRef/name", "login")
        .mode("serverside");
    let puller = deployment("puller").set("/spec/template/spec/imagePullSecrets/0/name", "login");
    let configs = [configmap("used", used), secret("login", password), configmap("unused", unused)];
    let objects = [reader, login, puller]
        .map(|it| it.replicas(0))
        .into_iter()
        .chain(configs.map(|it| it.label("part", "config")));
    lab.step("app").objects(objects).setting("restartOnConfigChange", true);
}

fn written(lab: &Lab, args: &str) -> Vec<String> {
    writes_to(&lab.run(args).succeeds(), "deployments secrets")
}

#[test]
fn an_edit_rolls_the_workloads_that_use_it_and_no_others() {
    let lab = lab();
    write(&lab, ["1", "first", "1"]);
    lab.run("app").succeeds();
    write(&lab, ["1", "first", "2"]);
    assert!(written(&lab, "app").is_empty());

    for value in ["2", "1"] {
        write(&lab, [value, "first", "2"]);
        let diff = lab.run("app --diff --output=json").exits(1).stdout_has("config-revision").json();
        assert_eq!(
            written(&lab, &format!("app --expect={}", diff["digest"].as_str().unwrap())),
            ["patch deployments/reader"]
        );
    }
    write(&lab, ["1", "second", "2"]);
    assert_eq!(written(&lab, "app"), ["patch secrets/login", "patch deployments/login"]);
    lab.run("app").succeeds().wrote_nothing();
}

#[test]
fn the_restart_stays_due_when_only_the_edit_has_been_written() {
    let lab = lab();
    write(&lab, ["1", "first", "1"]);
    lab.run("app").succeeds();
    write(&lab, ["2", "first", "1"]);

    assert!(written(&lab, "app -l part=config").is_empty());

    assert_eq!(written(&lab, "app -l !part"), ["patch deployments/reader"]);
    lab.run("app --diff").succeeds();
}

#[test]
fn a_workload_that_would_roll_before_its_settings_are_written_is_refused() {
    let lab = lab();
    let web = lab::deployment("web")
        .replicas(0)
        .annotation("argocd.argoproj.io/sync-wave", "-1")
        .set("/spec/template/spec/containers/0/envFrom/0", lab::json!({"configMapRef": {"name": "a"}}));
    lab.step("app").setting("restartOnConfigChange", true).objects([web.clone(), lab::configmap("a", "1")]);
    lab.run("app").succeeds();
    lab.step("app").objects([web, lab::configmap("a", "2")]);

    assert!(lab.run("app").fails().stderr_has("give that the same wave").writes().is_empty());
}
