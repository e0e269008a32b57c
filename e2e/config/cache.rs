//! A render is reused only while it is surely right.

use std::fs;
use std::path::PathBuf;

use lab::{Lab, Value, configmap, json, secret};

use crate::support::{Dice, PLUGIN, lab, made_from_env, seed, with_chart};

const LINT: &str = "-k app --dry-run=client -v";

/// How many times the run called kustomize.
fn renders(lab: &Lab, args: &str) -> usize {
    lab.run(args).succeeds().stderr().matches("kubectl kustomize").count()
}

fn entries(lab: &Lab) -> Vec<PathBuf> {
    fs::read_dir(lab.home().join(".cache/kubectl-yconverge"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
fn only_the_edited_step_is_rendered_while_drift_and_warnings_still_show() {
    let lab = lab();
    lab.may_warn("is deprecated");
    lab.step("db").objects([configmap("db", "1")]).kustomize("commonLabels", json!({"team": "a"}));
    lab.step("app").objects([configmap("app", "1")]).depends_on(["../db"]);
    assert_eq!(renders(&lab, "-k app -v"), 2);

    lab.step("app").objects([configmap("app", "2")]).depends_on(["../db"]);
    lab.patch("configmap/db", json!({"data": {"key": "drift"}}));
    assert_eq!(renders(&lab, "-k app -v"), 1);

    assert_eq!([lab.value("db"), lab.value("app")], ["1", "2"]);
    lab.run("-k app -v")
        .succeeds()
        .stderr_lacks("kubectl kustomize")
        .stderr_has("'commonLabels' is deprecated");
    assert_eq!(renders(&lab, "-k app -v --force-apply"), 2);
}

#[test]
fn the_context_is_reused_only_while_kubectl_its_flags_and_every_kubeconfig_file_stay_the_same() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let files = format!("<root>/first:{}", lab.kubeconfig().display());
    // Gives the namespace that the run has found, and whether it has asked kubectl for that.
    let found = |flags: &str| {
        let outcome = lab.command(&format!("app --diff -v -o json {flags}")).env("KUBECONFIG", &files).run();
        let namespace = outcome.json()["steps"][0]["objects"][0]["namespace"].as_str().unwrap().to_owned();
        (namespace, outcome.stderr().contains("kubectl config view"))
    };
    let (own, name) = (lab.namespace().to_owned(), String::from);
    assert_eq!([found(""), found("")], [(own.clone(), true), (own.clone(), false)]);
    assert_eq!(found("-n default"), (name("default"), true));

    let other =
        json!({"name": "other", "context": {"cluster": "lab", "user": "lab", "namespace": "kube-public"}});
    lab.write("first", json!({"current-context": "other", "contexts": [other]}).to_string());
    assert_eq!(found(""), (name("kube-public"), true));
    assert_eq!(found("--context=lab"), (own, true));
    lab.edit("first", "kube-public", "kube-system");
    assert_eq!([found(""), found("")], [(name("kube-system"), true), (name("kube-system"), false)]);

    lab.shim("kubectl", r#"exec "$REAL" "$@""#);
    assert_eq!([found("").1, found("").1], [true, true], "a wrapper may bring its own kubeconfig");
}

#[test]
fn the_cached_context_has_none_of_the_credentials_that_kubectl_leaves_unmasked() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let secret = "x".repeat(10_000);
    lab.edit_kubeconfig(|config| {
        let env = json!([{"name": "SECRET", "value": secret}]);
        config["users"][0]["user"]["exec"] = json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false", "args": [secret], "env": env
        });
    });

    lab.run("app --diff").exits(1);

    // An entry is encrypted and not compressed, so its size tells.
    let sizes = Vec::from_iter(entries(&lab).iter().map(|entry| entry.metadata().unwrap().len()));
    assert!(sizes.len() == 2 && sizes.iter().all(|size| *size < 10_000), "{sizes:?}");
}

