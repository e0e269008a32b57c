//! The `gateway` check: a pod in the cluster sends the request, and its response is compared.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::context::CheckContext;
use super::definition::{Check, Gateway};
use super::monitor::{PodMonitor, PodPolicy};
use super::{diagnosis, target};
use crate::cluster::backoff::Backoff;
use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::cluster::write_client;
use crate::error::Detail;
use crate::error::{ApiError, ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::ObjectId;
use crate::k8s::status::Readiness;
use crate::kubectl::LogRange;
use crate::steps::step::Declared;
use crate::text::duration;

const GATEWAYS: &str = "gateways.gateway.networking.k8s.io";
const IMAGE: &str = "curlimages/curl:8.16.0";
const IMAGE_VARIABLE: &str = "YCONVERGE_PROBE_IMAGE";
/// An exit code of curl.
const UNTRUSTED_CERTIFICATE: i64 = 60;

pub fn run(shared: &CheckContext, declared: &Declared<Check>, gateway: &Gateway) -> Result<()> {
    let client = shared.client()?;
    let namespace = target::namespace(declared, client.namespace());
    let mut backoff = Backoff::new(declared.item.timeout, &client.cancel);
    let mut last = String::new();
    // A timeout of zero means one try.
    let min_limit = if declared.item.timeout.is_zero() { shared.step.timeout } else { Duration::ZERO };
    loop {
        let attempt = address(&client, gateway).and_then(|address| {
            request(shared, &client, namespace, gateway, &address, backoff.remaining().max(min_limit))
        });
        last = match attempt.and_then(|response| verify_response(gateway, &response).map_err(pending_error)) {
            Ok(()) => return Ok(()),
            // A probe that the deadline cut short says less than the one before it.
            Err(error) if error.has(&Detail::ProbeUnfinished) && !last.is_empty() => last,
            Err(error) if error.is_transient() => error.text,
            Err(error) => bail!(error),
        };
        shared.progress(format!("{}: {last}", gateway.url));
        if !backoff.sleep_before_retry()? || backoff.remaining().is_zero() {
            bail!(
                "timed out after {} requesting {}: {last}",
                duration::show(declared.item.timeout),
                gateway.url
            );
        }
    }
}

fn pending_error(reason: String) -> ApiError {
    ApiError::new(Cause::Unavailable, reason)
}

fn address(client: &Client, gateway: &Gateway) -> ApiResult<String> {
    if let Some(address) = &gateway.address {
        return Ok(address.clone());
    }
    let resource = discovery::find_type(client, GATEWAYS);
    let gateways = match resource.and_then(|resource| client.list(&resource, "", &[])) {
        Err(error) if error.cause == Cause::UnknownKind => Vec::new(),
        found => found?,
    };
    first_address(&gateways, gateway.class.as_deref()).map_err(pending_error)
}

/// The response headers that curl printed.
fn request(
    shared: &CheckContext,
    client: &Client,
    namespace: &str,
    gateway: &Gateway,
    address: &str,
    limit: Duration,
) -> ApiResult<String> {
    let image = std::env::var(IMAGE_VARIABLE).ok().filter(|image| !image.is_empty()).unwrap_or(IMAGE.into());
    // The name is ours, so that the pod can be removed even if its creation gets no answer.
    let name = format!(
        "yconverge-probe-{:x}-{:x}",
        std::process::id(),
        jiff::Timestamp::now().as_nanosecond() as u64
    );
    let id = ObjectId::new("", "Pod", namespace, &name);
    let housekeeping = client.for_housekeeping();
    let created =
        write_client::create_probe_pod(&housekeeping, &id, &pod(&name, &image, gateway, address, limit));
    if let Err(error) = &created
        && !error.is_transient()
    {
        return Err(error.clone());
    }
    let response = created.and_then(|_| await_response(shared, client, &id, limit));
    if let Err(error) = write_client::delete_probe_pod(&housekeeping, &id) {
        shared.cluster.events.warn(format!("cannot remove the probe {id}: {error}"));
    }
    response
}

fn await_response(
    shared: &CheckContext,
    client: &Client,
    id: &ObjectId,
    limit: Duration,
) -> ApiResult<String> {
    let has_ended = |_, live: &Live| match live {
        Live::Unknown(error) => error.clone().into(),
        _ if live.value().and_then(|pod| has_succeeded(&pod)).is_some() => Readiness::Ready(String::new()),
        _ => Readiness::Waiting("it has not ended".into()),
    };
    let on_progress = |_, _, state: &str| shared.progress(format!("the probe pod: {state}"));
    let mut monitor = PodMonitor::new(client, PodPolicy::WhileWaiting);
    let states = monitor.until_ready(&[(id, &kinds::resource(kinds::POD))], limit, has_ended, on_progress);
    let (readiness, live) = &states.map_err(ApiError::other)?[0];
    let pod = match live {
        Live::Unknown(error) => return Err(error.clone()),
        live => live.value().unwrap_or_default(),
    };
    let output = || match pod.text("/status/containerStatuses/0/state/terminated/message").trim() {
        "" => client.logs(id, CONTAINER, LogRange::Whole).map_err(|error| match error.cause {
            Cause::Forbidden => error,
            _ => pending_error(format!("cannot read the probe's log: {error}")),
        }),
        message => Ok(message.to_owned()),
    };
    match (has_succeeded(&pod), readiness) {
        (Some(true), _) => output(),
        (Some(false), _)
            if pod.number("/status/containerStatuses/0/state/terminated/exitCode")
                == UNTRUSTED_CERTIFICATE =>
        {
            let advice = "for a development cluster, set `insecureSkipTLSVerify: true`";
            Err(pending_error(format!("the certificate is not trusted; {advice}\n{}", output()?.trim())))
        }
        (Some(false), _) => Err(pending_error(format!("the request failed: {}", output()?.trim()))),
        (None, Readiness::Failed(reason)) => {
            Err(ApiError::other(format!("the probe cannot start: {reason}")))
        }
        (None, _) => {
            let error = pending_error(monitor.explain(id, live, "the probe pod did not finish".into()));
            Err(ApiError { detail: Some(Detail::ProbeUnfinished), ..error })
        }
    }
}

/// Whether curl has succeeded, or `None` until it has ended. The pod's phase follows only some seconds later.
fn has_succeeded(pod: &Value) -> Option<bool> {
    let curl = diagnosis::containers(pod).find(|container| container.status.name == CONTAINER);
    match pod.phase() {
        "Succeeded" => Some(true),
        "Failed" => Some(false),
        _ => Some(curl?.status.state.terminated?.exit_code == 0),
    }
}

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
        if gateway.skips_tls_verify { "--insecure" } else { "--no-insecure" },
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

/// Compares a response with what the check expects. `headers` is what curl dumped, perhaps with interim responses
/// first.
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
