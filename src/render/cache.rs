//! Reuses a render for as long as it is surely right. In doubt, it renders.

use std::env;

use anyhow::Result;

use super::kustomize::Output;
use crate::render::renderer::Renderer;
use crate::steps::input::Inputs;
use crate::steps::sources::Sources;
use crate::steps::step::Step;
use crate::sys::cache::{Key, SealedCache, Stamp, stamp};
use crate::sys::files::Snapshot;

pub fn reuse_or(
    renderer: &Renderer,
    step: &Step,
    sources: &Sources,
    render: impl FnOnce() -> Result<Output>,
) -> Result<Output> {
    let Some(cache) = SealedCache::of_user() else { return render() };
    let Some(inputs) = sources.all_inputs() else { return render() };
    let stamps_before = stamps(&inputs);
    let Some(key) = key_of(renderer, step, &inputs) else { return render() };
    if !renderer.cluster.options.force_apply
        && let Some(output) = cache.get(&key).and_then(|json| serde_json::from_slice(&json).ok())
    {
        tracing::debug!("reusing the render of {}", step.name());
        return Ok(output);
    }
    // A cold cache or a new kubectl is no sign of a change.
    if cache.is_older_than_any(&inputs) {
        renderer.edited.get_or_init(|| step.index);
    }
    let output = render()?;
    // The stamps show a file that was changed and changed back while kustomize ran.
    let inputs_after = Sources::find(&step.dir).ok().and_then(|sources| sources.all_inputs());
    if inputs_after.and_then(|inputs| key_of(renderer, step, &inputs)).as_ref() == Some(&key)
        && stamps(&inputs) == stamps_before
        && let Err(error) = cache.put(&key, &serde_json::to_vec(&output)?)
    {
        tracing::debug!("cannot store the render of {}: {error:#}", step.name());
    }
    Ok(output)
}

fn key_of(renderer: &Renderer, step: &Step, inputs: &Inputs) -> Option<Key> {
    let kubectl = &renderer.cluster.connection.kubectl;
    // Another build of the plugin may refuse more, or store another shape.
    let programs = [stamp(&env::current_exe().ok()?)?, stamp(kubectl.program())?];
    let mut variables: Vec<_> =
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KUSTOMIZE_")).collect();
    variables.sort();
    let flags = (step.enables_helm, renderer.cluster.options.may_load_outside_root());
    let version = kubectl.version_behind_wrapper(&renderer.cluster.cancel).ok()?;
    Some(Key::of((&step.dir, flags, variables, programs, version, Snapshot::of(inputs).0)))
}

fn stamps(inputs: &Inputs) -> Vec<Option<Stamp>> {
    inputs.iter().filter(|input| !input.path().is_dir()).map(|input| stamp(input.path())).collect()
}
