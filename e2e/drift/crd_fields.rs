//! A change to a CRD drops no field that a stored object uses.

use lab::{Manifest, crd, json, thing};

use crate::support::{lab, tracked};

const GROUP: &str = "<ns>.example.test";

fn with_fields(fields: &[&str]) -> Manifest {
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let root = json!({"type": "object", "properties": {"spec": {"type": "object"}}});
    let empty = crd(GROUP).set("/spec/versions/0/schema/openAPIV3Schema", root);
    fields.iter().fold(empty, |crd, name| crd.set(&format!("{spec}/properties/{name}/type"), "string"))
}

#[test]
fn a_field_that_someone_has_set_goes_only_with_delete_data() {
    let lab = lab();
    let default = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/tier/default";
    lab.step("app").objects([with_fields(&["zone", "unused", "tier"]).set(default, "low")]);
    lab.run("app --wait").succeeds();
    lab.step("theirs").objects([thing(GROUP, "theirs").set("/spec/zone", "north")]);
    lab.kubectl("apply --server-side -k theirs");
    lab.step("app").objects([with_fields(&["zone"])]);
    lab.run("app").succeeds();

    lab.step("app").objects([with_fields(&[])]);
    let refusal =
        "lacks spec.zone, so the server would drop that from thing.<ns>.example.test/theirs in <ns>";
    lab.run("app").fails().stderr_has(refusal).wrote_nothing();
    lab.run("app --diff").exits(2).stderr_has(refusal);
    lab.run("app --delete-data").succeeds();
}

#[test]
fn a_field_that_a_later_step_removes_or_prunes_does_not_count() {
    let lab = lab();
    let in_zone = |name| thing(GROUP, name).set("/spec/zone", "north").set("/spec/size", "s");
    lab.step("crds").objects([with_fields(&["zone", "size"])]);
    tracked(&lab, "app", [in_zone("edited"), in_zone("pruned")]).depends_on(["../crds"]);
    lab.run("app").succeeds();

    lab.step("crds").objects([with_fields(&["size"])]);
    tracked(&lab, "app", [in_zone("edited").unset("/spec/zone")]);
    lab.run("app").fails().stderr_has("/pruned in <ns>");
    lab.run("crds").fails().stderr_has("/edited in <ns>");
    lab.run("app --prune").succeeds();
}
