//! `--image`: sets an image in every container that has it, as kustomize's `images` does.

use serde_json::Value;

use crate::model::image::{self, ImageOverride};

/// Gives the names that matched.
pub fn set<'a>(value: &mut Value, overrides: &'a [ImageOverride]) -> Vec<&'a str> {
    let mut matched = Vec::new();
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        let is_container_list = ["containers", "initContainers"].contains(&key.as_str());
        for container in field.as_array_mut().into_iter().flatten() {
            if is_container_list
                && let Some(Value::String(image)) = container.get_mut("image")
                && let Some(last) = overrides.iter().rfind(|wanted| wanted.name == image::name(image))
            {
                image.clone_from(&last.reference);
                matched.push(last.name.as_str());
            }
        }
        matched.extend(set(field, overrides));
    }
    for item in value.as_array_mut().into_iter().flatten() {
        matched.extend(set(item, overrides));
    }
    matched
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
        set(&mut object, &["host:5000/app=old".parse().unwrap(), "host:5000/app=new:2".parse().unwrap()]);
        assert_eq!(object, pod(["new:2", "new:2", "host:5000/app-x:1", "host:5000/x/app"]));
    }
}
