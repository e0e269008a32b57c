//! The live fields that have to go for the source to hold, and that an apply would leave.

use serde_json::{Value, json};

use super::managed_fields::{self, Field};
use super::{merge_keys, normalize};
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, GroupKind};
use crate::k8s::object::{ObjectId, last_applied};

/// The end of a key, and the fields under it of which only one may be set.
const ALTERNATIVES: &[(&str, &[&str])] = &[
    ("env", &["value", "valueFrom"]),
    ("valueFrom", &["configMapKeyRef", "fieldRef", "fileKeyRef", "resourceFieldRef", "secretKeyRef"]),
    ("Probe", HANDLERS),
    ("postStart", HANDLERS),
    ("preStop", HANDLERS),
    ("volumes", VOLUME_SOURCES),
    ("spec", &["minAvailable", "maxUnavailable"]),
];
const HANDLERS: &[&str] = &["exec", "grpc", "httpGet", "sleep", "tcpSocket"];
const VOLUME_SOURCES: &[&str] = &[
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "hostPath",
    "image",
    "iscsi",
    "nfs",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// The end of a key, and a field under it that may be set only beside this `type`.
const TYPED: &[(&str, &str, &str)] = &[
    ("strategy", "rollingUpdate", "RollingUpdate"),
    ("updateStrategy", "rollingUpdate", "RollingUpdate"),
    ("Profile", "localhostProfile", "Localhost"),
];

/// A field, and an older name for it from which the server would bring it back.
const ALIASES: &[(&str, &str)] = &[("serviceAccountName", "serviceAccount")];

/// A value that the server keeps when it is dropped, and that no update can change.
const UNREMOVABLE_FIELDS: &[(GroupKind, &[&str], &str)] = &[(kinds::SERVICE, &["spec", "clusterIP"], "None")];

/// The server or a controller fills these in, and a source drops them to let it.
const MEANT_TO_STAY: &[&str] = &[
    "clusterIP",
    "clusterIPs",
    "creationTimestamp",
    "generation",
    "healthCheckNodePort",
    "namespace",
    "nodePort",
    "replicas",
    "resourceVersion",
    "rules",
    "status",
    "uid",
];

/// The managers of the tools that a source takes over from. Any other may still want its fields.
const EARLIER_TOOLS: [&str; 5] =
    ["helm", "kubectl", "kubectl-create", "kubectl-client-side-apply", "before-first-apply"];

/// The live fields that rule out what the source has chosen, or that bring back what it has dropped.
pub fn conflicting_fields(source: &Value, live: &Value) -> Vec<Field> {
    let id = ObjectId::of(source);
    let mut found = Vec::new();
    if kinds::has_built_in_fields(&id) {
        let mut walk = Walk { applied: &Applied::of(live), found: &mut found };
        walk.visit(&source["spec"], &live["spec"], "spec", &Field::of(&["spec"]));
    }
    found
}

/// What we have applied before, in either way.
pub struct Applied<'a> {
    last: Value,
    entry: Option<&'a Value>,
}

impl<'a> Applied<'a> {
    pub fn of(live: &'a Value) -> Self {
        Self { last: last_applied(live).unwrap_or_default(), entry: managed_fields::our_apply(live) }
    }

    pub fn has(&self, field: &Field) -> bool {
        field.get(&self.last).is_some() || self.entry.is_some_and(|entry| field.is_owned_by(entry))
    }
}

struct Walk<'a> {
    applied: &'a Applied<'a>,
    found: &'a mut Vec<Field>,
}

impl Walk<'_> {
    fn visit(&mut self, source: &Value, live: &Value, key: &str, at: &Field) {
        let is_set = |name: &str| !source[name].is_null();
        let mut conflicts = Vec::new();
        for (_, names) in ALTERNATIVES
            .iter()
            .filter(|(end, names)| key.ends_with(end) && names.iter().any(|name| is_set(name)))
        {
            conflicts.extend(names.iter().copied());
        }
        for (end, name, wanted) in TYPED {
            if key.ends_with(end) && is_set("type") && source["type"] != *wanted {
                conflicts.push(name);
            }
        }
        for (name, alias) in ALIASES {
            if source["containers"].is_array()
                && source[name].text("").is_empty()
                && self.applied.has(&at.key(name))
            {
                conflicts.push(alias);
            }
        }
        self.found.extend(
            conflicts
                .into_iter()
                .filter(|name| !is_set(name) && !live[name].is_null())
                .map(|name| at.key(name)),
        );
        // A port is known by its number, so one that has another by now would stay beside its namesake.
        for port in live.list("/ports").iter().filter(|_| merge_keys::of(key, "ports").is_some()) {
            let number = if port.get("port").is_some() { "port" } else { "containerPort" };
            let member = format!("k:{}", json!({number: port[number], "protocol": port["protocol"]}));
            let (wanted, field) = (source.list("/ports"), at.key("ports").member(&member));
            // A Service's only port needs no name.
            let is_namesake =
                |own: &Value| own["name"] == port["name"] && (port["name"].is_string() || number == "port");
            if wanted.iter().any(is_namesake)
                && !wanted.iter().any(|own| managed_fields::is_member(&member, own))
                && !self.applied.has(&field)
            {
                self.found.push(field);
            }
        }
        for (key, wanted) in source.entries("") {
            if wanted.is_object() {
                self.visit(wanted, &live[key], key, &at.key(key));
            }
            for item in wanted.list("") {
                if let Some(name) = item["name"].as_str()
                    && let Some(found) = live[key].list("").iter().find(|found| found["name"] == name)
                {
                    self.visit(item, found, key, &at.key(key).item(name));
                }
            }
        }
    }
}

