//! A read that keeps failing stops what depends on it, and nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lab::{Exchange, Lab, configmap, deployment, job, json, namespace, object};

use crate::support::{PLUGIN, lab, refuse, tracked, with_templates, writes_to};

#[test]
fn a_hook_that_cannot_be_read_holds_back_the_step() {
    for code in [403, 404, 429] {
        let lab = lab();
        tracked(&lab, "app", [configmap("a", "1"), job("migrate").annotation("yconverge/hook", "pre")]);
        let proxy = lab.reverse_proxy("");
        proxy.handle(move |request| {
            if request.path.contains("/jobs/migrate") { refuse(request, code) } else { request.forward() }
        });

        let run = lab.run("app --timeout=1s").fails().stderr_has("Job <ns>/migrate");

        assert!(writes_to(&run, "configmaps jobs").is_empty(), "{run}");
    }
}

#[test]
fn a_random_value_that_may_not_be_read_is_not_replaced() {
    let lab = lab();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db, labels: {yolean.se/converge-mode: serverside}}, \
                  stringData: {password: {{ randAlphaNum 16 }} }}";
    with_templates(&lab, [configmap("a", "1")], secret);
    lab.run("app").succeeds();
    lab.confine().allow("*", "configmaps leases").allow("create patch", "secrets");

    let run = lab.run("app").fails().stderr_has("cannot read secret/db in <ns>");

    assert!(writes_to(&run, "secrets").is_empty());
}

#[test]
fn an_api_that_is_down_keeps_a_namespace_and_stops_only_a_chart_that_asks_for_it() {
    let lab = Lab::on_own_cluster(PLUGIN);
    lab.step("home").objects([namespace("home")]);
    lab.run("home").succeeds();
    let spec = json!({
        "group": "down.example.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "missing"},
    });
    lab.step("api").objects([
        object("apiregistration.k8s.io/v1", "APIService", "v1.down.example.test").set("/spec", spec)
    ]);
    lab.run("api").succeeds();
    lab::eventually("the API is listed", || lab.kubectl("get --raw /apis").contains("down.example.test"));

    lab.run("home --delete --delete-data --timeout=1s")
        .fails()
        .stderr_has("repair or delete the APIService v1.down.example.test")
        .wrote_nothing();
    with_templates(&lab, [configmap("a", "1")], "");
    lab.run("app").succeeds();
    with_templates(
        &lab,
        [configmap("a", "2")],
        r#"# {{ .Capabilities.APIVersions.Has "down.example.test/v1/Thing" }}"#,
    );
    lab.run("app").fails().stderr_has("as that API is down").wrote_nothing();
    lab.run("home api --delete --delete-data --dry-run=server")
        .succeeds()
        .stdout_has("namespace/home deleted");
}

#[test]
fn a_preview_that_loses_the_cluster_tries_no_later_wave() {
    let without_backend = |request: Exchange| request.reply(503, &[], "no healthy upstream");
    for end in [drop, without_backend] {
        let lab = lab();
        let in_wave =
            |wave: usize| configmap(&format!("c{wave}"), "1").annotation("yconverge/wave", &wave.to_string());
        lab.step("app").objects((0..5).map(in_wave));
        let (proxy, is_gone) = (lab.reverse_proxy(""), Arc::new(AtomicBool::new(false)));
        proxy.handle(move |request| {
            is_gone.fetch_or(request.method != "GET", Ordering::SeqCst);
            if is_gone.load(Ordering::SeqCst) { end(request) } else { request.forward() }
        });

        lab.run("app --diff --timeout=2s").exits(2).stderr_has("<ns>/c0").stderr_lacks("<ns>/c4");
    }
}

#[test]
fn a_recreated_deployment_has_its_autoscalers_count_after_a_retry() {
    let lab = lab();
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "web")
        .set("/spec", json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 9}));
    let web = deployment("web").unset("/spec/replicas");
    lab.step("app").objects([web.clone(), scaler.clone()]);
    lab.run("app").succeeds();
    lab.patch("deployment/web", json!({"spec": {"replicas": 4}}));
    let web =
        web.set("/spec/selector/matchLabels/app", "new").set("/spec/template/metadata/labels/app", "new");
    lab.step("app").objects([web, scaler]);
    let (proxy, has_failed) = (lab.reverse_proxy(""), AtomicBool::new(false));
    proxy.handle(move |request| {
        let is_create =
            request.method == "POST" && request.is_write() && request.path.contains("/deployments");
        if is_create && !has_failed.swap(true, Ordering::SeqCst) {
            refuse(request, 429)
        } else {
            request.forward()
        }
    });

    lab.run("app --recreate-immutable").succeeds().stderr_has("retrying");

    assert_eq!(lab.get("deployment/web")["spec"]["replicas"], 4);
}

#[test]
fn a_preview_does_not_excuse_a_full_quota_by_its_namesake_in_another_namespace() {
    let lab = lab();
    let quota = |count: &str| object("v1", "ResourceQuota", "small").set("/spec/hard/count~1secrets", count);
    lab.create(quota("0"));
    lab.patch_status(
        "resourcequota/small",
        json!({"hard": {"count/secrets": "0"}, "used": {"count/secrets": "0"}}),
    );
    lab.create(namespace("<ns>-other"));
    lab.step("app").objects([quota("5").namespace("<ns>-other"), lab::secret("a", "1")]);

    lab.run("app --dry-run=server").fails().stderr_has("exceeded quota");
}

#[test]
fn a_run_may_open_more_files_than_its_shell_allows() {
    let lab = lab();
    lab.step("app")
        .objects([configmap("a", "1")])
        .checks([lab::exec("test $(ulimit -Sn) -gt 256").timeout("1s")]);

    lab.sh("ulimit -Sn 256; kubectl yconverge app").succeeds();
}

#[test]
fn a_user_may_get_the_rights_in_a_new_namespace_from_the_step_itself() {
    let lab = lab();
    let rbac = |kind, name| object("rbac.authorization.k8s.io/v1", kind, name);
    let binding = |kind, role: &str| {
        rbac(kind, "<ns>")
            .set("/roleRef", json!({"kind": "ClusterRole", "name": role}))
            .set("/subjects/0", json!({"kind": "User", "name": lab.confined_user()}))
    };
    let rule = json!({"apiGroups": ["*"], "resources": ["namespaces", "rolebindings", "clusterroles"], "verbs": ["get", "create", "bind"]});
    lab.create(rbac("ClusterRole", "<ns>").set("/rules/0", rule));
    lab.create(binding("ClusterRoleBinding", "<ns>"));
    lab.confine().allow("get", "pods");
    let late = configmap("a", "1").annotation("yconverge/wave", "1");
    lab.step("app")
        .objects([namespace("<ns>-new"), binding("RoleBinding", "cluster-admin"), late])
        .kustomize("namespace", "<ns>-new");

    lab.run("app").succeeds().stdout_has("configmap/a created");
}
