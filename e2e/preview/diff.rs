//! `--diff`.

use lab::{
    Lab, Manifest, closed_port, configmap, crd, deployment, job, json, namespace, object, secret, service,
    thing,
};

use crate::support::lab;

const DIFF: &str = "-k app --diff";

fn with_applied(objects: impl IntoIterator<Item = Manifest>) -> Lab {
    let lab = lab();
    lab.step("app").objects(objects);
    lab.run("-k app").succeeds();
    lab
}

#[test]
fn an_edit_is_a_unified_diff_with_a_count_on_stderr() {
    let lab = with_applied([configmap("a", "old"), configmap("same", "1")]);
    lab.step("app").objects([configmap("a", "new"), configmap("same", "1")]);

    for spelling in [DIFF, "-k app --diff=true"] {
        lab.run(spelling).exits(1).wrote_nothing().stderr_has("1 difference (dry run)").prints([
            "--- live/<ns>/configmap/a",
            "+++ merged/<ns>/configmap/a",
            "@@ -1,6 +1,6 @@",
            " apiVersion: v1",
            " data:",
            "-  key: old",
            "+  key: new",
            " kind: ConfigMap",
            " metadata:",
            "   name: a",
        ]);
    }
}

#[test]
fn unchanged_objects_are_no_difference_and_cost_no_request_of_their_own() {
    let lab = with_applied((0..10).map(|number| configmap(&format!("c{number}"), "1")));

    let requests = lab.run(DIFF).succeeds().prints_nothing().stderr_has("0 differences").requests();

    assert!(requests.iter().all(|request| request.name.is_empty() && !request.dry_run), "{requests:?}");
    lab.run("-k app --diff --force-apply").succeeds().prints_nothing();
}

#[test]
fn a_first_install_shows_what_the_server_would_store_without_its_bookkeeping() {
    let lab = lab();
    lab.step("base").objects([namespace("<ns>-new"), crd("<ns>.example.test")]);
    lab.step("app")
        .objects([deployment("web"), job("once"), thing("<ns>.example.test", "t")])
        .kustomize("namespace", "<ns>-new")
        .depends_on(["../base"]);

    let outcome = lab.run(DIFF).exits(1).wrote_nothing().stderr_has("5 differences").prints_in_order([
        "+++ merged/namespace/<ns>-new",
        "+++ merged/<ns>-new/deployment.apps/web",
        "+  namespace: <ns>-new\n",
        "+  revisionHistoryLimit: 10",
        "+kind: Thing",
    ]);

    let noise =
        ["managedFields", "last-applied", "\n+status:", "uid", "resourceVersion", "generation", "\x1b"];
    noise.into_iter().fold(outcome, |outcome, noise| outcome.stdout_lacks(noise));
}

#[test]
fn the_other_diffs_still_print_after_an_error() {
    let lab = with_applied([job("once")]);
    lab.step("base").objects([service("bad").set("/spec/ports/0/port", 0)]);
    lab.step("app")
        .objects([job("once").image("example.test/app:2"), configmap("good", "1")])
        .depends_on(["../base"]);

    lab.run(DIFF).exits(2).stderr_has("<ns>/bad").stderr_has("immutable").stdout_has("+  name: good");
}

#[test]
fn every_kind_of_error_exits_with_2() {
    let lab = lab();
    lab.step("render").resource("absent.yaml");
    lab.step("app").objects([configmap("a", "1")]);

    lab.run("-k absent --diff").exits(2);
    lab.run("-k render --diff").exits(2);
    lab.run("-k app --diff --context=absent").exits(2);
    lab.use_port(closed_port());
    lab.run("-k app --diff --timeout=1s").exits(2).prints_nothing();
}

#[test]
fn an_object_that_may_not_be_read_is_an_error_and_not_a_new_object() {
    let lab = with_applied([configmap("a", "1").mode("serverside"), job("once").mode("replace")]);
    lab.confine().allow("create patch delete", "configmaps jobs");

    lab.run(DIFF).exits(2).stderr_has("forbidden").prints_nothing();
}

#[test]
fn a_replace_object_differs_only_if_its_source_or_its_state_does() {
    let flags = configmap("flags", "1").mode("replace");
    let lab = with_applied([job("migrate").mode("replace"), flags.clone()]);
    lab.may_warn("it is still running");
    lab.run(DIFF).succeeds().prints_nothing();

    lab.patch("configmap/flags", json!({"data": {"key": "drifted"}}));
    lab.step("app").objects([job("migrate").mode("replace").image("example.test/app:2"), flags]);

    let outcome = lab.run(DIFF).exits(1).wrote_nothing();

    let is_change = |line: &&str| line.starts_with("- ") || line.starts_with("+ ");
    let changes: Vec<_> =
        outcome.stdout().lines().filter(is_change).map(|line| line.replace(' ', "")).collect();
    assert_eq!(
        changes,
        ["-key:drifted", "+key:\"1\"", "--image:example.test/app:1", "+-image:example.test/app:2"]
    );
}

