//! A run that is interrupted, killed, or no longer listened to.

use lab::{Lab, Outcome, Running, configmap, eventually, exec, is_alive, json};

use crate::support::{PLUGIN, lab};

fn pid_in(lab: &Lab, file: &str) -> u32 {
    eventually("the process has started", || lab.path(file).exists() && lab.read(file).ends_with('\n'));
    lab.read(file).trim().parse().unwrap()
}

#[test]
fn a_signal_ends_a_check_with_its_descendants() {
    type Stop = fn(Running) -> Outcome;
    for (stop, code) in [(Running::interrupt as Stop, 130), (Running::ctrl_c, 130), (Running::terminate, 143)]
    {
        let lab = Lab::offline(PLUGIN);
        lab.write("stubborn", "trap '' INT TERM; echo $$ > pid; exec sleep 600");
        lab.step("app").checks([exec("(sh stubborn; true) & wait").timeout("1h")]);
        let run = lab.start("-k app");
        let grandchild = pid_in(&lab, "pid");

        stop(run).exits(code);

        eventually("the grandchild has ended", || !is_alive(grandchild));
    }
}

#[test]
fn a_signal_ends_a_kubectl_that_waits_for_the_server() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let proxy = lab.reverse_proxy("");
    let writes = proxy.intercept(|request| request.is_write());
    let mut run = lab.start("-k app --timeout=1h");
    let _unanswered = writes.next_of(&mut run).unwrap();

    run.terminate().exits(143);
}

#[test]
fn a_run_killed_between_a_delete_and_its_create_is_completed_by_the_next() {
    let lab = lab();
    lab.create(configmap("anew", "1").set("/metadata/finalizers/0", "example.test/hold"));
    lab.step("app").objects([
        configmap("once", "2").mode("create"),
        configmap("anew", "2").mode("replace"),
        configmap("plain", "2"),
    ]);
    let mut run = lab.start("-k app");
    run.wait_until("it has deleted", |run| run.requests().iter().any(|request| request.verb == "delete"));
    run.kill();
    lab.patch("configmap/anew", json!({"metadata": {"finalizers": null}}));

    lab.run("-k app").succeeds();

    assert_eq!(lab.kubectl("get configmaps once anew plain -o jsonpath={..data.key}"), "2 2 2");
}

#[test]
fn a_closed_stdout_stops_nothing() {
    let lab = lab();
    lab.step("db").objects([configmap("db", "1")]).checks([exec("until test -f closed; do sleep 0.1; done")]);
    lab.step("app").objects([configmap("app", "1")]).depends_on(["../db"]);

    lab.sh("{ kubectl yconverge -k app; echo $? > code; } | { head -n 1; exec <&-; touch closed; }")
        .prints(["yconverge dependency db"])
        .stderr_lacks("pipe")
        .wrote(["create configmaps/db", "create configmaps/app"]);

    assert_eq!(lab.read("code"), "0\n");
}
