//! Setting up and inspecting the cluster as an administrator, unseen by audit, proxy and spy.
//!
//! An `object` is what kubectl takes: `configmap/a`, or `configmap/a -n <ns>-other`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Lab, Manifest, tools};

impl Lab {
    /// Runs kubectl as an administrator and returns its stdout. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        let outcome = self
            .program(tools::find("kubectl"), args)
            .env("KUBECONFIG", self.admin_kubeconfig().to_str().unwrap())
            .env("KUBERC", "off")
            .run();
        outcome.succeeds().stdout().to_owned()
    }

    /// The live object, if it exists.
    #[track_caller]
    pub fn find(&self, object: &str) -> Option<Value> {
        let flags = "--ignore-not-found --show-managed-fields --output=json";
        let found = self.kubectl(&format!("get {object} {flags}"));
        (!found.is_empty()).then(|| serde_json::from_str(&found).unwrap())
    }

    /// The live object, which must exist.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        match self.find(object) {
            Some(live) => live,
            None => panic!("{object} does not exist"),
        }
    }

    /// The live objects at a path of the API, such as `/api/v1/namespaces/<ns>/secrets`.
    /// This starts no kubectl, so it suits a test that reads the cluster again and again.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let list = self.cluster().api.get(&self.placeholders.fill(path));
        match list.as_ref().and_then(|list| list["items"].as_array()) {
            Some(items) => items.clone(),
            None => panic!("{path} cannot be listed"),
        }
    }

    /// Whether the object exists.
    #[track_caller]
    pub fn has(&self, object: &str) -> bool {
        self.find(object).is_some()
    }

    /// The uid of the live object, which changes when it is replaced.
    #[track_caller]
    pub fn uid(&self, object: &str) -> String {
        let live = self.get(object);
        live["metadata"]["uid"].as_str().unwrap().to_owned()
    }

    /// The live value of a ConfigMap that [`configmap`](crate::configmap) built.
    #[track_caller]
    pub fn value(&self, name: &str) -> String {
        let live = self.get(&format!("configmap/{name}"));
        live["data"]["key"].as_str().unwrap_or_default().to_owned()
    }

    /// Creates an object, as someone else would have.
    #[track_caller]
    pub fn create(&self, manifest: Manifest) {
        self.kubectl_with_file("create --validate=false --filename", &manifest.into());
    }

    /// Changes an object with a JSON merge patch, as someone else would have.
    #[track_caller]
    pub fn patch(&self, object: &str, change: Value) {
        self.kubectl_with_file(&format!("patch {object} --type=merge --patch-file"), &change);
    }

    /// Changes an object's status, as its controller would have.
    #[track_caller]
    pub fn patch_status(&self, object: &str, status: Value) {
        let subresource = format!("{object} --subresource=status");
        self.patch(&subresource, json!({"status": status}));
    }

    #[track_caller]
    fn kubectl_with_file(&self, args: &str, content: &Value) {
        let file = tempfile::NamedTempFile::new_in(self.scratch.path()).unwrap();
        self.write(file.path(), content.to_string());
        let path = shlex::try_quote(file.path().to_str().unwrap()).unwrap();
        self.kubectl(&format!("{args} {path}"));
    }

    pub(crate) fn admin_kubeconfig(&self) -> PathBuf {
        self.scratch.join("admin.kubeconfig")
    }
}
