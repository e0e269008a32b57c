//! What a dry run cannot see: the objects that a real run would have written by then.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::change::Change;
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::{self, ADMISSION, RBAC};
use crate::model::k8s::live::Live;
use crate::model::k8s::object::{Object, ObjectId};
use crate::model::mode::Existing;
use crate::plan::prune::ownership;
use crate::plan::references;

#[derive(Clone, Default)]
pub struct PendingWrites {
    namespaces: HashSet<String>,
    kinds: HashSet<(String, String)>,
    api_groups: HashSet<String>,
    /// A digest of each object's source.
    sources: HashMap<ObjectId, String>,
    /// Node ports that a Service gives up.
    freed_ports: HashSet<i64>,
    /// Pieces of the errors that their absence causes.
    excuses: HashSet<String>,
}

fn node_ports(service: &Value) -> HashSet<i64> {
    service.list("/spec/ports").iter().filter_map(|port| port["nodePort"].as_i64()).collect()
}

impl PendingWrites {
    pub fn add(&mut self, object: &Object, live: &Live) {
        let is_new = matches!(live, Live::Missing | Live::Unserved(_));
        self.sources.insert(object.id.clone(), ownership::source_digest(object));
        if object.id.group_kind() == kinds::SERVICE {
            let (before, after) = (node_ports(&live.value().unwrap_or_default()), node_ports(&object.value));
            self.freed_ports.extend(before.difference(&after));
        }
        let ObjectId { name, namespace, .. } = &object.id;
        let text = |pointer| object.value.text(pointer).to_owned();
        match object.id.group_kind() {
            kinds::CRD => _ = self.kinds.insert((text("/spec/group"), text("/spec/names/kind"))),
            kinds::API_SERVICE => _ = self.api_groups.insert(text("/spec/group")),
            kinds::NAMESPACE if is_new => _ = self.namespaces.insert(name.clone()),
            ("", "ResourceQuota") => _ = self.excuses.insert(format!("exceeded quota: {name},")),
            (_, "PriorityClass") => _ = self.excuses.insert(format!("no PriorityClass with name {name} ")),
            (ADMISSION, _) => {
                let hooks = object.value.list("/webhooks").iter();
                self.excuses
                    .extend(hooks.map(|hook| format!("failed calling webhook \"{}\"", hook.text("/name"))));
            }
            // It may be the very fix that a webhook of its namespace is waiting for.
            kind if kind == kinds::SERVICE || references::spec(&object.value).is_some() => {
                self.excuses.insert(format!(".{namespace}.svc:"));
            }
            ("" | RBAC, _) | (_, "RuntimeClass") if is_new => {
                _ = self.excuses.insert(format!("\"{name}\" not found"));
            }
            _ => {}
        }
    }

    /// Nothing, if an earlier step would have brought the same object.
    pub fn change_after_earlier_step(&self, object: &Object) -> Option<Change> {
        match (object.mode.spec().existing, self.sources.get(&object.id)?) {
            (Existing::Leave, _) => Some(Change::Leave),
            (Existing::Update, source) if *source == ownership::source_digest(object) => {
                Some(Change::Unchanged)
            }
            _ => None,
        }
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.contains(name)
    }

    /// Whether a CRD for the object's kind is new or changed.
    pub fn has_kind(&self, id: &ObjectId) -> bool {
        self.kinds.contains(&(id.group.clone(), id.kind.clone()))
    }

    pub fn has_api_service(&self, group: &str) -> bool {
        self.api_groups.contains(group)
    }

    /// Whether a real run would have got past this fault.
    pub fn excuses(&self, error: &ApiError) -> bool {
        let wants_port = |port| error.text.ends_with(&format!(" {port}: provided port is already allocated"));
        if self.freed_ports.iter().any(wants_port) {
            return true;
        }
        let is_missing_namespace = error.text.starts_with("namespaces \"");
        matches!(error.cause, Cause::Forbidden | Cause::NotFound | Cause::Unavailable)
            && !is_missing_namespace
            && self.excuses.iter().any(|excuse| error.text.contains(excuse))
    }
}
