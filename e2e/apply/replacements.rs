//! The old object goes only if the new one can come.

use lab::{Lab, Manifest, Outcome, configmap, crd, job, json, service, thing};

use crate::support::{configmaps, lab, tracked};

#[test]
fn a_service_stays_if_its_new_cluster_ip_is_taken() {
    let lab = lab();
    lab.create(service("holder"));
    lab.create(service("web"));
    let taken = lab.get("service/holder")["spec"]["clusterIP"].clone();
    lab.step("app").objects([service("web").set("/spec/clusterIP", taken).mode("replace")]);

    lab.run("-k app").fails().stderr_has("allocated to service/holder").wrote_nothing();
}

#[test]
fn an_object_stays_if_the_new_one_is_too_large_to_store() {
    let lab = lab();
    let group = "<ns>.example.test";
    lab.step("app").objects([crd(group), thing(group, "t").mode("replace")]);
    lab.run("-k app").succeeds();
    lab.step("app")
        .objects([crd(group), thing(group, "t").mode("replace").set("/spec/text", "x ".repeat(900_000))]);

    lab.run("-k app").fails().stderr_has("too large").wrote_nothing();
}

/// Replaces `object`, and has the first create of it refused, as a policy might do in the meantime.
fn replace_with_refusal(lab: &Lab, object: Manifest) -> Outcome {
    tracked(lab, "app", [configmap("a", "1"), object.mode("replace")]);
    let proxy = lab.reverse_proxy("");
    let creates = proxy.intercept(|request| request.is_write() && request.path.contains("kubectl-create"));
    let mut run = lab.start("-k app");
    let refusal = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Forbidden", "code": 403, "message": "not today"});
    creates.next_of(&mut run).unwrap().reply(403, &["Content-Type: application/json"], &refusal.to_string());
    run.finish().fails().stderr_has("not today")
}

#[test]
fn the_old_object_is_put_back_if_the_create_fails_and_stays_in_the_inventory() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a old"));
    lab.run("-k app").succeeds();
    let (managers, kubeconfig) =
        (lab.get("configmap/old")["metadata"]["managedFields"].clone(), lab.read(lab.kubeconfig()));

    replace_with_refusal(&lab, configmap("old", "2")).stderr_has("has been put back");

    assert_eq!(
        (lab.value("old").as_str(), &lab.get("configmap/old")["metadata"]["managedFields"]),
        ("1", &managers)
    );
    lab.write(lab.kubeconfig(), kubeconfig);
    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune").succeeds().stdout_has("configmap/old pruned");
}

#[test]
fn a_job_is_not_put_back() {
    let lab = lab();
    lab.may_warn("it is still running");
    lab.create(job("migrate"));

    replace_with_refusal(&lab, job("migrate")).stderr_has("would run it again");

    assert!(!lab.has("job/migrate"));
}

#[test]
fn data_is_replaced_only_with_delete_data_and_a_preview_tells_the_same() {
    let lab = lab();
    let all = |value| [configmap("first", value).mode("create"), configmap(value, "1").mode("create")];
    lab.step("app").objects(all("one").into_iter().chain([lab::claim("data").mode("replace")]));
    lab.run("app").succeeds();
    let before = lab.uid("pvc/data");

    lab.step("app").objects(all("two").into_iter().chain([lab::claim("data").mode("replace")]));
    lab.run("app").fails().stderr_has("could destroy data").stderr_has("--delete-data").wrote_nothing();
    lab.run("app --dry-run=server").fails().stderr_has("--delete-data");
    lab.run("app --diff").exits(2).stderr_has("--delete-data");
    lab.run("app --delete-data").succeeds();
    assert_ne!(lab.uid("pvc/data"), before);
}

#[test]
fn delete_data_replaces_neither_marked_data_nor_the_crd_of_someone_elses_object() {
    let lab = lab();
    let marked = lab::claim("data").annotation("helm.sh/resource-policy", "keep");
    lab.step("claim").objects([marked.mode("replace")]);
    lab.step("crd").objects([lab::crd("<ns>.example.test").mode("replace")]);
    lab.run("claim").succeeds();
    lab.run("crd --wait").succeeds();
    lab.create(lab::thing("<ns>.example.test", "theirs"));
    lab.run("claim --delete-data").fails().stderr_has("it has the keep mark").wrote_nothing();
    lab.run("crd --delete-data").fails().stderr_has("/theirs in <ns> has to stay").wrote_nothing();
}
