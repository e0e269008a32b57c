//! A changed field that cannot change, with and without `--recreate-immutable`.

use lab::{Manifest, claim, configmap, crd, deployment, job, json, object, secret, service, statefulset};

use crate::support::{lab, run_with_a_race};

/// One object for each way that the server has of saying that a field cannot change.
fn immutables(value: &str) -> [Manifest; 7] {
    [
        configmap("frozen", value).set("/immutable", true).mode("serverside"),
        secret("typed", "made-up").set("/type", format!("example.test/{value}")),
        job("once").image(value).set("/spec/suspend", true),
        deployment("web")
            .replicas(0)
            .set("/spec/selector/matchLabels/app", value)
            .set("/spec/template/metadata/labels/app", value),
        statefulset("db").replicas(0).set("/spec/serviceName", value),
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "bound")
            .set("/roleRef", json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": value})),
        object("storage.k8s.io/v1", "StorageClass", "<ns>")
            .set("/provisioner", "example.test/disk")
            .set("/parameters/tier", value),
    ]
}

#[test]
fn a_changed_immutable_field_fails_with_the_ways_out_and_the_flag_recreates_the_object() {
    let lab = lab();
    lab.step("app").objects(immutables("one"));
    lab.kubectl("apply -k app");
    let uids = || lab.kubectl("get -k app -o jsonpath={.items[*].metadata.uid}");
    let before = uids();
    lab.step("app").objects(immutables("two"));

    let refused = lab.run("-k app").fails().wrote_nothing().stderr_has("converge-mode: replace");
    assert_eq!(refused.stderr().matches("--recreate-immutable").count(), 7, "{refused}");
    for field in ["data", "type", "spec.template", "spec.selector", "roleRef", "parameters"] {
        assert!(refused.stderr().contains(&format!("{field}: ")), "no {field} in:\n{refused}");
    }

    lab.run("-k app --recreate-immutable --dry-run=server").succeeds().wrote_nothing();
    lab.run("-k app --recreate-immutable")
        .succeeds()
        .prints_in_order(["job.batch \"once\" deleted from <ns> namespace", "job.batch/once created"]);
    assert!(uids().split(' ').all(|uid| !before.contains(uid)));
    lab.run("-k app").succeeds().wrote_nothing();
}

#[test]
fn the_error_names_the_field_of_a_statefulset_that_changed() {
    let lab = lab();
    lab.step("app").objects([statefulset("db").replicas(0)]);
    lab.kubectl("apply -k app");
    lab.step("app").objects([statefulset("db").replicas(0).set("/spec/serviceName", "other")]);

    lab.run("-k app").fails().stderr_has("StatefulSet <ns>/db").stderr_has("serviceName");
}

#[test]
fn an_object_that_is_invalid_in_another_way_is_not_recreated() {
    let lab = lab();
    lab.step("app").objects([job("once"), service("web")]);
    lab.kubectl("apply -k app");

    for edit in [
        service("web").set("/spec/ports/0/port", 70_000),
        // The server quotes this value, which is no sign that a field cannot change.
        service("web").label("note", "field is immutable"),
        job("once").image("example.test/app:2").set("/spec/template/spec/restartPolicy", "Always"),
    ] {
        lab.step("app").objects([edit]);
        lab.run("-k app --recreate-immutable").fails().stderr_has("app/objects.yaml").wrote_nothing();
    }
}

#[test]
fn what_holds_data_is_never_recreated() {
    let lab = lab();
    let holders = |path: &str, mode: &str, scope: &str| {
        let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadOnlyMany"], "hostPath": {"path": path}});
        [
            claim("data").set("/spec/accessModes/0", mode),
            object("v1", "PersistentVolume", "<ns>").set("/spec", volume),
            crd("<ns>.example.test").set("/spec/scope", scope),
        ]
    };
    lab.step("app").objects(holders("/one", "ReadWriteOnce", "Namespaced"));
    lab.kubectl("apply -k app");
    lab.kubectl("wait --for=condition=established crd/things.<ns>.example.test");

    for edit in holders("/two", "ReadWriteMany", "Cluster") {
        lab.step("app").objects([edit]);
        lab.run("-k app --recreate-immutable")
            .fails()
            .stderr_has("never deletes this object")
            .wrote_nothing();
    }
}

#[test]
fn an_object_that_someone_else_has_just_recreated_is_not_deleted_unseen() {
    let lab = lab();
    lab.create(configmap("a", "1").set("/immutable", true));
    lab.step("app").objects([configmap("a", "2").set("/immutable", true)]);
    let theirs = configmap("a", "1").set("/data", json!({"theirs": "1"}));

    run_with_a_race(&lab, "-k app --recreate-immutable", theirs).succeeds();

    assert_eq!(lab.get("configmap/a")["data"], json!({"key": "2", "theirs": "1"}));
}

#[test]
fn an_immutable_secret_that_drops_a_key_is_recreated() {
    let lab = lab();
    let sealed = secret("a", "1").set("/immutable", true);
    lab.step("app").objects([sealed.clone().set("/stringData/dropped", "2")]);
    lab.kubectl("apply -k app");
    lab.step("app").objects([sealed]);

    lab.run("-k app").fails().stderr_has("--recreate-immutable");
    lab.run("-k app --recreate-immutable").succeeds();

    assert_eq!(lab.get("secret/a")["data"], json!({"key": "MQ=="}));
}
