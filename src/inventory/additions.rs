//! A source may only add fields to an object that someone else created. That object is
//! never deleted, so the apply leaves an annotation on it, which outlives any inventory.

use serde_json::Value;

use crate::drift::managed_fields::{self, Field};
use crate::drift::{normalize, stale};
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::{self, Json};
use crate::k8s::object::{Object, last_applied, mode_label};
use crate::plan::mode::{CLIENT_SIDE_MANAGER, Mode};
use crate::plan::references;

pub const MARK: [&str; 3] = ["metadata", "annotations", "yconverge/added-to"];

pub fn is_marked(live: &Value) -> bool {
    live.annotation(MARK[2]) == Some("true")
}

/// The source with the mark, if it needs one. `is_ours` tells that `live` is known to be ours.
pub fn marked_source(object: &Object, live: &Value, is_ours: bool) -> Option<Value> {
    // A client-side apply takes the place of the one before it, whoever has made that.
    let is_first = managed_fields::our_apply(live).is_none()
        && (object.mode != Mode::Apply || last_applied(live).is_none());
    let needs_mark = if is_marked(live) && stale::Applied::of(live).has(&Field::of(&MARK)) {
        !has_selector(&object.value)
    } else {
        is_first && !is_ours && mode_label(live).is_none() && only_adds(&object.value, live)
    };
    (needs_mark && !live.is_being_deleted()).then(|| {
        let mut source = object.value.clone();
        json::set(&mut source, &MARK, "true".into());
        source
    })
}

/// Whether Helm has installed the object from the chart that the source comes from. `releases` are those of the step.
pub fn is_from_same_release(source: &Value, live: &Value, releases: &[String]) -> bool {
    live.annotation("meta.helm.sh/release-name").is_some_and(|release| {
        releases.iter().any(|own| own == release)
            || source.label("app.kubernetes.io/instance") == Some(release)
    })
}

/// Whether a first apply of `source` leaves the object someone else's, and does not take it over.
fn only_adds(source: &Value, live: &Value) -> bool {
    let has_content =
        source.entries("").any(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str()));
    // kubectl takes the fields of a client-side apply over by itself.
    let mut others =
        authors(live).filter(|entry| ManagedFieldsEntry::of(entry).manager != CLIENT_SIDE_MANAGER);
    let mut stored = normalize::as_stored(source);
    // Whoever creates a Secret comes to own its default type.
    if source.kind() == "Secret" && live["type"] == "Opaque" {
        stored.to_mut()["type"] = "Opaque".into();
    }
    let leaves_content = |entry| {
        content(entry).any(|(key, fields)| {
            let fields = serde_json::json!({key: fields});
            !stale::missing_from(&stored, &fields).is_empty()
        })
    };
    !has_selector(source) && (!has_content || source.kind() == "ServiceAccount" || others.any(leaves_content))
}

/// A source that has the selector is the whole workload or Service. A Job has none, but has to have a restart policy.
fn has_selector(source: &Value) -> bool {
    source.pointer("/spec/selector").is_some()
        || references::pod_spec(source).is_some_and(|spec| spec["restartPolicy"].is_string())
}

/// Who created the object, if our apply only added to it. `was_found` tells that an inventory knows the object to
/// have been there before our first write.
pub fn author(live: &Value, was_found: bool) -> Option<&str> {
    let ours = managed_fields::our_apply(live).map_or(&Value::Null, |entry| &entry["fieldsV1"]);
    let may_lack_mark = managed_fields::was_server_side(live) && ours.pointer("/f:spec/f:selector").is_none();
    if !is_marked(live) && !may_lack_mark {
        return None;
    }
    let is_ours = |entry: &Value| {
        managed_fields::is_our_apply(entry)
            || ours.is_null() && ManagedFieldsEntry::of(entry).manager == CLIENT_SIDE_MANAGER
    };
    let others = || authors(live).filter(|entry| !is_ours(entry));
    let has_more = |entry: &&Value| content(entry).any(|(key, fields)| !is_within(fields, &ours[key]));
    let has_content = ours.entries("").any(|(key, _)| key != "f:metadata");
    if is_marked(live) || was_found && (!has_content || live.kind() == "ServiceAccount") {
        let author = others().find(has_more).or_else(|| others().next());
        return Some(author.map_or("someone else", |entry| ManagedFieldsEntry::of(entry).manager));
    }
    // An update records "." for a map that it has brought into being.
    let has_created_it = |entry: &&Value| {
        content(entry)
            .any(|(key, fields)| fields.get(".").is_some() || key == "f:spec" && ours[key].is_null())
    };
    others()
        .filter(has_more)
        .find(|entry| was_found || has_created_it(entry))
        .map(|entry| ManagedFieldsEntry::of(entry).manager)
}

/// The entries of `managedFields`, without those for the status or the scale.
fn authors(live: &Value) -> impl Iterator<Item = &Value> {
    managed_fields::entries(live).iter().filter(|entry| ManagedFieldsEntry::of(entry).subresource.is_empty())
}

fn content(entry: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entry.entries("/fieldsV1").filter(|(key, _)| !["f:metadata", "f:status"].contains(&key.as_str()))
}

fn is_within(fields: &Value, ours: &Value) -> bool {
    !ours.is_null() && fields.entries("").all(|(key, below)| key == "." || is_within(below, &ours[key]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_source_only_adds_unless_it_restates_all_that_others_have_set() {
        let table = [
            ("kind: ConfigMap, data: {ours: a}", "them", "{f:data: {.: {}, f:theirs: {}}}", true),
            ("kind: ConfigMap, data: {theirs: a}", "them", "{f:data: {.: {}, f:theirs: {}}}", false),
            ("kind: ConfigMap, data: {ours: a}", CLIENT_SIDE_MANAGER, "{f:data: {f:theirs: {}}}", false),
            ("kind: Namespace", "them", "{}", true),
            ("kind: ServiceAccount, imagePullSecrets: []", "them", "{}", true),
            ("kind: Service, spec: {selector: {}}", "them", "{f:spec: {f:type: {}}}", false),
        ];
        for (source, manager, fields, expected) in table {
            let live =
                yaml(&format!("metadata: {{managedFields: [{{manager: {manager}, fieldsV1: {fields}}}]}}"));
            assert_eq!(only_adds(&yaml(&format!("{{{source}}}")), &live), expected, "{source} {manager}");
        }
    }

    #[test]
    fn with_no_mark_an_object_is_someone_elses_if_they_created_it_and_own_more_than_we_do() {
        let table = [
            ("{f:data: {.: {}, f:theirs: {}}}", false, true),
            ("{f:data: {f:theirs: {}}}", true, true),
            ("{f:data: {f:theirs: {}}}", false, false),
            ("{f:spec: {f:resources: {}}}", false, true),
            ("{f:data: {.: {}, f:ours: {}}}", true, false),
            ("{f:metadata: {f:labels: {.: {}, f:team: {}}}}", true, false),
        ];
        for (theirs, was_found, is_theirs) in table {
            let live = yaml(&format!(
                "{{kind: ConfigMap, metadata: {{managedFields: [
                   {{manager: y-cluster, operation: Apply, fieldsV1: {{f:data: {{f:ours: {{}}}}}}}},
                   {{manager: kubeadm, operation: Update, fieldsV1: {theirs}}}]}}}}"
            ));
            assert_eq!(author(&live, was_found), is_theirs.then_some("kubeadm"), "{theirs}");
        }
    }
}
