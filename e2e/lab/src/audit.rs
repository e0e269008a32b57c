//! What a lab's users asked of the API server, from its audit log.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::eventually;

/// The group whose members are audited.
pub(crate) const GROUP: &str = "audited";

/// The uid that both users of a lab have, and that marks their lines in the log.
pub(crate) fn uid(lab: usize) -> String {
    format!("uid-{lab}")
}

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted"],
        "rules": [
            // Only its body tells whether a delete is a dry run.
            {"level": "Request", "userGroups": [GROUP], "verbs": ["delete", "deletecollection"]},
            {"level": "Metadata", "userGroups": [GROUP]},
            {"level": "None"},
        ],
    })
}

/// One request to the API server.
#[derive(Clone, Debug)]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural, such as `configmaps`. Empty for discovery and OpenAPI.
    pub resource: String,
    /// The object's namespace, if any.
    pub namespace: String,
    /// The object's name, if any.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// Whether it was a server dry run.
    pub dry_run: bool,
    /// The HTTP status. `None` for a watch that is still open.
    pub code: Option<u64>,
}

impl Request {
    /// Whether it could change the cluster, even if the server refused it.
    pub fn is_write(&self) -> bool {
        let reads = matches!(self.verb.as_str(), "get" | "list" | "watch");
        // `kubectl auth can-i` and `whoami` create a review, which is not stored.
        !reads && !self.dry_run && !self.resource.starts_with("selfsubject")
    }

    fn from_event(event: &Value) -> Request {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let uri = text(&event["requestURI"]);
        // A delete that has a body takes its options from there and ignores the query.
        let dry_run = match event.get("requestObject") {
            Some(options) => options["dryRun"][0] == "All",
            None => uri.contains("dryRun=All"),
        };
        Request {
            verb: text(&event["verb"]),
            resource: text(&event["objectRef"]["resource"]),
            namespace: text(&event["objectRef"]["namespace"]),
            name: text(&event["objectRef"]["name"]),
            code: event["responseStatus"]["code"].as_u64(),
            uri,
            dry_run,
        }
    }
}

/// Reads as `create configmaps/a`, `list secrets` or `get /version`.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.resource.as_str(), self.name.as_str()) {
            ("", _) => write!(f, "{} {}", self.verb, self.uri),
            (resource, "") => write!(f, "{} {resource}", self.verb),
            (resource, name) => write!(f, "{} {resource}/{name}", self.verb),
        }
    }
}

/// One lab's part of a stretch of the log.
#[derive(Clone)]
pub(crate) struct Audit {
    log: PathBuf,
    marker: String,
    start: u64,
    end: u64,
}

impl Audit {
    pub fn from_now(log: PathBuf, lab: usize) -> Audit {
        Audit {
            marker: format!(r#""uid":"{}""#, uid(lab)),
            start: log.metadata().unwrap().len(),
            end: u64::MAX,
            log,
        }
    }

    pub fn until_now(mut self) -> Audit {
        self.end = self.log.metadata().unwrap().len();
        self
    }

    /// The requests that arrived in this stretch, in order.
    pub fn requests(&self) -> Vec<Request> {
        // An arrival is logged before the reply is sent, so none is missed. Its result is
        // logged after the reply, so that has to be waited for.
        let mut requests = Vec::new();
        eventually("the audit log has every result", || {
            requests = self.read();
            let settled = |request: &Request| request.code.is_some() || request.verb == "watch";
            requests.iter().all(settled)
        });
        requests
    }

    fn read(&self) -> Vec<Request> {
        let mut log = File::open(&self.log).unwrap();
        let mut bytes = Vec::new();
        log.seek(SeekFrom::Start(self.start)).unwrap();
        log.read_to_end(&mut bytes).unwrap();

        let mut requests = Vec::new();
        let mut places = HashMap::new();
        let mut offset = self.start;
        for line in String::from_utf8_lossy(&bytes).split_inclusive('\n') {
            offset += line.len() as u64;
            if !line.contains(&self.marker) {
                continue;
            }
            // The first and last lines may be caught half written.
            let Ok(event) = serde_json::from_str::<Value>(line) else {
                continue;
            };
            let id = event["auditID"].to_string();
            if let Some(&place) = places.get(&id) {
                requests[place] = Request::from_event(&event);
            } else if event["stage"] == "RequestReceived" && offset <= self.end {
                places.insert(id, requests.len());
                requests.push(Request::from_event(&event));
            }
        }
        requests
    }
}
