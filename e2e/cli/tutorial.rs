//! The tutorial, followed from top to bottom.

use lab::Lab;
use regex::Regex;

use crate::support::{PLUGIN, code_blocks};

/// Leaves out what depends on timing.
fn without_timing(output: &str) -> String {
    Regex::new(r"(?m) in [\d.]+s\b|^Waiting for .*\n").unwrap().replace_all(output, "").into()
}

#[test]
fn each_command_prints_what_the_page_shows() {
    let lab = Lab::on_own_cluster(PLUGIN);
    lab.node().runs_everything();
    lab.edit_kubeconfig(|config| config["contexts"][0]["context"]["namespace"] = "default".into());

    for (language, text) in code_blocks(include_str!("../../docs/tutorial.md")) {
        let (first, rest) = text.split_once('\n').unwrap();
        match language {
            "yaml" => lab.write(first.strip_prefix("# ").unwrap(), text),
            "sh" => _ = lab.sh(text).succeeds(),
            _ => {
                let command = first.strip_prefix("$ ").unwrap();
                let outcome = lab.sh(&format!("{command} 2>&1")).exits(command.contains("--diff").into());
                // A line of three dots stands for lines that the page leaves out.
                let shown = regex::escape(&without_timing(rest)).replace("\\.\\.\\.\n", "(.*\n)+");
                let shown = Regex::new(&format!("^{shown}$")).unwrap();
                assert!(
                    shown.is_match(&without_timing(outcome.stdout())),
                    "the page shows:\n{rest}\n{outcome}"
                );
            }
        }
    }

    assert_eq!(
        lab.kubectl("get -n default deployments,jobs,secrets,configmaps -o name").trim(),
        "configmap/kube-root-ca.crt"
    );
}
