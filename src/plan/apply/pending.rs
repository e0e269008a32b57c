//! What a dry run cannot see: the objects that a real run would have written by then.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::change::Change;
use super::state::ObjectState;
use crate::model::error::{ApiError, Cause, Detail};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::{self, ADMISSION, RBAC};
use crate::model::k8s::live::Live;
use crate::model::k8s::object::{Object, ObjectId};
use crate::model::k8s::type_name;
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
    quotas: HashSet<String>,
    webhooks: HashSet<String>,
    /// Where a Service or workload is written. It may be the fix that a webhook there is waiting for.
    serving_namespaces: HashSet<String>,
    /// The new objects, which admission may look up.
    created: HashSet<ObjectId>,
}

fn node_ports(service: &Value) -> HashSet<i64> {
    service.list("/spec/ports").iter().filter_map(|port| port["nodePort"].as_i64()).collect()
}

impl PendingWrites {
    pub fn add_open_writes(&mut self, objects: &[ObjectState]) {
        for state in objects.iter().filter(|state| state.is_open_write()) {
            self.add(&state.object, state.live());
        }
    }

    fn add(&mut self, object: &Object, live: &Live) {
        let is_new = matches!(live, Live::Missing | Live::Unserved(_));
        self.sources.insert(object.id.clone(), ownership::source_digest(object));
        if object.id.group_kind() == kinds::SERVICE {
            let (before, after) = (node_ports(&live.value().unwrap_or_default()), node_ports(&object.value));
            self.freed_ports.extend(before.difference(&after));
        }
        if is_new || object.id.group_kind() == kinds::PRIORITY_CLASS {
            self.created.insert(object.id.clone());
        }
        let ObjectId { name, namespace, .. } = &object.id;
        let text = |pointer| object.value.text(pointer).to_owned();
        match object.id.group_kind() {
            kinds::CRD => _ = self.kinds.insert((text("/spec/group"), text("/spec/names/kind"))),
            kinds::API_SERVICE => _ = self.api_groups.insert(text("/spec/group")),
            kinds::NAMESPACE if is_new => _ = self.namespaces.insert(name.clone()),
            ("", "ResourceQuota") => _ = self.quotas.insert(name.clone()),
            (ADMISSION, _) => {
                self.webhooks
                    .extend(object.value.list("/webhooks").iter().map(|hook| hook.text("/name").into()));
            }
            kind if kind == kinds::SERVICE || references::pod_spec(&object.value).is_some() => {
                self.serving_namespaces.insert(namespace.clone());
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

    /// Whether the object that admission missed for `user` is one that a real run would have created.
    fn creates(&self, kind: &str, name: &str, user: &Object) -> bool {
        // For a role that a binding names, the server gives the binding's own kind.
        let is_of_kind =
            |id: &ObjectId| type_name::can_mean(kind, id) || id.group == RBAC && kind.ends_with(RBAC);
        let needs = references::of(&user.value, &user.id.namespace);
        match needs.iter().find(|id| id.name == name && is_of_kind(id)) {
            Some(needed) => self.created.contains(needed),
            // A webhook may look for anything.
            None => self.created.iter().any(|id| id.name == name && type_name::can_mean(kind, id)),
        }
    }

    /// Whether a real run would have got `object` past this error.
    pub fn excuses(&self, object: &Object, error: &ApiError) -> bool {
        let is_in = |names: &HashSet<String>, name: &Option<String>| {
            name.as_ref().is_some_and(|name| names.contains(name))
        };
        match &error.detail {
            Some(Detail::NodePortTaken(port)) => self.freed_ports.contains(port),
            _ if !matches!(error.cause, Cause::Forbidden | Cause::NotFound | Cause::Unavailable) => false,
            Some(Detail::QuotaExceeded { quota, .. }) => self.quotas.contains(quota),
            Some(Detail::MissingObject { kind, name }) => self.creates(kind, name, object),
            Some(Detail::WebhookFailed { webhook, namespace }) => {
                is_in(&self.webhooks, webhook) || is_in(&self.serving_namespaces, namespace)
            }
            _ => false,
        }
    }
}
