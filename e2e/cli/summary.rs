//! The line that ends every run, and the graph that `--print-deps` draws.

use lab::{Lab, Outcome, configmap, exec};

use crate::support::{PLUGIN, configmaps, lab};

/// The last line of stderr, with `_` for the seconds.
fn summary(outcome: Outcome) -> String {
    let last = outcome.stderr().lines().last().unwrap_or_default();
    regex::Regex::new(r" in \d+\.\ds:").unwrap().replace(last, " in _s:").into()
}

#[test]
fn every_run_ends_with_one_line_of_counts_on_stderr() {
    let lab = lab();
    lab.create(configmap("db", "old"));
    lab.step("db").objects(configmaps("db")).checks([exec("true")]);
    lab.step("app").objects(configmaps("a b")).depends_on(["../db"]).checks([exec("true")]);

    for (flags, line) in [
        ("--dry-run=client", "2 steps in _s: 3 objects rendered (dry run, not compared with a cluster)"),
        ("--diff", "2 steps in _s: 2 created, 1 configured, 3 differences (dry run)"),
        ("", "2 steps in _s: 2 created, 1 configured, 2 checks passed"),
        ("--skip-checks -o json", "2 steps in _s: 3 unchanged"),
        ("--checks-only", "2 steps in _s: 2 checks passed"),
    ] {
        assert_eq!(summary(lab.run(&format!("-k app {flags}")).stdout_lacks(" steps in ")), line);
    }
}

#[test]
fn a_run_that_fails_or_is_interrupted_ends_with_the_line_too() {
    let lab = Lab::offline(PLUGIN);
    lab.step("bad").checks([exec("true"), exec("false").timeout("1s")]);
    lab.step("slow").checks([exec("sleep 600")]);

    assert_eq!(summary(lab.run("-k bad").fails()), "1 step in _s: 1 check passed, 1 check failed, 1 error");
    assert_eq!(summary(lab.run("-k absent").fails()), "0 steps in _s: 1 error");
    let mut slow = lab.start("-k slow");
    slow.wait_for("check 1/1");
    assert!(summary(slow.interrupt().exits(130)).starts_with("1 step in _s: "));
}

#[test]
fn piped_output_has_no_colour_and_no_live_line() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").checks([exec("false").timeout("1s")]);

    lab.command("-k app").env("TERM", "xterm-256color").run().fails().never_says("\x1b").never_says("\r");
}

fn diamond() -> Lab {
    let lab = Lab::offline(PLUGIN);
    lab.step("net").objects(configmaps("net"));
    lab.step("db").depends_on(["../net"]);
    lab.step("api").depends_on(["../db"]);
    lab.step("app").depends_on(["../api", "../db"]);
    lab
}

#[test]
fn a_tree_has_the_target_at_its_root_and_the_bare_flag_keeps_its_list() {
    let lab = diamond();

    lab.run("--print-deps -k app").succeeds().prints(["<root>/net", "<root>/db", "<root>/api", "<root>/app"]);
    lab.run("-k app --print-deps=tree").succeeds().prints([
        "app",
        "├── api",
        "│   └── db",
        "│       └── net",
        "└── db (*)",
    ]);
    lab.run("-k app --print-deps=svg").exits(2).stderr_has("mermaid");
}

#[test]
fn dot_and_mermaid_have_each_step_and_each_edge() {
    let lab = diamond();

    lab.run("-k api --print-deps=dot").succeeds().prints([
        "digraph yconverge {",
        r#"  "net";"#,
        r#"  "db";"#,
        r#"  "api";"#,
        r#"  "db" -> "net";"#,
        r#"  "api" -> "db";"#,
        "}",
    ]);
    lab.run("-k api --print-deps=mermaid").succeeds().prints([
        "flowchart TD",
        r#"  s0["net"]"#,
        r#"  s1["db"]"#,
        r#"  s2["api"]"#,
        "  s1 --> s0",
        "  s2 --> s1",
    ]);
}

#[test]
fn a_quote_in_a_directory_name_is_escaped_in_a_graph() {
    let lab = Lab::offline(PLUGIN);
    lab.step("a\"b").objects(configmaps("a"));

    lab.run("-k 'a\"b' --print-deps=dot").succeeds().stdout_has(r#""a\"b";"#);
    lab.run("-k 'a\"b' --print-deps=mermaid").succeeds().stdout_has(r#"["a#quot;b"]"#);
}

#[test]
fn quiet_prints_only_what_changes() {
    let lab = lab();
    let step = |value| {
        lab.step("app")
            .objects([configmap("stays", "1").mode("serverside"), configmap("edited", value)])
            .checks([exec("echo ok")])
    };
    step("1");
    lab.run("app").succeeds();
    step("one\ntwo\n");

    lab.run("app --diff --quiet").exits(1).prints(["configmap/edited in <ns>: +3 -1"]);
    lab.run("app --quiet").succeeds().prints(["configmap/edited configured"]);
}

#[test]
fn a_pruned_line_stands_under_the_header_of_its_step_and_a_clean_diff_has_no_digest() {
    let lab = lab();
    crate::support::tracked(&lab, "db", crate::support::configmaps("db old"));
    lab.step("app").objects([configmap("a", "1")]).depends_on(["../db"]);
    lab.run("app").succeeds();
    crate::support::tracked(&lab, "db", [configmap("db", "1")]);

    lab.run("app --prune --quiet").succeeds().prints(["yconverge dependency db", "configmap/old pruned"]);
    lab.run("app --diff").succeeds().stderr_lacks("digest");
}

#[test]
fn a_diff_counts_a_takeover_as_the_run_does_and_an_error_names_the_working_directory() {
    let lab = lab();
    lab.create(configmap("a", "1"));
    lab.step("app").objects([configmap("a", "1")]);
    lab.run("app --diff").succeeds().stderr_has("1 configured, 0 differences");
    lab.run("app").succeeds().stderr_has("1 configured");

    lab.step("app").checks([exec("false").timeout("0s")]);
    lab.command("-k .").in_dir("app").run().fails().stderr_has("error: app: check");
}
