//! Credential plugins, a kuberc's limit on them, and a pod's service account.

use lab::{Lab, configmap, exec, json, wait};

use crate::support::{at_a_terminal, configmaps, lab, tracked};

/// The lab's user logs in through a plugin that first runs `script`. Each login adds a line to `logins`.
fn with_plugin(script: &str, interactive_mode: &str) -> Lab {
    const API_VERSION: &str = "client.authentication.k8s.io/v1";
    let lab = lab();
    lab.write("logins", "");
    lab.edit_kubeconfig(|config| {
        let user = &mut config["users"][0]["user"];
        let credential = json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": user.take()});
        lab.write("login.sh", format!("cd <root>\necho >> logins\n{script}\necho '{credential}'\n"));
        *user = json!({"exec": {
            "apiVersion": API_VERSION, "command": "sh", "args": [lab.path("login.sh")], "interactiveMode": interactive_mode,
        }});
    });
    lab
}

fn logins(lab: &Lab) -> usize {
    let count = lab.read("logins").len();
    lab.write("logins", "");
    count
}

#[test]
fn what_a_plugin_prints_is_shown_and_is_no_error() {
    let lab = with_plugin("echo 'error: no cached token, refreshing' >&2", "Never");
    let objects = [
        configmap("once", "1").mode("create"),
        configmap("anew", "1").mode("replace"),
        configmap("plain", "1"),
    ];
    tracked(&lab, "app", objects).checks([wait("configmap/plain", "jsonpath={.data.key}=1")]);

    lab.run("-k app").succeeds().stderr_has("refreshing").stdout_has("configmap/once created");
    lab.run("-k app").succeeds().stdout_has("configmap/anew created").stdout_lacks("refreshing");
}

#[test]
fn a_run_logs_in_once_and_once_more_for_each_writing_kubectl() {
    let lab = with_plugin("", "Never");
    tracked(&lab, "db", configmaps("db")).checks([wait("configmap/db", "jsonpath={.data.key}=1")]);
    tracked(&lab, "app", configmaps("app")).depends_on(["../db"]);

    lab.run("-k app").succeeds();
    assert_eq!(logins(&lab), 3);
    lab.run("-k app --prune").succeeds();
    assert_eq!(logins(&lab), 1);
    lab.run("-k app --print-deps").succeeds();
    assert_eq!(logins(&lab), 0);
}

#[test]
fn a_prompt_is_shown_while_the_login_waits_and_a_slow_login_still_takes_the_lock() {
    let lab = with_plugin("printf 'Enter the code ABCD' >&2; until test -f go; do sleep 0.1; done", "Never");
    tracked(&lab, "app", configmaps("a"));

    let mut run = lab.start("-k app");
    run.wait_for("Enter the code ABCD");
    // Longer than any request for the lock may take.
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert_eq!(logins(&lab), 1, "the first login ends before anything else asks");
    lab.write("go", "");

    run.finish().succeeds().prints(["configmap/a created"]);
}

#[test]
fn a_plugin_gets_the_terminal_for_reads_and_for_writes() {
    let lab = with_plugin("test -t 0 || exit 1", "Always");
    lab.step("app").objects(configmaps("a"));

    at_a_terminal(&lab, 80, "kubectl yconverge -k app").finish().succeeds().stdout_has("1 created");
}

#[test]
fn a_failed_login_ends_the_run_with_the_plugins_own_words() {
    let lab = with_plugin("echo 'the session has expired' >&2; exit 1", "Never");
    lab.step("app").objects(configmaps("a"));

    lab.run("-k app --timeout=1h").fails().stderr_has("the session has expired").stderr_has("context lab");
    assert_eq!(logins(&lab), 1);
}

#[test]
fn a_kubercs_limit_on_plugins_stays_in_force_without_its_defaults() {
    let lab = lab();
    lab.step("app").objects(configmaps("a"));
    let kuberc = json!({
        "apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference", "credentialPluginPolicy": "DenyAll",
        "defaults": [{"command": "apply", "options": [{"name": "server-side", "default": "true"}]}],
    });
    lab.write("kuberc", kuberc.to_string());
    // The lab's kubectl is older than the policy, so this one only tells what it is given.
    lab.shim(
        "kubectl",
        r#"case $1 in
             version) echo '{"clientVersion": {"gitVersion": "v1.35.0"}}'; exit;;
             apply|proxy) cat "$KUBERC" > <root>/$1.kuberc;;
           esac
           for word; do shift; [ "$word" = --kuberc ] || [ "$word" = "$KUBERC" ] || set -- "$@" "$word"; done
           KUBERC=off exec "$REAL" "$@""#,
    );

    lab.command("-k app").env("KUBERC", "<root>/kuberc").run().succeeds().prints(["configmap/a created"]);

    for given in [lab.read("proxy.kuberc"), lab.read("apply.kuberc")] {
        assert!(given.contains("DenyAll") && !given.contains("server-side"), "{given}");
    }
}

#[test]
fn a_pods_variables_without_its_token_are_no_cluster() {
    let lab = lab();
    lab.step("app").objects(configmaps("a")).checks([exec("true")]);
    lab.take_kubeconfig();

    let run = lab.command("-k app").env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    let run = run.env("KUBERNETES_SERVICE_PORT", &lab::closed_port().to_string()).run();

    run.fails().stderr_has("no usable context").prints_nothing();
}
