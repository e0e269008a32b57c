//! Where `kubectl apply` exits 0 with the wrong result.

use lab::{Lab, Manifest, Value, deployment, eventually, json, object, secret, service};

use crate::support::lab;

/// Each name says who writes the object first, and its mode before and after an edit.
const HISTORIES: [&str; 5] = [
    "kubectl-plain-plain",
    "kubectl-serverside-serverside",
    "ours-plain-serverside",
    "ours-serverside-plain",
    "ours-serverside-serverside",
];

/// The object of a history, in its mode of the first run (1) or of later ones (2).
fn at(turn: usize, history: &str, object: Manifest) -> Manifest {
    match history.split('-').nth(turn).unwrap() {
        "plain" => object,
        mode => object.mode(mode),
    }
}

fn install(lab: &Lab, histories: &[&str], build: impl Fn(&str) -> Manifest) {
    for (writer, command) in [("kubectl", "kubectl apply -k first"), ("ours", "kubectl yconverge -k first")] {
        let own = histories.iter().filter(|history| history.starts_with(writer));
        lab.step("first").objects(own.map(|history| at(1, history, build(history))));
        lab.sh(command).succeeds();
    }
}

/// Asserts one value at `pointer` in every object of a kind.
#[track_caller]
fn all_have(lab: &Lab, kind: &str, pointer: &str, expected: Value) {
    let live = lab.get(kind);
    let found = |item: &Value| (item["metadata"]["name"].to_string(), item.pointer(pointer).cloned());
    let mut found: Vec<_> = live["items"].as_array().unwrap().iter().map(found).collect();
    assert!(!found.is_empty());
    found.retain(|(_, value)| value.as_ref() != Some(&expected));
    assert!(found.is_empty(), "expected {expected} at {pointer}, but: {found:?}");
}

#[test]
fn a_key_dropped_from_string_data_goes_and_the_keys_of_others_stay() {
    let lab = lab();
    install(&lab, &HISTORIES, |name| secret(name, "1").set("/stringData/dropped", "2"));
    lab.kubectl(&format!(r#"patch secrets {} -p '{{"data":{{"theirs":"Mw=="}}}}'"#, HISTORIES.join(" ")));
    lab.step("app").objects(HISTORIES.map(|name| at(2, name, secret(name, "1"))));

    lab.run("-k app").succeeds();

    all_have(&lab, "secrets", "/data", json!({"key": "MQ==", "theirs": "Mw=="}));
    lab.run("-k app").succeeds().wrote_nothing();
}

#[test]
fn a_key_moves_from_string_data_to_data_and_back_and_then_goes() {
    let lab = lab();
    install(&lab, &HISTORIES, |name| secret(name, "1").set("/stringData/moved", "1"));

    for (pointer, value, data) in [
        ("/data/moved", "Mg==", json!({"key": "MQ==", "moved": "Mg=="})),
        ("/stringData/moved", "3", json!({"key": "MQ==", "moved": "Mw=="})),
        ("/stringData/key", "1", json!({"key": "MQ=="})),
    ] {
        lab.step("app").objects(HISTORIES.map(|name| at(2, name, secret(name, "1").set(pointer, value))));
        lab.run("-k app").succeeds();
        all_have(&lab, "secrets", "/data", data);
    }
}

fn autoscaler(name: &str) -> Manifest {
    object("autoscaling/v2", "HorizontalPodAutoscaler", name)
        .set("/spec/scaleTargetRef", json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name}))
        .set("/spec/maxReplicas", 9)
}

/// A Deployment that starts no pods.
fn paused(name: &str) -> Manifest {
    deployment(name).set("/spec/paused", true)
}

#[test]
fn replicas_left_to_an_autoscaler_keep_their_count() {
    let lab = lab();
    install(&lab, &HISTORIES, |name| paused(name).replicas(3));

    for image in ["example.test/app:1", "example.test/app:2"] {
        let scaled =
            |name| [at(2, name, paused(name).image(image).unset("/spec/replicas")), autoscaler(name)];
        lab.step("app").objects(HISTORIES.into_iter().flat_map(scaled));
        lab.run("-k app").succeeds().stderr_lacks("replicas");
        all_have(&lab, "deployments", "/spec/replicas", json!(3));
    }
}

