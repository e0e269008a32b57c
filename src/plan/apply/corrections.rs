//! Where `kubectl apply` would exit 0 with the wrong result. No other object's bytes are touched.

use std::collections::HashSet;

use serde_json::Value;

use crate::model::k8s::json::{self, Json};
use crate::model::k8s::kinds::{self, RBAC};
use crate::model::k8s::object::{LAST_APPLIED, Object, ObjectId, last_applied};
use crate::model::mode::Mode;
use crate::plan::drift::field::Field;
use crate::plan::drift::{managed_fields, merge, stale};

/// The kind, namespace and name of the workloads that a step's HorizontalPodAutoscalers scale.
#[derive(Default)]
pub struct Autoscaled(HashSet<(String, String, String)>);

impl Autoscaled {
    pub fn among(objects: &[Object]) -> Self {
        let scalers =
            objects.iter().filter(|o| o.id.group_kind() == ("autoscaling", "HorizontalPodAutoscaler"));
        let target = |scaler: &Object| {
            let text = |field| scaler.value.text(&format!("/spec/scaleTargetRef/{field}")).to_owned();
            (text("kind"), scaler.id.namespace.clone(), text("name"))
        };
        Self(scalers.map(target).collect())
    }

    /// Gives the default namespace to the workloads that have none.
    pub fn with_default_namespace(&self, default: &str) -> Self {
        let place = |(kind, namespace, name): (String, String, String)| {
            (kind, if namespace.is_empty() { default.into() } else { namespace }, name)
        };
        Self(self.0.iter().cloned().map(place).collect())
    }

    fn contains(&self, id: &ObjectId) -> bool {
        self.0.contains(&(id.kind.clone(), id.namespace.clone(), id.name.clone()))
    }

    fn decides_count(&self, object: &Object) -> bool {
        self.contains(&object.id) && object.value.pointer("/spec/replicas").is_none()
    }

    /// The source of a workload that is created anew, and must not start from one replica.
    pub fn with_live_count(&self, object: &Object, live: &Value) -> Option<Value> {
        if !self.decides_count(object) {
            return None;
        }
        let count = live.pointer("/spec/replicas")?;
        let mut source = object.value.clone();
        json::set(&mut source, &["spec", "replicas"], count.clone());
        Some(source)
    }

    pub fn warning(&self, object: &Object) -> Option<String> {
        (self.contains(&object.id) && !object.value.at("/spec/replicas").is_null()).then(|| {
            format!(
                "{} sets replicas and has a HorizontalPodAutoscaler, so each run resets the count; \
                 drop replicas from the source",
                object.id
            )
        })
    }
}

/// A change to the live object that has to be stored before the apply.
#[derive(Clone, Debug)]
pub struct Preparation {
    pub stored: Value,
    /// Fields that the apply then leaves as `stored` has them.
    pub kept_paths: Vec<Vec<String>>,
    /// Our own merge, where a dry run of the apply would go wrong without the preparation.
    pub preview: Option<Value>,
}

/// What to send in place of the source. Empty rules would blank the aggregated ones.
pub fn source(object: &Object) -> Option<Value> {
    let has_empty_rules = object.value.get("rules").is_some() && object.value.list("/rules").is_empty();
    (is_aggregated(object) && has_empty_rules).then(|| {
        let mut source = object.value.clone();
        json::remove(&mut source, &["rules"]);
        source
    })
}

fn is_aggregated(object: &Object) -> bool {
    object.id.group_kind() == (RBAC, "ClusterRole") && object.value["aggregationRule"].is_object()
}

pub fn prepare(object: &Object, live: &Value, autoscaled: &Autoscaled) -> Option<Preparation> {
    let mut preparation = Preparation { stored: live.clone(), kept_paths: Vec::new(), preview: None };
    if object.id.group_kind() == kinds::SECRET {
        preparation.remove_dropped_string_data(&object.value);
    }
    if autoscaled.decides_count(object) {
        preparation.leave_to_others(&["spec", "replicas"]);
    }
    if is_aggregated(object) && object.value.list("/rules").is_empty() {
        preparation.leave_to_others(&["rules"]);
    }
    // A bare create left no record of the source, so only ownership can tell which fields to drop.
    let is_adopted =
        last_applied(live).is_none() && managed_fields::adopt_created_fields(&mut preparation.stored);
    let before = preparation.stored.clone();
    preparation.adopt_stale_fields(object);
    preparation.mend_record(object);
    if preparation.stored != before {
        let merged = merge::onto(&preparation.stored, source(object).as_ref().unwrap_or(&object.value));
        preparation.preview = Some(merged);
    }
    (is_adopted || !preparation.kept_paths.is_empty() || preparation.preview.is_some()).then_some(preparation)
}

