//! The lab's own requests to the API server. They go through one `kubectl proxy`, which takes care of TLS, because
//! starting a program for each costs far more than the request.

use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

static AGENT: LazyLock<Agent> =
    LazyLock::new(|| Agent::config_builder().proxy(None).http_status_as_error(false).build().into());

#[derive(Clone)]
pub(crate) struct Api {
    /// The port of the proxy. The proxy has no rights of its own, so each request brings a token.
    pub port: u16,
    pub token: String,
}

impl Api {
    pub fn get(&self, path: &str) -> Option<Value> {
        self.try_request("GET", path, None)
    }

    pub fn has(&self, path: &str) -> bool {
        self.send("GET", path, None).is_ok_and(|reply| reply.status().is_success())
    }

    pub fn create(&self, path: &str, object: &Value) -> Option<Value> {
        self.try_request("POST", path, Some(object))
    }

    pub fn patch(&self, path: &str, change: &Value) -> Option<Value> {
        self.try_request("PATCH", path, Some(change))
    }

    pub fn delete(&self, path: &str) -> Option<Value> {
        self.try_request("DELETE", path, None)
    }

    /// The reply to any request, which is a `Status` if it has failed.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let reply = self.send(method, path, body).ok().and_then(json);
        reply.unwrap_or_else(|| panic!("{method} {path} got no reply"))
    }

    /// One line for each event, starting with the objects that exist.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = String> + use<> {
        // With no version, the server ends the watch if its cache of a quiet kind lags behind etcd.
        let reply = self.send("GET", &format!("{path}?watch=true&resourceVersion=0"), None);
        BufReader::new(reply.expect("a watch").into_body().into_reader()).lines().map_while(Result::ok)
    }

    /// The body of a successful reply.
    fn try_request(&self, method: &str, path: &str, body: Option<&Value>) -> Option<Value> {
        self.send(method, path, body).ok().filter(|reply| reply.status().is_success()).and_then(json)
    }

    fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response<Body>, ureq::Error> {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(format!("http://127.0.0.1:{}{path}", self.port))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", content_type);
        match body {
            Some(body) => AGENT.run(request.body(body.to_string())?),
            None => AGENT.run(request.body(())?),
        }
    }
}

fn json(reply: Response<Body>) -> Option<Value> {
    serde_json::from_reader(BufReader::new(reply.into_body().into_reader())).ok()
}
