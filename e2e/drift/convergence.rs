//! The cluster ends as the source says: what left it goes, and its choice among alternatives wins.

use lab::{Lab, Manifest, Value, configmap, crd, deployment, job, json, object, service, statefulset, thing};

use crate::support::{dead_webhook, lab};

const POD: &str = "/spec/template/spec";
const MODES: [Option<&str>; 2] = [None, Some("serverside-force")];

fn web() -> Manifest {
    deployment("web").replicas(0)
}

fn write(lab: &Lab, mode: Option<&str>, manifest: Manifest) {
    lab.step("app").objects([mode.into_iter().fold(manifest, Manifest::mode)]);
}

/// The diff has `shown`, the run makes it so, and then there is nothing left to do.
fn converges(lab: &Lab, shown: &str) {
    lab.run("-k app --diff").exits(1).stdout_has(shown).wrote_nothing();
    lab.run("-k app").succeeds();
    lab.run("-k app").succeeds().wrote_nothing();
}

fn live(lab: &Lab, pointer: &str) -> Value {
    lab.get("deployment/web").pointer(pointer).cloned().unwrap_or_default()
}

#[test]
fn a_dropped_service_account_goes_and_a_new_strategy_wins_in_one_rollout() {
    for mode in [None, Some("serverside")] {
        let lab = lab();
        write(&lab, mode, web().set(&format!("{POD}/serviceAccountName"), "robot"));
        lab.run("-k app").succeeds();

        write(&lab, mode, web().image("new").set("/spec/strategy/type", "Recreate"));
        converges(&lab, "-      serviceAccountName: robot");

        assert_eq!(live(&lab, &format!("{POD}/serviceAccountName")), Value::Null);
        assert_eq!(live(&lab, "/spec/strategy"), json!({"type": "Recreate"}));
        assert!(lab.kubectl("get replicasets -o name").lines().count() <= 2);
    }
}

#[test]
fn the_sources_alternative_wins_over_one_that_was_set_by_hand() {
    let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]);
    let source = web().set(&format!("{POD}/containers/0/env"), env.clone());
    for mode in MODES {
        let lab = lab();
        write(&lab, mode, source.clone());
        lab.run("-k app").succeeds();
        lab.kubectl("set env deployment/web A=by-hand");
        if mode.is_some() {
            write(&lab, Some("serverside"), source.clone());
            lab.run("-k app").fails().stderr_has("kubectl-set has set").stderr_has("serverside-force");
            write(&lab, mode, source.clone());
        }

        converges(&lab, "by-hand");

        assert_eq!(live(&lab, &format!("{POD}/containers/0/env")), env);
    }
}

#[test]
fn a_dropped_field_is_taken_from_helm_and_any_other_holder_is_named() {
    let with = |names: &[&str]| {
        web().set(
            &format!("{POD}/containers/0/env"),
            names.iter().map(|name| json!({"name": name, "value": "1"})).collect::<Value>(),
        )
    };
    for (manager, left) in [("helm", 1), ("operator", 2)] {
        let lab = lab();
        lab.may_warn("env[GOES] has left the source");
        lab.write("theirs.json", Value::from(with(&["STAYS", "GOES"])).to_string());
        lab.kubectl(&format!("create --field-manager={manager} -f theirs.json"));
        write(&lab, Some("serverside"), with(&["STAYS", "GOES"]));
        lab.run("-k app").succeeds();

        write(&lab, Some("serverside"), with(&["STAYS"]));
        let outcome = lab.run("-k app").succeeds();

        assert_eq!(live(&lab, &format!("{POD}/containers/0/env")).as_array().unwrap().len(), left);
        assert_eq!(
            outcome.stderr().contains("env[GOES] has left the source, but stays, as operator"),
            left == 2
        );
    }
}

