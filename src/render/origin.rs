//! Finds the source file of an object. It takes a second render, so it is done only after a failure.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::contact::Cluster;
use crate::k8s::json::Json;
use crate::k8s::object::SourceId;
use crate::kubectl::answer;
use crate::steps::input::Input;
use crate::steps::step::Step;
use crate::sys::private_dir;
use crate::text::{relative, shown};
use crate::yaml;

pub struct Origins {
    files: HashMap<SourceId, String>,
    step: String,
}

impl Origins {
    pub fn of(cluster: &Cluster, step: &Step) -> Self {
        Self { files: look_up(cluster, step).unwrap_or_default(), step: step.name() }
    }

    /// The object's file, or else its step.
    pub fn source_of(&self, object: &Value) -> &str {
        self.files.get(&SourceId::of(object)).unwrap_or(&self.step)
    }
}

fn look_up(cluster: &Cluster, step: &Step) -> Result<HashMap<SourceId, String>> {
    // kustomize takes only a relative path, from outside the target.
    let scratch = private_dir::create()?;
    let wrapper = scratch.path().canonicalize()?;
    let kustomization =
        json!({"resources": [relative(&step.dir, &wrapper)], "buildMetadata": ["originAnnotations"]});
    std::fs::write(wrapper.join("kustomization.yaml"), kustomization.to_string())?;
    let rendered =
        answer::answer(cluster.connection.kubectl.kustomize(&wrapper, step, None, &cluster.cancel)?)?;
    let objects = yaml::documents(&rendered).into_iter().flat_map(yaml::parse_like_kubectl);
    Ok(objects
        .filter_map(|object| Some((SourceId::of(&object), file_of(&object, &wrapper, step)?)))
        .collect())
}

fn file_of(object: &Value, wrapper: &Path, step: &Step) -> Option<String> {
    let origin = yaml::parse_one(object.annotation("config.kubernetes.io/origin")?).ok()?;
    let path = origin.get("path").or(origin.get("configuredIn"))?.text("");
    if let Some(repository) = origin["repo"].as_str() {
        return Some(format!("{repository}//{path}"));
    }
    if let Some(start) = path.find("http:/").or(path.find("https:/"))
        && !wrapper.join(path).exists()
    {
        return Some(path[start..].into());
    }
    // Behind a symlinked directory, kustomize gets the start of the path wrong.
    let shared_end = |input: &&Path| {
        input.iter().rev().zip(Path::new(path).iter().rev()).take_while(|(a, b)| a == b).count()
    };
    let likeliest =
        || step.inputs.iter().map(Input::path).filter(|input| shared_end(input) > 0).max_by_key(shared_end);
    let file = wrapper.join(path).canonicalize().ok().or_else(|| likeliest().map(PathBuf::from))?;
    Some(shown(&file))
}
