//! Shards and steps run side by side, and it does not show.

use lab::{
    Check, Lab, Manifest, Outcome, configmap, crd, deployment, exec, job, json, namespace, object, thing,
};

use crate::support::lab;

const GROUP: &str = "<ns>.example.test";

fn configmaps(count: usize) -> impl Iterator<Item = Manifest> {
    (0..count).map(|number| configmap(&format!("c{number:03}"), "1"))
}

/// A webhook for things, which lets them pass since nothing serves it.
fn webhook() -> Manifest {
    let hook = json!({
        "name": "things.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "failurePolicy": "Ignore", "clientConfig": {"service": {"namespace": "<ns>", "name": "absent"}},
        "rules": [{"apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"]}],
    });
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "<ns>")
        .set("/webhooks/0", hook)
}

fn until_file(name: &str) -> Check {
    exec(&format!("test -f <root>/{name}"))
}

fn touch(name: &str) -> Check {
    exec(&format!("touch <root>/{name}"))
}

/// The resources that it wrote, with repeats in a row left out.
fn resources_written(outcome: &Outcome) -> Vec<String> {
    let writes = outcome.requests().into_iter().filter(|request| request.is_write());
    let mut resources: Vec<_> = writes.map(|write| write.resource).collect();
    resources.dedup();
    resources
}

#[test]
fn a_large_step_is_sharded_and_keeps_the_order_that_matters() {
    let lab = lab();
    let workloads = (0..3).map(|number| deployment(&format!("web{number}")).replicas(0));
    let foundation = [webhook(), namespace("<ns>-new")];
    lab.step("app")
        .objects(workloads.chain(configmaps(60)).chain(foundation))
        .kustomize("namespace", "<ns>-new");
    let spy = lab.spy("kubectl");

    let outcome = lab.run("-k app --jobs=4").succeeds().stderr_has("65 created");

    let order = ["namespaces", "configmaps", "deployments", "validatingwebhookconfigurations"];
    assert_eq!(resources_written(&outcome), order);
    assert!(spy.calls_with("create").len() > 1, "{:#?}", spy.calls());
}

#[test]
fn a_refusal_in_one_shard_is_blamed_on_its_object_alone() {
    let lab = lab();
    lab.step("app").objects(configmaps(60).chain([configmap("c030-bad", "1").set("/metadata/bogus", 1)]));

    lab.run("-k app --jobs=4").fails().stderr_has("ConfigMap <ns>/c030-bad").stderr_has("1 failed");
}

#[test]
fn stdout_is_the_same_for_every_number_of_jobs() {
    let transcript = |jobs: u32| {
        let lab = lab();
        let all =
            |value| configmaps(50).chain([configmap("c025-edited", value), deployment("web").replicas(0)]);
        lab.step("large").objects(all("1")).checks([lab::rollout("deployment/web")]);
        lab.step("modes").objects([job("once").mode("create"), configmap("shared", "1").mode("serverside")]);
        lab.step("small").objects([configmap("small", "1")]).checks([exec("true")]);
        lab.step("app").objects([configmap("app", "1")]).depends_on(["../large", "../modes", "../small"]);
        let first = lab.run(&format!("-k app --jobs={jobs}")).succeeds();
        lab.step("large").objects(all("2"));
        let second = lab.run(&format!("-k app --jobs={jobs}")).succeeds();
        format!("{}{}", first.stdout(), second.stdout())
    };

    let serial = transcript(1);

    assert_eq!(transcript(2), serial);
    assert_eq!(transcript(16), serial);
}

#[test]
fn independent_steps_overlap_and_the_earliest_prints_as_it_goes() {
    let lab = lab();
    lab.step("a").objects([configmap("a", "1")]).checks([until_file("go")]);
    lab.step("b").objects([configmap("b", "1")]).checks([touch("b-ran")]);
    lab.step("app").depends_on(["../a", "../b"]);

    let mut run = lab.start("-k app");
    run.wait_for("yconverge check").wait_until("b has run", |_| lab.path("b-ran").exists());
    assert_eq!(run.stdout(), "yconverge dependency a\nconfigmap/a created\nyconverge check 1/1 exec\n");
    lab.write("go", "");

    run.finish().succeeds().prints_in_order(["configmap/a", "dependency b", "configmap/b", "target app"]);
}

/// Converges two steps with no edge between them. A step that has started runs to its end, and none
/// starts after a failure. So if the second is missing when the first fails, it was waiting for it.
#[track_caller]
fn keeps_the_order(lab: &Lab, first: Vec<Manifest>, second: Vec<Manifest>, flags: &str) {
    lab.step("a").objects(first).checks([until_file("go").timeout("0s")]);
    lab.step("b").objects(second.into_iter().chain([configmap("sign", "1")]));
    lab.step("app").depends_on(["../a", "../b"]);

    lab.run(&format!("-k app {flags}")).fails().stdout_has("check 1/1").stdout_lacks("dependency b");
    lab.write("go", "");
    lab.run(&format!("-k app {flags}")).succeeds().stdout_has("configmap/sign created");
}

#[test]
fn one_job_runs_the_steps_one_by_one() {
    keeps_the_order(&lab(), vec![configmap("a", "1")], vec![], "--jobs=1");
}

#[test]
fn a_step_waits_for_an_undeclared_one_that_creates_its_namespace() {
    keeps_the_order(&lab(), vec![namespace("<ns>-new")], vec![configmap("b", "1").namespace("<ns>-new")], "");
}

#[test]
fn a_step_waits_for_an_undeclared_one_that_creates_its_crd() {
    keeps_the_order(&lab(), vec![crd(GROUP)], vec![thing(GROUP, "t")], "");
}

#[test]
fn a_step_waits_for_an_undeclared_one_whose_webhook_bears_on_it() {
    let lab = lab();
    lab.create(crd(GROUP));

    keeps_the_order(&lab, vec![webhook()], vec![thing(GROUP, "t")], "");
}

#[test]
fn of_two_steps_with_the_same_object_the_later_wins() {
    let lab = lab();

    keeps_the_order(&lab, vec![configmap("both", "a")], vec![configmap("both", "b").namespace("<ns>")], "");

    assert_eq!(lab.value("both"), "b");
}

#[test]
fn after_a_failure_no_new_step_starts() {
    let lab = lab();
    lab.step("a").checks([exec("false").timeout("0s")]);
    lab.step("b").objects([configmap("b", "1")]).checks([until_file("go")]);
    lab.step("c").objects([configmap("c", "1")]).depends_on(["../b"]);
    lab.step("app").depends_on(["../a", "../c"]);

    let mut run = lab.start("-k app");
    run.wait_for("configmap/b created");
    lab.write("go", "");

    run.finish().fails().wrote(["create configmaps/b"]);
}

#[test]
fn jobs_bounds_the_kubectl_processes_in_flight() {
    let lab = lab();
    for dir in ["a", "b", "c"] {
        lab.step(dir).objects(configmaps(30)).kustomize("namePrefix", dir);
    }
    lab.step("app").depends_on(["../a", "../b", "../c"]);
    lab.shim(
        "kubectl",
        r#"[ "$1" = proxy ] && exec "$REAL" "$@"
           echo 1 >> <root>/log; "$REAL" "$@"; status=$?; echo -1 >> <root>/log; exit $status"#,
    );

    lab.run("-k app --jobs=2").succeeds();

    let mut in_flight = 0;
    for change in lab.read("log").lines() {
        in_flight += change.parse::<i32>().unwrap();
        assert!(in_flight <= 2, "{}", lab.read("log"));
    }
}
