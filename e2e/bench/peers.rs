//! The same objects, installed, run again and edited with each tool that can do so.

use std::time::Duration;

use lab::{Lab, Value, json};

use crate::report::Report;
use crate::side::{LIMIT, app, expect_apps, expect_lines, slow_lab};

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Plugin,
    /// Client-side kubectl at its best: it does not parse the OpenAPI schema again for each object.
    Apply,
    ServerSide,
    Helm,
    Kapp,
}

impl Tool {
    pub fn command(self) -> &'static str {
        match self {
            Tool::Plugin => "kubectl yconverge -k app",
            Tool::Apply => "kubectl apply -k app --openapi-patch=false",
            Tool::ServerSide => "kubectl apply -k app --server-side",
            Tool::Helm => "helm upgrade --install app app/charts/app",
            Tool::Kapp => {
                "kubectl kustomize app | kapp deploy -a kapp -f - -y --wait=false --apply-concurrency=32"
            }
        }
    }

    fn name(self) -> &'static str {
        if self == Tool::Kapp { "kapp deploy --apply-concurrency=32" } else { self.command() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// A kustomization of plain objects. Helm gets them as a chart with no logic.
    Manifests,
    /// A chart that also makes a password and looks it up. The plugin keeps an inventory for it, as Helm keeps a release.
    Chart,
}

const PASSWORD: &str = r#"
{{- $live := lookup "v1" "Secret" .Release.Namespace "password" }}
{apiVersion: v1, kind: Secret, metadata: {name: password},
 data: {value: {{ dig "data" "value" (randAlphaNum 16 | b64enc) $live | quote }} }}
"#;

/// A namespace in which one tool keeps a number of apps.
pub struct Side {
    pub lab: Lab,
    tool: Tool,
    source: Source,
    apps: usize,
    edits: usize,
}

impl Side {
    pub fn new(tool: Tool, source: Source, apps: usize) -> Side {
        let side = Side { lab: slow_lab(), tool, source, apps, edits: 0 };
        side.write("0");
        side
    }

    /// Only the ConfigMap `app0` gets `value`.
    pub fn write(&self, value: &str) {
        let others = (1..self.apps).flat_map(|index| app(&format!("app{index}"), "0"));
        let (lab, objects) = (&self.lab, app("app0", value).into_iter().chain(others));
        if self.source == Source::Manifests && self.tool != Tool::Helm {
            lab.step("app").objects(objects);
            return;
        }
        let template = String::from_iter(objects.map(|object| format!("---\n{:#}\n", Value::from(object))));
        lab.write("app/charts/app/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
        lab.write("app/charts/app/values.yaml", "{}");
        lab.write("app/charts/app/templates/objects.yaml", template);
        if self.source == Source::Chart {
            lab.write("app/charts/app/templates/password.yaml", PASSWORD);
            lab.step("app")
                .kustomize("helmCharts", json!([{"name": "app", "releaseName": "app"}]))
                .setting("enableHelm", true)
                .setting("inventory", "<ns>/list");
        }
    }

    fn objects(&self) -> usize {
        5 * self.apps + usize::from(self.source == Source::Chart)
    }

    /// Each install is into a new namespace, with a cold cache.
    pub fn install(&mut self) -> Duration {
        *self = Side::new(self.tool, self.source, self.apps);
        let time = self.run(self.objects(), " created");
        expect_apps(&self.lab, self.apps);
        time
    }

    fn rerun(&mut self) -> Duration {
        self.run(self.objects(), " unchanged")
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
        let outcome = self.lab.program("sh", "-c").arg(self.tool.command()).limit(LIMIT).run().succeeds();
        match self.tool {
            Tool::Plugin | Tool::Apply => expect_lines(&outcome, count, verb),
            Tool::ServerSide => expect_lines(&outcome, self.objects(), " serverside-applied"),
            Tool::Helm | Tool::Kapp => {}
        }
        outcome.elapsed()
    }
}

type Measure = fn(&mut Side) -> Duration;

const WORK: [(&str, Measure); 3] =
    [("first install", Side::install), ("no change", Side::rerun), ("one edit", Side::edit)];

/// A tool that takes longer than this is not timed again, since noise matters little to its time.
const SLOW: Duration = Duration::from_secs(15);

/// The plugin is the first of the `sides`, and each target is its lead over the fastest of the others. Each tool takes its
/// turn in each round, so that a busy moment of the machine hits them all.
fn compare(report: &mut Report, title: &str, mut sides: Vec<Side>, rounds: usize, targets: [f64; 3]) {
    for ((work, measure), target) in WORK.into_iter().zip(targets) {
        let mut best = vec![Duration::MAX; sides.len()];
        for round in 0..rounds {
            for (side, best) in sides.iter_mut().zip(&mut best) {
                if round == 0 || *best < SLOW {
                    *best = measure(side).min(*best);
                }
            }
        }
        for (side, time) in sides.iter().zip(&best).skip(1) {
            let target = (Some(time) == best[1..].iter().min()).then_some(target);
            report.ratio(&format!("{title}, {work}"), side.tool.name(), *time, best[0], target);
        }
    }
}

fn with_manifests(apps: usize) -> Vec<Side> {
    let kapp = which::which("kapp").ok().map(|_| Tool::Kapp);
    let tools = [Tool::Plugin, Tool::Apply, Tool::ServerSide, Tool::Helm].into_iter().chain(kapp);
    tools.map(|tool| Side::new(tool, Source::Manifests, apps)).collect()
}

// Each target lies about a tenth under the measured lead, so that a miss is a regression and not noise.

pub fn small(report: &mut Report) {
    compare(report, "5 objects", with_manifests(1), 8, [1.0, 2.0, 1.3]);
}

pub fn large(report: &mut Report) {
    compare(report, "500 objects", with_manifests(100), 3, [1.05, 7.0, 3.0]);
}

pub fn chart(report: &mut Report) {
    let sides = [Tool::Plugin, Tool::Helm].map(|tool| Side::new(tool, Source::Chart, 1));
    compare(report, "a chart", sides.into(), 5, [1.0, 2.4, 1.5]);
}
