//! A step's documents, from its kustomization or its manifests and through its `render` commands.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{cache, kustomize};
use crate::check::definition::ACTION_TIMEOUT;
use crate::command::Removal;
use crate::helm::charts::Charts;
use crate::k8s::object::SourceId;
use crate::render::renderer::Renderer;
use crate::shell::Environment;
use crate::steps::manifests::{self, COMMAND_MAY_HAVE_FAILED, Manifest};
use crate::steps::sources::Sources;
use crate::steps::step::{Declared, Step};
use crate::steps::variables::Variables;
use crate::sys::files::{self, MAX_SOURCE_BYTES};
use crate::text::{indented, shown};
use crate::yaml;

const STDERR_LINES_SHOWN: usize = 15;

pub struct Document {
    /// What kubectl gets.
    pub text: String,
    pub value: Value,
    /// `FILE:LINE`, or a chart's template. kustomize does not tell.
    pub origin: Option<String>,
}

impl Document {
    pub fn of(value: Value, origin: Option<String>) -> Self {
        Self { text: yaml::as_document(&value), value, origin }
    }
}

impl AsRef<Value> for Document {
    fn as_ref(&self) -> &Value {
        &self.value
    }
}

/// Gives the documents of a step. `may_be_truncated` is set if a command leaves a process running that could have
/// printed more.
pub fn documents(
    renderer: &Renderer,
    step: &Step,
    charts: &mut Charts,
    may_be_truncated: &mut bool,
) -> Result<Vec<Document>> {
    // An action may have written files since the run began.
    files::learn_names(&step.inputs, &renderer.cluster.events.secrets);
    let variables = Variables::of(step);
    for message in &variables.faults {
        renderer.cluster.events.note(format!("{message}, and an apply would refuse that"));
    }
    let mut documents =
        if step.has_kustomization { run_kustomize(renderer, step, charts)? } else { Vec::new() };
    let mut manifests = manifests::read_all(&step.manifests)?;
    manifests.iter().try_for_each(|manifest| refuse_truncated(renderer, manifest))?;
    // A command gets a manifest as it is written, unless that has a variable to fill in.
    let must_parse = |manifest: &mut Manifest| step.commands.is_empty() || variables.are_in(&manifest.text);
    documents.extend(parse(&manifests.extract_if(.., must_parse).collect::<Vec<_>>())?);
    for document in &mut documents {
        let place = || {
            format!("{}: {}", document.origin.clone().unwrap_or(step.name()), SourceId::of(&document.value))
        };
        if let Some(filled) = variables.fill(&document.value).with_context(place)? {
            *document = Document::of(filled, document.origin.take());
        }
    }
    if !step.commands.is_empty() {
        return render_through_commands(renderer, step, documents, &manifests, may_be_truncated);
    }
    if documents.is_empty()
        && !renderer.cluster.options.files.is_empty()
        && !renderer.cluster.options.force_inventory
    {
        bail!("-f gave no objects");
    }
    Ok(documents)
}

/// Pipes the sources through the `render` commands. Until the commands have run, a manifest may be a template that
/// does not parse.
fn render_through_commands(
    renderer: &Renderer,
    step: &Step,
    mut documents: Vec<Document>,
    manifests: &[Manifest],
    may_be_truncated: &mut bool,
) -> Result<Vec<Document>> {
    if renderer.is_offline {
        renderer.cluster.events.note(format!(
            "{} is listed without what its `render` command makes, as --dry-run=client runs no command",
            step.name()
        ));
        documents.extend(manifests.chunks(1).flat_map(parse).flatten());
        return Ok(documents);
    }
    let mut texts = Vec::new();
    for document in &documents {
        renderer.cluster.events.secrets.learn(&document.value);
        texts.push(document.text.as_str());
    }
    for manifest in manifests {
        manifest.learn_secrets(&renderer.cluster.events.secrets);
        texts.push(&manifest.text);
    }
    let mut stream = Manifest { name: String::new(), text: texts.join("---\n"), if_empty: None };
    for (at, declared) in step.commands.iter().enumerate() {
        let needs_output = !stream.text.trim().is_empty() || at + 1 == step.commands.len();
        stream = run_command(renderer, declared, stream.text, may_be_truncated)?;
        // A filter that gets nothing prints nothing, and a later command may still make the objects.
        if needs_output {
            refuse_truncated(renderer, &stream)?;
        }
    }
    parse(&[stream])
}

/// A source that came out short must not pass for one whose objects were removed.
fn refuse_truncated(renderer: &Renderer, manifest: &Manifest) -> Result<()> {
    if let Some(fault) = manifest.if_empty
        && !renderer.cluster.options.force_inventory
        && manifest.objects().is_ok_and(|objects| objects.is_empty())
    {
        bail!("{} {fault}; to go on without it, pass --force-inventory", manifest.name);
    }
    Ok(())
}

fn parse(manifests: &[Manifest]) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for manifest in manifests {
        for (origin, value) in manifest.objects()? {
            documents.push(Document::of(value, Some(origin)));
        }
    }
    Ok(documents)
}

fn run_kustomize(renderer: &Renderer, step: &Step, charts: &mut Charts) -> Result<Vec<Document>> {
    let mut sources = Sources::find(&step.dir)?;
    sources.refuse_missing()?;
    let output =
        cache::reuse_or(renderer, step, &sources, || kustomize::build(renderer, step, &sources, charts))?;
    for warning in output.warnings {
        renderer.cluster.events.warn(format!("{}: {warning}", step.name()));
    }
    let document = |(text, mut value)| match charts.adopt(&mut value) {
        Some(template) => Document::of(value, Some(template)),
        None => Document { text, value, origin: None },
    };
    Ok(output.documents.into_iter().map(document).collect())
}

fn run_command(
    renderer: &Renderer,
    declared: &Declared<String>,
    stdin: String,
    may_be_truncated: &mut bool,
) -> Result<Manifest> {
    let Declared { item: command, file, placement } = declared;
    let environment = Environment::new(renderer.cluster, None, placement)?;
    let process = environment.script(command, ACTION_TIMEOUT);
    let finished =
        process.dir(file.parent().unwrap_or(file)).filter(stdin, MAX_SOURCE_BYTES, &renderer.cluster.cancel);
    let (finished, is_open) = finished.with_context(|| format!("the `render` command of {}", shown(file)))?;
    *may_be_truncated |= is_open;
    if is_open && renderer.removal == Removal::Prune {
        renderer.cluster.events.warn(format!(
            "nothing is pruned, as the `render` command of {} left a process running that could print more \
             objects; redirect its stdout, or wait for it",
            shown(file)
        ));
    }
    let output = Manifest::decode(&format!("the output of `render` in {}", shown(file)), &finished.stdout)?;
    // Its stderr, or an error about its output, may quote a Secret that it has made.
    output.learn_secrets(&renderer.cluster.events.secrets);
    let said: Vec<_> = finished.stderr.lines().collect();
    let said = said[said.len().saturating_sub(STDERR_LINES_SHOWN)..].join("\n");
    if !finished.status.is_success() {
        let said = if said.is_empty() { String::new() } else { format!(":\n{}", indented(&said)) };
        bail!("the `render` command of {} failed ({}){said}", shown(file), finished.status);
    }
    if !said.is_empty() {
        renderer.cluster.events.note(said);
    }
    Ok(Manifest { if_empty: Some(COMMAND_MAY_HAVE_FAILED), ..output })
}
