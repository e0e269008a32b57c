//! The lab's own requests to the API server. curl costs a tenth of what kubectl does.

use std::path::Path;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::guard::Guarded;
use crate::tools;

#[derive(Clone)]
pub(crate) struct Api {
    pub port: u16,
    pub certificate: PathBuf,
    /// A file with the administrator's `Authorization` header, which must not show in `ps`.
    pub header: PathBuf,
}

impl Api {
    pub fn get(&self, path: &str) -> Option<Value> {
        reply(&mut self.curl(path))
    }

    pub fn has(&self, path: &str) -> bool {
        let output = self.curl(path).output().expect("curl starts");
        output.status.success()
    }

    pub fn create(&self, path: &str, object: &Value) -> Option<Value> {
        self.send("POST", "application/json", path, object)
    }

    pub fn patch(&self, path: &str, change: &Value) -> Option<Value> {
        self.send("PATCH", "application/merge-patch+json", path, change)
    }

    /// The reply to any request, which is a `Status` if it has failed. `body` is the file that has the body.
    pub fn request(&self, method: &str, path: &str, body: Option<&Path>) -> Value {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let mut curl = self.curl_any(path);
        curl.args(["--request", method, "--header", &format!("Content-Type: {content_type}")]);
        curl.args(body.iter().flat_map(|file| ["--data-binary".into(), format!("@{}", file.display())]));
        reply(&mut curl).unwrap_or_else(|| panic!("{method} {path} got no reply"))
    }

    /// A process that prints one event a line, starting with the objects that exist.
    pub fn watch(&self, path: &str) -> Guarded {
        // With no version, the server ends the watch if its cache of a quiet kind lags behind etcd.
        let mut curl = self.curl(&format!("{path}?watch=true&resourceVersion=0"));
        Guarded::spawn(curl.arg("--no-buffer").stdout(Stdio::piped()))
    }

    fn send(&self, method: &str, content_type: &str, path: &str, body: &Value) -> Option<Value> {
        reply(
            self.curl(path)
                .args(["--request", method, "--data-raw", &body.to_string()])
                .args(["--header", &format!("Content-Type: {content_type}")]),
        )
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = self.curl_any(path);
        curl.arg("--fail");
        curl
    }

    /// It prints the reply of an error too.
    pub fn curl_any(&self, path: &str) -> Command {
        let mut curl = tools::command("curl");
        curl.args(["--disable", "--silent", "--cacert"])
            .arg(&self.certificate)
            .args(["--header", &format!("@{}", self.header.display())])
            .arg(format!("https://127.0.0.1:{}{path}", self.port));
        curl
    }
}

/// The body of a successful reply.
fn reply(curl: &mut Command) -> Option<Value> {
    serde_json::from_slice(&curl.output().expect("curl starts").stdout).ok()
}
