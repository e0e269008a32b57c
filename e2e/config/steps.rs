//! Which directories become steps, and in what order.

use lab::{Lab, configmap, exec};

use crate::support::{PLUGIN, lab};

#[test]
fn steps_go_depth_first_in_declared_order_and_each_once() {
    let lab = Lab::offline(PLUGIN).without("kubectl").without("cue");
    lab.step("root").objects([configmap("root", "1")]);
    lab.step("a").depends_on(["../root"]);
    lab.step("b").depends_on(["../root/"]);
    lab.step("app").depends_on(["../b", "../a", "./../b"]);

    let listed = lab.command("-k app --print-deps").run();

    listed.succeeds().prints(["<root>/root", "<root>/b", "<root>/a", "<root>/app"]);
}

#[test]
fn a_cycle_of_dependencies_names_its_directories() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").depends_on(["../a"]);
    lab.step("a").depends_on(["../b"]);
    lab.step("b").depends_on(["../a"]);
    lab.step("alone").depends_on(["."]);

    lab.run("-k app --print-deps").fails().prints_nothing().stderr_has("cycle: a -> b -> a");
    lab.run("-k alone --print-deps").fails().stderr_has("cycle: alone -> alone");
}

#[test]
fn a_cycle_of_bases_names_its_directories() {
    let lab = Lab::offline(PLUGIN);
    lab.step("a").resource("../b");
    lab.step("b").resource("../a");

    lab.run("-k a --print-deps").fails().stderr_has("cycle: a -> b -> a");
}

#[test]
fn the_walk_takes_resources_bases_and_components_under_each_file_name() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/Kustomization", "resources: [../one]\nbases: [../two]\ncomponents: [../three]\n");
    lab.write("one/kustomization.yml", "resources: [nested]\n");
    lab.write("one/nested/kustomization.yaml", "resources: []\n");
    lab.write("two/kustomization.yaml", "resources: []\n");
    lab.write("three/kustomization.yaml", "kind: Component\n");
    for (dir, dependency) in [("one/nested", "a"), ("two", "b"), ("three", "c"), ("app", "d")] {
        lab.step(dependency).objects([]);
        lab.step(dir).depends_on([format!("<root>/{dependency}")]);
    }

    lab.run("-k app --print-deps").succeeds().prints(["a", "b", "c", "d", "app"].map(absolute));
}

#[test]
fn an_entry_that_looks_remote_is_local_if_it_is_on_disk() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db").objects([]);
    lab.step("app/github.com/team/base").objects([]).depends_on(["<root>/db"]);
    lab.step("app").resource("github.com/team/base");

    lab.run("-k app --print-deps").succeeds().prints(["db", "app"].map(absolute));
}

#[test]
fn a_symlinked_base_finds_its_neighbours_from_its_real_directory() {
    let lab = Lab::offline(PLUGIN);
    lab.step("team/db").objects([configmap("db", "1")]);
    lab.step("team/common").objects([configmap("common", "1")]);
    lab.step("team/base").resource("../common").depends_on(["../db"]);
    lab.symlink("app/base", "../team/base");
    lab.step("app").resource("base");

    lab.run("-k app --dry-run=client").succeeds().prints([
        "yconverge dependency team/db",
        "configmap/db (dry run)",
        "yconverge target app",
        "configmap/common (dry run)",
    ]);
}

#[test]
fn a_directory_under_two_names_is_one_step() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db").objects([]);
    lab.symlink("database", "db");
    lab.step("app").depends_on(["../database", "../db"]);
    lab.symlink("current", "app");

    lab.run("-k current --print-deps").succeeds().prints(["db", "app"].map(absolute));
}

