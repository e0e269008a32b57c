//! What a wait decides and says about pods: crash loops, probes, logs and earlier revisions.

use lab::{Lab, Manifest, Pod, configmap, deployment, eventually, job, rollout, statefulset};

use crate::support::lab;

/// Only a kubelet has logs.
fn with_logs(lab: &Lab, script: &str) {
    lab.shim("kubectl", &format!(r#"case "$1" in logs) {script};; *) exec "$REAL" "$@";; esac"#));
}

fn with_rolled_out(workload: Manifest, name: &str, state: Pod) -> Lab {
    let lab = lab();
    lab.node().mark(name, state);
    lab.step("app").objects([workload]);
    lab.kubectl("apply -k app");
    lab.kubectl("rollout status -k app");
    lab
}

#[test]
fn a_crash_loop_that_kubernetes_calls_ready_passes_only_a_rollout_that_did_not_wait() {
    let lab = with_rolled_out(deployment("web"), "web", Pod::Restarted);
    with_logs(&lab, "echo no database");

    lab.run("-k app --wait --timeout=1s").fails().stderr_has("restarted after Error (exit code 1)");
    lab.run("-k app --status").exits(1).stdout_has("has yet to stay up").stdout_has("no database");

    lab.step("app").checks([rollout("deployment/web").timeout("1h")]);
    let requests = lab.run("-k app").succeeds().requests();
    assert!(!requests.iter().any(|request| request.resource == "pods"), "{requests:?}");
}

#[test]
fn a_rollout_that_has_seen_a_crash_does_not_pass_at_the_restart() {
    let lab = lab();
    lab.may_warn("CrashLoopBackOff");
    lab.node().mark("web", Pod::Crashing);
    lab.step("app").objects([deployment("web")]).checks([rollout("deployment/web").timeout("1h")]);
    with_logs(&lab, "echo no database");

    let mut run = lab.start("-k app");
    run.wait_for("no database");
    lab.node().mark("web", Pod::Restarted);
    lab.kubectl("rollout status deployment/web");
    let reads =
        |run: &lab::Running| run.requests().iter().filter(|request| request.resource == "pods").count();
    let before = reads(&run);
    run.wait_until("it has looked twice more", |run| reads(run) > before + 1);

    let outcome = run.interrupt().stdout_lacks("successfully");
    assert_eq!(outcome.stderr().matches("no database").count(), 1, "{outcome}");
}

#[test]
fn a_workload_that_crashes_while_another_is_awaited_does_not_pass() {
    let lab = with_rolled_out(deployment("web"), "web", Pod::Ready);
    lab.node().mark("slow", Pod::Waiting("ErrImagePull"));
    lab.step("app").objects([deployment("web"), deployment("slow")]);

    let mut run = lab.start("-k app --wait --timeout=1h");
    run.wait_for("ErrImagePull");
    lab.node().mark("web", Pod::Restarted).mark("slow", Pod::Ready);

    run.wait_for("deployment.apps/web: pod web-");
}

#[test]
fn the_failed_pod_of_a_job_with_the_same_labels_is_not_held_against_a_deployment() {
    let lab = with_rolled_out(deployment("web"), "web", Pod::Ready);
    lab.node().mark("backup", Pod::Crashing);
    lab.create(job("backup").set("/spec/template/metadata/labels/app", "web"));
    eventually("the Job's pod crashes", || lab.kubectl("get pods").contains("CrashLoopBackOff"));

    lab.run("-k app --wait").succeeds().stderr_lacks("backup");
}

#[test]
fn a_log_is_kept_for_the_error_and_one_that_cannot_be_read_is_said_to_be() {
    let lab = lab();
    lab.may_warn("CrashLoopBackOff");
    lab.node().mark("load", Pod::Crashing);
    lab.step("app").objects([job("load")]);
    with_logs(&lab, "if test -e gone; then echo pod not found >&2; exit 1; fi; echo bad row");

    let mut run = lab.start("-k app --wait --timeout=1h");
    run.wait_for("bad row");
    lab.write("gone", "");
    lab.node().mark("load", Pod::Failed);

    let outcome = run.finish().fails();
    assert_eq!(outcome.stderr().matches("bad row").count(), 2, "{outcome}");
    lab.run("-k app --wait").fails().stderr_has("cannot read the log of main").stderr_has("pod not found");
}

#[test]
fn a_failing_probe_is_named_and_its_old_pod_gets_the_command_to_delete_it() {
    let lab = lab();
    lab.node().mark("db", Pod::Unready);
    lab.step("app").objects([statefulset("db")]);
    lab.kubectl("apply -k app");
    eventually("the probe has failed", || lab.kubectl("get events").contains("Unhealthy"));
    lab.run("-k app --status").exits(1).stdout_has("container main: Readiness probe failed");

    lab.step("app").objects([statefulset("db").image("example.test/app:2")]);

    lab.start("-k app --wait --timeout=1h").wait_for("kubectl -n <ns> delete pod db-0");
}

#[test]
fn a_missed_deadline_stands_until_the_run_changes_something_that_the_pods_need() {
    let lab = lab();
    let web = deployment("web")
        .set("/spec/progressDeadlineSeconds", 1)
        .set("/spec/template/spec/containers/0/envFrom/0/configMapRef/name", "env");
    lab.step("config").objects([configmap("other", "1")]);
    lab.step("app")
        .objects([web])
        .depends_on(["../config"])
        .checks([rollout("deployment/web").timeout("1h")]);
    lab.run("-k app").fails().stderr_has("exceeded its progress deadline");
    lab.step("config").objects([configmap("other", "2")]);
    lab.run("-k app").fails().stderr_has("exceeded its progress deadline");

    lab.step("config").objects([configmap("env", "1")]);
    let mut run = lab.start("-k app");
    run.wait_for("0 of 1 updated replicas are available");
    lab.node().runs_everything();

    run.finish().succeeds();
}

#[test]
fn the_replace_of_a_job_warns_only_while_it_runs() {
    let lab = lab();
    lab.step("app").objects([job("load").mode("replace")]);
    lab.run("-k app").succeeds();
    eventually("it is active", || lab.get("job/load")["status"]["active"] == 1);

    let mut run = lab.start("-k app --wait");
    run.wait_for("is replaced, although it is still running");
    lab.node().runs_everything();
    run.finish().succeeds();

    lab.run("-k app").succeeds().stderr_lacks("still running");
}

#[test]
fn a_secret_that_only_the_pod_knows_is_masked_in_its_log() {
    let web = deployment("web").set("/spec/template/spec/containers/0/envFrom/0/secretRef/name", "outside");
    let lab = with_rolled_out(web, "web", Pod::Restarted);
    lab.create(lab::secret("outside", "made-up-value"));
    with_logs(&lab, "echo connecting with made-up-value");

    lab.run("-k app --status").exits(1).stdout_has("connecting with ***").never_says("made-up-value");
}
