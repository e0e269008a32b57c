//! What has to come first or last, whatever its mode, for one run to install a tree.

use lab::{Lab, claim, configmap, crd, deployment, job, json, namespace, object, secret, thing};

use crate::support::{PLUGIN, dead_webhook, lab};

const GROUP: &str = "<ns>.example.test";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[test]
fn namespaces_and_crds_go_first_and_webhooks_last_across_the_modes() {
    let lab = lab();
    lab.step("app").objects([
        dead_webhook().mode("create"),
        configmap("a", "1").label("guarded", "yes"),
        thing(GROUP, "t").namespace("<ns>-new").mode("create"),
        crd(GROUP).mode("serverside"),
        namespace("<ns>-new"),
    ]);

    lab.run("-k app").succeeds().prints([
        "yconverge converge-mode=serverside",
        "customresourcedefinition.apiextensions.k8s.io/things.<ns>.example.test serverside-applied",
        "namespace/<ns>-new created",
        "yconverge converge-mode=create",
        "thing.<ns>.example.test/t created",
        "configmap/a created",
        "yconverge converge-mode=create",
        "validatingwebhookconfiguration.admissionregistration.k8s.io/<ns> created",
    ]);
}

#[test]
fn an_api_service_goes_last() {
    let lab = Lab::offline(PLUGIN);
    let api_service = object("apiregistration.k8s.io/v1", "APIService", "v1.example.test");
    lab.step("app").objects([api_service.mode("create"), configmap("a", "1")]);

    lab.run("-k app --dry-run=client").succeeds().prints_in_order(["configmap/a", "apiservice."]);
}

#[test]
fn a_kind_from_a_dependency_is_served_in_time() {
    let lab = lab();
    lab.step("crds").objects([crd(GROUP).set("/spec/scope", "Cluster")]);
    lab.step("app").objects([thing(GROUP, "t").mode("replace")]).depends_on(["../crds"]);

    lab.run("-k app -n elsewhere").succeeds().stdout_has("thing.<ns>.example.test/t created");
}

#[test]
fn a_crd_that_the_plan_does_not_use_is_not_awaited() {
    let lab = lab();
    lab.step("app").objects([crd(GROUP).set("/spec/versions/0/served", false), configmap("a", "1")]);

    lab.run("-k app").succeeds().stdout_has("configmap/a created");
}

#[test]
fn a_one_off_job_starts_after_all_that_it_names() {
    let lab = lab();
    let pod = json!({
        "restartPolicy": "Never",
        "serviceAccountName": "runner",
        "imagePullSecrets": [{"name": "registry"}],
        "initContainers": [{"name": "first", "image": "i", "envFrom": [{"configMapRef": {"name": "env"}}]}],
        "containers": [{"name": "main", "image": "i", "env": [
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "login", "key": "key"}}},
        ]}],
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "files", "projected": {"sources": [{"configMap": {"name": "files"}}]}},
        ],
    });
    lab.step("app").objects([
        job("migrate").set("/spec/template/spec", pod).mode("create"),
        configmap("env", "1"),
        configmap("files", "1").mode("replace"),
        secret("login", "made-up").mode("serverside"),
        secret("registry", "made-up"),
        claim("data"),
        object("v1", "ServiceAccount", "runner"),
        object(RBAC, "Role", "reader"),
        object(RBAC, "RoleBinding", "reader")
            .set("/roleRef", json!({"kind": "Role", "name": "reader"}))
            .set("/subjects/0", json!({"kind": "ServiceAccount", "name": "runner"})),
    ]);

    let writes = lab.run("-k app").succeeds().writes();

    assert_eq!((writes.len(), writes[8].as_str()), (9, "create jobs/migrate"), "{writes:?}");
}

#[test]
fn a_one_off_pod_starts_after_its_service_account() {
    let lab = lab();
    let spec = json!({"serviceAccountName": "runner", "containers": [{"name": "main", "image": "i"}]});
    lab.step("app").objects([
        object("v1", "Pod", "once").set("/spec", spec).mode("replace"),
        object("v1", "ServiceAccount", "runner"),
    ]);

    lab.run("-k app").succeeds().prints([
        "serviceaccount/runner created",
        "yconverge converge-mode=replace",
        "pod/once created",
    ]);
}

#[test]
fn what_a_replaced_namespace_or_crd_takes_with_it_is_created_again() {
    let lab = lab();
    lab.step("app").objects([
        namespace("<ns>-preview").mode("replace"),
        configmap("a", "1").namespace("<ns>-preview"),
        crd(GROUP).mode("replace"),
        thing(GROUP, "t"),
    ]);
    lab.run("-k app").succeeds();

    lab.run("-k app --delete-data")
        .succeeds()
        .stdout_has("configmap/a created")
        .stdout_has("example.test/t created");

    assert!(lab.has("configmap/a -n <ns>-preview") && lab.has("things.<ns>.example.test/t"));
}

#[test]
fn a_namespace_that_nothing_could_bring_is_refused_before_any_write() {
    let lab = lab();
    lab.step("app").objects([
        configmap("here", "1"),
        configmap("a", "1").namespace("<ns>-new"),
        deployment("web").namespace("<ns>-new"),
    ]);

    for flags in ["", "--dry-run=server", "--validate=false"] {
        let outcome = lab.run(&format!("app {flags}")).fails().wrote_nothing();
        assert_eq!(
            outcome
                .stderr_has("run: kubectl create namespace <ns>-new")
                .stderr()
                .matches("does not exist")
                .count(),
            1
        );
    }
}

#[test]
fn a_project_goes_before_its_contents_and_an_operator_before_what_needs_its_namespace() {
    let project = || thing(GROUP, "<ns>-new");
    for (bringer, name) in
        [(project(), "things.<ns>.example.test/<ns>-new"), (deployment("operator"), "deployment/operator")]
    {
        let lab = lab();
        let contents = configmap("a", "1").namespace("<ns>-new").mode("create");
        lab.step("crds").objects([crd(GROUP).set("/spec/scope", "Cluster")]);
        lab.run("crds --wait").succeeds();
        lab.step("app").objects([contents, bringer]);
        lab.run("app --dry-run=server").exits(if name.starts_with("things") { 0 } else { 1 });

        let mut run = lab.start("app");
        run.wait_until("what brings the namespace is there", |_| lab.has(name));
        lab.create(namespace("<ns>-new"));

        run.finish().succeeds().stdout_has("configmap/a created");
    }
}

#[test]
fn a_namespace_that_an_earlier_step_may_bring_is_awaited_before_any_write() {
    let lab = lab();
    lab.step("operator").objects([deployment("operator")]);
    lab.step("app")
        .objects([configmap("here", "1"), configmap("a", "1").namespace("<ns>-new")])
        .depends_on(["../operator"]);
    lab.run("app --timeout=1s").fails().stderr_has("kubectl create namespace <ns>-new");
    assert!(!lab.has("configmap/here"));

    let mut run = lab.start("app");
    run.wait_for("does not exist yet");
    lab.create(namespace("<ns>-new"));
    run.finish().succeeds().stdout_has("configmap/a created");
}
