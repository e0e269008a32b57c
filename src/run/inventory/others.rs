//! The inventories that are not part of the plan.

use std::collections::BTreeSet;

use crate::model::error::{ApiResult, Cause};
use crate::model::inventory::{self, InventoryName, OtherInventories};
use crate::model::k8s::kinds;
use crate::run::cluster::client::Client;

/// All that the user may list besides `own`: those of every namespace, or else those beside `own`.
pub fn load(client: &Client, own: &[&InventoryName]) -> ApiResult<OtherInventories> {
    let list = |namespace| {
        let query = [("labelSelector", inventory::LABEL)];
        match client.list(&kinds::resource(kinds::CONFIG_MAP), namespace, &query) {
            Err(error) if error.cause == Cause::Forbidden => Ok(None),
            listed => listed.map(Some),
        }
    };
    let mut namespaces: BTreeSet<_> = own.iter().map(|name| name.namespace.as_str()).collect();
    namespaces.extend(own.is_empty().then(|| client.namespace()));
    let lists = match list("")? {
        Some(all) => vec![Some(all)],
        None => namespaces.into_iter().map(list).collect::<ApiResult<_>>()?,
    };
    Ok(OtherInventories::among(lists.iter().flatten().flatten(), own))
}
