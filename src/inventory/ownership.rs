//! Tells the objects that a step has applied from someone else's.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::format::InventoryEntry;
use crate::drift::{corrections, managed_fields};
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::{self, Json};
use crate::k8s::live::{Live, StoredObject};
use crate::k8s::marks;
use crate::k8s::object::{Object, last_applied, mode_label};
use crate::plan::change::{self, Change};
use crate::plan::mode::{CREATE_MANAGER, Mode};
use crate::secrets::Secrets;

/// The intent of a write that leaves no last-applied annotation.
const UNANNOTATED: &str = "unannotated";

/// Recognises what a write of `object` leaves behind, before its uid is known.
/// Whoever may read the inventory could test guesses of a Secret's value against it, so an object that has one
/// gets a digest of its keys alone.
fn intent(object: &Object, secrets: &Secrets) -> String {
    match change::leaves_annotation(object).then(|| as_applied(object)) {
        None => UNANNOTATED.into(),
        Some(source) if secrets.are_in(&source) => digest_of_keys(source),
        Some(source) => digest(&source),
    }
}

pub fn as_applied(object: &Object) -> Value {
    serde_json::from_str(&corrections::last_applied_text(object)).unwrap_or_default()
}

fn digest_of_keys(mut last_applied: Value) -> String {
    json::edit_strings(&mut last_applied, &String::clear);
    digest(&last_applied)
}

pub fn source_digest(object: &Object) -> String {
    digest(&as_applied(object))
}

pub fn digest(last_applied: &Value) -> String {
    hex::encode(&Sha256::digest(last_applied.to_string())[..8])
}

/// Whether the live object is the one that the entry is about.
pub fn entry_matches(entry: &InventoryEntry, live: &Value) -> bool {
    let is_new = entry.foreign.as_deref() != Some(live.uid());
    let is_intended = |intent: &String| match last_applied(live) {
        Some(last) => digest(&last) == *intent || is_new && digest_of_keys(last) == *intent,
        None => {
            intent == UNANNOTATED
                && is_new
                && (managed_fields::our_apply(live).is_some() || mode_label(live).is_some())
        }
    };
    entry.uid.as_deref() == Some(live.uid()) || entry.intent.as_ref().is_some_and(is_intended)
}

/// As `entry_matches`, without parsing the object if its uid tells.
pub fn entry_matches_live(entry: &InventoryEntry, stored: &StoredObject) -> bool {
    entry.uid.as_ref() == Some(&stored.metadata.uid)
        || entry.intent.is_some() && entry_matches(entry, &stored.value())
}

/// Whether the live object has a sign that a run has written it, from this source or from an earlier one.
pub fn was_applied(source: &Object, live: &Value) -> bool {
    let has_manager = |name| {
        managed_fields::entries(live).iter().any(|entry| ManagedFieldsEntry::of(entry).manager == name)
    };
    let has_mode = |object: &Value| managed_fields::live_mode(object) != Mode::Apply;
    let by_kubectl = last_applied(live).is_some_and(|last| match source.mode {
        Mode::Apply => true,
        // Someone who fills in a placeholder by hand runs `kubectl apply`, which has another manager.
        Mode::Create => has_mode(&last) && has_manager(CREATE_MANAGER),
        _ => has_mode(&last),
    });
    by_kubectl || managed_fields::our_apply(live).is_some() || was_written_from(source, live)
}

/// Whether the live object is what a write of this very source leaves behind.
pub fn was_written_from(source: &Object, live: &Value) -> bool {
    let intent = if change::leaves_annotation(source) { source_digest(source) } else { UNANNOTATED.into() };
    entry_matches(&InventoryEntry { intent: Some(intent), ..InventoryEntry::default() }, live)
}

