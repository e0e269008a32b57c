//! A Job that deletes itself is judged by its events, and only by its own.

use lab::{Lab, Manifest, Pod, eventually, exec, job, wait};

use crate::support::lab;

const UNTIL_GONE: &str = "kubectl wait --for=delete job/migrate --timeout=50s";

fn migration() -> Manifest {
    job("migrate").set("/spec/ttlSecondsAfterFinished", 0).mode("replace")
}

/// The first check makes sure that the wait finds nothing but events.
fn with_a_migration_that(ends: Pod) -> Lab {
    let lab = lab();
    lab.node().mark("migrate", ends);
    lab.step("db")
        .objects([migration()])
        .checks([exec(UNTIL_GONE), wait("job/migrate", "condition=complete").timeout("1h")]);
    lab
}

#[test]
fn one_that_succeeded_passes() {
    let lab = with_a_migration_that(Pod::Succeeded);

    lab.run("-k db").succeeds().stdout_has("job.batch/migrate condition met");
}

#[test]
fn one_that_failed_fails_at_once() {
    let lab = with_a_migration_that(Pod::Failed);

    lab.run("-k db").fails().stderr_has("check 2/2").stderr_has("BackoffLimitExceeded");
}

#[test]
fn the_outcome_of_an_earlier_one_does_not_count() {
    let lab = with_a_migration_that(Pod::Succeeded);
    lab.run("-k db").succeeds();

    lab.node().mark("migrate", Pod::Failed);
    lab.run("-k db").fails().stderr_has("BackoffLimitExceeded");

    lab.node().mark("migrate", Pod::Succeeded);
    lab.run("-k db").succeeds();
}

#[test]
fn one_that_is_deleted_unfinished_is_no_success_even_after_an_earlier_success() {
    let lab = with_a_migration_that(Pod::Succeeded);
    lab.run("-k db").succeeds();

    lab.node().mark("migrate", Pod::Unready);
    lab.step("db").checks([
        exec("kubectl delete job/migrate"),
        wait("job/migrate", "condition=complete").timeout("1s"),
    ]);

    lab.run("-k db").fails().stderr_has("check 2/2").stderr_has("not found");
}

#[test]
fn one_that_ends_while_it_is_watched_is_judged_too() {
    let lab = lab();
    lab.step("db").objects([migration()]).checks([wait("job/migrate", "condition=complete").timeout("1h")]);

    let mut run = lab.start("-k db");
    run.wait_until("it watches", |run| run.requests().iter().any(|request| request.verb == "watch"));
    lab.node().mark("migrate", Pod::Failed);

    run.finish().fails().stderr_has("BackoffLimitExceeded");
}

#[test]
fn the_wait_flag_judges_it_by_its_outcome() {
    let lab = lab();
    lab.may_warn("container main: Error");
    lab.step("db").objects([migration()]);

    lab.node().mark("migrate", Pod::Succeeded);
    lab.run("-k db --wait").succeeds();
    eventually("the Job is gone", || !lab.has("job/migrate"));

    lab.node().mark("migrate", Pod::Failed);
    lab.run("-k db --wait --timeout=1h").fails().stderr_has("BackoffLimitExceeded");
}
