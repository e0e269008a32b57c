//! What a run does side by side to save a round trip, and what still has to wait.

use lab::{configmap, eventually};

use crate::support::{lab, refuse, tracked};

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
fn a_first_contact_that_fails_after_the_first_reads_is_the_only_error_and_nothing_is_written() {
    let lab = lab();
    lab.step("plain").objects([configmap("a", "1")]);
    lab.step("other").objects([configmap("b", "1")]);
    tracked(&lab, "listed", [configmap("c", "1")]);
    let proxy = lab.reverse_proxy("");

    for args in ["plain other", "plain other --diff", "listed", "listed --delete"] {
        let held = proxy.intercept(|request| request.path == "/version");
        let mut run = lab.start(args);
        let version = held.next_of(&mut run).unwrap();
        run.wait_until("it reads", |run| !run.requests().is_empty());
        proxy.handle(|request| request.reply(401, &[], "Unauthorized"));
        refuse(version, 429);

        let outcome = run.finish().stderr_has("cannot reach the cluster of context lab").wrote_nothing();

        assert_eq!(outcome.code(), Some(if args.contains("--diff") { 2 } else { 1 }), "{outcome}");
        assert_eq!(outcome.stderr().to_lowercase().matches("error:").count(), 1, "{outcome}");
        outcome.never_says("interrupted");
    }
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
