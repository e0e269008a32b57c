//! A type as one types it after `kubectl get`: `deploy`, `jobs.batch` or `things.v1.example.test`.

use super::kinds;
use super::object::{ObjectId, split_api_version};
use super::resource::{ApiResource, ServedResource};

/// Whether the part after the first dot, if there is one, allows this API version.
pub fn allows(typed: &str, api_version: &str) -> bool {
    let (group, version) = split_api_version(api_version);
    matches_group(typed, group, |typed_version| typed_version == version)
}

/// As in kubectl, the start of a group will do.
fn matches_group(typed: &str, group: &str, is_version: impl Fn(&str) -> bool) -> bool {
    let Some((_, qualifier)) = typed.split_once('.') else { return true };
    let is_group =
        |name: &str| group.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    is_group(qualifier)
        || qualifier.split_once('.').is_some_and(|(first, rest)| is_version(first) && is_group(rest))
}

/// Whether `typed` can mean the kind of `id`, where no server is asked. Plurals are taken to be regular.
pub fn can_mean(typed: &str, id: &ObjectId) -> bool {
    let (typed, kind) = (typed.to_lowercase(), id.kind.to_lowercase());
    let name = typed.split('.').next().unwrap_or_default();
    let plurals = [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
    let has_name = name == kind
        || plurals.iter().any(|plural| plural == name)
        || kinds::short_name(id.group_kind()) == Some(name);
    has_name && matches_group(&typed, &id.group, |first| first.starts_with('v'))
}

pub fn built_in(typed: &str) -> Option<ApiResource> {
    resolve(typed, &kinds::all_built_in()).cloned()
}

/// Finds the resource that a typed name means. `served` is in the server's order of preference. A full name wins over
/// a short one, as in kubectl.
pub fn resolve<'a>(typed: &str, served: &'a [ServedResource]) -> Option<&'a ApiResource> {
    let typed = typed.to_lowercase();
    let name = typed.split('.').next().unwrap_or_default();
    let allowed = || served.iter().filter(|entry| allows(&typed, &entry.resource.api_version));
    let has_full_name = |entry: &&ServedResource| {
        [&entry.resource.plural, &entry.singular, &entry.resource.kind]
            .iter()
            .any(|full| full.eq_ignore_ascii_case(name))
    };
    let found = allowed()
        .find(has_full_name)
        .or_else(|| allowed().find(|entry| entry.short_names.iter().any(|short| short == name)));
    found.map(|entry| &entry.resource)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_answers_to_each_of_its_names() {
        let id = ObjectId::new("apps", "Deployment", "", "web");
        for typed in ["deploy", "Deployment", "deployments.apps", "deployments.v1.apps"] {
            assert!(can_mean(typed, &id), "{typed}");
        }
        for typed in ["deployments.example.test", "deployments.example.apps", "ds"] {
            assert!(!can_mean(typed, &id), "{typed}");
        }
        assert!(can_mean("service.serving", &ObjectId::new("serving.example.test", "Service", "", "web")));
    }

    #[test]
    fn a_name_goes_to_the_first_resource_that_answers_to_it() {
        let entry = |api_version: &str, kind: &str, short: &str| ServedResource {
            can_be_listed: true,
            resource: ApiResource::namespaced(api_version, kind, &format!("{}s", kind.to_lowercase())),
            singular: String::new(),
            short_names: vec![short.into()],
        };
        let served = [
            entry("v1", "Service", "svc"),
            entry("a.example.test/v2", "Service", "thing"),
            entry("a.example.test/v1", "Service", "asvc"),
            entry("b.example.test/v1", "Thing", "th"),
        ];
        for (typed, expected) in [
            ("Service", Some("v1")),
            ("services.a.example.test", Some("a.example.test/v2")),
            ("service.a", Some("a.example.test/v2")),
            ("services.v1.a.example.test", Some("a.example.test/v1")),
            ("asvc", Some("a.example.test/v1")),
            ("thing", Some("b.example.test/v1")),
            ("things.a.example.test", None),
        ] {
            assert_eq!(resolve(typed, &served).map(|found| found.api_version.as_str()), expected, "{typed}");
        }
    }
}
