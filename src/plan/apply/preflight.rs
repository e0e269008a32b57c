//! Which changes are tried with a dry run before a step writes, so that it is refused whole.

use super::state::ObjectState;
use crate::model::options::RunOptions;

/// Picks from `candidates`, in render order. New objects often need each other, so they are tried
/// only for their warnings.
pub fn members(objects: &[ObjectState], mut candidates: Vec<usize>, options: &RunOptions) -> Vec<usize> {
    candidates.sort();
    candidates.retain(|at| {
        let state = &objects[*at];
        state.is_open_write() && !state.is_unserved() && (state.may_exist() || options.warnings_as_errors)
    });
    // A single write that the server refuses leaves nothing half done.
    if let [only] = candidates[..] {
        let has_preparation = objects[only].change().write().is_some_and(|write| write.preparation.is_some());
        if !has_preparation && !options.recreate_immutable && !options.warnings_as_errors {
            return Vec::new();
        }
    }
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_changes_to_existing_objects_are_tried_and_one_is_not() {
        let source = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
        let objects = [Some(source), None, Some(source)].map(|live| ObjectState::from_yaml(source, live));
        let (usual, strict) =
            (RunOptions::default(), RunOptions { warnings_as_errors: true, ..RunOptions::default() });
        assert_eq!(members(&objects, vec![2, 1, 0], &usual), [0, 2]);
        assert_eq!(members(&objects, vec![0, 1], &usual), [0; 0]);
        assert_eq!(members(&objects, vec![1], &strict), [1]);
    }
}
