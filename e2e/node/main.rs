//! Tests with pods that really run. `make test-node` runs them, and `make test` does not.

use std::time::Duration;

use lab::{
    Manifest, NodeLab, Outcome, Running, Value, configmap, deployment, job, json, rollout, statefulset,
};

const IMAGE: &str = "busybox:1.37";
const POD: &str = "/spec/template/spec";
const SERVER: &str = "echo listening; httpd -f -p 8080";
const IDLE: &str = "trap 'exit 0' TERM; sleep 3600 & wait";
const WAIT: &str = "-k app --wait --timeout=10m";

fn lab_with(objects: impl IntoIterator<Item = Manifest>) -> NodeLab {
    let lab = NodeLab::new(env!("CARGO_BIN_EXE_kubectl-yconverge"));
    lab.step("app").objects(objects);
    lab
}

/// A node may be slow, or have to pull the image first.
fn start(lab: &NodeLab, args: &str) -> Running {
    lab.command(args).limit(Duration::from_secs(660)).start()
}

#[track_caller]
fn run(lab: &NodeLab, args: &str) -> Outcome {
    // The pods of these tests are in trouble on purpose.
    lab.may_warn(": pod ");
    start(lab, args).finish()
}

fn running(workload: Manifest, script: &str) -> Manifest {
    let workload = workload.image(IMAGE).set(&format!("{POD}/terminationGracePeriodSeconds"), 2);
    with(workload, "command", json!(["sh", "-c", script]))
}

/// Sets a field of the main container.
fn with(workload: Manifest, field: &str, value: Value) -> Manifest {
    workload.set(&format!("{POD}/containers/0/{field}"), value)
}

fn probe(port: u16) -> Value {
    json!({"tcpSocket": {"port": port}, "periodSeconds": 3})
}

fn with_sidecar(job: Manifest) -> Manifest {
    let command = ["sh", "-c", "trap 'exit 143' TERM; sleep 3600 & wait"];
    let sidecar = json!({"name": "relay", "image": IMAGE, "command": command, "restartPolicy": "Always"});
    job.set(&format!("{POD}/initContainers/0"), sidecar)
}

#[test]
fn healthy_workloads_roll_out_with_no_warning() {
    let agent = deployment("agent").set("/kind", "DaemonSet").unset("/spec/replicas");
    let healthy = |workload| with(running(workload, SERVER), "readinessProbe", probe(8080));
    let lab = lab_with([deployment("web"), statefulset("db"), agent].map(healthy));
    lab.step("app").checks([rollout("deployment,statefulset,daemonset").timeout("10m")]);

    run(&lab, "-k app").succeeds().stderr_lacks("Warning");
    run(&lab, "-k app --status").succeeds();
}

#[test]
fn a_crash_loop_shows_its_log_at_once_and_passes_at_no_restart() {
    let script = "echo port in use; sleep 3; exit 7";
    let lab = lab_with([running(deployment("web"), script).set("/spec/minReadySeconds", 590)]);
    start(&lab, WAIT).wait_for("exit code 7").wait_for("port in use");

    lab.step("app").objects([running(deployment("web"), script)]);
    let restarts = || lab.get("pods")["items"][0]["status"]["containerStatuses"][0]["restartCount"].as_u64();
    lab::eventually("it has crashed twice", || restarts() >= Some(2));

    run(&lab, "-k app --wait --timeout=45s").fails().stderr_has("port in use");
    run(&lab, "-k app --status").exits(1).stdout_has("port in use");
}

#[test]
fn a_container_that_crashes_once_passes_when_it_has_stayed_up() {
    let script = format!("test -e /state/ran || {{ touch /state/ran; exit 1; }}; {SERVER}");
    let web = with(running(deployment("web"), &script), "readinessProbe", probe(8080));
    let web = with(web, "volumeMounts", json!([{"name": "state", "mountPath": "/state"}]));
    let lab = lab_with([web.set(&format!("{POD}/volumes/0"), json!({"name": "state", "emptyDir": {}}))]);

    run(&lab, WAIT).succeeds().stderr_has("Warning: deployment.apps/web: pod web-");
}

