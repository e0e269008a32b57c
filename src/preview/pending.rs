//! What a dry run cannot see: the objects that a real run would have written by then.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::error::{ApiError, Cause, Detail};
use crate::inventory::ownership;
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, ADMISSION, RBAC};
use crate::k8s::live::Live;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::type_name;
use crate::plan::change::Change;
use crate::plan::mode::Existing;
use crate::plan::outcome::Outcome;
use crate::plan::references;

#[derive(Clone, Default)]
pub struct PendingWrites {
    /// A digest of each object's source.
    sources: HashMap<ObjectId, String>,
    effects: HashSet<Effect>,
}

/// What a write changes for the objects after it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Effect {
    /// Admission may look the new object up.
    Creates(ObjectId),
    /// A CRD for this group and kind is new or changed.
    DefinesKind(String, String),
    ServesGroup(String),
    FreesNodePort(i64),
    ChangesQuota(ObjectId),
    ChangesWebhook(String),
    /// A Service or workload in this namespace may be the fix that a webhook is waiting for.
    ChangesServersIn(String),
}

fn node_ports(service: &Value) -> HashSet<i64> {
    service.list("/spec/ports").iter().filter_map(|port| port["nodePort"].as_i64()).collect()
}

fn effects(Object { id, value, .. }: &Object, live: &Live) -> Vec<Effect> {
    let text = |pointer| value.text(pointer).to_owned();
    let mut effects = match id.group_kind() {
        kinds::CRD => vec![Effect::DefinesKind(text("/spec/group"), text("/spec/names/kind"))],
        kinds::API_SERVICE => vec![Effect::ServesGroup(text("/spec/group"))],
        ("", "ResourceQuota") => vec![Effect::ChangesQuota(id.clone())],
        (ADMISSION, _) => value
            .list("/webhooks")
            .iter()
            .map(|hook| Effect::ChangesWebhook(hook.text("/name").into()))
            .collect(),
        kinds::SERVICE => {
            let freed = &node_ports(&live.value().unwrap_or_default()) - &node_ports(value);
            freed
                .into_iter()
                .map(Effect::FreesNodePort)
                .chain([Effect::ChangesServersIn(id.namespace.clone())])
                .collect()
        }
        _ if references::pod_spec(value).is_some() => vec![Effect::ChangesServersIn(id.namespace.clone())],
        _ => Vec::new(),
    };
    if matches!(live, Live::Missing | Live::Unserved(_)) || id.group_kind() == kinds::PRIORITY_CLASS {
        effects.push(Effect::Creates(id.clone()));
    }
    effects
}

impl PendingWrites {
    pub fn of(objects: &[Outcome]) -> Self {
        let writes = objects.iter().filter(|outcome| outcome.is_pending_write());
        let sources =
            writes.map(|outcome| (outcome.object.id.clone(), ownership::source_digest(&outcome.object)));
        Self { sources: sources.collect(), ..Self::effects_of(objects) }
    }

    /// The effects without the sources, which is enough for the dry runs of the same step.
    pub fn effects_of(objects: &[Outcome]) -> Self {
        let writes = objects.iter().filter(|outcome| outcome.is_pending_write());
        Self {
            effects: writes.flat_map(|outcome| effects(&outcome.object, outcome.live())).collect(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.sources.contains_key(id)
    }

    pub fn extend(&mut self, later: Self) {
        self.sources.extend(later.sources);
        self.effects.extend(later.effects);
    }

    /// Gives a change that writes nothing, if an earlier step of the preview would have written this object.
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
        self.effects.contains(&Effect::Creates(kinds::namespace_id(name)))
    }

    /// Whether a CRD for the object's kind is new or changed.
    pub fn has_kind(&self, id: &ObjectId) -> bool {
        self.effects.contains(&Effect::DefinesKind(id.group.clone(), id.kind.clone()))
    }

    pub fn has_api_service(&self, group: &str) -> bool {
        self.effects.contains(&Effect::ServesGroup(group.into()))
    }

    /// Whether the object that admission missed for `user` is one that a real run would have created.
    fn creates(&self, kind: &str, name: &str, user: &Object) -> bool {
        // For a role that a binding names, the server gives the binding's own kind.
        let is_of_kind =
            |id: &ObjectId| type_name::can_mean(kind, id) || id.group == RBAC && kind.ends_with(RBAC);
        let needs = references::of(&user.value, &user.id.namespace);
        match needs.iter().find(|id| id.name == name && is_of_kind(id)) {
            Some(needed) => self.effects.contains(&Effect::Creates(needed.clone())),
            // A webhook may look for anything.
            None => self.effects.iter().any(|effect| matches!(effect, Effect::Creates(id) if id.name == name && type_name::can_mean(kind, id))),
        }
    }

    /// Whether a real run would have got `object` past this error.
    pub fn would_resolve(&self, object: &Object, error: &ApiError) -> bool {
        let has = |effect: Effect| self.effects.contains(&effect);
        match &error.detail {
            Some(Detail::NodePortTaken(port)) => has(Effect::FreesNodePort(*port)),
            _ if !matches!(error.cause, Cause::Forbidden | Cause::NotFound | Cause::Unavailable) => false,
            Some(Detail::QuotaExceeded { quota, .. }) => {
                has(Effect::ChangesQuota(ObjectId::new("", "ResourceQuota", &object.id.namespace, quota)))
            }
            Some(Detail::MissingObject { kind, name }) => self.creates(kind, name, object),
            Some(Detail::WebhookFailed { webhook, namespace }) => {
                webhook.clone().map(Effect::ChangesWebhook).is_some_and(has)
                    || namespace.clone().map(Effect::ChangesServersIn).is_some_and(has)
            }
            _ => false,
        }
    }
}