#[test]
fn a_dropped_field_that_no_table_knows_is_named_if_it_stays_and_is_no_default() {
    let lab = lab();
    let pinned =
        service("web").set("/spec/ipFamilyPolicy", "PreferDualStack").set("/spec/sessionAffinity", "None");
    write(&lab, None, pinned);
    lab.run("-k app").succeeds();
    write(&lab, None, service("web"));

    lab.run("-k app")
        .succeeds()
        .stderr_has("spec.ipFamilyPolicy has left the source, but stays")
        .stderr_lacks("sessionAffinity");
}

#[test]
fn a_service_that_is_no_longer_headless_is_an_immutable_change() {
    for mode in MODES {
        let lab = lab();
        write(&lab, mode, service("web").set("/spec/clusterIP", "None"));
        lab.run("-k app").succeeds();
        write(&lab, mode, service("web"));

        lab.run("-k app").fails().stderr_has("spec.clusterIP").stderr_has("--recreate-immutable");
        lab.run("-k app --recreate-immutable").succeeds();

        assert_ne!(lab.get("service/web")["spec"]["clusterIP"], "None");
    }
}

#[test]
fn a_custom_resource_can_drop_its_resource_version_and_move_to_a_new_api_version() {
    let lab = lab();
    let group = "<ns>.example.test";
    let version = |name: &str, fields: Value| {
        let schema =
            json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        json!({"name": name, "served": true, "storage": name == "v2", "schema": {"openAPIV3Schema": schema}})
    };
    let size = json!({"type": "integer"});
    let versions = json!([
        version("v1", json!({"size": size})),
        version("v2", json!({"size": size, "colour": {"type": "string", "default": "grey"}}))
    ]);
    let write = |objects: [Manifest; 2]| {
        lab.step("app")
            .objects(objects.into_iter().chain([crd(group).set("/spec/versions", versions.clone())]))
    };
    let sized = |name, size: u32| thing(group, name).set("/spec", json!({"size": size}));
    write([sized("plain", 1), sized("sided", 1).mode("serverside")]);
    lab.run("-k app").succeeds();
    let pinned = lab.get("things.<ns>.example.test/plain")["metadata"]["resourceVersion"].clone();
    write([sized("plain", 2).set("/metadata/resourceVersion", pinned), sized("sided", 1).mode("serverside")]);
    lab.run("-k app").succeeds();

    write([
        sized("plain", 3),
        sized("sided", 3).mode("serverside").set("/apiVersion", "<ns>.example.test/v2"),
    ]);

    converges(&lab, "size: 3");
}

#[test]
fn beside_tcp_and_udp_on_one_port_the_rest_merges_as_in_kubectl() {
    let [ours, theirs] = ["<ns>", "<ns>-theirs"];
    let lab = lab();
    lab.create(lab::namespace(theirs));
    let ports = json!([{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}]);
    let source = |volume: Value| {
        let mounts = json!([{"name": "v", "mountPath": "/a"}, {"name": "v", "mountPath": "/b"}]);
        web()
            .set(&format!("{POD}/tolerations/0/operator"), "Exists")
            .set(&format!("{POD}/volumes/0"), volume)
            .set(&format!("{POD}/containers/0/volumeMounts"), mounts)
    };
    let edit = json!({"spec": {"template": {"spec": {
        "tolerations": [{"operator": "Exists", "key": "narrow"}],
        "volumes": [{"name": "ca", "emptyDir": {}}],
        "containers": [{"name": "main", "volumeMounts": [{"name": "ca", "mountPath": "/ca"}]}],
    }}}});
    for volume in [
        json!({"name": "v", "configMap": {"name": "c"}}),
        json!({"name": "v", "secret": {"secretName": "s"}}),
    ] {
        lab.step("app")
            .objects([source(volume.clone()).set(&format!("{POD}/containers/0/ports"), ports.clone())]);
        lab.step("theirs").objects([source(volume)]);
        lab.run("-k app").succeeds();
        lab.kubectl(&format!("apply -k theirs -n {theirs}"));
        let [merged, expected] = [ours, theirs].map(|namespace| {
            let pod = lab.get(&format!("deployment/web -n {namespace}")).pointer(POD).unwrap().clone();
            lab.kubectl(&format!("patch deployment/web -n {namespace} -p '{edit}'"));
            let sorted = |list: &Value| {
                list.as_array()
                    .unwrap()
                    .iter()
                    .map(Value::to_string)
                    .collect::<std::collections::BTreeSet<_>>()
            };
            [&pod["tolerations"], &pod["volumes"], &pod["containers"][0]["volumeMounts"]].map(sorted)
        });
        assert_eq!(merged, expected);
    }
}

