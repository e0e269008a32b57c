//! Follows a check's object through the overlays that rename and move it.

use super::definition::{Check, ResourceRef};
use crate::k8s::object::ObjectId;
use crate::k8s::{kinds, type_name};
use crate::steps::step::Declared;

/// The namespace of a check: its own, else the one that the tree gives its directory.
pub fn namespace<'a>(declared: &'a Declared<Check>, default: &'a str) -> &'a str {
    declared.item.namespace.as_deref().or(declared.placement.namespace()).unwrap_or(default)
}

/// Whether the answer of `follow` can depend on the render.
pub fn may_move(declared: &Declared<Check>) -> bool {
    declared.item.target().is_some() && declared.placement != Default::default()
}

/// The target and its namespace after the render. A name that the step does not render stays as it is.
pub fn follow(
    declared: &Declared<Check>,
    target: &ResourceRef,
    rendered: &[&ObjectId],
    default: &str,
) -> (ResourceRef, String) {
    let own_namespace = namespace(declared, default);
    let unmoved = (target.clone(), own_namespace.to_owned());
    let Some(name) = &target.name else { return unmoved };
    let outer = &declared.placement.outer;
    let of_kind: Vec<_> = rendered.iter().filter(|id| type_name::can_mean(&target.kind, id)).collect();
    // A short name that a CRD defines is unknown to us.
    let may_be_custom = type_name::built_in(&target.kind).is_none();
    let custom = rendered.iter().filter(|id| may_be_custom && !kinds::is_built_in_group(&id.group));
    let candidates = if of_kind.is_empty() { custom.collect() } else { of_kind };
    // An overlay's own objects do not get the namespace of its base.
    let fallback = (declared.item.namespace.is_none() && declared.placement.namespace_of_objects().is_none())
        .then_some(default);
    for namespace in [Some(own_namespace), outer.namespace.as_deref(), fallback].into_iter().flatten() {
        let here = || candidates.iter().filter(|id| [namespace, ""].contains(&id.namespace.as_str()));
        // The author may have had the name in mind from after the directory's own prefix, or before.
        for name in [outer.rename(name), declared.placement.rename(name), name.clone()] {
            let is_hashed = |id: &ObjectId| id.without_hash().is_some_and(|unhashed| unhashed.name == name);
            if let Some(id) = here().find(|id| id.name == name).or_else(|| here().find(|id| is_hashed(id))) {
                return (
                    ResourceRef { kind: target.kind.clone(), name: Some(id.name.clone()) },
                    namespace.into(),
                );
            }
        }
    }
    unmoved
}
