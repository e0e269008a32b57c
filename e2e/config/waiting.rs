//! The settings `wait` and `timeout`.

use lab::{configmap, deployment};

use crate::support::lab;

#[test]
fn a_step_has_its_own_wait_and_timeout_and_a_flag_wins() {
    let lab = lab();
    lab.step("base").objects([deployment("db")]).setting("wait", true).setting("timeout", "1h");
    lab.step("db").resource("../base").setting("timeout", "1s");
    lab.step("app").objects([deployment("web"), configmap("a", "1")]).depends_on(["../db"]);

    lab.run("app").fails().stderr_has("Deployment <ns>/db is not ready after 1s");
    lab.run("app --checks-only --timeout=0s").fails().stderr_has("is not ready after 0s");
    assert!(!lab.has("configmap/a"));
    lab.run("app --wait=false").succeeds();

    lab.node().mark("db", lab::Pod::Ready);
    lab.run("app --timeout=1m").succeeds();
}