#[test]
fn a_failing_readiness_probe_is_named_with_the_log() {
    let lab = lab_with([with(running(deployment("web"), SERVER), "readinessProbe", probe(9090))]);

    start(&lab, WAIT).wait_for("Readiness probe failed").wait_for("listening");
}

#[test]
fn a_liveness_probe_is_blamed_and_not_the_exit_code() {
    let web = with(running(deployment("web"), IDLE), "livenessProbe", probe(9090));
    let lab = lab_with([web.set("/spec/minReadySeconds", 590)]);

    let mut waiting = start(&lab, WAIT);
    waiting.wait_for("Liveness probe failed");

    waiting.interrupt().stderr_lacks("exit code");
}

#[test]
fn a_failing_init_container_is_named_with_its_log() {
    let setup = json!({"name": "setup", "image": IMAGE, "command": ["sh", "-c", "echo no licence; exit 2"]});
    let lab = lab_with([running(deployment("web"), IDLE).set(&format!("{POD}/initContainers/0"), setup)]);

    start(&lab, WAIT).wait_for("container setup").wait_for("no licence");
}

#[test]
fn a_missing_volume_is_named_and_then_holds_up_the_statefulset() {
    let db = running(statefulset("db"), IDLE);
    let mounting = with(db.clone(), "volumeMounts", json!([{"name": "tls", "mountPath": "/tls"}]));
    let volume = json!({"name": "tls", "secret": {"secretName": "tls"}});
    let lab = lab_with([mounting.set(&format!("{POD}/volumes/0"), volume)]);
    start(&lab, WAIT).wait_for(r#"secret "tls" not found"#);

    lab.step("app").objects([db]);
    let mut waiting = start(&lab, WAIT);
    waiting.wait_for("kubectl -n <ns> delete pod db-0");
    lab.kubectl("delete pod db-0 --wait=false");

    waiting.finish().succeeds();
}

#[test]
fn the_run_that_brings_a_missing_config_map_passes_after_a_missed_deadline() {
    let web = with(running(deployment("web"), IDLE), "envFrom", json!([{"configMapRef": {"name": "env"}}]));
    let web = web.set("/spec/progressDeadlineSeconds", 15);
    let lab = lab_with([web.clone()]);
    run(&lab, WAIT).fails().stderr_has("exceeded its progress deadline");

    lab.step("app").objects([web, configmap("env", "1")]);

    run(&lab, WAIT).succeeds();
}

#[test]
fn a_failed_job_blames_its_main_container_and_not_its_sidecar() {
    let lab = lab_with([with_sidecar(running(job("load"), "echo bad row; exit 4"))]);

    run(&lab, WAIT).fails().stderr_has("exit code 4").stderr_has("bad row").stderr_lacks("container relay");
}

#[test]
fn a_job_that_succeeds_reports_no_error_and_traces_its_last_lines() {
    let lab = lab_with([with_sidecar(running(job("load"), "echo $((6 * 7)) rows"))]);

    run(&lab, &format!("{WAIT} -v")).succeeds().stderr_has("42 rows").stderr_lacks("exit code");
}

#[test]
fn a_job_that_deletes_its_pod_still_shows_its_log() {
    let failing = || running(job("load"), "sleep 3; echo bad row; exit 4");
    let endless = running(job("load"), &format!("sleep 3; echo bad row; {IDLE}"));
    for load in [
        failing().set(&format!("{POD}/restartPolicy"), "OnFailure"),
        failing().set("/spec/ttlSecondsAfterFinished", 0),
        endless.set("/spec/activeDeadlineSeconds", 60),
    ] {
        let outcome = run(&lab_with([load]), WAIT).fails();

        let (_, error) = outcome.stderr().split_once("will not become ready").unwrap();
        assert!(error.contains("bad row"), "{outcome}");
    }
}

#[test]
fn replacing_a_running_job_is_warned_of() {
    let lab = lab_with([running(job("load"), IDLE).mode("replace")]);
    run(&lab, "-k app").succeeds().stderr_lacks("Warning");
    lab::eventually("it is active", || lab.get("job/load")["status"]["active"] == 1);

    run(&lab, "-k app --timeout=10m").succeeds().stderr_has("is replaced, although it is still running");
}
