//! How the API server respells what it is given.
//!
//! These are lists of what is known to be safe. A field that is missing from them costs a
//! request, while a wrong entry would leave drift unrepaired.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::merge_keys;
use crate::k8s::json::{self, Json};
use crate::k8s::object::ObjectId;
use crate::k8s::{kinds, quantity};

/// Maps whose keys the user chooses, and whose values are kept to the letter.
const FREE_MAPS: &[&str] = &[
    "labels",
    "annotations",
    "data",
    "binaryData",
    "stringData",
    "matchLabels",
    "selector",
    "nodeSelector",
    "parameters",
    "volumeAttributes",
    "options",
];
const QUANTITY_MAPS: &[&str] = &[
    "requests",
    "limits",
    "hard",
    "capacity",
    "overhead",
    "podFixed",
    "default",
    "defaultRequest",
    "max",
    "min",
    "maxLimitRequestRatio",
];
const QUANTITIES: &[&str] = &["sizeLimit", "divisor", "averageValue"];
/// Scalars that vanish when they are false, zero or empty. Most others, being pointers, stay.
const OMITTED_WHEN_ZERO: &[&str] = &[
    "apiGroup",
    "caBundle",
    "deprecated",
    "description",
    "effect",
    "globalDefault",
    "group",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "key",
    "loadBalancerIP",
    "minReadySeconds",
    "namespace",
    "nullable",
    "paused",
    "priority",
    "priorityClassName",
    "publishNotReadyAddresses",
    "readOnly",
    "stdin",
    "stdinOnce",
    "subPath",
    "tty",
    "value",
    "workingDir",
];
/// The server allocates these if they are null, zero or empty, and keeps what it has allocated.
const ALLOCATED: &[&str] = &["clusterIP", "healthCheckNodePort", "nodePort"];
/// Maps that vanish when they are empty. An empty struct, such as a `selector`, stays.
const OMITTED_WHEN_EMPTY: &[&str] = &[
    "annotations",
    "binaryData",
    "data",
    "hard",
    "labels",
    "limits",
    "matchLabels",
    "nodeSelector",
    "parameters",
    "requests",
];
/// An empty one of these in the source, as in `strategy: {}`, says nothing about the live value.
const FILLED_BY_OTHERS: &[&str] = &["annotations", "labels", "metadata", "strategy", "updateStrategy"];

/// The server skips these in base64, which kustomize wraps at 70 columns.
const LINE_ENDS: [char; 2] = ['\r', '\n'];

/// Where in an object a value stands.
#[derive(Clone, Copy)]
pub struct FieldPath<'a> {
    /// A custom resource is stored as it is given, and so is the schema in a CRD.
    is_built_in: bool,
    parent: &'a str,
    key: &'a str,
}

impl<'a> FieldPath<'a> {
    pub fn root(object: &Value) -> Self {
        Self { is_built_in: kinds::is_built_in_group(&ObjectId::of(object).group), parent: "", key: "" }
    }

    pub fn enter(self, key: &'a str) -> Self {
        // A value of one of these maps is either a string or free JSON.
        let is_free = key == "openAPIV3Schema" || ["data", "parameters"].contains(&self.parent);
        Self { parent: self.key, key, is_built_in: self.is_built_in && !is_free }
    }

    pub fn is_filled_by_others(self) -> bool {
        self.is_respelled() && FILLED_BY_OTHERS.contains(&self.key)
    }

    /// Whether it holds one of several alternatives, so that a new `type` clears the others.
    pub fn is_union(self) -> bool {
        self.is_built_in && self.key == "strategy"
    }

    pub fn is_metadata(self) -> bool {
        self.key == "metadata"
    }

    /// Whether `source` asks for whatever the server has.
    pub fn is_left_to_server(self, source: &Value) -> bool {
        let is_blank = source.is_null() || *source == 0 || source == "";
        self.is_respelled() && ALLOCATED.contains(&self.key) && is_blank
            || self.parent.is_empty() && self.key == "status" && *source == json!({})
    }

    /// The fields by which an apply tells the items of this list apart. It replaces any other list whole.
    pub fn merge_keys(self) -> Option<&'static [&'static str]> {
        merge_keys::of(self.parent, self.key).filter(|_| self.is_built_in)
    }

    pub fn is_built_in(self) -> bool {
        self.is_built_in
    }

    /// Whether it is a field that the kind defines, as opposed to a key that the user chose.
    pub fn is_struct_field(self) -> bool {
        self.is_respelled() && !QUANTITY_MAPS.contains(&self.parent)
    }

    fn is_respelled(self) -> bool {
        self.is_built_in && !FREE_MAPS.contains(&self.parent)
    }
}

