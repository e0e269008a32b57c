//! `--dry-run=server` and `--dry-run=client`.

use lab::{Lab, configmap, crd, deployment, exec, job, json, namespace, object, service, thing, wait};

use crate::support::{PLUGIN, lab};

const GROUP: &str = "<ns>.example.test";
const SERVER: &str = "-k app --dry-run=server";
const NOTE: &str = "the server could not validate";

#[test]
fn a_first_install_is_previewed_across_steps_with_one_note_and_no_checks() {
    let lab = lab();
    lab.step("base").objects([namespace("<ns>-new"), crd(GROUP)]).checks([exec("false")]);
    lab.step("app")
        .objects([configmap("a", "1"), thing(GROUP, "t"), thing(GROUP, "u")])
        .kustomize("namespace", "<ns>-new")
        .depends_on(["../base"]);

    let outcome = lab.run("-k app --dry-run=server --wait").succeeds().wrote_nothing().prints([
        "yconverge dependency base",
        "namespace/<ns>-new created (server dry run)",
        "customresourcedefinition.apiextensions.k8s.io/things.<ns>.example.test created (server dry run)",
        "yconverge target app",
        "configmap/a created (server dry run)",
        "thing.<ns>.example.test/t created (server dry run)",
        "thing.<ns>.example.test/u created (server dry run)",
    ]);

    assert_eq!(outcome.stderr().matches(NOTE).count(), 1, "{outcome}");
}

#[test]
fn an_object_of_a_new_namespace_is_still_validated_even_if_a_namesake_exists() {
    let lab = lab();
    lab.create(service("web"));
    lab.create(configmap("good", "1"));
    lab.step("app")
        .objects([
            namespace("<ns>-new"),
            service("web").set("/spec/ports/0/port", 70000),
            configmap("good", "1"),
        ])
        .kustomize("namespace", "<ns>-new");

    lab.run(SERVER)
        .fails()
        .wrote_nothing()
        .stderr_has("Service <ns>-new/web")
        .stderr_has("70000")
        .stdout_has("configmap/good created (server dry run)");
}

#[test]
fn a_pod_of_a_new_namespace_may_name_an_account_that_the_plan_brings() {
    let lab = lab();
    let spec = json!({"serviceAccountName": "robot", "containers": [{"name": "main", "image": "example.test/app:1"}]});
    lab.step("app")
        .objects([
            namespace("<ns>-new"),
            object("v1", "ServiceAccount", "robot"),
            object("v1", "Pod", "solo").set("/spec", spec),
        ])
        .kustomize("namespace", "<ns>-new");

    lab.run(SERVER).succeeds().stdout_has("pod/solo created (server dry run)");
}

#[test]
fn a_namespace_or_kind_that_nothing_brings_is_an_error() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1").namespace("<ns>-typo"), thing(GROUP, "t")]);

    lab.run(SERVER)
        .fails()
        .stderr_has("namespaces \"<ns>-typo\" not found")
        .stderr_has("no matches for kind \"Thing\"");
}

#[test]
fn a_custom_resource_is_not_judged_by_a_crd_that_is_about_to_change() {
    let lab = lab();
    let sized = |of| crd(GROUP).set("/spec/versions/0/schema/openAPIV3Schema/properties/size/type", of);
    lab.step("app").objects([sized("integer"), thing(GROUP, "t").set("/size", 1)]);
    lab.run("-k app").succeeds();

    lab.step("app").objects([sized("integer"), thing(GROUP, "t").set("/size", "large")]);
    lab.run(SERVER).fails().stderr_has("must be of type integer");

    lab.step("app").objects([sized("string"), thing(GROUP, "t").set("/size", "large")]);
    lab.run(SERVER).succeeds().stderr_has(NOTE).stdout_has("/t configured (server dry run)");
    lab.run("-k app --diff").exits(1).wrote_nothing().stdout_has("-size: 1\n+size: large");
}

