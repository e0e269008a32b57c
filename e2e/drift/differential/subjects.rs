//! The objects of the differential test, and what may be done to them.
//!
//! The values favour what the server respells, drops or defaults. They keep clear of the documented
//! corrections: no key leaves `stringData`, and no edit touches a list whose entries share a merge key.
//! No null stands on a field that has a default.

use lab::{Manifest, Value, configmap, deployment, json, object, secret, service, statefulset, thing};

pub struct Subject {
    pub source: Value,
    /// Pointers, each with the values that an edit or a drift may put there.
    pub fields: Vec<(String, Vec<Value>)>,
    /// Those that only a drift touches.
    pub foreign: Vec<(String, Vec<Value>)>,
}

pub fn subjects(group: &str, mode: Option<&str>) -> Vec<Subject> {
    let subject = |manifest: Manifest, fields: Value, foreign: Value| {
        let manifest = mode.into_iter().fold(manifest.label("trial", "<ns>"), Manifest::mode);
        let metadata =
            json!({"/metadata/labels/tier": ["a", "b", "", null], "/metadata/annotations/note": ["x", ""]});
        let others = json!({"/metadata/labels/theirs": ["1"], "/metadata/annotations/theirs": ["1"]});
        Subject {
            source: manifest.into(),
            fields: [table("", &fields), table("", &metadata)].concat(),
            foreign: [table("", &foreign), table("", &others)].concat(),
        }
    };
    let workload = |manifest, template: &str, fields| {
        let mut workload = subject(manifest, fields, json!({}));
        workload.fields.extend(table(template, &pod_fields()));
        workload.foreign.extend(table(template, &foreign_pod_fields()));
        workload
    };
    // Its ports make the plugin merge the whole object itself, and the result has to be kubectl's.
    let ports = json!([{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}]);
    let mut dns = workload(
        deployment("dns").replicas(0).set("/spec/template/spec/containers/0/ports", ports),
        "/spec/template",
        json!({}),
    );
    dns.fields.retain(|(pointer, _)| !pointer.ends_with("/ports"));
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "reader");
    let rule = |verbs: &[&str]| json!({"apiGroups": [""], "resources": ["pods"], "verbs": verbs});
    let cron_job = object("batch/v1", "CronJob", "nightly").set(
        "/spec",
        json!({"schedule": "0 0 30 2 *", "jobTemplate": {"spec": {"template": {"spec": {
            "restartPolicy": "Never", "containers": [{"name": "main", "image": "example.test/app:1"}],
        }}}}}),
    );
    vec![
        subject(
            configmap("settings", "1"),
            json!({"/data/key": ["1", "1.0", "", null], "/data/value": ["", "on", "a\nb\n"], "/binaryData/blob": ["AA==", ""]}),
            json!({"/data/theirs": ["1"]}),
        ),
        subject(
            secret("login", "hunter2-hunter2"),
            json!({"/data/token": ["b25l", "dHdv", ""]}),
            json!({"/data/key": ["ZHJpZnQ=", ""], "/data/theirs": ["b25l"]}),
        ),
        subject(
            service("web").set("/spec/ports/0/name", "http"),
            json!({
                "/spec/ports/0/targetPort": [80, 8080, "http"],
                "/spec/ports/0/protocol": ["TCP"],
                "/spec/ports/0/appProtocol": ["http"],
                "/spec/selector/tier": ["a", "", null],
                "/spec/publishNotReadyAddresses": [true, false],
                "/spec/internalTrafficPolicy": ["Local", "Cluster"],
            }),
            json!({"/spec/selector/theirs": ["1"], "/spec/ports/1": [{"name": "theirs", "port": 81}]}),
        ),
        subject(
            object("v1", "ServiceAccount", "robot"),
            json!({
                "/automountServiceAccountToken": [true, false],
                "/imagePullSecrets": [[], [{"name": "a"}], [{"name": "b"}, {"name": "a"}]],
                "/secrets": [[], [{"name": "a"}], [{"name": "b"}, {"name": "a"}]],
            }),
            json!({}),
        ),
        workload(
            deployment("web"),
            "/spec/template",
            json!({"/spec/replicas": [0, 1], "/spec/minReadySeconds": [0, 5], "/spec/paused": [true, false],
                   "/spec/strategy": [{}, {"type": "RollingUpdate"},
                                      {"rollingUpdate": {"maxSurge": 1}}, {"rollingUpdate": {"maxSurge": "50%"}}]}),
        ),
        dns,
        workload(statefulset("db"), "/spec/template", json!({"/spec/replicas": [0, 1]})),
        workload(
            cron_job,
            "/spec/jobTemplate/spec/template",
            json!({"/spec/suspend": [true, false], "/spec/successfulJobsHistoryLimit": [0, 3]}),
        ),
        subject(
            rbac("Role"),
            json!({"/rules": [[], [rule(&["get"])], [rule(&["get", "list"])], [rule(&["list"]), rule(&["get"])]]}),
            json!({"/rules/0/resourceNames": [["theirs"]]}),
        ),
        subject(
            rbac("RoleBinding").set(
                "/roleRef",
                json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"}),
            ),
            json!({"/subjects": [[], [{"kind": "User", "name": "a"}],
                                 [{"kind": "Group", "name": "b"}, {"kind": "User", "name": "a"}]]}),
            json!({}),
        ),
        subject(
            object("networking.k8s.io/v1", "NetworkPolicy", "fence").set("/spec/podSelector", json!({})),
            json!({
                "/spec/podSelector/matchLabels": [{}, {"app": "web"}, {"app": "web", "tier": "a"}],
                "/spec/ingress": [[], [{}], [{"ports": [{"port": 80}]}], [{"from": [{"podSelector": {}}]}],
                                  [{"from": [{"podSelector": {"matchLabels": {"app": "db"}}}]}]],
            }),
            json!({"/spec/ingress/0/ports": [[{"port": 80, "protocol": "UDP"}], [{"port": 80, "endPort": 90}]]}),
        ),
        subject(
            object("v1", "LimitRange", "limits").set("/spec/limits/0/type", "Container"),
            json!({"/spec/limits/0/default": [{"cpu": 2}, {"cpu": "2000m", "memory": "2048Mi"}],
                   "/spec/limits/0/max": [{"cpu": 4}, {"cpu": "8"}]}),
            json!({}),
        ),
        subject(
            thing(group, "custom").set("/spec/fixed", 1),
            json!({
                "/spec/value": [0, false, "", 1.5, "1"],
                "/spec/limits": [{}, {"cpu": "0.5"}, {"cpu": "500m"}, {"cpu": "500m", "memory": 1}],
                "/spec/items": [[], [{"name": "a"}], [{"name": "a", "on": true}], [1, 2], [2, 1]],
            }),
            json!({"/spec/theirs": [1], "/spec/fixed": [2]}),
        ),
    ]
}

