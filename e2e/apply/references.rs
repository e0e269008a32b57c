//! The one list of what an object needs: for the order, for dry runs and for prunes.

use lab::{Manifest, claim, configmap, deployment, exec, json, object, secret};

use crate::support::{PLUGIN, configmaps, lab, tracked};

fn account(name: &str) -> Manifest {
    object("v1", "ServiceAccount", name)
}

fn pod(field: &str, name: &str) -> Manifest {
    object("v1", "Pod", "p")
        .set("/spec/containers/0", json!({"name": "c", "image": "app"}))
        .set(&format!("/spec/{field}"), name)
}

fn token() -> Manifest {
    object("v1", "Secret", "token")
        .set("/type", "kubernetes.io/service-account-token")
        .annotation("kubernetes.io/service-account.name", "ci")
}

fn ingress() -> Manifest {
    object("networking.k8s.io/v1", "Ingress", "web")
        .set("/spec/defaultBackend/service", json!({"name": "web", "port": {"number": 80}}))
}

#[test]
fn what_admission_looks_up_comes_first_between_steps_and_between_modes() {
    // A default class would bear on the other tests.
    let lab = lab::Lab::on_own_cluster(PLUGIN);
    let ingress_class =
        object("networking.k8s.io/v1", "IngressClass", "edge").set("/spec/controller", "example.test/edge");
    let storage_class =
        object("storage.k8s.io/v1", "StorageClass", "disk").set("/provisioner", "example.test/disk");
    let pairs = [
        (
            object("scheduling.k8s.io/v1", "PriorityClass", "high").set("/value", 1),
            pod("priorityClassName", "high"),
        ),
        (
            object("node.k8s.io/v1", "RuntimeClass", "vm").set("/handler", "vm"),
            pod("runtimeClassName", "vm").set("/metadata/name", "q"),
        ),
        (account("ci"), token()),
        (ingress_class.annotation("ingressclass.kubernetes.io/is-default-class", "true"), ingress()),
        (storage_class.annotation("storageclass.kubernetes.io/is-default-class", "true"), claim("data")),
    ];
    let order = |outcome: lab::Outcome| -> Vec<bool> {
        let is_needed = |write: &String| write.contains("classes/") || write.contains("serviceaccounts/");
        let mut order: Vec<_> = outcome.succeeds().writes().iter().map(is_needed).collect();
        order.dedup();
        order
    };
    for (needed, user) in pairs.clone() {
        lab.step("slow").checks([exec("sleep 0.5")]);
        lab.step("platform").objects([needed]).depends_on(["../slow"]);
        lab.step("app").objects([user]);
        lab.step("all").depends_on(["../platform", "../app"]);
        assert_eq!(order(lab.run("-k all")), [true, false]);
    }

    lab.kubectl(
        "delete --wait=false priorityclass/high runtimeclass/vm secret/token sa/ci ingressclass/edge sc/disk",
    );
    let renamed = |(at, (needed, user)): (usize, (Manifest, Manifest))| {
        [needed, user.set("/metadata/name", format!("n{at}")).mode("serverside")]
    };
    lab.step("one").objects(pairs.into_iter().enumerate().flat_map(renamed));
    assert_eq!(order(lab.run("-k one")), [true, false]);
}

#[test]
fn a_dry_run_excuses_a_missing_object_only_by_its_kind_name_and_namespace() {
    let lab = lab();
    lab.create(lab::namespace("<ns>-b"));
    for (other, code) in
        [(account("web"), 0), (configmap("web", "1"), 1), (account("web").namespace("<ns>-b"), 1)]
    {
        lab.step("app").objects([other, pod("serviceAccountName", "web")]);
        lab.run("-k app --dry-run=server").exits(code);
    }
}

#[test]
fn a_prune_keeps_what_a_workload_an_account_or_an_ingress_still_names() {
    let lab = lab();
    let runner = account("runner").set("/imagePullSecrets/0/name", "pull");
    tracked(&lab, "app", [configmap("a", "1"), runner, secret("pull", "made-up"), secret("cert", "made-up")]);
    lab.run("-k app").succeeds();
    lab.create(deployment("web").replicas(0).set("/spec/template/spec/serviceAccountName", "runner"));
    lab.create(ingress().set("/spec/tls/0/secretName", "cert"));
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app --prune")
        .succeeds()
        .prints(["configmap/a unchanged"])
        .stderr_has("in use by serviceaccount/runner");

    lab.kubectl("delete deployment/web ingress/web --cascade=foreground");
    lab.run("-k app --prune").succeeds().stderr_has("3 pruned");
}
