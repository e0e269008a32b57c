//! The pod behind a `gateway` check, and whether its response is the expected one.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model::check::Gateway;
use crate::model::k8s::json::Json;

pub const CONTAINER: &str = "curl";

pub fn first_address(gateways: &[Value], class: Option<&str>) -> Result<String, String> {
    let of_class = gateways
        .iter()
        .filter(|gateway| class.is_none_or(|class| gateway.text("/spec/gatewayClassName") == class));
    let address =
        of_class.map(|gateway| gateway.text("/status/addresses/0/value")).find(|address| !address.is_empty());
    address.map(Into::into).ok_or_else(|| match class {
        Some(class) => format!("no Gateway of class {class} has an address"),
        None => "no Gateway has an address".into(),
    })
}

/// The pod meets the restricted Pod Security level, and ends by itself if the run is killed.
pub fn pod(name: &str, image: &str, gateway: &Gateway, address: &str, limit: Duration) -> Value {
    let address = address.trim_matches(['[', ']']);
    let host = if address.contains(':') { format!("[{address}]") } else { address.into() };
    let command = [
        "curl",
        "--silent",
        "--show-error",
        "--globoff",
        "--noproxy",
        "*",
        "--max-time",
        "10",
        // The check is about routing, and the pod does not have the cluster's own CAs.
        "--insecure",
        "--output",
        "/dev/null",
        "--dump-header",
        "-",
        "--connect-to",
        &format!("::{host}:"),
        "--url",
        gateway.url.as_str(),
    ];
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "yconverge-probe", "sidecar.istio.io/inject": "false"},
            "annotations": {"linkerd.io/inject": "disabled"},
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": limit.as_secs() + 30,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 100,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": CONTAINER,
                "image": image,
                "command": command,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "resources": {"limits": {"cpu": "200m", "memory": "64Mi"}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

/// `headers` is what curl dumped, perhaps with interim responses first.
pub fn verify_response(gateway: &Gateway, headers: &str) -> Result<(), String> {
    let lines: Vec<_> = headers.lines().collect();
    let last = &lines[lines.iter().rposition(|line| line.starts_with("HTTP/")).unwrap_or_default()..];
    let code = last.first().and_then(|status| status.split(' ').nth(1)?.parse::<u16>().ok());
    let code = code.ok_or_else(|| format!("curl printed no HTTP status: {:?}", headers.trim()))?;
    if !gateway.codes.contains(&code) {
        let expected: Vec<_> = gateway.codes.iter().map(u16::to_string).collect();
        return Err(format!("the status is {code}, expected {}", expected.join(" or ")));
    }
    let mut fields = last.iter().filter_map(|line| line.split_once(':'));
    let location =
        fields.find(|(name, _)| name.eq_ignore_ascii_case("location")).map(|(_, value)| value.trim());
    let whole_url = location.and_then(|location| gateway.url.join(location).ok());
    match (&gateway.location, location) {
        (Some(pattern), _) if whole_url.is_some_and(|url| pattern.is_match(url.as_str())) => Ok(()),
        (Some(pattern), None) => {
            Err(format!("there is no Location header, expected one that matches {pattern}"))
        }
        (Some(pattern), Some(location)) if !pattern.is_match(location) => {
            Err(format!("the Location {location} does not match {pattern}"))
        }
        _ => Ok(()),
    }
}
