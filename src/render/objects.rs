//! From a step's documents to its objects, with the mistakes that can be found before any write.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::origin::Origins;
use super::source::{self, Document};
use super::{charts, images, lint};
use crate::context::RunContext;
use crate::k8s::object::{Object, ObjectId, SourceId, SourceObject};
use crate::k8s::{discovery, kinds};
use crate::model::error::MultiError;
use crate::model::helm::HelmFacts;
use crate::model::step::Step;
use crate::plan::helm;
use crate::plan::summary::RenderSummary;

#[derive(Default)]
pub struct Rendered {
    /// The objects that `-l` selects.
    pub objects: Vec<SourceObject>,
    pub unselected: Vec<SourceObject>,
    /// What its charts were told.
    pub helm: HelmFacts,
    /// `None` stands for a step that did not need to be rendered.
    pub summary: Option<Arc<RenderSummary>>,
}

pub fn render(run: &RunContext, step: &Step) -> Result<Rendered> {
    run.events.progress(step.name(), Some("rendering"));
    let documents = with_facts(run, step);
    run.events.progress(step.name(), None);
    let (documents, helm) = documents?;
    let mut matched_images = HashSet::new();
    let objects = route(run, step, edit(run, step, documents, &mut matched_images)?)?;
    let summary = Some(RenderSummary::of(&objects, run.options, matched_images).into());
    let (objects, unselected): (Vec<_>, _) =
        objects.into_iter().partition(|object| run.options.selects(&object.value));
    for warning in objects.iter().filter_map(lint::warning) {
        run.events.warn(format!("{}: {warning}", step.name()));
    }
    charts::warn_of_missed_namespace(run, step, &objects, &helm);
    Ok(Rendered { objects, unselected, helm, summary })
}

fn with_facts(run: &RunContext, step: &Step) -> Result<(Vec<Document>, HelmFacts)> {
    let facts = charts::facts(run, step)?;
    let documents = source::documents(run, step, &facts)?;
    // Helm installs a chart's CRDs before it renders the rest, so the first run equals the second.
    let mut with_own = facts.clone();
    if !facts.apis.is_empty() {
        let defined = documents.iter().flat_map(|document| discovery::defined_by(&document.value));
        with_own.apis.extend(defined.flat_map(|resource| resource.api_names()));
    }
    Ok((if with_own == facts { documents } else { source::documents(run, step, &with_own)? }, facts))
}

/// A document that nothing changes keeps its bytes.
fn edit(
    run: &RunContext,
    step: &Step,
    mut documents: Vec<Document>,
    matched_images: &mut HashSet<String>,
) -> Result<Vec<Document>> {
    documents.retain(|Document { value, .. }| {
        let Some(hooks) = helm::unwanted_hooks(value) else { return true };
        run.events.note(format!(
            "{}: {} is left out, as it is a Helm hook for {hooks}",
            step.name(),
            ObjectId::of(value).kubectl_name()
        ));
        false
    });
    let may_have_images = |document: &&mut Document| {
        !run.options.images.is_empty() && ObjectId::of(&document.value).group_kind() != kinds::CRD
    };
    for document in documents.iter_mut().filter(may_have_images) {
        let matched = images::set(&mut document.value, &run.options.images);
        if !matched.is_empty() {
            *document = Document::of(document.value.take(), document.origin.take());
            matched_images.extend(matched.into_iter().map(String::from));
        }
    }
    if let Some(edit_objects) = &run.options.edit_objects {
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
        run.events.secrets.learn(&document.value);
    }
    Ok(documents)
}

fn route(run: &RunContext, step: &Step, documents: Vec<Document>) -> Result<Vec<SourceObject>> {
    let is_unfinished = run.command.is_lint() && !step.commands.is_empty();
    let origins = LazyCell::new(|| Origins::of(run, step));
    let (mut objects, mut errors, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
    for Document { text, value, origin } in documents {
        let id = SourceId::of(&value);
        let first = origin.clone().and_then(|origin| seen.insert(id.clone(), origin));
        let error = match (Object::mode_of(&value), first, lint::refusal(&value)) {
            (Err(_), ..) if is_unfinished => continue,
            (Err(error), ..) => error.to_string(),
            (_, Some(first), _) => format!("it is given twice, first at {first}"),
            (_, _, Some(refusal)) if !is_unfinished && run.options.selects(&value) => refusal,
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
