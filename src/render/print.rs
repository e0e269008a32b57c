//! `--print-objects`.

use anyhow::Result;

use super::Render;
use crate::context::RunContext;
use crate::k8s::kinds;
use crate::output::yaml;
use crate::render::summary::Summaries;

/// Prints the objects of every step. Every step is rendered first, as a later one may have a Secret whose value an
/// earlier one repeats.
pub fn print_objects(run: &RunContext, renders: Vec<Render>, summaries: &mut Summaries) -> Result<()> {
    let mut objects = Vec::new();
    for (index, render) in renders.into_iter().enumerate() {
        objects.extend(super::finish(run, index, render, summaries, false, |_| ())?.objects);
    }
    for object in objects {
        let object = kinds::with_guessed_id(object, run.options.namespace.as_deref());
        let mut value = object.with_namespace(object.value.clone());
        run.events.secrets.mask_object(&mut value);
        let document = yaml::to_string(&value)?;
        run.events.emit_line(0, format!("---\n{}", document.strip_suffix('\n').unwrap_or(&document)));
    }
    Ok(())
}
