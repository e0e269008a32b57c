//! Validating a replacement while the old object is still there, and putting the old one back.

use serde_json::Value;

use crate::error::{ApiError, ApiResult, Cause, Detail, QuotaUsage};
use crate::k8s::json::{self, Json};
use crate::k8s::object::ObjectId;
use crate::k8s::params::Propagation;
use crate::k8s::{kinds, quantity};

/// What etcd takes by default. A dry run stores nothing, so it passes an object of any size.
const MAX_STORED_BYTES: usize = 1536 << 10;

/// An old object that is as large shows that this cluster takes more.
pub fn refuse_oversize(new: &Value, old: &Value) -> ApiResult<()> {
    let size = new.to_string().len();
    if size > MAX_STORED_BYTES && old.to_string().len() <= MAX_STORED_BYTES {
        return Err(ApiError::other(format!(
            "at {} KiB it is too large for a cluster to store, so the old object stays",
            size >> 10
        )));
    }
    Ok(())
}

/// The cluster IPs that a Service asks for or holds. A dry run allocates none, so it finds no clash.
pub fn cluster_ips(service: &Value) -> Vec<&str> {
    let ips = service
        .list("/spec/clusterIPs")
        .iter()
        .chain([service.at("/spec/clusterIP")])
        .filter_map(Value::as_str);
    let is_service = ObjectId::of(service).group_kind() == kinds::SERVICE;
    ips.filter(|ip| is_service && !["", "None"].contains(ip)).collect()
}

/// How to delete an object that is recreated.
pub fn propagation(new: &Value, old: &Value) -> Propagation {
    // The new StatefulSet adopts the pods, and could not mend them if it has other claims or another service.
    let names = |set: &Value| {
        set.list("/spec/volumeClaimTemplates").iter().map(|claim| claim.name().to_owned()).collect::<Vec<_>>()
    };
    let fits_old_pods = || {
        new.at("/spec/selector") == old.at("/spec/selector")
            && new.text("/spec/serviceName") == old.text("/spec/serviceName")
            && names(new) == names(old)
    };
    match ObjectId::of(new).group_kind() {
        kinds::JOB | kinds::WORKFLOW => Propagation::Foreground,
        kinds::STATEFUL_SET if fits_old_pods() => Propagation::Orphan,
        _ => Propagation::Background,
    }
}

/// Whether creating the object again would repeat its work.
pub fn runs_once(old: &Value) -> bool {
    match ObjectId::of(old).group_kind() {
        kinds::JOB | kinds::WORKFLOW => true,
        kinds::POD => old.text("/spec/restartPolicy") != "Always",
        _ => false,
    }
}

/// A live object without what the server and its controllers have given it.
pub fn without_server_fields(old: &Value) -> Value {
    let mut new = old.clone();
    json::remove(&mut new, &["status"]);
    for field in
        ["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "generation", "managedFields"]
    {
        json::remove(&mut new, &["metadata", field]);
    }
    // A token is for one ServiceAccount, by its uid. The controller fills in a new one.
    if json::remove(&mut new, &["metadata", "annotations", "kubernetes.io/service-account.uid"]).is_some() {
        json::remove(&mut new, &["data", "token"]);
    }
    new
}

/// A Service without the node ports that the old one holds. The server allocates ports before
/// it validates, so the clash would hide every real mistake.
pub fn without_ports_in_use(new: &Value, old: &Value) -> Option<Value> {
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
    json::edit_strings(value, &|text| {
        if text == alias {
            *text = name.into();
        }
    });
}

/// Whether a dry-run create failed only because the old object is there. Both the name and the
/// quota are looked at last, so the new object has passed everything else.
pub fn is_caused_by_old_object(error: &ApiError, old: &Value) -> bool {
    let fits_without_it = |usage: &QuotaUsage| {
        usage.used - share(old, &usage.resource).min(usage.used) + usage.requested <= usage.limit
    };
    match (&error.cause, &error.detail) {
        (Cause::AlreadyExists, _) => true,
        (Cause::Forbidden, Some(Detail::QuotaExceeded { usage, .. })) => usage.iter().all(fits_without_it),
        _ => false,
    }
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
    use crate::testing::yaml;

    #[test]
    fn a_full_quota_is_no_obstacle_unless_the_new_object_outgrows_it() {
        let old = yaml("spec: {containers: [{resources: {requests: {cpu: 500m}}}]}");
        let passes = |requested: &str| {
            let usage = |resource: &str, amounts: [&str; 3]| {
                let [requested, used, limit] = amounts.map(|amount| quantity::parse(amount).unwrap());
                QuotaUsage { resource: resource.into(), requested, used, limit }
            };
            let usage = vec![usage("pods", ["1", "2", "2"]), usage("requests.cpu", [requested, "800m", "1"])];
            let detail = Some(Detail::QuotaExceeded { quota: "q".into(), usage });
            is_caused_by_old_object(&ApiError { detail, ..ApiError::new(Cause::Forbidden, "") }, &old)
        };
        assert!(passes("700m") && !passes("701m"));
        assert!(!is_caused_by_old_object(&ApiError::new(Cause::Forbidden, "violates PodSecurity"), &old));
    }
}
