//! A step's documents, from its kustomization or its manifests and through its `render` commands.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{cache, kustomize};
use crate::discover::kustomize::sources::Sources;
use crate::discover::manifests::{self, Manifest};
use crate::model::check::ACTION_TIMEOUT;
use crate::model::format::text::{indented, shown};
use crate::model::format::yaml;
use crate::model::helm::HelmFacts;
use crate::model::options::Intent;
use crate::model::step::{DeclaredRender, Step};
use crate::run::context::RunContext;
use crate::run::shell::Environment;

const STDERR_LINES_SHOWN: usize = 15;

pub struct Document {
    /// What kubectl gets.
    pub text: String,
    pub value: Value,
    /// `FILE:LINE`. kustomize does not tell.
    pub origin: Option<String>,
}

impl Document {
    pub fn of(value: Value, origin: Option<String>) -> Self {
        Self { text: yaml::as_document(&value), value, origin }
    }
}

pub fn documents(run: &RunContext, step: &Step, helm: &HelmFacts) -> Result<Vec<Document>> {
    let rendered = if step.has_kustomization { run_kustomize(run, step, helm)? } else { Vec::new() };
    let mut manifests = manifests::read_all(&step.manifests)?;
    if step.commands.is_empty() {
        let documents: Vec<_> = rendered.into_iter().chain(parse(&manifests)?).collect();
        // The command before the pipe may have failed.
        if documents.is_empty() && !run.options.files.is_empty() && !run.options.force_inventory {
            bail!("-f gave no objects");
        }
        return Ok(documents);
    }
    // Until its command has run, a manifest may be a template.
    let own: Vec<_> = rendered.into_iter().chain(parse(&manifests).unwrap_or_default()).collect();
    for document in &own {
        run.events.secrets.learn(&document.value);
    }
    if run.options.intent == Intent::ClientDryRun {
        run.events.note(format!(
            "{} is listed without what its `render` command makes, as a lint runs no command",
            step.name()
        ));
        return Ok(own);
    }
    let rendered = own.iter().filter(|document| document.origin.is_none()).map(|document| &document.text);
    let texts = rendered.chain(manifests.iter().map(|file| &file.text));
    let mut text = texts
        .map(|text| format!("{}\n", text.strip_suffix('\n').unwrap_or(text)))
        .collect::<Vec<_>>()
        .join("---\n");
    for declared in &step.commands {
        let output = run_command(run, declared, &text)?;
        text.clone_from(&output.text);
        manifests = vec![output];
    }
    parse(&manifests)
}

fn parse(manifests: &[Manifest]) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for manifest in manifests {
        documents
            .extend(manifest.objects()?.into_iter().map(|(origin, value)| Document::of(value, Some(origin))));
    }
    Ok(documents)
}

fn run_kustomize(run: &RunContext, step: &Step, helm: &HelmFacts) -> Result<Vec<Document>> {
    let mut sources = Sources::find(&step.dir)?;
    sources.refuse_missing()?;
    let output = cache::reuse_or(run, step, &sources, || kustomize::build(run, step, &sources, helm))?;
    for warning in output.warnings {
        run.events.warn(format!("{}: {warning}", step.name()));
    }
    Ok(output.documents.into_iter().map(|(text, value)| Document { text, value, origin: None }).collect())
}

fn run_command(run: &RunContext, declared: &DeclaredRender, stdin: &str) -> Result<Manifest> {
    let DeclaredRender { command, file, placement } = declared;
    let environment = Environment::new(run, None, placement)?;
    let process = environment.command(run, command, ACTION_TIMEOUT);
    let finished = process.dir(file.parent().unwrap_or(file)).capture(stdin, &run.cancel)?;
    let output =
        Manifest::decode(&format!("the output of `render` in {}", shown(file)), finished.stdout.as_bytes());
    let output = output.with_context(|| shown(file))?;
    // Its stderr, or an error about its output, may quote a Secret that it has made.
    for document in yaml::documents(&output.text) {
        for (_, object) in
            (Manifest { name: String::new(), text: document.into() }).objects().unwrap_or_default()
        {
            run.events.secrets.learn(&object);
        }
    }
    let said: Vec<_> = finished.stderr.lines().collect();
    let said = said[said.len().saturating_sub(STDERR_LINES_SHOWN)..].join("\n");
    if !finished.status.is_success() {
        let said = if said.is_empty() { String::new() } else { format!(":\n{}", indented(&said)) };
        bail!("the `render` command of {} failed ({}){said}", shown(file), finished.status);
    }
    if !said.is_empty() {
        run.events.note(said);
    }
    Ok(output)
}