#[test]
fn replicas_keep_their_count_when_the_selector_leaves_the_autoscaler_out() {
    let lab = lab();
    lab.step("app").objects([paused("web").label("tier", "web").replicas(3)]);
    lab.kubectl("apply -k app");
    lab.step("app").objects([paused("web").label("tier", "web").unset("/spec/replicas"), autoscaler("web")]);

    lab.run("-k app -l tier=web").succeeds();

    assert_eq!(lab.get("deployment/web")["spec"]["replicas"], 3);
}

#[test]
fn replicas_beside_an_autoscaler_are_obeyed_with_a_warning_and_fall_without_one() {
    let lab = lab();
    lab.step("app").objects([paused("both").replicas(3), paused("neither").replicas(3)]);
    lab.kubectl("apply -k app");
    lab.step("app").objects([
        paused("both").replicas(2),
        autoscaler("both"),
        paused("neither").unset("/spec/replicas"),
    ]);

    lab.run("-k app").succeeds().stderr_has("Deployment <ns>/both sets replicas");

    assert_eq!(lab.kubectl("get deployments both neither -o jsonpath={..spec.replicas}"), "2 1");
}

#[test]
fn empty_rules_leave_the_aggregated_ones_alone() {
    let lab = lab();
    let role = |name: &str| object("rbac.authorization.k8s.io/v1", "ClusterRole", &format!("<ns>-{name}"));
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    lab.create(role("part").label("part-of", "<ns>").set("/rules", rules.clone()));
    let aggregated = |name: &str| {
        role(name)
            .label("whole", "<ns>")
            .set("/aggregationRule/clusterRoleSelectors/0/matchLabels/part-of", "<ns>")
            .set("/rules", json!([]))
    };
    install(&lab, &HISTORIES, aggregated);
    let wholes = "clusterroles -l whole=<ns>";
    eventually("the rules are aggregated", || {
        lab.kubectl(&format!("get {wholes} -o jsonpath={{..verbs}}")).matches("get").count()
            == HISTORIES.len()
    });
    // The controller soon fills blanked rules again, so only a watch can see them.
    let line = r"jsonpath={.metadata.name} {.metadata.labels.edited} {.rules[0].verbs}{'\n'}";
    let mut watch = lab.program("kubectl", &format!("get {wholes} --watch -o")).arg(line).start();
    watch.wait_for("ours-serverside-serverside");
    lab.step("app").objects(HISTORIES.map(|name| at(2, name, aggregated(name).label("edited", "yes"))));

    lab.run("-k app").succeeds();

    watch.wait_until("it has seen each edit", |watch| {
        HISTORIES.iter().all(|name| watch.stdout().contains(&format!("{name} yes")))
    });
    assert!(watch.stdout().lines().all(|line| line.contains("get")), "{}", watch.stdout());
    all_have(&lab, wholes, "/rules", rules);
}

#[test]
fn tcp_and_udp_on_one_port_are_added_changed_and_dropped() {
    let lab = lab();
    let port = |protocol: &str, target: u16| json!({"name": protocol.to_lowercase(), "port": 53, "protocol": protocol, "targetPort": target});
    install(&lab, &HISTORIES, |name| service(name).set("/spec/ports/0", port("TCP", 53)));

    for ports in [
        json!([port("TCP", 53), port("UDP", 53)]),
        json!([port("TCP", 53), port("UDP", 5353)]),
        json!([port("UDP", 5353)]),
    ] {
        lab.step("app")
            .objects(HISTORIES.map(|name| at(2, name, service(name).set("/spec/ports", ports.clone()))));
        lab.run("-k app").succeeds();
        all_have(&lab, "services", "/spec/ports", ports);
    }
}

const PORTS: &str = "/spec/template/spec/containers/0/ports";

