//! A wait says why as it goes, and looks in the right place.

use lab::{
    Lab, configmap, crd, deployment, eventually, exec, job, json, namespace, object, rollout, statefulset,
    thing, wait,
};

use crate::support::lab;

/// Gives the one pod that `selector` finds a container in this state.
fn set_container(lab: &Lab, selector: &str, status: lab::Value) {
    let pod = || lab.kubectl(&format!("get pods -l {selector} -o name"));
    eventually("it has a pod", || !pod().is_empty());
    set_container_of(lab, pod().trim(), status);
}

fn set_container_of(lab: &Lab, pod: &str, status: lab::Value) {
    let mut container =
        json!({"name": "main", "image": "i", "imageID": "", "ready": false, "restartCount": 1});
    container.as_object_mut().unwrap().extend(status.as_object().unwrap().clone());
    lab.patch_status(pod, json!({"phase": "Running", "containerStatuses": [container]}));
}

fn waiting(reason: &str) -> lab::Value {
    json!({"state": {"waiting": {"reason": reason}}})
}

#[test]
fn each_trouble_is_said_once_and_only_an_invalid_image_name_ends_the_wait() {
    for flags in ["", "--wait --timeout=1h"] {
        let lab = lab();
        lab.may_warn("deployment.apps/web: pod");
        lab.step("app").objects([deployment("web")]).checks([rollout("deployment/web").timeout("1h")]);
        let mut run = lab.start(&format!("-k app {flags}"));

        set_container(&lab, "app=web", waiting("ImagePullBackOff"));
        run.wait_for("ImagePullBackOff");
        let killed = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
        set_container(
            &lab,
            "app=web",
            json!({"state": waiting("CrashLoopBackOff")["state"], "lastState": killed}),
        );
        run.wait_for("OOMKilled");
        set_container(&lab, "app=web", waiting("InvalidImageName"));

        let outcome = run.finish().fails().stderr_has("InvalidImageName");
        assert_eq!(outcome.stderr().matches("ImagePullBackOff").count(), 1, "{outcome}");
    }
}

#[test]
fn the_troubles_of_two_pods_are_both_named() {
    let lab = lab();
    lab.step("app")
        .objects([deployment("web").replicas(2)])
        .checks([rollout("deployment/web").timeout("1h")]);
    let mut run = lab.start("-k app");
    let pods = || lab.kubectl("get pods -o name");
    eventually("it has both pods", || pods().lines().count() == 2);

    for (pod, reason) in pods().lines().zip(["CrashLoopBackOff", "ImagePullBackOff"]) {
        set_container_of(&lab, pod, waiting(reason));
    }

    run.wait_for("CrashLoopBackOff").wait_for("ImagePullBackOff");
}

#[test]
fn a_paused_deployment_fails_at_once() {
    let lab = lab();
    let available = wait("deployment/web", "condition=Available").timeout("1h");
    lab.step("app").objects([deployment("web").set("/spec/paused", true)]).checks([available]);

    lab.run("-k app --wait --timeout=1h").fails().stderr_has("is paused");
    lab.run("-k app").fails().stderr_has("is paused");
}

#[test]
fn the_pod_that_holds_a_statefulset_back_is_named_with_its_delete() {
    let lab = lab();
    lab.create(statefulset("db").image("mistyped"));
    set_container(&lab, "app=db", waiting("ImagePullBackOff"));
    lab.step("app").objects([statefulset("db")]).checks([rollout("statefulset/db").timeout("2s")]);

    lab.run("-k app --context=lab")
        .fails()
        .stderr_has("kubectl -n <ns> delete pod db-0 --context=lab")
        .stderr_lacks("ImagePullBackOff");
}

#[test]
fn pods_that_keep_an_old_environment_are_named_unless_they_roll() {
    let lab = lab();
    let web = deployment("web").set("/spec/template/spec/containers/0/envFrom/0/configMapRef/name", "c");
    let run = |config: lab::Manifest, web: lab::Manifest| {
        lab.step("config").objects([config]);
        lab.step("app").objects([web]).depends_on(["../config"]);
        lab.run("-k app").succeeds()
    };

    run(configmap("c", "1"), web.clone()).stderr_lacks("restart");
    run(configmap("c", "2"), web.clone().replicas(2)).stderr_has("rollout restart deployment.apps/web");
    run(configmap("c", "2").label("only", "metadata"), web.clone()).stderr_lacks("restart");
    run(configmap("c", "3"), web.image("new")).stderr_lacks("restart");
}

