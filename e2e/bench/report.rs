//! The table of results, printed a row at a time.

use std::process::ExitCode;
use std::time::Duration;

use lab::{Lab, hardware};

use crate::side::{PLUGIN, ROUND_TRIP};

pub struct Report {
    missed: usize,
}

impl Report {
    pub fn begin() -> Report {
        let versions =
            Lab::offline(PLUGIN).sh("kubectl version --client && kube-apiserver --version").succeeds();
        println!("{}", hardware());
        println!("{}", Vec::from_iter(versions.stdout().lines()).join(", "));
        println!("{ROUND_TRIP:?} round trip; a run that can be repeated counts with its best time\n");
        row(["work", "baseline", "its time", "plugin", "ratio", "target", ""]);
        Report { missed: 0 }
    }

    /// A row that compares the plugin with `tool`. With a `target`, it must be that many times as fast.
    pub fn ratio(
        &mut self,
        work: &str,
        tool: &str,
        baseline: Duration,
        plugin: Duration,
        target: Option<f64>,
    ) {
        let ratio = baseline.div_duration_f64(plugin);
        let [baseline, plugin] = [baseline, plugin].map(|it| format!("{:.2} s", it.as_secs_f64()));
        let verdict = self.judge(target.is_none_or(|target| ratio >= target));
        let (ratio, target) = (format!("{ratio:.1}x"), target.map(|it| format!("{it}x")).unwrap_or_default());
        row([work, tool, &baseline, &plugin, &ratio, &target, verdict]);
    }

    /// A row with a cost at two sizes of the work, which may grow by less than `limit`.
    pub fn growth(&mut self, work: &str, cost: &str, [small, large]: [f64; 2], limit: f64) {
        let verdict = self.judge(large / small < limit);
        let (cost, ratio) = (format!("{cost}, and at ten times the size"), format!("{:.1}x", large / small));
        row([
            work,
            &cost,
            &format!("{small:.0}"),
            &format!("{large:.0}"),
            &ratio,
            &format!("< {limit}x"),
            verdict,
        ]);
    }

    /// A row where the plugin must stay under a limit.
    pub fn limit(&mut self, work: &str, measured: f64, limit: f64, unit: &str) {
        let verdict = self.judge(measured < limit);
        let (measured, limit) = (format!("{measured:.2} {unit}"), format!("< {limit} {unit}"));
        row([work, "", "", &measured, "", &limit, verdict]);
    }

    pub fn end(self) -> ExitCode {
        println!("\ntargets missed: {}", self.missed);
        ExitCode::from(u8::from(self.missed > 0))
    }

    fn judge(&mut self, met: bool) -> &'static str {
        self.missed += usize::from(!met);
        if met { "" } else { "  MISSED" }
    }
}

fn row([work, tool, baseline, plugin, ratio, target, verdict]: [&str; 7]) {
    println!("{work:<34}{tool:<45}{baseline:>10}{plugin:>11}{ratio:>8}{target:>10}{verdict}");
}
