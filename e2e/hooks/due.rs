use lab::{Lab, Manifest, Pod, Value, claim, configmap, deployment, eventually, job, json, object, wait};

use crate::support::writes_to;
use crate::support::{code_blocks, lab, run_and_kill, tracked};

fn hook(phase: &str, name: &str) -> Manifest {
    job(name).annotation("yconverge/hook", phase)
}

fn vanishing(hook: Manifest) -> Manifest {
    hook.set("/spec/ttlSecondsAfterFinished", 0)
}

fn markers(lab: &Lab) -> usize {
    lab.kubectl("get configmaps -l yconverge/pending-hook -o name").lines().count()
}

fn started(lab: &Lab, args: &str) -> Vec<String> {
    let writes = writes_to(&lab.run(args).succeeds(), "jobs");
    writes.iter().filter_map(|write| write.strip_prefix("create jobs/")).map(Into::into).collect()
}

#[test]
fn the_migration_of_the_manual_holds_back_the_image_until_it_has_passed() {
    let lab = lab();
    let page = include_str!("../../docs/order.md");
    let (_, migration) = code_blocks(page).find(|(language, _)| *language == "yaml").unwrap();
    lab.write("app/migrate.yaml", migration);
    lab.edit("app/migrate.yaml", "spec:\n  template", "spec:\n  backoffLimit: 0\n  template");
    let step = |image| {
        lab.step("app")
            .objects([deployment("web").image(image), hook("post", "smoke")])
            .resource("migrate.yaml")
    };
    lab.node().runs_everything();
    step("one");
    lab.run("-k app").succeeds().prints_in_order(["migrate created", "web created", "smoke created"]);
    lab.run("-k app").succeeds().wrote_nothing();

    step("two");
    let order = "job.batch/migrate in <ns> (pre)\n  job.batch/smoke in <ns> (post)";
    lab.run("-k app --diff").exits(1).stderr_has(order).stdout_has("+  name: smoke").wrote_nothing();
    lab.node().mark("migrate", Pod::Failed);
    let failed = lab.run("-k app").fails().stderr_has("the hook Job <ns>/migrate has failed");
    assert_eq!(writes_to(&failed, "jobs deployments"), ["delete jobs/migrate", "create jobs/migrate"]);

    lab.node().mark("migrate", Pod::Succeeded);
    assert_eq!(started(&lab, "-k app"), ["migrate", "smoke"]);
    assert_eq!(markers(&lab), 0);
}

#[test]
fn a_hook_stays_due_wherever_a_run_is_killed() {
    let lab = lab();
    lab.node().runs_everything();
    for writes in 0.. {
        lab.step("app").objects([configmap("a", &writes.to_string()), vanishing(hook("post", "notify"))]);
        let killed = run_and_kill(&lab, "-k app", writes);
        let again = started(&lab, "-k app");

        // The run ends with the removal of the marker.
        assert_eq!(again.is_empty(), killed.code() == Some(0), "after {writes} writes");
        assert_eq!(markers(&lab), 0);
        eventually("the Job has deleted itself", || !lab.has("job/notify"));
        if again.is_empty() {
            break;
        }
    }
}

#[test]
fn only_the_hooks_that_have_not_passed_run_again_and_a_delete_leaves_no_marker() {
    let lab = lab();
    let second = vanishing(hook("post", "second")).annotation("yconverge/wave", "1");
    lab.step("app").objects([configmap("a", "1"), hook("post", "first"), second]);
    lab.node().runs_everything().mark("second", Pod::Failed);
    lab.run("-k app").fails();
    eventually("the Job has deleted itself", || !lab.has("job/second"));

    lab.run("-k app --status").exits(1).stdout_has("job.batch/second").stdout_lacks("first");
    assert_eq!(writes_to(&lab.run("-k app").fails(), "jobs"), ["create jobs/second"]);
    assert_eq!(markers(&lab), 1);
    lab.run("-k app --delete").succeeds();
    assert_eq!(markers(&lab), 0);
}

#[test]
fn an_edit_of_a_hook_runs_that_one_also_when_only_the_inventory_knows_it() {
    let lab = lab();
    lab.node().runs_everything();
    let step = |one: &str, two: &str| {
        let gone = hook("post", "gone")
            .image(two)
            .annotation("argocd.argoproj.io/hook-delete-policy", "HookSucceeded");
        tracked(&lab, "app", [configmap("a", "1"), hook("pre", "stays").image(one), gone])
            .checks([wait("job/gone", "condition=complete")]);
    };
    step("v1", "v1");
    assert_eq!(started(&lab, "-k app"), ["stays", "gone"]);
    assert!(!lab.has("job/gone"));
    lab.run("-k app --diff --prune").succeeds();
    lab.run("-k app --status").succeeds();

    step("v2", "v1");
    assert_eq!(started(&lab, "-k app --prune"), ["stays"]);
    step("v2", "v2");
    assert_eq!(started(&lab, "-k app --prune --wait"), ["gone"]);
    assert!(writes_to(&lab.run("-k app --prune").succeeds(), "jobs configmaps").is_empty());
}

