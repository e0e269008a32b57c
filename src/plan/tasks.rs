//! The plan of a step: its objects and their live state in, and a list of tasks out.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeBounds;

use super::groups::{self, Group, Stage};
use super::mode::Mode;
use super::restarts;
use crate::hooks::waves;
use crate::k8s::kinds;
use crate::plan::outcome::Outcome;
use crate::plan::planned::AwaitedNamespace;
use crate::plan::planned::positions;
use crate::run_options::RunOptions;

/// Objects are known by their positions in the step.
#[derive(Debug)]
pub enum Task {
    /// The server checks the fields of all that is still to be written, and tries these with a dry run.
    Preflight(Vec<usize>),
    Write(Group),
    /// Takes the Lease of an inventory whose Namespace the step has just created.
    LockInventory,
    /// Waits until the plan's CRDs for these objects are served. What remains is then planned again.
    AwaitCrds(Vec<usize>),
    /// Writes the members of these groups that a webhook has blocked, now that it may be repaired.
    WriteDeferred(Vec<Group>),
    /// Waits until something else, such as an operator of the step, serves the kinds of these objects.
    AwaitKinds(Vec<usize>),
    /// Carries out the delete policies of the hooks that have passed.
    EndHooks,
    /// Reads the objects of the next wave again if the cluster has changed, and plans that wave.
    NextWave,
    /// Waits until these objects are ready.
    AwaitReady(Vec<usize>),
}

#[derive(Clone, Copy, Default)]
pub struct PlanOptions<'a> {
    /// The position of the wave to plan.
    pub wave: usize,
    pub inventory_namespace: Option<&'a str>,
    pub warnings_as_errors: bool,
    pub awaits_readiness: bool,
}

/// The tasks that remain of a wave. A group whose objects are all done is left out.
pub fn plan(objects: &[Outcome], options: PlanOptions) -> VecDeque<Task> {
    let (mut tasks, wave) = (VecDeque::from(writes(objects, options)), options.wave);
    let awaited = waves::awaited(objects, wave, options.awaits_readiness);
    tasks.extend((!awaited.is_empty()).then_some(Task::AwaitReady(awaited)));
    let has_hooks = objects.iter().any(|outcome| outcome.wave == wave && outcome.due_hook().is_some());
    tasks.extend(has_hooks.then_some(Task::EndHooks));
    tasks.extend(objects.iter().any(|outcome| outcome.wave > wave).then_some(Task::NextWave));
    tasks
}

/// The groups of a wave, in order. A preview needs no more, as it stores nothing and waits for nothing.
pub fn groups_of(objects: &[Outcome], wave: usize, inventory_namespace: Option<&str>) -> Vec<Group> {
    let in_wave = positions(objects, |outcome| outcome.wave == wave);
    let rendered: Vec<_> = in_wave.iter().map(|at| &objects[*at].object).collect();
    let awaited =
        objects.iter().filter(|outcome| outcome.awaited_namespace == Some(AwaitedNamespace::FromProject));
    let awaited: BTreeSet<_> = awaited.map(|outcome| &outcome.object.id.namespace).collect();
    let has_early_workload = in_wave
        .iter()
        .any(|at| restarts::is_workload(&objects[*at]) && objects[*at].object.mode != Mode::Apply);
    let live_stage = |at: usize| match &objects[in_wave[at]] {
        outcome if has_early_workload && restarts::rolls_pods(outcome) => Some(Stage::Prerequisites),
        outcome if outcome.is_unserved() && !outcome.awaits_planned_crd() => Some(Stage::UnservedKinds),
        outcome if outcome.awaited_namespace == Some(AwaitedNamespace::FromOperator) => {
            Some(Stage::UnservedKinds)
        }
        outcome => awaited
            .iter()
            .any(|name| groups::is_project_for(&outcome.object.id, name))
            .then_some(Stage::Projects),
    };
    let mut groups = groups::plan(&rendered, inventory_namespace, live_stage);
    groups.iter_mut().flat_map(|group| &mut group.members).for_each(|at| *at = in_wave[*at]);
    groups
}

