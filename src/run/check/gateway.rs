//! A `gateway` check: a request from a short-lived pod, pinned to a Gateway's address.

use std::time::Duration;

use anyhow::{Result, bail};

use super::context::CheckContext;
use crate::model::check::{Check, Gateway};
use crate::model::error::{ApiError, ApiResult, Cause};
use crate::model::format::duration;
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::step::Declared;
use crate::plan::check::status::Readiness;
use crate::plan::check::{gateway, pods, target};
use crate::run::backoff::Backoff;
use crate::run::cluster::client::Client;
use crate::run::cluster::{watch, write_client};
use crate::tool::kubectl::LogRange;

const GATEWAYS: &str = "gateways.gateway.networking.k8s.io";
const IMAGE: &str = "curlimages/curl:8.16.0";
const IMAGE_VARIABLE: &str = "YCONVERGE_PROBE_IMAGE";
const UNFINISHED: &str = "the probe pod did not finish";

pub fn run(shared: &CheckContext, declared: &Declared<Check>, gateway: &Gateway) -> Result<()> {
    let client = shared.client()?;
    let namespace = target::namespace(declared, client.namespace());
    let mut backoff = Backoff::new(declared.item.timeout, &client.cancel);
    let mut last = String::new();
    // A timeout of zero means one try.
    let min_limit =
        if declared.item.timeout.is_zero() { shared.ctx.run.options.timeout } else { Duration::ZERO };
    loop {
        let attempt = address(shared, &client, gateway).and_then(|address| {
            request(shared, &client, namespace, gateway, &address, backoff.remaining().max(min_limit))
        });
        last = match attempt
            .and_then(|response| gateway::verify_response(gateway, &response).map_err(pending_error))
        {
            Ok(()) => return Ok(()),
            // A probe that the deadline cut short says less than the one before it.
            Err(error) if error.text.starts_with(UNFINISHED) && !last.is_empty() => last,
            Err(error) if error.is_transient() => error.text,
            Err(error) => bail!(error),
        };
        shared.ctx.progress(format!("{}: {last}", gateway.url));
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

fn address(shared: &CheckContext, client: &Client, gateway: &Gateway) -> ApiResult<String> {
    if let Some(address) = &gateway.address {
        return Ok(address.clone());
    }
    let resource = shared.ctx.run.discovery.find_type(client, GATEWAYS);
    let gateways = match resource.and_then(|resource| client.list(&resource, "", &[])) {
        Err(error) if error.cause == Cause::UnknownKind => Vec::new(),
        found => found?,
    };
    gateway::first_address(&gateways, gateway.class.as_deref()).map_err(pending_error)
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
    let created = write_client::create_probe_pod(
        &housekeeping,
        &id,
        &gateway::pod(&name, &image, gateway, address, limit),
    );
    if let Err(error) = &created
        && !error.is_transient()
    {
        return Err(error.clone());
    }
    let response = created.and_then(|_| await_response(client, &id, limit));
    if let Err(error) = write_client::delete_probe_pod(&housekeeping, &id) {
        shared.ctx.warn(format!("cannot remove the probe {id}: {error}"));
    }
    response
}

fn await_response(client: &Client, id: &ObjectId, limit: Duration) -> ApiResult<String> {
    let has_ended = |_, live: &Live| match live {
        Live::Unknown(error) => error.clone().into(),
        _ if live.value().is_some_and(|pod| ["Succeeded", "Failed"].contains(&pod.phase())) => {
            Readiness::Ready(String::new())
        }
        _ => Readiness::Waiting(String::new()),
    };
    let states = watch::until_ready(client, &[(id, &kinds::resource(kinds::POD))], limit, has_ended)
        .map_err(ApiError::other)?;
    let pod = match &states[0].1 {
        Live::Unknown(error) => return Err(error.clone()),
        live => live.value().unwrap_or_default(),
    };
    let output = || match pod.text("/status/containerStatuses/0/state/terminated/message").trim() {
        "" => client.logs(id, gateway::CONTAINER, LogRange::Whole).map_err(|error| match error.cause {
            Cause::Forbidden => error,
            _ => pending_error(format!("cannot read the probe's log: {error}")),
        }),
        message => Ok(message.to_owned()),
    };
    match pod.phase() {
        "Succeeded" => output(),
        "Failed" => Err(pending_error(format!("the request failed: {}", output()?.trim()))),
        _ => {
            let troubles = pods::diagnose(std::slice::from_ref(&pod));
            let state = troubles.first().map_or("", |worst| &worst.state);
            Err(pending_error(format!("{UNFINISHED}: {state}")))
        }
    }
}
