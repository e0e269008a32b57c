//! What a delete takes with it: the one rule, for prunes, recreates and replacements.

use lab::{
    Lab, Manifest, claim, configmap, crd, deployment, eventually, json, object, secret, service, statefulset,
    thing,
};

use crate::support::{configmaps, lab, listed, tracked};

const GROUP: &str = "<ns>.example.test";

fn give_owner(lab: &Lab, dependent: &str, owner: &str) {
    let owner = lab.get(owner);
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid});
    lab.patch(dependent, json!({"metadata": {"ownerReferences": [reference]}}));
}

#[test]
fn a_statefulset_whose_claims_would_go_with_it_is_kept_until_its_policy_changes() {
    let lab = lab();
    let policy = |word: &str| json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": word}});
    let set = statefulset("db").set("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted", "Delete");
    tracked(&lab, "app", [configmap("a", "1"), set]);
    lab.run("-k app").succeeds();
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app --prune")
        .succeeds()
        .stderr_has("statefulset.apps/db in <ns> is kept for now")
        .stderr_has("whenDeleted");

    lab.patch("statefulset/db", json!({"spec": policy("Retain")}));
    lab.run("-k app --prune").succeeds().stdout_has("statefulset.apps/db pruned");
}

#[test]
fn an_object_that_owns_a_claim_through_others_is_not_pruned() {
    let lab = lab();
    tracked(&lab, "app", [crd(GROUP), thing(GROUP, "db")]);
    lab.run("-k app").succeeds();
    lab.create(configmap("between", "1"));
    lab.create(claim("data"));
    give_owner(&lab, "configmap/between", "things.<ns>.example.test/db");
    give_owner(&lab, "pvc/data", "configmap/between");
    tracked(&lab, "app", [crd(GROUP)]);

    for flag in ["--dry-run=server", ""] {
        lab.run(&format!("-k app --prune {flag}"))
            .succeeds()
            .stderr_has("persistentvolumeclaim/data")
            .stdout_lacks("pruned");
    }
    assert!(lab.has("things.<ns>.example.test/db"));
}

#[test]
fn an_object_that_owns_a_claim_is_not_recreated_and_is_replaced_with_a_warning() {
    let lab = lab();
    let sealed = |value| configmap("db", value).set("/immutable", true);
    lab.create(sealed("1"));
    lab.create(claim("data"));
    give_owner(&lab, "pvc/data", "configmap/db");

    lab.step("app").objects([sealed("2")]);
    lab.run("-k app --recreate-immutable").fails().stderr_has("persistentvolumeclaim/data");
    assert_eq!(lab.value("db"), "1");

    lab.step("app").objects([sealed("2").mode("replace")]);
    lab.run("-k app").fails().stderr_has("it owns persistentvolumeclaim/data").wrote_nothing();
    lab.run("-k app --delete-data").succeeds();
}

#[test]
fn what_a_source_holds_is_detached_from_an_owner_that_goes() {
    for (flag, maker) in [("--prune", None), ("", Some(configmap("maker", "1").mode("replace")))] {
        let lab = lab();
        tracked(&lab, "db", [secret("login", "made-up")]);
        tracked(&lab, "app", configmaps("a maker")).depends_on(["../db"]);
        lab.run("-k app").succeeds();
        lab.create(configmap("stray", "1"));
        for dependent in ["secret/login", "configmap/stray"] {
            give_owner(&lab, dependent, "configmap/maker");
        }
        let uid = lab.uid("secret/login");
        tracked(&lab, "app", configmaps("a").into_iter().chain(maker)).depends_on(["../db"]);

        lab.run(&format!("-k app {flag} --dry-run=server")).succeeds().wrote_nothing();
        lab.run(&format!("-k app {flag}")).succeeds().stderr_has("secret/login in <ns> is detached");

        eventually("the garbage collector has been there", || !lab.has("configmap/stray"));
        assert_eq!(lab.uid("secret/login"), uid);
    }
}

fn endpoints() -> Manifest {
    object("v1", "Endpoints", "db")
        .set("/subsets/0", json!({"addresses": [{"ip": "10.1.2.3"}], "ports": [{"port": 80}]}))
}

