//! Every command that must not write, from the command line and from the library.

use std::env;

use kubectl_yconverge::{Event, Intent, Options, converge};
use lab::{Lab, Outcome, configmap, exec, json, thing, wait};
use regex::Regex;

use crate::support::{cluster_scoped_crd, lab, tracked};

const CONTEXT: &str = "using the current context, lab";
const LEFTOVER: &str = "app: 1 object left the source; --prune deletes:\n  configmap/leftover in <ns>";
const INVENTORY: &str = "a real run would delete the inventory <ns>/app-list, with its history";
const ACTION: &str = "a real run would run the action \"work\"";
const DIGEST: &str = "digest: <digest>";
const NO_CLUSTER: &str = "what would be pruned depends on the cluster; use --dry-run=server";
const KEPT: &str = "configmap/moved in <ns> is kept: the source of db has it too\n\
    thing.<ns>.example.test/issuer is kept: the source of db has it too";

/// The flags, the exit status, and the lines of stderr. Each is also run with `--wait`.
const COMMANDS: &[(&str, i32, &[&str])] = &[
    ("--print-deps", 0, &[]),
    ("--print-deps --prune", 0, &[]),
    ("--print-deps --delete", 0, &[]),
    ("--print-deps --delete --prune", 0, &[]),
    ("--dry-run=client", 0, &["2 steps: 9 objects rendered (dry run, not compared with a cluster)"]),
    (
        "--dry-run=client --prune",
        0,
        &[NO_CLUSTER, "2 steps: 9 objects rendered (dry run, not compared with a cluster)"],
    ),
    ("--dry-run=server", 0, &[CONTEXT, LEFTOVER, "2 steps: <changes>, 1 action previewed (dry run)"]),
    ("--dry-run=server --prune", 0, &[CONTEXT, "2 steps: <changes>, 1 pruned, 1 action previewed (dry run)"]),
    ("--dry-run=server --delete", 0, &[CONTEXT, KEPT, "1 step: 6 deleted (dry run)"]),
    ("--dry-run=server --delete --prune", 0, &[CONTEXT, KEPT, "1 step: 6 deleted (dry run)"]),
    (
        "--diff",
        1,
        &[
            ACTION,
            CONTEXT,
            LEFTOVER,
            DIGEST,
            "2 steps: <changes>, 1 action previewed, 6 differences (dry run)",
        ],
    ),
    (
        "--diff --prune",
        1,
        &[
            ACTION,
            CONTEXT,
            DIGEST,
            "2 steps: <changes>, 1 pruned, 1 action previewed, 7 differences (dry run)",
        ],
    ),
    ("--diff --delete", 1, &[CONTEXT, KEPT, INVENTORY, DIGEST, "1 step: 6 deleted, 6 differences (dry run)"]),
    (
        "--diff --delete --prune",
        1,
        &[CONTEXT, KEPT, INVENTORY, DIGEST, "1 step: 6 deleted, 6 differences (dry run)"],
    ),
    ("--print-objects", 0, &[]),
    ("--history", 0, &[CONTEXT]),
    ("--status", 1, &[CONTEXT]),
    ("--checks-only", 0, &[CONTEXT, "2 steps: 2 checks passed"]),
    ("--checks-only --dry-run=server", 0, &[CONTEXT, "2 steps: nothing to do"]),
];

/// What `<changes>` stands for in a summary.
const CHANGES: &str = "4 configured, 1 replaced, 3 unchanged, 1 skipped";

/// The intent, whether to prune, and all notes, warnings and errors. With no error, the report is `ok`.
const CALLS: &[(Intent, bool, &[&str])] = &[
    (Intent::ClientDryRun, false, &[]),
    (Intent::ClientDryRun, true, &[NO_CLUSTER]),
    (Intent::ServerDryRun, false, &[CONTEXT, LEFTOVER]),
    (Intent::ServerDryRun, true, &[CONTEXT]),
    (Intent::Diff, false, &[ACTION, CONTEXT, LEFTOVER]),
    (Intent::Diff, true, &[ACTION, CONTEXT]),
    (Intent::ChecksOnly, false, &[CONTEXT]),
    (Intent::ChecksOnly, true, &["error: --checks-only cannot be used with --prune"]),
];

