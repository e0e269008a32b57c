//! Puts directories in the order of their dependencies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, bail};

use super::step::StepNode;
use crate::text::shown;

/// For each step: its node, and the positions of the steps that it needs. Depth first in declared
/// order, so each target comes after all that it needs.
pub fn order(nodes: &[StepNode]) -> Result<Vec<(usize, Vec<usize>)>> {
    let index = nodes.iter().enumerate().map(|(index, node)| (node.dir.as_path(), index)).collect();
    let is_target = |dir: &Path| nodes.iter().take_while(|node| node.is_target).any(|node| node.dir == dir);
    let bases = nodes.iter().flat_map(|node| &node.bases).filter(|base| !is_target(base));
    let mut walk = Walk {
        nodes,
        index,
        bases: bases.map(|base| base.as_path()).collect(),
        trail: Vec::new(),
        positions: HashMap::new(),
        steps: Vec::new(),
    };
    for (target, node) in nodes.iter().enumerate().filter(|(_, node)| node.is_target) {
        walk.visit(target, &node.dir)?;
    }
    Ok(walk.steps)
}

/// `--skip-deps`. The targets keep the order that they have through the steps between them.
pub fn only_targets(nodes: &[StepNode], order: Vec<(usize, Vec<usize>)>) -> Vec<(usize, Vec<usize>)> {
    let (mut targets, mut stands_for) = (Vec::new(), Vec::<BTreeSet<usize>>::new());
    for (node, needs) in order {
        let needs: BTreeSet<_> = needs.iter().flat_map(|earlier| &stands_for[*earlier]).copied().collect();
        if nodes[node].is_target {
            stands_for.push([targets.len()].into());
            targets.push((node, Vec::from_iter(needs)));
        } else {
            stands_for.push(needs);
        }
    }
    targets
}

struct Walk<'a> {
    nodes: &'a [StepNode],
    index: HashMap<&'a Path, usize>,
    /// Directories that belong to an overlay of the plan, and so are never applied alone.
    bases: HashSet<&'a Path>,
    /// The nodes being visited, each with the directory that was asked for.
    trail: Vec<(usize, &'a Path)>,
    positions: HashMap<usize, usize>,
    steps: Vec<(usize, Vec<usize>)>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: usize, asked_for: &'a Path) -> Result<usize> {
        if let Some(position) = self.positions.get(&node) {
            return Ok(*position);
        }
        let start = self.trail.iter().position(|(earlier, _)| *earlier == node);
        self.trail.push((node, asked_for));
        if let Some(start) = start {
            let links: Vec<_> = self.trail[start + 1..].iter().map(|link| self.describe(*link)).collect();
            bail!(
                "the dependencies form a cycle: {} -> {}",
                shown(&self.nodes[node].dir),
                links.join(" -> ")
            );
        }
        let mut needs = Vec::new();
        for dir in self.outside_dependencies(node) {
            for provider in self.providers(dir, node) {
                let position = self.visit(provider, dir)?;
                if !needs.contains(&position) {
                    needs.push(position);
                }
            }
        }
        self.trail.pop();
        self.positions.insert(node, self.steps.len());
        self.steps.push((node, needs));
        Ok(self.steps.len() - 1)
    }

    fn describe(&self, (node, asked_for): (usize, &Path)) -> String {
        match &self.nodes[node].dir {
            dir if dir == asked_for => shown(dir),
            dir => format!("{} (a base of {})", shown(asked_for), shown(dir)),
        }
    }

    /// What a node depends on outside its own tree. A directory that names itself stays, as a cycle.
    fn outside_dependencies(&self, node: usize) -> impl Iterator<Item = &'a Path> + use<'a> {
        let node = &self.nodes[node];
        let is_own = move |dir: &Path| node.bases.contains(dir) || dir == node.dir && !node.bases.is_empty();
        node.depends_on.iter().map(|dir| dir.as_path()).filter(move |dir| !is_own(dir))
    }

    /// The steps that bring `dir`: itself, or the overlays that it is a base of.
    fn providers(&self, dir: &Path, dependant: usize) -> Vec<usize> {
        if !self.bases.contains(dir) {
            return vec![self.index[dir]];
        }
        let is_overlay =
            |node: &StepNode| node.bases.contains(dir) && !self.bases.contains(node.dir.as_path());
        let overlays = (0..self.nodes.len()).filter(|node| is_overlay(&self.nodes[*node]));
        // A step that names the overlay of its own environment does not need those of the others.
        let is_named = |overlay: &usize| self.nodes[dependant].depends_on.contains(&self.nodes[*overlay].dir);
        if overlays.clone().any(|overlay| is_named(&overlay)) {
            return overlays.filter(is_named).collect();
        }
        let (later, earlier): (Vec<_>, Vec<_>) =
            overlays.partition(|overlay| self.reaches(*overlay, dependant));
        if earlier.is_empty() { later } else { earlier }
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        let (mut seen, mut open) = (HashSet::from([from]), vec![from]);
        while let Some(node) = open.pop() {
            open.extend(
                self.outside_dependencies(node).map(|dir| self.index[dir]).filter(|next| seen.insert(*next)),
            );
        }
        seen.contains(&to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a directory, its bases and its dependencies.
    fn plan(rows: &[(&str, &str, &str)]) -> Result<String> {
        let node = |(dir, bases, needs): &(&str, &str, &str)| StepNode {
            dir: dir.into(),
            is_target: *dir == rows[0].0,
            bases: bases.split_whitespace().map(Into::into).collect(),
            depends_on: needs.split_whitespace().map(Into::into).collect(),
        };
        let steps = order(&rows.iter().map(node).collect::<Vec<_>>())?;
        Ok(steps.iter().map(|(node, _)| rows[*node].0).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn depth_first_in_declared_order_and_each_once() {
        let rows = [("top", "", "b a"), ("a", "", "root"), ("b", "", "root"), ("root", "", "")];
        assert_eq!(plan(&rows).unwrap(), "root b a top");
    }

    #[test]
    fn an_imported_base_is_not_a_step() {
        assert_eq!(
            plan(&[("prod", "base", "db base"), ("base", "", "db"), ("db", "", "")]).unwrap(),
            "db prod"
        );
    }

    #[test]
    fn a_need_for_anothers_base_is_a_need_for_its_overlay() {
        let rows = [("top", "", "api qa"), ("api", "", "base"), ("qa", "base", ""), ("base", "", "")];
        assert_eq!(plan(&rows).unwrap(), "qa api top");
    }

    #[test]
    fn a_step_that_names_one_overlay_of_a_base_needs_that_one_alone() {
        let rows = [
            ("top", "", "web qa"),
            ("web", "", "base prod"),
            ("qa", "base", ""),
            ("prod", "base", ""),
            ("base", "", ""),
        ];
        assert_eq!(plan(&rows).unwrap(), "prod web qa top");
    }

    #[test]
    fn a_cycle_shows_its_path() {
        let error = plan(&[("top", "", "a"), ("a", "", "b"), ("b", "", "a")]).unwrap_err();
        assert_eq!(error.to_string(), "the dependencies form a cycle: a -> b -> a");
        let error = plan(&[("prod", "base", "job"), ("job", "", "base"), ("base", "", "")]).unwrap_err();
        assert!(error.to_string().ends_with("prod -> job -> base (a base of prod)"));
    }
}
