//! Holds the writes of a real run to the changes that were approved.

use std::collections::HashSet;

use super::changes::ChangeSet;
use crate::error::ApiError;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::plan::outcome::Outcome;

pub struct Gate<'a> {
    pub approved: &'a ChangeSet,
    /// The position of the step that writes.
    pub step: usize,
    /// What the earlier steps have changed.
    pub changed: &'a HashSet<ObjectId>,
}

impl Gate<'_> {
    /// Those of the `members` that are about to be written in a way that was not approved.
    pub fn unapproved<'o>(&self, objects: &'o [Outcome], members: &[usize]) -> Vec<&'o Outcome> {
        // The delete of a replaced object may take others along, which the step then creates again.
        let deleted = objects.iter().filter(|outcome| outcome.deletion().is_some());
        let taken_along: Vec<_> = deleted
            .flat_map(|outcome| &outcome.cascade)
            .flat_map(|cascade| &cascade.deleted_together)
            .map(ObjectId::of)
            .collect();
        let is_written = |id: &ObjectId| {
            self.changed.contains(id)
                || objects.iter().any(|outcome| outcome.has_changed() && outcome.object.id == *id)
        };
        let writes = members.iter().map(|at| &objects[*at]).filter(|outcome| {
            outcome.is_pending_write() && (outcome.may_exist() || !taken_along.contains(&outcome.object.id))
        });
        writes.filter(|outcome| !self.approved.allows_write(self.step, outcome, is_written)).collect()
    }

    /// Fails an object that someone has changed between two tries, if the next one would undo that change.
    pub fn refuse_other_retry(&self, outcome: &mut Outcome) {
        // A Namespace that the diff showed as new has been written by now.
        let is_written = |id: &ObjectId| self.changed.contains(id) || id.group_kind() == kinds::NAMESPACE;
        if outcome.is_pending_write()
            && outcome.may_exist()
            && outcome.deletion().is_none()
            && !self.approved.allows_write(self.step, outcome, is_written)
        {
            outcome.fail(ApiError::other("it has changed in the cluster since the diff was approved"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_over_a_hotfix_passes_only_if_this_run_has_made_that() {
        let with = |value| {
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{key: {value}}}}}")
        };
        let onto = |live| Outcome::from_yaml(&with("new"), Some(&with(live)));
        let mut approved = ChangeSet::default();
        approved.add_write(0, &onto("old"), None, true);
        let ours = HashSet::from([onto("old").object.id.clone()]);
        for (live, changed, is_refused) in
            [("old", &HashSet::new(), false), ("hotfix", &HashSet::new(), true), ("hotfix", &ours, false)]
        {
            let (gate, mut objects) = (Gate { approved: &approved, step: 0, changed }, [onto(live)]);
            assert_eq!(!gate.unapproved(&objects, &[0]).is_empty(), is_refused, "{live}");
            gate.refuse_other_retry(&mut objects[0]);
            assert_eq!(objects[0].error().is_some(), is_refused, "{live}");
        }
    }
}
