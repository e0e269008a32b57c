//! What to do about one object, given its mode and what the cluster holds.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::mode::{Existing, FORCE, KubectlCommand, MODE_LABEL, Mode};
use crate::drift::corrections::{self, Autoscaled};
use crate::drift::preparation::{self, Preparation};
use crate::drift::{self, diff, managed_fields, stale};
use crate::error::{ApiError, Cause};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::{LAST_APPLIED, Object, ObjectId, last_applied};

/// What the server allows for all of an object's annotations together.
const ANNOTATION_LIMIT: usize = 256 << 10;

/// What bears on the change of every object of a step.
#[derive(Default)]
pub struct ChangeOptions {
    pub autoscaled: Autoscaled,
    /// The uids of the objects that the plan's inventories list as their own.
    pub own_uids: Arc<HashSet<String>>,
    /// The names of the step's Helm releases.
    pub releases: Vec<String>,
    /// What a Helm release has for each object that a chart takes over from it.
    pub from_helm: HashMap<ObjectId, Value>,
    pub force_apply: bool,
    pub recreate_immutable: bool,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Applying the object could change nothing.
    Unchanged,
    /// The object exists, and its mode leaves it alone.
    Leave,
    Send(Box<Write>),
    /// Validate, delete, then send.
    Replace(Box<Write>),
    /// Store this whole object in place of the live one.
    Put(Box<Value>),
}

#[derive(Clone, Debug)]
pub struct Write {
    pub command: &'static KubectlCommand,
    /// Sent in place of the rendered bytes.
    pub body: Option<Value>,
    pub preparation: Option<Preparation>,
    /// The server would accept the write, and leave the object other than the source says.
    pub refusal: Option<ApiError>,
    pub is_oversize: bool,
    /// A plain object that goes server-side one last time, and is reported as a plain one.
    pub is_handover: bool,
    /// Only the server's answer can tell whether the write changes anything. In a list, a default looks just like a field
    /// that has left the source or that someone has added, and kubectl says `configured` either way.
    pub needs_server_comparison: bool,
}

impl Change {
    pub fn is_write(&self) -> bool {
        !matches!(self, Change::Unchanged | Change::Leave)
    }

    /// The whole object to store, if there is one. A dry run of a preparation itself would show nothing.
    pub fn to_put(&self, is_dry_run: bool) -> Option<&Value> {
        match self {
            Change::Put(object) => Some(object),
            Change::Send(write) if is_dry_run => write.preparation.as_ref()?.preview.as_ref(),
            Change::Send(write) => write.preparation.as_ref().map(|preparation| &preparation.stored),
            _ => None,
        }
    }

    pub fn needs_server_comparison(&self) -> bool {
        self.write().is_some_and(|write| write.needs_server_comparison)
    }

    /// Whether a write that only the server could compare has left the object as it was.
    pub fn was_no_op(&self, live: &Live, stored: &Value) -> bool {
        self.needs_server_comparison()
            && live.value().is_some_and(|live| diff::sides(live, stored.clone()).is_none())
    }

    pub fn write(&self) -> Option<&Write> {
        match self {
            Change::Send(write) | Change::Replace(write) => Some(write),
            _ => None,
        }
    }
}

/// The write that brings `object` into a cluster that does not have it.
fn first_write(object: &Object) -> Box<Write> {
    write(object, &Value::Null)
}

fn write(object: &Object, live: &Value) -> Box<Write> {
    let spec = object.mode.spec();
    let is_oversize = spec.command != spec.oversize_command && !fits_in_annotation(object, live);
    let command = if is_oversize { spec.oversize_command } else { spec.command };
    Box::new(Write {
        command,
        body: corrections::body(object, live, command.is_server_side()),
        preparation: None,
        refusal: None,
        is_oversize,
        is_handover: false,
        needs_server_comparison: false,
    })
}

pub fn leaves_annotation(object: &Object) -> bool {
    let write = first_write(object);
    !write.is_oversize && !write.command.is_server_side()
}

pub fn decide(object: &Object, live: &Live, options: &ChangeOptions) -> Change {
    match (object.mode.spec().existing, live) {
        (Existing::Leave, Live::Present(_)) => Change::Leave,
        (Existing::Replace, Live::Present(_) | Live::Unknown(_)) => Change::Replace(first_write(object)),
        (Existing::Update, Live::Present(stored)) => update(object, &stored.value(), options),
        _ => Change::Send(first_write(object)),
    }
}

