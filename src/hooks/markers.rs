//! Reads and writes the markers of pending hooks.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::marker::{LABEL, Marker};
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::error::{ApiResult, Cause};
use crate::k8s::kinds;
use crate::k8s::params::{DeleteParams, WriteParams};
use crate::sys::pool;

/// A user who may not list ConfigMaps has none, and is warned when one cannot be stored.
pub fn list(client: &Client, namespaces: BTreeSet<&str>) -> Result<Vec<Marker>> {
    let list =
        |namespace| client.list(&kinds::resource(kinds::CONFIG_MAP), namespace, &[("labelSelector", LABEL)]);
    let mut markers = Vec::new();
    for listed in pool::REQUESTS.map(namespaces, list) {
        if !listed.as_ref().is_err_and(|error| error.cause == Cause::Forbidden) {
            markers.extend(
                listed.context("cannot tell which hooks are pending")?.iter().map(Marker::from_config_map),
            );
        }
    }
    Ok(markers)
}

pub fn create(writes: WriteClient, marker: &Marker) -> ApiResult<()> {
    let address = (&marker.id, &kinds::resource(kinds::CONFIG_MAP));
    match writes.client.backoff().retry(|| writes.create(address, &marker.to_config_map(), &WriteParams::OWN))
    {
        Err(error) if error.cause != Cause::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub fn delete<'a>(writes: WriteClient, markers: impl IntoIterator<Item = &'a Marker>) -> Result<()> {
    let delete = |marker: &Marker| {
        let address = (&marker.id, &kinds::resource(kinds::CONFIG_MAP));
        match writes.client.backoff().retry(|| writes.delete(address, &DeleteParams::default())) {
            Err(error) if error.cause != Cause::NotFound => Err(error).with_context(|| {
                format!("cannot delete {}, so the hook {} stays due", marker.id.located(), marker.hook)
            }),
            _ => Ok(()),
        }
    };
    pool::REQUESTS.map(markers, delete).into_iter().collect()
}
