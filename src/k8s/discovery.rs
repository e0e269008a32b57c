//! Reads the documents that say which resources there are: the server's lists, and CRDs.

use serde_json::Value;

use super::json::Json;
use super::kinds;
use super::object::join_api_version;
use super::resource::{ApiResource, ServedResource};

/// The resources of an object that is a CRD.
pub fn defined_by(object: &Value) -> Vec<ApiResource> {
    let is_served = |version: &&Value| object.kind() == kinds::CRD.1 && version["served"] == true;
    let resource = |version: &Value| ApiResource {
        api_version: join_api_version(object.text("/spec/group"), version.text("/name")),
        kind: object.text("/spec/names/kind").into(),
        plural: object.text("/spec/names/plural").into(),
        namespaced: object.text("/spec/scope") == "Namespaced",
    };
    object.list("/spec/versions").iter().filter(is_served).map(resource).collect()
}

/// The versions of an `APIGroup`, with the preferred one first.
pub fn api_versions(group: &Value) -> Vec<String> {
    let mut versions: Vec<String> =
        group.list("/versions").iter().map(|version| version.text("/groupVersion").into()).collect();
    versions.sort_by_key(|version| version != group.text("/preferredVersion/groupVersion"));
    versions
}

/// The entries of an `APIResourceList`, without subresources.
pub fn listed_resources(api_version: &str, list: &Value) -> Vec<ServedResource> {
    let entries = list.list("/resources").iter().filter(|entry| !entry.text("/name").contains('/'));
    entries.map(|entry| served_resource(api_version, entry, ["/kind", "/name", "/singularName"])).collect()
}

/// The entries of an `APIGroupDiscovery`.
pub fn aggregated_resources(group: &Value) -> Vec<ServedResource> {
    let mut served = Vec::new();
    for version in group.list("/versions") {
        let api_version = join_api_version(group.name(), version.text("/version"));
        for entry in version.list("/resources") {
            let fields = ["/responseKind/kind", "/resource", "/singularResource"];
            served.push(served_resource(&api_version, entry, fields));
        }
    }
    served
}

/// The two forms of discovery have the same facts under other names.
fn served_resource(api_version: &str, entry: &Value, [kind, plural, singular]: [&str; 3]) -> ServedResource {
    ServedResource {
        resource: ApiResource {
            api_version: api_version.into(),
            kind: entry.text(kind).into(),
            plural: entry.text(plural).into(),
            namespaced: entry["namespaced"] == true || entry["scope"] == "Namespaced",
        },
        singular: entry.text(singular).into(),
        short_names: entry.list("/shortNames").iter().map(|name| name.text("").into()).collect(),
    }
}
