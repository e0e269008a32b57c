//! Before inventories had a record of hooks, each pending hook had a ConfigMap. One that is left makes its step
//! unfinished, and goes once the hooks have passed.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{annotations, due};
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::error::Cause;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, SourceId};
use crate::k8s::params::DeleteParams;
use crate::steps::step::Step;
use crate::sys::pool;

const LABEL: &str = "yconverge/pending-hook";

pub struct Marker {
    id: ObjectId,
    /// The name of the release whose first install the hook belongs to, if it does.
    pub install_of: Option<String>,
    /// The position of its hook among the step's objects, if that is still there.
    pub hook: Option<usize>,
}

/// The markers of a step that has these objects and charts. A user who may not list ConfigMaps has stored none.
pub fn find(client: &Client, step: &Step, objects: &[&Value], charts: &[&str]) -> Result<Vec<Marker>> {
    let ids: Vec<_> =
        objects.iter().map(|it| kinds::guess_id(&SourceId::of(it), client.namespace())).collect();
    let mut namespaces: BTreeSet<_> = ids.iter().map(|id| id.namespace.as_str()).collect();
    namespaces.remove("");
    namespaces.extend(step.inventory_namespace().or(namespaces.is_empty().then(|| client.namespace())));
    let list = |namespace| match client.list(
        &kinds::resource(kinds::CONFIG_MAP),
        namespace,
        &[("labelSelector", LABEL)],
    ) {
        Err(error) if error.cause == Cause::Forbidden => Ok(Vec::new()),
        listed => listed.context("cannot tell which hooks are pending"),
    };
    let own = |stored: &Value| {
        let (title, release) = (stored.text("/data/hook"), stored.text("/data/release"));
        let hook = ids.iter().position(|id| title.starts_with(&format!("{} (", id.located())));
        let listed =
            step.inventory.as_ref().and_then(|inventory| release.strip_prefix(&format!("{inventory}: ")));
        let is_of_rest = release == name_of_objects(objects, &ids);
        let name = if is_of_rest { "" } else { listed.unwrap_or(release) };
        let install_of = (stored.text("/data/install") == "true").then(|| name.into());
        let is_own = hook.is_some() || listed.is_some() || is_of_rest || charts.contains(&release);
        is_own.then(|| Marker { id: ObjectId::of(stored), install_of, hook })
    };
    let lists = pool::REQUESTS.map(namespaces, list).into_iter().collect::<Result<Vec<_>>>()?;
    Ok(lists.iter().flatten().filter_map(own).collect())
}

/// What a marker calls a step that has no inventory.
fn name_of_objects(objects: &[&Value], ids: &[ObjectId]) -> String {
    let (hooks, others): (Vec<_>, Vec<_>) =
        ids.iter().zip(objects).partition(|(_, it)| annotations::is_hook(it));
    let mut named: BTreeSet<_> =
        others.into_iter().map(|(id, _)| id).filter(|id| due::can_name_a_step(id)).collect();
    if named.is_empty() {
        named.extend(hooks.into_iter().map(|(id, _)| id));
    }
    format!(
        "objects {:.16}",
        hex::encode(Sha256::digest(named.into_iter().map(ObjectId::located).collect::<String>()))
    )
}

pub fn delete(writes: WriteClient, markers: &[Marker]) -> Result<()> {
    markers.iter().try_for_each(|Marker { id, .. }| {
        let delete = || writes.delete((id, &kinds::resource(kinds::CONFIG_MAP)), &DeleteParams::default());
        match writes.client.backoff().retry(delete) {
            Err(error) if error.cause != Cause::NotFound => {
                Err(error).context(format!("cannot delete {}, so the hooks stay due", id.located()))
            }
            _ => Ok(()),
        }
    })
}
