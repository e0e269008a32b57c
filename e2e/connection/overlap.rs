//! What a run does side by side to save a round trip, and what still has to wait.

use lab::{Exchange, configmap, eventually, exec, json};

use crate::support::{lab, refuse, tracked, with_templates};

fn fail_only_the_version(request: Exchange) {
    if request.path == "/version" { request.reply(401, &[], "Unauthorized") } else { request.forward() }
}

#[test]
fn the_first_reads_do_not_wait_for_the_version_and_the_writes_do() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let proxy = lab.reverse_proxy("");
    let held = proxy.intercept(|request| request.path == "/version");
    let mut run = lab.start("app");

    let version = held.next_of(&mut run).unwrap();
    run.wait_until("it reads", |run| run.requests().iter().any(|request| request.name == "a"));

    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(run.requests().iter().all(|request| request.verb == "get"));
    version.forward();
    run.finish().succeeds().prints(["configmap/a created"]);
}

#[test]
fn only_a_few_reads_go_beside_the_version_and_it_may_be_slow_once_they_are_answered() {
    let lab = lab();
    let steps = Vec::from_iter((0..8).map(|at| format!("step{at}")));
    for step in &steps {
        lab.step(step).objects(["a", "b"].map(|name| configmap(&format!("{step}-{name}"), "1")));
    }
    let proxy = lab.reverse_proxy("");
    let held = proxy.intercept(|request| request.path == "/version");
    let mut run = lab.start(&format!("{} --diff", steps.join(" ")));

    let _queued_for_too_long = held.next_of(&mut run).unwrap();
    let again = held.next_of(&mut run).unwrap();

    assert!((1..=8).contains(&run.requests().len()), "{:?}", run.requests());
    again.forward();
    run.finish().exits(1).stdout_has("step7-b");
}

#[test]
fn a_step_is_announced_while_its_first_reads_still_wait() {
    let lab = lab();
    lab.step("db").objects([configmap("a", "1")]);
    lab.step("app").objects([configmap("b", "1")]).depends_on(["../db"]);
    let proxy = lab.reverse_proxy("");
    let held =
        proxy.intercept(|request| request.path == "/version" || request.path.ends_with("/configmaps/a"));
    let mut run = lab.start("app");
    let mut both = [held.next_of(&mut run).unwrap(), held.next_of(&mut run).unwrap()];
    both.sort_by_key(|request| request.path == "/version");
    let [read, version] = both;
    drop(held);

    version.forward();

    run.wait_for("dependency db");
    read.forward();
    run.finish().succeeds();
}

#[test]
fn a_first_read_that_is_told_to_wait_says_nothing_if_the_first_contact_then_fails() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let proxy = lab.reverse_proxy("");
    proxy.handle(|request| {
        if request.path == "/version" {
            std::thread::sleep(std::time::Duration::from_millis(700));
            fail_only_the_version(request)
        } else {
            request.reply(429, &["Retry-After: 1"], "slow down")
        }
    });

    lab.run("app").fails().stderr_has("cannot reach the cluster").stderr_lacks("retrying");
}

#[test]
fn a_first_contact_that_fails_after_the_first_reads_is_the_only_error_and_nothing_is_written() {
    let lab = lab();
    lab.step("plain").objects([configmap("a", "1")]);
    lab.step("other").objects([configmap("b", "1")]);
    tracked(&lab, "listed", [configmap("c", "1")]);
    lab.step("command").checks([exec("touch <root>/began")]);
    with_templates(&lab, [], "");
    let proxy = lab.reverse_proxy("");

    for (args, code) in [
        ("plain other command", 1),
        ("plain other --diff", 2),
        ("plain --status", 2),
        ("listed", 1),
        ("app", 1),
    ] {
        let held = proxy.intercept(|request| request.path == "/version");
        let mut run = lab.start(args);
        let version = held.next_of(&mut run).unwrap();
        run.wait_until("it reads", |run| !run.requests().is_empty());
        proxy.handle(fail_only_the_version);
        fail_only_the_version(version);

        let outcome = run.finish().exits(code).prints_nothing().wrote_nothing().never_says("interrupted");

        let outcome = outcome.stderr_has("cannot reach the cluster of context lab");
        assert_eq!(outcome.stderr().to_lowercase().matches("error:").count(), 1, "{outcome}");
    }
    assert!(!lab.path("began").exists());
    assert_eq!(lab.run("plain -o json").fails().json()["steps"], json!([]));
    lab.run("listed --delete").fails().stderr_has("cannot reach the cluster").wrote_nothing();
}

#[test]
fn a_cluster_that_is_out_of_reach_hides_no_mistake_and_stops_no_check_that_needs_none() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]).checks([exec("sleep 0.3")]);
    lab.step("broken").kustomize("resorces", json!([]));
    let proxy = lab.reverse_proxy("");
    proxy.handle(fail_only_the_version);

    lab.run("broken").fails().stderr_has("resorces").stderr_lacks("cannot reach");
    lab.run("app -l no=thing").fails().stderr_has("no=thing").stderr_lacks("cannot reach");
    lab.run("app --checks-only").succeeds().stderr_has("1 check passed");
}

#[test]
fn a_missing_namespace_is_refused_without_a_wait_for_the_check_of_fields() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1").namespace("<ns>-absent")]);
    let proxy = lab.reverse_proxy("");
    let _unanswered = proxy.intercept(|request| request.path.contains("dryRun"));

    lab.run("app --timeout=1h").fails().stderr_has("the namespace <ns>-absent does not exist");
}

#[test]
fn a_check_of_fields_that_is_refused_is_repeated_for_one_object_of_a_shape() {
    let lab = lab();
    lab.step("app").objects(["a", "b", "c"].map(|name| configmap(name, "1")));
    let proxy = lab.reverse_proxy("");
    let held = proxy.intercept(|request| request.path.contains("dryRun"));
    let mut run = lab.start("app");

    let refused = std::iter::from_fn(|| held.next_of(&mut run)).map(|request| refuse(request, 403)).count();

    run.finish().succeeds();
    assert_eq!(refused, 4);
}

#[test]
fn the_fields_of_new_objects_are_checked_once_and_beside_their_namespace() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let proxy = lab.reverse_proxy("");
    let own = format!("/api/v1/namespaces/{}", lab.namespace());
    let held = proxy.intercept(move |request| request.path == own);
    let mut run = lab.start("app");

    let namespace = held.next_of(&mut run).unwrap();
    run.wait_until("it checks the fields", |run| run.requests().iter().any(|request| request.dry_run));
    drop(held);
    namespace.forward();

    let requests = run.finish().succeeds().prints(["configmap/a created"]).requests();
    assert_eq!(requests.iter().filter(|request| request.dry_run).count(), 1, "{requests:?}");
}

#[test]
fn the_kubectl_for_an_edit_starts_beside_the_read_and_is_the_one_that_writes() {
    let lab = lab();
    let kubectl = lab.spy("kubectl");
    let proxy = lab.reverse_proxy("");
    lab.step("app").objects([configmap("a", "1")]);
    lab.run("app").succeeds();
    let before = kubectl.calls_with("apply").len();
    lab.step("app").objects([configmap("a", "2")]);
    let held = proxy.intercept(|request| request.path.ends_with("/configmaps/a"));
    let mut run = lab.start("app");

    let read = held.next_of(&mut run).unwrap();
    eventually("kubectl has started", || kubectl.calls_with("apply").len() > before);
    drop(held);
    read.forward();

    run.finish().succeeds().prints(["configmap/a configured"]);
    assert_eq!(kubectl.calls_with("apply").len(), before + 1);
}
