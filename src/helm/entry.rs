//! Finds the entry of `helmCharts` that one of kustomize's calls of helm is for.

use std::path::Path;

use anyhow::{Result, ensure};

use super::relay::Request;
use crate::steps::input::Inputs;
use crate::steps::step::{Chart, Remote, Step};
use crate::steps::tree::Tree;
use crate::text::shown;

/// Finds the entries of a step in the order of their calls, as a base may be included several times.
#[derive(Default)]
pub struct Entries {
    /// The chart and the release of each call so far. A clone is named by its repository, as each has a new path.
    asked: Vec<(String, Option<String>)>,
}

impl Entries {
    pub fn next(&mut self, step: &Step, request: &Request) -> Result<Chart> {
        let is_entry = |entry: &Chart| {
            entry.release == request.release
                && request.chart.starts_with(&entry.home)
                && request.chart.ends_with(&entry.name)
        };
        let (mut entries, mut name) = (step.charts.clone(), request.chart.display().to_string());
        if !entries.iter().any(is_entry)
            && let Some((clone, repository)) =
                request.chart.ancestors().find_map(|dir| Some((dir, repository_of(dir)?)))
        {
            entries = step
                .remotes
                .iter()
                .flat_map(|remote| charts_in(clone, &repository, remote))
                .flatten()
                .collect();
            name = name.replace(&clone.display().to_string(), &repository);
        }
        let key = (name, request.release.clone());
        let entry =
            entries.into_iter().filter(is_entry).nth(self.asked.iter().filter(|it| **it == key).count());
        self.asked.push(key);
        // Below a remote base of a remote base, only the outermost `namespace` leaves no doubt.
        ensure!(
            entry.is_some() || step.remotes.is_empty() || step.placement.own.namespace.is_some(),
            "{}: cannot tell which namespace the remote chart {} goes to; set `namespace` in the step's kustomization",
            step.name(),
            shown(Path::new(request.chart.file_name().unwrap_or_default()))
        );
        Ok(entry.unwrap_or(Chart { transforms: vec![step.placement.own.clone()], ..Chart::default() }))
    }
}

/// The end of the URL from which a clone was fetched, such as `org/repo`.
fn repository_of(dir: &Path) -> Option<String> {
    let fetched = std::fs::read_to_string(dir.join(".git/FETCH_HEAD")).ok()?;
    let mut segments = fetched.lines().next()?.rsplit(['/', ':']);
    segments.next().zip(segments.next()).map(|(name, owner)| format!("{owner}/{name}"))
}

/// The charts of a remote base, if it is in this clone. The clone is on disk only while kustomize renders it.
fn charts_in(clone: &Path, repository: &str, remote: &Remote) -> Option<Vec<Chart>> {
    let (_, rest) = remote.url.split('?').next()?.split_once(repository)?;
    let path =
        Some(rest.trim_start_matches(".git")).filter(|path| path.is_empty() || path.starts_with('/'))?;
    let mut charts = Tree::walk(&clone.join(path.trim_start_matches('/')), &mut Inputs::new()).ok()?.charts;
    charts.iter_mut().for_each(|chart| chart.transforms.extend(remote.transforms.clone()));
    Some(charts)
}
