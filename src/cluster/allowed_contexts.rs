//! `contexts` in settings: keeps a plan off the clusters that it is not meant for.

use anyhow::{Result, bail};

use crate::kubectl::Kubectl;
use crate::model::step::Step;
use crate::model::text::shown;
use crate::sys::cancel::Cancel;

/// Every list of the plan has to allow the context.
pub fn refuse_other(steps: &[Step], name: &str, kubectl: &Kubectl, cancel: &Cancel) -> Result<()> {
    let lists = || steps.iter().flat_map(|step| &step.contexts);
    let Some(refusing) = lists().find(|list| !list.allows(name)) else { return Ok(()) };
    let known = kubectl.context_names(cancel).unwrap_or_default();
    let allowed = known.lines().filter(|name| lists().all(|list| list.allows(name)));
    let flags: Vec<_> = allowed.map(|name| format!("--context={name}")).collect();
    let advice = if flags.is_empty() {
        "none of your kubeconfig's contexts is allowed".into()
    } else {
        format!("use {}", flags.join(" or "))
    };
    let patterns: Vec<_> = refusing.patterns.iter().map(glob::Pattern::as_str).collect();
    bail!(
        "{} allows only the contexts [{}], and this run is for {name}; {advice}",
        shown(&refusing.file),
        patterns.join(", ")
    )
}
