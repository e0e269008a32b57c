//! `exec` checks: retries, timeouts and output.

use lab::{Check, Lab, eventually, exec, is_alive};

use crate::support::PLUGIN;

fn checking(check: Check) -> Lab {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").checks([check]);
    lab
}

#[track_caller]
fn has_ended(lab: &Lab, pid_file: &str) {
    let pid = lab.read(pid_file).trim().parse().unwrap();
    eventually(&format!("the process in {pid_file} has ended"), || !is_alive(pid));
}

#[test]
fn a_command_is_tried_until_it_passes_and_then_is_silent() {
    let lab =
        checking(exec("echo try >> <root>/tries; echo noise$((1+1)); test $(wc -l < <root>/tries) = 3"));

    lab.run("-k app").succeeds().prints(["yconverge check 1/1 exec"]).never_says("noise2");

    assert_eq!(lab.read("tries"), "try\ntry\ntry\n");
}

#[test]
fn verbose_shows_the_output_of_a_command_that_passes() {
    checking(exec("echo noise$((1+1))")).run("-k app -v").succeeds().stderr_has("noise2");
}

#[test]
fn a_failure_gives_the_exit_status_and_the_end_of_the_output() {
    let check = exec("seq -f line-%g. 100; echo complaint$((1+1)) >&2; exit 7");

    checking(check.timeout("0s").description("answers"))
        .run("-k app")
        .fails()
        .stderr_has("app: check 1/1 \"answers\" of app/yconverge.yaml failed")
        .stderr_has("status 7")
        .stderr_has("line-100.")
        .stderr_has("complaint2")
        .stderr_lacks("line-1.");
}

#[test]
fn a_failure_shows_the_last_attempt_and_not_the_first() {
    let check = exec("test -f <root>/tried && echo later || echo first; touch <root>/tried; false");

    checking(check.timeout("3s").description("answers"))
        .run("-k app")
        .fails()
        .stderr_has("later")
        .never_says("first");
}

#[test]
fn a_command_that_hangs_is_ended_with_its_children_and_grandchildren() {
    let command = "cd <root>; sleep 600 & echo $! > child
                   sh -c 'trap \"\" TERM; echo $$ > stubborn; while :; do sleep 1; done' &
                   echo stuck$((1+1)); wait";
    let lab = checking(exec(command).timeout("2s"));

    lab.run("-k app").fails().stderr_has("timed out after 2s").stderr_has("stuck2");

    has_ended(&lab, "child");
    has_ended(&lab, "stubborn");
}

#[test]
fn a_timeout_also_ends_a_child_whose_parent_has_gone() {
    let lab = checking(exec("cd <root>; (sleep 90 & echo $! > orphan); sleep 600").timeout("2s"));

    lab.run("-k app").fails().stderr_has("timed out after 2s");

    has_ended(&lab, "orphan");
}

#[test]
fn an_interrupt_ends_the_command_and_its_children() {
    let lab = checking(exec("cd <root>; sleep 600 & echo $! > pid; mv pid child; wait").timeout("1h"));

    let mut run = lab.start("-k app");
    run.wait_until("the child runs", |_| lab.path("child").exists());
    run.interrupt().exits(130);

    has_ended(&lab, "child");
}

#[test]
fn a_command_can_prompt_on_the_terminal() {
    let lab = checking(exec("printf Password: > /dev/tty; read word < /dev/tty; test $word = sesame"));

    lab.sh("echo sesame | script --quiet --return --command 'kubectl yconverge -k app' /dev/null")
        .succeeds()
        .stdout_has("Password:");
}
