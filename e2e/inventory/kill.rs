//! A run is killed at each of its writes in turn. Whatever the source has become by then, the next
//! run ends with nothing orphaned and nothing wrongly deleted.

use std::collections::BTreeMap;

use lab::{Lab, Manifest, Value, configmap, crd, json, namespace, secret, thing};

use crate::support::{entries, lab, tracked};

/// Runs the plugin and has SIGKILL end it `before` or `after` its `nth` request that writes.
/// Reads leave no trace, so these are all the states that a kill can leave.
/// Tells whether the run got that far.
fn killed(lab: &Lab, args: &str, when: &str, nth: usize) -> bool {
    let kubeconfig = lab.read(lab.kubeconfig());
    let proxy = lab.reverse_proxy("");
    let writes = proxy.intercept(|request| request.is_write() && !request.path.contains("/leases/"));
    let mut run = lab.start(args);
    for _ in 1..nth {
        let Some(write) = writes.next_of(&mut run) else { break };
        write.forward();
    }
    let last = writes.next_of(&mut run);
    if let (Some(write), "after") = (&last, when) {
        write.forward_unanswered();
    }
    let outcome = run.kill();
    lab.write(lab.kubeconfig(), kubeconfig);
    if last.is_none() {
        outcome.succeeds();
    }
    last.is_some()
}

/// Spares the next run the wait for the Leases of the dead one.
fn expire_leases(lab: &Lab, namespace: &str) {
    lab.delete_path(&format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"));
}

/// The uids by name of the namespace's ConfigMaps and Secrets, and of what its inventories list.
fn live_and_listed(lab: &Lab, namespace: &str) -> [BTreeMap<String, Value>; 2] {
    let all = ["configmaps", "secrets"]
        .map(|kind| lab.list(&format!("/api/v1/namespaces/{namespace}/{kind}")))
        .concat();
    let (mut live, mut listed) = (BTreeMap::new(), BTreeMap::new());
    for object in &all {
        let name = object["metadata"]["name"].as_str().unwrap();
        if name.ends_with("-list") {
            for entry in entries(object).into_iter().filter(|entry| entry["kind"] != "Namespace") {
                let twice = listed.insert(entry["name"].as_str().unwrap().into(), entry["uid"].clone());
                assert!(twice.is_none() && entry["intent"].is_null(), "{name} has {entry}");
            }
        } else if name != "kube-root-ca.crt" {
            live.insert(name.into(), object["metadata"]["uid"].clone());
        }
    }
    [live, listed]
}

/// Kills a run from `source(0)` to `source(1)` at each write, and converges to `source(then)`.
/// `source` writes a generation and gives its objects' names. Those in `lasting` are never deleted.
fn kill_at_each_write(when: &str, then: usize, lasting: &[&str], source: fn(&Lab, usize) -> Vec<String>) {
    let lab = lab();
    lab.create(configmap("bystander", "1"));
    source(&lab, 0);
    lab.run("-k app").succeeds();
    let [first, _] = live_and_listed(&lab, "<ns>");

    for nth in 1.. {
        // Each round starts where the one before it ended.
        let start = (nth - 1) * then;
        source(&lab, start + 1);
        if !killed(&lab, "-k app --prune", when, nth) {
            return assert!(nth > 5, "the run had only {} writes", nth - 1);
        }
        expire_leases(&lab, "<ns>");
        let mut wanted = source(&lab, start + then);

        let next = lab.run("-k app --prune").succeeds();

        let point = format!("killed {when} write {nth}, and then\n{next}");
        let [mut live, listed] = live_and_listed(&lab, "<ns>");
        for name in lasting.iter().chain(&["bystander"]) {
            assert_eq!(live.get(*name), first.get(*name), "{name} was deleted: {point}");
        }
        live.remove("bystander");
        wanted.sort();
        assert_eq!(Vec::from_iter(live.keys().cloned()), wanted, "{point}");
        assert_eq!(listed, live, "{point}");
    }
}

fn names<'a>(objects: impl IntoIterator<Item = &'a Manifest>) -> Vec<String> {
    let name = |object: &Manifest| Value::from(object.clone())["metadata"]["name"].as_str().unwrap().into();
    objects.into_iter().map(name).collect()
}

#[test]
fn a_kill_after_any_write_is_mended_by_a_run_of_a_still_newer_source() {
    kill_at_each_write("after", 2, &["stays"], |lab, n| {
        let objects = [
            configmap("stays", "1"),
            secret(&format!("applied-{n}"), "a <b> & ü"),
            configmap(&format!("serverside-{n}"), "1").mode("serverside"),
        ];
        tracked(lab, "app", objects.clone());
        names(&objects)
    });
}

