//! `--wait`: what counts as ready, kind by kind.

use lab::{
    Lab, Manifest, Pod, Value, claim, configmap, crd, deployment, exec, job, json, object, service,
    statefulset, thing,
};

use crate::support::lab;

const GROUP: &str = "<ns>.example.test";
const THING: &str = "things.<ns>.example.test/t";
const BRIEFLY: &str = "-k app --wait --timeout=2s";

fn pod(name: &str) -> Manifest {
    object("v1", "Pod", name)
        .set("/spec/containers/0", json!({"name": "main", "image": "example.test/app:1"}))
}

/// Applied already, so that a short timeout bounds nothing but the wait.
fn with_applied(objects: impl IntoIterator<Item = Manifest>) -> Lab {
    let lab = lab();
    lab.step("app").objects(objects);
    lab.run("-k app").succeeds();
    lab
}

fn conditions(ready: &str, other: &str) -> Value {
    json!({"conditions": [{"type": "Ready", "status": ready}, {"type": other, "status": "True", "reason": "Why"}]})
}

#[test]
fn workloads_are_unready_until_their_pods_run() {
    let agent = deployment("agent").set("/kind", "DaemonSet").unset("/spec/replicas");
    let lab = with_applied([
        configmap("a", "1"),
        deployment("web"),
        statefulset("db"),
        agent,
        job("once"),
        pod("solo"),
    ]);

    lab.run(BRIEFLY)
        .fails()
        .stderr_has("<ns>/web is not ready after 2s")
        .stderr_has("<ns>/db is not ready")
        .stderr_has("<ns>/once is not ready")
        .stderr_has("<ns>/solo is not ready");

    lab.node().runs_everything();
    lab.run("-k app --wait").succeeds();
}

#[test]
fn the_wait_comes_before_the_checks_and_before_the_next_step() {
    let lab = lab();
    let is_ready = "test $(kubectl get deployment/db -o jsonpath={.status.readyReplicas}) = 1";
    lab.step("db").objects([deployment("db")]).checks([exec(is_ready).timeout("0s")]);
    lab.step("app").objects([configmap("app", "1")]).depends_on(["../db"]);

    let mut run = lab.start("-k app --wait");
    run.wait_until("it has looked again", |run| {
        run.requests().iter().filter(|request| request.to_string() == "get deployments/db").count() > 3
    });
    assert!(!lab.has("configmap/app"));
    lab.node().runs_everything();

    run.finish().succeeds().stdout_has("configmap/app created");
}

#[test]
fn a_failed_job_or_pod_ends_the_wait_at_once() {
    for workload in [job("bad"), pod("bad").set("/spec/restartPolicy", "Never")] {
        let lab = lab();
        lab.node().mark("bad", Pod::Failed);
        lab.step("app").objects([workload, deployment("slow")]);

        lab.run("-k app --wait --timeout=1h")
            .fails()
            .stderr_has("will not become ready")
            .stderr_has("exit code 1");
    }
}

#[test]
fn a_claim_blocks_unless_it_waits_for_its_first_consumer() {
    let class = object("storage.k8s.io/v1", "StorageClass", "<ns>-lazy")
        .set("/provisioner", "example.test/none")
        .set("/volumeBindingMode", "WaitForFirstConsumer");
    let of_class = |name, class| claim(name).set("/spec/storageClassName", class);
    let lab = with_applied([class, of_class("lazy", "<ns>-lazy"), of_class("eager", "<ns>-none")]);

    lab.run(BRIEFLY)
        .fails()
        .stderr_has("<ns>/eager is not ready")
        .stderr_has("Pending, not Bound")
        .stderr_lacks("lazy");
}

#[test]
fn a_load_balancer_blocks_until_it_has_an_address() {
    let lab = with_applied([service("inner"), service("outer").set("/spec/type", "LoadBalancer")]);

    lab.run(BRIEFLY).fails().stderr_has("its load balancer has no address").stderr_lacks("inner");

    lab.patch_status("service/outer", json!({"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}));
    lab.run("-k app --wait").succeeds();
}

#[test]
fn a_custom_resource_goes_by_ready_reconciling_and_stalled_and_is_ready_with_no_status() {
    let lab = with_applied([crd(GROUP), thing(GROUP, "t")]);
    lab.run("-k app --wait").succeeds();

    lab.patch_status(THING, conditions("False", "Other"));
    lab.run(BRIEFLY).fails().stderr_has("Ready=False");

    lab.patch_status(THING, conditions("True", "Reconciling"));
    lab.run(BRIEFLY).fails().stderr_has("Reconciling=True: Why");

    lab.patch_status(THING, conditions("False", "Stalled"));
    lab.run("-k app --wait --timeout=1h").fails().stderr_has("Stalled=True: Why");
}

#[test]
fn a_custom_resource_whose_crd_prints_ready_waits_for_its_controller() {
    let column = json!({"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"});
    let lab = with_applied([
        crd(GROUP).set("/spec/versions/0/additionalPrinterColumns/0", column),
        thing(GROUP, "t"),
    ]);

    lab.run(BRIEFLY).fails().stderr_has("it has no Ready condition yet");

    lab.patch_status(THING, conditions("True", "Other"));
    lab.run("-k app --wait").succeeds();
}

#[test]
fn a_printed_condition_from_before_the_last_change_does_not_count() {
    let column = json!({"name": "P", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Programmed')].status"});
    let gateway = |size: u32| {
        [
            crd(GROUP).set("/spec/versions/0/additionalPrinterColumns/0", column.clone()),
            thing(GROUP, "t").set("/spec/size", size),
        ]
    };
    let programmed =
        |at: u32| json!({"conditions": [{"type": "Programmed", "status": "True", "observedGeneration": at}]});
    let lab = with_applied(gateway(1));
    lab.patch_status(THING, programmed(1));
    lab.step("app").objects(gateway(2));

    lab.run(BRIEFLY).fails().stderr_has("its status is for generation 1");

    lab.patch_status(THING, programmed(2));
    lab.run("-k app --wait").succeeds();
}

#[test]
fn a_crd_whose_names_are_taken_will_not_become_ready() {
    let lab = with_applied([crd(GROUP)]);
    let rival =
        crd(GROUP).set("/metadata/name", "rivals.<ns>.example.test").set("/spec/names/plural", "rivals");
    lab.step("app").objects([rival]);

    lab.run("-k app --wait --timeout=1h").fails().stderr_has("NamesAccepted=False");
}

#[test]
fn many_objects_are_read_in_one_call() {
    let lab = lab();
    lab.step("app").objects((0..20).map(|number| configmap(&format!("c{number}"), "1")));

    let mut requests = lab.run("-k app --wait").succeeds().requests();

    requests.retain(|request| request.resource == "configmaps" && request.verb != "create");
    assert_eq!(requests.len(), 2, "one read before the apply and one after, not {requests:?}");
}
