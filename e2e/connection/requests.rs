//! What stands between kubectl and the API server on a real cluster.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lab::{Outcome, configmap, crd, deployment, json, secret, thing};

use crate::support::{configmaps, lab, listed, tracked, with_a_leftover};

#[test]
fn everything_stays_under_the_path_of_the_servers_url() {
    let lab = lab();
    let _proxy = lab.reverse_proxy("/k8s/clusters/c-1");
    let group = "<ns>.example.test";
    tracked(&lab, "app", [crd(group), thing(group, "stays"), thing(group, "old")]);
    lab.run("-k app").succeeds();

    tracked(&lab, "app", [crd(group), thing(group, "stays")]);
    lab.run("-k app --prune").succeeds().stdout_has("thing.<ns>.example.test/old pruned");

    assert!(!lab.has("things.<ns>.example.test/old"));
}

#[test]
fn a_gateways_404_is_not_taken_for_an_object_that_is_gone() {
    for method in ["GET", "DELETE"] {
        let lab = with_a_leftover();
        let proxy = lab.reverse_proxy("");
        proxy.handle(move |request| {
            if request.method == method && request.path.ends_with("/configmaps/old") {
                request.reply_not_found();
            } else {
                request.forward();
            }
        });

        lab.run("-k app --prune --timeout=1s").stdout_lacks("pruned").stderr_has("404");

        assert_eq!(listed(&lab, "app"), ["a", "old"], "{method}");
    }
}

#[test]
fn a_request_is_not_repeated_before_its_retry_after() {
    let lab = lab();
    lab.step("app").objects(configmaps("a"));
    lab.run("-k app").succeeds();
    let proxy = lab.reverse_proxy("");
    let refused = Mutex::new(None);
    proxy.handle(move |request| {
        let is_early =
            || refused.lock().unwrap().get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(2);
        if request.path.ends_with("/configmaps/a") && is_early() {
            request.reply(429, &["Retry-After: 2"], "slow down");
        } else {
            request.forward();
        }
    });

    let outcome = lab.run("-k app -v").succeeds().stderr_has("slow down").wrote_nothing();

    assert_eq!(outcome.stderr().matches("configmaps/a 429").count(), 1, "{outcome}");
}

#[test]
fn a_list_is_read_to_its_last_page() {
    let lab = with_a_leftover();
    for (name, uses) in [("a", "other"), ("b", "other"), ("last", "old")] {
        let volume = json!({"name": "config", "configMap": {"name": uses}});
        lab.create(deployment(name).replicas(0).set("/spec/template/spec/volumes/0", volume));
    }
    let proxy = lab.reverse_proxy("");
    proxy.handle(|mut request| {
        request.path = regex::Regex::new(r"limit=\d+").unwrap().replace(&request.path, "limit=1").into();
        request.forward();
    });

    lab.run("-k app --prune").succeeds().stderr_has("in use by deployment.apps/last");
}

#[test]
fn a_redirect_is_followed_within_the_server_unless_it_changes_the_request() {
    let lab = lab();
    let proxy = lab.reverse_proxy("");
    lab.edit_kubeconfig(|config| {
        let server = &mut config["clusters"][0]["cluster"]["server"];
        *server = format!("{}/old/", server.as_str().unwrap()).into();
    });
    let redirect = |to: fn(&str) -> String| {
        proxy.handle(move |request| match request.path.strip_prefix("/old").map(to) {
            Some(location) => request.reply(307, &[&format!("Location: {location}")], ""),
            None => request.forward(),
        })
    };
    redirect(str::to_owned);
    tracked(&lab, "app", configmaps("a old"));
    lab.run("-k app").succeeds();
    tracked(&lab, "app", configmaps("a"));

    redirect(|path| path.split('?').next().unwrap().into());
    lab.run("-k app --prune --dry-run=server").fails().stderr_has("another request").wrote_nothing();
    redirect(|path| format!("/old{path}"));
    lab.run("-k app").fails().stderr_has("HTTP 307");
    redirect(str::to_owned);
    lab.run("-k app --prune").succeeds().stdout_has("configmap/old pruned");
}

