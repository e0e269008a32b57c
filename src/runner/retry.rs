//! What to do after a write has failed: try again, try another way, or wait until the step has repaired a
//! webhook.

use crate::drift::managed_fields;
use crate::error::{ApiError, Cause, Detail};
use crate::plan::change::{self, Change, ChangeOptions, Write};
use crate::plan::groups::{self, Group};
use crate::plan::mode::{APPLY, APPLY_WITH_SCHEMA, FORCE, SERVER_SIDE};
use crate::plan::outcome::Outcome;
use crate::plan::references;
use crate::preview::pending::PendingWrites;
use crate::prune::cascade;

#[derive(Debug)]
pub enum Next {
    /// Try this other change at once.
    Fallback(Change),
    /// Pause, read the object again, and try again.
    Retry,
    Fail,
}

pub fn after_error(outcome: &Outcome, error: &ApiError, options: &ChangeOptions) -> Next {
    if let Some(change) = fallback(outcome, error, options) {
        return Next::Fallback(change);
    }
    let may_pass = match error.cause {
        _ if outcome.awaits_namespace(error) => true,
        Cause::Conflict => !outcome.object.pins_resource_version(),
        Cause::AlreadyExists | Cause::Unavailable | Cause::Connection => true,
        // A kind that the run has seen may come back. One that it has never seen has had its wait.
        Cause::UnknownKind => !outcome.is_unserved() || outcome.resource().is_some(),
        // The quota's controller has yet to notice that the old object is gone.
        Cause::Forbidden => {
            outcome.deletion().is_some() && matches!(error.detail, Some(Detail::QuotaExceeded { .. }))
        }
        _ => false,
    };
    if may_pass { Next::Retry } else { Next::Fail }
}

fn fallback(outcome: &Outcome, error: &ApiError, options: &ChangeOptions) -> Option<Change> {
    let live = outcome.live().value().unwrap_or_default();
    let with_command =
        |write: &Write, command| Some(Change::Send(Box::new(Write { command, ..write.clone() })));
    let are_ours = |managers: &[String]| {
        !managers.is_empty()
            && managers.iter().all(|manager| managed_fields::is_our_earlier_write(manager, &live))
    };
    let may_recreate = options.recreate_immutable && !live.is_null() && cascade::own_loss(&live).is_none();
    match (&error.cause, outcome.change()) {
        (Cause::NeedsSchema, Change::Send(write)) if *write.command == APPLY => {
            with_command(write, &APPLY_WITH_SCHEMA)
        }
        (Cause::OwnedBy(managers), Change::Send(write))
            if *write.command == SERVER_SIDE && are_ours(managers) =>
        {
            with_command(write, &FORCE)
        }
        (Cause::Immutable, Change::Send(_) | Change::Put(_)) if may_recreate => {
            Some(change::recreation(&outcome.object, &live, &options.autoscaled))
        }
        _ => None,
    }
}

/// Decides what follows a real write that got no answer and may have landed, once the object has been read again.
pub fn after_reread(outcome: &mut Outcome, before: &Outcome) {
    let has_landed = || match outcome.change() {
        Change::Unchanged => true,
        Change::Leave | Change::Replace(_) => {
            outcome.live().uid() != before.live().uid() && outcome.has_same_source()
        }
        Change::Send(_) | Change::Put(_) => false,
    };
    if outcome.live().is_being_deleted() {
        outcome.fail(ApiError::new(Cause::Conflict, "it is being deleted"));
    } else if has_landed() {
        outcome.succeed(before.expected_action(), None);
    } else {
        outcome.clear();
    }
}

/// Whether only a webhook blocks the object, and the step has yet to write that webhook or its server.
pub fn awaits_repair(outcome: &Outcome, pending_writes: &PendingWrites) -> bool {
    outcome.deletion().is_none()
        && outcome.error().is_some_and(|error| {
            matches!(error.detail, Some(Detail::WebhookFailed { .. }))
                && pending_writes.would_resolve(&outcome.object, error)
        })
}

/// Splits a group's members into those that wait for an object which has been set aside, and the rest.
pub fn split_off_deferred(members: &[usize], objects: &[Outcome]) -> (Vec<usize>, Vec<usize>) {
    let any_deferred = objects.iter().any(Outcome::is_deferred);
    members.iter().partition(|at| any_deferred && awaits_deferred(&objects[**at], objects))
}

/// The groups again, with only the members that have been set aside.
pub fn deferred_groups(groups: &[Group], objects: &[Outcome]) -> Vec<Group> {
    let mut groups = groups.to_vec();
    for group in &mut groups {
        group.members.retain(|at| objects[*at].is_deferred());
    }
    groups.retain(|group| !group.members.is_empty());
    groups
}

