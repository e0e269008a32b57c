//! A wait watches, and polls only where it may not.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use lab::{Lab, Running, configmap, json, wait};

use crate::support::{lab, refuse};

/// The step `app` waits until the ConfigMap `flag` has the value 2.
fn awaiting_a_flag() -> Lab {
    let lab = lab();
    lab.create(configmap("flag", "1"));
    lab.step("app").checks([wait("configmap/flag", "jsonpath={.data.key}=2").timeout("1h")]);
    lab
}

fn raise_flag(lab: &Lab) {
    lab.patch("configmap/flag", json!({"data": {"key": "2"}}));
}

fn count(run: &Running, verb: &str) -> usize {
    run.requests().iter().filter(|request| request.verb == verb && request.resource == "configmaps").count()
}

#[test]
fn a_wait_learns_of_a_change_from_its_watch() {
    let lab = awaiting_a_flag();
    let mut run = lab.start("-k app");
    run.wait_until("it watches", |run| count(run, "watch") > 0);
    let reads = count(&run, "get");

    raise_flag(&lab);

    let outcome = run.finish().succeeds();
    assert_eq!(
        outcome.requests().iter().filter(|request| request.verb == "get" && request.name == "flag").count(),
        reads
    );
}

#[test]
fn a_watch_that_is_cut_or_ends_or_has_expired_is_resumed() {
    let lab = awaiting_a_flag();
    let proxy = lab.reverse_proxy("");
    let watches = proxy.intercept(|request| request.is_watch());
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "reason": "Expired", "code": 410}});
    let mut run = lab.start("-k app");

    drop(watches.next_of(&mut run).unwrap());
    watches.next_of(&mut run).unwrap().reply(200, &[], "");
    watches.next_of(&mut run).unwrap().reply(200, &[], &format!("{expired}\n"));
    watches.next_of(&mut run).unwrap().reply(200, &[], r#"{"type": "MODIF"#);
    let last = watches.next_of(&mut run).unwrap();
    // The change falls between two watches.
    raise_flag(&lab);
    std::thread::spawn(|| last.forward());

    run.finish().succeeds().stdout_has("configmap/flag condition met");
}

#[test]
fn a_user_who_may_not_watch_or_list_is_polled_for() {
    for verbs in ["get", "get list"] {
        let lab = awaiting_a_flag();
        lab.confine().allow(verbs, "configmaps");
        let mut run = lab.start("-k app");
        run.wait_until("it polls", |run| count(run, "get") > 3);

        raise_flag(&lab);

        run.finish().succeeds().stderr_lacks("orbidden");
    }
}

/// The watch starts after the state that the wait is for, so it never has an event.
#[test]
fn a_read_that_fails_just_before_the_watch_is_made_again() {
    let lab = lab();
    lab.create(configmap("a", "1"));
    lab.step("app").checks([wait("configmap/a", "create").timeout("5m")]);
    let (has_listed, has_failed_since) = (AtomicBool::new(false), AtomicBool::new(false));
    let proxy = lab.reverse_proxy("");
    proxy.handle(move |request| {
        has_listed.fetch_or(request.path.contains("limit=1"), SeqCst);
        if request.path.ends_with("/configmaps/a")
            && !has_failed_since.fetch_or(has_listed.load(SeqCst), SeqCst)
        {
            return refuse(request, 429);
        }
        request.forward();
    });

    lab.run("app").succeeds().stderr_has("1 check passed");
}
