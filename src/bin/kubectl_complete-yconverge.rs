//! kubectl runs a program of this name to complete `kubectl yconverge`. The plugin has the answers.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

const PLUGIN: &str = "kubectl-yconverge";

fn main() -> ExitCode {
    let beside = std::env::current_exe().map(|own| own.with_file_name(PLUGIN));
    let plugin = beside.ok().filter(|path| path.is_file()).unwrap_or(PLUGIN.into());
    // This returns only if the plugin cannot be started, and kubectl then offers nothing.
    let _ = Command::new(plugin).arg("__complete").args(std::env::args_os().skip(1)).exec();
    ExitCode::FAILURE
}
