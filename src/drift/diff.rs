//! The two sides of an object's diff: without the server's bookkeeping, and without Secret values.

use serde_json::{Value, json};

use super::{managed_fields, merge, normalize};
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::{LAST_APPLIED, Object, ObjectId, REVISION, TEMPLATE_GENERATION, last_applied};
use crate::secrets;

const SERVER_METADATA: [&str; 8] = [
    "managedFields",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "selfLink",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];
const SERVER_ANNOTATIONS: [&str; 3] = [LAST_APPLIED[2], REVISION, TEMPLATE_GENERATION];
/// A Job's controller ties its pods to it with these.
const JOB_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// Our own reckoning of the stored object, for when the server cannot be asked.
pub fn predict(object: &Object, live: Option<&Value>) -> Value {
    object.with_namespace(match live {
        Some(live) => merge::onto(live, &object.value),
        None => normalize::as_stored(&object.value).into_owned(),
    })
}

/// A real server-side apply takes over from a client-side one and drops what left the source.
/// Its dry run does not.
pub fn finish_migration(previewed: &Value, object: &Object, live: &Value) -> Value {
    let Some(last) = last_applied(live) else {
        return previewed.clone();
    };
    let mut previewed = previewed.clone();
    json::set(&mut previewed, &LAST_APPLIED, last.to_string().into());
    merge::onto(&previewed, &object.value)
}

/// The two sides of a diff, or `None` if there is no difference. Null stands for an object that does not exist.
pub fn sides(before: Value, after: Value) -> Option<[Value; 2]> {
    let [mut before, mut after] = comparable(before, after);
    if before == after {
        return None;
    }
    if [&before, &after].iter().any(|side| ObjectId::of(side).group_kind() == kinds::SECRET) {
        let originals = [before["data"].clone(), after["data"].clone()];
        for (side, when) in [(&mut before, "before"), (&mut after, "after")] {
            for (key, value) in side.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
                *value = secrets::stand_in(originals.each_ref().map(|data| data.get(key)), when);
            }
        }
    }
    Some([before, after])
}

/// Both sides without the server's bookkeeping. The status stays where the write itself changes it, as it can for
/// a custom kind with no such subresource.
pub fn comparable(before: Value, after: Value) -> [Value; 2] {
    let has_subresource = managed_fields::entries(&before)
        .iter()
        .any(|entry| ManagedFieldsEntry::of(entry).subresource == "status");
    // A dry run has the version that it began with, so another one means that a controller has written since the read.
    let is_same_version = ["", before.resource_version()].contains(&after.resource_version());
    let is_written = !kinds::is_built_in_group(&ObjectId::of(&after).group)
        && !has_subresource
        && is_same_version
        && before["status"] != after["status"];
    [before, after].map(|side| {
        let status = side.get("status").filter(|_| is_written).cloned();
        let mut side = cleaned(side);
        status.into_iter().for_each(|status| side["status"] = status);
        side
    })
}

/// The patch from one side to the other, as in RFC 6902. An object that comes or goes is added or removed at the
/// root.
pub fn patch(before: &Value, after: &Value) -> Value {
    match (before, after) {
        (Value::Null, _) => json!([{"op": "add", "path": "", "value": after}]),
        (_, Value::Null) => json!([{"op": "remove", "path": ""}]),
        _ => json!(json_patch::diff(before, after)),
    }
}

/// The object without its status and the rest of the server's bookkeeping.
pub fn cleaned(mut object: Value) -> Value {
    json::remove(&mut object, &["status"]);
    for field in SERVER_METADATA {
        json::remove(&mut object, &["metadata", field]);
    }
    for annotation in SERVER_ANNOTATIONS {
        json::remove(&mut object, &["metadata", "annotations", annotation]);
    }
    if ObjectId::of(&object).group_kind() == kinds::JOB && object.at("/spec/manualSelector") != true {
        json::remove(&mut object, &["spec", "selector"]);
        for label in JOB_LABELS {
            json::remove(&mut object, &["metadata", "labels", label]);
            json::remove(&mut object, &["spec", "template", "metadata", "labels", label]);
        }
    }
    if object.entries("/metadata/annotations").next().is_none() {
        json::remove(&mut object, &["metadata", "annotations"]);
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_secret_shows_which_keys_changed_and_no_value() {
        let secret = |data| {
            yaml(&format!(
                "{{apiVersion: v1, kind: Secret, metadata: {{uid: {}}}, data: {data}}}",
                str::len(data)
            ))
        };
        let [before, after] =
            sides(secret("{same: a, edited: b, gone: c}"), secret("{same: a, edited: x}")).unwrap();
        assert_eq!(before["data"], yaml("{same: '***', edited: '*** (before)', gone: '***'}"));
        assert_eq!(after["data"], yaml("{same: '***', edited: '*** (after)'}"));
        assert_eq!(sides(secret("{same: a}"), secret("{ same: a }")), None);
    }
}
