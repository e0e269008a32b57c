//! A Namespace and a CRD take every object of theirs along.

use serde_json::Value;

use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;

pub fn contains(container: &Value, id: &ObjectId) -> bool {
    match ObjectId::of(container).group_kind() {
        kinds::NAMESPACE => id.namespace == container.name(),
        kinds::CRD => id.group_kind() == (container.text("/spec/group"), container.text("/spec/names/kind")),
        _ => false,
    }
}
