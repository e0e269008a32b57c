//! The API server that helm is given for one render. It listens on the loopback address under a secret path, takes only
//! reads, and answers them through the run's own client. So a chart's `lookup` has the run's rights and retries, and
//! every version of Helm sees the same capabilities, with the CRDs that the plan has yet to write.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use chacha20poly1305::XNonce;
use chacha20poly1305::aead::Generate;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::cluster::client::Client;
use crate::error::{ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::object::{ObjectId, split_api_version};
use crate::k8s::resource::ApiResource;

pub struct Api<'a> {
    pub client: &'a Client<'a>,
    /// Such as `v1.34.3`.
    pub version: &'a str,
    pub resources: BTreeSet<ApiResource>,
    /// Kinds that the chart must not see, and that helm insists on once it has rendered one.
    pub unserved: Vec<ApiResource>,
    /// Where an object may be that a chart looks for under this id, the likeliest place first.
    pub places: &'a (dyn Fn(ObjectId) -> Vec<ObjectId> + Sync),
    /// What has been found. A chart tends to look the same Secret up for each of its keys.
    pub lookups: Mutex<BTreeMap<(ApiResource, ObjectId), Option<Value>>>,
    /// After the render, helm asks for the schemas, and then checks whether it could install the objects.
    pub is_rendered: AtomicBool,
}

/// A resource for `GROUP/VERSION` or `GROUP/VERSION/KIND`, of which no more is known.
pub fn assumed(api: &str) -> ApiResource {
    let with_kind = api.rsplit_once('/').filter(|(_, kind)| kind.starts_with(char::is_uppercase));
    let (api_version, kind) = with_kind.unwrap_or((api, ""));
    ApiResource::namespaced(api_version, kind, &format!("{}s", kind.to_lowercase()))
}

impl Api<'_> {
    /// Serves for as long as `work` runs, which gets the URL.
    pub fn serve<T>(&self, work: impl FnOnce(&str) -> T) -> Result<T> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, secret, is_over) =
            (listener.local_addr()?, hex::encode(XNonce::generate()), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                for stream in listener.incoming().take_while(|_| !is_over.load(SeqCst)).flatten() {
                    scope.spawn(|| self.exchange(stream, &secret));
                }
            });
            let result = work(&format!("http://{address}/{secret}"));
            is_over.store(true, SeqCst);
            // This wakes the listener.
            TcpStream::connect(address)?;
            Ok(result)
        })
    }

    fn exchange(&self, mut stream: TcpStream, secret: &str) -> Option<()> {
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let path = head.first()?.strip_prefix(&format!("GET /{secret}/"))?.split([' ', '?']).next()?;
        let segments: Vec<_> =
            path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let failure = |code: u16, reason, message: &str| {
            (
                code,
                json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}),
            )
        };
        let (code, body) = match self.answer(&Vec::from_iter(segments.iter().map(AsRef::as_ref))) {
            Ok(Some(body)) => (200, body),
            Err(error) if error.cause != Cause::UnknownKind => failure(400, "BadRequest", &error.text),
            _ => failure(404, "NotFound", "the server could not find the requested resource"),
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let head = format!(
            "HTTP/1.1 {code} -\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()
    }

    fn answer(&self, path: &[&str]) -> ApiResult<Option<Value>> {
        Ok(Some(match path {
            ["version"] => {
                let mut numbers = self.version.trim_start_matches('v').split('.');
                json!({"gitVersion": format!("v{}", self.version.trim_start_matches('v')), "major": numbers.next(), "minor": numbers.next()})
            }
            // A document with no schemas lets every object pass.
            ["openapi", version] => {
                self.is_rendered.store(true, SeqCst);
                return Ok((*version == "v2").then_some(Value::Null));
            }
            ["api"] => json!({"kind": "APIVersions", "versions": ["v1"]}),
            ["apis"] => self.groups(),
            ["api", version, rest @ ..] => return self.read(version, rest),
            ["apis", group, version, rest @ ..] => return self.read(&format!("{group}/{version}"), rest),
            _ => return Ok(None),
        }))
    }

    fn visible(&self) -> impl Iterator<Item = &ApiResource> {
        self.resources.iter().chain(self.unserved.iter().filter(|_| self.is_rendered.load(SeqCst)))
    }

    fn groups(&self) -> Value {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for api_version in BTreeSet::from_iter(self.visible().map(|resource| resource.api_version.as_str())) {
            let (group, version) = split_api_version(api_version);
            groups.entry(group).or_default().push(json!({"groupVersion": api_version, "version": version}));
        }
        groups.remove("");
        let groups = groups.iter().map(|(name, versions)| json!({"name": name, "versions": versions}));
        json!({"kind": "APIGroupList", "groups": Value::from_iter(groups)})
    }

    fn read(&self, api_version: &str, path: &[&str]) -> ApiResult<Option<Value>> {
        let mut resources = self.visible().filter(|resource| resource.api_version == api_version).peekable();
        let (namespace, plural, name) = match *path {
            [] if resources.peek().is_some() => {
                let entry = |it: &ApiResource| json!({"name": it.plural, "kind": it.kind, "namespaced": it.namespaced});
                let entries = Value::from_iter(resources.filter(|it| !it.kind.is_empty()).map(entry));
                return Ok(Some(
                    json!({"kind": "APIResourceList", "groupVersion": api_version, "resources": entries}),
                ));
            }
            ["namespaces", namespace, plural, ref name @ ..] => (namespace, plural, name.first()),
            [plural, ref name @ ..] => ("", plural, name.first()),
            [] => return Ok(None),
        };
        let Some(resource) = resources.find(|it| it.plural == plural && !self.is_rendered.load(SeqCst))
        else {
            return Ok(None);
        };
        let key = (resource.clone(), resource.id(namespace, name.unwrap_or(&"")));
        let mut lookups = self.lookups.lock();
        if let Some(known) = lookups.get(&key) {
            return Ok(known.clone());
        }
        let found = self.look_up(resource, key.1.clone())?;
        lookups.insert(key, found.clone());
        Ok(found)
    }

    /// An id with no name stands for a list.
    fn look_up(&self, resource: &ApiResource, wanted: ObjectId) -> ApiResult<Option<Value>> {
        let (api_version, is_list) = (&resource.api_version, wanted.name.is_empty());
        for id in (self.places)(wanted) {
            let found = if !is_list {
                self.client.get((&id, resource))?
            } else {
                let items = self.client.list(resource, &id.namespace, &[])?;
                Some(
                    json!({"apiVersion": api_version, "kind": format!("{}List", resource.kind), "items": items}),
                )
            };
            if let Some(found) = found {
                if found.kind() == "Secret" {
                    self.client.events.secrets.learn(&found);
                }
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