fn update(object: &Object, live: &Value, options: &ChangeOptions) -> Change {
    let mut write = write(object, live);
    let source = write.body.as_ref().unwrap_or(&object.value);
    let is_server_side = write.command.is_server_side();
    let is_applied = if is_server_side { drift::is_applied_server_side } else { drift::is_applied };
    if !options.force_apply && is_applied(source, live) {
        return Change::Unchanged;
    }
    if let Some(field) = stale::unremovable_field(source, live) {
        write.refusal = Some(ApiError::new(
            Cause::Immutable,
            format!("{field} has left the source, but the server would keep it"),
        ));
        return Change::Send(write);
    }
    // The server would call such an object invalid, and would name no manager.
    let conflicts =
        stale::conflicting_fields(source, live).into_iter().filter(|_| object.mode == Mode::Serverside);
    if let Some((manager, field)) = conflicts
        .filter_map(|field| Some((stale::other_field_manager(&field, live)?.to_owned(), field)))
        .next()
    {
        let text = format!(
            "{manager} has set {field}, which rules out the manifest's choice. Take it with the label \
             {MODE_LABEL}: serverside-force."
        );
        write.refusal = Some(ApiError::other(text));
        return Change::Send(write);
    }
    write.preparation =
        preparation::prepare(object, live, &options.autoscaled, options.from_helm.get(&object.id));
    let prepared = write.preparation.as_ref().map_or(live, |preparation| &preparation.stored);
    let looks_applied = if is_server_side {
        !kinds::is_built_in_group(&object.id.group)
            && last_applied(live).is_none()
            && drift::matches_live(source, live)
    } else {
        drift::may_be_applied(source, live) && !managed_fields::was_server_side(live)
    };
    write.needs_server_comparison = looks_applied && !options.force_apply && write.preparation.is_none();
    if !is_server_side && managed_fields::was_server_side(prepared) {
        // One last server-side apply removes the dropped fields, and leaves the annotation that
        // client-side applies go by from here on.
        write.body = Some(corrections::with_last_applied(source.clone(), object));
        (write.command, write.is_handover) = (&FORCE, true);
    } else if !is_server_side && let Some(merged) = corrections::merged_locally(object, prepared) {
        return Change::Put(Box::new(merged));
    }
    Change::Send(write)
}

/// Replaces an object whose immutable field has changed.
pub fn recreation(object: &Object, live: &Value, autoscaled: &Autoscaled) -> Change {
    let mut write = first_write(object);
    write.body = autoscaled.with_live_count(object, live).or(write.body);
    Change::Replace(write)
}

/// Whether the live object was created from this source, and has not drifted from it.
pub fn is_same_source(object: &Object, live: &Value) -> bool {
    let write = first_write(object);
    let is_same = match object.id.group_kind() {
        _ if write.is_oversize => drift::matches_live,
        // Admission adds to their lists, which would pass for drift.
        kinds::JOB | kinds::POD => |source: &Value, live: &Value| {
            drift::is_last_applied(source, live) && drift::matches_live_with_extra_items(source, live)
        },
        _ => drift::is_applied,
    };
    is_same(write.body.as_ref().unwrap_or(&object.value), live)
}

fn fits_in_annotation(object: &Object, live: &Value) -> bool {
    let own = object.value.at("/metadata/annotations");
    let others = live
        .entries("/metadata/annotations")
        .filter(|(key, _)| own.get(key).is_none() && *key != LAST_APPLIED[2]);
    let annotations: usize =
        own.entries("").chain(others).map(|(key, value)| key.len() + value.text("").len()).sum();
    // Go writes `<`, `>` and `&` as six bytes each, which bounds how far JSON can outgrow YAML.
    if annotations + 7 * object.text.len() < ANNOTATION_LIMIT {
        return true;
    }
    // This spares a copy of each large CRD. The annotation has all of `spec`.
    if object.value["spec"].to_string().len() > ANNOTATION_LIMIT {
        return false;
    }
    let text = corrections::last_applied_text(object);
    let escapes =
        5 * text.matches(['<', '>', '&']).count() + 3 * text.matches(['\u{2028}', '\u{2029}']).count();
    annotations + LAST_APPLIED[2].len() + text.len() + escapes <= ANNOTATION_LIMIT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_characters_count_toward_the_annotation() {
        let holding = |text: String| {
            Object::from_yaml(&format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{k: '{text}'}}}}"
            ))
        };
        assert!(!first_write(&holding("x".repeat(250_000))).is_oversize);
        assert!(first_write(&holding("x".repeat(263_000))).is_oversize);
        assert!(first_write(&holding("<".repeat(50_000))).is_oversize);
    }
}
