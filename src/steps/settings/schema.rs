//! Schemas of the settings files, for editors and for `cue vet`.

use super::spec::Spec;

pub const CUE: &str = include_str!("schema.cue");

pub fn json() -> String {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    format!("{:#}\n", generator.into_root_schema_for::<Spec>().as_value())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;
    use crate::k8s::json::Json;

    /// The fields of a definition, with `?` after the optional ones.
    fn cue_fields(name: &str) -> BTreeSet<String> {
        let body = CUE.split(&format!("\n#{name}: {{\n")).nth(1).unwrap().split("\n}").next().unwrap();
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
        let schema: Value = serde_json::from_str(&json()).unwrap();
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
