//! A chart's objects on their way through kustomize, whose versions disagree on where they go.
//!
//! An object in the release's namespace, or in none, goes to the namespace of the release. One that the chart puts
//! elsewhere stays there. Up to 5.7 kustomize would move them all, and from 5.8 it moves none.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::SourceId;
use crate::steps::step::Chart;
use crate::yaml;

/// kustomize keeps the annotations under this prefix, even if a patch replaces all others.
const INTERNAL: &str = "internal.config.kubernetes.io/";
const TAG: [&str; 3] = ["metadata", "annotations", "internal.config.kubernetes.io/yconverge"];
/// The fields that kustomize's `namespace` sets. `*` enters a list.
const NAMESPACE_FIELDS: [&str; 5] = [
    "/metadata/namespace",
    "/subjects/*/namespace",
    "/webhooks/*/clientConfig/service/namespace",
    "/spec/service/namespace",
    "/spec/conversion/webhook/clientConfig/service/namespace",
];

const DISGUISE: &str = "yconverge";

/// An object as helm has printed it.
pub struct Printed {
    pub value: Value,
    /// Such as `shop/templates/web.yaml`.
    pub template: String,
}

pub fn parse(stream: &str) -> Result<Vec<Printed>> {
    let (mut objects, mut template) = (Vec::new(), "");
    for document in yaml::documents(stream) {
        template =
            document.lines().next().and_then(|line| line.strip_prefix("# Source: ")).unwrap_or(template);
        let mut value = yaml::parse_like_helm(document).context(template.to_owned())?;
        let items = value.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
        for value in items.unwrap_or_else(|| Vec::from_iter(Some(value).filter(|value| value.is_object()))) {
            ensure!(
                !value.name().is_empty(),
                "{template}: a {} has no metadata.name, which kustomize needs",
                value.kind()
            );
            objects.push(Printed { value, template: template.into() });
        }
    }
    Ok(objects)
}

/// Where the objects of a release go.
#[derive(Clone, Default)]
pub struct Home {
    /// `None` leaves an object that names no namespace to the run's.
    pub namespace: Option<String>,
    /// The namespaces that the entry and the inner kustomizations name, and that an overlay has overruled.
    pub overruled: Vec<String>,
    /// A kustomization changes the names of the objects.
    renames: bool,
}

fn namespace_pointers(object: &Value) -> Vec<String> {
    let expand = |field: &str| match field.split_once("/*") {
        Some((list, rest)) => (0..object.list(list).len()).map(|at| format!("{list}/{at}{rest}")).collect(),
        None => vec![field.to_owned()],
    };
    let name = (object.kind() == kinds::NAMESPACE.1).then(|| "/metadata/name".into());
    NAMESPACE_FIELDS.into_iter().flat_map(expand).chain(name).collect()
}

fn replace(object: &mut Value, pointer: &str, text: &str) {
    object.pointer_mut(pointer).into_iter().for_each(|field| *field = text.into());
}

impl Home {
    /// Finds where the objects of an entry go. `asked` is the namespace that kustomize would have given to helm.
    pub fn of(entry: &Chart, asked: Option<&str>, of_run: Option<&str>) -> Self {
        let mut named = Vec::from_iter(entry.transforms.iter().filter_map(|it| it.namespace.clone()));
        let default = entry.transforms.iter().find_map(|it| it.default_namespace.clone());
        let own = entry.namespace.clone().or(default).or(asked.map(String::from));
        // kustomize gives the chart's objects the name of a generated Secret only if both name the same namespace, or none.
        let namespace = named.pop().or(own.filter(|name| Some(name.as_str()) != of_run));
        let inner = entry.namespace.iter().cloned().chain(named);
        let overruled = inner.filter(|name| Some(name) != namespace.as_ref()).collect();
        Self { namespace, overruled, renames: !entry.rename("").is_empty() }
    }

    /// Whether a kustomize that moves every object could give this one the id of another. An object that is renamed
    /// does not count, as what refers to it would not find it in disguise.
    pub fn may_collide(&self, object: &Value, all: &[Printed]) -> bool {
        let is_namesake =
            |it: &&Printed| (it.value.kind(), it.value.name()) == (object.kind(), object.name());
        object.kind() == kinds::NAMESPACE.1 && self.is_elsewhere(object.name())
            || !self.renames
                && self.is_elsewhere(object.namespace())
                && all.iter().filter(is_namesake).count() > 1
    }

