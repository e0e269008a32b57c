//! The inventories of other plans.

use std::collections::HashMap;

use crate::model::command::Command;
use crate::model::error::ApiResult;
use crate::model::inventory::{self, InventoryEntry, InventoryName};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::step::Step;
use crate::run::cluster::client::Client;

#[derive(Default)]
pub struct OtherInventories(HashMap<ObjectId, Vec<(InventoryEntry, InventoryName)>>);

impl OtherInventories {
    /// All that the user may list, whatever their format version. A teardown's dependencies count as others.
    pub fn load(client: &Client, command: Command, own: &InventoryName, plan: &[Step]) -> ApiResult<Self> {
        let mut others = Self::default();
        let config_maps = kinds::resource(kinds::CONFIG_MAP);
        for config_map in
            client.list_visible(&config_maps, &own.namespace, &[("labelSelector", inventory::LABEL)])?
        {
            let name =
                InventoryName { namespace: config_map.namespace().into(), name: config_map.name().into() };
            if plan
                .iter()
                .filter(|step| step.is_target || !command.is_delete())
                .all(|step| step.inventory.as_ref() != Some(&name))
            {
                for (id, entry) in inventory::entries(&config_map).unwrap_or_default() {
                    others.0.entry(id).or_default().push((entry, name.clone()));
                }
            }
        }
        Ok(others)
    }

    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.0.keys()
    }

    /// The inventory that lists this live object, or whose run is about to write it.
    pub fn listing(&self, id: &ObjectId, uid: &str) -> Option<&InventoryName> {
        let mut entries = self.0.get(id)?.iter();
        entries
            .find(|(entry, _)| entry.intent.is_some() || entry.uid.as_deref() == Some(uid))
            .map(|(_, name)| name)
    }
}
