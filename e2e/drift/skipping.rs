//! Only what could change is sent, and reads cost what the step costs.

use lab::{
    Lab, Manifest, Outcome, configmap, crd, deployment, eventually, json, namespace, object, secret, service,
    thing,
};

use crate::support::{PLUGIN, lab};

fn configmaps(prefix: &str, count: usize) -> Vec<Manifest> {
    (0..count).map(|number| configmap(&format!("{prefix}{number:03}"), "1")).collect()
}

/// Its requests for ConfigMaps, reads too.
fn asked(outcome: &Outcome) -> Vec<String> {
    let requests = outcome.requests().into_iter().filter(|request| request.resource == "configmaps");
    let mut requests: Vec<_> = requests.map(|request| request.to_string()).collect();
    requests.sort();
    requests
}

#[test]
fn what_the_server_respells_is_still_unchanged() {
    for mode in [None, Some("serverside")] {
        let lab = lab();
        let container = json!({
            "name": "main", "image": "example.test/app:1", "args": [], "stdin": false,
            "env": [{"name": "EMPTY", "value": ""}],
            "resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}},
        });
        let web = deployment("web").set("/spec/template/spec/containers/0", container);
        let objects = [secret("login", "hunter2-hunter2"), service("web"), web];
        lab.step("app").objects(objects.map(|object| mode.into_iter().fold(object, Manifest::mode)));
        lab.run("-k app").succeeds();

        lab.run("-k app").succeeds().wrote_nothing().prints_in_order([
            "secret/login unchanged",
            "service/web unchanged",
            "deployment.apps/web unchanged",
        ]);
    }
}

#[test]
fn only_the_edited_the_drifted_and_the_deleted_are_sent() {
    let lab = lab();
    let mut objects = configmaps("c", 8);
    lab.step("app").objects(objects.clone());
    lab.run("-k app").succeeds();
    objects[0] = configmap("c000", "edited");
    lab.step("app").objects(objects);
    lab.patch("configmap/c001", json!({"data": {"key": "drifted"}}));
    lab.kubectl("delete configmap/c002");
    lab.patch("configmap/c003", json!({"data": {"theirs": "harmless"}}));

    lab.run("-k app").succeeds().wrote([
        "patch configmaps/c000",
        "patch configmaps/c001",
        "create configmaps/c002",
    ]);

    assert_eq!([lab.value("c000"), lab.value("c001")], ["edited", "1"]);
}

#[test]
fn drift_that_kubectl_would_clear_from_a_strategy_is_not_skipped() {
    let lab = lab();
    lab.step("app").objects([deployment("web").set("/spec/strategy/type", "RollingUpdate")]);
    let surge = || lab.get("deployment/web")["spec"]["strategy"]["rollingUpdate"]["maxSurge"].take();
    lab.run("-k app").succeeds();

    for command in ["kubectl apply -k app", "kubectl yconverge -k app"] {
        lab.patch("deployment/web", json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 9}}}}));
        lab.sh(command).succeeds();
        assert_eq!(surge(), "25%", "after {command}");
    }
}

#[test]
fn a_server_side_object_is_sent_when_only_its_ownership_is_off() {
    let lab = lab();
    let plain = configmap("a", "1").mode("serverside");
    lab.create(configmap("a", "1").set("/data/theirs", "1"));
    lab.step("app").objects([plain.clone().set("/data/extra", "1")]);
    lab.run("-k app").succeeds();

    lab.step("app").objects([plain.clone()]);
    lab.run("-k app").succeeds().stdout_has("configmap/a serverside-applied");
    assert_eq!(lab.get("configmap/a")["data"].get("extra"), None);

    lab.patch("configmap/a", json!({"data": {"later": "1"}}));
    lab.step("app").objects([plain.set("/data/later", "1")]);
    lab.run("-k app").succeeds().stdout_has("configmap/a serverside-applied");
}