fn on_tcp_and_udp(name: &str) -> Manifest {
    paused(name).set(PORTS, ["TCP", "UDP"].map(|protocol| json!({"containerPort": 53, "protocol": protocol})))
}

#[test]
fn a_workload_on_tcp_and_udp_changes_its_strategy_like_any_other() {
    let lab = lab();
    let workloads = || [paused("web"), on_tcp_and_udp("dns")];
    lab.step("app").objects(workloads());
    lab.kubectl("apply -k app");
    lab.step("app").objects(workloads().map(|workload| workload.set("/spec/strategy/type", "Recreate")));

    lab.run("-k app").succeeds();

    all_have(&lab, "deployments", "/spec/strategy", json!({"type": "Recreate"}));
}

#[test]
fn a_workload_on_tcp_and_udp_keeps_the_port_that_another_added() {
    let lab = lab();
    lab.step("app").objects([on_tcp_and_udp("dns")]);
    lab.kubectl("apply -k app");
    let addition = json!([{"op": "add", "path": format!("{PORTS}/-"), "value": {"containerPort": 9153}}]);
    lab.kubectl(&format!("patch deployment dns --type=json -p '{addition}'"));
    lab.step("app").objects([on_tcp_and_udp("dns").image("example.test/app:2")]);

    lab.run("-k app").succeeds();

    assert_eq!(lab.kubectl("get deployment dns -o jsonpath={..containerPort}"), "53 53 9153");
}

const ENV: &str = "/spec/template/spec/containers/0/env";

fn env(values: &[&str]) -> Value {
    values.iter().map(|value| json!({"name": "LEVEL", "value": value})).collect()
}

#[test]
fn a_variable_that_was_listed_twice_stays_when_one_entry_is_dropped() {
    let lab = lab();
    lab.may_warn("hides previous definition");
    // The server refuses the twins in a server-side apply, so no history starts with one.
    let histories = &HISTORIES[..3];
    install(&lab, histories, |name| paused(name).set(ENV, env(&["info", "debug"])));
    lab.step("app").objects(histories.iter().map(|name| at(2, name, paused(name).set(ENV, env(&["info"])))));

    lab.run("-k app").succeeds();

    all_have(&lab, "deployments", ENV, env(&["info"]));
}

#[test]
fn a_variable_listed_twice_in_serverside_mode_fails_and_names_the_object() {
    let lab = lab();
    lab.step("app").objects([paused("web").set(ENV, env(&["info", "debug"])).mode("serverside")]);

    lab.run("-k app").fails().stderr_has("Deployment <ns>/web").stderr_has("LEVEL").stderr_lacks("retrying");
}

#[test]
fn a_port_whose_number_was_edited_by_hand_goes_back() {
    let lab = lab();
    let named = |name| lab::service(name).set("/spec/ports/0/name", "http");
    let web = deployment("web")
        .replicas(0)
        .set("/spec/template/spec/containers/0/ports/0", json!({"name": "http", "containerPort": 80}));
    lab.step("app").objects([
        named("plain"),
        named("forced").mode("serverside-force"),
        lab::service("unnamed"),
        web,
    ]);
    lab.step("polite").objects([named("polite").mode("serverside")]);
    lab.run("app polite").succeeds();
    let edit = |object: &str, path: &str| {
        lab.kubectl(&format!(
            r#"patch {object} --type=json -p '[{{"op":"replace","path":"{path}","value":81}}]'"#
        ))
    };
    for name in ["plain", "forced", "unnamed", "polite"] {
        edit(&format!("service/{name}"), "/spec/ports/0/port");
    }
    edit("deployment/web", "/spec/template/spec/containers/0/ports/0/containerPort");

    lab.run("app --diff").exits(1);
    lab.run("app").succeeds();

    lab.run("app --diff").succeeds();
    assert!(
        !lab.kubectl("get service/plain service/forced service/unnamed deployment/web -o yaml")
            .contains("ort: 81")
    );
    lab.run("polite").fails().stderr_has("kubectl-patch has set spec.ports");
}