fn writes(objects: &[Outcome], options: PlanOptions) -> Vec<Task> {
    let mut groups = groups_of(objects, options.wave, options.inventory_namespace);
    groups.retain(|group| group.members.iter().any(|at| objects[*at].done().is_none()));
    let write = |stage| select(&groups, stage..=stage).into_iter().map(Task::Write);

    let mut tasks = Vec::new();
    if members(&groups, ..=Stage::Definitions).iter().any(|at| objects[*at].change().is_write()) {
        // The rest is tried once its Namespaces and CRDs are in, unless a warning has to stop those too.
        let last = if options.warnings_as_errors { Stage::Webhooks } else { Stage::Definitions };
        tasks.push(Task::Preflight(members(&groups, ..=last)));
    }
    tasks.extend(write(Stage::InventoryNamespace));
    tasks.extend(options.inventory_namespace.map(|_| Task::LockInventory));
    tasks.extend(write(Stage::Definitions));
    let awaiting_crds =
        positions(objects, |outcome| outcome.wave == options.wave && outcome.awaits_planned_crd());
    tasks.extend((!awaiting_crds.is_empty()).then_some(Task::AwaitCrds(awaiting_crds)));

    let main = select(&groups, Stage::MAIN);
    if !groups.is_empty() {
        // A mistake in a later wave should not wait until a migration has run.
        let later = positions(objects, |outcome| {
            options.wave == 0 && outcome.wave > 0 && outcome.hook.is_none() && can_be_tried_early(outcome)
        });
        tasks.push(Task::Preflight([members(&main, ..), later].concat()));
    }
    tasks.extend(main.iter().cloned().map(Task::Write));
    tasks.extend((!main.is_empty()).then_some(Task::WriteDeferred(main)));

    let unserved = members(&groups, Stage::UnservedKinds..);
    if !unserved.is_empty() {
        tasks.extend([Task::AwaitKinds(unserved.clone()), Task::Preflight(unserved)]);
        tasks.extend(write(Stage::UnservedKinds));
    }
    tasks
}

/// Whether the server can judge an object before the earlier waves are in. Those may change a custom kind.
pub fn can_be_tried_early(outcome: &Outcome) -> bool {
    kinds::is_built_in_group(&outcome.object.id.group)
}

fn select(groups: &[Group], stages: impl RangeBounds<Stage>) -> Vec<Group> {
    groups.iter().filter(|group| stages.contains(&group.stage)).cloned().collect()
}

fn members(groups: &[Group], stages: impl RangeBounds<Stage>) -> Vec<usize> {
    select(groups, stages).into_iter().flat_map(|group| group.members).collect()
}

