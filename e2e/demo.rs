//! `make demo` converges a copy of `testdata/shop` on a throwaway cluster, and `make sandbox` opens a shell there.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use lab::Lab;

fn main() -> Result<()> {
    // Cargo puts examples in a directory beside the package's binaries.
    let plugin = env::current_exe()?.with_file_name("../kubectl-yconverge");

    println!("# Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1.");
    println!("# No container runs: a stand-in for the node marks pods ready or finished.");
    let lab = Lab::on_own_cluster(plugin);
    lab.node().runs_everything();
    lab.edit_kubeconfig(|config| config["contexts"][0]["context"]["namespace"] = "default".into());
    if env::args().any(|arg| arg == "sandbox") {
        sandbox(&lab)?;
    } else {
        demo(&lab)?;
    }
    drop(lab);
    println!("\n# The cluster and the directory are gone.");
    Ok(())
}

fn sandbox(lab: &Lab) -> Result<()> {
    fs::remove_dir_all(lab.path("cue.mod"))?;
    println!("\n# This shell's kubectl has the plugin, and knows no other cluster.");
    println!("# You are in {}, which is deleted when you type exit.", lab.root().display());
    on_the_terminal(lab, "bash").arg("--norc").env("PS1", "sandbox$ ").status()?;
    Ok(())
}

fn demo(lab: &Lab) -> Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.copy_in(repository.join("testdata/shop"), ".");

    println!("\n# In a copy of testdata/shop: the steps that app needs, in order.");
    show(lab, "kubectl yconverge -k app --print-deps=tree", 0)?;

    println!("\n# Install them. Each step is checked before those that depend on it start.");
    show(lab, "kubectl yconverge -k app", 0)?;

    println!("\n# Change replicas from 2 to 3 in app/kustomization.yaml, and preview that.");
    println!("# Exit status 1 means that there are differences.");
    lab.edit("app/kustomization.yaml", "count: 2", "count: 3");
    show(lab, "kubectl yconverge -k app --diff", 1)?;

    println!("\n# Converge again. Only the edit and the Job in replace mode are sent.");
    show(lab, "kubectl yconverge -k app", 0)?;
    show(lab, "kubectl get deployments,statefulsets,jobs -n shop", 0)
}

/// Echoes a command and runs it.
fn show(lab: &Lab, command: &str, expected: i32) -> Result<()> {
    println!("$ {command}");
    let status = on_the_terminal(lab, "sh").args(["-c", command]).status()?;
    ensure!(status.code() == Some(expected), "`{command}` ended with {status}, not {expected}");
    Ok(())
}

/// A program with the user's terminal and the lab's environment.
fn on_the_terminal(lab: &Lab, program: &str) -> Command {
    let terminal = ["TERM", "LANG", "NO_COLOR"].map(|name| Some((name, env::var_os(name)?)));
    let mut command = Command::new(program);
    command.current_dir(lab.root()).env_clear().envs(lab.environment()).envs(terminal.into_iter().flatten());
    command
}
