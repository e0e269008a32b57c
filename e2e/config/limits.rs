//! Input that would take more memory or time than any real file does.

use lab::{Lab, json};

use crate::support::PLUGIN;

fn bomb() -> String {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(10));
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\nl0: &l0 x\n{}",
        (1..10).map(level).collect::<String>()
    )
}

/// kustomize never ends here, so only our own verdict can end the run.
fn with_endless_kustomize() -> Lab {
    let lab = Lab::offline(PLUGIN);
    lab.shim("kubectl", r#"[ "$1" = kustomize ] && exec sleep 600; exec "$REAL" "$@""#);
    lab
}

#[test]
fn an_alias_bomb_ends_the_render_wherever_it_stands() {
    for (field, entry, named) in [
        ("resources", json!(["bomb.yaml"]), "app/bomb.yaml"),
        ("patches", json!([{"path": "bomb.yaml"}]), "app/bomb.yaml"),
        ("patches", json!([{"patch": bomb()}]), "app/kustomization.yaml"),
    ] {
        let lab = with_endless_kustomize();
        lab.write("app/bomb.yaml", bomb());
        lab.step("app").kustomize(field, entry);

        lab.run("-k app --dry-run=client").fails().stderr_has(named).stderr_has("aliases");
    }
}

#[test]
fn a_manifest_past_the_limit_ends_the_render() {
    let lab = with_endless_kustomize();
    lab.write_bytes("app/huge.yaml", vec![b'#'; 65 << 20]);
    lab.step("app").resource("huge.yaml");

    lab.run("-k app --dry-run=client").fails().stderr_has("app/huge.yaml").stderr_has("64 MiB");
}

#[test]
fn a_settings_file_of_aliases_is_refused_in_little_memory() {
    let lab = Lab::offline(PLUGIN);
    lab.write(
        "app/yconverge.yaml",
        format!("a: &a [{}]\nb: [{}]", "{k: v},".repeat(60_000), "*a,".repeat(120_000)),
    );

    let (outcome, usage) = lab.start("-k app --print-deps").finish_measured();

    outcome.fails().stderr_has("app/yconverge.yaml").stderr_has("aliases");
    assert!(usage.peak_memory < 200 << 20, "{usage:?}");
}