#[test]
fn endpoints_are_back_after_their_service_is_replaced_whichever_comes_first() {
    let lab = lab();
    lab.may_warn("v1 Endpoints is deprecated");
    let service = service("db").unset("/spec/selector");
    lab.step("app").objects([service.clone().mode("replace"), endpoints()]);
    lab.run("-k app").succeeds();
    lab.run("-k app").succeeds().stdout_has("endpoints/db created");

    lab.step("app").objects([service.clone().mode("replace"), endpoints().mode("create")]);
    lab.run("-k app").succeeds().stderr_has("endpoints/db in <ns> was garbage-collected with service/db");
    assert_eq!(lab.get("endpoints/db")["subsets"][0]["addresses"][0]["ip"], "10.1.2.3");

    lab.step("app").objects([service.set("/spec/clusterIP", "None"), endpoints()]);
    lab.run("-k app --recreate-immutable").succeeds();
    assert!(lab.has("endpoints/db"));
}

#[test]
fn a_service_is_not_pruned_from_under_the_endpoints_of_the_source() {
    let lab = lab();
    lab.may_warn("v1 Endpoints is deprecated");
    tracked(&lab, "app", [service("db").unset("/spec/selector"), endpoints()]);
    lab.run("-k app").succeeds();
    tracked(&lab, "app", [endpoints()]);

    lab.run("-k app --prune").succeeds().stderr_has("in use by endpoints/db").stdout_lacks("pruned");
}

#[test]
fn an_object_that_the_source_only_added_to_is_kept_whoever_made_it() {
    let lab = lab();
    lab.create(configmap("created", "theirs"));
    lab.write("theirs.json", lab::Value::from(configmap("applied", "theirs")).to_string());
    lab.kubectl("apply --server-side --field-manager=them -f theirs.json");
    let addition = |name| object("v1", "ConfigMap", name).set("/data/extra", "1").mode("serverside");
    tracked(&lab, "app", [configmap("a", "1"), addition("created"), addition("applied"), addition("ours")]);
    lab.run("-k app").succeeds();
    lab.run("-k app").succeeds();
    lab.patch("configmap/ours", json!({"data": {"key": "by hand"}}));
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app --prune")
        .succeeds()
        .prints(["configmap/a unchanged", "configmap/ours pruned"])
        .stderr_has("belongs to them");

    assert_eq!([lab.value("created"), lab.value("applied")], ["theirs"; 2]);
    assert_eq!(listed(&lab, "app"), ["a"]);
}

#[test]
fn a_workload_that_the_source_took_over_whole_is_pruned() {
    let lab = lab();
    lab.create(deployment("web"));
    tracked(&lab, "app", [configmap("a", "1"), deployment("web").mode("serverside-force")]);
    lab.run("-k app").succeeds();
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app --prune").succeeds().stdout_has("deployment.apps/web pruned");
}

#[test]
fn the_keep_marks_of_helm_flux_and_argo_hold() {
    let lab = lab();
    let marked = [
        configmap("helm", "1").annotation("helm.sh/resource-policy", "keep"),
        configmap("flux", "1").label("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        configmap("argo", "1").annotation("argocd.argoproj.io/sync-options", "Replace=true,Prune=false"),
    ];
    tracked(&lab, "app", configmaps("a").into_iter().chain(marked));
    lab.run("-k app").succeeds();
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app --prune").succeeds().prints(["configmap/a unchanged"]).stderr_has("resource-policy");
}

#[test]
fn nothing_is_pruned_beside_a_pvc_whose_owner_cannot_be_looked_up() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a old"));
    lab.run("app").succeeds();
    lab.create(crd(GROUP));
    lab.kubectl("wait --for=condition=Established crd/things.<ns>.example.test");
    lab.create(thing(GROUP, "between"));
    lab.create(claim("data"));
    give_owner(&lab, "things.<ns>.example.test/between", "configmap/old");
    give_owner(&lab, "pvc/data", "things.<ns>.example.test/between");
    tracked(&lab, "app", configmaps("a"));
    let proxy = lab.reverse_proxy("");
    let lookups = proxy.intercept(|request| request.path.ends_with(".example.test/v1"));

    let mut run = lab.start("app --prune");
    while let Some(lookup) = lookups.next_of(&mut run) {
        lookup.reply(503, &[], "down");
    }

    run.finish().fails().stdout_lacks("pruned").stderr_has("cannot read the owner");
}
