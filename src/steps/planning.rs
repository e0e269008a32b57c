//! From the target directory to steps that are ready to run.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::input::Inputs;
use super::step::Step;
use super::{Repository, graph};
use crate::command::Command;
use crate::command::Removal;
use crate::error::UsageError;
use crate::run_options::RunOptions;
use crate::sys::cancel::Cancel;

/// The steps' directories and edges alone, which takes neither cue nor kubectl.
pub fn outline(options: &RunOptions) -> Result<Vec<Step>> {
    if !options.files.is_empty() {
        return Ok(vec![super::step_of_files(&options.files)?]);
    }
    let repository = Repository::explore(&options.targets, &mut Inputs::new())?;
    let step = |(node, depends_on): (usize, _)| Step {
        dir: repository.nodes[node].dir.clone(),
        is_target: repository.nodes[node].is_target,
        depends_on,
        ..Step::default()
    };
    Ok(order(&repository, options)?.into_iter().map(step).collect())
}

fn order(repository: &Repository, options: &RunOptions) -> Result<Vec<(usize, Vec<usize>)>> {
    let order = graph::order(&repository.nodes)?;
    Ok(if options.skip_deps { graph::only_targets(&repository.nodes, order) } else { order })
}

pub fn steps(
    command: Command,
    options: &RunOptions,
    seen: &mut Inputs,
    cancel: &Cancel,
) -> Result<Vec<Step>> {
    let mut steps =
        if let Some(inventory) = options.inventory.as_ref().filter(|_| options.has_only_an_inventory()) {
            // The step has no directory, so messages call it by the name of its inventory.
            vec![Step { dir: inventory.to_string().into(), is_target: true, ..Step::default() }]
        } else if options.files.is_empty() {
            let repository = Repository::explore(&options.targets, seen)?;
            let fills_variables = matches!(command, Command::Converge { .. } | Command::PrintObjects);
            repository.steps(order(&repository, options)?, fills_variables, options, cancel)?
        } else {
            vec![super::step_of_files(&options.files)?]
        };
    for step in steps.iter_mut().filter(|_| options.timeout.is_some() || options.targets.is_empty()) {
        step.timeout = options.timeout();
    }
    seen.extend(steps.iter().flat_map(|step| &step.inputs).cloned());
    if options.inventory.is_some()
        && let Some(target) = steps.last_mut()
    {
        target.inventory.clone_from(&options.inventory);
    }
    let mut owners = HashMap::new();
    for (step, inventory) in steps.iter().filter_map(|step| Some((step, step.inventory.as_ref()?))) {
        if let Some(other) = owners.insert(inventory, step.name()) {
            bail!("{other} and {} share the inventory {inventory}; each step needs its own", step.name());
        }
    }
    if matches!(command, Command::Lint { prune: true } | Command::Converge { removal: Removal::Prune, .. })
        && owners.is_empty()
    {
        bail!(UsageError(
            "--prune needs an inventory, and no step has one; add `inventory: NAME` to yconverge.yaml \
             (in CUE, `yconverge: inventory: \"NAME\"`), or pass --inventory=NAME"
                .into()
        ));
    }
    Ok(steps)
}

/// The steps that `--skip-deps` leaves out.
pub fn skipped_dependencies(options: &RunOptions, cancel: &Cancel) -> Result<Vec<Step>> {
    let repository = Repository::explore(&options.targets, &mut Inputs::new())?;
    let steps = repository.steps(graph::order(&repository.nodes)?, true, options, cancel)?;
    Ok(steps.into_iter().filter(|step| !step.is_target).collect())
}
