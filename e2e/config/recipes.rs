//! The recipes, as docs/recipes.md has them.

use lab::{Lab, eventually, free_port};

use crate::support::{PLUGIN, code_blocks, configmaps, lab};

/// Writes each file of the page to the path in its first line.
fn with_recipes(lab: Lab) -> Lab {
    for (language, text) in code_blocks(include_str!("../../docs/recipes.md")) {
        if language != "sh" {
            lab.write(text.lines().next().unwrap().strip_prefix("# ").expect("a file name"), text);
        }
    }
    lab
}

#[test]
fn the_opentofu_recipe_feeds_an_output_to_a_config_map() {
    let lab = with_recipes(lab());
    let bucket = || lab.get("configmap/cloud")["data"]["BUCKET"].clone();

    lab.run("-k cloud").succeeds().prints_in_order([
        "yconverge before 2/3 cloud resources",
        "Apply complete!",
        "configmap/cloud created",
    ]);
    assert_eq!(bucket(), "shop-assets");

    std::fs::remove_file(lab.path("cloud/cloud.env")).unwrap();
    lab.run("-k cloud").succeeds().stdout_lacks("Apply complete!").wrote_nothing();

    lab.edit("cloud/main.tf", "shop-assets", "shop-media");
    lab.run("-k cloud --dry-run=server").succeeds().stdout_has("1 to change").wrote_nothing();
    assert!(!lab.read("cloud/terraform.tfstate").contains("shop-media"));

    lab.run("-k cloud").succeeds().stdout_has("configmap/cloud configured");
    assert_eq!(bucket(), "shop-media");
}

#[test]
fn an_action_starts_a_cluster_in_which_the_later_steps_land_and_the_next_run_skips_it() {
    let lab = with_recipes(lab());
    lab.shim("minikube", include_str!("../../testdata/minikube.sh"));
    lab.step("app").objects(configmaps("a")).depends_on(["../minikube"]).setting("inventory", "app");
    let ports = [(); 3].map(|()| free_port().to_string()).join(" ");

    let first = lab.command("-k app --context=shop").env("PORTS", &ports).run().succeeds();
    first.prints_in_order(["Context \"shop\" created", "configmap/a created"]).wrote_nothing();
    lab.sh("kubectl --context=shop get configmap a app").succeeds();

    let second = lab.run("-k app --context=shop").succeeds();
    second.stdout_has("configmap/a unchanged").stdout_lacks("Context").stderr_lacks("1 action run");

    lab.sh("rm $HOME/machine/on").succeeds();
    eventually("the servers have ended", || !lab.home().join("machine").exists());
}

#[test]
fn the_settings_of_the_untested_recipes_are_valid() {
    let lab = with_recipes(Lab::offline(PLUGIN));
    for chart in ["base", "istiod"] {
        let description = format!("{{apiVersion: v2, name: {chart}, version: 1.0.0}}");
        lab.write(format!("istio/charts/{chart}/Chart.yaml"), description);
        lab.write(format!("istio/charts/{chart}/values.yaml"), "{}");
    }

    for dir in ["kops", "minikube", "istio"] {
        lab.run(&format!("-k {dir} --dry-run=client")).succeeds();
    }
}
