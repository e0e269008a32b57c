//! The library, and its example.

use std::process::Command;

use kubectl_yconverge::{CancellationToken, Event, Intent, Options, converge};
use lab::{Lab, Value, configmap, exec, json};

use crate::support::{action, configmaps, lab, tracked};

const AS_PROGRAM: &str = "E2E_AS_PROGRAM";

/// The library takes its directory, `HOME` and kubeconfig from the process, and tests share one.
/// So `test` gets a function that starts this same test again in the lab, where it runs `program`.
fn with_program<P: FnOnce() -> Value>(program: P, test: impl FnOnce(&Lab, &dyn Fn() -> Value)) {
    if std::env::var_os(AS_PROGRAM).is_some() {
        return std::fs::write("result.json", program().to_string()).unwrap();
    }
    let name = std::any::type_name::<P>().trim_start_matches("e2e::").trim_end_matches("::{{closure}}");
    let lab = lab();
    test(&lab, &|| {
        let again = lab.program(std::env::current_exe().unwrap(), &format!("--exact {name} --nocapture"));
        let outcome = again.env(AS_PROGRAM, "1").run().succeeds().stdout_lacks("yconverge");
        assert_eq!(outcome.stderr(), "", "the library prints nothing");
        serde_json::from_str(&lab.read("result.json")).unwrap()
    });
}

fn without_times(mut report: Value) -> Value {
    for step in report["steps"].as_array_mut().unwrap() {
        for list in ["actions", "checks"] {
            for entry in step[list].as_array_mut().unwrap() {
                entry["seconds"] = 0.into();
            }
        }
    }
    report
}

fn two_steps(lab: &Lab) {
    lab.step("db").objects(configmaps("db")).setting("before", action("echo hello"));
    lab.step("app")
        .objects([configmap("a", "1").mode("serverside")])
        .depends_on(["../db"])
        .checks([exec("true")]);
}

#[test]
fn the_example_labels_every_object() {
    // Naming one test program leaves the examples unbuilt.
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "--offline", "--example", "label_everything"]);
    let built = build.args((!cfg!(debug_assertions)).then_some("--release")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let lab = lab();
    two_steps(&lab);

    lab.sh("label_everything app shop").succeeds().prints(["ConfigMap db: Created", "ConfigMap a: Created"]);
    lab.sh("label_everything absent shop").fails().stderr_has("absent");

    assert_eq!(lab.kubectl("get configmaps -l team=shop --output=name"), "configmap/a\nconfigmap/db\n");
}

#[test]
fn the_report_is_the_document_that_the_command_line_prints() {
    with_program(
        || {
            let run = |intent| json!(converge(&Options::new("app").intent(intent), |_| {}));
            json!([run(Intent::Diff), run(Intent::Apply)])
        },
        |lab, run| {
            two_steps(lab);
            let printed = ["--diff", ""].map(|flag| lab.run(&format!("-k app -o json {flag}")).json());
            lab.kubectl("delete configmap a db");

            let returned = run();

            assert_eq!(printed[1]["ok"], true);
            assert_eq!([0, 1].map(|at| without_times(returned[at].clone())), printed.map(without_times));
        },
    );
}

#[test]
fn events_come_in_the_order_of_the_lines_of_the_command_line() {
    with_program(
        || {
            let mut seen = Vec::new();
            let report = converge(&Options::new("app"), |event| match event {
                Event::Step { dir, number, total, .. } => seen.push(format!("{dir} {number}/{total}")),
                Event::ActionStarted { description, .. } => seen.push(description.clone()),
                Event::Output(line) => seen.push(line.clone()),
                Event::Object(object) => seen.push(format!("{} {:?}", object.name, object.action)),
                Event::Check(check) => seen.push(format!("{} {}", check.kind, check.ok)),
                _ => {}
            });
            assert!(report.ok);
            json!(seen)
        },
        |lab, run| {
            two_steps(lab);

            assert_eq!(
                run(),
                json!(["db 1/2", "work", "hello", "db Created", "app 2/2", "a Created", "exec true"])
            );
        },
    );
}

