//! `variables`.

use lab::{Lab, Value, configmap, json};

use crate::support::{PLUGIN, lab};

#[test]
fn listed_names_are_filled_into_strings_once_and_never_come_from_the_cache() {
    let lab = lab();
    let script = "cp ${OTHER} $TAG";
    let data = json!({"tag": "${TAG}", "phrase": "<${PHRASE}>", "script": script});
    let generated =
        json!([{"name": "s", "literals": ["key=${PHRASE}"], "options": {"disableNameSuffixHash": true}}]);
    lab.step("base").objects([configmap("a", "1").set("/data", data)]).setting("variables", json!(["TAG"]));
    lab.step("app").resource("../base").kustomize("secretGenerator", generated);
    lab.write("app/yconverge.cue", r#"yconverge: variables: ["PHRASE"]"#);
    let phrase = "a \"b\": ${TAG} $1\n- c";
    let run = |tag| lab.command("-k app -v").env("TAG", tag).env("PHRASE", phrase).env("OTHER", "x").run();

    run("1.9").succeeds();
    run("1.10").succeeds().stderr_has("reusing the render");

    assert_eq!(
        lab.get("configmap/a")["data"],
        json!({"tag": "1.10", "phrase": format!("<{phrase}>"), "script": script})
    );
    assert_eq!(lab.sh("kubectl get secret/s -o jsonpath={.data.key} | base64 -d").stdout(), phrase);
}

#[test]
fn they_come_before_a_command_and_an_unset_one_stops_the_plan_before_any_write() {
    let lab = lab();
    lab.step("db").objects([configmap("db", "1")]);
    lab.write("app/a.yaml", Value::from(configmap("a", "${WHERE}")).to_string());
    lab.write("app/b.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\ndata: {key: @north}\n");
    lab.write(
        "app/yconverge.yaml",
        "{dependsOn: [../db], manifests: ['*.yaml'], variables: [WHERE], render: 'sed -E s/@?north/south/'}",
    );

    let unset = "app/yconverge.yaml: the variable WHERE is not set";
    lab.run("-k app").fails().stderr_has(unset).wrote_nothing();
    lab.run("-k app --dry-run=client").succeeds().stderr_has(unset).stdout_has("configmap/a");
    lab.command("-k app").env("WHERE", "north").run().succeeds();

    assert_eq!([lab.value("a"), lab.value("b")], ["south", "south"]);
}

#[test]
fn a_value_in_place_of_a_name_is_refused_and_not_shown() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/yconverge.yaml", "checks: []\nvariables: [PASSWORD=made-up]");

    lab.run("-k app --dry-run=client")
        .fails()
        .stderr_has("app/yconverge.yaml:2: variables")
        .never_says("made-up");
}

#[test]
fn the_lint_does_not_judge_a_mode_that_an_unset_variable_gives() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app")
        .objects([configmap("a", "1").mode("${UNSET_MODE}")])
        .setting("variables", json!(["UNSET_MODE"]));

    lab.run("app --dry-run=client").succeeds().stderr_has("UNSET_MODE is not set");
}

#[test]
fn a_value_that_fills_a_secret_is_masked_before_the_step_is_rendered() {
    let lab = lab();
    lab.step("app")
        .objects([lab::secret("db", "${DB_PASSWORD}")])
        .setting("variables", json!(["DB_PASSWORD"]))
        .setting("before", crate::support::action("echo it is $DB_PASSWORD"));

    let outcome = lab.command("app").env("DB_PASSWORD", "made-up-password").run();

    outcome.succeeds().stdout_has("it is ***").never_says("made-up-password");
}

#[test]
fn a_default_stands_in_for_an_unset_variable_only_if_every_placeholder_has_one() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "${ZONE:=north} $${ZONE}")]).setting("variables", ["ZONE"]);
    lab.run("app").succeeds();
    assert_eq!(lab.value("a"), "north ${ZONE}");
    lab.step("app").objects([configmap("a", "${ZONE:=north}"), configmap("b", "${ZONE}")]);
    lab.run("app").fails().stderr_has("the variable ZONE is not set").wrote_nothing();
}

#[test]
fn a_carriage_return_or_an_empty_namespace_is_refused() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1").namespace("${TEAM}")]).setting("variables", ["TEAM"]);
    let run = |value| lab.command("app").env("TEAM", value).run().fails().wrote_nothing();
    run("<ns>\r").stderr_has("app/yconverge.yaml: the variable TEAM ends in a carriage return");
    run("").stderr_has("${TEAM} leaves its namespace empty");
}

#[test]
fn a_live_secret_value_is_not_emptied_by_a_variable_or_a_command() {
    let lab = lab();
    lab.step("filled")
        .objects([lab::secret("filled", "postgres://shop:${WORD}@db")])
        .setting("variables", ["WORD"]);
    lab.write(
        "made/secret.tpl",
        "{apiVersion: v1, kind: Secret, metadata: {name: made}, stringData: {key: WORD}}",
    );
    lab.step("made").setting("render", r#"sed "s/WORD/$WORD/" secret.tpl"#);
    for step in ["filled", "made"] {
        let run = |flags: &str, word| lab.command(&format!("{step} {flags}")).env("WORD", word).run();
        run("", "made-up").succeeds();
        run("", "").fails().stderr_has("its key key would become empty").wrote_nothing();
        run("--diff", "").exits(2).stderr_has("would become empty");
    }
}

#[test]
fn a_secret_whose_value_is_a_placeholder_is_refused_unless_that_is_escaped() {
    let lab = lab();
    lab.step("app")
        .kustomize("secretGenerator", lab::json!([{"name": "db", "literals": ["password=${WORD}"]}]));
    lab.run("app").fails().stderr_has("its key password is a placeholder").stderr_has("list WORD under");
    lab.edit("app/kustomization.yaml", "${WORD}", "$${WORD}");
    lab.step("app").setting("variables", ["WORD"]).setting("render", "cat");
    lab.command("app").env("WORD", "made-up").run().succeeds();
}
