//! What a run has learned about kinds, from the server and from the CRDs of its plan.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;

use super::json::Json;
use super::kinds::{self, defined_by};
use super::object::{SourceObject, split_api_version};
use super::resource::ApiResource;
use crate::error::ApiResult;

/// An API version and a kind.
pub type Gvk = (String, String);

#[derive(Default)]
pub struct KnownKinds {
    /// Only what was found: what is not served now may be in a moment.
    pub served: Mutex<HashMap<Gvk, ApiResource>>,
    /// What the types of checks have meant so far.
    pub by_typed_name: Mutex<HashMap<String, ApiResource>>,
    /// The resources that the CRDs of the steps so far define.
    pub defined: Mutex<HashMap<Gvk, ApiResource>>,
    /// By API version.
    pub aggregated: Mutex<HashMap<String, ApiResult<bool>>>,
}

pub fn gvk_of(object: &Value) -> Gvk {
    (object.api_version().into(), object.kind().into())
}

impl KnownKinds {
    pub fn expect_crds(&self, objects: &[SourceObject]) {
        for resource in objects.iter().flat_map(|object| defined_by(&object.value)) {
            self.defined.lock().insert((resource.api_version.clone(), resource.kind.clone()), resource);
        }
    }

    /// The resource of a kind that a CRD of the plan defines.
    pub fn expected(&self, gvk: &Gvk) -> Option<ApiResource> {
        self.defined.lock().get(gvk).cloned()
    }

    /// Whether a kind has a namespace, if that is known without a request.
    pub fn is_namespaced(&self, api_version: &str, kind: &str) -> Option<bool> {
        let gvk = (api_version.into(), kind.into());
        let resource = self.known(&gvk).or_else(|| self.expected(&gvk));
        resource
            .or_else(|| kinds::built_in((split_api_version(api_version).0, kind)))
            .map(|found| found.namespaced)
    }

    pub fn known(&self, gvk @ (api_version, kind): &Gvk) -> Option<ApiResource> {
        let built_in = kinds::built_in((split_api_version(api_version).0, kind));
        built_in
            .filter(|resource| resource.api_version == *api_version)
            .or_else(|| self.served.lock().get(gvk).cloned())
    }
}