/// The `candidates` of a preflight that are worth a dry run, in render order. New objects often need
/// each other, so they are tried only for their warnings.
pub fn worth_a_dry_run(objects: &[Outcome], mut candidates: Vec<usize>, options: &RunOptions) -> Vec<usize> {
    candidates.sort();
    candidates.retain(|at| {
        let outcome = &objects[*at];
        outcome.is_pending_write()
            && !outcome.is_unserved()
            && (outcome.may_exist() || options.warnings_as_errors)
    });
    // A single write that the server refuses leaves nothing half done.
    if let [only] = candidates[..] {
        let has_preparation = objects[only].change().write().is_some_and(|write| write.preparation.is_some());
        let follows_write =
            objects.iter().any(|outcome| outcome.is_pending_write() && outcome.wave < objects[only].wave);
        if !has_preparation
            && !follows_write
            && !objects[only].is_replacement()
            && !options.recreate_immutable
            && !options.warnings_as_errors
        {
            return Vec::new();
        }
    }
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ApiError;
    use crate::k8s::live::Live;
    use crate::k8s::object::Object;
    use crate::k8s::resource::ApiResource;
    use crate::plan::planned::{Observed, Planned};
    use crate::report::ObjectAction;

    /// Each new object is `KIND` or `KIND=MODE`. The plan has a CRD for `Planned`, and none for `Unserved`.
    fn new_objects(words: &str) -> Vec<Outcome> {
        let outcome = |word: &str| -> Outcome {
            let (kind, mode) = word.split_once('=').map_or((word, None), |(kind, mode)| (kind, Some(mode)));
            let api_version = if kind == "APIService" { "apiregistration.k8s.io/v1" } else { "v1" };
            let labels = mode.map(|mode| format!("yolean.se/converge-mode: {mode}")).unwrap_or_default();
            let source = format!(
                "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a, labels: {{{labels}}}}}}}"
            );
            let live = if ["Planned", "Unserved"].contains(&kind) {
                Live::Unserved(ApiError::other(""))
            } else {
                Live::Missing
            };
            let defined = (kind == "Planned").then(|| ApiResource::namespaced("v1", kind, ""));
            Planned::new(
                Object::from_yaml(&source),
                Observed { resource: None, defined, live },
                &Default::default(),
            )
            .into()
        };
        words.split_whitespace().map(outcome).collect()
    }

    fn planned(objects: &[Outcome], options: PlanOptions) -> String {
        let show = |task| match task {
            Task::Write(group) => format!("{:?}{:?}", group.mode, group.members),
            Task::WriteDeferred(_) => "WriteDeferred".into(),
            other => format!("{other:?}").replace(['(', ')'], ""),
        };
        Vec::from_iter(plan(objects, options).into_iter().map(show)).join(" ")
    }

    #[test]
    fn the_tasks_of_a_step_come_in_order() {
        let usual = PlanOptions::default();
        let table = [
            ("Secret Secret=create", usual, "Preflight[1, 0] Create[1] Apply[0] WriteDeferred"),
            ("Secret Namespace", usual, "Preflight[1] Apply[1] Preflight[0] Apply[0] WriteDeferred"),
            (
                "Secret Namespace",
                PlanOptions { warnings_as_errors: true, ..usual },
                "Preflight[1, 0] Apply[1] Preflight[0] Apply[0] WriteDeferred",
            ),
            (
                "Secret Namespace",
                PlanOptions { inventory_namespace: Some("a"), ..usual },
                "Preflight[1] Apply[1] LockInventory Preflight[0] Apply[0] WriteDeferred",
            ),
            ("Planned", usual, "AwaitCrds[0] Preflight[0] Apply[0] WriteDeferred"),
            (
                "Unserved APIService Secret",
                usual,
                "Preflight[2, 1] Apply[2] Apply[1] WriteDeferred AwaitKinds[0] Preflight[0] Apply[0]",
            ),
            ("", usual, ""),
        ];
        for (objects, options, expected) in table {
            assert_eq!(planned(&new_objects(objects), options), expected);
        }
    }

    #[test]
    fn planning_again_leaves_out_what_is_done() {
        let mut objects = new_objects("Secret Namespace");
        objects[1].succeed(ObjectAction::Created, None);
        let options = PlanOptions::default();
        assert_eq!(planned(&objects, options), "Preflight[0] Apply[0] WriteDeferred");
    }

    #[test]
    fn two_changes_to_existing_objects_are_tried_and_one_is_not() {
        let source = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
        let objects = [Some(source), None, Some(source)].map(|live| Outcome::from_yaml(source, live));
        let (usual, strict) =
            (RunOptions::default(), RunOptions { warnings_as_errors: true, ..RunOptions::default() });
        assert_eq!(worth_a_dry_run(&objects, vec![2, 1, 0], &usual), [0, 2]);
        assert_eq!(worth_a_dry_run(&objects, vec![0, 1], &usual), [0; 0]);
        assert_eq!(worth_a_dry_run(&objects, vec![1], &strict), [1]);
    }
}