#[test]
fn a_key_that_leaves_a_secret_stays_in_the_environment_too() {
    for mode in [None, Some("serverside"), Some("replace")] {
        let lab = lab();
        let web = deployment("web").set("/spec/template/spec/containers/0/envFrom/0/secretRef/name", "s");
        let run = |keys: lab::Value| {
            let secret = object("v1", "Secret", "s").set("/stringData", keys);
            let secret = mode.into_iter().fold(secret, |secret, mode| secret.mode(mode));
            lab.step("app").objects([secret, web.clone()]);
            lab.run("-k app").succeeds()
        };

        run(json!({"A": "1", "B": "2"})).stderr_lacks("restart");
        run(json!({"A": "1"})).stderr_has("rollout restart deployment.apps/web");
        run(json!({"A": "1"})).stderr_lacks("restart");
    }
}

#[test]
fn a_missing_object_of_the_cluster_is_not_said_to_be_in_a_namespace() {
    let lab = lab();
    lab.step("app").checks([wait("clusterrole/<ns>-none", "create").timeout("0s")]);

    lab.run("-k app").fails().stderr_has("not found").stderr_lacks("in the namespace");
}

#[test]
fn a_printed_phase_counts_and_a_kind_with_no_sign_of_readiness_is_named() {
    let lab = lab();
    let group = "<ns>.example.test";
    lab.step("app").objects([crd(group), thing(group, "t")]);
    lab.run("-k app --wait").succeeds().stderr_has("cannot tell whether a Thing is ready");

    let column = json!({"name": "Phase", "type": "string", "jsonPath": ".status.phase"});
    lab.step("app")
        .objects([crd(group).set("/spec/versions/0/additionalPrinterColumns/0", column), thing(group, "t")]);
    lab.run("-k app --wait").succeeds().stderr_has("cannot tell whether a Thing is ready");

    lab.patch_status("things.<ns>.example.test/t", json!({"phase": "Failed"}));
    lab.run("-k app --wait --timeout=1s").fails().stderr_has("status.phase is Failed");
}

#[test]
fn an_overlays_checks_take_the_namespace_of_its_one_base_or_its_component() {
    let lab = lab();
    lab.create(namespace("<ns>-b"));
    let checks =
        || [wait("configmap/a", "create").timeout("0s"), exec("test $NAMESPACE = <ns>-b").timeout("0s")];
    lab.step("placed").objects([configmap("a", "1")]).kustomize("namespace", "<ns>-b");
    lab.step("overlay").resource("../placed").checks(checks());
    lab.write(
        "part/kustomization.yaml",
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, namespace: <ns>-b}",
    );
    lab.step("composed")
        .objects([configmap("a", "1")])
        .kustomize("components", json!(["../part"]))
        .checks(checks());
    lab.step("mixed").resource("../placed").objects([configmap("own", "1")]).checks([wait(
        "configmap/own",
        "create",
    )
    .timeout("0s")]);

    lab.step("checked").checks(checks());
    lab.write(
        "checked/kustomization.yaml",
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, commonAnnotations: {a: b}}",
    );
    lab.step("with-checks").resource("../placed").kustomize("components", json!(["../checked"]));

    lab.run("overlay composed mixed with-checks").succeeds();
}

#[test]
fn the_events_of_a_job_that_is_gone_prove_that_it_completed_and_no_count() {
    let lab = lab();
    let about = json!({"kind": "Job", "name": "gone", "namespace": "<ns>", "uid": "1"});
    lab.create(object("v1", "Event", "done").set("/reason", "Completed").set("/involvedObject", about));
    for (path, code) in [
        ("{.status.succeeded}", 0),
        ("{.status.conditions[0].type}=Complete", 0),
        ("{.status.succeeded}=5", 1),
    ] {
        lab.step("app").checks([wait("job/gone", &format!("jsonpath={path}")).timeout("0s")]);
        lab.run("-k app").exits(code);
    }

    let counted = wait("job/gone", "jsonpath={.status.succeeded}=5").timeout("0s");
    lab.step("app").objects([job("gone").set("/spec/completions", 5)]).checks([counted]);
    lab.run("-k app --checks-only").succeeds();
}

#[test]
fn what_the_go_plugin_takes_is_taken() {
    let lab = lab();
    lab.step("app")
        .objects([deployment("web").replicas(0)])
        .checks([rollout("deployment,statefulset"), rollout("daemonset")]);
    lab.write("open/yconverge.cue", "package open\ntag: string\nneeded!: int\nstep: checks: [{kind: \"exec\", command: \"echo before inventory\"}]\n");

    for flags in ["--checks-only --skip-checks=1 -v=true", "--checks-only --dry-run=server"] {
        lab.run(&format!("-k app {flags}")).succeeds().wrote_nothing();
    }
    lab.run("app open").succeeds().stdout_has(r#"deployment "web" successfully rolled out"#);
}
