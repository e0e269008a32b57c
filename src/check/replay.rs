//! Replays what a real node reported, from `testdata/pods`, through the diagnosis.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::diagnosis::{self, Evidence, PodProblem, Severity};
use super::pods::Pods;
use super::readiness::{self, ReadinessHints};
use super::restarts::Restarts;
use crate::k8s::json::Json;
use crate::k8s::status::Readiness;
use crate::run_options::RunOptions;

/// For each second of a wait that begins `from` seconds into a recording: the verdict and the problems.
/// The last state holds for `extra` more seconds, and the wait's clock is `skew` seconds ahead of the node's.
fn replay(name: &str, from: i64, extra: i64, skew: i64) -> Vec<(Readiness, Vec<PodProblem>)> {
    let text = std::fs::read_to_string(format!("{}/testdata/pods/{name}.jsonl", env!("CARGO_MANIFEST_DIR")));
    let lines: Vec<Value> = text.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let time = |line: &Value| line.text("/time").parse::<Timestamp>().unwrap().as_second();
    let clock = |second| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second + skew);
    let (start, end) = (time(&lines[0]) + from, time(lines.last().unwrap()) + extra);
    let (mut pods, mut restarts) = (Pods::default(), Restarts::new(clock(start)));
    let look = |second| {
        let past = || lines.iter().filter(|line| time(line) <= second);
        let live = |kind: &str| {
            let of_kind = past().filter(|line| line["object"].kind() == kind);
            let newest: BTreeMap<_, _> = of_kind.map(|line| (line["object"].name(), line)).collect();
            let existing = newest.into_values().filter(|line| line["type"] != "DELETED");
            existing.map(|line| line["object"].clone()).collect::<Vec<_>>()
        };
        let workload = &past().rfind(|line| line["object"].name() == name).unwrap()["object"];
        pods.update(Pods::among(live("Pod"), workload, &[]), workload);
        let (events, options) = (&live("Event"), &RunOptions::default());
        let mut evidence = Evidence { events, restarts: &mut restarts, now: clock(second), options };
        let problems = diagnosis::diagnose(workload, &pods, &mut evidence);
        let own = readiness::status(workload, ReadinessHints::default());
        (diagnosis::verdict(own, &problems), problems)
    };
    (start..=end).map(look).collect()
}

fn first_pass(looks: &[(Readiness, Vec<PodProblem>)]) -> Option<usize> {
    looks.iter().position(|(verdict, _)| matches!(verdict, Readiness::Ready(_)))
}

#[test]
fn a_crash_loop_passes_at_no_restart_wherever_the_wait_begins_and_whatever_the_clocks_say() {
    for skew in [0, 3600, -3600] {
        assert_eq!(first_pass(&replay("crash-loop", 29, 0, skew)), None, "with a skew of {skew}");
    }
    // By then it has crashed twice.
    for from in 41..110 {
        assert_eq!(first_pass(&replay("crash-loop", from, 0, 0)), None, "from second {from}");
    }
    assert_eq!(first_pass(&replay("liveness", 48, 0, 0)), None);
}

#[test]
fn a_container_that_recovers_passes_once_it_has_outlasted_its_last_run() {
    // It ran for 5 s, and its restart shows at second 30.
    assert_eq!(first_pass(&replay("one-crash", 26, 60, 0)), Some(4 + 5 + 15));
    assert_eq!(first_pass(&replay("one-crash", 32, 60, 0)), Some(0), "one crash before the wait is no loop");
}

#[test]
fn each_problem_is_named_and_nothing_else() {
    let refused = "probe failed: dial tcp";
    for (name, expected) in [
        ("crash-loop", vec!["container main: Error (exit code 1)"]),
        ("init-crash", vec!["container setup: Error (exit code 2)"]),
        ("liveness", vec![&*format!("container main: restarted after Liveness {refused}")]),
        ("readiness", vec![&*format!("container main: Readiness {refused}")]),
        ("missing-volume", vec!["FailedMount: MountVolume.SetUp failed for volume \"d\""]),
        ("job-fails", vec!["container main: Error (exit code 4)"]),
        ("job-on-failure", vec!["container main: Error (exit code 4)"]),
        ("job-succeeds", vec![]),
        ("job-deadline", vec![]),
        ("slow-start", vec![]),
    ] {
        let mut named: Vec<_> =
            replay(name, 0, 0, 0).into_iter().flat_map(|(_, problems)| problems).collect();
        named.retain(|problem| problem.severity > Severity::WarmingUp);
        named.dedup_by_key(|problem| (problem.container.clone(), problem.reason.clone()));
        let texts: Vec<_> = named.iter().map(|problem| &problem.text).collect();
        assert_eq!(texts.len(), expected.len(), "{name}: {texts:?}");
        assert!(texts.iter().zip(expected).all(|(text, start)| text.starts_with(start)), "{name}: {texts:?}");
    }
}

#[test]
fn a_failed_job_points_to_the_log_of_its_main_container_even_when_its_pod_is_gone() {
    for name in ["job-fails", "job-on-failure", "job-deadline", "job-ttl"] {
        let (_, problems) = replay(name, 0, 0, 0).pop().unwrap();
        let logs: Vec<_> =
            problems.iter().map(|problem| (&*problem.container, problem.log.is_some())).collect();
        assert_eq!(logs, [("main", true)], "{name}");
    }
}

#[test]
fn a_container_that_is_running_again_but_not_ready_points_to_the_log_of_its_crash() {
    let not_ready = |mut pod: Value| {
        pod["status"]["containerStatuses"][0]["ready"] = false.into();
        pod
    };
    let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/pods/one-crash.jsonl"))
        .unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last = |kind: &str| lines.iter().rfind(|line| line["object"].kind() == kind).unwrap();
    let (workload, now) = (&last("Deployment")["object"], last("Pod").text("/time").parse().unwrap());
    let mut pods = Pods::default();
    pods.update(Pods::among(vec![not_ready(last("Pod")["object"].clone())], workload, &[]), workload);
    let mut evidence =
        Evidence { events: &[], restarts: &mut Restarts::new(now), now, options: &RunOptions::default() };

    let problems = diagnosis::diagnose(workload, &pods, &mut evidence);

    assert!(matches!(problems[0].log, Some(crate::kubectl::LogRange::Tail { is_previous: true })));
}