#[test]
fn a_write_that_changes_nothing_starts_no_hook() {
    let lab = lab();
    lab.node().runs_everything();
    // The server rounds this up, so the source never looks applied.
    let odd = object("v1", "LimitRange", "odd")
        .set("/spec/limits", json!([{"type": "Container", "max": {"cpu": "0.0001"}}]));
    lab.step("app").objects([odd, configmap("always", "1").mode("replace"), hook("pre", "migrate")]);
    assert_eq!(started(&lab, "-k app"), ["migrate"]);

    assert!(started(&lab, "-k app").is_empty());
    lab.run("-k app --diff").succeeds();
    assert_eq!(started(&lab, "-k app --force-apply"), ["migrate"]);
}

#[test]
fn a_delete_policy_takes_a_failed_job_and_never_data() {
    let lab = lab();
    lab.node().runs_everything().mark("bad", Pod::Failed);
    let helm = |object: Manifest, weight| {
        let object =
            object.annotation("helm.sh/hook", "pre-install").annotation("helm.sh/hook-weight", weight);
        object.annotation("helm.sh/hook-delete-policy", "hook-succeeded,hook-failed")
    };
    lab.step("app").objects([helm(claim("data"), "0"), helm(job("bad"), "1"), configmap("main", "1")]);

    lab.run("-k app")
        .fails()
        .stderr_has("persistentvolumeclaim/data in <ns> is kept, despite its delete policy");

    assert!(lab.has("pvc/data") && !lab.has("job/bad") && !lab.has("configmap/main"));
}

#[test]
fn a_hook_gets_a_missing_config_map_and_a_pod_has_to_end() {
    let lab = lab();
    let container = json!({"name": "main", "image": "one", "envFrom": [{"configMapRef": {"name": "conf"}}]});
    let pod =
        object("v1", "Pod", "setup").set("/spec/containers/0", container).set("/spec/restartPolicy", "Never");
    lab.create(object("v1", "ServiceAccount", "runner"));
    let pod = pod.set("/spec/serviceAccountName", "runner").annotation("yconverge/hook", "pre");
    lab.step("app").objects([pod, configmap("conf", "1"), configmap("other", "1")]);
    lab.node().mark("setup", Pod::Ready);

    lab.run("-k app --timeout=2s").fails().stderr_has("it has not ended yet");

    assert!(lab.has("configmap/conf") && !lab.has("configmap/other"));
}

#[test]
fn hooks_with_one_generate_name_are_told_apart_and_do_not_pile_up() {
    let lab = lab();
    lab.node().runs_everything();
    let unnamed =
        || Value::from(hook("pre", "x").unset("/metadata/name").set("/metadata/generateName", "migrate-"));
    let write = |dir: &str, value| {
        let items = json!([Value::from(configmap(dir, value)), unnamed(), unnamed()]);
        lab.write(
            format!("{dir}/all.json"),
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        );
    };
    write("one", "1");
    write("two", "1");
    assert_eq!(started(&lab, "one two").len(), 4);

    write("one", "2");
    assert_eq!(started(&lab, "one two").len(), 2);
    assert_eq!(lab.kubectl("get jobs -o name").matches("/migrate-").count(), 4);
}

#[test]
fn a_user_who_may_not_store_a_marker_is_warned() {
    let lab = lab();
    lab.node().runs_everything();
    lab.confine().allow("*", "jobs deployments");
    lab.step("app").objects([deployment("web"), hook("pre", "migrate")]);

    lab.run("-k app").succeeds().stderr_has("a later run may not repeat it");
}

#[test]
fn a_hook_that_a_selector_leaves_out_runs_in_the_next_whole_run() {
    let lab = lab();
    lab.node().runs_everything();
    let seed = job("seed").annotation("helm.sh/hook", "post-install");
    lab.step("app").objects([configmap("a", "1").label("part", "one"), seed]);

    lab.run("-k app -l part=one").succeeds().stderr_has("-l leaves out the hook job.batch/seed");

    lab.run("-k app --status").exits(1).stdout_has("this hook has yet to run");
    assert_eq!(started(&lab, "-k app"), ["seed"]);
}

#[test]
fn steps_that_share_an_object_do_not_take_each_others_markers() {
    let lab = lab();
    lab.node().runs_everything().mark("of-a", Pod::Failed);
    for (dir, mode) in [("a", "create"), ("b", "serverside")] {
        let own = format!("of-{dir}");
        lab.step(dir).objects([
            configmap("a-shared", "1"),
            configmap(&own, "1"),
            hook("post", &own).mode(mode),
        ]);
    }
    lab.run("-k b").succeeds();
    lab.run("-k a").fails();

    lab.run("-k b").succeeds().wrote_nothing();
    lab.edit("b/objects.yaml", "app:1", "app:2");
    lab.run("-k b").succeeds().stdout_has("job.batch/of-b serverside-applied");
    lab.node().mark("of-a", Pod::Succeeded);
    assert_eq!(started(&lab, "-k a"), ["of-a"]);
}

#[test]
fn a_hook_that_shares_a_word_with_another_steps_secret_is_not_due_when_that_step_is_skipped() {
    let lab = crate::support::lab();
    lab.step("db").objects([lab::secret("login", "postgres")]);
    let hook = lab::configmap("hook", "psql -U postgres").annotation("yconverge/hook", "pre");
    crate::support::tracked(&lab, "app", [lab::configmap("a", "1"), hook]).depends_on(["../db"]);
    lab.run("app").succeeds();
    lab.run("app --skip-deps --status").succeeds();
}