fn pod_fields() -> Value {
    let (a, b) = (json!({"name": "A", "value": "1"}), json!({"name": "B", "value": ""}));
    json!({
        "/metadata/annotations/sum": ["1", "2"],
        "/spec/containers/0/args": [null, [], ["a"], ["a", "b"], ["b", "a"]],
        "/spec/containers/0/env": [[], [a], [a, b], [b, a], [{"name": "B", "value": "2"}],
                                   [{"name": "C", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]],
        "/spec/containers/0/ports": [[], [{"containerPort": 80}], [{"containerPort": 81}, {"containerPort": 80}]],
        "/spec/containers/0/resources/requests": [{}, {"cpu": 0.5}, {"cpu": "500m", "memory": "1024Mi"}, {"cpu": 1}],
        "/spec/containers/0/stdin": [true, false],
        "/spec/containers/0/imagePullPolicy": ["Always", "IfNotPresent"],
        "/spec/containers/0/securityContext": [{}, {"privileged": false}, {"runAsUser": 0}, {"runAsUser": 1}],
        "/spec/nodeSelector": [null, {"disk": null}, {}, {"disk": "ssd"}, {"disk": "ssd", "zone": ""}],
        "/spec/tolerations": [[], [{"operator": "Exists"}], [{"operator": "Exists", "effect": "NoSchedule"}]],
        "/spec/volumes": [[], [{"name": "v", "emptyDir": {}}], [{"name": "v", "emptyDir": {"sizeLimit": "1024Mi"}}],
                          [{"name": "w", "configMap": {"name": "settings"}}]],
        "/spec/terminationGracePeriodSeconds": [0, 30],
    })
}

fn foreign_pod_fields() -> Value {
    json!({
        "/spec/containers/0/image": ["example.test/app:hotfix"],
        "/spec/containers/0/workingDir": ["/theirs"],
        "/spec/containers/0/resources/limits/cpu": ["2"],
        "/spec/containers/1": [{"name": "sidecar", "image": "example.test/sidecar:1"}],
        "/spec/nodeSelector/theirs": ["1"],
        "/spec/tolerations/0": [{"operator": "Exists", "key": "theirs"}],
    })
}

fn table(prefix: &str, fields: &Value) -> Vec<(String, Vec<Value>)> {
    let row = |(pointer, values): (&String, &Value)| {
        (format!("{prefix}{pointer}"), values.as_array().unwrap().clone())
    };
    fields.as_object().unwrap().iter().map(row).collect()
}
