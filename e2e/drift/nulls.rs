//! A key with no value.

use lab::{Lab, Manifest, Value, claim, crd, deployment, json, service, thing};

use crate::support::{configmaps, lab};

/// The sizes lie on both sides of the shortcut by `kubectl create`, and of the split into several calls.
#[test]
fn new_objects_with_nulls_are_stored_as_kubectl_apply_stores_them_at_every_size() {
    let (lab, group) = (lab(), "<ns>.example.test");
    lab.create(crd(group));
    lab.kubectl("wait --for=condition=established crd/things.<ns>.example.test");
    for size in [4, 5, 40] {
        let with_null = |number: usize| match (format!("o{number}"), number) {
            (name, 0) => service(&name).set("/spec/selector/track", Value::Null),
            (name, 1) => thing(group, &name).set("/spec/items", json!([{"name": "a", "on": null}])),
            (name, 2) => deployment(&name)
                .replicas(0)
                .set("/spec/template/spec/containers/0/resources/limits/cpu", Value::Null),
            (name, 3) => configmaps(&name).remove(0).set("/metadata/labels/track", Value::Null),
            (name, _) => configmaps(&name).remove(0).set("/metadata/annotations", Value::Null),
        };
        lab.step("app").objects((0..size).map(with_null));
        let [ours, theirs] = ["yconverge", "apply"].map(|verb| {
            let namespace = format!("<ns>-{verb}-{size}");
            lab.create(lab::namespace(&namespace));
            lab.sh(&format!("kubectl {verb} -k app -n {namespace}")).succeeds();
            stored(&lab, &namespace)
        });
        assert_eq!((ours.len(), &ours), (size, &theirs));
    }
}

/// Charts are full of these.
#[test]
fn a_null_in_a_field_of_a_built_in_kind_does_not_rule_out_the_quicker_command() {
    let lab = lab();
    let with_nulls = |number| {
        let nulls = [
            "/spec/template/metadata/annotations",
            "/spec/template/spec/affinity/podAffinity",
            "/spec/strategy",
        ];
        nulls.iter().fold(deployment(&format!("o{number}")).replicas(0), |it, path| it.set(path, Value::Null))
    };
    lab.step("app").objects((0..5).map(with_nulls));
    lab.create(lab::namespace("<ns>-theirs"));
    lab.sh("kubectl apply -k app -n <ns>-theirs").succeeds();

    lab.run("-k app -v").succeeds().stderr_has("kubectl create").stderr_lacks("kubectl apply");

    let specs = |flag| lab.kubectl(&format!("get deployments -o jsonpath={{.items[*].spec}} {flag}"));
    assert_eq!(specs(""), specs("-n <ns>-theirs"));
    lab.run("-k app").succeeds().wrote_nothing();
}

/// What the sources decide of the objects in a namespace.
fn stored(lab: &Lab, namespace: &str) -> Vec<Value> {
    let list = lab.get(&format!("services,deployments,configmaps,things.<ns>.example.test -n {namespace}"));
    let parts = ["/metadata/labels", "/data", "/spec/selector", "/spec/items", "/spec/template"];
    let items =
        list["items"].as_array().unwrap().iter().filter(|it| it["metadata"]["name"] != "kube-root-ca.crt");
    items.map(|item| json!(parts.map(|part| item.pointer(part)))).collect()
}

#[test]
fn a_null_is_no_opinion_on_what_the_cluster_filled_in_and_removes_what_someone_set() {
    let lab = lab();
    let in_both_modes =
        |object: &dyn Fn(&str) -> Manifest| [object("plain"), object("applied").mode("serverside")];
    let write = |version: &str, class: &dyn Fn(Manifest) -> Manifest| {
        let web = |name: &str| {
            let web =
                deployment(name).replicas(0).label("version", version).set("/spec/strategy", Value::Null);
            web.set("/spec/template/spec/containers/0/imagePullPolicy", Value::Null)
        };
        let data = |name: &str| class(claim(name).label("version", version));
        let exposed = service("web").set("/spec/selector/track", Value::Null);
        lab.step("app")
            .objects([in_both_modes(&data), in_both_modes(&web)].concat().into_iter().chain([exposed]));
    };
    let with_null = |claim: Manifest| claim.set("/spec/storageClassName", Value::Null);
    write("1", &with_null);
    lab.run("-k app").succeeds();
    // A default class would reach the claims of other tests, so this does what its controller does.
    lab.kubectl(r#"patch pvc plain applied --field-manager=kube-controller-manager -p '{"spec":{"storageClassName":"fast"}}'"#);

    lab.run("-k app").succeeds().wrote_nothing();

    lab.patch("service/web", json!({"spec": {"selector": {"track": "theirs"}}}));
    write("2", &with_null);
    lab.run("-k app --diff").exits(1).stdout_has("theirs").stdout_lacks("-  storageClassName");
    lab.run("-k app").succeeds();
    assert_eq!(lab.get("service/web")["spec"]["selector"].get("track"), None);
    lab.run("-k app").succeeds().wrote_nothing();

    write("3", &|claim| claim);
    lab.run("-k app").succeeds();
    for name in ["pvc/plain", "pvc/applied"] {
        assert_eq!(lab.get(name)["spec"]["storageClassName"], "fast");
    }
}

#[test]
fn a_null_removes_a_key_that_came_by_string_data() {
    let lab = lab();
    let secret = || lab::object("v1", "Secret", "s").set("/stringData/a", "made-up");
    lab.step("app").objects([secret().set("/stringData/b", "made-up")]);
    lab.run("app").succeeds();

    lab.step("app").objects([secret().set("/data/b", Value::Null)]);
    lab.run("app").succeeds();

    assert_eq!(lab.get("secret/s")["data"].get("b"), None);
}

#[test]
fn a_class_that_an_earlier_server_side_apply_owns_stays_beside_a_null() {
    let lab = lab();
    lab.may_warn("storageClassName has left the source");
    let data = |class: Value| claim("data").set("/spec/storageClassName", class).mode("serverside");
    lab.step("app").objects([data("fast".into())]);
    lab.run("app").succeeds();

    lab.step("app").objects([data(Value::Null).label("version", "2")]);
    lab.run("app").succeeds();

    assert_eq!(lab.get("pvc/data")["spec"]["storageClassName"], "fast");
    lab.run("app").succeeds().wrote_nothing();
}