/// A field that has left the source, and that only a new object can be without.
pub fn unremovable_field(source: &Value, live: &Value) -> Option<Field> {
    let rows = UNREMOVABLE_FIELDS.iter().filter(|(kind, ..)| *kind == ObjectId::of(source).group_kind());
    rows.map(|(_, keys, value)| (Field::of(keys), value)).find_map(|(field, value)| {
        let is_dropped = field.get(source).is_none_or(|set| set == "") && Applied::of(live).has(&field);
        (is_dropped && field.get(live)? == value && source.text("/spec/type") != "ExternalName")
            .then_some(field)
    })
}

/// The fields of our last server-side apply that the source no longer has.
pub fn dropped_fields(source: &Value, live: &Value) -> Vec<Field> {
    managed_fields::our_apply(live).map(|entry| missing_from(source, &entry["fieldsV1"])).unwrap_or_default()
}

/// What these entries of `managedFields` own and the source lacks, as far as `counts` picks it.
pub fn set_by<'a>(
    entries: impl Iterator<Item = &'a Value>,
    source: &Value,
    counts: impl Fn(&Field) -> bool,
) -> Vec<Field> {
    let (source, mut found) = (normalize::as_stored(source), Vec::new());
    let entries = entries.filter(|entry| ManagedFieldsEntry::of(entry).subresource.is_empty());
    for field in entries.flat_map(|entry| missing_from(&source, &entry["fieldsV1"])).filter(counts) {
        let field = field.outermost_missing(&source);
        if !found.contains(&field) {
            found.push(field);
        }
    }
    found
}

pub fn is_meant_to_stay(field: &Field) -> bool {
    field.to_string().split('.').any(|key| MEANT_TO_STAY.contains(&key))
}

/// The members of a field set that the source does not have.
pub fn missing_from(source: &Value, fields: &Value) -> Vec<Field> {
    fn visit(fields: &Value, source: &Value, at: &Field, found: &mut Vec<Field>) {
        for (member, below) in fields.entries("").filter(|(member, _)| *member != ".") {
            match managed_fields::child(source, member) {
                // Of a map, only our own keys go. An item goes whole.
                None if !member.starts_with("f:") || below.entries("").next().is_none() => {
                    found.push(at.member(member))
                }
                child => visit(below, child.unwrap_or(&Value::Null), &at.member(member), found),
            }
        }
    }
    let mut found = Vec::new();
    visit(fields, source, &Field::default(), &mut found);
    found
}

/// What we applied before in either way and the source no longer has, but for what is meant to stay.
pub fn left_source(source: &Value, live: &Value) -> Vec<Field> {
    fn visit(last: &Value, source: &Value, at: &Field, found: &mut Vec<Field>) {
        for (key, earlier) in last.entries("") {
            if earlier.is_object() {
                visit(earlier, &source[key], &at.key(key), found);
            } else if source[key].is_null() && !earlier.is_null() {
                found.push(at.key(key));
            }
            for (item, name) in
                earlier.list("").iter().filter_map(|item| Some((item, item["name"].as_str()?)))
            {
                if let Some(now) = source[key].list("").iter().find(|now| now["name"] == name) {
                    visit(item, now, &at.key(key).item(name), found);
                }
            }
        }
    }
    let mut found = dropped_fields(source, live);
    visit(&last_applied(live).unwrap_or_default(), source, &Field::default(), &mut found);
    found.retain(|field| !is_meant_to_stay(field));
    found
}

/// The entries of `managedFields` that own a field besides our server-side apply.
pub fn other_owners<'a>(field: &'a Field, live: &'a Value) -> impl Iterator<Item = &'a Value> {
    managed_fields::entries(live)
        .iter()
        .filter(|entry| !managed_fields::is_our_apply(entry) && field.is_owned_by(entry))
}

/// The manager that owns a field too, and may still want it.
pub fn other_field_manager<'a>(field: &'a Field, live: &'a Value) -> Option<&'a str> {
    other_owners(field, live)
        .find(|entry| !is_earlier_tool(entry))
        .map(|entry| ManagedFieldsEntry::of(entry).manager)
}

pub fn is_earlier_tool(entry: &Value) -> bool {
    EARLIER_TOOLS.contains(&ManagedFieldsEntry::of(entry).manager)
        && ManagedFieldsEntry::of(entry).subresource.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn the_sources_choice_rules_out_the_other_alternatives() {
        let pod = |container: &str| format!("template: {{spec: {{containers: [{{name: c, {container}}}]}}}}");
        let table = [
            (
                "strategy: {type: Recreate}".into(),
                "strategy: {rollingUpdate: {}}".into(),
                "spec.strategy.rollingUpdate",
            ),
            ("strategy: {}".into(), "strategy: {rollingUpdate: {}}".into(), ""),
            (
                pod("env: [{name: A, valueFrom: {}}]"),
                pod("env: [{name: A, value: x}, {name: B, value: x}]"),
                "spec.template.spec.containers[c].env[A].value",
            ),
            (
                pod("livenessProbe: {exec: {}}"),
                pod("livenessProbe: {httpGet: {}, periodSeconds: 1}"),
                "spec.template.spec.containers[c].livenessProbe.httpGet",
            ),
            (pod("livenessProbe: {periodSeconds: 2}"), pod("livenessProbe: {httpGet: {}}"), ""),
        ];
        for (source, live, expected) in table {
            let [source, live] = [source, live]
                .map(|spec: String| yaml(&format!("{{apiVersion: apps/v1, spec: {{{spec}}}}}")));
            assert_eq!(
                conflicting_fields(&source, &live).iter().map(Field::to_string).collect::<String>(),
                expected
            );
        }
    }
}
