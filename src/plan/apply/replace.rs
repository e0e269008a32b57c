//! Validating a replacement while the old object is still there.

use serde_json::Value;

use crate::model::error::{ApiError, Cause};
use crate::model::k8s::json::{self, Json};
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::{kinds, quantity};

const OVER_QUOTA: &str = "exceeded quota: ";

/// Whether deleting the live object would take data with it.
pub fn would_lose_data(live: &Value) -> bool {
    kinds::holds_data(&ObjectId::of(live))
        || live.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete"
}

/// A Service without the node ports that the old one holds. The server allocates ports before
/// it validates, so the clash would hide every real mistake.
pub fn without_held_ports(new: &Value, old: &Value) -> Option<Value> {
    if ObjectId::of(new).group_kind() != kinds::SERVICE {
        return None;
    }
    let ports = old.list("/spec/ports").iter().map(|port| &port["nodePort"]);
    let held: Vec<_> =
        ports.chain([old.at("/spec/healthCheckNodePort")]).filter(|port| !port.is_null()).collect();
    let mut copy = new.clone();
    for port in copy.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        if held.contains(&&port["nodePort"]) {
            json::remove(port, &["nodePort"]);
        }
    }
    if held.contains(&new.at("/spec/healthCheckNodePort")) {
        json::remove(&mut copy, &["spec", "healthCheckNodePort"]);
    }
    Some(copy)
}

/// Puts `name` wherever the server has copied `alias`, as into the labels of a Job.
pub fn rename(value: &mut Value, alias: &str, name: &str) {
    match value {
        Value::String(text) if text == alias => *text = name.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, alias, name)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rename(field, alias, name)),
        _ => {}
    }
}

/// Whether a dry-run create failed only because the old object is there. Both the name and the
/// quota are looked at last, so the new object has passed everything else.
pub fn is_caused_by_old_object(error: &ApiError, old: &Value) -> bool {
    error.cause == Cause::AlreadyExists
        || error.cause == Cause::Forbidden && fits_without(&error.text, old) == Some(true)
}

pub fn is_over_quota(error: &ApiError) -> bool {
    error.cause == Cause::Forbidden && error.text.contains(OVER_QUOTA)
}

/// Reads `exceeded quota: q, requested: pods=1, used: pods=1, limited: pods=1`.
fn fits_without(message: &str, old: &Value) -> Option<bool> {
    let (_, amounts) = message.split_once(OVER_QUOTA)?;
    let amounts_of = |label: &str| -> Option<Vec<(&str, i128)>> {
        let list = amounts.split_once(label)?.1.split_whitespace().next()?.trim_end_matches(',');
        list.split(',')
            .map(|pair| {
                pair.split_once('=').and_then(|(name, amount)| Some((name, quantity::parse(amount)?)))
            })
            .collect()
    };
    let [requested, used, limited] =
        [amounts_of("requested: ")?, amounts_of("used: ")?, amounts_of("limited: ")?];
    let mut rows = requested.iter().zip(&used).zip(&limited);
    Some(rows.all(|(((name, requested), (_, used)), (_, limit))| {
        used - share(old, name).min(*used) + requested <= *limit
    }))
}

/// How much of a quota's resource the old object takes.
fn share(old: &Value, resource: &str) -> i128 {
    let one = quantity::parse("1").unwrap_or_default();
    let resource = resource.rsplit(".storageclass.storage.k8s.io/").next().unwrap_or(resource);
    let (side, name) = match resource.split_once('.') {
        Some((side @ ("requests" | "limits"), name)) => (side, name),
        _ if ["cpu", "memory", "ephemeral-storage"].contains(&resource) => ("requests", resource),
        _ if resource == "services.nodeports" => {
            return one
                * old.list("/spec/ports").iter().filter(|port| port.get("nodePort").is_some()).count()
                    as i128;
        }
        _ if resource == "services.loadbalancers" => {
            return one * i128::from(old.text("/spec/type") == "LoadBalancer");
        }
        _ => return one,
    };
    let holders = old.list("/spec/containers").iter().chain([&old["spec"]]);
    holders.filter_map(|holder| quantity::of(&holder["resources"][side][name])).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn a_full_quota_is_no_obstacle_unless_the_new_object_outgrows_it() {
        let old = yaml("spec: {containers: [{resources: {requests: {cpu: 500m}}}]}");
        let passes = |requested: &str| {
            let text = format!(
                "pods \"p\" is forbidden: exceeded quota: q, requested: pods=1,requests.cpu={requested}, \
                 used: pods=2,requests.cpu=800m, limited: pods=2,requests.cpu=1"
            );
            is_caused_by_old_object(&ApiError::new(Cause::Forbidden, text), &old)
        };
        assert!(passes("700m") && !passes("701m"));
        assert!(!is_caused_by_old_object(&ApiError::new(Cause::Forbidden, "violates PodSecurity"), &old));
    }
}
