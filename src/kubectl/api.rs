//! The requests that the API server takes through the proxy, and its replies and errors.

use std::fmt;
use std::io::Read;

use serde_json::Value;
use ureq::http::{Method, Response};
use url::Url;

use super::classify;
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::k8s::json::Json;
use crate::k8s::resource::ApiResource;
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
        let warnings = headers.iter().map(|header| parse_warning(header.as_bytes())).collect();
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

const MAX_TEXT: usize = 1000;

/// Reads the error in a reply. `name` is that of the object that was asked for, if the request was about one.
pub fn parse_error(code: u16, body: &str, name: Option<&str>) -> ApiError {
    let error = status_error(code, body, name);
    let detail = match code {
        429 => Detail::TooManyRequests,
        500 if body.starts_with("getting credentials") => Detail::LoginFailed,
        502..=504 if !serde_json::from_str(body).is_ok_and(|body: Value| body.kind() == "Status") => {
            Detail::NoStatus
        }
        _ => return error,
    };
    ApiError { detail: Some(detail), ..error }
}

fn status_error(code: u16, body: &str, name: Option<&str>) -> ApiError {
    let Some(status) = serde_json::from_str::<Value>(body).ok().filter(|status| status.kind() == "Status")
    else {
        return foreign_error(code, body);
    };
    let error = classify::error(status.text("/reason"), status.text("/message"));
    let missing = status.text("/details/name");
    match code {
        401 => ApiError::new(Cause::Unauthorized, format!("You must be logged in to the server ({error})")),
        404 if name == Some(missing) || error.has(&Detail::MissingNamespace) => {
            ApiError { cause: Cause::NotFound, ..error }
        }
        // The path is not served, or a gateway misses something of its own.
        404 if missing.is_empty() || name.is_some() => ApiError { cause: Cause::UnknownKind, ..error },
        // A version or a continue token has expired, so the list has to start again.
        410 => ApiError { cause: Cause::Unavailable, ..error },
        429 | 500..
            if error.cause == Cause::Other
                && status.text("/reason").is_empty()
                && !classify::is_denial(&error.text) =>
        {
            ApiError { cause: Cause::Unavailable, ..error }
        }
        _ => error,
    }
}

/// The text of a `Warning` header, which has the form `299 - "text"`.
pub fn parse_warning(header: &[u8]) -> String {
    let header = String::from_utf8_lossy(header);
    let quoted = header.find('"').map_or(&*header, |start| &header[start..]);
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
}

/// Reads an error from `kubectl proxy`, which reports its own failures as 500, or from a gateway on the way.
fn foreign_error(code: u16, body: &str) -> ApiError {
    let first_line =
        body.trim().lines().next().filter(|line| !line.starts_with(['<', '{'])).unwrap_or_default();
    if code == 500 && !first_line.is_empty() {
        let cause =
            if classify::is_permanent_failure_to_connect(body) { Cause::Other } else { Cause::Connection };
        return ApiError::new(cause, body.trim().chars().take(MAX_TEXT).collect::<String>());
    }
    let cause = match code {
        401 => Cause::Unauthorized,
        403 => Cause::Forbidden,
        404 => Cause::UnknownKind,
        408 | 429 | 500.. => Cause::Unavailable,
        _ => Cause::Other,
    };
    let said: String = first_line.chars().take(MAX_TEXT).collect();
    ApiError::new(
        cause,
        format!("HTTP {code}, with no Status from the API server: {said}").trim_end_matches([':', ' ']),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_servers_not_found_for_that_name_means_gone() {
        let status = |reason: &str, message: &str, name: &str| {
            json!({"kind": "Status", "reason": reason, "message": message, "details": {"name": name}})
                .to_string()
        };
        let table = [
            (404, status("NotFound", r#"configmaps "a" not found"#, "a"), Cause::NotFound),
            (404, status("NotFound", r#"namespaces "shop" not found"#, "shop"), Cause::NotFound),
            (
                404,
                status("NotFound", "the server could not find the requested resource", ""),
                Cause::UnknownKind,
            ),
            (
                404,
                status("NotFound", r#"clusters.example.test "west" not found"#, "west"),
                Cause::UnknownKind,
            ),
            (404, "<html><body>404 Not Found</body></html>".into(), Cause::UnknownKind),
            (404, "404 page not found".into(), Cause::UnknownKind),
            (401, status("Unauthorized", "Unauthorized", ""), Cause::Unauthorized),
            (409, status("AlreadyExists", r#"configmaps "a" already exists"#, "a"), Cause::AlreadyExists),
            (500, status("", "rpc error: code = Unavailable", ""), Cause::Unavailable),
            (500, "dial tcp 127.0.0.1:1: connect: connection refused".into(), Cause::Connection),
            (500, "getting credentials: exec: executable login not found".into(), Cause::Other),
            (502, "<html>Bad Gateway</html>".into(), Cause::Unavailable),
        ];
        for (code, body, expected) in table {
            assert_eq!(parse_error(code, &body, Some("a")).cause, expected, "{body}");
        }
    }
}
