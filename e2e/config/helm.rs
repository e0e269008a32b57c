//! Helm charts, and `--load-restrictor`.

use lab::{Lab, Value, configmap, crd, json, namespace};

use crate::support::{PLUGIN, lab, with_chart};

#[test]
fn a_chart_converges_with_its_crd_in_one_run_and_is_pruned_like_any_source() {
    let lab = lab();
    with_chart(&lab);
    lab.write("app/charts/shop/crds/things.yaml", Value::from(crd("<ns>.example.test")).to_string());
    lab.write(
        "app/charts/shop/templates/thing.yaml",
        "apiVersion: <ns>.example.test/v1\nkind: Thing\nmetadata:\n  name: t\n",
    );
    lab.step("app").setting("inventory", "<ns>/list");

    lab.run("-k app --enable-helm --dry-run=server").succeeds().wrote_nothing();
    lab.run("-k app --enable-helm").succeeds().prints([
        "customresourcedefinition.apiextensions.k8s.io/things.<ns>.example.test created",
        "configmap/one created",
        "thing.<ns>.example.test/t created",
    ]);
    assert_eq!(lab.value("one"), "hello");

    lab.write("app/charts/shop/templates/thing.yaml", "");
    lab.run("-k app --enable-helm --prune").succeeds().stderr_has("2 unchanged, 1 pruned");
}

#[test]
fn a_chart_without_the_flag_is_an_error_that_names_it_also_through_an_overlay() {
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    lab.step("prod").resource("../app");

    lab.run("-k prod --dry-run=client").fails().stderr_has("needs --enable-helm");
    lab.run("-k prod --dry-run=client --enable-helm").succeeds().stdout_has("configmap/one");
}

#[test]
fn a_broken_template_is_named() {
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    lab.write("app/charts/shop/templates/bad.yaml", "{{ .Values.no.such }}");

    lab.run("-k app --dry-run=client --enable-helm")
        .fails()
        .stderr_has("templates/bad.yaml")
        .stderr_lacks("--namespace");
    lab.run("app/charts/shop --dry-run=client").fails().stderr_has("name it under `helmCharts`");
}

#[test]
fn a_missing_helm_is_named() {
    let lab = Lab::offline(PLUGIN).without("helm");
    with_chart(&lab);

    lab.run("-k app --dry-run=client --enable-helm").fails().stderr_has("helm is not on PATH");
}

#[test]
fn a_file_outside_the_directory_needs_the_load_restrictor_lifted_and_the_error_says_so() {
    let lab = lab();
    lab.write("common.yaml", Value::from(configmap("shared", "1")).to_string());
    lab.step("app").resource("../common.yaml");

    lab.run("-k app --load-restrictor=LoadRestrictionsRootOnly").fails().stderr_has("common.yaml");
    lab.run("-k app --load-restrictor=none").exits(2).stderr_has("LoadRestrictionsNone");
    lab.run("-k app --load-restrictor LoadRestrictionsNone").succeeds().prints(["configmap/shared created"]);
    lab.run("-k app").fails().stderr_has("--load-restrictor");
}

fn template(lab: &Lab, name: &str, text: impl AsRef<str>) {
    lab.write(format!("app/charts/shop/templates/{name}.yaml"), text);
}

#[test]
fn a_generated_password_stays_while_the_rest_of_its_secret_changes() {
    let lab = lab();
    with_chart(&lab);
    let login = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {pass: x{{ randAlphaNum 20 }}, user: {{ .Values.greeting }} }}";
    template(&lab, "login", login);
    lab.run("-k app --enable-helm").succeeds();
    let password = lab.get("secret/login")["data"]["pass"].clone();

    lab.run("-k app --enable-helm --diff").succeeds().stderr_has("keeps its live stringData.pass");
    lab.write("app/values.yaml", "greeting: hej");
    lab.run("-k app --enable-helm").succeeds();

    assert_eq!(lab.get("secret/login")["data"], json!({"pass": password, "user": "aGVq"}));
}

#[test]
fn a_chart_sees_the_runs_namespace_the_servers_version_and_the_apis_of_the_plan() {
    let lab = lab();
    with_chart(&lab);
    lab.create(namespace("<ns>-b"));
    lab.step("crds").objects([crd("<ns>.example.test")]);
    let facts = r#"{{ .Release.Namespace }} {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "<ns>.example.test/v1/Thing" }}"#;
    template(
        &lab,
        "facts",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: facts\ndata:\n  key: {facts}"),
    );
    lab.write("app/yconverge.yaml", "{enableHelm: true, dependsOn: [../crds]}");
    let version: Value = serde_json::from_str(&lab.kubectl("get --raw /version")).unwrap();
    let expected = format!("key: <ns>-b {} true", version["gitVersion"].as_str().unwrap());

    lab.run("-k app -n <ns>-b --diff").exits(1).stdout_has(&expected);
}

#[test]
fn objects_that_miss_the_namespace_of_their_entry_get_a_warning() {
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    lab.step("app")
        .kustomize("helmCharts", json!([{"name": "shop", "releaseName": "one", "namespace": "charts"}]));

    lab.run("-k app --enable-helm --dry-run=client").succeeds().stderr_has("add `namespace: charts`");
}
