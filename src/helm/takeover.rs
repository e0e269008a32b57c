//! What Helm has installed, for a chart that takes over its own release.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::output;
use super::releases::Release;
use crate::cluster::client::Client;
use crate::drift::managed_fields;
use crate::error::Cause;
use crate::inventory::format;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, SourceId};
use crate::plan::planned::Planned;
use crate::render::summary::Summaries;
use crate::steps::step::Step;
use crate::text::indented;
use crate::yaml::binary;

/// The manifests with which Helm last wrote those objects that nothing else has applied since. A note names the
/// objects of a release that the step lacks.
pub fn read(
    client: &Client,
    step: &Step,
    summaries: &Summaries,
    releases: &[Release],
    objects: &[Planned],
) -> Result<HashMap<ObjectId, Value>> {
    let mut manifests = HashMap::new();
    for release in releases.iter().filter(|release| !release.is_install) {
        let Some(name) = &release.helm_name else { continue };
        let is_helms = |planned: &&Planned| {
            planned.is_write()
                && planned.live().value().is_some_and(|live| {
                    live.annotation("meta.helm.sh/release-name") == Some(name)
                        && live.annotation("meta.helm.sh/release-namespace") == Some(&release.namespace)
                        && managed_fields::is_unapplied(&live)
                })
        };
        let taken: HashSet<_> = objects.iter().filter(is_helms).map(|planned| &planned.object.id).collect();
        if taken.is_empty() {
            continue;
        }
        let stored = stored_manifest(client, name, &release.namespace)
            .with_context(|| format!("cannot read the Helm release {name}"))?;
        let Some(stored) = stored else {
            client.events.note(format!(
                "{}: the Secrets of the Helm release {name} are gone or may not be listed, so what the release has and the \
                 chart lacks stays", step.name()));
            continue;
        };
        let (wanted, mut lacking) = (client.desired(summaries.iter().flatten()), Vec::new());
        for value in output::parse(&stored)?.into_iter().map(|printed| printed.value) {
            let id = match client.kinds.is_namespaced(value.api_version(), value.kind()) {
                Some(is_namespaced) => SourceId::of(&value).resolve(is_namespaced, &release.namespace),
                None => kinds::guess_id(&SourceId::of(&value), &release.namespace),
            };
            if taken.contains(&id) {
                manifests.insert(id, value);
            } else if !wanted.contains_key(&id) {
                lacking.push(id.located());
            }
        }
        if !lacking.is_empty() {
            let (step, lines) = (step.name(), indented(&lacking.join("\n")));
            client.events.note(format!("{step}: the Helm release {name} also has these objects, which stay until you delete them:\n{lines}"));
        }
    }
    Ok(manifests)
}

/// Reads the manifest of a release. Helm keeps each revision in a Secret, as gzipped JSON, and upgrades from the last
/// one that it has deployed. It is `None` if they are gone, or if the user may not list them.
fn stored_manifest(client: &Client, name: &str, namespace: &str) -> Result<Option<String>> {
    let selector = format!("owner=helm,name={name}");
    let revisions =
        match client.list(&kinds::resource(kinds::SECRET), namespace, &[("labelSelector", &selector)]) {
            Err(error) if error.cause == Cause::Forbidden => Vec::new(),
            listed => listed?,
        };
    let rank = |it: &&Value| {
        (
            it.label("status") == Some("deployed"),
            it.label("version").and_then(|number| number.parse::<u64>().ok()),
        )
    };
    let Some(last) = revisions.iter().max_by_key(rank) else { return Ok(None) };
    let release: Value = serde_json::from_str(&format::unpack(
        &binary::decode_text(last.text("/data/release")).unwrap_or_default(),
    )?)?;
    Ok(Some(release.text("/manifest").into()))
}
