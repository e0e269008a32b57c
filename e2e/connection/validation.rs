//! The server looks for unknown fields before a step's first write.

use lab::{Manifest, configmap, json, namespace};

use crate::support::lab;

fn typo() -> Manifest {
    configmap("typo", "1").set("/dta", json!({"key": "2"}))
}

#[test]
fn a_typo_in_one_new_object_stops_the_others() {
    let lab = lab();
    lab.step("app").objects([configmap("first", "1").mode("create"), typo(), configmap("last", "1")]);

    lab.run("-k app").fails().stderr_has(r#"unknown field "dta""#).wrote_nothing();
    lab.run("-k app --validate=warn").succeeds().stderr_has(r#"unknown field "dta""#);
}

#[test]
fn a_typo_is_found_in_an_object_whose_namespace_is_new() {
    let lab = lab();
    lab.step("app").objects([namespace("<ns>-new"), typo().namespace("<ns>-new")]);

    lab.run("-k app").fails().stderr_has(r#"unknown field "dta""#);

    assert!(!lab.has("configmap/typo -n <ns>-new"));
}

#[test]
fn a_typo_is_found_for_a_user_who_may_patch_but_not_create() {
    let lab = lab();
    lab.step("app").objects([configmap("typo", "1")]);
    lab.run("-k app").succeeds();
    lab.confine().allow("get patch", "configmaps");
    lab.step("app").objects([typo().set("/data/key", "2")]);

    lab.run("-k app").fails().stderr_has("dta");

    assert_eq!(lab.value("typo"), "1");
}

#[test]
fn an_edit_is_validated_only_if_it_brings_a_field_that_the_live_object_lacks() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    lab.run("-k app").succeeds();

    for (edited, expected) in [(configmap("a", "2"), 0), (configmap("a", "2").set("/immutable", false), 1)] {
        lab.step("app").objects([edited]);
        let requests = lab.run("-k app").succeeds().stdout_has("configured").requests();
        let dry_runs = requests.iter().filter(|request| request.uri.contains("dryRun"));
        assert_eq!(dry_runs.count(), expected, "{requests:?}");
    }
}

#[test]
fn kubectl_fetches_no_schema_for_objects_that_the_server_has_validated() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);

    let outcome = lab.command("-k app").env("KUBECACHEDIR", "<root>/empty-cache").run().succeeds();

    let schemas: Vec<_> =
        outcome.requests().into_iter().filter(|request| request.uri.starts_with("/openapi/v")).collect();
    assert!(schemas.iter().all(|request| request.uri.starts_with("/openapi/v3?")), "{schemas:?}");
}

#[test]
fn a_shape_that_one_step_has_validated_is_not_asked_about_again() {
    let lab = lab();
    lab.step("db").objects([configmap("db", "1")]);
    lab.step("api").objects([configmap("api", "2")]).depends_on(["../db"]);
    lab.step("web").objects([configmap("web", "3").set("/typo", 1)]).depends_on(["../api"]);

    let outcome = lab.run("-k web").fails().stderr_has("unknown field \"typo\"");

    let requests = outcome.requests();
    let dry_runs = requests.iter().filter(|request| request.verb == "create" && !request.is_write());
    assert_eq!(dry_runs.count(), 2, "{requests:#?}");
    assert!(lab.has("configmap/api") && !lab.has("configmap/web"));
}
