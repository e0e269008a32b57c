//! `wait` and `rollout` checks: when they pass, when they give up, and what they then say.
//!
//! A check that must fail at once has a timeout far beyond that of the lab.

use lab::{
    Lab, Pod, configmap, crd, deployment, eventually, job, json, object, rollout, statefulset, thing, wait,
};

use crate::support::lab;

const GROUP: &str = "<ns>.example.test";
const THING: &str = "things.<ns>.example.test/t";

/// The thing `t` is at generation 2, and its status, all good, is about generation 1.
fn with_a_stale_thing() -> Lab {
    let lab = lab();
    lab.step("app").objects([crd(GROUP), thing(GROUP, "t").set("/spec/size", 1)]);
    lab.run("-k app").succeeds();
    let ready = json!({"type": "Ready", "status": "True"});
    lab.patch_status(THING, json!({"observedGeneration": 1, "phase": "Up", "conditions": [ready]}));
    lab.step("app").objects([crd(GROUP), thing(GROUP, "t").set("/spec/size", 2)]);
    lab
}

#[test]
fn a_wait_outlasts_the_absence_of_its_kind_and_then_of_its_object() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]).checks([wait(THING, "jsonpath={.spec.size}=1")]);
    let mut run = lab.start("-k app");
    run.wait_until("it has looked twice", |run| {
        run.requests().iter().filter(|request| request.uri.starts_with("/apis")).count() > 1
    });
    lab.create(crd(GROUP));
    run.wait_until("it has missed the object", |run| {
        run.requests().iter().any(|request| request.name == "t")
    });
    lab.create(thing(GROUP, "t").set("/spec/size", 1));

    run.finish().succeeds().prints([
        "configmap/a created",
        "yconverge check 1/1 wait",
        "thing.<ns>.example.test/t condition met",
    ]);
}

#[test]
fn a_rollout_outlasts_the_absence_of_its_object() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]).checks([rollout("deployment/late")]);

    let mut run = lab.start("-k app");
    run.wait_until("it has looked", |run| run.requests().iter().any(|request| request.name == "late"));
    lab.create(deployment("late").replicas(0));

    run.finish().succeeds().stdout_has("deployment \"late\" successfully rolled out");
}

#[test]
fn an_object_that_never_comes_is_said_to_be_missing() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]).checks([rollout("deployment/never").timeout("1s")]);

    lab.run("-k app").fails().stderr_has("deployment/never: not found in the namespace <ns>");
}

#[test]
fn a_status_from_before_the_apply_does_not_count_until_it_catches_up() {
    let lab = with_a_stale_thing();
    let conditions = ["condition=Ready", "jsonpath={.status.phase}=Up"];

    for condition in conditions {
        lab.step("app").checks([wait(THING, condition).timeout("1s")]);
        lab.run("-k app")
            .fails()
            .stderr_has("its status is for generation 1, but the object is at generation 2");
    }

    lab.patch_status(THING, json!({"observedGeneration": 2}));
    lab.step("app").checks(conditions.map(|condition| wait(THING, condition)));
    lab.run("-k app").succeeds();
}

#[test]
fn an_on_delete_statefulset_rolls_out_by_its_ready_replicas() {
    let lab = lab();
    let db = statefulset("db").set("/spec/updateStrategy/type", "OnDelete");
    lab.step("app").objects([db.clone()]).checks([rollout("statefulset/db")]);

    let mut run = lab.start("-k app");
    run.wait_for("Waiting for 1 pods to be ready");
    lab.node().runs_everything();
    run.finish().succeeds();

    lab.step("app").objects([db.image("example.test/app:2")]);
    let kept = "statefulset.apps/db keeps 1 pod of an earlier revision";
    lab.run("-k app").succeeds().stdout_has("statefulset \"db\" successfully rolled out").stderr_has(kept);
    lab.step("app").checks([]);
    lab.run("-k app --wait").succeeds().stderr_has(kept);
}

#[test]
fn an_on_delete_daemonset_rolls_out() {
    let lab = lab();
    let agent = deployment("agent").set("/kind", "DaemonSet").unset("/spec/replicas");
    lab.step("app")
        .objects([agent.set("/spec/updateStrategy/type", "OnDelete")])
        .checks([rollout("ds/agent")]);

    lab.run("-k app").succeeds().stdout_has("daemon set \"agent\" successfully rolled out");
}

#[test]
fn the_check_of_a_base_follows_its_object_through_an_overlay() {
    let lab = lab();
    lab.create(lab::namespace("<ns>-prod"));
    lab.step("base").objects([deployment("web").replicas(0)]).checks([rollout("deployment/web")]);
    lab.step("prod")
        .resource("../base")
        .kustomize("namePrefix", "prod-")
        .kustomize("nameSuffix", "-v2")
        .kustomize("namespace", "<ns>-prod");

    lab.run("-k prod").succeeds().stdout_has("deployment \"prod-web-v2\" successfully rolled out");
    lab.run("-k prod --checks-only").succeeds().stdout_has("\"prod-web-v2\" successfully rolled out");
}

