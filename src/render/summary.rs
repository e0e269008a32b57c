//! What a run remembers of each step's render, for the other steps and for the prune.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::hooks::annotations;
use crate::k8s::object::{ObjectId, SourceId, SourceObject};
use crate::k8s::resource::ApiResource;
use crate::k8s::{kinds, marks};
use crate::plan::references;
use crate::run_options::RunOptions;

/// One for each step of the plan. A step that is not rendered has `None`, which is not an empty render.
pub type Summaries = [Option<Arc<RenderSummary>>];

/// The whole render of a step, with the objects that `-l` leaves out.
pub struct RenderSummary {
    pub objects: Vec<ObjectSummary>,
    /// The names of `--image` that the step has.
    pub matched_images: HashSet<String>,
    /// A `render` command may have had more to print.
    pub may_be_truncated: bool,
}

pub struct ObjectSummary {
    pub id: SourceId,
    pub api_version: String,
    pub needs: Vec<SourceId>,
    /// The resources of an object that is a CRD.
    pub defines: Vec<ApiResource>,
    /// The source of a custom resource, which tells whether the run removes a field that its CRD loses.
    pub custom_source: Option<SourceObject>,
    /// It is false for an object that `-l` or an annotation leaves alone.
    pub is_selected: bool,
    pub keep_mark: Option<String>,
}

/// The objects of a render, by the ids that they have in the cluster.
pub type Desired<'a> = HashMap<ObjectId, &'a ObjectSummary>;

impl RenderSummary {
    pub fn of(objects: &[SourceObject], options: &RunOptions, matched_images: HashSet<String>) -> Self {
        let summarize = |object: &SourceObject| ObjectSummary {
            id: object.id.clone(),
            api_version: object.api_version().into(),
            needs: references::as_written(&object.value),
            defines: kinds::defined_by(&object.value),
            custom_source: (!kinds::is_built_in_group(&object.id.group)).then(|| object.clone()),
            is_selected: is_selected(object, options),
            keep_mark: marks::against_delete(&object.value),
        };
        Self { objects: objects.iter().map(summarize).collect(), matched_images, may_be_truncated: false }
    }

    /// An object whose scope `is_namespaced` cannot tell stands under both of the ids that it could have.
    pub fn resolve(
        &self,
        default_namespace: &str,
        is_namespaced: impl Fn(&ObjectSummary) -> Option<bool>,
    ) -> Desired<'_> {
        let mut desired = Desired::new();
        for object in &self.objects {
            for scope in is_namespaced(object).map_or(vec![true, false], |known| vec![known]) {
                desired.insert(object.id.resolve(scope, default_namespace), object);
            }
        }
        desired
    }
}

pub fn is_selected(object: &SourceObject, options: &RunOptions) -> bool {
    options.selects(&object.value) && !annotations::is_skipped(&object.value)
}

/// The objects of every step that is rendered.
pub fn all_objects(summaries: &Summaries) -> impl Iterator<Item = &ObjectSummary> {
    summaries.iter().flatten().flat_map(|summary| &summary.objects)
}