#[test]
fn a_diff_shows_drift_in_a_replace_pod_and_a_key_dropped_from_a_large_object() {
    let lab = lab();
    let pod = object("v1", "Pod", "p")
        .set("/spec/containers/0", json!({"name": "c", "image": "one"}))
        .mode("replace");
    let large = configmap("large", &"x".repeat(270_000)).mode("replace");
    lab.step("app").objects([pod.clone(), large.clone().set("/data/dropped", "1")]);
    lab.run("-k app").succeeds();
    lab.run("-k app --diff").succeeds();

    lab.kubectl("set image pod/p c=drifted");
    lab.step("app").objects([pod, large]);

    lab.run("-k app --diff").exits(1).stdout_has("drifted").stdout_has("-  dropped");
}

#[test]
fn empty_values_are_not_sent_again_and_a_long_number_stays_a_string() {
    for mode in MODES {
        let lab = lab();
        let group = "<ns>.example.test";
        let objects = [
            service("web").set("/spec/clusterIP", "").set("/spec/ports/0/nodePort", Value::Null),
            configmap("c", &format!("0b{}", "10".repeat(40))).set("/data/blank", Value::Null),
            thing(group, "t").set("/status", json!({})),
        ];
        lab.step("app").objects(
            objects
                .map(|object| mode.into_iter().fold(object, Manifest::mode))
                .into_iter()
                .chain([crd(group)]),
        );
        lab.run("-k app").succeeds();

        lab.run("-k app").succeeds().wrote_nothing();
    }
}

#[test]
fn a_dead_webhook_does_not_block_its_own_repair_and_a_job_still_waits_for_what_it_names() {
    let lab = lab();
    lab.may_warn("it is still running");
    lab.create(dead_webhook());
    let guarded = || configmap("c", "1").label("guarded", "yes");
    lab.step("probe").objects([guarded()]);
    lab::eventually("the webhook is in force", || {
        lab.run("-k probe --dry-run=server --timeout=0s").code() != Some(0)
    });
    let migrate =
        job("migrate").mode("replace").set(&format!("{POD}/containers/0/envFrom/0/configMapRef/name"), "c");
    lab.step("app").objects([guarded(), migrate, dead_webhook().set("/webhooks/0/failurePolicy", "Ignore")]);

    lab.run("-k app").succeeds().prints_in_order([
        "<ns> configured",
        "configmap/c created",
        "job.batch/migrate created",
    ]);
}

#[test]
fn a_larger_claim_template_leaves_the_pods_and_names_the_claims() {
    let lab = lab();
    let template = |size: &str| json!([{"metadata": {"name": "disk"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}}]);
    lab.step("app").objects([statefulset("db").set("/spec/volumeClaimTemplates", template("1Gi"))]);
    lab.run("-k app").succeeds();
    lab::eventually("it has a pod", || lab.has("pod/db-0"));
    let pod = lab.uid("pod/db-0");
    lab.step("app").objects([statefulset("db").set("/spec/volumeClaimTemplates", template("2Gi"))]);

    lab.run("-k app").fails().stderr_has("--recreate-immutable").stderr_has("patch pvc disk-db-0");
    lab.run("-k app --recreate-immutable").succeeds().stderr_has("patch pvc disk-db-0");

    assert_eq!(lab.uid("pod/db-0"), pod);
    lab.run("-k app").succeeds().wrote_nothing();
}
