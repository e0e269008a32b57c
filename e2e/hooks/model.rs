//! Random histories of a step with hooks and waves: edits, hooks that fail, kills, approved runs and deletes. Each run is
//! checked against what docs/order.md promises.
//!
//! `SEED=0 SEEDS=200 make test ONLY=hooks::model` explores further.

use std::sync::Mutex;
use std::{env, thread};

use lab::{Lab, Manifest, Outcome, Pod, configmap, job};

use super::helm_hook;
use crate::support::{Dice, lab, run_and_kill, seed, tracked, with_templates, writes_to};

const ROUNDS: usize = 5;
const EVENTS: [&str; 4] = ["pre-install", "pre-upgrade", "post-install", "post-upgrade"];

#[test]
fn random_histories_keep_the_promises_about_hooks() {
    let count = env::var("SEEDS").map_or(1, |count| count.parse().expect("SEEDS is a number"));
    let seeds = Mutex::new((seed(1)..).take(count));
    let next = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..count.min(6) {
            scope.spawn(|| std::iter::from_fn(next).for_each(|seed| History::new(seed).play()));
        }
    });
}

struct History {
    lab: Lab,
    dice: Dice,
    /// What has happened, for the message of a failure.
    log: String,
    is_chart: bool,
    has_versioned_names: bool,
    /// The hooks afterwards are deleted once they have passed.
    cleans_up: bool,
    version: usize,
    /// A run has succeeded since the last delete.
    is_installed: bool,
    /// The last run has succeeded, and nothing has been edited since.
    is_at_rest: bool,
    /// The writes to Jobs and ConfigMaps since the last delete.
    writes: Vec<String>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let [is_chart, has_versioned_names, cleans_up] = [3, 2, 2].map(|chances| dice.one_in(chances));
        let (lab, log) = (lab(), format!("SEED={seed}\n"));
        lab.node().runs_everything();
        // A Job that a killed run has left is replaced if its manifest has changed.
        lab.may_warn("it is still running");
        Self {
            lab,
            dice,
            log,
            is_chart,
            has_versioned_names,
            cleans_up,
            version: 1,
            is_installed: false,
            is_at_rest: false,
            writes: Vec::new(),
        }
    }

    fn play(mut self) {
        for round in 1..=ROUNDS {
            if self.dice.one_in(2) {
                (self.version, self.is_at_rest) = (self.version + 1, false);
            }
            self.write_source();
            let before = self.live_version("early");
            let outcome = self.run(round == ROUNDS);
            self.check(before, &outcome);
            if self.is_installed && self.dice.one_in(6) {
                self.log += "$ --delete\n";
                self.lab.run("app --delete").succeeds();
                (self.is_installed, self.is_at_rest, self.writes) = (false, false, Vec::new());
            }
        }
    }

    fn name(&self, event: &str) -> String {
        if self.has_versioned_names { format!("{event}-{}", self.version) } else { event.into() }
    }

    fn write_source(&self) {
        let version = self.version.to_string();
        let hook = |event: &str| -> Manifest {
            let policy = if self.cleans_up && event.starts_with("post") {
                "hook-succeeded"
            } else {
                "before-hook-creation"
            };
            helm_hook(event, job(&self.name(event)).image(&format!("app:{version}")))
                .annotation("helm.sh/hook-delete-policy", policy)
        };
        let main =
            [configmap("early", &version), configmap("late", &version).annotation("yconverge/wave", "1")];
        let objects = main.into_iter().chain(EVENTS.map(hook));
        if self.is_chart {
            with_templates(&self.lab, objects, "")
        } else {
            _ = tracked(&self.lab, "app", objects)
        }
    }

    /// The last run of a history is a plain one.
    fn run(&mut self, is_last: bool) -> Outcome {
        let (lab, args) = (&self.lab, if self.dice.one_in(2) { "app" } else { "app --prune" });
        let outcome = match if is_last { 4 } else { self.dice.below(5) } {
            0 | 1 => run_and_kill(lab, args, self.dice.below(9)),
            2 => {
                let phase = *self.dice.pick(&["pre", "post"]);
                lab.node().mark(phase, Pod::Failed);
                let outcome = lab.run(args);
                lab.node().mark(phase, Pod::Succeeded);
                outcome
            }
            3 => {
                let digest = lab.run(&format!("{args} --diff --output=json")).json()["digest"].clone();
                lab.run(&format!("{args} --expect={}", digest.as_str().expect("a digest"))).succeeds()
            }
            _ => lab.run(args).succeeds(),
        };
        self.log += &format!("version {}: {outcome}\n{:?}\n", self.version, outcome.writes());
        outcome
    }

    fn live_version(&self, name: &str) -> Option<usize> {
        self.lab.find(&format!("configmap/{name}"))?["data"]["key"].as_str()?.parse().ok()
    }

    fn check(&mut self, before: Option<usize>, outcome: &Outcome) {
        let writes = writes_to(outcome, "jobs configmaps");
        let starts =
            |event: &str| writes.iter().any(|write| write.starts_with(&format!("create jobs/{event}")));
        let [pre, post] = ["pre", "post"].map(|phase| {
            self.name(&format!("{phase}-{}", if self.is_installed { "upgrade" } else { "install" }))
        });
        let require = |holds: bool, promise: &str| assert!(holds, "broken: {promise}\n{}", self.log);
        let [early, late] = ["early", "late"].map(|name| self.live_version(name));

        let has_passed = self.lab.find(&format!("job/{pre}")).is_some_and(|job| {
            job["status"]["succeeded"] == 1
                && job["spec"]["template"]["spec"]["containers"][0]["image"]
                    == format!("app:{}", self.version)
        });
        require(early == before || has_passed, "nothing new is live before its pre hook has passed");
        require(late <= early, "a wave follows the one before it");
        if self.is_installed {
            require(!starts("pre-install") && !starts("post-install"), "a finished install is not repeated");
        } else {
            require(
                !starts("pre-upgrade") && !starts("post-upgrade"),
                "an install that did not finish is still an install",
            );
        }
        require(!self.is_at_rest || writes.is_empty(), "a run that changes nothing starts no hook");

        self.writes.extend(writes);
        // A run may be killed once it has finished, as it writes its history.
        let record =
            self.lab.find("configmap/app-list").map(|inventory| inventory["data"]["hooks"].to_string());
        let has_finished = outcome.code() == Some(0)
            || late == Some(self.version) && record.is_some_and(|it| it.contains("null"));
        if has_finished {
            let mut since_change =
                self.writes.iter().rev().take_while(|write| !write.contains("configmaps/"));
            let has_run = since_change.any(|write| *write == format!("create jobs/{post}"));
            require(
                late == Some(self.version) && (has_run || self.is_at_rest),
                "an owed post hook runs in the end",
            );
        }
        (self.is_installed, self.is_at_rest) = (self.is_installed || has_finished, has_finished);
    }
}
