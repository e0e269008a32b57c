//! Turns the reason and message of one error, from kubectl or the API server, into an `ApiError`.

use regex::Regex;

use crate::error::{ApiError, Cause, Detail, QuotaUsage};
use crate::k8s::object::LAST_APPLIED;
use crate::k8s::quantity;
use crate::text::pattern::pattern;

pattern!(GO_VALUE, r"&[\w.]*\{.*\}");
pattern!(NAMES_A_FIELD, r"(?i)\bimmutable\b|\bfields?\b|\bspec\.\w");
pattern!(QUOTED, r#""[^"\n]*""#);
pattern!(MANAGER, r#"conflicts? with "([^"]*)""#);
pattern!(
    CANNOT_CHANGE,
    concat!(
        r"(?i)\b(is|are) immutable\b|\bimmutable (field|after|once)|",
        r"\b(may not|cannot|can not|can't|must not) (be )?(change|updat|modif)|",
        r"updates to .* are forbidden",
    )
);
pattern!(
    NO_ANSWER,
    concat!(
        r"(?i)connection (refused|reset|lost|timed out)|was refused|unable to connect to the server|",
        r"broken pipe|\bEOF\b|i/o timeout|TLS handshake timeout|GOAWAY|stream error|deadline exceeded|",
        r"Client\.Timeout|request canceled|closed network connection|no route to host|",
        r"server closed idle|client connection force closed",
    )
);
pattern!(
    NEVER_PASSES,
    concat!(
        r"x509: |getting credentials|no such host|tls: (bad|unknown|expired) cert|",
        r"tls: certificate required|HTTP response to HTTPS client",
    )
);
pattern!(
    NOT_NOW,
    concat!(
        r"failed calling webhook|conversion webhook for .* failed|",
        r"etcdserver: (request timed out|leader changed|too many requests|no leader)|",
        r"the server is currently unable to handle|an error on the server|too many requests|",
        r"unable to retrieve the complete list of server APIs|",
        r"unable to return a response in the time allotted",
    )
);
// The server says Forbidden for these, but its own controllers are about to mend them.
pattern!(
    SETTLING,
    r#"serviceaccount "default" not found|status unknown for quota|not yet ready to handle request"#
);
pattern!(WEBHOOK, r#"failed calling webhook "([^"]*)""#);
pattern!(WEBHOOK_SERVICE, r"\.([a-z0-9-]+)\.svc:");
pattern!(MISSING, r#"([\w.-]+) "([^"]+)" not found|no (PriorityClass) with name (\S+) "#);
pattern!(QUOTA, r"exceeded quota: ([^,\s]+), requested: (\S+), used: (\S+), limited: (\S+)");
pattern!(NODE_PORT, r" (\d+): provided port is already allocated$");

/// Finds the cause and the detail of a message. `reason` is that of the server's `Status`, or empty.
pub fn error(reason: &str, message: &str) -> ApiError {
    if message.starts_with(r#"invalid argument ""#) && message.contains(r#"for "--validate" flag"#) {
        return ApiError::other("the kubectl on PATH is too old; install version 1.25 or later");
    }
    let message = GO_VALUE.replace_all(message, "another type");
    let is_bulky = |value: &str| value.len() > 120 || value.starts_with("\"map[");
    let text = replace_values(&message, is_bulky).trim().replace(": \n", ":\n");
    ApiError { cause: cause(reason, &replace_values(&message, |_| true)), detail: detail(&text), text }
}

/// Whether it is the warning about a missing annotation. kubectl says this at length for each object that no
/// client-side apply has written before.
pub fn is_takeover_warning(warning: &str) -> bool {
    warning.contains(&format!("is missing the {} annotation", LAST_APPLIED[2]))
}

pub fn is_pod_security_warning(warning: &str) -> bool {
    warning.starts_with("would violate PodSecurity")
}

pub fn is_denial(text: &str) -> bool {
    text.contains("denied the request") || text.contains("denied request")
}

pub fn is_permanent_failure_to_connect(text: &str) -> bool {
    NEVER_PASSES.is_match(text)
}

/// `None` if the path is sound, and only leads past the end of a list. kubectl goes on to print the
/// whole object, which is left out.
pub fn jsonpath_error(error: ApiError) -> Option<ApiError> {
    let first_line = error.text.lines().next().unwrap_or_default();
    let text = first_line.split(" Printing more information").next().unwrap_or_default();
    (!text.contains("index out of bounds") && !text.contains("is not found")).then(|| ApiError::other(text))
}

fn detail(text: &str) -> Option<Detail> {
    let first_group = |pattern: &Regex| pattern.captures(text).map(|found| found[1].to_owned());
    let (webhook, namespace) = (first_group(&WEBHOOK), first_group(&WEBHOOK_SERVICE));
    if text.contains("cannot be handled as a") || text.contains("strict decoding error") {
        Some(Detail::BadField)
    } else if webhook.is_some() || namespace.is_some() {
        Some(Detail::WebhookFailed { webhook, namespace })
    } else if let Some(found) = QUOTA.captures(text) {
        let (_, [quota, requested, used, limited]) = found.extract();
        Some(Detail::QuotaExceeded { quota: quota.into(), usage: quota_usage([requested, used, limited])? })
    } else if let Some(port) = first_group(&NODE_PORT) {
        Some(Detail::NodePortTaken(port.parse().ok()?))
    } else if let Some(found) = MISSING.captures(text) {
        Some(match found.extract().1 {
            ["namespaces", _] => Detail::MissingNamespace,
            [kind, name] => Detail::MissingObject { kind: kind.into(), name: name.into() },
        })
    } else if text.contains("does not support dry run") {
        Some(Detail::NoDryRun)
    } else if text.contains("is being terminated") {
        Some(Detail::NamespaceTerminating)
    } else if text.contains("denied") && text.contains("namespace") {
        Some(Detail::DeniedInNamespace)
    } else if text.contains("UID in the precondition") || text.contains("UID in precondition") {
        Some(Detail::UidMismatch)
    } else if text.contains(" spec: Forbidden") {
        Some(Detail::SpecForbidden)
    } else {
        None
    }
}

/// Reads three lists such as `pods=1,requests.cpu=500m`, which name the same resources.
fn quota_usage(lists: [&str; 3]) -> Option<Vec<QuotaUsage>> {
    let [requested, used, limited] = lists.map(|list| {
        list.split(',').map(|pair| {
            let (resource, amount) = pair.split_once('=')?;
            Some((resource, quantity::parse(amount)?))
        })
    });
    let rows = requested.zip(used).zip(limited).map(|((requested, used), limited)| {
        let (resource, requested) = requested?;
        Some(QuotaUsage { resource: resource.into(), requested, used: used?.1, limit: limited?.1 })
    });
    rows.collect()
}

/// Finds the cause of a message. `text` is without the values that it quotes: a user's value must not pass for the
/// server's words.
fn cause(reason: &str, text: &str) -> Cause {
    let is_refusal =
        reason == "Invalid" || text.contains("is invalid") || text.contains("denied the request");
    match reason {
        _ if text.starts_with("Apply failed with") => {
            Cause::OwnedBy(MANAGER.captures_iter(text).map(|found| found[1].to_owned()).collect())
        }
        _ if is_refusal && says_immutable(&QUOTED.replace_all(text, "")) => Cause::Immutable,
        _ if is_refusal => Cause::Other,
        _ if text.contains("unable to find api field") => Cause::NeedsSchema,
        "AlreadyExists" if text.contains("object is being deleted") => Cause::Conflict,
        "AlreadyExists" => Cause::AlreadyExists,
        "Conflict" => Cause::Conflict,
        "NotFound" => Cause::NotFound,
        "Forbidden" if SETTLING.is_match(text) => Cause::Unavailable,
        "Forbidden" => Cause::Forbidden,
        "BadRequest" | "Unauthorized" | "RequestEntityTooLarge" => Cause::Other,
        "InternalError" | "ServiceUnavailable" | "Timeout" | "ServerTimeout" | "TooManyRequests" => {
            Cause::Unavailable
        }
        _ if NOT_NOW.is_match(text) => Cause::Unavailable,
        _ if NEVER_PASSES.is_match(text) => Cause::Other,
        _ if NO_ANSWER.is_match(text) => Cause::Connection,
        _ if text.contains("no matches for kind") || text.contains("doesn't have a resource type") => {
            Cause::UnknownKind
        }
        _ if text.contains("the object has been modified") => Cause::Conflict,
        _ => Cause::Other,
    }
}

/// A policy may forbid every update, as in a freeze. That is no reason to delete the object.
fn says_immutable(text: &str) -> bool {
    let denial = text.split_once("denied the request").or(text.split_once("denied request"));
    CANNOT_CHANGE.is_match(text) && denial.is_none_or(|(_, reason)| NAMES_A_FIELD.is_match(reason))
}

/// Puts an ellipsis in place of each chosen value that follows `Invalid value: ` or the like.
fn replace_values(mut text: &str, is_chosen: impl Fn(&str) -> bool) -> String {
    const MARKER: &str = " value: ";
    let mut result = String::new();
    while let Some(start) = text.find(MARKER) {
        let (before, rest) = text.split_at(start + MARKER.len());
        let (value, after) = rest.split_at(value_length(rest));
        result += before;
        result += if is_chosen(value) { "…" } else { value };
        text = after;
    }
    result + text
}

/// The length of the JSON or Go value that `text` starts with.
fn value_length(text: &str) -> usize {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for (index, character) in text.char_indices() {
        match character {
            _ if escaped => escaped = false,
            '\\' if in_string => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' if depth > 0 => depth -= 1,
            ':' | ',' | ']' | '\n' if depth == 0 => return index,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_particulars_of_an_error_become_its_detail() {
        let missing = |kind: &str, name: &str| Detail::MissingObject { kind: kind.into(), name: name.into() };
        let one = quantity::parse("1").unwrap();
        let table = [
            (r#"namespaces "shop" not found"#, Detail::MissingNamespace),
            (
                r#"pods "p" is forbidden: error looking up service account shop/web: serviceaccount "web" not found"#,
                missing("serviceaccount", "web"),
            ),
            (
                r#"pods "p" is forbidden: no PriorityClass with name high was found"#,
                missing("PriorityClass", "high"),
            ),
            (
                r#"failed calling webhook "x.test": failed to call webhook: Post "https://hook.shop.svc:443/?timeout=10s": service "hook" not found"#,
                Detail::WebhookFailed { webhook: Some("x.test".into()), namespace: Some("shop".into()) },
            ),
            (
                r#"Service "s" is invalid: spec.ports[0].nodePort: Invalid value: 30080: provided port is already allocated"#,
                Detail::NodePortTaken(30080),
            ),
            (
                r#"pods "p" is forbidden: exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=2"#,
                Detail::QuotaExceeded {
                    quota: "q".into(),
                    usage: vec![QuotaUsage {
                        resource: "pods".into(),
                        requested: one,
                        used: 2 * one,
                        limit: 2 * one,
                    }],
                },
            ),
        ];
        for (message, expected) in table {
            assert_eq!(error("", message).detail, Some(expected), "{message}");
        }
    }
}
