//! Choosing the steps of a plan.

use lab::Lab;

use crate::support::{PLUGIN, configmaps};

fn headers(lab: &Lab, args: &str) -> String {
    let outcome = lab.run(&format!("{args} --dry-run=client")).succeeds();
    outcome.stdout().lines().filter_map(|line| line.strip_prefix("yconverge ")).collect::<Vec<_>>().join(", ")
}

#[test]
fn several_targets_share_a_plan_whose_dependencies_can_be_left_out() {
    let lab = Lab::offline(PLUGIN);
    lab.write("README.md", "");
    lab.step("db").objects(configmaps("db"));
    lab.step("api").depends_on(["../db"]);
    lab.step("web").depends_on(["../api"]);
    lab.step("cron").depends_on(["../db"]);

    assert_eq!(
        headers(&lab, "README.md cron web web"),
        "dependency db, target cron, dependency api, target web"
    );
    assert_eq!(headers(&lab, "web db --skip-deps"), "target db, target web");
    lab.run("-k cron -k db --dry-run=client").exits(2).stderr_has("-k is given twice");
    lab.run("cron web --inventory=x").exits(2);
}

#[test]
fn the_files_that_a_shell_pattern_matches_beside_directories_are_passed_over_unless_they_may_be_meant() {
    let lab = Lab::offline(PLUGIN);
    lab.step("apps/web").objects(configmaps("web"));
    for file in ["OWNERS", "README.md", "kustomization.yaml", "renovate.json"] {
        lab.write(format!("apps/{file}"), "{}");
    }

    for flag in ["", "-k"] {
        lab.sh(&format!("kubectl yconverge {flag} apps/* --dry-run=client"))
            .succeeds()
            .prints(["configmap/web (dry run)"]);
    }
    lab.write("extra.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}");
    lab.run("apps/web extra.yaml --dry-run=client")
        .exits(2)
        .stderr_has("extra.yaml is a manifest among directories");
    lab.symlink("apps/broken", "nowhere");
    lab.run("apps/web apps/broken --dry-run=client")
        .fails()
        .stderr_has("cannot open the directory apps/broken");
    lab.run("apps/web apps/mistyped --dry-run=client").fails().stderr_has("cannot open the directory");
    lab.run("apps/renovate.json --dry-run=client").fails().stderr_has("is not a directory");
}

#[test]
fn a_pattern_names_steps_in_sorted_order_and_must_match_one() {
    let lab = Lab::offline(PLUGIN);
    for dir in ["apps/b", "apps/a", "odd/[a]", "odd/a"] {
        lab.step(dir).objects(configmaps("c"));
    }
    lab.write("apps/docs/README.md", "");

    lab.step("apps/all").depends_on(["../*", "../../odd/[a]"]);
    assert_eq!(
        headers(&lab, "apps/all"),
        "dependency apps/a, dependency apps/b, dependency odd/[a], target apps/all"
    );
    lab.step("apps/all").depends_on(["../x*"]);
    lab.run("apps/all --print-deps")
        .fails()
        .stderr_has("apps/all/yconverge.yaml")
        .stderr_has("matches no step");
}

#[test]
fn a_flag_of_kubectl_is_pointed_to_what_does_that_here() {
    let lab = Lab::offline(PLUGIN);
    for (flag, hint) in [
        ("--force-conflicts", "serverside-force"),
        ("--force", "--recreate-immutable"),
        ("-R", "manifests"),
        ("-v=6", "no level"),
    ] {
        lab.run(&format!("-k app {flag}")).exits(2).stderr_has(hint).stderr_lacks("--force-inventory");
    }
}
