//! The recipes, as docs/recipes.md has them.

use lab::Lab;

use crate::support::{PLUGIN, lab};

/// Writes each code block of the page to the file that its first line names.
fn with_recipes(lab: Lab) -> Lab {
    for block in include_str!("../../docs/recipes.md").split("```").skip(1).step_by(2) {
        let (_language, text) = block.split_once('\n').unwrap();
        lab.write(text.lines().next().unwrap().strip_prefix("# ").expect("a file name"), text);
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
fn the_settings_of_the_untested_recipes_are_valid() {
    let lab = with_recipes(Lab::offline(PLUGIN));

    for dir in ["kops", "minikube", "kind", "istio"] {
        lab.run(&format!("-k {dir} --dry-run=client")).succeeds();
    }
}
