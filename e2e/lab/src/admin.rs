//! Setting up and inspecting the cluster as an administrator, unseen by audit, proxy and spy.
//!
//! An `object` is what kubectl takes: `configmap/a`, or `configmap/a -n <ns>-other`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Lab, Manifest, tools};

/// The kinds that the tests mostly use, which spare them the start of a kubectl: the name in `TYPE/NAME`, the kind,
/// and the path of its objects.
const KINDS: [(&str, &str, &str); 16] = [
    ("configmap", "ConfigMap", "/api/v1/namespaces/{}/configmaps"),
    ("crd", "CustomResourceDefinition", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"),
    ("deployment", "Deployment", "/apis/apps/v1/namespaces/{}/deployments"),
    ("endpoints", "Endpoints", "/api/v1/namespaces/{}/endpoints"),
    ("job", "Job", "/apis/batch/v1/namespaces/{}/jobs"),
    ("lease", "Lease", "/apis/coordination.k8s.io/v1/namespaces/{}/leases"),
    ("namespace", "Namespace", "/api/v1/namespaces"),
    ("pod", "Pod", "/api/v1/namespaces/{}/pods"),
    ("pvc", "PersistentVolumeClaim", "/api/v1/namespaces/{}/persistentvolumeclaims"),
    ("resourcequota", "ResourceQuota", "/api/v1/namespaces/{}/resourcequotas"),
    ("role", "Role", "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles"),
    ("rolebinding", "RoleBinding", "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings"),
    ("secret", "Secret", "/api/v1/namespaces/{}/secrets"),
    ("service", "Service", "/api/v1/namespaces/{}/services"),
    ("serviceaccount", "ServiceAccount", "/api/v1/namespaces/{}/serviceaccounts"),
    ("statefulset", "StatefulSet", "/apis/apps/v1/namespaces/{}/statefulsets"),
];

impl Lab {
    /// Runs kubectl as an administrator and returns its stdout. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        let outcome = self
            .program(tools::find("kubectl"), args)
            .env("KUBECONFIG", self.admin_kubeconfig().to_str().unwrap())
            .env("KUBERC", "off")
            .run();
        outcome.may_warn("Warning").succeeds().stdout().to_owned()
    }

    /// The live object, if it exists.
    #[track_caller]
    pub fn find(&self, object: &str) -> Option<Value> {
        if let Some(path) = self.path_of(object) {
            let reply = self.cluster().api.request("GET", &path, None);
            return (reply["reason"] != "NotFound").then(|| accepted(reply));
        }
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

    /// Deletes the object or the collection at a path of the API, and does not wait for it to go.
    #[track_caller]
    pub fn delete_path(&self, path: &str) {
        let reply = self.cluster().api.request("DELETE", &self.placeholders.fill(path), None);
        assert!(reply["status"] != "Failure", "the API server refused: {}", reply["message"]);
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
        let object = Value::from(manifest);
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("<ns>");
        let path = self
            .direct_kinds()
            .iter()
            .find(|(_, kind, _)| object["kind"] == *kind)
            .map(|(.., path)| path.replace("{}", namespace));
        let request = path.map(|path| ("POST", path + "?fieldManager=kubectl-create"));
        self.send(request, "create --validate=false --filename", &object);
    }

    /// Changes an object with a JSON merge patch, as someone else would have.
    #[track_caller]
    pub fn patch(&self, object: &str, change: Value) {
        let request = self.path_of(object).map(|path| ("PATCH", path + "?fieldManager=kubectl-patch"));
        self.send(request, &format!("patch {object} --type=merge --patch-file"), &change);
    }

    /// Changes an object's status, as its controller would have.
    #[track_caller]
    pub fn patch_status(&self, object: &str, status: Value) {
        let subresource = format!("{object} --subresource=status");
        self.patch(&subresource, json!({"status": status}));
    }

    /// On a cluster that the lab has not started, everything goes through kubectl.
    fn direct_kinds(&self) -> &'static [(&'static str, &'static str, &'static str)] {
        if self.cluster.is_some() { &KINDS } else { &[] }
    }

    /// The path of an object of one of the `KINDS`.
    fn path_of(&self, object: &str) -> Option<String> {
        let (object, subresource) =
            object.strip_suffix(" --subresource=status").map_or((object, ""), |it| (it, "/status"));
        let (object, namespace) = object.split_once(" -n ").unwrap_or((object, "<ns>"));
        let (typed, name) = object.split_once('/').filter(|_| !object.contains(' '))?;
        let (.., path) = self.direct_kinds().iter().find(|(known, ..)| *known == typed)?;
        Some(self.placeholders.fill(&format!("{}/{name}{subresource}", path.replace("{}", namespace))))
    }

    /// Sends `content` with this method to this path, or else gives its file to kubectl after `args`.
    #[track_caller]
    fn send(&self, request: Option<(&str, String)>, args: &str, content: &Value) {
        if let Some((method, path)) = request {
            let content = serde_json::from_str(&self.placeholders.fill(&content.to_string())).unwrap();
            accepted(self.cluster().api.request(method, &self.placeholders.fill(&path), Some(&content)));
            return;
        }
        let file = tempfile::NamedTempFile::new_in(self.scratch.path()).unwrap();
        self.write(file.path(), content.to_string());
        let path = shlex::try_quote(file.path().to_str().unwrap()).unwrap();
        self.kubectl(&format!("{args} {path}"));
    }

    pub(crate) fn admin_kubeconfig(&self) -> PathBuf {
        self.scratch.join("admin.kubeconfig")
    }
}

#[track_caller]
fn accepted(reply: Value) -> Value {
    assert!(reply["kind"] != "Status", "the API server refused: {}", reply["message"]);
    reply
}
