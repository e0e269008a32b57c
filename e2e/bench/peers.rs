//! One tree of small apps, installed, run again and edited with each tool that can do so.

use std::time::Duration;

use lab::Lab;

use crate::report::Report;
use crate::side::{LIMIT, app, expect_apps, slow_lab, timed};

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Plugin,
    Apply,
    /// Client-side kubectl at its best: it does not parse the OpenAPI schema again for each object.
    TunedApply,
    ServerSide,
    Helm,
}

impl Tool {
    pub fn command(self) -> &'static str {
        match self {
            Tool::Plugin => "kubectl yconverge -k app",
            Tool::Apply => "kubectl apply -k app",
            Tool::TunedApply => "kubectl apply -k app --openapi-patch=false",
            Tool::ServerSide => "kubectl apply -k app --server-side",
            Tool::Helm => "helm upgrade --install app chart",
        }
    }
}

/// A namespace in which one tool keeps a number of apps.
pub struct Side {
    pub lab: Lab,
    tool: Tool,
    apps: usize,
    edits: usize,
}

impl Side {
    pub fn new(tool: Tool, apps: usize) -> Side {
        let side = Side { lab: slow_lab(), tool, apps, edits: 0 };
        side.write("0");
        side
    }

    /// Writes the same objects as a kustomization and as a chart. Only the ConfigMap `app0` gets `value`.
    pub fn write(&self, value: &str) {
        let others = (1..self.apps).flat_map(|index| app(&format!("app{index}"), "0"));
        self.lab.step("app").objects(app("app0", value).into_iter().chain(others));
        if self.tool == Tool::Helm {
            self.lab.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
            self.lab.write("chart/templates/objects.yaml", self.lab.read("app/objects.yaml"));
        }
    }

    pub fn install(&mut self) -> Duration {
        let time = self.run(5 * self.apps, " created");
        expect_apps(&self.lab, self.apps);
        time
    }

    fn rerun(&mut self) -> Duration {
        self.run(5 * self.apps, " unchanged")
    }

    fn edit(&mut self) -> Duration {
        self.edits += 1;
        self.write(&self.edits.to_string());
        let time = self.run(1, " configured");
        assert_eq!(self.lab.value("app0"), self.edits.to_string());
        time
    }

    /// A tool that tells what it did has to report `count` objects as `verb`.
    fn run(&self, count: usize, verb: &str) -> Duration {
        let (program, args) = self.tool.command().split_once(' ').unwrap();
        match self.tool {
            Tool::Helm => self.lab.program(program, args).limit(LIMIT).run().succeeds().elapsed(),
            Tool::ServerSide => timed(&self.lab, args, 5 * self.apps, " serverside-applied"),
            _ => timed(&self.lab, args, count, verb),
        }
    }
}

/// Each tool takes its turn in each round, so that a busy moment of the machine hits them all.
fn compare(
    report: &mut Report,
    work: &str,
    sides: &mut [Side],
    rounds: usize,
    measure: fn(&mut Side) -> Duration,
    target: Option<(Tool, f64)>,
) {
    let mut best = vec![Duration::MAX; sides.len()];
    for _ in 0..rounds {
        for (side, best) in sides.iter_mut().zip(&mut best) {
            *best = measure(side).min(*best);
        }
    }
    for (side, time) in sides.iter().zip(&best).skip(1) {
        let target = target.filter(|(tool, _)| *tool == side.tool).map(|(_, ratio)| ratio);
        report.ratio(work, side.tool.command(), *time, best[0], target);
    }
}

/// The plugin comes first.
fn sides(apps: usize) -> [Side; 4] {
    [Tool::Plugin, Tool::Apply, Tool::ServerSide, Tool::Helm].map(|tool| Side::new(tool, apps))
}

pub fn small(report: &mut Report) {
    let sides = &mut sides(1);
    compare(report, "5 objects, first install", sides, 1, Side::install, None);
    compare(report, "5 objects, no change", sides, 8, Side::rerun, Some((Tool::Apply, 3.0)));
    compare(report, "5 objects, one edit", sides, 8, Side::edit, Some((Tool::ServerSide, 1.5)));
}

pub fn large(report: &mut Report) {
    let sides = &mut sides(100);
    compare(report, "500 objects, first install", sides, 1, Side::install, Some((Tool::Apply, 9.0)));
    sides[1].tool = Tool::TunedApply;
    compare(report, "500 objects, no change", sides, 2, Side::rerun, Some((Tool::TunedApply, 45.0)));
    compare(report, "500 objects, one edit", sides, 2, Side::edit, Some((Tool::TunedApply, 17.0)));
}
