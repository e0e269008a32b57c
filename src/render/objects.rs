//! From a step's documents to its objects, with the mistakes that can be found before any write.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::origin::Origins;
use super::source::{self, Document};
use super::summary::{self, RenderSummary};
use super::{images, typos};
use crate::drift::normalize;
use crate::error::MultiError;
use crate::helm::charts::Charts;
use crate::hooks::annotations::{self, Order};
use crate::hooks::due;
use crate::inventory::lock::Basis;
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::{Object, ObjectId, SourceId, SourceObject};
use crate::render::renderer::Renderer;
use crate::steps::step::Step;
use crate::steps::variables::{self, Variables};
use crate::yaml::binary;

#[derive(Default)]
pub struct Rendered {
    /// The objects that `-l` selects.
    pub objects: Vec<SourceObject>,
    pub unselected: Vec<SourceObject>,
    pub charts: Charts,
    pub basis: Option<Basis>,
    /// `None` stands for a step that did not need to be rendered.
    pub summary: Option<Arc<RenderSummary>>,
}

/// `charts` has what an earlier render of the step has found out, if this one is to be its twin.
pub fn render(renderer: &Renderer, step: &Step, mut charts: Charts) -> Result<Rendered> {
    renderer.cluster.events.progress(step, "rendering");
    let mut may_be_truncated = false;
    let documents = charts
        .render(renderer, step, |charts| source::documents(renderer, step, charts, &mut may_be_truncated));
    renderer.cluster.events.end_progress(step);
    let mut matched_images = HashSet::new();
    let objects = to_objects(renderer, step, edit(renderer, step, documents?, &mut matched_images)?)?;
    let summary = Some(
        RenderSummary {
            may_be_truncated,
            ..RenderSummary::of(&objects, renderer.cluster.options, matched_images)
        }
        .into(),
    );
    let (objects, unselected): (Vec<_>, _) =
        objects.into_iter().partition(|object| summary::is_selected(object, renderer.cluster.options));
    for warning in objects
        .iter()
        .flat_map(|object| images::missed_fields(&object.value, &renderer.cluster.options.images))
    {
        renderer.cluster.events.warn(format!("{}: {warning}", step.name()));
    }
    Ok(Rendered { objects, unselected, charts, basis: None, summary })
}

/// A document that nothing changes keeps its bytes.
fn edit(
    renderer: &Renderer,
    step: &Step,
    mut documents: Vec<Document>,
    matched_images: &mut HashSet<String>,
) -> Result<Vec<Document>> {
    name_hooks(step, &mut documents);
    documents.retain(|Document { value, .. }| {
        // A mistyped event must not pass for one that is never run.
        let Some(events) = Order::of(value).left_out.filter(|_| typos::find(value).is_none()) else {
            return true;
        };
        if renderer.removal.is_delete() {
            return annotations::is_hook(value);
        }
        let (step, mut id) = (step.name(), ObjectId::of(value));
        if id.name.is_empty() {
            id.name = value.text("/metadata/generateName").into();
        }
        renderer
            .cluster
            .events
            .note(format!("{step}: {} is left out, as its hook annotation is {events}", id.kubectl_name()));
        // The summary keeps a skipped object from a prune.
        annotations::is_skipped(value) && !value.name().is_empty()
    });
    let may_have_images = |document: &&mut Document| {
        !renderer.cluster.options.images.is_empty() && images::may_have_images(&document.value)
    };
    for document in documents.iter_mut().filter(may_have_images) {
        let matched = images::set(&mut document.value, &renderer.cluster.options.images);
        if !matched.is_empty() {
            *document = Document::of(document.value.take(), document.origin.take());
            matched_images.extend(matched.into_iter().map(String::from));
        }
    }
    if let Some(edit_objects) = &renderer.cluster.options.edit_objects {
        let mut values = documents.iter().map(|document| document.value.clone()).collect();
        edit_objects(&step.dir, &mut values).map_err(|error| anyhow!("{}: {error}", step.name()))?;
        let mut unedited: HashMap<_, _> =
            documents.into_iter().map(|document| (document.value.clone(), document)).collect();
        documents = values
            .into_iter()
            .map(|value| unedited.remove(&value).unwrap_or_else(|| Document::of(value, None)))
            .collect();
    }
    for document in &documents {
        renderer.cluster.events.secrets.learn(&document.value);
    }
    Ok(documents)
}

