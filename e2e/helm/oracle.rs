//! A chart goes through the plugin and through Helm, for an install, an upgrade and a delete, and the objects have to
//! agree. That holds for Helm 3 and 4, and for kustomize 5.7 and 5.8.

use std::collections::BTreeMap;

use lab::{Lab, Value, crd, json, namespace};

use crate::support::lab;

const TEMPLATES: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata:
  name: nowhere
  labels:
    twice: first
    twice: last
data:
  namespace: {{ .Release.Namespace }}
  upgrade: "{{ .Release.IsUpgrade }}"
  values: {{ toJson .Values | quote }}
  found: "{{ (lookup "v1" "ConfigMap" "<ns>-far" "theirs").data.key }}"
  missing: "{{ len (lookup "v1" "ConfigMap" "<ns>-far" "none") }}"
  listed: "{{ len (lookup "v1" "ServiceAccount" "<ns>-far" "").items }}"
  removed: "{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}"
  version: {{ .Capabilities.KubeVersion }} {{ .Capabilities.KubeVersion.Minor }}
{{- range $namespace := list .Release.Namespace "<ns>-far" }}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: same, namespace: {{ $namespace }} }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: same, namespace: {{ $namespace }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: same}
subjects:
- {kind: ServiceAccount, name: default, namespace: <ns>-far}
- {kind: ServiceAccount, name: default, namespace: {{ $.Release.Namespace }} }
{{- end }}
{{- if and .Values.thing (.Capabilities.APIVersions.Has "<ns>.example.test/v1/Thing") }}
---
apiVersion: v1
kind: List
items: [{apiVersion: <ns>.example.test/v1, kind: Thing, metadata: {name: own}, spec: {word: on}}]
{{- end }}
"#;

const COLLECTIONS: [(&str, &str); 4] = [
    ("api/v1", "configmaps"),
    ("apis/rbac.authorization.k8s.io/v1", "roles"),
    ("apis/rbac.authorization.k8s.io/v1", "rolebindings"),
    ("apis/<ns>.example.test/v1", "things"),
];

/// Without what each tool adds to know its objects.
fn objects(lab: &Lab) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    for (api, plural) in COLLECTIONS {
        for namespace in ["<ns>", "<ns>-home", "<ns>-far"] {
            for mut object in lab
                .list(&format!("/{api}/namespaces/{namespace}/{plural}?labelSelector=!yconverge/inventory"))
            {
                let metadata = object["metadata"].take();
                let own = metadata["annotations"].as_object().into_iter().flatten().map(|(key, _)| key);
                let own: Vec<_> = own
                    .filter(|key| !key.starts_with("meta.helm.sh/") && !key.starts_with("kubectl."))
                    .collect();
                object["metadata"] = json!([metadata["labels"]["twice"], own]);
                objects.insert(format!("{namespace}/{plural}/{}", metadata["name"]), object);
            }
        }
    }
    objects
}

