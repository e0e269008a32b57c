//! The lab itself, proved with plain kubectl so that the other tests can trust it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use lab::{
    Lab, Pod, claim, closed_port, configmap, crd, deployment, eventually, exec, is_alive, job, json, secret,
    service, statefulset, thing,
};

use crate::support::{PLUGIN, lab};

/// The message of the panic that `test` must end in.
fn failure_of<T>(test: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(test)).err();
    *panic.expect("a failure").downcast().unwrap()
}

#[test]
fn the_audit_shows_the_writes_of_one_command_of_one_lab() {
    let (lab, neighbour) = (lab(), lab());
    lab.step("app").objects([configmap("a", "1")]);

    let mut run =
        lab.program("sh", "-c").arg("kubectl apply -k app; until test -f go; do sleep 0.1; done").start();
    run.wait_for("configmap/a created");
    neighbour.sh("kubectl create configmap theirs").succeeds();
    lab.create(configmap("by-the-admin", "1"));
    lab.write("go", "");
    let first = run.finish();

    lab.sh("kubectl delete -k app").wrote(["delete configmaps/a"]);
    first.succeeds().wrote(["create configmaps/a"]);
}

#[test]
fn reads_and_dry_runs_are_audited_but_are_not_writes() {
    let lab = lab();
    lab.create(configmap("a", "1"));

    let outcome = lab
        .sh("kubectl get configmaps
             kubectl create configmap b --dry-run=server
             kubectl delete configmap a --dry-run=server")
        .wrote_nothing();

    let mut requests = outcome.requests();
    requests.retain(|request| request.resource == "configmaps");
    let verbs: Vec<_> = requests.iter().map(|request| &request.verb).collect();
    assert_eq!(verbs, ["list", "create", "delete"]);
}

#[test]
fn a_confined_user_has_only_what_it_was_allowed() {
    let lab = lab();
    lab.confine().allow("create", "configmaps");

    lab.sh("kubectl create configmap a").succeeds().wrote(["create configmaps/a"]);
    lab.sh("kubectl get configmaps").fails().stderr_has("Forbidden");
}

#[test]
fn the_node_rolls_out_workloads_and_ends_jobs_as_told() {
    let lab = lab();
    lab.node().runs_everything().mark("bad", Pod::Failed);
    lab.step("app").objects([deployment("web").replicas(2), statefulset("db"), job("good"), job("bad")]);

    lab.kubectl("apply -k app");

    lab.sh("kubectl rollout status deployment/web statefulset/db &&
            kubectl wait --for=condition=complete job/good &&
            kubectl wait --for=condition=failed job/bad")
        .succeeds();
}

#[test]
fn the_node_moves_a_pod_between_states_and_leaves_other_labs_alone() {
    let (lab, neighbour) = (lab(), lab());
    neighbour.create(statefulset("db"));
    lab.create(statefulset("db"));
    let status = |lab: &Lab| lab.find("pod/db-0").unwrap_or_default()["status"].to_string();

    for (state, sign) in [
        (Pod::Unschedulable, "Insufficient cpu"),
        (Pod::Waiting("ImagePullBackOff"), "ImagePullBackOff"),
        (Pod::Crashing, "CrashLoopBackOff"),
        (Pod::Unready, "startedAt"),
        (Pod::Ready, r#""ready":true"#),
    ] {
        lab.node().mark("db", state);
        eventually(sign, || status(&lab).contains(sign));
    }

    assert_eq!(neighbour.get("pod/db-0")["status"]["phase"], "Pending");
}

#[test]
fn the_proxy_forwards_delays_drops_and_stalls() {
    let lab = lab();
    let ask = |timeout| lab.sh(&format!("kubectl get --raw /livez --request-timeout={timeout}"));
    let proxy = lab.proxy();

    ask("30s").succeeds().stdout_has("ok");
    assert_eq!(proxy.connections(), 1);

    proxy.drop_all();
    ask("1s").fails();
    proxy.restore();

    proxy.stall();
    ask("1s").fails().stderr_has("Unable to connect");
    proxy.restore();

    // The TLS handshake and the request are a round trip each.
    proxy.delay(Duration::from_millis(500));
    assert!(ask("30s").succeeds().elapsed() >= Duration::from_secs(1));
}

#[test]
fn the_proxy_drops_as_many_connections_as_told() {
    let lab = lab();
    lab.proxy().drop_next(1);
    let port = lab.proxy().port();
    let ask = format!("curl --silent --insecure https://127.0.0.1:{port}/livez");

    lab.sh(&ask).prints_nothing();
    lab.sh(&ask).succeeds().stdout_has("ok");
}

#[test]
fn the_builders_make_objects_that_the_server_accepts() {
    let lab = lab();
    lab.create(crd("<ns>.example.test"));
    lab.kubectl("wait --for=condition=established crd/things.<ns>.example.test");
    lab.step("base").objects([secret("s", "1"), claim("data")]);
    lab.step("app")
        .resource("../base")
        .kustomize("namePrefix", "x-")
        .objects([service("web"), thing("<ns>.example.test", "t")]);

    lab.sh("kubectl apply -k app").succeeds().prints([
        "secret/x-s created",
        "service/x-web created",
        "persistentvolumeclaim/x-data created",
        "thing.<ns>.example.test/x-t created",
    ]);

    lab.patch_status("things.<ns>.example.test/x-t", json!({"phase": "Up"}));
    let live = lab.get("things.<ns>.example.test/x-t");
    assert_eq!(live["status"]["phase"], "Up");
}

#[test]
fn a_lab_can_have_a_cluster_of_its_own() {
    let (shared, own) = (lab(), Lab::on_own_cluster(PLUGIN));

    assert!(own.has("namespace/<ns>"));
    assert!(!own.has(&format!("namespace/{}", shared.namespace())));
}

#[test]
fn settings_in_cue_evaluate() {
    let lab = Lab::offline(PLUGIN);
    lab.step("data/my-db").in_cue();
    lab.step("app")
        .depends_on(["../data/my-db"])
        .checks([exec("true")])
        .setting("inventory", "shop")
        .in_cue();

    let settings = lab.sh("cue export ./app").succeeds().json();

    let checks = json!([{"kind": "exec", "command": "true"}]);
    let expected = json!({"step": {"checks": checks}, "yconverge": {"inventory": "shop"}});
    assert_eq!(settings, expected);
    assert!(!lab.path("app/yconverge.yaml").exists());
}

#[test]
fn without_a_kubeconfig_kubectl_calls_only_a_closed_port() {
    Lab::offline(PLUGIN)
        .sh("kubectl get --raw /livez")
        .fails()
        .stderr_has(&format!("127.0.0.1:{} was refused", closed_port()));
}

#[test]
fn programs_can_be_watched_replaced_and_hidden() {
    let lab = Lab::offline(PLUGIN).without("cue");
    let spy = lab.spy("kubectl");
    lab.shim("helm", "echo shim of $1");

    lab.sh("kubectl version --client").stdout_has("Client");
    lab.sh("helm template").prints(["shim of template"]);
    lab.sh("cue version").exits(127);

    assert_eq!(spy.calls(), ["version --client"]);
}

#[test]
fn a_command_in_the_background_gets_signals() {
    let lab = Lab::offline(PLUGIN);
    let script = "trap 'exit 7' INT; echo up; while :; do sleep 0.1; done";

    let mut run = lab.program("sh", "-c").arg(script).start();
    run.wait_for("up");

    run.interrupt().exits(7);
}

#[test]
fn a_command_gets_signals_that_the_test_program_ignores() {
    let lab = Lab::offline(PLUGIN);
    let script = "trap '' INT; exec \"$0\" --exact lab_self_test::a_command_in_the_background_gets_signals";
    let this_program = std::env::current_exe().unwrap();

    lab.program("sh", "-c")
        .arg(script)
        .arg(this_program.to_str().unwrap())
        .run()
        .succeeds()
        .stdout_has("1 passed");
}

#[test]
fn a_command_over_its_limit_fails_the_test_and_is_ended_with_its_children() {
    let lab = Lab::offline(PLUGIN);
    let command = lab.program("sh", "-c 'sleep 600 & echo $! > pid; wait'");

    let failure = failure_of(|| command.limit(Duration::from_secs(2)).run());

    assert!(failure.contains("did not end within 2s"), "{failure}");
    let child = lab.read("pid").trim().parse().unwrap();
    eventually("the child has ended", || !is_alive(child));
}

#[test]
fn a_failed_assertion_shows_the_whole_output() {
    let lab = Lab::offline(PLUGIN);

    let failure = failure_of(|| lab.sh("echo out; echo err >&2; exit 3").succeeds());

    let output = "--- stdout\nout\n--- stderr\nerr\n--- exit status: 3";
    assert!(failure.ends_with(output), "{failure}");
}

#[test]
#[should_panic(expected = "expected no Warning: two")]
fn a_warning_that_no_assertion_has_named_fails_the_test() {
    Lab::offline(PLUGIN).sh("echo Warning: one >&2; echo Warning: two >&2").stderr_has("one");
}
