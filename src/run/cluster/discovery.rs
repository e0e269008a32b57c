//! Where the server keeps each kind, and whether it has a namespace.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use serde_json::Value;

use super::client::Client;
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::{self, ApiResource};
use crate::model::k8s::object::{Object, ObjectId, join_api_version, split_api_version};
use crate::run::pool;

/// An API version and a kind.
pub type Gvk = (String, String);

#[derive(Default)]
pub struct Discovery {
    /// Only what was found: what is not served now may be in a moment.
    served: Mutex<HashMap<Gvk, ApiResource>>,
    /// What the CRDs of the steps so far define, and whether it has a namespace.
    defined: Mutex<HashMap<Gvk, bool>>,
}

pub fn gvk_of(object: &Object) -> Gvk {
    (object.api_version().into(), object.id.kind.clone())
}

impl Discovery {
    pub fn expect_crds(&self, objects: &[Object]) {
        for crd in objects.iter().filter(|object| object.id.group_kind() == kinds::CRD) {
            self.expect(&crd.value);
        }
    }

    fn expect(&self, crd: &Value) {
        for version in crd.list("/spec/versions").iter().filter(|version| version["served"] == true) {
            let api_version = join_api_version(crd.text("/spec/group"), version.text("/name"));
            let namespaced = crd.text("/spec/scope") == "Namespaced";
            self.defined.lock().insert((api_version, crd.text("/spec/names/kind").into()), namespaced);
        }
    }

    /// For a type that a CRD of the plan defines, whether it has a namespace.
    pub fn expected(&self, of: &Gvk) -> Option<bool> {
        self.defined.lock().get(of).copied()
    }

    fn known(&self, of @ (api_version, kind): &Gvk) -> Option<ApiResource> {
        let built_in = kinds::built_in((split_api_version(api_version).0, kind));
        built_in
            .filter(|resource| resource.api_version == *api_version)
            .or_else(|| self.served.lock().get(of).cloned())
    }

    /// Asks the server about each API version at most once.
    pub fn resolve(
        &self,
        client: &Client,
        types: BTreeSet<Gvk>,
    ) -> HashMap<Gvk, Result<ApiResource, ApiError>> {
        let unknown: BTreeSet<_> =
            types.iter().filter(|of| self.known(of).is_none()).map(|of| of.0.clone()).collect();
        let asked = pool::map(client.options.jobs, unknown, |api_version| {
            let error = self.discover(client, &api_version).err();
            (api_version, error)
        });
        let faults: HashMap<_, _> = asked.into_iter().collect();
        let resolve = |of @ (api_version, kind): &Gvk| {
            self.known(of).ok_or_else(|| match faults.get(api_version) {
                Some(Some(error)) if error.cause != Cause::NotFound => error.clone(),
                _ => ApiError::new(
                    Cause::UnknownKind,
                    format!("no matches for kind {kind:?} in version {api_version:?}"),
                ),
            })
        };
        types.iter().map(|of| (of.clone(), resolve(of))).collect()
    }

    fn discover(&self, client: &Client, api_version: &str) -> Result<(), ApiError> {
        let listing = client.kubectl.get_json(&kinds::api_path(api_version))?;
        for entry in listing.list("/resources").iter().filter(|entry| !entry.text("/name").contains('/')) {
            let resource = ApiResource {
                api_version: api_version.into(),
                plural: entry.text("/name").into(),
                namespaced: entry["namespaced"] == true,
            };
            self.served.lock().insert((api_version.into(), entry.kind().into()), resource);
        }
        Ok(())
    }

    /// A kind in whichever version is served. `None` means that it is gone for certain.
    pub fn any_version(&self, client: &Client, id: &ObjectId) -> Result<Option<ApiResource>, ApiError> {
        if let Some(resource) = kinds::built_in(id.group_kind()) {
            return Ok(Some(resource));
        }
        let versions = match id.group.as_str() {
            "" => vec!["v1".to_owned()],
            group => match client.kubectl.get_json(&kinds::group_path(group)) {
                Ok(found) => found.list("/versions").iter().map(|v| v.text("/groupVersion").into()).collect(),
                Err(error) if error.cause == Cause::NotFound => Vec::new(),
                Err(error) => return Err(error),
            },
        };
        let mut found: Vec<_> = self
            .resolve(client, versions.into_iter().map(|v| (v, id.kind.clone())).collect())
            .into_values()
            .collect();
        found.retain(|result| !result.as_ref().is_err_and(|error| error.cause == Cause::UnknownKind));
        found.sort_by_key(Result::is_err);
        match found.into_iter().next() {
            Some(result) => result.map(Some),
            None if still_has_crd(client, id)? => {
                Err(ApiError::other("its CRD exists but serves no version"))
            }
            None => Ok(None),
        }
    }
}

fn still_has_crd(client: &Client, id: &ObjectId) -> Result<bool, ApiError> {
    match client.kubectl.get("customresourcedefinitions.apiextensions.k8s.io", "", &[]) {
        Ok(crds) => Ok(crds
            .iter()
            .any(|crd| (crd.text("/spec/group"), crd.text("/spec/names/kind")) == id.group_kind())),
        // A user who is confined to a namespace has only discovery to go by.
        Err(error) if error.cause == Cause::Forbidden => Ok(false),
        Err(error) => Err(error),
    }
}
