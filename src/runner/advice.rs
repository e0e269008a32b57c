//! The ways out of an object's error, going by the live object.

use serde_json::{Value, json};

use crate::drift::{self};
use crate::error::{ApiError, Cause, Detail};
use crate::k8s::json::Json;
use crate::k8s::{kinds, quantity};
use crate::plan::mode::MODE_LABEL;
use crate::plan::planned::Planned;
use crate::prune::cascade::{self, Loss};
use crate::run_options::RunOptions;
use crate::text;

/// The maps whose values have to be strings, besides a ConfigMap's data.
const STRING_MAPS: [&str; 5] = ["labels", "annotations", "matchLabels", "nodeSelector", "stringData"];
const STORAGE: &str = "/spec/resources/requests/storage";

/// The error's text, followed by what the user can do about it.
pub fn explain(planned: &Planned, error: &ApiError, options: &RunOptions) -> String {
    let live = planned.live().value().unwrap_or_default();
    let mut lines = vec![error.text.clone()];
    // For some kinds the server names only the fields that may change.
    if error.cause == Cause::Immutable && error.has(&Detail::SpecForbidden) && !live.is_null() {
        let edited = drift::differing_spec_fields(planned.source(), &live);
        if !edited.is_empty() {
            lines.push(format!("Edited: {}", edited.join(", ")));
        }
    }
    lines.extend(grown_claim(planned, &live).or_else(|| suggest_fix(planned, error, &live)));
    if error.cause == Cause::Immutable {
        lines.extend(claims_to_resize(planned, &live, options));
    }
    lines.join("\n")
}

fn suggest_fix(planned: &Planned, error: &ApiError, live: &Value) -> Option<String> {
    Some(match error.cause {
        Cause::Immutable if let Some(loss) = cascade::own_loss(live) => never_recreated(&loss),
        Cause::Immutable => format!(
            "The field is immutable. Undo the edit, give the object a new name or the label \
             {MODE_LABEL}: replace, or pass --recreate-immutable to delete and recreate it."
        ),
        Cause::OwnedBy(_) => format!(
            "Remove the fields from the manifest, or take them with the label {MODE_LABEL}: serverside-force."
        ),
        Cause::Conflict if planned.object.pins_resource_version() => {
            "Remove metadata.resourceVersion from the manifest.".into()
        }
        Cause::UnknownKind => {
            "Check the apiVersion and kind, or add its CRD to this step or to a dependency.".into()
        }
        Cause::Other | Cause::Unavailable => return unquoted(planned),
        _ => return None,
    })
}

pub fn never_recreated(loss: &Loss) -> String {
    format!(
        "The field is immutable, and even --recreate-immutable never deletes this object, as {loss}. \
         Undo the edit, or move the data to an object with a new name."
    )
}

fn size(claim: &Value) -> Option<i128> {
    quantity::of(claim.at(STORAGE))
}

fn grown_claim(planned: &Planned, live: &Value) -> Option<String> {
    let has_grown = planned.object.id.group_kind() == kinds::PVC && size(live)? > size(planned.source())?;
    has_grown.then(|| {
        format!(
            "The PVC has grown to {} in the cluster, and cannot shrink. Put that size in the manifest.",
            live.text(STORAGE)
        )
    })
}

/// A StatefulSet's template says how large a new claim is, and does nothing for those that exist.
pub fn claims_to_resize(planned: &Planned, live: &Value, options: &RunOptions) -> Vec<String> {
    const TEMPLATES: &str = "/spec/volumeClaimTemplates";
    let id = &planned.object.id;
    let advice = |template: &Value| {
        let old = live.list(TEMPLATES).iter().find(|old| old.name() == template.name())?;
        if size(template)? <= size(old)? {
            return None;
        }
        let first = live.number("/spec/ordinals/start");
        let ordinals = first..first + live.wanted_replicas().max(1);
        let claims: Vec<_> = ordinals.map(|n| format!("{}-{}-{n}", template.name(), id.name)).collect();
        let patch = json!({"spec": {"resources": {"requests": {"storage": template.at(STORAGE)}}}});
        let (claims, patch) = (Vec::from_iter(claims.iter().map(String::as_str)), patch.to_string());
        let command = text::kubectl(
            options,
            &[&["-n", &id.namespace, "patch", "pvc"], &claims[..], &["-p", &patch]].concat(),
        );
        Some(format!("A new template does not resize the PVCs that exist. Run: {command}"))
    };
    planned.source().list(TEMPLATES).iter().filter_map(advice).collect()
}

fn unquoted(planned: &Planned) -> Option<String> {
    fn find<'a>(value: &'a Value, key: &str, is_config_map: bool) -> Option<&'a str> {
        let is_unquoted = |value: &Value| value.is_number() || value.is_boolean();
        let is_string_map = STRING_MAPS.contains(&key) || is_config_map && key == "data";
        let in_map = value.entries("").find_map(|(key, field)| {
            if is_string_map && is_unquoted(field) {
                Some(key.as_str())
            } else {
                find(field, key, is_config_map)
            }
        });
        let in_item = |item: &'a Value| {
            if key == "env" && is_unquoted(&item["value"]) {
                item["name"].as_str()
            } else {
                find(item, "", is_config_map)
            }
        };
        in_map.or_else(|| value.list("").iter().find_map(in_item))
    }
    let id = &planned.object.id;
    let searched =
        if kinds::has_built_in_fields(id) { planned.source() } else { &planned.source()["metadata"] };
    let key = find(searched, "", id.group_kind() == kinds::CONFIG_MAP)?;
    Some(format!("The value of {key} has to be a string. Put it in quotes."))
}