    /// Places the objects, and gives what kustomize gets. Each has a tag with `call` and its position. The disguise is a
    /// version of its own, which makes an id unique and still lets a patch find the kind and the name.
    pub fn hand_over(&self, call: usize, objects: &mut [Printed], disguises: bool) -> String {
        let earlier: Vec<_> = objects.iter_mut().map(|object| self.place(&mut object.value)).collect();
        let mut stream = String::new();
        for (at, (Printed { value, .. }, earlier)) in objects.iter().zip(earlier).enumerate() {
            let mut tagged = value.clone();
            json::set(&mut tagged, &TAG, format!("{call} {at}").into());
            // A patch finds an object by any id that it has had, which kustomize 5.8 no longer records for a chart.
            if !earlier.is_empty() {
                let repeated = |text: &str| vec![text; earlier.len()].join(",");
                let lists = [
                    ("Names", repeated(value.name())),
                    ("Kinds", repeated(value.kind())),
                    ("Namespaces", earlier.join(",")),
                ];
                for (key, list) in lists {
                    tagged["metadata"]["annotations"][format!("{INTERNAL}previous{key}")] = json!(list);
                }
            }
            if disguises && self.may_collide(value, objects) {
                tagged["apiVersion"] = format!("{}{DISGUISE}{call}x{at}", value.api_version()).into();
            }
            stream += &format!("---\n{}", yaml::as_document(&tagged));
        }
        stream
    }

    /// Gives the namespaces under which a patch may know the object, if it has moved.
    fn place(&self, object: &mut Value) -> Vec<String> {
        let Some(home) = &self.namespace else { return Vec::new() };
        let printed = object.namespace().to_owned();
        for pointer in namespace_pointers(object) {
            if self.overruled.iter().any(|name| name == object.text(&pointer)) {
                replace(object, &pointer, home);
            }
        }
        if kinds::is_cluster_scoped(SourceId::of(object).group_kind())
            || self.is_elsewhere(object.namespace())
        {
            return Vec::new();
        }
        json::set(object, &["metadata", "namespace"], home.as_str().into());
        let printed = if printed.is_empty() { "default".into() } else { printed };
        let earlier: Vec<_> = [printed].into_iter().chain(self.overruled.clone()).collect();
        if earlier == [home.clone()] { Vec::new() } else { earlier }
    }

    fn is_elsewhere(&self, namespace: &str) -> bool {
        !namespace.is_empty() && self.namespace.as_deref().is_some_and(|home| home != namespace)
    }

    /// Puts back what the chart has placed elsewhere, and kustomize has moved.
    pub fn restore(&self, printed: &Value, built: &mut Value) {
        for pointer in namespace_pointers(printed) {
            if self.is_elsewhere(printed.text(&pointer))
                && built.at(&pointer).as_str() == self.namespace.as_deref()
            {
                replace(built, &pointer, printed.text(&pointer));
            }
        }
        if built.api_version().starts_with(&format!("{}{DISGUISE}", printed.api_version())) {
            built["apiVersion"] = printed["apiVersion"].clone();
            if printed.kind() == kinds::NAMESPACE.1 {
                json::remove(built, &["metadata", "namespace"]);
            }
        }
    }
}

/// Takes the tag off an object that kustomize has built. Gives its call and its position there.
pub fn untag(built: &mut Value) -> Option<(usize, usize)> {
    let tag = json::remove(built, &TAG)?;
    if built.entries("/metadata/annotations").next().is_none() {
        json::remove(built, &TAG[..2]);
    }
    let (call, at) = tag.text("").split_once(' ')?;
    call.parse().ok().zip(at.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_is_read_as_helm_reads_it_and_has_its_template() {
        let stream = "---\n# Source: c/crds/a.yaml\nkind: A\nmetadata: {name: a, name: b}\n---\nkind: List\nitems: [{metadata: {name: c}}]\n\
                      ---\n# Source: c/templates/empty.yaml\n";
        let objects = parse(stream).unwrap();
        let found = objects.iter().map(|object| (object.value.name(), object.template.as_str()));
        assert_eq!(Vec::from_iter(found), [("b", "c/crds/a.yaml"), ("c", "c/crds/a.yaml")]);
        assert!(
            parse("# Source: c/templates/job.yaml\nkind: Job\n")
                .is_err_and(|it| it.to_string().contains("job.yaml"))
        );
    }
}