fn with_tools(helm_4: bool, kustomize_5_8: bool) -> Lab {
    let (lab, dir) = (lab(), std::env::var("NEWER_TOOLS").expect("NEWER_TOOLS, which `make test` sets"));
    if helm_4 {
        lab.shim("helm", &format!(r#"exec '{dir}/helm' "$@""#));
    }
    if kustomize_5_8 {
        lab.shim(
            "kubectl",
            &format!(
                r#"[ "$1" = kustomize ] || exec "$REAL" "$@"; shift; exec '{dir}/kustomize' build "$@""#
            ),
        );
    }
    lab
}

fn agrees_with_helm(lab: Lab) {
    for name in ["<ns>-home", "<ns>-far"] {
        lab.create(namespace(name));
        lab::eventually("the namespace is ready", || {
            lab.has(&format!("configmap/kube-root-ca.crt -n {name}"))
                && lab.has(&format!("serviceaccount/default -n {name}"))
        });
    }
    lab.create(lab::configmap("theirs", "there").namespace("<ns>-far"));
    lab.write("base/charts/shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    lab.write("base/charts/shop/values.yaml", "{limits: {cpu: 1, memory: 2}, debug: no}");
    lab.write("base/charts/shop/templates/all.yaml", TEMPLATES);
    lab.write("base/charts/shop/crds/things.yaml", Value::from(crd("<ns>.example.test")).to_string());
    lab.step("app")
        .resource("../base")
        .kustomize("namespace", "<ns>-home")
        .setting("enableHelm", true)
        .setting("inventory", "<ns>/list");
    let history = |apply: &str, delete: &str| {
        let mut states = Vec::new();
        for values in [json!({"thing": true}), json!({"limits": {"cpu": null}})] {
            let entry =
                json!({"name": "shop", "releaseName": "one", "includeCRDs": true, "valuesInline": values});
            lab.step("base").kustomize("helmCharts", json!([entry])).kustomize("namespace", "<ns>");
            lab.write("values.json", values.to_string());
            lab.sh(apply).succeeds();
            states.push(objects(&lab));
        }
        lab.sh(delete).succeeds();
        states.push(objects(&lab));
        states
    };

    let ours = history("kubectl-yconverge app --prune", "kubectl-yconverge app --delete");
    let theirs = history(
        "helm upgrade --install one base/charts/shop -n <ns>-home -f values.json",
        "helm uninstall one -n <ns>-home",
    );

    assert_eq!(ours, theirs);
    assert_eq!(ours[0].len() - ours[2].len(), 6);
}

#[test]
fn helm_3_and_kustomize_5_7() {
    agrees_with_helm(with_tools(false, false));
}

#[test]
fn helm_3_and_kustomize_5_8() {
    agrees_with_helm(with_tools(false, true));
}

#[test]
fn helm_4_and_kustomize_5_7() {
    agrees_with_helm(with_tools(true, false));
}

#[test]
fn helm_4_and_kustomize_5_8() {
    agrees_with_helm(with_tools(true, true));
}

#[test]
fn patches_and_generated_names_reach_a_chart_with_either_kustomize() {
    let rendered = |kustomize_5_8| {
        let lab = with_tools(false, kustomize_5_8);
        let web = lab::deployment("web")
            .set("/spec/template/spec/volumes/0", json!({"name": "a", "configMap": {"name": "made"}}));
        crate::support::with_templates(&lab, [web], "");
        let patch = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 7}}";
        let annotations = r#"[{"op": "add", "path": "/metadata/annotations", "value": {"a": "b"}}]"#;
        lab.step("app")
            .kustomize("namespace", "base")
            .kustomize("configMapGenerator", json!([{"name": "made"}]));
        lab.step("dev")
            .resource("../app")
            .kustomize("namespace", "dev")
            .kustomize("namePrefix", "dev-")
            .kustomize(
                "patches",
                json!([{"patch": patch}, {"patch": annotations, "target": {"kind": "Deployment"}}]),
            );
        let run = lab
            .run("dev --print-objects")
            .succeeds()
            .stdout_has("replicas: 7")
            .stdout_lacks("name: made")
            .stdout_lacks("internal");
        run.stdout().to_owned()
    };

    assert_eq!(rendered(true), rendered(false));
}

/// What `--print-objects` gives for a step, as `kind namespace/name`, if both versions of kustomize agree on it.
fn placed(step: &str, set_up: impl Fn(&Lab)) -> Vec<String> {
    let [older, newer] = [false, true].map(|kustomize_5_8| {
        let lab = with_tools(false, kustomize_5_8);
        set_up(&lab);
        let run = lab.run(&format!("{step} --enable-helm --print-objects")).succeeds();
        let field = |document: &str, key: &str| {
            document.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().to_owned()
        };
        let place = |it: &str| {
            let mark = if it.contains("patched") { " patched" } else { "" };
            format!("{} {}/{}{mark}", field(it, "kind: "), field(it, "  namespace: "), field(it, "  name: "))
        };
        let mut places = Vec::from_iter(run.stdout().split("---\n").skip(1).map(place));
        places.sort();
        places
    });
    assert_eq!(older, newer);
    older
}

#[test]
fn a_patch_that_moves_one_object_leaves_the_others() {
    let places = placed("app", |lab| {
        crate::support::with_templates(lab, [lab::configmap("a", "1"), lab::configmap("b", "1")], "");
        let patch = r#"[{"op": "add", "path": "/metadata/namespace", "value": "far"}]"#;
        lab.step("app").kustomize("patches", json!([{"patch": patch, "target": {"name": "b"}}]));
    });

    assert_eq!(places, ["ConfigMap /a", "ConfigMap far/b"]);
}

#[test]
fn the_outermost_namespace_reaches_a_chart_in_a_remote_base() {
    let places = placed("top", |lab| {
        crate::support::with_templates(lab, [lab::configmap("a", "1")], "");
        lab.step("app").kustomize("namespace", "base");
        lab.step("prod").resource("../app").kustomize("namespace", "prod");
        let url = lab.sh("git init -q . && git add . && git -c user.name=a -c user.email=a@example.test commit -qm a && pwd").succeeds();
        let url = format!("file://{}", url.stdout().trim());
        lab.step("mid").resource(&format!("{url}//app")).kustomize("namespace", "mid");
        lab.step("top").resource("../mid").resource(&format!("{url}//prod"));
    });

    assert_eq!(places, ["ConfigMap mid/a", "ConfigMap prod/a"]);
}

#[test]
fn a_component_and_a_transformer_place_a_chart_as_a_namespace_field_does() {
    let transformer = |unset_only: bool| {
        format!(
            "apiVersion: builtin\nkind: NamespaceTransformer\nmetadata: {{name: a, namespace: set}}\nunsetOnly: {unset_only}\n"
        )
    };
    for (field, entry) in [
        ("components", "../part".into()),
        ("transformers", transformer(false)),
        ("transformers", transformer(true)),
    ] {
        let places = placed("app", |lab| {
            crate::support::with_templates(lab, [lab::configmap("a", "1")], "");
            lab.write(
                "part/kustomization.yaml",
                "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, namespace: set}",
            );
            lab.step("app").kustomize(field, json!([entry]));
        });

        assert_eq!(places, ["ConfigMap set/a"], "{entry}");
    }
}

#[test]
fn namespaces_and_namesakes_of_a_chart_stay_apart_and_are_patched() {
    let places = placed("app", |lab| {
        let objects = [
            namespace("jobs"),
            namespace("work"),
            lab::configmap("a", "1"),
            lab::configmap("a", "1").namespace("jobs"),
        ];
        crate::support::with_templates(lab, objects, "");
        let patch = r#"[{"op": "add", "path": "/data/patched", "value": "yes"}]"#;
        lab.step("app")
            .kustomize("namespace", "home")
            .kustomize("patches", json!([{"patch": patch, "target": {"kind": "ConfigMap", "name": "a"}}]));
    });

    assert_eq!(
        places,
        ["ConfigMap home/a patched", "ConfigMap jobs/a patched", "Namespace /jobs", "Namespace /work"]
    );
}

#[test]
fn a_generated_name_reaches_a_chart_whose_entry_names_the_namespace_of_the_run() {
    let lab = lab();
    let web = lab::deployment("web")
        .set("/spec/template/spec/volumes/0", json!({"name": "a", "configMap": {"name": "made"}}));
    crate::support::with_templates(&lab, [web], "");
    lab.step("app")
        .kustomize("helmCharts", json!([{"name": "shop", "releaseName": "one", "namespace": "<ns>"}]))
        .kustomize("configMapGenerator", json!([{"name": "made"}]));

    lab.run("app --print-objects").succeeds().stdout_has("name: made-").stdout_lacks("name: made\n");
}