#[test]
fn the_context_follows_kubectl_where_there_is_no_home_or_an_empty_list_of_files() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let config = lab.take_kubeconfig();
    let diff = || lab.command("app --diff").env("XDG_CACHE_HOME", "<root>/cache");
    for name in ["one", "two"] {
        lab.write(".kube/config", config.replace(r#""lab""#, &format!("{name:?}")));
        diff().without_env("KUBECONFIG").without_env("HOME").run().stderr_has(&format!("context, {name}"));
    }

    lab.write(lab.home().join(".kube/config"), config);
    diff().without_env("KUBECONFIG").run().stderr_has("context, lab");
    diff().env("KUBECONFIG", ":").run().stderr_has("no usable context");
}

#[test]
fn other_flags_another_kubectl_and_the_switch_all_render_afresh() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects([configmap("a", "1")]);
    lab.write("version", "1");
    lab.shim("kubectl", r#"[ "$1" = version ] && exec cat <root>/version; exec "$REAL" "$@""#);
    assert_eq!([renders(&lab, LINT), renders(&lab, LINT)], [1, 0]);

    assert_eq!(renders(&lab, &format!("{LINT} --load-restrictor=LoadRestrictionsNone")), 1);
    lab.command(LINT).env("YCONVERGE_CACHE", "off").run().stderr_has("kubectl kustomize");
    lab.write("version", "2");
    assert_eq!(renders(&lab, LINT), 1);
}

#[test]
fn what_could_read_more_than_we_follow_is_never_reused() {
    let patcher = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: patch.yaml}";
    let labeller =
        "{apiVersion: builtin, kind: LabelTransformer, metadata: {name: l}, labels: {a: b}, fieldSpecs: []}";
    for (transformer, expected) in [(patcher, 1), (labeller, 0)] {
        let lab = Lab::offline(PLUGIN);
        lab.write("app/transformer.yaml", transformer);
        lab.write("app/patch.yaml", Value::from(configmap("a", "2")).to_string());
        lab.step("app").objects([configmap("a", "1")]).kustomize("transformers", json!(["transformer.yaml"]));
        assert_eq!([renders(&lab, LINT), renders(&lab, LINT)], [1, expected]);
    }
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    let args = format!("{LINT} --enable-helm");
    assert_eq!([renders(&lab, &args), renders(&lab, &args)], [1, 1]);
}

#[test]
fn a_render_whose_input_changed_meanwhile_is_not_stored_even_if_it_changed_back() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/made.env", "key=1");
    lab.step("app").kustomize("configMapGenerator", made_from_env());
    lab.shim(
        "kubectl",
        r#"[ "$1" = kustomize ] || exec "$REAL" "$@"
           printf key=2 > <root>/app/made.env; "$REAL" "$@"; printf key=1 > <root>/app/made.env"#,
    );

    assert_eq!([renders(&lab, LINT), renders(&lab, LINT)], [1, 1]);
}

#[test]
fn a_render_is_not_stored_if_a_link_on_the_way_flipped_and_flipped_back() {
    let lab = Lab::offline(PLUGIN);
    for dir in ["one", "two"] {
        lab.step(dir).objects([configmap(dir, "1")]);
    }
    lab.symlink("current", "one");
    lab.symlink("base", "current");
    lab.step("app").resource("../base");
    lab.shim(
        "kubectl",
        r#"[ "$1" = kustomize ] && mkdir <root>/flipped 2>/dev/null || exec "$REAL" "$@"
           ln -sfn two <root>/current; "$REAL" "$@"; ln -sfn one <root>/current"#,
    );

    lab.run(LINT).prints(["configmap/two (dry run)"]);
    lab.run(LINT).prints(["configmap/one (dry run)"]);
}

#[test]
fn an_edit_is_seen_however_the_kustomization_spells_the_path() {
    let lab = Lab::offline(PLUGIN);
    for entry in [
        "<<: {<<: {envs: [a.env]}}",
        "envs: [other.env], <<: {envs: [a.env]}",
        "envs: [!local a.env]",
        "envs: [!!binary YS5lbnY=]",
        "envſ: [a.env]",
    ] {
        lab.write("app/other.env", "key=0");
        lab.write("app/kustomization.yaml", format!("configMapGenerator: [{{name: made, {entry}}}]"));
        let names = ["key=1", "key=2"].map(|text| {
            lab.write("app/a.env", text);
            lab.run(LINT).succeeds().stdout().to_owned()
        });
        assert_ne!(names[0], names[1], "{entry}");
    }
}

#[test]
fn an_entry_shows_nothing_and_damage_or_a_blocked_directory_only_costs_a_render() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects([secret("login", "made-up-value")]);
    assert_eq!(renders(&lab, LINT), 1);
    let [entry] = &entries(&lab)[..] else { panic!("{:?}", entries(&lab)) };
    let mut sealed = fs::read(entry).unwrap();
    assert!(
        ["made-up", "login", "Secret"].iter().all(|word| !String::from_utf8_lossy(&sealed).contains(word))
    );

    sealed[40] ^= 1;
    fs::write(entry, sealed).unwrap();
    assert_eq!([renders(&lab, LINT), renders(&lab, LINT)], [1, 0]);

    lab.command(LINT)
        .env("XDG_CACHE_HOME", "<root>/app/kustomization.yaml")
        .run()
        .succeeds()
        .stdout_has("secret/login");
}

