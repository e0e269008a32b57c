//! What a custom resource says about itself in the columns that its CRD prints.

use serde_json::Value;

use crate::k8s::json::{Json, condition};
use crate::text::pattern::pattern;

/// A condition whose type ends in one of these has to be true.
const POSITIVE: [&str; 11] = [
    "Accepted",
    "Available",
    "Established",
    "Healthy",
    "Installed",
    "Programmed",
    "Ready",
    "Reconciled",
    "Succeeded",
    "Success",
    "Synced",
];
/// A condition whose type ends in one of these must not be true.
const NEGATIVE: [&str; 6] = ["Degraded", "Error", "Failed", "NotReady", "Stalled", "Unhealthy"];
/// A phase, state or health is not ready if it has one of these in it, as `CreateFailed` does.
const FAILURES: [&str; 8] =
    ["degraded", "error", "failed", "failing", "failure", "invalid", "unavailable", "unhealthy"];
/// Nor if it is one of these. As a part, as in `ProvisioningSucceeded`, they say nothing.
const UNREADY: &str = "creating initializing missing notready pending progressing provisioning red \
    terminating unknown";

pattern!(CONDITION_TYPE, r#"^\.status\.conditions\[.*type\s*==\s*['"]([^'"]+)"#);

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Positive(String),
    Negative(String),
    /// A JSON pointer.
    Phase(String),
}

/// The columns that bear on readiness.
pub fn of(crd: &Value, version: &str) -> Vec<Column> {
    let column = |path: &str| {
        if let Some(found) = CONDITION_TYPE.captures(path) {
            let ends_in = |words: &[&str]| words.iter().any(|word| found[1].ends_with(word));
            let name = found[1].to_owned();
            return if ends_in(&NEGATIVE) {
                Some(Column::Negative(name))
            } else {
                ends_in(&POSITIVE).then_some(Column::Positive(name))
            };
        }
        let lower = path.to_lowercase();
        let is_phase = lower == ".status.status"
            || ["phase", "state", "health", "health.status"].iter().any(|end| lower.ends_with(end));
        (lower.starts_with(".status.") && is_phase).then(|| Column::Phase(path.replace('.', "/")))
    };
    let versions = crd.list("/spec/versions").iter().filter(|served| served.text("/name") == version);
    versions
        .flat_map(|served| served.list("/additionalPrinterColumns"))
        .filter_map(|printed| column(printed.text("/jsonPath")))
        .collect()
}

impl Column {
    pub fn requires(&self, condition: &str) -> bool {
        matches!(self, Column::Positive(name) if name == condition)
    }

    /// What this column has against the object's readiness.
    pub fn objection(&self, object: &Value) -> Option<String> {
        match self {
            Column::Positive(name) => match condition(object, name) {
                Some(found) => (!found.is_true()).then(|| found.to_string()),
                None => Some(format!("it has no {name} condition yet")),
            },
            Column::Negative(name) => {
                condition(object, name).filter(|found| found.is_true()).map(|found| found.to_string())
            }
            Column::Phase(pointer) => {
                let phase = object.text(pointer);
                is_bad(phase).then(|| format!("its {} is {phase}", pointer[1..].replace('/', ".")))
            }
        }
    }

    /// A phase that is not set yet says nothing either way.
    pub fn can_judge(&self, object: &Value) -> bool {
        !matches!(self, Column::Phase(pointer) if object.text(pointer).is_empty())
    }
}

fn is_bad(phase: &str) -> bool {
    let phase = phase.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let has = |word: &&str| phase.contains(word) && !phase.contains(&format!("no{word}"));
    FAILURES.iter().any(has) || UNREADY.split_whitespace().any(|word| word == phase)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::yaml;

    #[test]
    fn the_shapes_of_gateway_api_argo_and_crossplane_are_understood() {
        let table = [
            (
                ".status.conditions[?(@.type==\"Programmed\")].status",
                "conditions: [{type: Programmed, status: 'False'}]",
                true,
            ),
            (
                ".status.conditions[?(@.type=='Synced')].status",
                "conditions: [{type: Ready, status: 'True'}]",
                true,
            ),
            (
                ".status.conditions[?(@.type == 'Degraded')].status",
                "conditions: [{type: Degraded, status: 'False'}]",
                false,
            ),
            (
                ".status.conditions[?(@.type=='Paused')].status",
                "conditions: [{type: Paused, status: 'False'}]",
                false,
            ),
            (
                ".status.conditions[?(@.type=='ReconcileSuccess')].status",
                "conditions: [{type: ReconcileSuccess, status: 'False'}]",
                true,
            ),
            (".status.health.status", "health: {status: Degraded}", true),
            (".status.phase", "phase: Failed", true),
            (".status.phase", "phase: PartiallyFailed", true),
            (".status.state", "state: TLS_FAILED", true),
            (".status.state", "state: Not Ready", true),
            (".status.state", "state: NoError", false),
            (".status.phase", "phase: Cluster in healthy state", false),
            (".status.phase", "phase: ProvisioningSucceeded", false),
            (".status.colour", "colour: red", false),
        ];
        for (path, status, objects) in table {
            let version = json!({"name": "v1", "additionalPrinterColumns": [{"jsonPath": path}]});
            let crd = json!({"spec": {"versions": [version]}});
            let object = yaml(&format!("status: {{{status}}}"));
            assert_eq!(
                of(&crd, "v1").iter().any(|column| column.objection(&object).is_some()),
                objects,
                "{path}"
            );
        }
    }
}
