//! What is measured, and the target for each figure.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Request, Running, Value, configmap, rollout};

use crate::go_plugin::replay;
use crate::peers::{Side, Source, Tool};
use crate::report::Report;
use crate::side::{LIMIT, app, best_of_three, expect_apps, expect_lines, slow_lab, timed};

const GO_PLUGIN: &str = "the Go plugin's kubectl calls";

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
    report.ratio("12 steps, first install", GO_PLUGIN, baseline, plugin, Some(10.0));

    let baseline = best_of_three(|| replay(&theirs, &steps, " unchanged"));
    let plugin = best_of_three(|| converge(" unchanged"));
    report.ratio("12 steps, no change", GO_PLUGIN, baseline, plugin, Some(60.0));
}

/// A monorepo in which each step loses an object. kubectl is told which, and keeps no inventory.
pub fn inventories(report: &mut Report) {
    const STEPS: usize = 120;
    let (theirs, ours) = (slow_lab(), slow_lab());
    let each = |text: &str| Vec::from_iter((0..STEPS).map(|n| text.replace('N', &n.to_string()))).join(" ");
    for (lab, n) in [&theirs, &ours].into_iter().flat_map(|lab| (0..STEPS).map(move |n| (lab, n))) {
        for name in ["kept", "lost"] {
            let object = Value::from(configmap(&format!("{name}{n}"), "0"));
            lab.write(format!("step{n}/objects/{name}.json"), object.to_string());
        }
        lab.write(
            format!("step{n}/yconverge.yaml"),
            format!("{{manifests: [objects/*], inventory: <ns>/step{n}}}"),
        );
    }
    let apply = format!("apply --server-side {}", each("-f stepN/objects"));
    let converge = format!("yconverge --prune {}", each("stepN"));
    timed(&theirs, &apply, 2 * STEPS, " serverside-applied");
    timed(&ours, &converge, 2 * STEPS, " created");

    for lab in [&theirs, &ours] {
        lab.sh("rm step*/objects/lost.json").succeeds();
    }
    let delete = format!("delete --wait=false -o name {}", each("configmap/lostN"));
    let baseline = timed(&theirs, &apply, STEPS, " serverside-applied") + timed(&theirs, &delete, STEPS, "");
    let plugin = timed(&ours, &converge, STEPS, " pruned");
    assert!(!ours.kubectl("get configmaps -o name").contains("lost"));
    report.ratio("120 inventories, a prune in each", "kubectl apply and delete", baseline, plugin, Some(5.0));
}

/// From a save until the API server has stored the change.
pub fn watch(report: &mut Report) {
    let stored = |run: &Running| {
        let accepted = |request: &Request| request.is_write() && request.code < Some(300);
        run.requests().into_iter().filter(accepted).count()
    };
    let side = Side::new(Tool::Plugin, Source::Manifests, 1);
    let lab = &side.lab;
    let mut run = lab.start("-k app --watch");
    run.wait_until("the app is installed", |run| stored(run) >= 5);

    let mut times = ["1", "2", "3", "4", "5"].map(|value| {
        // The run before must be over, or this would measure its cancellation too.
        sleep(Duration::from_secs(2));
        let (before, saved) = (stored(&run), Instant::now());
        side.write(value);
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
    let mut side = Side::new(Tool::Plugin, Source::Manifests, 1000);
    side.install();

    // Not through kubectl, whose start-up would count as part of the same process.
    let run = side.lab.command("-k app").limit(LIMIT).start();
    let (outcome, usage) = run.finish_measured();
    expect_lines(&outcome.succeeds(), 5000, " unchanged");
    assert!(usage.peak_memory > 0, "the process was never sampled");

    let (cpu, megabytes) = (usage.cpu.as_secs_f64(), usage.peak_memory as f64 / 1e6);
    report.limit("5,000 objects, own CPU time", cpu, 1.0, "s");
    report.limit("5,000 objects, own peak memory", megabytes, 200.0, "MB");
}
