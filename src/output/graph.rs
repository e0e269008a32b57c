//! `--print-deps`.

use std::collections::HashSet;

use crate::steps::step::Step;
use crate::text::shown;

pub fn list(steps: &[Step]) -> String {
    steps.iter().map(|step| format!("{}\n", step.dir.display())).collect()
}

/// Draws the steps as a tree. Each target is a root. A step's dependencies are shown only the first time.
pub fn tree(steps: &[Step]) -> String {
    let (mut text, mut seen) = (String::new(), HashSet::new());
    let targets = (0..steps.len()).rev().filter(|index| steps[*index].is_target);
    let mut open: Vec<_> = targets.map(|target| (target, String::new(), String::new())).collect();
    while let Some((index, lead, indent)) = open.pop() {
        let needs = &steps[index].depends_on;
        let is_repeat = !seen.insert(index) && !needs.is_empty();
        text += &format!("{lead}{}{}\n", shown(&steps[index].dir), if is_repeat { " (*)" } else { "" });
        if is_repeat {
            continue;
        }
        for (position, need) in needs.iter().enumerate().rev() {
            let (branch, stem) =
                if position + 1 == needs.len() { ("└── ", "    ") } else { ("├── ", "│   ") };
            open.push((*need, format!("{indent}{branch}"), format!("{indent}{stem}")));
        }
    }
    text
}

/// Each arrow points from a step to one that it depends on.
fn edges(steps: &[Step]) -> impl Iterator<Item = (usize, usize)> {
    steps.iter().enumerate().flat_map(|(index, step)| step.depends_on.iter().map(move |need| (index, *need)))
}

pub fn dot(steps: &[Step]) -> String {
    let name =
        |index: usize| format!("\"{}\"", shown(&steps[index].dir).replace('\\', "\\\\").replace('"', "\\\""));
    let nodes = (0..steps.len()).map(|index| format!("  {};\n", name(index)));
    let edges = edges(steps).map(|(from, to)| format!("  {} -> {};\n", name(from), name(to)));
    format!("digraph yconverge {{\n{}}}\n", nodes.chain(edges).collect::<String>())
}

pub fn mermaid(steps: &[Step]) -> String {
    let label =
        |step: &Step| shown(&step.dir).replace('#', "#35;").replace('"', "#quot;").replace('<', "#lt;");
    let nodes = steps.iter().enumerate().map(|(index, step)| format!("  s{index}[\"{}\"]\n", label(step)));
    let edges = edges(steps).map(|(from, to)| format!("  s{from} --> s{to}\n"));
    format!("flowchart TD\n{}", nodes.chain(edges).collect::<String>())
}