#[test]
fn the_hook_adds_changes_and_drops_objects_before_they_are_grouped() {
    with_program(
        || {
            let options = Options::new("app").prune(true).edit_objects(|_, objects| {
                objects.retain(|object| object["metadata"]["name"] != "dropped");
                objects[0]["data"]["key"] = "on".into();
                objects.push(configmap("added", "0755").mode("serverside").into());
                Ok(())
            });
            let report = converge(&options, |_| {});
            let objects = report.steps[0].objects.iter();
            objects.map(|object| json!([object.name, object.mode, object.action])).collect()
        },
        |lab, run| {
            tracked(lab, "app", configmaps("changed dropped"));
            lab.run("-k app").succeeds();

            let expected = json!([
                ["added", "serverside", "created"],
                ["changed", "apply", "configured"],
                ["dropped", "apply", "pruned"],
            ]);
            assert_eq!(run(), expected);

            assert_eq!([lab.value("changed"), lab.value("added")], ["on", "0755"]);
        },
    );
}

#[test]
fn a_hook_that_fails_or_makes_a_nameless_or_repeated_object_fails_the_run_before_any_write() {
    with_program(
        || {
            let errors = |added: Option<Value>| {
                let options = Options::new("app").edit_objects(move |_, objects| {
                    objects.push(added.clone().ok_or("not today")?);
                    Ok(())
                });
                converge(&options, |_| {}).errors.len()
            };
            let nameless = json!({"apiVersion": "v1", "kind": "ConfigMap"});
            json!([errors(None), errors(Some(nameless)), errors(Some(configmap("a", "2").into()))])
        },
        |lab, run| {
            lab.step("app").objects(configmaps("a"));

            assert_eq!(run(), json!([1, 1, 1]));

            assert!(!lab.has("configmap/a"));
        },
    );
}

#[test]
fn default_options_converge_their_target_and_checks_alone_never_prune() {
    with_program(
        || {
            let applied = converge(&Options::default().target("app"), |_| {});
            let checked = converge(&Options::new("app").prune(true).intent(Intent::ChecksOnly), |_| {});
            json!([applied.ok, checked.errors])
        },
        |lab, run| {
            tracked(lab, "app", configmaps("a"));

            assert_eq!(run(), json!([true, ["--checks-only cannot be used with --prune"]]));
            assert!(lab.has("configmap/a"));
        },
    );
}

#[test]
fn the_words_of_the_command_line_make_options_and_a_token_cancels_a_run() {
    with_program(
        || {
            let token = CancellationToken::new();
            let cancelled = converge(&Options::new("app").cancellation_token(&token), |event| {
                if let Event::CheckStarted { .. } = event {
                    token.cancel();
                }
            });
            let delete = Options::from_args(["app", "--delete=true", "-l", "goes"]).unwrap();
            let refusal =
                |words: &str| Options::from_args(words.split(' ')).err().map(|error| error.to_string());
            let refusals =
                ["app --delete --checks-only", "app --force", "app --watch", "app --status --prune"]
                    .map(refusal);
            json!([cancelled.errors, converge(&delete, |_| {}).ok, refusals])
        },
        |lab, run| {
            let objects = [configmap("a", "1"), configmap("b", "1").label("goes", "yes")];
            tracked(lab, "app", objects).checks([exec("sleep 600")]);

            let result = run();

            assert_eq!([&result[0], &result[1]], [&json!(["interrupted"]), &json!(true)]);
            for (at, words) in
                ["--checks-only", "--recreate-immutable", "only for the command line", "--prune"]
                    .iter()
                    .enumerate()
            {
                assert!(result[2][at].as_str().unwrap().contains(words), "{result}");
            }
            assert!(
                lab.has("configmap/a") && !lab.has("configmap/b") && !lab.has("lease/yconverge-app-list")
            );
        },
    );
}