/// Gives each hook with a `generateName` a name that is the same in every run, so that one run can find and
/// replace the hook of another.
fn name_hooks(step: &Step, documents: &mut [Document]) {
    let prefix = |document: &Document| document.value.text("/metadata/generateName").to_owned();
    let is_unnamed = |it: &Document| {
        it.value.name().is_empty() && !prefix(it).is_empty() && annotations::is_hook(&it.value)
    };
    if !documents.iter().any(is_unnamed) {
        return;
    }
    let (key, mut seen) = (step_key(step, documents.iter().map(|it| &it.value)), HashMap::new());
    for document in documents.iter_mut().filter(|document| is_unnamed(document)) {
        let prefix = prefix(document);
        let number = seen.entry(prefix.clone()).and_modify(|number| *number += 1).or_insert(0);
        // The API server shortens the prefix in the same way.
        let name = format!("{prefix:.58}{:.5}", hex::encode(Sha256::digest(format!("{key} {number}"))));
        json::set(&mut document.value, &["metadata", "name"], name.into());
        *document = Document::of(document.value.take(), document.origin.take());
    }
}

/// Tells a step from others in the cluster, wherever it is checked out: by its inventory, or else by one of its
/// objects, or else by the name of its directory.
fn step_key<'a>(step: &Step, objects: impl Iterator<Item = &'a Value>) -> String {
    let ids = objects
        .filter(|object| !annotations::is_hook(object) && Order::of(object).left_out.is_none())
        .map(ObjectId::of);
    let lasting = ids.filter(due::can_name_a_step);
    let inventory = step.inventory.as_ref().map(|inventory| format!("inventory {inventory}"));
    inventory
        .or_else(|| lasting.min().map(|id| id.located()))
        .unwrap_or_else(|| step.dir.file_name().unwrap_or_default().display().to_string())
}

fn to_objects(renderer: &Renderer, step: &Step, documents: Vec<Document>) -> Result<Vec<SourceObject>> {
    let is_unfinished =
        renderer.is_offline && !(step.commands.is_empty() && Variables::of(step).faults.is_empty());
    let origins = LazyCell::new(|| Origins::of(renderer.cluster, step));
    let (mut objects, mut errors, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
    for Document { text, value, origin } in documents {
        let id = SourceId::of(&value);
        let first = origin.clone().and_then(|origin| seen.insert(id.clone(), origin));
        let placeholder = || placeholder_error(step, &value).filter(|_| !renderer.removal.is_delete());
        let lint = order_error(&value)
            .or_else(|| typos::find(&value))
            .or_else(|| lint_error(&value))
            .or_else(placeholder);
        let error = match (Object::mode_of(&value), first, lint) {
            (Err(_), ..) if is_unfinished => continue,
            (Err(error), ..) => error.to_string(),
            (_, Some(first), _) => format!("it is given twice, first at {first}"),
            (_, _, Some(refusal)) if !is_unfinished && renderer.cluster.options.selects(&value) => refusal,
            (Ok(mode), ..) => {
                objects.push(Object { id, mode, text, value, origin });
                continue;
            }
        };
        errors.push(anyhow!(
            "{}: {id}: {error}",
            origin.as_deref().unwrap_or_else(|| origins.source_of(&value))
        ));
    }
    MultiError::result(errors).map(|()| objects)
}

fn order_error(object: &Value) -> Option<String> {
    Order::parse(object).err().map(|error| error.to_string())
}

/// A Secret whose value is a placeholder would make that the password.
fn placeholder_error(step: &Step, object: &Value) -> Option<String> {
    let secret =
        (ObjectId::of(object).group_kind() == kinds::SECRET).then(|| normalize::as_stored(object))?;
    secret.entries("/data").find_map(|(key, value)| {
        let text = binary::decode_text(value.text("")).unwrap_or(value.text("").into());
        let name = variables::bare_placeholder(step, &text)?;
        Some(format!(
            "its key {key} is a placeholder that nothing has filled in; list {name} under `variables` in yconverge.yaml"
        ))
    })
}

const SOPS_VALUE: &str = "ENC[AES256_GCM,data:";

/// Finds a Secret that is still encrypted. Other kinds may carry ciphertext on purpose, for an operator to decrypt.
pub fn lint_error(object: &Value) -> Option<String> {
    let has_ciphertext = |text: &str| {
        let decoded = binary::decode(text).unwrap_or_default();
        text.contains(SOPS_VALUE) || String::from_utf8_lossy(&decoded).contains(SOPS_VALUE)
    };
    let mut values = object.entries("/stringData").chain(object.entries("/data"));
    let what = if object.kind().starts_with(SOPS_VALUE) {
        "it".into()
    } else if ObjectId::of(object).group_kind() == kinds::SECRET {
        format!("its key {}", values.find(|(_, value)| has_ciphertext(value.text("")))?.0)
    } else {
        return None;
    };
    Some(format!(
        "{what} is still encrypted with SOPS; decrypt it with a command under `render` in yconverge.yaml"
    ))
}
