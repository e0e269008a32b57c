//! From a step's documents to its objects, with the mistakes that can be found before any write.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::charts::{self, Charts};
use super::origin::Origins;
use super::source::{self, Document};
use crate::context::RunContext;
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::{Object, ObjectId, SourceId, SourceObject, mode_label};
use crate::model::error::MultiError;
use crate::model::mode::MODE_LABEL;
use crate::model::options::{self, ImageOverride};
use crate::model::step::Step;
use crate::plan::helm;
use crate::plan::summary::RenderSummary;
use crate::steps::manifests::Variables;

#[derive(Default)]
pub struct Rendered {
    /// The objects that `-l` selects.
    pub objects: Vec<SourceObject>,
    pub unselected: Vec<SourceObject>,
    pub charts: Charts,
    /// `None` stands for a step that did not need to be rendered.
    pub summary: Option<Arc<RenderSummary>>,
}

pub fn render(run: &RunContext, step: &Step) -> Result<Rendered> {
    run.events.progress(step.name(), Some("rendering"));
    let mut may_be_short = false;
    let documents =
        Charts::render(run, step, |charts| source::documents(run, step, charts, &mut may_be_short));
    run.events.progress(step.name(), None);
    let (documents, charts) = documents?;
    let mut matched_images = HashSet::new();
    let objects = route(run, step, edit(run, step, documents, &mut matched_images)?)?;
    let summary = Some(
        RenderSummary { may_be_short, ..RenderSummary::of(&objects, run.options, matched_images) }.into(),
    );
    let (objects, unselected): (Vec<_>, _) =
        objects.into_iter().partition(|object| run.options.selects(&object.value));
    for warning in objects.iter().filter_map(lint_warning) {
        run.events.warn(format!("{}: {warning}", step.name()));
    }
    charts::warn_of_missed_namespace(run, step, &objects);
    Ok(Rendered { objects, unselected, charts, summary })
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
        let matched = set_image(&mut document.value, &run.options.images);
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
    let is_unfinished =
        run.command.is_lint() && !(step.commands.is_empty() && Variables::of(step).unset.is_empty());
    let origins = LazyCell::new(|| Origins::of(run, step));
    let (mut objects, mut errors, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
    for Document { text, value, origin } in documents {
        let id = SourceId::of(&value);
        let first = origin.clone().and_then(|origin| seen.insert(id.clone(), origin));
        let error = match (Object::mode_of(&value), first, lint_error(&value)) {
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

/// Gives the names that matched.
pub fn set_image<'a>(value: &mut Value, overrides: &'a [ImageOverride]) -> Vec<&'a str> {
    let mut matched = Vec::new();
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        let is_container_list = ["containers", "initContainers"].contains(&key.as_str());
        for container in field.as_array_mut().into_iter().flatten() {
            if is_container_list
                && let Some(Value::String(image)) = container.get_mut("image")
                && let Some(last) = overrides.iter().rfind(|wanted| wanted.name == options::name(image))
            {
                image.clone_from(&last.reference);
                matched.push(last.name.as_str());
            }
        }
        matched.extend(set_image(field, overrides));
    }
    for item in value.as_array_mut().into_iter().flatten() {
        matched.extend(set_image(item, overrides));
    }
    matched
}

const SOPS_VALUE: &str = "ENC[AES256_GCM,data:";

/// Other kinds may carry ciphertext on purpose, for an operator to decrypt.
pub fn lint_error(object: &Value) -> Option<String> {
    let has_ciphertext = |text: &str| {
        let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).unwrap_or_default();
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

pub fn lint_warning(SourceObject { id, value, .. }: &SourceObject) -> Option<String> {
    let is_misplaced =
        json::get(value, &["metadata", "annotations", MODE_LABEL]).is_some() && mode_label(value).is_none();
    is_misplaced.then(|| format!("{id} has {MODE_LABEL} as an annotation, which is ignored; make it a label"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn a_name_matches_whatever_its_tag_or_digest_and_nothing_longer() {
        let pod = |images: [&str; 4]| {
            let [first, rest @ ..] = images.map(|image| format!("{{image: '{image}'}}"));
            yaml(&format!(
                "spec: {{tasks: [{{initContainers: [{first}], containers: [{}]}}]}}",
                rest.join(", ")
            ))
        };
        let mut object =
            pod(["host:5000/app", "host:5000/app:1@sha256:ab", "host:5000/app-x:1", "host:5000/x/app"]);
        set_image(
            &mut object,
            &["host:5000/app=old".parse().unwrap(), "host:5000/app=new:2".parse().unwrap()],
        );
        assert_eq!(object, pod(["new:2", "new:2", "host:5000/app-x:1", "host:5000/x/app"]));
    }
}
