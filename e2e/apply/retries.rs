//! A cluster that is not ready, not steady or not there.

use lab::{Lab, Running, closed_port, configmap, crd, eventually, exec, service, thing};

use crate::support::{dead_webhook, lab};

fn install_dead_webhook(lab: &Lab) {
    lab.create(dead_webhook());
    lab.step("probe").objects([configmap("probe", "1").label("guarded", "yes")]);
    eventually("the webhook is in force", || {
        lab.sh("kubectl create -k probe --dry-run=server").code() == Some(1)
    });
}

#[test]
fn only_what_a_webhook_held_up_is_retried_and_that_is_said_once() {
    let lab = lab();
    install_dead_webhook(&lab);
    lab.step("app").objects([configmap("free", "1"), configmap("guarded", "1").label("guarded", "yes")]);

    let mut run = lab.start("-k app");
    run.wait_for("retrying");
    lab.kubectl("delete validatingwebhookconfiguration <ns>");

    let outcome = run.finish().succeeds().prints(["configmap/free created", "configmap/guarded created"]);
    assert_eq!(outcome.stderr().matches("retrying").count(), 1, "{outcome}");
    assert_eq!(outcome.writes().iter().filter(|write| write.ends_with("/free")).count(), 1);
}

#[test]
fn retries_end_at_the_timeout_and_never_take_in_an_invalid_object() {
    let lab = lab();
    install_dead_webhook(&lab);
    lab.step("app").objects([
        configmap("guarded", "1").label("guarded", "yes"),
        service("invalid").set("/spec/ports/0/port", 70_000),
    ]);

    let outcome = lab
        .run("-k app --timeout=500ms")
        .fails()
        .stderr_has("app/objects.yaml: ConfigMap <ns>/guarded")
        .stderr_has("failed calling webhook")
        .stderr_has("app/objects.yaml: Service <ns>/invalid");

    assert_eq!(outcome.writes().iter().filter(|write| write.ends_with("/invalid")).count(), 1);
}

#[test]
fn a_kind_that_is_not_there_yet_is_awaited_until_the_timeout() {
    let lab = lab();
    lab.step("operator").objects([lab::deployment("operator")]);
    lab.step("app").setting("dependsOn", ["../operator"]).objects([thing("<ns>.example.test", "t")]);
    lab.run("-k app --timeout=200ms").fails().stderr_has("app/objects.yaml: Thing").stderr_has("CRD");

    let mut run = lab.start("-k app");
    run.wait_for("retrying");
    lab.create(crd("<ns>.example.test"));

    run.finish().succeeds().stdout_has("thing.<ns>.example.test/t created");
}

#[test]
fn a_concurrent_write_throttling_and_server_errors_are_retried() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    // A real server cannot be made to give these on demand. Each apply gets the next one.
    lab.write(
        "errors",
        r#"Error from server (Conflict): Operation cannot be fulfilled on configmaps "a": the object has been modified; please apply your changes to the latest version and try again
Error from server (TooManyRequests): error when creating "STDIN": the server has received too many requests and has asked us to try again later (post configmaps)
Error from server: error when creating "STDIN": etcdserver: leader changed
Error from server (ServiceUnavailable): error when creating "STDIN": the server is currently unable to handle the request (post configmaps)
"#,
    );
    lab.shim(
        "kubectl",
        r#"[ "$1" = apply ] && [ -s errors ] || exec "$REAL" "$@"
           head -n 1 errors >&2; tail -n +2 errors > rest; mv rest errors; exit 1"#,
    );

    lab.run("-k app").succeeds().prints(["configmap/a created"]).stderr_has("retrying");
    assert_eq!(lab.read("errors"), "");
}

/// Starts a run that holds between its two steps until the file `go` exists.
fn held_between_steps(lab: &Lab, flags: &str) -> Running {
    lab.step("db").objects([configmap("db", "1")]).checks([exec("until test -f go; do sleep 0.1; done")]);
    lab.step("app").objects([configmap("app", "1")]).depends_on(["../db"]);
    let mut run = lab.start(&format!("-k app {flags}"));
    run.wait_for("yconverge check 1/1 exec");
    run
}

#[test]
fn a_run_outlasts_dropped_connections() {
    let lab = lab();
    let proxy = lab.proxy();
    let mut run = held_between_steps(&lab, "");

    proxy.drop_all();
    lab.write("go", "");
    run.wait_for("retrying");
    proxy.restore();

    run.finish().succeeds().wrote(["create configmaps/db", "create configmaps/app"]);
}

#[test]
fn a_cluster_that_goes_away_fails_the_run_at_the_timeout() {
    let lab = lab();
    let run = held_between_steps(&lab, "--timeout=500ms");

    lab.use_port(closed_port());
    lab.write("go", "");

    run.finish().fails().stderr_has("ConfigMap <ns>/app").stderr_has("refused");
}

#[test]
fn a_cluster_that_stalls_in_the_middle_does_not_hang_the_run() {
    let lab = lab();
    let proxy = lab.proxy();
    let run = held_between_steps(&lab, "--timeout=500ms");

    proxy.stall();
    lab.write("go", "");

    run.finish().fails().stderr_has("ConfigMap <ns>/app");
}

#[test]
fn a_write_whose_answer_was_lost_is_not_made_twice() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1").mode("replace")]);
    lab.shim(
        "kubectl",
        r#"[ "$1" = create ] && mkdir lost 2>/dev/null || exec "$REAL" "$@"
           "$REAL" "$@" >/dev/null; echo 'error: unexpected EOF' >&2; exit 1"#,
    );

    lab.run("-k app").succeeds().stdout_has("configmap/a created").wrote(["create configmaps/a"]);
}

#[test]
fn a_cluster_that_refuses_or_stalls_at_the_start_is_named_without_waiting_for_the_timeout() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    lab.proxy().stall();

    for port in [lab.proxy().port(), closed_port()] {
        lab.use_port(port);
        lab.run("-k app --timeout=1h")
            .fails()
            .prints_nothing()
            .stderr_has(&format!("context lab at https://127.0.0.1:{port}"));
    }
}

#[test]
fn a_login_that_the_server_refuses_is_not_retried() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    lab.edit_kubeconfig(|config| config["users"][0]["user"]["token"] = "expired".into());

    lab.run("-k app --timeout=1h").fails().stderr_has("context lab").stderr_has("logged in");
}

#[test]
fn version_skew_is_mentioned_only_when_a_run_fails() {
    let lab = lab();
    lab.step("good").objects([configmap("a", "1")]);
    lab.step("bad").objects([configmap("Not A Name", "1")]);
    lab.run("-k bad").fails().stderr_lacks("skew");
    lab.shim(
        "kubectl",
        r#"[ "$1" = version ] || exec "$REAL" "$@"
           echo '{"clientVersion": {"gitVersion": "v1.21.3"}}'"#,
    );

    lab.run("-k good").succeeds().stderr_lacks("skew");
    lab.run("-k bad").fails().stderr_has("kubectl is v1.21.3").stderr_has("skew");
}