#[test]
fn it_follows_the_modes() {
    let lab = lab();
    lab.may_warn("it is still running");
    let objects = |value, image| {
        [
            configmap("seed", value).mode("create"),
            job("migrate").mode("replace").image(image),
            configmap("shared", value).mode("serverside"),
        ]
    };
    lab.step("app").objects(objects("1", "example.test/app:1"));
    lab.run("-k app").succeeds();
    lab.step("app").objects(objects("2", "example.test/app:2"));

    lab.run(SERVER).succeeds().wrote_nothing().prints([
        "yconverge converge-mode=replace",
        "job.batch \"migrate\" deleted from <ns> namespace (server dry run)",
        "job.batch/migrate created (server dry run)",
        "yconverge converge-mode=serverside",
        "configmap/shared serverside-applied (server dry run)",
    ]);
}

#[test]
fn it_goes_on_after_errors_and_reports_them_all() {
    let lab = lab();
    lab.step("base")
        .objects([configmap("first", "1").set("/bogus", 1), job("second").mode("replace").image("")]);
    lab.step("unrendered").resource("absent.yaml");
    lab.step("app")
        .objects([deployment("third").set("/spec/replicas", -1), configmap("good", "1")])
        .depends_on(["../base", "../unrendered"]);

    lab.run(SERVER)
        .fails()
        .wrote_nothing()
        .stderr_has("<ns>/first")
        .stderr_has("<ns>/second")
        .stderr_has("absent.yaml")
        .stderr_has("<ns>/third")
        .stdout_has("configmap/good created (server dry run)");
}

#[test]
fn the_client_dry_run_lists_what_each_mode_gets_with_no_kubeconfig() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db")
        .objects([job("migrate").mode("replace")])
        .checks([wait("job/migrate", "condition=complete")]);
    lab.step("app")
        .objects([
            configmap("plain", "1"),
            configmap("seed", "1").mode("create"),
            thing(GROUP, "t").mode("serverside"),
        ])
        .depends_on(["../db"]);
    let spy = lab.spy("kubectl");

    lab.run("-k app --dry-run=client").succeeds().prints_in_order([
        "yconverge dependency db\nyconverge converge-mode=replace\njob.batch/migrate (dry run)\n",
        "yconverge converge-mode=create\nconfigmap/seed (dry run)\n",
        "yconverge converge-mode=serverside\nthing.<ns>.example.test/t (dry run)\n",
        "configmap/plain (dry run)\n",
    ]);

    // The cache asks which kubectl is behind the spy.
    assert_eq!(spy.calls(), [spy.calls_with("--client"), spy.calls_with("kustomize")].concat());
}

#[test]
fn the_client_dry_run_finds_a_bad_mode_a_bad_render_and_bad_settings() {
    let lab = Lab::offline(PLUGIN);
    lab.step("mode").objects([configmap("a", "1").mode("replase")]);
    lab.step("render").resource("absent.yaml");
    lab.step("settings").objects([configmap("a", "1")]).checks([wait("job/a", "complete")]);

    for (dir, complaint) in
        [("mode", "replase"), ("render", "absent.yaml"), ("settings", "unrecognized condition")]
    {
        lab.run(&format!("-k {dir} --dry-run=client")).fails().stderr_has(complaint);
    }
}

#[test]
fn a_node_port_that_a_sibling_step_gives_up_is_free() {
    let lab = lab();
    let exposed = |name| service(name).set("/spec/type", "NodePort");
    lab.step("a").objects([exposed("a")]);
    lab.run("a").succeeds();
    let port = lab.get("service/a")["spec"]["ports"][0]["nodePort"].take();
    lab.step("a").objects([service("a").set("/spec/type", "ClusterIP")]);
    lab.step("b").objects([exposed("b").set("/spec/ports/0/nodePort", port)]);

    lab.run("a b --dry-run=server").succeeds().stdout_has("service/b created");
}

#[test]
fn a_takeover_is_one_note_however_many_objects_it_has() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1"), configmap("b", "1")]);
    lab.kubectl("create -k app");

    for args in ["app --dry-run=server", "app"] {
        let outcome = lab.run(args).succeeds().stderr_lacks("Warning");
        assert_eq!(outcome.stderr().matches("last-applied").count(), 1);
    }
}