#[test]
fn a_reply_may_have_hundreds_of_warnings() {
    let lab = lab();
    lab.may_warn("is odd");
    lab.step("app").objects([secret("a", "1").set("/stringData/dropped", "2")]);
    lab.run("-k app").succeeds();
    let proxy = lab.reverse_proxy("");
    proxy.handle(|request| {
        if request.method != "PUT" {
            return request.forward();
        }
        request.forward_unanswered();
        let warnings: Vec<_> = (0..500).map(|n| format!(r#"Warning: 299 - "{n:0200} is odd""#)).collect();
        let body = request.json().to_string();
        request.reply(200, &Vec::from_iter(warnings.iter().map(String::as_str)), &body);
    });
    lab.step("app").objects([secret("a", "1")]);

    lab.run("-k app").succeeds().stderr_has("0000 is odd").stderr_has("0499 is odd");
}

#[test]
fn an_aggregated_api_gets_no_dry_run_that_the_user_did_not_ask_for() {
    let lab = lab();
    lab.may_warn("is replaced without a dry run");
    let group = "<ns>.example.test";
    lab.step("crds").objects([crd(group)]);
    lab.run("crds --wait").succeeds();
    let proxy = lab.reverse_proxy("");
    let dry_runs = Arc::new(Mutex::new(Vec::new()));
    let seen = dry_runs.clone();
    proxy.handle(move |request| {
        if request.path.contains("dryRun") {
            seen.lock().unwrap().push(request.path.clone());
        }
        if request.path.contains("/apiservices/") {
            request.reply(200, &[], r#"{"spec": {"service": {"name": "api"}}}"#);
        } else {
            request.forward();
        }
    });

    for version in ["1", "2"] {
        let things = [thing(group, "a"), thing(group, "b"), thing(group, "c").mode("replace")];
        lab.step("app").objects(things.map(|thing| thing.label("version", version)));
        lab.run("app").succeeds();
    }

    assert_eq!(*dry_runs.lock().unwrap(), [""; 0]);
}

#[test]
fn a_webhook_that_refuses_dry_runs_stops_a_preview_but_no_real_run() {
    let lab = lab();
    let objects =
        |value| [configmap("a", value), configmap("b", value), configmap("c", value).mode("replace")];
    lab.step("app").objects(objects("1"));
    lab.run("app").succeeds();
    // No such webhook can be registered any more, but one from an old cluster lives on.
    let proxy = lab.reverse_proxy("");
    proxy.handle(|request| {
        let message = r#"admission webhook "old.example.test" does not support dry run"#;
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 400, "reason": "BadRequest", "message": message});
        if request.path.contains("dryRun") {
            request.reply(400, &["Content-Type: application/json"], &status.to_string());
        } else {
            request.forward();
        }
    });
    lab.step("app").objects(objects("2"));

    lab.run("app --dry-run=server").fails().stderr_has("does not support dry run");
    lab.run("app").succeeds().stderr_has("configmap/c in <ns> is replaced without a dry run");

    assert_eq!(["a", "b", "c"].map(|name| lab.value(name)), ["2"; 3]);
}

#[test]
fn a_list_whose_token_has_expired_starts_again() {
    let lab = with_a_leftover();
    let (proxy, first_page) = (lab.reverse_proxy(""), Mutex::new(Some(())));
    proxy.handle(move |request| {
        if request.path.contains("continue=old") {
            request.reply(
                410,
                &[],
                r#"{"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}"#,
            );
        } else if request.path.contains("/pods?") && first_page.lock().unwrap().take().is_some() {
            request.reply(200, &[], r#"{"kind": "PodList", "metadata": {"continue": "old"}, "items": []}"#);
        } else {
            request.forward();
        }
    });

    lab.run("app --prune --timeout=10s").succeeds().stdout_has("configmap/old pruned");
}

#[test]
fn the_writer_starts_while_the_guards_ask_and_an_unused_one_reaches_no_server() {
    let lab = lab();
    let writers = |outcome: &Outcome| outcome.stderr().matches(" -f - ").count();
    lab.step("app").objects(configmaps("a b c d e"));
    let install = lab.run("-k app -v").succeeds();
    let first = |text| install.stderr().find(text).unwrap();
    assert!(writers(&install) == 1 && first("kubectl create") < first("dryRun=All"), "{install}");
    assert_eq!(writers(&lab.run("-k app -v").succeeds()), 0);

    lab.step("app").objects([configmap("a", "2")]);
    let edit = lab.run("-k app -v").succeeds().wrote(["patch configmaps/a"]);
    let first = |text| edit.stderr().find(text).unwrap();
    assert!(writers(&edit) == 1 && first("kubectl apply") < first("/configmaps/a"), "{edit}");

    let [with, without] =
        ["", "--jobs=1"].map(|jobs| lab.run(&format!("-k app -v -n <ns>-missing {jobs}")).fails());

    assert_eq!([writers(&with), writers(&without)], [1, 0]);
    assert_eq!(with.requests().len(), without.requests().len());
}
