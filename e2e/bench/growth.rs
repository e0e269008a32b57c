//! Each workload at two sizes. Ten times the work should cost about ten times as much, and no more.

use lab::{Lab, configmap, job};

use crate::report::Report;
use crate::side::{LIMIT, expect_lines, slow_lab};

/// It leaves room for noise, and none for a cost that grows with the square.
const MAX_GROWTH: f64 = 15.0;

const COSTS: [&str; 3] = ["own CPU time, ms", "requests", "bytes read, kB"];
type Costs = [f64; 3];

/// Runs the step `app`, which has to report `count` objects as `verb`.
fn costs(lab: &Lab, count: usize, verb: &str) -> Costs {
    let bytes_before = lab.proxy().bytes_read();
    let (outcome, usage) = lab.command("-k app").limit(LIMIT).start().finish_measured();
    let outcome = outcome.succeeds();
    expect_lines(&outcome, count, verb);
    let bytes = lab.proxy().bytes_read() - bytes_before;
    [usage.cpu.as_secs_f64() * 1e3, outcome.requests().len() as f64, bytes as f64 / 1e3]
}

fn compare(report: &mut Report, work: &str, [small, large]: [Costs; 2]) {
    for ((cost, small), large) in COSTS.into_iter().zip(small).zip(large) {
        report.growth(work, cost, [small, large], MAX_GROWTH);
    }
}

pub fn waves(report: &mut Report) {
    let install = |waves: usize| {
        let lab = slow_lab();
        let in_wave = |n: usize| {
            configmap(&format!("c{n}"), "0").annotation("yconverge/wave", &(n % waves).to_string())
        };
        lab.step("app").objects((0..10 * waves).map(in_wave)).setting("inventory", "<ns>/list");
        costs(&lab, 10 * waves, " created")
    };
    compare(report, "100 objects in 10 waves", [10, 100].map(install));
}

pub fn chain(report: &mut Report) {
    let install = |steps: usize| {
        let lab = slow_lab();
        let name = |n: usize| if n + 1 == steps { "app".into() } else { format!("step{n}") };
        for n in 0..steps {
            lab.step(&name(n))
                .objects([configmap(&name(n), "0")])
                .depends_on(n.checked_sub(1).map(|earlier| format!("../{}", name(earlier))))
                .setting("inventory", format!("<ns>/list{n}"));
        }
        costs(&lab, steps, " created")
    };
    compare(report, "20 chained inventories", [20, 200].map(install));
}

pub fn hooks(report: &mut Report) {
    let install_and_edit = |hooks: usize| {
        let lab = slow_lab();
        lab.node().runs_everything();
        let write = |value| {
            let objects =
                (0..100 * hooks).map(|n| configmap(&format!("c{n}"), if n == 0 { value } else { "0" }));
            let jobs = (0..hooks)
                .map(|n| job(&format!("hook{n}")).annotation("yconverge/hook", ["pre", "post"][n % 2]));
            lab.step("app").objects(objects.chain(jobs)).setting("inventory", "<ns>/list");
        };
        write("0");
        let install = costs(&lab, 101 * hooks, " created");
        write("1");
        (install, costs(&lab, 1, " configured"))
    };
    let [small, large] = [5, 50].map(install_and_edit);
    compare(report, "500 objects and 5 hooks, install", [small.0, large.0]);
    compare(report, "500 objects and 5 hooks, one edit", [small.1, large.1]);
}
