//! Reading and editing `managedFields`: who owns which field of a live object.

use serde_json::{Value, json};

use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::{self, Json};
use crate::k8s::object::{last_applied, mode_label};
use crate::model::mode::{CLIENT_SIDE_MANAGER, CREATE_MANAGER, Mode, SERVER_SIDE_MANAGER};

pub fn entries(live: &Value) -> &[Value] {
    live.list("/metadata/managedFields")
}

pub fn is_ours(entry: &Value) -> bool {
    [CLIENT_SIDE_MANAGER, CREATE_MANAGER, SERVER_SIDE_MANAGER]
        .contains(&ManagedFieldsEntry::of(entry).manager)
}

pub fn is_our_apply(entry: &Value) -> bool {
    matches!(
        ManagedFieldsEntry::of(entry),
        ManagedFieldsEntry { manager: SERVER_SIDE_MANAGER, operation: "Apply", .. }
    )
}

/// The entry that our last server-side apply left.
pub fn our_apply(live: &Value) -> Option<&Value> {
    entries(live).iter().find(|entry| is_our_apply(entry))
}

/// The mode that the live object was last written in, going by its label.
pub fn live_mode(live: &Value) -> Mode {
    mode_label(live).and_then(Value::as_str).and_then(Mode::from_label).unwrap_or(Mode::Apply)
}

/// Whether our last write to the object was a server-side apply.
pub fn was_server_side(live: &Value) -> bool {
    our_apply(live).is_some()
        && (live_mode(live).spec().command.is_server_side() || last_applied(live).is_none())
}

/// Whether `manager` stands for our own write in an earlier mode, so that a conflict with it can be forced.
pub fn is_our_earlier_write(manager: &str, live: &Value) -> bool {
    let was_created = matches!(live_mode(live), Mode::Create | Mode::Replace);
    !was_server_side(live) && (manager == CLIENT_SIDE_MANAGER || manager == CREATE_MANAGER && was_created)
}

/// `["spec", "replicas"]` as `managedFields` spells it.
fn field_path(path: &[&str]) -> Vec<String> {
    ["fieldsV1".to_owned()].into_iter().chain(path.iter().map(|key| format!("f:{key}"))).collect()
}

/// The part of our server-side field set that lies at `path`.
pub fn applied_fields<'a>(live: &'a Value, path: &[&str]) -> Option<&'a Value> {
    json::get(our_apply(live)?, &field_path(path))
}

pub fn entries_mut(live: &mut Value) -> impl Iterator<Item = &mut Value> {
    live.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut).into_iter().flatten()
}

/// Adds an empty entry for our server-side apply, if there has been none yet.
pub fn ensure_our_apply(live: &mut Value) {
    let entry = json!({
        "manager": SERVER_SIDE_MANAGER,
        "operation": "Apply",
        "apiVersion": live.api_version(),
        "fieldsType": "FieldsV1",
        "fieldsV1": {},
    });
    if our_apply(live).is_none()
        && let Some(Value::Array(entries)) = live.pointer_mut("/metadata/managedFields")
    {
        entries.push(entry);
    }
}

/// Takes a field from all our managers, as a change of mode would drop what an earlier one owns.
/// Tells whether any had it.
pub fn disown(live: &mut Value, path: &[&str]) -> bool {
    let ours = entries_mut(live).filter(|entry| is_ours(entry));
    ours.filter_map(|entry| json::remove(entry, &field_path(path))).count() > 0
}

/// Makes what our `kubectl create` wrote count as our server-side apply. Tells whether it did.
pub fn adopt_created_fields(live: &mut Value) -> bool {
    if our_apply(live).is_some() || !is_our_earlier_write(CREATE_MANAGER, live) {
        return false;
    }
    let Some(entry) = entries_mut(live).find(|entry| ManagedFieldsEntry::of(entry).manager == CREATE_MANAGER)
    else {
        return false;
    };
    entry["manager"] = SERVER_SIDE_MANAGER.into();
    entry["operation"] = "Apply".into();
    true
}