impl Preparation {
    /// Makes the fields that have to go count as ours alone. The apply then removes them, in the same write as its other changes.
    fn adopt_stale_fields(&mut self, object: &Object) {
        let live = self.stored.clone();
        let is_server_side =
            managed_fields::was_server_side(&live) || object.mode.spec().command.is_server_side();
        let mut last = last_applied(&live);
        for field in stale::rivals(&object.value, &live) {
            let is_held = stale::other_owners(&field, &live).any(|entry| !stale::is_earlier_tool(entry));
            if is_held && object.mode == Mode::Serverside {
                continue;
            }
            if is_server_side {
                self.take(&field, |_| true);
            } else {
                field.copy(&live, last.get_or_insert_with(|| object.value.clone()));
            }
        }
        for field in stale::dropped(&object.value, &live) {
            let is_handed_over = field == Field::of(&["spec", "replicas"]);
            if !is_handed_over && stale::other_owners(&field, &live).any(stale::is_earlier_tool) {
                self.take(&field, stale::is_earlier_tool);
            }
        }
        if let Some(last) = last.filter(|last| Some(last) != last_applied(&live).as_ref()) {
            json::set(&mut self.stored, &LAST_APPLIED, format!("{last}\n").into());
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
    fn mend_record(&mut self, object: &Object) {
        if !object.pins_resource_version()
            && let Some(mut last) = last_applied(&self.stored)
            && json::remove(&mut last, &["metadata", "resourceVersion"]).is_some()
        {
            json::set(&mut self.stored, &LAST_APPLIED, format!("{last}\n").into());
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
            let is_wanted = ["stringData", "data"].iter().any(|map| source[map].get(&key).is_some());
            if !is_wanted && json::remove(&mut self.stored, &["data", &key]).is_some() {
                self.kept_paths.push(vec!["data".into(), key]);
            }
        }
    }

    /// Strikes a field from the record of what we applied, so that the next apply does not remove it.
    fn leave_to_others(&mut self, path: &[&str]) {
        let mut last = last_applied(&self.stored).unwrap_or_default();
        let was_recorded = json::remove(&mut last, path).is_some();
        if was_recorded {
            json::set(&mut self.stored, &LAST_APPLIED, format!("{last}\n").into());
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

/// The whole object to store, where a strategic merge would take two list entries for one.
pub fn merged_locally(object: &Object, live: &Value) -> Option<Value> {
    let last = last_applied(live).unwrap_or_default();
    let is_at_risk = [&object.value, &last, live].iter().any(|side| shares_a_merge_key(&side["spec"]));
    (kinds::has_built_in_fields(&object.id) && is_at_risk)
        .then(|| with_last_applied(merge::onto(live, &object.value), object))
}

fn shares_a_merge_key(value: &Value) -> bool {
    const MERGE_KEYS: [(&str, &str); 7] = [
        ("ports", "port"),
        ("ports", "containerPort"),
        ("env", "name"),
        ("hostAliases", "ip"),
        ("imagePullSecrets", "name"),
        ("volumeMounts", "mountPath"),
        ("topologySpreadConstraints", "topologyKey"),
    ];
    let has_twins = |(list, key): &(&str, &str)| {
        let mut seen = HashSet::new();
        value[list].list("").iter().filter_map(|item| item.get(key)).any(|key| !seen.insert(key))
    };
    // A NetworkPolicy's ports, inside `ingress` and `egress`, are replaced as a whole.
    let fields = value.entries("").filter(|(key, _)| !key.ends_with("gress")).map(|(_, field)| field);
    MERGE_KEYS.iter().any(has_twins) || fields.chain(value.list("")).any(shares_a_merge_key)
}

/// The annotation that kubectl would write for `object`.
pub fn last_applied_text(object: &Object) -> String {
    let mut source = source(object).unwrap_or_else(|| object.value.clone());
    json::remove(&mut source, &LAST_APPLIED);
    json::remove(&mut source, &["metadata", "namespace"]);
    source = object.with_namespace(source);
    if !source.at("/metadata/annotations").is_object() {
        json::set(&mut source, &["metadata", "annotations"], Value::Object(Default::default()));
    }
    format!("{source}\n")
}

pub fn with_last_applied(mut value: Value, object: &Object) -> Value {
    json::set(&mut value, &LAST_APPLIED, last_applied_text(object).into());
    value
}
