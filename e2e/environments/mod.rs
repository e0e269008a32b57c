mod contexts;
mod delete;
mod manual;
mod namespace_flag;
mod status;
mod targets;

use lab::{Lab, json};

/// Adds a context for the lab's own cluster and user.
fn add_context(lab: &Lab, name: &str, namespace: &str) {
    let namespace = namespace.replace("<ns>", lab.namespace());
    let context = json!({"name": name, "context": {"cluster": "lab", "user": "lab", "namespace": namespace}});
    lab.edit_kubeconfig(|config| config["contexts"].as_array_mut().unwrap().push(context));
}
