//! The requests that the API server takes through the proxy, and its replies.

use std::fmt;
use std::io::Read;

use serde_json::Value;
use ureq::http::{Method, Response};
use url::Url;

use super::status;
use crate::k8s::resource::ApiResource;
use crate::model::error::{ApiError, ApiResult, Cause};
use crate::sys::http::Request;

pub type Query<'a> = [(&'a str, &'a str)];

/// A list or a watch. An empty `namespace` means all of them.
pub fn collection(resource: &ApiResource, namespace: &str, query: &Query) -> Request {
    Request::get(with_query(resource.collection_path(namespace), query))
}

pub fn page(resource: &ApiResource, namespace: &str, query: &Query, limit: usize) -> Request {
    collection(resource, namespace, &[query, &[("limit", &limit.to_string())]].concat())
}

pub fn write(method: Method, path: String, body: &Value, query: &Query) -> Request {
    Request::with_body(method, with_query(path, query), body)
}

/// Pairs with an empty value are left out.
fn with_query(path: String, pairs: &Query) -> String {
    let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
    match url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().as_str() {
        "" => path,
        query => format!("{path}?{query}"),
    }
}

/// Where to repeat a request that got a redirect. The proxy reaches no other server, and a redirect
/// that changed the method or lost the query could turn a dry run into a write.
pub fn redirect(from: &Url, method: &Method, code: u16, location: &str) -> ApiResult<Url> {
    let keeps_method = matches!(code, 307 | 308) || method == Method::GET;
    let keeps_query = |to: &Url| from.query_pairs().all(|pair| to.query_pairs().any(|other| other == pair));
    let to =
        from.join(location).ok().filter(|to| keeps_method && to.origin() == from.origin() && keeps_query(to));
    let place = location.split('?').next().unwrap_or_default();
    to.ok_or_else(|| {
        ApiError::other(format!(
            "HTTP {code} redirects to {place}, which is another server or another request"
        ))
    })
}

pub struct Reply {
    pub body: String,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn read(response: Response<ureq::Body>) -> ApiResult<Self> {
        let headers = response.headers().get_all("Warning");
        let warnings = headers.iter().map(|header| status::warning(header.as_bytes())).collect();
        let mut bytes = Vec::new();
        response.into_body().into_reader().read_to_end(&mut bytes).map_err(no_answer)?;
        // A list can be megabytes, so valid text is not copied.
        let body =
            String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        Ok(Self { body, warnings })
    }

    pub fn json(&self) -> ApiResult<Value> {
        serde_json::from_str(&self.body).map_err(not_json)
    }
}

pub fn not_json(_: serde_json::Error) -> ApiError {
    ApiError::other("the reply is not the API server's JSON")
}

pub fn no_answer(error: impl fmt::Display) -> ApiError {
    ApiError::new(Cause::Connection, error.to_string().trim_start_matches("io: "))
}