/// The library takes its directory and kubeconfig from the process. So the test starts itself again
/// in the lab, with the index of one of the `CALLS` in this variable.
const CALL_INDEX: &str = "E2E_CALL_INDEX";

#[test]
fn no_preview_or_check_writes_or_says_more_than_it_should() {
    if let Ok(index) = env::var(CALL_INDEX) {
        return call_the_library(index.parse().unwrap());
    }
    let lab = with_work_of_every_kind();

    for (flags, code, stderr) in COMMANDS {
        for wait in ["", "--wait"] {
            let outcome = lab.run(&format!("-k app {flags} {wait}"));
            assert_only_said(&lab, outcome.exits(*code), stderr);
        }
    }
    let this_test = std::thread::current().name().unwrap().to_owned();
    for (index, (.., messages)) in CALLS.iter().enumerate() {
        let call = lab.program(env::current_exe().unwrap(), &format!("--exact {this_test} --nocapture"));
        let outcome = call.env(CALL_INDEX, &index.to_string()).run();
        assert_only_said(&lab, outcome.succeeds().stdout_has("1 passed"), messages);
    }

    // A real run shows that there was work to do, and that the audit log would have had it.
    let writes = lab.run("-k app --prune").succeeds().writes();
    for write in [
        "create leases/yconverge-app-list",
        "create configmaps/by-the-action",
        "patch things/issuer",
        "delete configmaps/leftover",
        "update configmaps/app-list",
    ] {
        assert!(writes.iter().any(|sent| sent == write), "no {write} in {writes:?}");
    }
}

/// `app` and its dependency `db` have been applied. Since then an object of each mode has been edited,
/// one has left the source, one has moved to `db`, and `db` has got an action that writes.
fn with_work_of_every_kind() -> Lab {
    let lab = lab();
    let source = |value: &str| {
        let issuer = thing("<ns>.example.test", "issuer").set("/spec/value", value);
        let mut app = vec![issuer.clone(), configmap("plain", value)];
        let modes = ["create", "replace", "serverside", "serverside-force"];
        app.extend(modes.map(|mode| configmap(mode, value).mode(mode)));
        (vec![cluster_scoped_crd(), issuer], app)
    };

    let (db, mut app) = source("1");
    app.extend([configmap("leftover", "1"), configmap("moved", "1")]);
    tracked(&lab, "db", db);
    tracked(&lab, "app", app).depends_on(["../db"]).checks([wait("configmap/plain", "create"), exec("true")]);
    lab.run("-k app").succeeds();
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    lab.patch_status("things.<ns>.example.test/issuer", ready);

    let (mut db, app) = source("2");
    db.push(configmap("moved", "1"));
    let action = json!({
        "description": "work",
        "unless": "false",
        "preview": "echo it would create a ConfigMap",
        "command": "kubectl create configmap by-the-action",
    });
    tracked(&lab, "db", db).setting("before", json!([action]));
    tracked(&lab, "app", app);
    lab
}

fn call_the_library(index: usize) {
    let (intent, prune, messages) = CALLS[index];
    let report = converge(&Options::new("app").prune(prune).intent(intent), |event| match event {
        Event::Note(text) => eprintln!("{text}"),
        Event::Warning(text) => eprintln!("warning: {text}"),
        Event::Error(text) => eprintln!("error: {text}"),
        _ => {}
    });
    let is_refused = messages.iter().any(|message| message.starts_with("error: "));
    assert_eq!(report.ok, !is_refused, "{intent:?} with prune({prune})");
}

/// Asserts that the run wrote nothing, not even a Lease, and that `lines` are its whole stderr.
#[track_caller]
fn assert_only_said(lab: &Lab, outcome: Outcome, lines: &[&str]) {
    let outcome = outcome.wrote_nothing();
    let duration = Regex::new(r" in [0-9][0-9.ms]*:").unwrap();
    let expected = lines.join("\n").replace("<ns>", lab.namespace()).replace("<changes>", CHANGES);
    let said = Regex::new("[0-9a-f]{64}").unwrap().replace(outcome.stderr().trim_end(), "<digest>");
    assert_eq!(duration.replace(&said, ":"), expected, "{outcome}");
}
