//! What the tests of several topics share. `lab` has the parts that know nothing of the plugin.

mod dice;
mod watch;

use lab::{
    Exchange, Lab, Manifest, Outcome, Running, Step, Value, closed_port, configmap, crd, json, object,
};

pub use self::dice::Dice;
pub use self::watch::{resave, results, save, watching};

pub const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-yconverge");

pub const FAR_AHEAD: &str = "2999-01-01T00:00:00.000000Z";

/// A lab on the shared cluster, which is what most tests want.
pub fn lab() -> Lab {
    Lab::new(PLUGIN)
}

/// A webhook that nothing serves, for the lab's ConfigMaps that have the label `guarded`.
pub fn dead_webhook() -> Manifest {
    let webhook = json!({
        "name": "dead.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", closed_port())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "<ns>"}},
        "objectSelector": {"matchLabels": {"guarded": "yes"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
    });
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "<ns>")
        .set("/webhooks/0", webhook)
}

/// The CRD of a cluster-scoped `Thing`, in the group `<ns>.example.test`.
pub fn cluster_scoped_crd() -> Manifest {
    crd("<ns>.example.test").set("/spec/scope", "Cluster")
}

/// The step `app` has applied the ConfigMaps `a` and `old`, and `old` has since left its source.
pub fn with_a_leftover() -> Lab {
    let lab = lab();
    tracked(&lab, "app", configmaps("a old"));
    lab.run("-k app").succeeds();
    tracked(&lab, "app", configmaps("a"));
    lab
}

/// The step `dir` with these objects, and with the inventory `<ns>/DIR-list`.
pub fn tracked<'a>(lab: &'a Lab, dir: &str, objects: impl IntoIterator<Item = Manifest>) -> Step<'a> {
    lab.step(dir).objects(objects).setting("inventory", format!("<ns>/{dir}-list"))
}

/// A ConfigMap for each word.
pub fn configmaps(names: &str) -> Vec<Manifest> {
    names.split_whitespace().map(|name| configmap(name, "1")).collect()
}