#[test]
fn a_run_with_no_change_starts_no_apply_and_force_apply_sends_everything() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1"), configmap("b", "1").mode("serverside")]);
    let spy = lab.spy("kubectl");
    lab.run("-k app").succeeds();
    let at_install = spy.calls().len();

    lab.run("-k app").succeeds();
    let calls = spy.calls().split_off(at_install);
    assert_eq!(calls.len(), 3, "the spy's version, the context and the proxy: {calls:#?}");

    lab.run("-k app --force-apply").succeeds();
    let mut applies = spy.calls().split_off(at_install);
    applies.retain(|call| call.starts_with("apply ") && !call.contains("--dry-run"));
    assert_eq!(applies.len(), 2, "one for each mode: {applies:#?}");
}

#[test]
fn nothing_but_the_render_is_kept_on_disk() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let files = || {
        lab.sh("find . $HOME $TMPDIR -type f | grep -v /.cache/kubectl-yconverge/ | sort").stdout().to_owned()
    };
    let before = files();

    lab.run("-k app").succeeds();

    assert_eq!(files(), before);
}

#[test]
fn many_objects_are_read_with_one_list() {
    let lab = lab();
    lab.step("app").objects(configmaps("c", 30));
    lab.run("-k app").succeeds();

    assert_eq!(asked(&lab.run("-k app").succeeds()), ["list configmaps"]);
}

#[test]
fn a_crowded_namespace_is_never_read_whole() {
    let lab = lab();
    lab.step("crowd").objects(configmaps("crowd", 60));
    lab.step("few").objects(configmaps("few", 2));
    lab.step("more").objects(configmaps("more", 8));
    lab.step("all").depends_on(["../crowd", "../few", "../more"]);
    lab.run("-k all").succeeds();

    assert_eq!(asked(&lab.run("-k few").succeeds()), ["get configmaps/few000", "get configmaps/few001"]);

    let requests = lab.run("-k more").succeeds().wrote_nothing().stderr_has("8 unchanged").requests();
    let mut lists = requests.iter().filter(|request| request.verb == "list");
    assert!(lists.all(|list| list.uri.ends_with("limit=26")), "{requests:?}");
}

#[test]
fn a_user_who_may_not_list_still_skips() {
    let lab = lab();
    lab.confine().allow("get create patch", "configmaps");
    lab.step("app").objects(configmaps("c", 8));

    lab.run("-k app").succeeds().stderr_has("8 created");
    lab.run("-k app --wait").succeeds().wrote_nothing().stderr_lacks("orbidden");
}

#[test]
fn a_broken_api_group_fails_only_the_wait_for_itself() {
    let lab = Lab::on_own_cluster(PLUGIN);
    let spec = json!({
        "group": "broken.example.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": "<ns>", "name": "absent"},
    });
    lab.step("broken").objects([
        object("apiregistration.k8s.io/v1", "APIService", "v1.broken.example.test").set("/spec", spec)
    ]);
    lab.run("-k broken").succeeds();
    eventually("discovery fails", || {
        lab.sh("kubectl get --raw /apis/broken.example.test/v1").stderr().contains("ServiceUnavailable")
    });
    lab.step("app")
        .objects([crd("example.test"), thing("example.test", "t"), configmap("a", "1")])
        .checks([lab::wait("thing/t", "jsonpath={.metadata.name}=t")]);

    lab.run("-k app --wait").succeeds().stderr_has("3 created");
    lab.run("-k app").succeeds().wrote_nothing();
    lab.run("-k app --diff").succeeds();
    lab.run("-k broken --wait --timeout=2s").fails().stderr_has("Available=False: ServiceNotFound");
}

