//! The first apply of objects that Helm has installed.

use lab::{Lab, Manifest, configmap, deployment, json, statefulset};

use crate::support::{lab, tracked, with_templates};

fn web() -> Manifest {
    deployment("web")
        .replicas(0)
        .set("/spec/template/spec/containers/0/env/0", json!({"name": "STAYS", "value": "1"}))
}

fn installed_with_more() -> Lab {
    let lab = lab();
    let more = web()
        .set("/spec/template/spec/hostNetwork", true)
        .set("/spec/template/spec/containers/0/env/1", json!({"name": "OLD", "value": "1"}))
        .set("/spec/template/spec/containers/0/livenessProbe/httpGet/port", 80);
    with_templates(&lab, [more, configmap("debug", "1")], "");
    lab.sh("helm install one app/charts/shop").succeeds();
    lab
}

#[track_caller]
fn assert_only_the_manifest_is_left(lab: &Lab) {
    let pod = lab.get("deployment/web")["spec"]["template"]["spec"].take();
    assert!(pod["hostNetwork"].is_null() && pod["containers"][0]["livenessProbe"].is_null(), "{pod}");
    assert_eq!(pod["containers"][0]["env"], json!([{"name": "STAYS", "value": "1"}]));
}

#[test]
fn a_chart_removes_what_its_release_had_and_names_the_other_objects() {
    for web in [web(), web().mode("serverside")] {
        let lab = installed_with_more();
        with_templates(&lab, [web], "");

        lab.run("app --diff")
            .exits(1)
            .stdout_has("-      hostNetwork: true")
            .stderr_has("configmap/debug in <ns>");
        lab.run("app").succeeds();

        assert_only_the_manifest_is_left(&lab);
        lab.run("app --diff").succeeds().stderr_lacks("debug");
    }
}

/// Helm still owns the list of claims, in which the server has filled in more than the plugin knows to be defaults.
#[test]
fn a_run_after_the_takeover_reports_no_change_where_only_the_server_can_tell() {
    let lab = lab();
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    with_templates(
        &lab,
        [statefulset("db").replicas(0).set("/spec/volumeClaimTemplates", json!([claim]))],
        "",
    );
    lab.sh("helm install one app/charts/shop").succeeds();
    lab.run("app").succeeds();

    lab.run("app -v").succeeds().prints(["statefulset.apps/db unchanged"]).stderr_has("kubectl apply");
}

#[test]
fn another_manifest_names_what_helm_has_set_with_a_command_that_removes_it() {
    let lab = installed_with_more();
    tracked(&lab, "plain", [web()]);
    lab.run("plain --diff").stderr_has("containers[main].env[OLD]");

    let run =
        lab.run("plain").succeeds().stderr_has("spec.template.spec.hostNetwork").stderr_lacks("dnsPolicy");

    lab.sh(run.stderr().lines().find_map(|line| line.split_once("run: ")).unwrap().1).succeeds();
    assert_only_the_manifest_is_left(&lab);
}
