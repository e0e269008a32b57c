//! Settings as they are written. The doc comments become the JSON Schema's descriptions.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const DURATION: &str = r"^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$";
const VARIABLE: &str = "^[A-Za-z_][A-Za-z0-9_]*$";

/// How a directory is converged by kubectl yconverge.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a map of settings")]
#[schemars(rename = "yconverge.yaml")]
pub struct Spec<Check = CheckSpec, Action = ActionSpec> {
    /// Directories to converge first, or patterns of them, relative to this file.
    pub depends_on: Option<Vec<Text>>,
    /// Commands to run in order, after the dependencies and before the render.
    pub before: Option<Vec<Action>>,
    /// Checks to run in order after the apply.
    pub checks: Option<Vec<Check>>,
    /// `[NAMESPACE/]NAME` of a ConfigMap that lists what was applied, for --prune.
    pub inventory: Option<Text>,
    /// Patterns of the kubeconfig contexts in which the step may run.
    pub contexts: Option<Vec<Text>>,
    /// Patterns of plain manifests to apply, in a directory with no kustomization.
    pub manifests: Option<Vec<Text>>,
    /// Names of environment variables. `${NAME}` in the objects' string values is replaced with each one's value.
    #[schemars(inner(pattern(VARIABLE)))]
    pub variables: Option<Vec<Text>>,
    /// A command that gets the step's objects on stdin, and prints the objects to apply.
    pub render: Option<Text>,
    /// Patterns of more files for --watch to follow, such as those that a command reads.
    pub inputs: Option<Vec<Text>>,
    /// Lets kustomize render helmCharts, as --enable-helm does.
    pub enable_helm: Option<bool>,
    /// Rolls the step's workloads when a ConfigMap or Secret of the step that they use is edited.
    pub restart_on_config_change: Option<bool>,
    /// Waits until every object of the step is ready, as --wait does.
    pub wait: Option<bool>,
    /// Takes the place of --timeout for this step, unless that flag is given.
    #[schemars(pattern(DURATION))]
    pub timeout: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "lowercase", rename_all_fields = "camelCase")]
#[schemars(rename = "Check", tag = "kind")]
pub enum CheckSpec {
    /// Waits for a condition, as kubectl wait does.
    Wait {
        /// TYPE/NAME, such as job/migrate.
        resource: Text,
        /// `condition=NAME[=VALUE]`, `jsonpath={PATH}[=VALUE]`, `create` or `delete`.
        r#for: Text,
        namespace: Option<Text>,
        description: Option<Text>,
        #[schemars(pattern(DURATION))]
        timeout: Option<Text>,
    },
    /// Waits for a Deployment, StatefulSet or DaemonSet, as kubectl rollout status does.
    Rollout {
        /// TYPE/NAME, such as deployment/web.
        resource: Text,
        namespace: Option<Text>,
        description: Option<Text>,
        #[schemars(pattern(DURATION))]
        timeout: Option<Text>,
    },
    /// Runs a command again and again until it passes.
    Exec {
        /// Runs under sh -c in the caller's directory, with CONTEXT and NAMESPACE set.
        command: Text,
        namespace: Option<Text>,
        description: Option<Text>,
        #[schemars(pattern(DURATION))]
        timeout: Option<Text>,
    },
    /// Requests a URL from inside the cluster, through a Gateway.
    Gateway {
        url: Text,
        /// The status codes that pass. The default is 200.
        #[schemars(inner(range(min = 100, max = 599)))]
        expect_code: Option<Vec<u16>>,
        /// A regular expression for the Location header.
        expect_location: Option<Text>,
        /// The address to connect to. The default is the first address of a Gateway.
        resolve: Option<Text>,
        /// Only Gateways of this class count.
        gateway_class_name: Option<Text>,
        /// Accepts any certificate, for a development cluster that has no trusted one.
        #[serde(rename = "insecureSkipTLSVerify")]
        insecure_skip_tls_verify: Option<bool>,
        namespace: Option<Text>,
        description: Option<Text>,
        #[schemars(pattern(DURATION))]
        timeout: Option<Text>,
    },
}

/// A command that runs before the render, in the directory of this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with a command")]
#[schemars(rename = "Action")]
pub struct ActionSpec {
    pub description: Option<Text>,
    /// Runs under sh -e, at most once, and never in a preview.
    pub command: Text,
    /// If this exits with 0, the action is skipped.
    pub unless: Option<Text>,
    /// Runs in place of the command in a preview.
    pub preview: Option<Text>,
    /// The default is 10m.
    #[schemars(pattern(DURATION))]
    pub timeout: Option<Text>,
}

// A string that may lack its quotes, as in `command: true` or `timeout: 60`.
#[derive(JsonSchema)]
#[schemars(inline)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Text(text)),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Ok(Text(scalar.to_string())),
            other => Err(D::Error::custom(format!("expected a string, found {other}"))),
        }
    }
}

pub const CUE_SCHEMA: &str = include_str!("schema.cue");

pub fn json_schema() -> String {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    format!("{:#}\n", generator.into_root_schema_for::<Spec>().as_value())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::k8s::json::Json;

    /// The fields of a definition, with `?` after the optional ones.
    fn cue_fields(name: &str) -> BTreeSet<String> {
        let body = CUE_SCHEMA.split(&format!("\n#{name}: {{\n")).nth(1).unwrap().split("\n}").next().unwrap();
        let lines = body.lines().map(str::trim).filter(|line| !line.starts_with("//"));
        lines
            .filter_map(|line| line.split_once(':'))
            .map(|(field, _)| field.replace(['"', '!'], ""))
            .collect()
    }

    fn json_fields(schema: &Value) -> BTreeSet<String> {
        let mark =
            |field: &String| if schema.list("/required").contains(&field.as_str().into()) { "" } else { "?" };
        schema.entries("/properties").map(|(field, _)| format!("{field}{}", mark(field))).collect()
    }

    #[test]
    fn the_cue_definitions_have_the_fields_of_the_types() {
        let schema: Value = serde_json::from_str(&json_schema()).unwrap();
        let kinds = schema.list("/definitions/Check/oneOf");
        assert_eq!(kinds.len(), 4);
        for (kind, name) in kinds.iter().zip(["Wait", "Rollout", "Exec", "Gateway"]) {
            assert_eq!(kind.text("/properties/kind/const"), name.to_lowercase());
            assert_eq!(cue_fields(name), json_fields(kind));
        }
        let elsewhere = ["dependsOn?", "checks?"].map(String::from).into();
        assert_eq!(cue_fields("Settings"), &json_fields(&schema) - &elsewhere);
        assert_eq!(cue_fields("Action"), json_fields(schema.at("/definitions/Action")));
    }
}
