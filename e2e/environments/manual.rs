//! The page on CI, run from top to bottom.

use lab::Lab;

use super::add_context;
use crate::support::{PLUGIN, code_blocks};

#[test]
fn the_commands_of_the_page_work() {
    let lab = Lab::on_own_cluster(PLUGIN);
    lab.node().runs_everything();
    lab.copy_in(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/environments"), ".");
    for name in ["staging", "prod"] {
        add_context(&lab, name, "default");
    }
    let mut script = String::from(
        "set -e; export PR=7 COMMIT=new DB_PASSWORD=made-up
         git init -q; git add .; git -c user.name=ci -c user.email=ci@example.test commit -qm first
         kubectl yconverge prod --context=prod --image shop/web=shop/web:earlier\n",
    );
    for block in code_blocks(include_str!("../../docs/ci.md")) {
        match block {
            ("sh", lines) => script += lines,
            ("yaml", file) => lab.write(file.lines().next().unwrap().strip_prefix("# ").unwrap(), file),
            _ => {}
        }
    }

    lab.sh(&script).succeeds().stdout_has("deployment.apps/web deleted").never_says("made-up");

    assert!(lab.read("../prod.diff").contains("+        image: shop/web:new"));
    assert_eq!(
        lab.kubectl("get deployments -A -o jsonpath={..containers[0].image}"),
        "shop/web:earlier shop/web:new"
    );
}
