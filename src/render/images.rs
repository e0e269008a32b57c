//! `--image`: which fields it sets, which it misses, and which other images change beside it.

use std::collections::HashMap;
use std::str::FromStr;

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];
const DOCKER_HUB: [&str; 3] = ["docker.io/", "index.docker.io/", "registry-1.docker.io/"];

#[derive(Clone, Debug)]
pub struct ImageOverride {
    pub name: String,
    pub reference: String,
}

/// An image without its tag and digest.
fn bare_name(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    // A colon before the last slash belongs to a registry's port.
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

impl FromStr for ImageOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((typed, _)) if bare_name(typed) != typed => {
                Err(format!("write the name without its tag or digest, as {}", bare_name(typed)))
            }
            // An unset variable in a script leaves `app:` behind.
            Some((name, reference))
                if !name.is_empty()
                    && !reference.is_empty()
                    && !reference.ends_with([':', '@'])
                    && !reference.contains(char::is_whitespace) =>
            {
                Ok(Self { name: name.into(), reference: reference.into() })
            }
            _ => Err("write NAME=REF, such as shop/web=shop/web:1.2".into()),
        }
    }
}

/// The name of an image in its shortest spelling: `nginx` for `docker.io/library/nginx:1`.
fn short_name(image: &str) -> &str {
    let name = bare_name(image);
    let name = DOCKER_HUB.iter().find_map(|registry| name.strip_prefix(registry)).unwrap_or(name);
    name.strip_prefix("library/").filter(|official| !official.contains('/')).unwrap_or(name)
}

fn matching<'a>(overrides: &'a [ImageOverride], image: &str) -> Vec<&'a ImageOverride> {
    overrides.iter().filter(|wanted| short_name(&wanted.name) == short_name(image)).collect()
}

/// A CRD's schema has lists of containers that are only examples or defaults.
pub fn may_have_images(object: &Value) -> bool {
    ObjectId::of(object).group_kind() != kinds::CRD
}

/// Sets the images of an object's containers, and gives the names that matched. The last override wins.
pub fn set<'a>(value: &mut Value, overrides: &'a [ImageOverride]) -> Vec<&'a str> {
    let mut matched = Vec::new();
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        for container in field.as_array_mut().into_iter().flatten() {
            if CONTAINER_LISTS.contains(&key.as_str())
                && let Some(Value::String(image)) = container.get_mut("image")
            {
                for wanted in matching(overrides, image) {
                    image.clone_from(&wanted.reference);
                    matched.push(wanted.name.as_str());
                }
            }
        }
        matched.extend(set(field, overrides));
    }
    for item in value.as_array_mut().into_iter().flatten() {
        matched.extend(set(item, overrides));
    }
    matched
}

/// Every string below `value`, with its path as `spec.containers[main].image`.
fn strings<'a>(value: &'a Value, path: &str) -> Vec<(String, &'a str)> {
    let fields = value.entries("").map(|(key, field)| (format!("{path}.{key}"), field));
    let items = value.list("").iter().enumerate().map(|(at, item)| {
        (format!("{path}[{}]", item["name"].as_str().map_or(at.to_string(), Into::into)), item)
    });
    let own = value.as_str().map(|text| (path.trim_start_matches('.').to_owned(), text));
    own.into_iter().chain(fields.chain(items).flat_map(|(path, child)| strings(child, &path))).collect()
}

fn is_container_image(path: &str) -> bool {
    let list = path.strip_suffix("].image").and_then(|item| item.rsplit_once('[')?.0.rsplit('.').next());
    list.is_some_and(|list| CONTAINER_LISTS.contains(&list))
}

/// Warnings about the fields that have an overridden image and are no container's.
pub fn missed_fields(object: &Value, overrides: &[ImageOverride]) -> Vec<String> {
    if overrides.is_empty() || !may_have_images(object) {
        return Vec::new();
    }
    let warning = |(path, text): (String, &str)| {
        // A name without a slash, such as `redis`, is more often a label or a host than an image.
        let is_image_field = ["image", "repository"].iter().any(|word| path.to_lowercase().contains(word));
        let words = text.split(|c: char| c.is_whitespace() || "=,\"'".contains(c));
        let wanted = words
            .filter(|word| is_image_field || word.contains('/'))
            .find_map(|word| matching(overrides, word).pop().filter(|wanted| wanted.reference != word))?;
        let id = ObjectId::of(object).kubectl_name();
        Some(format!("{id} has the image {} in {path}, which --image does not set", wanted.name))
    };
    strings(object, "")
        .into_iter()
        .filter(|(path, _)| !is_container_image(path))
        .filter_map(warning)
        .collect()
}

/// The live and the new image of each container that changes without an override.
pub fn other_changes<'a>(
    live: &'a Value,
    source: &'a Value,
    overrides: &[ImageOverride],
) -> Vec<[&'a str; 2]> {
    let images = |object| strings(object, "").into_iter().filter(|(path, _)| is_container_image(path));
    let live: HashMap<_, _> = images(live).collect();
    let changes = images(source).filter_map(|(path, new)| Some([*live.get(&path)?, new]));
    changes
        .filter(|[old, new]| old != new && overrides.iter().all(|wanted| wanted.reference != *new))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn overrides(words: &str) -> Vec<ImageOverride> {
        words.split(' ').map(|word| word.parse().unwrap()).collect()
    }

    fn pod(images: [&str; 4]) -> Value {
        let [first, rest @ ..] = images.map(|image| format!("{{image: '{image}'}}"));
        yaml(&format!("spec: {{tasks: [{{initContainers: [{first}], containers: [{}]}}]}}", rest.join(", ")))
    }

    #[test]
    fn a_name_matches_whatever_its_tag_or_digest_and_nothing_longer() {
        let mut object =
            pod(["host:5000/app", "host:5000/app:1@sha256:ab", "host:5000/app-x:1", "host:5000/x/app"]);
        set(&mut object, &overrides("host:5000/app=old host:5000/app=new:2"));
        assert_eq!(object, pod(["new:2", "new:2", "host:5000/app-x:1", "host:5000/x/app"]));
    }

    #[test]
    fn the_spellings_of_docker_hub_are_one_name() {
        for name in ["nginx", "library/nginx", "docker.io/nginx", "docker.io/library/nginx"] {
            let mut object = pod(["nginx", "index.docker.io/library/nginx:1", "shop/nginx", "quay.io/nginx"]);
            assert_eq!(set(&mut object, &overrides(&format!("{name}=new:2"))), [name, name]);
            assert_eq!(object, pod(["new:2", "new:2", "shop/nginx", "quay.io/nginx"]));
        }
    }

    #[test]
    fn an_image_outside_a_container_is_named_and_a_namesake_is_not() {
        let object = yaml(
            "{kind: Thing, metadata: {name: redis}, spec: {host: 'redis:6379', image: 'redis:7', \
             next: {image: 'redis:8'}, containers: [{name: c, image: 'redis:8', args: ['--job=shop/web:1']}]}}",
        );
        assert_eq!(
            missed_fields(&object, &overrides("redis=redis:8 shop/web=shop/web:2")),
            [
                "thing/redis has the image shop/web in spec.containers[c].args[0], which --image does not set",
                "thing/redis has the image redis in spec.image, which --image does not set"
            ]
        );
    }

    #[test]
    fn only_an_image_that_no_override_sets_is_another_change() {
        let (live, source) = (pod(["a:1", "b:1", "c:1", "d:1"]), pod(["a:2", "new:2", "c:1", "d:1"]));
        assert_eq!(other_changes(&live, &source, &overrides("b=new:2")), [["a:1", "a:2"]]);
    }
}
