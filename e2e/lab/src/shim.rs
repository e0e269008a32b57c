//! Changing which programs the plugin finds on `PATH`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::{Lab, tools};

impl Lab {
    /// Puts a `sh` script first on `PATH` as `program`. `$REAL` is the program that it hides.
    pub fn shim(&self, program: &str, script: &str) {
        let real = quote(&which::which(program).unwrap_or_default());
        let path = self.scratch.join("bin").join(program);
        self.write(&path, format!("#!/bin/sh\nREAL={real}\n{script}\n"));
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    /// Records each call of `program` from now on, and lets it through.
    pub fn spy(&self, program: &str) -> Spy {
        let log = self.scratch.join(format!("{program}.calls"));
        self.write(&log, "");
        let (real, file) = (quote(&tools::find(program)), quote(&log));
        let script = format!("printf '%s\\0' \"$*\" >> {file}\nexec {real} \"$@\"");
        self.shim(program, &script);
        Spy { log }
    }

    /// The same lab, as if `program` were not installed.
    pub fn without(mut self, program: &str) -> Lab {
        for (index, dir) in self.search_path.iter_mut().enumerate() {
            if !dir.join(program).exists() {
                continue;
            }
            // The other programs of that directory are still needed.
            let mirror = self.scratch.join(format!("without-{program}-{index}"));
            fs::create_dir(&mirror).unwrap();
            for entry in fs::read_dir(&dir).unwrap().flatten() {
                if entry.file_name() != program {
                    symlink(entry.path(), mirror.join(entry.file_name())).unwrap();
                }
            }
            *dir = mirror;
        }
        self
    }
}

/// The record of a program's calls.
pub struct Spy {
    log: PathBuf,
}

impl Spy {
    /// The arguments of each call so far, joined by spaces.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(&self.log).unwrap();
        log.split_terminator('\0').map(str::to_owned).collect()
    }

    /// The calls that have `word` as an argument, such as `apply`.
    pub fn calls_with(&self, word: &str) -> Vec<String> {
        let mut calls = self.calls();
        calls.retain(|call| call.split(' ').any(|argument| argument == word));
        calls
    }
}

fn quote(path: &Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}
