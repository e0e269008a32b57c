//! Where the API serves a kind, and the paths of its objects.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::object::{ObjectId, split_api_version};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// One version of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiResource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

/// One entry of the server's discovery.
#[derive(Clone, Debug)]
pub struct ServedResource {
    pub resource: ApiResource,
    pub singular: String,
    pub short_names: Vec<String>,
    pub can_be_listed: bool,
}

/// All that it takes to build the path of one object.
pub type Address<'a> = (&'a ObjectId, &'a ApiResource);

impl ApiResource {
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), plural: plural.into(), namespaced: true }
    }

    pub fn group(&self) -> &str {
        split_api_version(&self.api_version).0
    }

    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId::new(self.group(), &self.kind, namespace, name)
    }

    /// The CRD that defines this resource, if it is a custom one.
    pub fn crd_id(&self) -> ObjectId {
        let name = format!("{}.{}", self.plural, self.group());
        ObjectId::new("apiextensions.k8s.io", "CustomResourceDefinition", "", &name)
    }

    pub fn collection_path(&self, namespace: &str) -> String {
        let root = api_path(&self.api_version);
        match namespace {
            "" => format!("{root}/{}", self.plural),
            namespace => format!("{root}/namespaces/{}/{}", segment(namespace), self.plural),
        }
    }

    pub fn path(&self, id: &ObjectId) -> String {
        format!("{}/{}", self.collection_path(&id.namespace), segment(&id.name))
    }
}

pub fn api_path(api_version: &str) -> String {
    match split_api_version(api_version) {
        ("", version) => format!("/api/{}", segment(version)),
        (group, version) => format!("/apis/{}/{}", segment(group), segment(version)),
    }
}

/// The proxy and the server decode a path before they route it, so a slash or a `..` would lead to
/// another object. No name can have those, and escaped twice they name none.
fn segment(name: &str) -> String {
    let escaped = utf8_percent_encode(name, ESCAPED).to_string().replace("%2F", "%252F");
    if matches!(name, "." | "..") { escaped.replace('.', "%252E") } else { escaped }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_path_segment() {
        let roles = ApiResource::namespaced("rbac.authorization.k8s.io/v1", "Role", "roles");
        let collection = "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles";
        assert_eq!(roles.path(&roles.id("shop", "a:b?c/d")), format!("{collection}/a%3Ab%3Fc%252Fd"));
        assert_eq!(roles.path(&roles.id("shop", "..")), format!("{collection}/%252E%252E"));
    }
}
