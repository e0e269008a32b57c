//! What a run shows at a terminal, which `script` provides.

use lab::{Lab, exec};

use crate::support::lab;
use crate::support::{PLUGIN, action, at_a_terminal};

/// The step `app`, whose check passes once the file `go` exists.
fn waiting_step() -> Lab {
    let lab = Lab::offline(PLUGIN);
    let check = exec("until test -f go; do sleep 0.1; done");
    lab.step("app").checks([check.description("the shop answers at the far end of a long line")]);
    lab
}

fn colours(screen: &str) -> usize {
    regex::Regex::new(r"\x1b\[[0-9;]*m").unwrap().find_iter(screen).count()
}

#[test]
fn a_running_step_has_a_live_line_with_its_time_and_headers_have_colour() {
    let lab = waiting_step();
    let live = regex::Regex::new(r"\d\.\ds.* app: .*the shop answers at the far end").unwrap();

    let mut run = at_a_terminal(&lab, 120, "kubectl yconverge -k app");
    run.wait_until("the line is drawn", |run| live.is_match(&run.stdout()));
    lab.write("go", "");

    run.finish().succeeds().stdout_has("\x1b[36myconverge check 1/1 exec").stdout_has("1 check passed");
}

#[test]
fn a_narrow_terminal_cuts_the_live_line_and_no_color_turns_colour_off() {
    let lab = waiting_step();

    let mut run = at_a_terminal(&lab, 30, "NO_COLOR=1 kubectl yconverge -k app");
    run.wait_for(" app: ");
    lab.write("go", "");

    let outcome = run.finish().succeeds().stdout_lacks("far end");
    assert_eq!(colours(outcome.stdout()), 0, "{:?}", outcome.stdout());
}

#[test]
fn the_question_of_an_action_is_shown_though_it_has_no_line_end() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app")
        .setting("before", action("printf 'Enter a value: '; until test -f go; do sleep 0.1; done"));

    let mut run = at_a_terminal(&lab, 80, "kubectl yconverge -k app");
    run.wait_for("Enter a value:");
    lab.write("app/go", "");

    run.finish().succeeds();
}

#[test]
fn text_from_a_variable_or_the_cluster_stays_text_and_the_report_keeps_it() {
    let lab = lab();
    let hostile = "one\u{1b}]0;title\u{7}\u{7f}\n::error::two ##[group]\n";
    lab.create(lab::configmap("a", hostile));
    lab.step("app")
        .objects([lab::configmap("a", "1").set("/data/other", "${TEXT}")])
        .setting("variables", ["TEXT"]);
    lab.step("app")
        .checks([lab::exec("kubectl get configmap a -o jsonpath={.data.other}; false").timeout("0s")]);
    let run = |flags: &str| {
        lab.command(&format!("app {flags}")).env("TEXT", hostile).env("CLICOLOR_FORCE", "1").run()
    };
    assert_eq!(run("--diff -o json").json()["steps"][0]["objects"][0]["patch"][1]["value"], hostile);
    for flags in ["--diff", "--print-objects", "--diff -o yaml", "-v"] {
        run(flags).never_says("\u{1b}]").never_says("##[").never_says(" ::error").never_says("\u{7f}");
    }
    run("").fails().stderr_has(r"one\u{1b}]0;title").stderr_has(r"\::error::two");
}

#[test]
fn a_suggested_command_quotes_a_name_from_a_variable() {
    let lab = lab();
    lab.step("app").objects([lab::configmap("a", "1").namespace("${TEAM}")]).setting("variables", ["TEAM"]);
    lab.command("app")
        .env("TEAM", "a; touch b")
        .run()
        .fails()
        .stderr_has("kubectl create namespace 'a; touch b'");
}