#[test]
fn a_changed_replace_object_shows_the_loss_of_what_others_added() {
    let lab = with_applied([configmap("flags", "1").mode("replace")]);
    lab.patch("configmap/flags", json!({"data": {"theirs": "kept"}}));
    lab.step("app").objects([configmap("flags", "2").mode("replace")]);

    lab.run(DIFF).exits(1).stdout_has("-  theirs: kept");
}

#[test]
fn an_existing_create_object_is_no_difference() {
    let lab = with_applied([configmap("seed", "1").mode("create")]);
    lab.step("app").objects([configmap("seed", "2").mode("create")]);

    lab.run(DIFF).succeeds().prints_nothing();
}

#[test]
fn secret_values_are_masked_and_the_keys_that_changed_are_shown() {
    let login = |changed, other: &str| {
        secret("login", changed)
            .set("/stringData/same", "same-value")
            .set(&format!("/stringData/{other}"), "other-value")
    };
    let lab = with_applied([login("old-value", "dropped")]);
    lab.step("app").objects([login("new-value", "added"), secret("fresh", "fresh-value")]);

    let text = lab
        .run("-k app --diff -v")
        .exits(1)
        .stdout_has("-  key: '*** (before)'")
        .stdout_has("+  key: '*** (after)'")
        .stdout_has("-  dropped: '***'")
        .stdout_has("+  added: '***'")
        .stdout_has("\n   same: '***'");

    // The end of every value, in clear and at each alignment of base64.
    for outcome in [text, lab.run("-k app --diff -o json").exits(1)] {
        ["-value", "LXZhbHVl", "YWx1", "dmFsdW"]
            .into_iter()
            .fold(outcome, |outcome, part| outcome.never_says(part));
    }
}

#[test]
fn an_object_in_a_new_namespace_is_shown_as_stored_even_if_a_namesake_exists() {
    let lab = lab();
    lab.create(deployment("web").replicas(0));
    lab.step("app").objects([namespace("<ns>-new"), deployment("web")]).kustomize("namespace", "<ns>-new");

    lab.run(DIFF).exits(1).stdout_has("+  namespace: <ns>-new\n").stdout_has("+  replicas: 1");
}

#[test]
fn the_rules_of_the_namespace_that_stands_in_do_not_show() {
    let lab = lab();
    let limits = json!({"type": "Container", "default": {"cpu": "123m"}});
    lab.create(object("v1", "LimitRange", "limits").set("/spec/limits/0", limits));
    let pod = object("v1", "Pod", "solo")
        .set("/spec/containers/0", json!({"name": "main", "image": "example.test/app:1"}));
    lab.step("app").objects([namespace("<ns>-new"), pod]).kustomize("namespace", "<ns>-new");

    lab.run(DIFF).exits(1).stdout_has("+kind: Pod").stdout_lacks("123m");
}

#[test]
fn it_has_colour_on_a_terminal() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);

    lab.sh("TERM=xterm script --quiet --return --command 'kubectl yconverge -k app --diff' /dev/null")
        .exits(1)
        .stdout_has("\x1b[32m+kind: ConfigMap");
}

#[test]
fn a_generated_file_with_tabs_shows_its_changed_line_though_no_workload_uses_it() {
    let lab = lab();
    lab.step("app").kustomize("configMapGenerator", json!([{"name": "made", "files": ["file"]}]));
    let file = |last: &str| format!("first \n{}\t{last}\n", "\tsame\n".repeat(10));
    lab.write("app/file", file("red"));
    lab.run("app").succeeds();
    lab.write("app/file", file("blue"));

    lab.run(DIFF).exits(1).stdout_has("\n-    \tred\n+    \tblue\n").stdout_lacks("first");
}

#[test]
fn a_status_is_shown_where_the_write_changes_it() {
    let lab = lab();
    let (plain, split) = ("plain.<ns>.example.test", "split.<ns>.example.test");
    let source = |phase: &str| {
        let things = [plain, split].map(|group| lab::thing(group, "a").set("/status/phase", phase));
        let crds = [lab::crd(plain).unset("/spec/versions/0/subresources"), lab::crd(split)];
        lab.step("app").objects(things.into_iter().chain(crds));
    };
    source("one");
    lab.run("app").succeeds();
    source("two");
    lab.run("app --diff").exits(1).stdout_has("-  phase: one\n+  phase: two").stdout_lacks(split);
}
