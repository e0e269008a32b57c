//! Reuses a render for as long as it is surely right. In doubt, it renders.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::kustomize::Output;
use super::sealed_cache::{Key, SealedCache};
use crate::context::RunContext;
use crate::model::input::Inputs;
use crate::model::step::Step;
use crate::steps::kustomize::sources::Sources;
use crate::sys::snapshot::Snapshot;

pub fn reuse_or(
    run: &RunContext,
    step: &Step,
    sources: &Sources,
    render: impl FnOnce() -> Result<Output>,
) -> Result<Output> {
    let Some(cache) = SealedCache::of_user() else { return render() };
    let Some(inputs) = sources.all_inputs() else { return render() };
    let stamps_before = stamps(&inputs);
    let Some(key) = key_of(run, step, &inputs) else { return render() };
    if !run.options.force_apply
        && let Some(output) = cache.get(&key).and_then(|json| serde_json::from_slice(&json).ok())
    {
        tracing::debug!("reusing the render of {}", step.name());
        return Ok(output);
    }
    let output = render()?;
    // The stamps show a file that was changed and changed back while kustomize ran.
    let inputs_after = Sources::find(&step.dir).ok().and_then(|sources| sources.all_inputs());
    if inputs_after.and_then(|inputs| key_of(run, step, &inputs)).as_ref() == Some(&key)
        && stamps(&inputs) == stamps_before
        && let Err(error) = cache.put(&key, &serde_json::to_vec(&output)?)
    {
        tracing::debug!("cannot store the render of {}: {error:#}", step.name());
    }
    Ok(output)
}

fn key_of(run: &RunContext, step: &Step, inputs: &Inputs) -> Option<Key> {
    let kubectl = &run.connection.kubectl;
    // Another build of the plugin may refuse more, or store another shape.
    let programs = [stamp(&env::current_exe().ok()?)?, stamp(kubectl.program())?];
    let mut variables: Vec<_> =
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KUSTOMIZE_")).collect();
    variables.sort();
    let flags = (step.enables_helm, run.options.load_outside_root);
    let contents = Snapshot::of(inputs).0;
    let all = format!(
        "{:?}",
        (&step.dir, flags, variables, programs, kubectl.version_behind_wrapper(&run.cancel).ok()?, contents)
    );
    Some(Key(Sha256::digest(all).into()))
}

type Stamp = (u64, u64, u64, i64, i64);

fn stamps(inputs: &Inputs) -> Vec<Option<Stamp>> {
    inputs.iter().filter(|input| !input.path().is_dir()).map(|input| stamp(input.path())).collect()
}

/// Changes with every write to the file, as no one can set its ctime.
fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