#[test]
fn a_kill_before_any_write_is_mended_by_a_run_of_the_reverted_source() {
    kill_at_each_write("before", 0, &["stays"], |lab, n| {
        let mut objects = vec![configmap("stays", "1"), configmap(&format!("once-{n}"), "1").mode("create")];
        objects.push(configmap("replaced", &n.to_string()).mode("replace"));
        tracked(lab, "app", objects.clone());
        names(&objects)
    });
}

#[test]
fn a_kill_at_any_point_of_a_handover_deletes_nothing_that_moved() {
    kill_at_each_write("after", 2, &["moves"], |lab, n| {
        let (mut db, mut app) = (vec![configmap("db", "1")], vec![configmap("app", "1")]);
        // It moves to db in each run that is killed, and back in the next.
        let owner = if n % 2 == 1 { &mut db } else { &mut app };
        owner.push(configmap("moves", &n.to_string()));
        app.push(configmap(&format!("app-{n}"), "1"));
        tracked(lab, "db", db.clone());
        tracked(lab, "app", app.clone()).depends_on(["../db"]);
        names(db.iter().chain(&app))
    });
}

#[test]
fn a_kill_at_any_point_of_a_first_install_orphans_nothing() {
    let lab = lab();
    for nth in 1.. {
        let home = format!("<ns>-{nth}");
        let source = |extra: Vec<Manifest>| {
            lab.step("app")
                .objects([namespace(&home), configmap("stays", "1")].into_iter().chain(extra))
                .kustomize("namespace", json!(home))
                .setting("inventory", format!("{home}/app-list"));
        };
        // The second is too large for the annotation that tells who applied it.
        source(vec![configmap("small", "1"), configmap("large", &"x".repeat(270_000))]);
        if !killed(&lab, "-k app", "after", nth) {
            return assert!(nth > 4, "the run had only {} writes", nth - 1);
        }
        expire_leases(&lab, &home);
        source(Vec::new());

        let next = lab.run("-k app --prune").succeeds();

        let [live, listed] = live_and_listed(&lab, &home);
        assert_eq!(Vec::from_iter(live.keys()), ["stays"], "killed after write {nth}, and then\n{next}");
        assert_eq!(listed, live);
    }
}

#[test]
fn a_custom_resource_that_came_with_its_crd_just_before_the_kill_is_not_orphaned() {
    let lab = lab();
    let definition = crd("<ns>.example.test");
    tracked(&lab, "app", [definition.clone(), thing("<ns>.example.test", "t")]);
    lab.shim(
        "kubectl",
        r#"[ "$1" = proxy ] && exec "$REAL" "$@"
           $REAL "$@" > <root>/out.$$; status=$?
           grep -q 'example.test/t created' <root>/out.$$ && kill -KILL $PPID
           cat <root>/out.$$; exit $status"#,
    );
    assert_eq!(lab.run("-k app").code(), None);
    expire_leases(&lab, "<ns>");

    tracked(&lab, "app", [definition]);
    lab.run("-k app --prune").succeeds().stdout_has("thing.<ns>.example.test/t pruned");
}

#[test]
fn a_name_that_a_killed_run_only_meant_to_take_is_left_to_whoever_took_it() {
    let lab = lab();
    let ours = [configmap("plain", "ours"), configmap("labelled", "ours").mode("serverside")];
    tracked(&lab, "app", [configmap("stays", "1")].into_iter().chain(ours));
    // The first write takes the Lease, and the second records the intent.
    assert!(killed(&lab, "-k app", "after", 2));
    expire_leases(&lab, "<ns>");
    lab.step("theirs")
        .objects([configmap("plain", "theirs").mode("serverside"), configmap("labelled", "theirs")]);
    lab.run("-k theirs").succeeds();

    tracked(&lab, "app", [configmap("stays", "1")]);
    lab.run("-k app --prune").succeeds().prints(["configmap/stays created"]);
}

#[test]
fn the_intent_for_a_secrets_value_is_alike_for_all_values_and_still_finds_its_object() {
    let intents = ["made-up-one", "made-up-two"].map(|value| {
        let lab = lab();
        tracked(&lab, "app", [configmap("a", "1")]);
        lab.run("app").succeeds();
        tracked(&lab, "app", [configmap("a", "1"), configmap("copy", value), lab::secret("login", value)]);
        crate::support::run_and_kill(&lab, "app", 3);
        let entries = crate::support::entries(&lab.get("configmap/app-list"));
        tracked(&lab, "app", [configmap("a", "1")]);
        lab.run("app --prune")
            .succeeds()
            .stdout_has("secret/login pruned")
            .stdout_has("configmap/copy pruned");
        Vec::from_iter(entries.iter().filter_map(|entry| entry.get("intent").cloned()))
    });
    assert_eq!(intents[0].len(), 2);
    assert_eq!(intents[0], intents[1]);
}
