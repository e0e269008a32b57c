//! Reads an HTTP error. Only a `Status` object is the API server's own word.

use serde_json::Value;

use super::classify;
use crate::k8s::json::Json;
use crate::model::error::{ApiError, Cause, Detail};

const MAX_TEXT: usize = 1000;

/// `name` is that of the object that was asked for, if the request was about one.
pub fn error(code: u16, body: &str, name: Option<&str>) -> ApiError {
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
pub fn warning(header: &[u8]) -> String {
    let header = String::from_utf8_lossy(header);
    let quoted = header.find('"').map_or(&*header, |start| &header[start..]);
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
}

/// From `kubectl proxy`, which reports its own failures as 500, or from a gateway on the way.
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
            assert_eq!(error(code, &body, Some("a")).cause, expected, "{body}");
        }
    }
}