/// Each file reaches a name that the lint prints, by itself or through a generator's hash.
fn versions(file: &str, n: usize) -> String {
    let generated = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "made"}, "data": {"patched": n.to_string()}});
    let generator = |envs: &[&str]| json!([{"name": "made", "envs": envs, "files": ["k=data.txt"]}]);
    let replacement = json!([{
        "source": {"name": "made", "fieldPath": "data.key"},
        "targets": [{"select": {"name": "made"}, "fieldPaths": [format!("data.copy{n}")], "options": {"create": true}}],
    }]);
    match file.rsplit('/').next().unwrap() {
        "object.yaml" => Value::from(configmap(&format!("{}-{n}", &file[..3]), "1")).to_string(),
        "patch.yaml" => generated.to_string(),
        "replacement.yaml" => replacement.to_string(),
        "kustomization.yaml" | "Kustomization" => match (&file[..3], n % 3) {
            ("app", 0) => json!({"resources": ["../one", "object.yaml"], "patches": [{"path": "patch.yaml"}]}),
            ("app", 1) => json!({"bases": ["../two"], "components": ["../part"]}),
            ("app", _) => json!({"resources": ["../base"], "patchesStrategicMerge": ["patch.yaml"], "replacements": [{"path": "replacement.yaml"}]}),
            ("par", _) => json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "resources": ["object.yaml"], "nameSuffix": format!("-{n}")}),
            (_, 0) => json!({"configMapGenerator": generator(&["a.env", "b.env"])}),
            _ => json!({"resources": ["object.yaml"], "configMapGenerator": generator(&["a.env"])}),
        }
        .to_string(),
        "b.env" => format!("other={n}"),
        _ => format!("key={n}"),
    }
}

#[test]
fn a_run_with_the_cache_prints_what_one_without_does_through_random_edits() {
    let in_base = ["kustomization.yaml", "object.yaml", "a.env", "b.env", "data.txt"];
    let mut files: Vec<_> =
        ["one", "two"].iter().flat_map(|dir| in_base.map(|file| format!("{dir}/{file}"))).collect();
    files.extend(
        ["kustomization.yaml", "object.yaml", "patch.yaml", "replacement.yaml"]
            .map(|file| format!("app/{file}")),
    );
    files.extend(["part/kustomization.yaml", "part/object.yaml"].map(String::from));
    let lab = Lab::offline(PLUGIN);
    lab.may_warn("is deprecated");
    for (file, n) in files.iter().zip(0..) {
        lab.write(file, versions(file, n % 3));
    }
    lab.symlink("base", "one");
    let mut dice = Dice(seed(1));
    let mut reuses = 0;

    for _ in 0..40 {
        let (file, n) = (dice.pick(&files), dice.below(3));
        let dir = &file[..file.find('/').unwrap()];
        fs::remove_file(lab.path(file)).unwrap();
        let change = dice.below(8);
        match change {
            0 => {}
            1 | 2 => {
                // kustomize follows a link inside its directory, and refuses one that leaves it.
                let target = format!("{}linked-{n}", if change == 1 { "" } else { "../" });
                lab.write(format!("{dir}/{target}"), versions(file, n));
                lab.symlink(file, &target);
            }
            _ => lab.write(file, versions(file, n)),
        }
        if change == 3 {
            fs::remove_file(lab.path("base")).unwrap();
            lab.symlink("base", ["one", "two"][n % 2]);
        } else if change == 4 {
            lab.write(format!("{dir}/Kustomization"), versions(file, n));
        }

        let (cached, fresh) = (lab.run(LINT), lab.command(LINT).env("YCONVERGE_CACHE", "off").run());

        assert_eq!(
            (cached.code(), cached.stdout()),
            (fresh.code(), fresh.stdout()),
            "change {change} to {file}\n{cached}"
        );
        reuses += cached.stderr().matches("reusing").count();
        let _ = fs::remove_file(lab.path(format!("{dir}/Kustomization")));
        if change <= 2 {
            let _ = fs::remove_file(lab.path(file));
            lab.write(file, versions(file, n));
        }
    }
    assert!(reuses > 0, "no render was reused, so nothing was compared");
}