#[test]
fn a_failed_job_ends_the_wait_for_its_completion_and_names_step_file_and_description() {
    let lab = lab();
    lab.node().mark("migrate", Pod::Failed);
    lab.step("db")
        .objects([job("migrate")])
        .checks([wait("job/migrate", "condition=complete").timeout("1h").description("schema is current")]);

    lab.run("-k db")
        .fails()
        .stderr_has("db: check 1/1 \"schema is current\" of db/yconverge.yaml failed")
        .stderr_has("BackoffLimitExceeded")
        .stderr_has("container main: Error (exit code 1)");
}

#[test]
fn a_deployment_past_its_progress_deadline_fails_at_once() {
    let lab = lab();
    lab.step("app").objects([deployment("web").set("/spec/progressDeadlineSeconds", 1)]);

    for check in [rollout("deployment/web"), wait("deployment/web", "condition=Available")] {
        lab.step("app").checks([check.timeout("1h")]);
        lab.run("-k app").fails().stderr_has("exceeded its progress deadline");
    }
}

#[test]
fn a_condition_that_kubectl_rejects_fails_at_once_with_or_without_the_object() {
    let lab = lab();

    for resource in ["configmap/a", "configmap/absent"] {
        lab.step("app")
            .objects([configmap("a", "1")])
            .checks([wait(resource, "jsonpath={.data[}=1").timeout("1h")]);
        lab.run("-k app").fails().stderr_has("unterminated array");
    }
}

#[test]
fn a_forbidden_read_fails_at_once() {
    let lab = lab();
    lab.confine().allow("*", "configmaps");

    for check in [rollout("deployment/web"), wait("job/migrate", "condition=complete")] {
        lab.step("app").objects([configmap("a", "1")]).checks([check.timeout("1h")]);
        lab.run("-k app").fails().stderr_has("is forbidden");
    }
}

#[test]
fn a_user_who_may_not_read_events_can_still_wait_for_a_job_to_come() {
    let lab = lab();
    lab.node().runs_everything();
    lab.confine().allow("*", "configmaps jobs");
    lab.step("app").objects([configmap("a", "1")]).checks([wait("job/late", "condition=complete")]);

    let mut run = lab.start("-k app");
    run.wait_until("it has looked", |run| run.requests().iter().any(|request| request.name == "late"));
    lab.create(job("late"));

    run.finish().succeeds().stdout_has("job.batch/late condition met");
}

/// A Deployment whose pod is in `state`, with a check that is about to time out.
fn with_a_pod_that_is(state: Pod, sign: &str) -> Lab {
    let lab = lab();
    lab.node().mark("web", state);
    lab.step("app").objects([deployment("web")]).checks([rollout("deployment/web").timeout("0s")]);
    lab.kubectl("apply -k app");
    eventually(sign, || lab.kubectl("get pods --output=json").contains(sign));
    lab
}

#[test]
fn a_failed_rollout_gives_its_condition_and_the_state_of_its_pod() {
    for (state, sign) in [
        (Pod::Waiting("ImagePullBackOff"), "ImagePullBackOff"),
        (Pod::Crashing, "CrashLoopBackOff"),
        (Pod::Unschedulable, "Insufficient cpu"),
    ] {
        with_a_pod_that_is(state, sign)
            .run("-k app")
            .fails()
            .stderr_has("condition Available=False: MinimumReplicasUnavailable")
            .stderr_has("pod web-")
            .stderr_has(sign);
    }
}

#[test]
fn a_failed_rollout_gives_its_newest_warnings_and_the_log_of_the_crash() {
    let lab = with_a_pod_that_is(Pod::Crashing, "CrashLoopBackOff");
    let pod = lab.get("pods")["items"][0]["metadata"].take();
    let warning = |minute: u32, uid: &lab::Value| {
        object("v1", "Event", &format!("warning-{minute}"))
            .set(
                "/involvedObject",
                json!({"kind": "Pod", "namespace": "<ns>", "name": pod["name"], "uid": uid}),
            )
            .set("/type", "Warning")
            .set("/reason", "BackOff")
            .set("/message", format!("in minute {minute}"))
            .set("/lastTimestamp", format!("2999-01-01T00:0{minute}:00Z"))
    };
    for minute in 1..=4 {
        lab.create(warning(minute, &pod["uid"]));
    }
    lab.create(warning(5, &"of-another-pod".into()));
    // Only a kubelet has logs.
    lab.shim(
        "kubectl",
        r#"case "$*" in *logs*--previous=true*) echo "panic: no database";; *) exec "$REAL" "$@";; esac"#,
    );

    lab.run("-k app")
        .fails()
        .stderr_has("event BackOff: in minute 4")
        .stderr_lacks("in minute 1")
        .stderr_lacks("in minute 5")
        .stderr_has("panic: no database");
}
