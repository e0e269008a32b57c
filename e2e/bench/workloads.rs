//! What is measured, and the target for each figure.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Lab, Request, Running, rollout};

use crate::go_plugin::replay;
use crate::report::Report;
use crate::side::{LIMIT, app, best_of_three, expect_apps, expect_lines, slow_lab, timed};

const APPLY: &str = "apply -k app";
/// kubectl at its best: it does not parse the OpenAPI schema again for each object.
const TUNED_APPLY: &str = "apply -k app --openapi-patch=false";
const CONVERGE: &str = "yconverge -k app";

/// Fills the step `app` with `count` apps. Only the ConfigMap `app0` gets `value`.
fn write_apps(lab: &Lab, count: usize, value: &str) {
    let others = (1..count).flat_map(|index| app(&format!("app{index}"), "0"));
    let objects = app("app0", value).into_iter().chain(others);
    lab.step("app").objects(objects);
}

fn install(lab: &Lab, args: &str, apps: usize) -> Duration {
    write_apps(lab, apps, "0");
    let time = timed(lab, args, 5 * apps, " created");
    expect_apps(lab, apps);
    time
}

fn rerun(lab: &Lab, args: &str, apps: usize) -> Duration {
    best_of_three(|| timed(lab, args, 5 * apps, " unchanged"))
}

fn edit(lab: &Lab, args: &str, apps: usize) -> Duration {
    let mut edits = 0;
    best_of_three(|| {
        edits += 1;
        write_apps(lab, apps, &edits.to_string());
        let time = timed(lab, args, 1, " configured");
        assert_eq!(lab.value("app0"), edits.to_string());
        time
    })
}

pub fn small(report: &mut Report) {
    let [baseline, plugin] = [APPLY, CONVERGE].map(|args| {
        let lab = slow_lab();
        install(&lab, args, 1);
        rerun(&lab, args, 1)
    });
    report.ratio("5 objects, no change", baseline, plugin, 3.0);
}

pub fn large(report: &mut Report) {
    let (theirs, ours) = (slow_lab(), slow_lab());
    let mut compare = |work, measure: fn(&Lab, &str, usize) -> Duration, kubectl, target| {
        let baseline = measure(&theirs, kubectl, 100);
        report.ratio(work, baseline, measure(&ours, CONVERGE, 100), target);
    };
    compare("500 objects, first install", install, APPLY, 9.0);
    compare("500 objects, no change", rerun, TUNED_APPLY, 45.0);
    compare("500 objects, one edit", edit, TUNED_APPLY, 17.0);
}

/// Twelve steps in four layers. Each step depends on the whole layer before it.
pub fn stack(report: &mut Report) {
    const LAYERS: [&[&str]; 4] = [
        &["platform"],
        &["store1", "store2", "store3", "store4"],
        &["api1", "api2", "api3", "api4", "api5", "api6"],
        &["edge"],
    ];
    let (theirs, ours) = (slow_lab(), slow_lab());
    for lab in [&theirs, &ours] {
        let mut below: &[&str] = &[];
        for layer in LAYERS {
            for name in layer {
                lab.step(name)
                    .objects(app(name, "0"))
                    .depends_on(below.iter().map(|dir| format!("../{dir}")))
                    .checks([rollout(&format!("deployment/{name}"))])
                    .in_cue();
            }
            below = layer;
        }
    }
    let steps = LAYERS.concat();
    let converge = |verb| {
        let outcome = ours.command("-k edge").limit(LIMIT).run().succeeds();
        expect_lines(&outcome, 5 * steps.len(), verb);
        expect_lines(&outcome, steps.len(), "successfully rolled out");
        outcome.elapsed()
    };

    let (baseline, plugin) = (replay(&theirs, &steps, " created"), converge(" created"));
    expect_apps(&ours, steps.len());
    report.ratio("12 steps, first install", baseline, plugin, 10.0);

    let baseline = best_of_three(|| replay(&theirs, &steps, " unchanged"));
    let plugin = best_of_three(|| converge(" unchanged"));
    report.ratio("12 steps, no change", baseline, plugin, 60.0);
}

/// From a save until the API server has stored the change.
pub fn watch(report: &mut Report) {
    let stored = |run: &Running| {
        let accepted = |request: &Request| request.is_write() && request.code < Some(300);
        run.requests().into_iter().filter(accepted).count()
    };
    let lab = slow_lab();
    write_apps(&lab, 1, "0");
    let mut run = lab.start("-k app --watch");
    run.wait_until("the app is installed", |run| stored(run) >= 5);

    let mut times = ["1", "2", "3", "4", "5"].map(|value| {
        // The run before must be over, or this would measure its cancellation too.
        sleep(Duration::from_secs(2));
        let (before, saved) = (stored(&run), Instant::now());
        write_apps(&lab, 1, value);
        run.wait_until("the save is stored", |run| stored(run) > before);
        let time = saved.elapsed();
        assert_eq!(lab.value("app0"), value);
        time
    });
    run.interrupt();
    times.sort();
    let median = times[times.len() / 2].as_secs_f64();
    report.limit("--watch, save to cluster, median", median, 0.4, "s");
}

/// The plugin's own process, without kubectl, on a run with no change.
pub fn memory(report: &mut Report) {
    let lab = slow_lab();
    install(&lab, CONVERGE, 1000);

    // Not through kubectl, whose start-up would count as part of the same process.
    let run = lab.binary("-k app").limit(LIMIT).start();
    let (outcome, usage) = run.finish_measured();
    expect_lines(&outcome.succeeds(), 5000, " unchanged");
    assert!(usage.peak_memory > 0, "the process was never sampled");

    let (cpu, megabytes) = (usage.cpu.as_secs_f64(), usage.peak_memory as f64 / 1e6);
    report.limit("5,000 objects, own CPU time", cpu, 1.0, "s");
    report.limit("5,000 objects, own peak memory", megabytes, 200.0, "MB");
}
