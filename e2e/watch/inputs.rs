//! `--watch`: every local input of the plan is watched. A client dry run shows that with no cluster.

use std::fs;

use lab::{CUE_MODULE, Lab, Running, Value, configmap, json};

use crate::support::{PLUGIN, configmaps, resave, results, save, watching, with_chart};

#[track_caller]
fn linting(lab: &Lab, args: &str) -> Running {
    watching(lab, &format!("--dry-run=client {args}"))
}

/// Makes a change, and waits for a run that ends well.
#[track_caller]
fn runs_after(watch: &mut Running, change: impl FnOnce()) {
    let before = results(watch).len();
    change();
    watch.wait_until("a run has ended well", |watch| {
        results(watch)[before..].iter().any(|result| !result.contains("error"))
    });
}

#[track_caller]
fn runs_after_a_save_of_each(lab: &Lab, watch: &mut Running, paths: &[&str]) {
    for path in paths {
        println!("saving {path}");
        runs_after(watch, || save(lab, path, lab.read(path) + "\n\n"));
    }
}

fn manifest(name: &str) -> String {
    Value::from(configmap(name, "1")).to_string()
}

#[test]
fn bases_components_patches_generator_files_and_settings_are_watched() {
    let lab = Lab::offline(PLUGIN);
    lab.step("base").objects(configmaps("a")).setting("checks", json!([]));
    lab.step("part").kustomize("kind", "Component").objects(configmaps("b"));
    lab.write("app/patch.yaml", manifest("a"));
    lab.write("app/app.env", "key=1");
    lab.write("app/files/motd", "hello");
    lab.step("app")
        .resource("../base")
        .kustomize("components", json!(["../part"]))
        .kustomize("patches", json!([{"path": "patch.yaml"}]))
        .kustomize("secretGenerator", json!([{"name": "s", "envs": ["app.env"], "files": ["m=files/motd"]}]));

    let inputs = [
        "base/objects.yaml",
        "base/kustomization.yaml",
        "base/yconverge.yaml",
        "part/objects.yaml",
        "app/patch.yaml",
        "app/app.env",
        "app/files/motd",
    ];
    runs_after_a_save_of_each(&lab, &mut linting(&lab, "-k app"), &inputs);
}

#[test]
fn a_file_that_the_config_of_a_transformer_names_is_watched() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/patch.yaml", manifest("a"));
    lab.write(
        "app/edit.yaml",
        "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: patch.yaml}",
    );
    lab.step("app").objects(configmaps("a")).kustomize("transformers", json!(["edit.yaml"]));

    runs_after_a_save_of_each(&lab, &mut linting(&lab, "-k app"), &["app/edit.yaml", "app/patch.yaml"]);
}

#[test]
fn a_file_that_the_config_of_a_generator_names_is_watched() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/app.env", "key=1");
    lab.write(
        "app/make.yaml",
        "{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: m}, envs: [app.env]}",
    );
    lab.step("app").kustomize("generators", json!(["make.yaml"]));

    runs_after_a_save_of_each(&lab, &mut linting(&lab, "-k app"), &["app/make.yaml", "app/app.env"]);
}

#[test]
fn a_chart_its_values_and_a_template_that_is_added_later_are_watched() {
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    let mut watch = linting(&lab, "-k app --enable-helm");

    runs_after_a_save_of_each(
        &lab,
        &mut watch,
        &["app/values.yaml", "app/charts/shop/templates/greeting.yaml"],
    );
    lab.write("app/charts/shop/templates/more/late.yaml", manifest("late"));

    watch.wait_for("configmap/late");
}

#[test]
fn settings_in_cue_and_a_package_that_they_import_are_watched() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects(configmaps("a"));
    lab.write("common/checks.cue", "package common\nchecks: []\n");
    lab.write(
        "app/yconverge.cue",
        format!("package app\nimport \"{CUE_MODULE}/common\"\nstep: checks: common.checks\n"),
    );

    runs_after_a_save_of_each(
        &lab,
        &mut linting(&lab, "-k app"),
        &["app/yconverge.cue", "common/checks.cue"],
    );
}

#[test]
fn inputs_that_are_added_later_are_watched_even_if_they_are_named_before_they_exist() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects(configmaps("a"));
    let mut watch = linting(&lab, "-k app");

    lab.step("app").resource("more/late.yaml");
    watch.wait_for("late.yaml");
    lab.write("app/more/late.yaml", manifest("late"));
    watch.wait_for("configmap/late");

    lab.step("app").depends_on(["../data/db"]);
    watch.wait_for("data/db");
    lab.step("data/db").objects(configmaps("db-v1"));
    watch.wait_for("configmap/db-v1");

    resave(&lab, "data/db/objects.yaml", "v1", "v2");
    watch.wait_for("configmap/db-v2");
}

#[test]
fn a_directory_that_is_deleted_and_comes_back_is_watched_again() {
    let lab = Lab::offline(PLUGIN);
    lab.step("base").objects(configmaps("v1"));
    lab.step("app").resource("../base");
    let mut watch = linting(&lab, "-k app");

    for dir in ["base", "app"] {
        let before = results(&watch).len();
        fs::rename(lab.path(dir), lab.path("away")).unwrap();
        watch.wait_until("it is missed", |watch| results(watch).len() > before);
        runs_after(&mut watch, || fs::rename(lab.path("away"), lab.path(dir)).unwrap());
    }

    lab.edit("base/objects.yaml", "v1", "v2");
    watch.wait_for("configmap/v2");
}

#[test]
fn the_target_of_a_symlink_is_watched_and_so_is_where_a_link_points() {
    let lab = Lab::offline(PLUGIN);
    lab.step("one").objects(configmaps("one-v1"));
    lab.step("two").objects(configmaps("two"));
    lab.symlink("current", "one");
    lab.step("app").resource("../current");
    let mut watch = linting(&lab, "-k app");

    resave(&lab, "one/objects.yaml", "one-v1", "one-v2");
    watch.wait_for("configmap/one-v2");
    lab.symlink("next", "two");
    fs::rename(lab.path("next"), lab.path("current")).unwrap();

    watch.wait_for("configmap/two");
}
