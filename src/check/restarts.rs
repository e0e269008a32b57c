//! Tells when a container that has crashed counts as ready again. Without a readiness probe, the kubelet
//! calls it ready at each start.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::k8s::fields::{ContainerStatus, seconds};
use crate::k8s::json::Json;

/// After a run of this many seconds, the kubelet too forgets the earlier crashes.
const RECENT: i64 = 600;
/// The least by which a run has to outlast the last one. A crash takes some seconds to show in the status.
const MARGIN: i64 = 15;
/// The kubelet waits this long before a restart only after several crashes in a row.
const LONG_BACK_OFF: i64 = 60;
/// The kubelet drops the record of the last run when it removes the dead container.
const UNKNOWN_RUN: i64 = 15;

/// What one wait has seen of each container. Times are in seconds, by the API server's clock.
pub struct Restarts {
    began: i64,
    by_container: HashMap<(String, String), Run>,
}

struct Run {
    restart_count: i64,
    since: i64,
    last_length: Option<i64>,
    has_crashed_in_wait: bool,
}

impl Restarts {
    pub fn new(began: Timestamp) -> Self {
        Self { began: began.as_second(), by_container: HashMap::new() }
    }

    /// Records a container's state. If it has yet to prove itself, gives the seconds that it must stay up.
    pub fn observe(&mut self, pod: &Value, status: &ContainerStatus, now: Timestamp) -> Option<i64> {
        let (now, started) = (now.as_second(), seconds(status.state.running.started_at));
        let run = self.by_container.entry((pod.uid().into(), status.name.into())).or_insert_with(|| Run {
            restart_count: status.restart_count,
            since: started.map_or(now, |started| started.min(now)),
            last_length: None,
            has_crashed_in_wait: status.restart_count > 0 && started.is_some_and(|at| at >= self.began),
        });
        let last = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref());
        // A restart that the wait has seen is timed by the wait, so a node's wrong clock does not matter.
        if run.restart_count != status.restart_count || started.is_none() && last.is_some() {
            (run.restart_count, run.since, run.has_crashed_in_wait) = (status.restart_count, now, true);
        }
        let last_start = last.and_then(|last| last.start());
        let last_end = last.and_then(|last| seconds(last.finished_at));
        if let Some((start, end)) = last_start.zip(last_end) {
            run.last_length = Some(end - start);
        }
        // The last run began with a restart too, so the crash before it was about then. A long pause after
        // it is the kubelet's own sign of a loop. The reason `Unknown` is that of a reboot.
        let is_recent = |time: Option<i64>| time.is_none_or(|time| now - time <= RECENT);
        let was_held_back = started.zip(last_end).is_some_and(|(start, end)| start - end >= LONG_BACK_OFF);
        let is_looping = status.restart_count > 1
            && last.is_none_or(|last| last.reason != "Unknown")
            && (is_recent(last_start) || was_held_back && is_recent(last_end));
        let needed = match run.last_length.unwrap_or(UNKNOWN_RUN) {
            length if length > RECENT => MARGIN,
            length => length + MARGIN.max(length / 2),
        };
        ((run.has_crashed_in_wait || is_looping) && now - run.since < needed).then_some(needed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::fields;
    use crate::testing::yaml;

    #[test]
    fn only_recent_crashes_hold_back_a_container_that_is_ready() {
        let now = Timestamp::from_second(1_000_000).unwrap();
        // The start and the end of the last run, and the start of this one, in seconds before now.
        for (reason, ago, expected) in [
            ("Error", [40, 30, 10], Some(25)),
            ("Error", [1250, 670, 660], None),
            ("Error", [640, 310, 10], Some(495)),
            ("Unknown", [340, 40, 10], None),
        ] {
            let [start, end, since] = ago.map(|ago| Timestamp::from_second(1_000_000 - ago).unwrap());
            let status = yaml(&format!(
                "{{restartCount: 2, state: {{running: {{startedAt: '{since}'}}}},
                  lastState: {{terminated: {{reason: {reason}, startedAt: '{start}', finishedAt: '{end}'}}}}}}"
            ));
            assert_eq!(
                Restarts::new(now).observe(&Value::Null, &fields::read(&status), now),
                expected,
                "{ago:?}"
            );
        }
    }
}
