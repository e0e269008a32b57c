//! The corrections that change the live object, so that the apply which follows comes out right.

use serde_json::Value;

use super::corrections::{self, Autoscaled};
use super::managed_fields::{self, Field};
use super::{merge, normalize, nulls, stale};
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::{LAST_APPLIED, Object, last_applied};

/// A change to the live object that has to be stored before the apply.
#[derive(Clone, Debug)]
pub struct Preparation {
    pub stored: Value,
    /// Fields that the apply then leaves as `stored` has them.
    pub kept_paths: Vec<Vec<String>>,
    /// Our own merge, where a dry run of the apply would go wrong without the preparation.
    pub preview: Option<Value>,
}

/// Works out what has to change in the live object before an apply can do its work. `from_helm` is the manifest of
/// the release that the object is being taken over from.
pub fn prepare(
    object: &Object,
    live: &Value,
    autoscaled: &Autoscaled,
    from_helm: Option<&Value>,
) -> Option<Preparation> {
    let mut preparation = Preparation { stored: live.clone(), kept_paths: Vec::new(), preview: None };
    if object.id.group_kind() == kinds::SECRET {
        preparation.remove_dropped_string_data(&object.value);
    }
    if autoscaled.decides_count(object) {
        preparation.disown_field(&["spec", "replicas"]);
    }
    if corrections::leaves_rules_to_aggregation(object) {
        preparation.disown_field(&["rules"]);
    }
    // A bare create left no record of the source, so only ownership can tell which fields to drop.
    let is_adopted =
        last_applied(live).is_none() && managed_fields::adopt_created_fields(&mut preparation.stored);
    let before = preparation.stored.clone();
    if object.id.group_kind() == kinds::PVC && object.mode.spec().command.is_server_side() {
        // An earlier null may have made these ours, and they can never be removed.
        for field in ["storageClassName", "volumeName"] {
            if object.value["spec"].get(field).is_some_and(Value::is_null) {
                preparation.disown_field(&["spec", field]);
            }
        }
    }
    let mut stale = stale::conflicting_fields(&object.value, &preparation.stored);
    if let Some(earlier) = from_helm.filter(|_| managed_fields::is_unapplied(live)).map(normalize::as_stored)
    {
        let is_scaled =
            |field: &Field| autoscaled.decides_count(object) && *field == Field::of(&["spec", "replicas"]);
        let was_set = |field: &Field| {
            field.get(&earlier).is_some()
                && *field != Field::of(&["metadata", "namespace"])
                && !is_scaled(field)
        };
        stale.extend(stale::set_by(managed_fields::entries(live).iter(), &object.value, was_set));
    }
    preparation.adopt_stale_fields(object, stale);
    preparation.repair_last_applied(object);
    if preparation.stored != before {
        let source = corrections::source(object);
        preparation.preview =
            Some(merge::onto(&preparation.stored, source.as_ref().unwrap_or(&object.value)));
    }
    (is_adopted || !preparation.kept_paths.is_empty() || preparation.preview.is_some()).then_some(preparation)
}

impl Preparation {
    /// Makes the fields that have to go count as ours alone. The apply then removes them, in the same
    /// write as its other changes.
    fn adopt_stale_fields(&mut self, object: &Object, stale: Vec<Field>) {
        let live = self.stored.clone();
        let is_server_side =
            managed_fields::was_server_side(&live) || object.mode.spec().command.is_server_side();
        let mut last = last_applied(&live);
        for field in stale {
            if is_server_side {
                self.take(&field, |_| true);
            } else {
                field.copy(&live, last.get_or_insert_with(|| object.value.clone()));
            }
        }
        for field in stale::dropped_fields(&object.value, &live) {
            let is_handed_over = field == Field::of(&["spec", "replicas"]);
            if !is_handed_over && stale::other_owners(&field, &live).any(stale::is_earlier_tool) {
                self.take(&field, stale::is_earlier_tool);
            }
        }
        if let Some(last) = last.filter(|last| Some(last) != last_applied(&live).as_ref()) {
            self.set_last_applied(&last);
        }
    }

    /// Gives a field to our server-side apply, and takes it from the managers that `is_taken_from` picks.
    fn take(&mut self, field: &Field, is_taken_from: impl Fn(&Value) -> bool) {
        let value = field.get(&self.stored).cloned().unwrap_or_default();
        managed_fields::ensure_our_apply(&mut self.stored);
        for entry in managed_fields::entries_mut(&mut self.stored) {
            if managed_fields::is_our_apply(entry) {
                field.give_to(entry, &value);
            } else if is_taken_from(entry) {
                field.take_from(entry);
            }
        }
    }

    /// What we applied before must not stand in the way of this apply.
    fn repair_last_applied(&mut self, object: &Object) {
        if !object.pins_resource_version()
            && let Some(mut last) = last_applied(&self.stored)
            && json::remove(&mut last, &["metadata", "resourceVersion"]).is_some()
        {
            self.set_last_applied(&last);
        }
        // kubectl would take a null that is no longer sent for a field that has left the source.
        if let Some(last) = last_applied(&self.stored)
            && let mended = nulls::for_client_side(&last, &self.stored)
            && *mended != last
        {
            self.set_last_applied(&mended);
        }
        // The server would convert the object to the entry's version, which may lack a new field.
        if !kinds::is_built_in_group(&object.id.group) {
            for entry in managed_fields::entries_mut(&mut self.stored)
                .filter(|entry| managed_fields::is_our_apply(entry))
            {
                entry["apiVersion"] = object.api_version().into();
            }
        }
    }

    fn set_last_applied(&mut self, source: &Value) {
        json::set(&mut self.stored, &LAST_APPLIED, format!("{source}\n").into());
    }

    /// An apply removes the key from `stringData`, but the server has stored it under `data`.
    fn remove_dropped_string_data(&mut self, source: &Value) {
        let last = last_applied(&self.stored).unwrap_or_default();
        let mut earlier: Vec<_> = last.entries("/stringData").map(|(key, _)| key.clone()).collect();
        if managed_fields::was_server_side(&self.stored)
            && let Some(owned) = managed_fields::applied_fields(&self.stored, &["stringData"])
        {
            earlier.extend(owned.entries("").filter_map(|(key, _)| Some(key.strip_prefix("f:")?.to_owned())));
        }
        for key in earlier {
            let is_wanted = ["stringData", "data"].iter().any(|map| !source[map][&key].is_null());
            if !is_wanted && json::remove(&mut self.stored, &["data", &key]).is_some() {
                self.kept_paths.push(vec!["data".into(), key]);
            }
        }
    }

    /// Strikes a field from the record of what we applied, so that the next apply does not remove it.
    fn disown_field(&mut self, path: &[&str]) {
        let mut last = last_applied(&self.stored).unwrap_or_default();
        let was_recorded = json::remove(&mut last, path).is_some();
        if was_recorded {
            self.set_last_applied(&last);
        }
        if managed_fields::disown(&mut self.stored, path) || was_recorded {
            self.kept_paths.push(path.iter().map(|key| key.to_string()).collect());
        }
    }

    /// Makes the result of a dry run, which could not see the preparation, what a real run gives.
    pub fn apply_to(&self, previewed: &mut Value) {
        for path in &self.kept_paths {
            match json::get(&self.stored, path) {
                Some(value) => json::set(previewed, path, value.clone()),
                None => _ = json::remove(previewed, path),
            }
        }
    }
}
