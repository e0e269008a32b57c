//! `-n` never lets a run act in another namespace in its place.

use lab::{claim, configmap, namespace, thing};

use crate::support::{cluster_scoped_crd, lab};

const REFUSAL: &str = "-n <ns>-pr places no object";

#[test]
fn a_flag_that_places_nothing_neither_writes_nor_deletes_elsewhere() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1"), claim("data")]).kustomize("namespace", "<ns>");
    lab.run("app -n <ns>-pr").fails().stderr_has(REFUSAL).stderr_has("<ns>/a").wrote_nothing();
    lab.run("app -n <ns>-pr --dry-run=client").fails().stderr_has(REFUSAL);
    lab.run("app -n <ns>").succeeds();
    lab.run("app -n <ns>-pr --delete --delete-data").fails().stderr_has(REFUSAL).wrote_nothing();
}

#[test]
fn a_placed_dependency_does_not_excuse_a_target_but_a_dependency_may_have_its_own_namespace() {
    let lab = lab();
    lab.create(namespace("<ns>-pr"));
    lab.step("placed").objects([configmap("placed", "1")]);
    lab.step("fixed").objects([configmap("fixed", "1")]).kustomize("namespace", "<ns>");
    lab.run("placed fixed -n <ns>-pr").succeeds();
    lab.run("placed fixed -n <ns>-pr --delete").fails().stderr_has(REFUSAL).wrote_nothing();

    lab.step("app").objects([configmap("app", "1")]).depends_on(["../fixed"]);
    lab.run("app -n <ns>-pr").succeeds();
    lab.step("fixed").depends_on(["../placed"]);
    lab.run("fixed -n <ns>-pr").fails().stderr_has(REFUSAL).wrote_nothing();
}

#[test]
fn a_cluster_scoped_custom_object_is_not_placed_and_a_late_render_counts() {
    let lab = lab();
    let objects = [thing("<ns>.example.test", "a"), configmap("a", "1").namespace("<ns>")];
    lab.step("app").objects(objects.clone().into_iter().chain([cluster_scoped_crd()]));
    lab.run("app -n <ns>-pr").fails().stderr_has(REFUSAL).wrote_nothing();
    lab.run("app").succeeds();
    lab.step("app").objects(objects).setting("before", crate::support::action("true"));
    lab.run("app -n <ns>-pr").fails().stderr_has(REFUSAL).wrote_nothing();
}

#[test]
fn the_namespace_of_a_late_step_is_refused_before_an_earlier_step_writes() {
    let lab = lab();
    lab.step("db").objects([configmap("db", "1")]).kustomize("namespace", "<ns>");
    lab.step("app")
        .objects([configmap("a", "1")])
        .kustomize("namespace", "<ns>")
        .depends_on(["../db"])
        .setting("render", "cat");
    lab.run("app -n <ns>-pr").fails().stderr_has(REFUSAL).wrote_nothing();
}

#[test]
fn closing_an_environment_takes_no_data_outside_it() {
    let lab = lab();
    for (data, name) in
        [(claim("data").namespace("<ns>"), "<ns>/data"), (namespace("<ns>"), "Namespace <ns>")]
    {
        lab.step("app").objects([configmap("a", "1"), data]);
        lab.run("app -n <ns>-pr --delete --delete-data")
            .fails()
            .stderr_has(&format!("{name}, which is outside -n"));
    }
}
