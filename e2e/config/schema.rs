//! `--schema`: real cue, with either schema, accepts the settings that the plugin accepts.

use lab::{CUE_MODULE, Lab, Value, json};

use crate::support::PLUGIN;

/// Every field of every kind.
fn complete() -> Value {
    let common = |mut check: Value| {
        check["namespace"] = "shop".into();
        check["description"] = "it works".into();
        check["timeout"] = "1m30.5s".into();
        check
    };
    let checks = [
        json!({"kind": "wait", "resource": "job/migrate", "for": "condition=complete"}),
        json!({"kind": "rollout", "resource": "deployment/web"}),
        json!({"kind": "exec", "command": "true"}),
        json!({
            "kind": "gateway", "url": "http://shop.example.test/", "expectCode": [200, 302],
            "expectLocation": "^/", "resolve": "127.0.0.1", "gatewayClassName": "main",
        }),
    ];
    json!({
        "dependsOn": [],
        "inventory": "shop/app",
        "variables": ["DB_PASSWORD"],
        "before": [{"description": "d", "command": "c", "unless": "u", "preview": "p", "timeout": "30m"}],
        "checks": checks.map(common),
    })
}

fn bad_checks() -> [Value; 7] {
    [
        json!({"kind": "sleep"}),
        json!({"kind": "exec"}),
        json!({"kind": "wait", "resource": "job/migrate"}),
        json!({"kind": "exec", "command": "true", "timeuot": "1s"}),
        json!({"kind": "exec", "command": "true", "timeout": "soon"}),
        json!({"kind": "rollout", "resource": "deployment/web", "command": "true"}),
        json!({"kind": "gateway", "url": "http://shop.example.test/", "expectCode": [1000]}),
    ]
}

/// Whether the plugin accepts `settings`, and whether `vet` does.
fn verdicts(lab: &Lab, settings: &Value, vet: &str) -> [bool; 2] {
    lab.write("app/yconverge.yaml", settings.to_string());
    [lab.command("-k app --dry-run=client").run(), lab.sh(vet)].map(|outcome| {
        println!("{outcome}");
        outcome.code() == Some(0)
    })
}

#[test]
fn the_cue_definitions_agree_with_the_plugin_on_good_and_bad_checks() {
    let lab = Lab::offline(PLUGIN);
    lab.write("schema.cue", lab.run("--schema=cue").succeeds().stdout());
    let vet = "cue vet -c -d '#Step' schema.cue app/yconverge.yaml";

    assert_eq!(verdicts(&lab, &json!({"checks": complete()["checks"]}), vet), [true, true]);
    for check in bad_checks() {
        assert_eq!(verdicts(&lab, &json!({"checks": [check]}), vet), [false, false], "{check}");
    }
}

#[test]
fn settings_in_cue_can_import_the_definitions() {
    let lab = Lab::offline(PLUGIN);
    lab.write("verify/schema.cue", lab.run("--schema=cue").succeeds().stdout());
    lab.write(
        "app/yconverge.cue",
        format!(
            r#"package app
import "{CUE_MODULE}/verify"
step: verify.#Step & {{checks: [verify.#Exec & {{command: "true"}}]}}
yconverge: before: [verify.#Action & {{command: "true"}}]
"#
        ),
    );

    lab.run("-k app").succeeds().prints(["yconverge before 1/1 true", "yconverge check 1/1 exec"]);
    lab.edit("app/yconverge.cue", "#Exec & {command", "#Exec & {comand");
    lab.run("-k app").fails().stderr_has("comand");
}

#[test]
fn the_json_schema_agrees_with_the_plugin_on_good_and_bad_settings() {
    let lab = Lab::offline(PLUGIN);
    lab.write("schema.json", lab.run("--schema=json").succeeds().stdout());
    lab.sh("cue import -p settings -l '#Settings:' jsonschema: schema.json").succeeds();
    let vet = "cue vet -c -d '#Settings' schema.cue app/yconverge.yaml";
    let bad_settings = [
        json!({"dependOn": []}),
        json!({"dependsOn": "../db"}),
        json!({"inventory": ["shop"]}),
        json!({"variables": ["${DOMAIN}"]}),
        json!({"before": [{"unless": "true"}]}),
        json!({"before": [{"command": "true", "timeout": "30"}]}),
    ];

    assert_eq!(verdicts(&lab, &complete(), vet), [true, true]);
    let mut bad =
        Vec::from_iter(bad_settings.into_iter().chain(bad_checks().map(|it| json!({"checks": [it]}))));
    bad.retain(|settings| verdicts(&lab, settings, vet) != [false, false]);
    assert!(bad.is_empty(), "accepted by one of them: {}", json!(bad));
}