/// The entries of a live inventory.
pub fn entries(inventory: &Value) -> Vec<Value> {
    let lines = inventory["data"]["objects"].as_str().expect("a list of objects").lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The names that the inventory of a [`tracked`] step lists.
#[track_caller]
pub fn listed(lab: &Lab, dir: &str) -> Vec<String> {
    let entries = entries(&lab.get(&format!("configmap/{dir}-list")));
    entries.iter().map(|entry| entry["name"].as_str().unwrap().into()).collect()
}

/// Runs the plugin. Just before its first delete of a ConfigMap, someone replaces that with `theirs`.
pub fn run_with_a_race(lab: &Lab, args: &str, theirs: Manifest) -> Outcome {
    let proxy = lab.reverse_proxy("");
    let deletes = proxy.intercept(|request| {
        request.method == "DELETE" && request.is_write() && request.path.contains("/configmaps/")
    });
    let mut run = lab.start(args);
    let delete = deletes.next_of(&mut run).expect("a delete");
    drop(deletes);
    lab.delete_path(&delete.path);
    lab.create(theirs);
    delete.forward();
    run.finish()
}

/// Runs the plugin, and sends SIGKILL once that many writes have landed, not counting those to Leases.
/// A run with no more writes than that has to succeed.
pub fn run_and_kill(lab: &Lab, args: &str, writes: usize) -> Outcome {
    let direct = lab.read(lab.kubeconfig());
    let proxy = lab.reverse_proxy("");
    let held = proxy.intercept(|request| request.is_write() && !request.path.contains("/leases"));
    let mut run = lab.start(args);
    let mut landed = 0;
    let outcome = loop {
        match held.next_of(&mut run) {
            None => break run.finish().succeeds(),
            Some(write) if landed < writes => write.forward(),
            Some(write) => {
                println!("  it is killed before {} {}", write.method, write.path);
                break run.kill();
            }
        }
        landed += 1;
    };
    lab.write(lab.kubeconfig(), direct);
    // The next run would wait 20 s for the Leases to expire.
    lab.delete_path("/apis/coordination.k8s.io/v1/namespaces/<ns>/leases");
    outcome
}

/// A Lease on the inventory of `app` that outlasts the test.
pub fn held_by_them() -> Manifest {
    object("coordination.k8s.io/v1", "Lease", "yconverge-app-list")
        .set("/spec", json!({"holderIdentity": "them", "leaseDurationSeconds": 3600, "renewTime": FAR_AHEAD}))
}

/// A `before` list of one action.
pub fn action(command: &str) -> Value {
    json!([{"description": "work", "command": command}])
}

/// A `configMapGenerator` for the ConfigMap `made`, with no hash, from `made.env`.
pub fn made_from_env() -> Value {
    json!([{"name": "made", "envs": ["made.env"], "options": {"disableNameSuffixHash": true}}])
}

/// The step `app`, which renders the local chart `shop` with its own `values.yaml`.
pub fn with_chart(lab: &Lab) {
    lab.write("app/charts/shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    lab.write("app/charts/shop/values.yaml", "greeting: default");
    lab.write(
        "app/charts/shop/templates/greeting.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n\
         data:\n  key: {{ .Values.greeting }}\n",
    );
    lab.write("app/values.yaml", "greeting: hello");
    let chart =
        json!({"name": "shop", "releaseName": "one", "valuesFile": "values.yaml", "includeCRDs": true});
    lab.step("app").kustomize("helmCharts", json!([chart]));
}

/// The step `app` with the inventory `<ns>/app-list`, and a local chart of these objects and this text.
pub fn with_templates(lab: &Lab, objects: impl IntoIterator<Item = Manifest>, text: &str) {
    let documents = objects.into_iter().map(|object| format!("{:#}\n---\n", Value::from(object)));
    lab.write("app/charts/shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    lab.write("app/charts/shop/values.yaml", "{}");
    lab.write("app/charts/shop/templates/all.yaml", documents.collect::<String>() + text);
    let entry = json!([{"name": "shop", "releaseName": "one"}]);
    lab.step("app")
        .kustomize("helmCharts", entry)
        .setting("enableHelm", true)
        .setting("inventory", "<ns>/app-list");
}

/// Answers as a gateway does for a 404, and as the API server does for any other code.
pub fn refuse(request: Exchange, code: u16) {
    let reason = match code {
        404 => return request.reply_not_found(),
        403 => "Forbidden",
        _ => "TooManyRequests",
    };
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "code": code, "message": reason});
    request.reply(code, &["Content-Type: application/json"], &status.to_string());
}

/// The seed of a random test: `SEED`, or else the test's usual one.
pub fn seed(usual: u64) -> u64 {
    std::env::var("SEED").map_or(usual, |seed| seed.parse().expect("SEED is a number"))
}

/// Starts `command` in a terminal that is `columns` wide. Its screen is the run's stdout.
pub fn at_a_terminal(lab: &Lab, columns: u32, command: &str) -> Running {
    lab.program("script", terminal_session(lab, columns, command)).env("TERM", "xterm").start()
}

/// Runs `command` in a terminal. Once it asks `[y/N]`, `meanwhile` is called and `answer` is typed.
pub fn answering(lab: &Lab, command: &str, answer: &str, meanwhile: impl FnOnce()) -> Outcome {
    let typist = "until test -f answer; do sleep 0.05; done; cat answer; rm answer";
    let session = format!("({typist}) | script {}", terminal_session(lab, 120, command));
    let mut run = lab.program("sh", "-c").arg(&session).env("NO_COLOR", "1").start();
    run.wait_for("[y/N]");
    meanwhile();
    lab.write("typed", answer);
    std::fs::rename(lab.path("typed"), lab.path("answer")).unwrap();
    run.finish()
}

/// The arguments with which `script` runs `command`.
fn terminal_session(lab: &Lab, columns: u32, command: &str) -> &'static str {
    lab.write("session.sh", format!("stty echo rows 24 cols {columns}\n{command}\n"));
    if cfg!(target_os = "macos") { "-q /dev/null sh session.sh" } else { "-qefc 'sh session.sh' /dev/null" }
}

/// The fenced blocks of a page of the manual, each as its language and its text.
pub fn code_blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// The writes of a run to these resources, such as `create jobs/migrate`, without those to an inventory.
pub fn writes_to(outcome: &Outcome, resources: &str) -> Vec<String> {
    let is_wanted = |write: &String| {
        resources.split(' ').any(|resource| write.contains(&format!(" {resource}/")))
            && !write.ends_with("list")
    };
    outcome.writes().into_iter().filter(is_wanted).collect()
}
