//! What a workload's pods refer to.

use serde_json::Value;

use crate::model::k8s::json::Json;
use crate::model::k8s::object::ObjectId;

/// The pod spec of a Pod or of anything with a template, custom resources included.
pub fn pod_spec(object: &Value) -> Option<&Value> {
    let places = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec", "/spec"];
    places.into_iter().map(|pointer| object.at(pointer)).find(|spec| spec["containers"].is_array())
}

/// The ConfigMaps, Secrets, claims and ServiceAccount that the pods of `object` name.
pub fn of(object: &Value, namespace: &str) -> Vec<ObjectId> {
    let Some(spec) = pod_spec(object) else { return Vec::new() };
    let accounts = [spec.text("/serviceAccountName"), spec.text("/serviceAccount"), "default"];
    let mut found = Vec::from_iter(
        accounts.into_iter().find(|name| !name.is_empty()).map(|name| ("ServiceAccount", name)),
    );
    collect("", spec, &mut found);
    let named = found.into_iter().filter(|(_, name)| !name.is_empty());
    named.map(|(kind, name)| ObjectId::new("", kind, namespace, name)).collect()
}

fn collect<'a>(key: &str, value: &'a Value, found: &mut Vec<(&'static str, &'a str)>) {
    match (key, value) {
        (_, Value::Array(items)) => items.iter().for_each(|item| collect(key, item, found)),
        ("secretName", Value::String(name)) => found.push(("Secret", name)),
        ("claimName", Value::String(name)) => found.push(("PersistentVolumeClaim", name)),
        (_, Value::Object(fields)) => {
            match key {
                "configMap" | "configMapRef" | "configMapKeyRef" => {
                    found.push(("ConfigMap", value.text("/name")))
                }
                "secret" | "secretRef" | "secretKeyRef" | "imagePullSecrets" | "nodePublishSecretRef" => {
                    found.push(("Secret", value.text("/name")));
                }
                _ => {}
            }
            fields.iter().for_each(|(key, field)| collect(key, field, found));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn every_way_to_name_an_object_is_found() {
        let job = yaml(
            "spec: {template: {spec: {
               imagePullSecrets: [{name: pull}],
               initContainers: [{envFrom: [{configMapRef: {name: env}}]}],
               containers: [{env: [{valueFrom: {secretKeyRef: {name: key}}}]}],
               volumes: [{secret: {secretName: file}}, {persistentVolumeClaim: {claimName: data}},
                         {projected: {sources: [{configMap: {name: part}}]}}]}}}",
        );
        let names: Vec<_> = of(&job, "shop").iter().map(ObjectId::kubectl_name).collect();
        assert_eq!(
            names.join(" "),
            "serviceaccount/default secret/key secret/pull configmap/env secret/file \
             persistentvolumeclaim/data configmap/part"
        );
    }
}