#[test]
fn namesakes_in_several_namespaces_are_told_apart() {
    let lab = lab();
    let twins = |second: Manifest| {
        [
            namespace("<ns>-a"),
            namespace("<ns>-b"),
            configmap("same", "a").namespace("<ns>-a"),
            second.namespace("<ns>-b"),
            configmap("same", "own"),
        ]
    };
    let actions = |outcome: Outcome| {
        let objects = outcome.json()["steps"][0]["objects"].take();
        let action = |suffix| {
            let namespace = format!("{}{suffix}", lab.namespace());
            objects.as_array().unwrap().iter().find(|o| o["namespace"] == *namespace).unwrap()["action"]
                .clone()
        };
        ["", "-a", "-b"].map(action)
    };
    lab.step("app").objects(twins(configmap("same", "b")));
    assert_eq!(actions(lab.run("-k app -o json").succeeds()), ["created"; 3]);

    lab.step("app").objects(twins(configmap("same", "edited")));
    let forced = lab.run("-k app -o json --force-apply").succeeds();
    assert_eq!(actions(forced), ["unchanged", "unchanged", "configured"]);

    lab.step("app").objects(twins(configmap("same", "edited").set("/data/bad key", "1")));
    lab.run("-k app --force-apply").fails().stderr_has("ConfigMap <ns>-b/same").stderr_lacks("<ns>-a/same");
    assert_eq!(
        [lab.value("same"), lab.value("same -n <ns>-a"), lab.value("same -n <ns>-b")],
        ["own", "a", "edited"]
    );
}

#[test]
fn a_kubectl_that_lacks_a_field_is_tried_again_with_the_schema_of_the_server() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    lab.run("-k app").succeeds();
    lab.step("app").objects([configmap("a", "2")]);
    // An older kubectl does this with a field that is newer than itself.
    lab.shim(
        "kubectl",
        r#"case "$* $KUBECTL_OPENAPIV3_PATCH" in *apply*--openapi-patch=false* | *apply*" false")
             echo 'error: unable to find api field in struct PodSpec for the json field "resources"' >&2
             touch <root>/refused; exit 1;;
           esac
           exec "$REAL" "$@""#,
    );

    lab.run("-k app").succeeds().prints(["configmap/a configured"]);

    assert!(lab.path("refused").exists());
}

#[test]
fn base64_that_kustomize_has_wrapped_is_not_sent_again() {
    let lab = lab();
    lab.write_bytes("app/blob", [0xff; 200]);
    let generators = ["apply", "serverside"].map(|mode| {
        let labels = if mode == "apply" { json!({}) } else { json!({"yolean.se/converge-mode": mode}) };
        json!({"name": mode, "files": ["blob"], "options": {"labels": labels}})
    });
    lab.step("app")
        .kustomize("secretGenerator", json!(generators))
        .kustomize("configMapGenerator", json!(generators));
    lab.run("-k app").succeeds();

    lab.run("-k app").succeeds().wrote_nothing();
}

#[test]
fn a_default_in_a_server_side_list_is_no_change_and_a_dropped_field_is() {
    let (lab, group) = (lab(), "<ns>.example.test");
    let fields = |properties| json!({"type": "object", "properties": properties});
    let target = fields(json!({"name": {"type": "string"}, "weight": {"type": "integer", "default": 1}}));
    let schema = fields(json!({"spec": fields(json!({"targets": {"type": "array", "items": target}}))}));
    let definition = lab::crd(group).set("/spec/versions/0/schema/openAPIV3Schema", schema);
    let write = |target| {
        let route = lab::thing(group, "route").mode("serverside").set("/spec", json!({"targets": [target]}));
        lab.step("app").objects([definition.clone(), route]);
    };
    write(json!({"name": "a", "weight": 5}));
    lab.run("-k app").succeeds();

    write(json!({"name": "a"}));
    lab.run("-k app").succeeds().stdout_has("route serverside-applied");

    assert_eq!(lab.get("things.<ns>.example.test/route")["spec"]["targets"][0]["weight"], 1);
    lab.run("-k app").succeeds().stdout_has("route unchanged");
    lab.run("-k app --dry-run=server").succeeds().stdout_has("route unchanged");
}
