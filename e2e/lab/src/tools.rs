//! Finding the programs that the lab runs.

use std::path::PathBuf;
use std::process::Command;

pub(crate) fn find(program: &str) -> PathBuf {
    which::which(program).unwrap_or_else(|_| {
        panic!(
            "`{program}` is not on PATH. `make test` installs the tools; \
             to run some of the tests, use `make test ONLY=NAME`"
        )
    })
}

/// A command with no environment, so that the user's kubeconfig and proxies cannot reach it.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(find(program));
    command.env_clear();
    command
}