/// Whether the server stores `source` as `live`, which is null where the field is absent.
pub fn is_same(source: &Value, live: &Value, path: FieldPath) -> bool {
    if source == live {
        return true;
    }
    if path.is_left_to_server(source) {
        return live != "None";
    }
    if !path.is_respelled() {
        // A ConfigMap's key with no value is stored as an empty one.
        return path.is_built_in && path.parent == "data" && source.is_null() && live == "";
    }
    if live.is_null() {
        return match source {
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty() && OMITTED_WHEN_EMPTY.contains(&path.key),
            _ => {
                OMITTED_WHEN_ZERO.contains(&path.key)
                    && [false.into(), 0.into(), Value::from("")].contains(source)
            }
        };
    }
    if path.key == "caBundle" {
        return *live == source.text("").replace(LINE_ENDS, "");
    }
    let is_quantity = QUANTITY_MAPS.contains(&path.parent) || QUANTITIES.contains(&path.key);
    is_quantity && quantity::of(source).is_some_and(|amount| Some(amount) == quantity::of(live))
}

/// Whether the server would put `live` back if the field were left out. It stands among `siblings`.
pub fn is_default(live: &Value, siblings: &Map<String, Value>, path: FieldPath) -> bool {
    let kind = siblings.get("kind").and_then(Value::as_str);
    path.is_respelled()
        && match (path.parent, path.key, live.as_str()) {
            (_, "protocol", Some("TCP"))
            | ("rules", "scope", Some("*"))
            | ("fieldRef", "apiVersion", Some("v1")) => true,
            ("resourceFieldRef", "divisor", Some("0")) | ("spec", "volumeMode", Some("Filesystem")) => true,
            ("subjects" | "roleRef", "apiGroup", Some(kinds::RBAC)) => kind != Some("ServiceAccount"),
            ("volumeClaimTemplates", "apiVersion" | "kind" | "status", _) => true,
            (_, "creationTimestamp", None) => true,
            _ => false,
        }
}

/// The source without what the server ignores, and with a Secret's `stringData` as `data`.
pub fn as_stored(source: &Value) -> Cow<'_, Value> {
    let id = ObjectId::of(source);
    let mut ignored = vec![&["metadata", "namespace"][..], &["metadata", "creationTimestamp"]];
    // The server drops these from a custom resource too, when they are empty.
    let maps = [&["metadata", "labels"][..], &["metadata", "annotations"]];
    ignored
        .extend(maps.into_iter().filter(|path| json::get(source, path).is_some_and(|map| *map == json!({}))));
    if kinds::is_built_in_group(&id.group) {
        ignored.push(&["status"]);
    }
    let mut stored = Cow::Borrowed(source);
    for path in ignored.into_iter().filter(|path| json::get(source, path).is_some()) {
        json::remove(stored.to_mut(), path);
    }
    let bytes = if id.group_kind() == kinds::SECRET { "/data" } else { "/binaryData" };
    if id.group.is_empty() && source.entries(bytes).any(|(_, value)| value.text("").contains(LINE_ENDS)) {
        json::edit_strings(&mut stored.to_mut()[&bytes[1..]], &|text| *text = text.replace(LINE_ENDS, ""));
    }
    if id.group_kind() == kinds::SECRET && source.get("stringData").is_some() {
        json::remove(stored.to_mut(), &["stringData"]);
        for (key, value) in source.entries("/stringData") {
            let encoded = value.as_str().map_or(value.clone(), |text| BASE64_STANDARD.encode(text).into());
            json::set(stored.to_mut(), &["data", key], encoded);
        }
    }
    stored
}

/// The part of the source that a manager can own.
pub fn ownable_fields(source: &Value) -> Value {
    let mut ownable = source.clone();
    for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
        json::remove(&mut ownable, path);
    }
    json::remove(&mut ownable, &["metadata", "creationTimestamp"]);
    if kinds::is_built_in_group(&ObjectId::of(source).group) {
        json::remove(&mut ownable, &["status"]);
    }
    ownable
}