#[test]
fn a_base_gives_its_overlay_dependencies_and_checks_and_is_never_applied_alone() {
    let lab = lab();
    lab.step("db/base").objects([configmap("db", "1")]).checks([exec("echo db >> log")]).in_cue();
    lab.step("db/prod").resource("../base").kustomize("namePrefix", "prod-").depends_on(["../base"]).in_cue();
    lab.step("app/base")
        .objects([configmap("app", "1")])
        .depends_on(["../../db/prod"])
        .checks([exec("echo base >> log")])
        .in_cue();
    lab.step("app/prod")
        .resource("../base")
        .kustomize("namePrefix", "prod-")
        .depends_on(["../base"])
        .checks([exec("echo overlay >> log")])
        .in_cue();

    lab.run("-k app/prod")
        .succeeds()
        .wrote(["create configmaps/prod-db", "create configmaps/prod-app"])
        .prints([
            "yconverge dependency db/prod",
            "configmap/prod-db created",
            "yconverge check 1/1 exec",
            "yconverge target app/prod",
            "configmap/prod-app created",
            "yconverge check 1/2 exec",
            "yconverge check 2/2 exec",
        ]);
    assert_eq!(lab.read("log"), "db\nbase\noverlay\n");
}

#[test]
fn a_need_for_the_base_of_another_step_is_a_need_for_that_step() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db/base").objects([]);
    lab.step("db/prod").resource("../base");
    lab.step("api").depends_on(["../db/base"]);
    lab.step("app").depends_on(["../api", "../db/prod"]);

    lab.run("-k app --print-deps").succeeds().prints(["db/prod", "api", "app"].map(absolute));
}

#[test]
fn imports_are_read_as_cue_reads_them() {
    let lab = Lab::offline(PLUGIN).without("cue");
    lab.write("cue.mod/module.cue", "module: \"example.test/lab@v0\"\nlanguage: version: \"v0.9.0\"\n");
    for dir in ["single", "aliased", "my-db", "sibling", "commented", "quoted", "foreign"] {
        lab.step(dir).objects([]);
    }
    lab.write("library/definitions.cue", "package library\n#Port: int\n");
    lab.write(
        "app/yconverge.cue",
        r#"// import "example.test/lab/commented"
        package app

        import "example.test/lab/single"
        import (
            "strings"
            "yolean.se/ystack/yconverge/verify"
            "example.test/lab/library"
            // "example.test/lab/commented"
            other "example.test/lab/aliased" // the "first" (of two)
            "example.test/lab/my-db@v0:db"
        )

        note: """
            import "example.test/lab/quoted"
            """
        step: checks: []
        "#,
    );
    lab.write("app/more.cue", "package app\nimport \"example.test/lab/sibling\"\n");
    lab.write("app/other.cue", "package other\nimport \"example.test/lab/foreign\"\n");

    lab.run("-k app --print-deps")
        .succeeds()
        .prints(["single", "aliased", "my-db", "sibling", "app"].map(absolute));
}

#[test]
fn checks_may_come_from_the_vendored_schema_a_library_and_a_sibling_file() {
    let lab = Lab::offline(PLUGIN);
    lab.write(
        "cue.mod/pkg/yolean.se/ystack/yconverge/verify/schema.cue",
        "package verify\n#Step: checks: [...{kind: string, command: string}]\n",
    );
    lab.write("library/say.cue", "package library\n#Say: {kind: \"exec\", command: \"echo hello > said\"}\n");
    lab.write("app/checks.cue", "package app\nimport \"example.test/lab/library\"\n_all: [library.#Say]\n");
    lab.write(
        "app/yconverge.cue",
        "package app\nimport \"yolean.se/ystack/yconverge/verify\"\nstep: verify.#Step & {checks: _all}\n",
    );

    lab.run("-k app").succeeds().prints(["yconverge check 1/1 exec"]);
    assert_eq!(lab.read("said"), "hello\n");
}

#[test]
fn steps_in_yaml_and_in_cue_mix() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db").objects([]).in_cue();
    lab.step("api").depends_on(["../db"]).in_cue();
    lab.step("app").depends_on(["../api"]);

    lab.run("-k app --print-deps").succeeds().prints(["db", "api", "app"].map(absolute));
}

#[test]
fn headers_are_relative_to_the_callers_directory() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db").objects([configmap("db", "1")]);
    lab.step("app").objects([configmap("app", "1")]).depends_on(["../db"]);

    lab.command("-k <root>/app/ --dry-run=client").in_dir("app").run().succeeds().prints([
        "yconverge dependency ../db",
        "configmap/db (dry run)",
        "yconverge target .",
        "configmap/app (dry run)",
    ]);
}

fn absolute(dir: &str) -> String {
    format!("<root>/{dir}")
}
