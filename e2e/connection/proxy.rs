//! The life of `kubectl proxy`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use lab::{Lab, Running, configmap, eventually, exec, is_alive, wait};

use crate::support::{configmaps, lab, resave, results, watching};

/// Each proxy writes its id and its socket to `proxies`.
fn recording_proxies() -> Lab {
    let lab = lab();
    lab.write("proxies", "");
    lab.shim("kubectl", r#"[ "$1" = proxy ] && echo "$$ ${2#*=}" >> <root>/proxies; exec "$REAL" "$@""#);
    lab
}

fn proxies(lab: &Lab) -> Vec<(u32, PathBuf)> {
    let parse = |line: &str| line.split_once(' ').map(|(pid, socket)| (pid.parse().unwrap(), socket.into()));
    lab.read("proxies").lines().filter_map(parse).collect()
}

/// Starts a run that waits until the ConfigMap `a` has the value 2.
fn waiting_run(lab: &Lab) -> Running {
    lab.step("app")
        .objects(configmaps("a"))
        .checks([exec("echo $PPID > plugin"), wait("configmap/a", "jsonpath={.data.key}=2")]);
    let mut run = lab.start("-k app");
    run.wait_until("it watches", |run| run.requests().iter().any(|request| request.verb == "watch"));
    run
}

#[test]
fn the_proxy_is_private_and_ends_with_a_run_that_is_killed() {
    let lab = recording_proxies();
    let run = waiting_run(&lab);
    let [(proxy, socket)] = &proxies(&lab)[..] else { panic!("{:?}", proxies(&lab)) };
    let dir = socket.parent().unwrap();
    assert_eq!(fs::metadata(dir).unwrap().permissions().mode() & 0o777, 0o700);

    lab.sh("kill -s KILL $(cat plugin)").succeeds();

    eventually("the proxy and its directory are gone", || !is_alive(*proxy) && !dir.exists());
    assert_eq!(run.finish().code(), None);
}

#[test]
fn a_proxy_that_dies_is_started_again() {
    let lab = recording_proxies();
    let mut run = waiting_run(&lab);

    lab.sh(&format!("kill -s KILL {}", proxies(&lab)[0].0)).succeeds();
    run.wait_until("there is a new proxy", |_| proxies(&lab).len() == 2);
    lab.patch("configmap/a", lab::json!({"data": {"key": "2"}}));

    run.finish().succeeds();
    assert!(proxies(&lab).iter().all(|(pid, socket)| !is_alive(*pid) && !socket.exists()));
}

#[test]
fn a_missing_or_very_long_tmpdir_is_no_obstacle() {
    let lab = lab();
    lab.step("app").objects(configmaps("a"));
    let long = "long/".repeat(30);
    lab.write(format!("{long}file"), "");

    for dir in ["missing", &long] {
        lab.command("-k app").env("TMPDIR", &format!("<root>/{dir}")).run().succeeds();
    }
}

#[test]
fn a_watch_has_one_proxy_for_all_its_runs_and_a_render_has_none() {
    let lab = recording_proxies();
    lab.step("app")
        .kustomize("configMapGenerator", crate::support::made_from_env())
        .objects([configmap("a", "1")]);
    lab.write("app/made.env", "key=1");
    lab.run("-k app --print-deps").succeeds();
    assert_eq!(proxies(&lab), []);

    let mut watch = watching(&lab, "-k app");
    resave(&lab, "app/made.env", "1", "2");
    watch.wait_until("it has run again", |watch| results(watch).len() == 2);

    assert_eq!((lab.value("made").as_str(), proxies(&lab).len()), ("2", 1));
}