/// What the inventory has to say about an object while its change is under way.
pub fn before_write(
    earlier: Option<InventoryEntry>,
    object: &Object,
    live: &Live,
    change: &Change,
    may_recreate: bool,
    secrets: &Secrets,
) -> Option<InventoryEntry> {
    let intended = || InventoryEntry { intent: Some(intent(object, secrets)), ..InventoryEntry::default() };
    let Some(stored) = live.stored() else {
        return Some(InventoryEntry { uid: earlier.and_then(|entry| entry.uid), ..intended() });
    };
    let settled = settled_entry(earlier.as_ref(), object, &stored.metadata.uid);
    let is_ours = earlier.is_some_and(|entry| entry_matches_live(&entry, stored));
    match change {
        Change::Unchanged => Some(settled),
        // The annotation that would protect it is never going to reach it.
        Change::Leave
            if marks::against_delete(&object.value).is_some()
                && marks::against_delete(&stored.value()).is_none() =>
        {
            None
        }
        Change::Leave => (is_ours || was_written_from(object, &stored.value())).then_some(settled),
        Change::Send(_) | Change::Put(_) if is_ours && !may_recreate => Some(settled),
        _ if is_ours => Some(InventoryEntry { intent: intended().intent, ..settled }),
        _ => Some(InventoryEntry { foreign: settled.uid, ..intended() }),
    }
}

/// The entry of an object that has been written. `before` is what the cluster held until then.
pub fn after_write(earlier: &InventoryEntry, object: &Object, before: &Live, uid: &str) -> InventoryEntry {
    let was_ours =
        !earlier.was_created_by_others() && before.value().is_some_and(|live| mode_label(&live).is_some());
    settled_entry(if was_ours { None } else { Some(earlier) }, object, uid)
}

/// A server-side source may have added only a part to an object that it found.
fn settled_entry(earlier: Option<&InventoryEntry>, object: &Object, uid: &str) -> InventoryEntry {
    let is_addition = object.mode.spec().command.is_server_side()
        && earlier.is_some_and(|entry| entry.foreign.as_deref() == Some(uid));
    InventoryEntry { foreign: is_addition.then(|| uid.into()), ..InventoryEntry::with_uid(uid) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    const SERVER_SIDE: &str = "labels: {yolean.se/converge-mode: serverside}";

    fn object(metadata: &str) -> Object {
        Object::from_yaml(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, {metadata}}}}}"))
    }

    fn stored(value: Value) -> StoredObject {
        StoredObject::from_value(&value)
    }

    fn entry(object: &Object, live: &Live) -> Option<InventoryEntry> {
        before_write(
            None,
            object,
            live,
            &change::decide(object, live, &Default::default()),
            false,
            &Secrets::default(),
        )
    }

    #[test]
    fn an_interrupted_write_is_recognised_by_its_source() {
        let (ours, theirs) = (object(""), object("labels: {team: other}"));
        let entry = entry(&ours, &Live::Missing).unwrap();
        let bare = yaml("metadata: {uid: u}");
        assert!(entry_matches_live(&entry, &stored(corrections::with_last_applied(bare.clone(), &ours))));
        assert!(!entry_matches_live(&entry, &stored(corrections::with_last_applied(bare.clone(), &theirs))));
        assert!(!entry_matches_live(&entry, &stored(bare)));
    }

    #[test]
    fn an_intent_does_not_take_an_object_that_was_there_before() {
        let [theirs, later] =
            ["u", "v"].map(|uid| stored(yaml(&format!("metadata: {{uid: {uid}, {SERVER_SIDE}}}"))));
        let entry = entry(&object(SERVER_SIDE), &Live::Present(theirs.clone())).unwrap();
        assert!(!entry_matches_live(&entry, &theirs) && entry_matches_live(&entry, &later));
    }

    #[test]
    fn a_create_object_is_claimed_only_if_we_made_it_and_may_prune_it() {
        const CREATE: &str = "labels: {yolean.se/converge-mode: create}";
        let ours = object(CREATE);
        let bare = yaml("metadata: {uid: u}");
        let made = Live::Present(stored(corrections::with_last_applied(bare.clone(), &ours)));
        assert_eq!(entry(&ours, &made), Some(InventoryEntry::with_uid("u")));
        assert_eq!(entry(&ours, &Live::Present(stored(bare))), None);
        let exempt = object(&format!("{CREATE}, annotations: {{yconverge/prune: 'false'}}"));
        assert_eq!(
            before_write(
                Some(InventoryEntry::with_uid("u")),
                &exempt,
                &made,
                &Change::Leave,
                false,
                &Secrets::default()
            ),
            None
        );
    }
}
