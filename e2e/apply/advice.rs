//! Each piece of advice, followed to a converged cluster.

use lab::{claim, configmap, deployment, eventually, json, namespace, object, service};

use crate::support::{lab, tracked};

#[test]
fn the_leftover_that_holds_a_node_port_is_named_with_its_delete() {
    let lab = lab();
    let exposed = |name| service(name).set("/spec/type", "NodePort");
    tracked(&lab, "app", [configmap("a", "1"), exposed("old")]);
    lab.run("-k app").succeeds();
    let port = lab.get("service/old")["spec"]["ports"][0]["nodePort"].clone();
    tracked(&lab, "app", [configmap("a", "1"), exposed("new").set("/spec/ports/0/nodePort", port)]);

    let outcome = lab.run("-k app --prune").fails();

    lab.sh(outcome.stderr().lines().find_map(|line| line.split_once("Run: ")).unwrap().1).succeeds();
    lab.run("-k app --prune").succeeds().stdout_has("service/new created");
}

#[test]
fn a_claim_that_has_grown_gives_its_size() {
    let lab = lab();
    let sized = |size: &str| claim("data").set("/spec/resources/requests/storage", size);
    lab.create(sized("5Gi"));
    lab.step("app").objects([sized("1Gi")]);
    lab.run("-k app").fails().stderr_has("grown to 5Gi");

    lab.step("app").objects([sized("5Gi")]);
    lab.run("-k app").succeeds();
}

#[test]
fn an_unquoted_number_is_named_by_its_key() {
    let lab = lab();
    let objects = |port: lab::Value| {
        let env = json!({"name": "LISTEN", "value": port});
        [
            configmap("c", "1").set("/data/PORT", port),
            deployment("web").replicas(0).set("/spec/template/spec/containers/0/env/0", env),
        ]
    };
    lab.step("app").objects(objects(80.into()));
    lab.run("-k app").fails().stderr_has("value of PORT has to be a string").stderr_has("value of LISTEN");

    lab.step("app").objects(objects("80".into()));
    lab.run("-k app").succeeds();
}

#[test]
fn a_stuck_namespace_quotes_the_finalizer_inside_it() {
    let lab = lab();
    lab.create(namespace("<ns>-going"));
    lab.create(
        configmap("held", "1").namespace("<ns>-going").set("/metadata/finalizers/0", "example.test/hold"),
    );
    lab.kubectl("delete namespace <ns>-going --wait=false");
    eventually("it says why", || {
        lab.get("namespace/<ns>-going")["status"].to_string().contains("example.test/hold")
    });
    lab.step("app").objects([namespace("<ns>-going")]);
    lab.run("-k app --timeout=0s").fails().stderr_has("example.test/hold");

    lab.patch("configmap/held -n <ns>-going", json!({"metadata": {"finalizers": null}}));
    lab.run("-k app").succeeds();
}

#[test]
fn a_binding_to_an_account_that_an_overlay_has_moved_gets_a_warning() {
    let lab = lab();
    let rbac = "rbac.authorization.k8s.io";
    let with_subjects_in = |namespace: &str| {
        let subjects = ["agent", "unrelated"]
            .map(|name| json!({"kind": "ServiceAccount", "name": name, "namespace": namespace}));
        let binding = object(&format!("{rbac}/v1"), "RoleBinding", "agent")
            .set("/roleRef", json!({"apiGroup": rbac, "kind": "Role", "name": "reader"}))
            .set("/subjects", json!(subjects));
        lab.step("app").objects([object("v1", "ServiceAccount", "agent"), binding]);
        lab.run("-k app").succeeds()
    };

    with_subjects_in("<ns>-tooling")
        .stderr_has("serviceaccount/agent in <ns>-tooling, which does not exist")
        .stderr_lacks("unrelated");
    with_subjects_in("<ns>").stderr_lacks("does not exist");
    lab.create(namespace("<ns>-tooling"));
    lab.create(object("v1", "ServiceAccount", "agent").namespace("<ns>-tooling"));
    with_subjects_in("<ns>-tooling").stderr_lacks("does not exist");
}
