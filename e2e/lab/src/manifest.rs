//! The smallest valid objects, to be adjusted by a test.

use serde_json::{Value, json};

/// The label that gives an object its mode.
pub const MODE_LABEL: &str = "yolean.se/converge-mode";

/// A Kubernetes object.
#[derive(Clone, Debug)]
#[must_use]
pub struct Manifest(Value);

/// An object with nothing but a name.
pub fn object(api_version: &str, kind: &str, name: &str) -> Manifest {
    Manifest(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
}

/// A ConfigMap with `value` under `key`. [`Lab::value`](crate::Lab::value) reads it back.
pub fn configmap(name: &str, value: &str) -> Manifest {
    object("v1", "ConfigMap", name).set("/data/key", value)
}

/// A Secret with `value` under `key` in `stringData`.
pub fn secret(name: &str, value: &str) -> Manifest {
    object("v1", "Secret", name).set("/stringData/key", value)
}

/// A Namespace.
pub fn namespace(name: &str) -> Manifest {
    object("v1", "Namespace", name)
}

/// A Service on port 80 for the workload of the same name.
pub fn service(name: &str) -> Manifest {
    let spec = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
    object("v1", "Service", name).set("/spec", spec)
}

/// A PersistentVolumeClaim for 1Gi.
pub fn claim(name: &str) -> Manifest {
    object("v1", "PersistentVolumeClaim", name)
        .set("/spec/accessModes/0", "ReadWriteOnce")
        .set("/spec/resources/requests/storage", "1Gi")
}

/// A Deployment of one pod, labelled `app=NAME`, with the container `main`.
pub fn deployment(name: &str) -> Manifest {
    replicated("Deployment", name)
}

/// A StatefulSet with the pod of a [`deployment`].
pub fn statefulset(name: &str) -> Manifest {
    replicated("StatefulSet", name).set("/spec/serviceName", name)
}

/// A Job with the pod of a [`deployment`]. It fails as soon as that pod does.
pub fn job(name: &str) -> Manifest {
    with_pod("batch/v1", "Job", name)
        .set("/spec/backoffLimit", 0)
        .set("/spec/template/spec/restartPolicy", "Never")
}

/// The CRD of the namespaced kind `Thing`, which takes any fields and has a status.
/// Put `<ns>` in `group`, as in `<ns>.example.test`.
pub fn crd(group: &str) -> Manifest {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [{
            "name": "v1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}},
        }],
    });
    let name = format!("things.{group}");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name).set("/spec", spec)
}

/// An object of the kind that [`crd`] defines. To kubectl it is `things.GROUP/NAME`.
pub fn thing(group: &str, name: &str) -> Manifest {
    object(&format!("{group}/v1"), "Thing", name)
}

fn replicated(kind: &str, name: &str) -> Manifest {
    with_pod("apps/v1", kind, name).set("/spec/selector/matchLabels/app", name).replicas(1)
}

fn with_pod(api_version: &str, kind: &str, name: &str) -> Manifest {
    object(api_version, kind, name)
        .set("/spec/template/metadata/labels/app", name)
        .set("/spec/template/spec/containers/0/name", "main")
        .image("example.test/app:1")
}

impl Manifest {
    /// Sets the converge mode.
    pub fn mode(self, mode: &str) -> Manifest {
        self.label(MODE_LABEL, mode)
    }

    /// Sets the namespace.
    pub fn namespace(self, namespace: &str) -> Manifest {
        self.set("/metadata/namespace", namespace)
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Manifest {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    /// Sets an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Manifest {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets a workload's replicas. With none, it rolls out without a node.
    pub fn replicas(self, count: u32) -> Manifest {
        self.set("/spec/replicas", count)
    }

    /// Sets the image of a workload's container.
    pub fn image(self, image: &str) -> Manifest {
        self.set("/spec/template/spec/containers/0/image", image)
    }

    /// Sets the value at a JSON pointer, and makes what is missing on the way to it.
    /// A number is an index, and the index after the last appends.
    pub fn set(mut self, pointer: &str, value: impl Into<Value>) -> Manifest {
        let path = pointer.strip_prefix('/').expect("a pointer starts with /");
        *path.split('/').fold(&mut self.0, child) = value.into();
        self
    }

    /// Removes the field at a JSON pointer, which must be there.
    pub fn unset(mut self, pointer: &str) -> Manifest {
        let (parent, key) = pointer.rsplit_once('/').expect("a pointer starts with /");
        let fields = self.0.pointer_mut(parent).and_then(Value::as_object_mut);
        let removed = fields.and_then(|fields| fields.remove(&unescape(key)));
        assert!(removed.is_some(), "there is no {pointer}");
        self
    }
}

impl From<Manifest> for Value {
    fn from(manifest: Manifest) -> Value {
        manifest.0
    }
}

fn child<'a>(parent: &'a mut Value, token: &str) -> &'a mut Value {
    match token.parse::<usize>() {
        Ok(index) if !parent.is_object() => {
            if parent.is_null() {
                *parent = json!([]);
            }
            let items = parent.as_array_mut().expect("a list to index");
            if index == items.len() {
                items.push(Value::Null);
            }
            &mut items[index]
        }
        _ => &mut parent[unescape(token)],
    }
}

fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_makes_the_maps_and_lists_on_its_way() {
        let manifest = object("v1", "Thing", "a")
            .set("/spec/ports/0/port", 80)
            .set("/spec/ports/1/port", 443)
            .set("/spec/a~1b", true);
        let expected = json!({"ports": [{"port": 80}, {"port": 443}], "a/b": true});
        assert_eq!(manifest.0["spec"], expected);
    }

    #[test]
    fn unset_removes_the_field_and_leaves_no_null() {
        let manifest = configmap("a", "1").unset("/data/key");
        assert_eq!(manifest.0["data"], json!({}));
    }
}