/// Whether it is a one-off Job or Pod that needs an object which has been set aside.
fn awaits_deferred(outcome: &Outcome, objects: &[Outcome]) -> bool {
    if !groups::is_one_off(&outcome.object) || !outcome.is_pending_write() {
        return false;
    }
    let rendered: Vec<_> = objects.iter().map(|other| &other.object).collect();
    let needs = references::with_grants(&outcome.object, &rendered);
    objects.iter().any(|other| other.is_deferred() && needs.contains(&other.object.id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::ObjectAction;

    fn outcome(kind: &str, metadata: &str, manager: &str) -> Outcome {
        let object =
            |metadata: &str| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a, {metadata}}}}}");
        let live = object(&format!("uid: u, managedFields: [{{manager: {manager}}}]"));
        Outcome::from_yaml(&object(metadata), Some(&live))
    }

    fn next(outcome: &Outcome, cause: Cause, recreate_immutable: bool) -> String {
        let options = ChangeOptions { recreate_immutable, ..ChangeOptions::default() };
        match after_error(outcome, &ApiError::new(cause, ""), &options) {
            Next::Fallback(Change::Send(write)) => write.command.args.join(" "),
            Next::Fallback(Change::Replace(_)) => "Replace".into(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn each_error_is_retried_worked_around_or_final() {
        let plain = outcome("ConfigMap", "", "other");
        let pinned = outcome("ConfigMap", "resourceVersion: '1'", "other");
        let server_side = outcome("ConfigMap", "labels: {yolean.se/converge-mode: serverside}", "other");
        let owned_by = |managers: &str| Cause::OwnedBy(managers.split(' ').map(Into::into).collect());
        let table = [
            (&plain, Cause::Conflict, "Retry"),
            (&pinned, Cause::Conflict, "Fail"),
            (&plain, Cause::AlreadyExists, "Retry"),
            (&plain, Cause::Unavailable, "Retry"),
            (&plain, Cause::Connection, "Retry"),
            (&plain, Cause::UnknownKind, "Retry"),
            (&plain, Cause::Forbidden, "Fail"),
            (&plain, Cause::NotFound, "Fail"),
            (&plain, Cause::Immutable, "Fail"),
            (&plain, Cause::Other, "Fail"),
            (&plain, Cause::NeedsSchema, "apply"),
            (&server_side, owned_by("kubectl-client-side-apply"), &FORCE.args.join(" ")),
            (&server_side, owned_by("kubectl-client-side-apply kubectl-patch"), "Fail"),
        ];
        for (outcome, cause, expected) in table {
            assert_eq!(next(outcome, cause.clone(), false), expected, "{cause:?}");
        }
    }

    #[test]
    fn a_write_with_no_answer_counts_as_done_if_the_next_read_shows_it() {
        let source = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {yolean.se/converge-mode: create}}}";
        let applied = serde_json::to_string(&crate::testing::yaml(source).to_string()).unwrap();
        let live = |metadata: &str| {
            source.replace(
                "name: a",
                &format!("name: a, uid: u, managedFields: [{{manager: kubectl-create}}], {metadata}"),
            )
        };
        let ours =
            live(&format!("annotations: {{kubectl.kubernetes.io/last-applied-configuration: {applied}}}"));
        let end = |live: Option<&str>| {
            let mut outcome = Outcome::from_yaml(source, live);
            after_reread(&mut outcome, &Outcome::from_yaml(source, None));
            (outcome.done().map(|done| done.action), outcome.error().is_some())
        };
        assert_eq!(end(None), (None, false));
        assert_eq!(end(Some(&ours)), (Some(ObjectAction::Created), false));
        assert_eq!(end(Some(&live("deletionTimestamp: '2026-01-01T00:00:00Z'"))), (None, true));
    }

    #[test]
    fn the_flag_recreates_only_what_holds_no_data() {
        for (kind, expected) in [("ConfigMap", "Replace"), ("PersistentVolumeClaim", "Fail")] {
            assert_eq!(next(&outcome(kind, "", "other"), Cause::Immutable, true), expected);
        }
    }

    #[test]
    fn a_full_quota_is_waited_out_only_after_our_own_delete() {
        let detail = Some(Detail::QuotaExceeded { quota: "q".into(), usage: Vec::new() });
        let error = ApiError { detail, ..ApiError::new(Cause::Forbidden, "") };
        let next = |outcome: &Outcome| after_error(outcome, &error, &ChangeOptions::default());
        let mut pod = outcome("Pod", "", "other");
        assert!(matches!(next(&pod), Next::Fail));
        pod.set_deleted(Some(String::new()));
        assert!(matches!(next(&pod), Next::Retry));
    }
}
