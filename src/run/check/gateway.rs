//! A `gateway` check: a request from a short-lived pod, pinned to a Gateway's address.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use super::context::CheckContext;
use crate::model::check::Gateway;
use crate::model::error::{ApiError, Cause};
use crate::model::format::duration;
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::ApiResource;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::DeleteParams;
use crate::model::step::DeclaredCheck;
use crate::plan::check::{diagnosis, gateway, target};
use crate::run::backoff::Backoff;
use crate::run::cluster::client::Client;

const IMAGE: &str = "curlimages/curl:8.16.0";
const IMAGE_VARIABLE: &str = "YCONVERGE_PROBE_IMAGE";
const UNFINISHED: &str = "the probe pod did not finish";

pub fn run(shared: CheckContext, declared: &DeclaredCheck, gateway: &Gateway) -> Result<()> {
    let client = shared.client()?;
    let namespace = target::namespace(declared, client.namespace());
    let mut backoff = Backoff::new(declared.check.timeout, client.cancel());
    let mut last = String::new();
    // A timeout of zero means one try.
    let least =
        if declared.check.timeout.is_zero() { shared.ctx.run.options.timeout } else { Duration::ZERO };
    loop {
        let attempt = address(&client, gateway).and_then(|address| {
            request(shared, &client, namespace, gateway, &address, backoff.remaining().max(least))
        });
        last = match attempt
            .and_then(|response| gateway::verify_response(gateway, &response).map_err(not_yet))
        {
            Ok(()) => return Ok(()),
            // A probe that the deadline cut short says less than the one before it.
            Err(error) if error.text.starts_with(UNFINISHED) && !last.is_empty() => last,
            Err(error) if error.is_transient() => error.text,
            Err(error) => bail!(error),
        };
        shared.ctx.progress(format!("{}: {last}", gateway.url));
        if !backoff.again()? || backoff.remaining().is_zero() {
            bail!(
                "timed out after {} requesting {}: {last}",
                duration::show(declared.check.timeout),
                gateway.url
            );
        }
    }
}

fn not_yet(reason: String) -> ApiError {
    ApiError::new(Cause::Unavailable, reason)
}

fn address(client: &Client, gateway: &Gateway) -> Result<String, ApiError> {
    if let Some(address) = &gateway.address {
        return Ok(address.clone());
    }
    let gateways = match client.kubectl.get("gateways.gateway.networking.k8s.io", "", &[]) {
        Err(error) if error.cause == Cause::UnknownKind => Vec::new(),
        found => found?,
    };
    gateway::first_address(&gateways, gateway.class.as_deref()).map_err(not_yet)
}

/// The response headers that curl printed.
fn request(
    shared: CheckContext,
    client: &Client,
    namespace: &str,
    gateway: &Gateway,
    address: &str,
    limit: Duration,
) -> Result<String, ApiError> {
    let image = std::env::var(IMAGE_VARIABLE).ok().filter(|image| !image.is_empty()).unwrap_or(IMAGE.into());
    // The name is ours, so that the pod can be removed even if its creation gets no answer.
    let name = format!(
        "yconverge-probe-{:x}-{:x}",
        std::process::id(),
        jiff::Timestamp::now().as_nanosecond() as u64
    );
    let id = ObjectId::new("", "Pod", namespace, &name);
    let pods = ApiResource::namespaced("v1", "pods");
    let keeper = client.for_housekeeping();
    let created = keeper.create((&id, &pods), &gateway::pod(&name, &image, gateway, address, limit));
    if let Err(error) = &created
        && !error.is_transient()
    {
        return Err(error.clone());
    }
    let response = created.and_then(|_| await_response(client, &id, limit));
    let removal = Backoff::new(Duration::from_secs(3), keeper.cancel())
        .retry(|| keeper.delete((&id, &pods), &DeleteParams::default()));
    if let Err(error) = removal
        && error.cause != Cause::NotFound
    {
        shared.ctx.run.events.warn(format!("cannot remove the probe {id}: {error}"));
    }
    response
}

fn await_response(client: &Client, id: &ObjectId, limit: Duration) -> Result<String, ApiError> {
    let mut backoff = Backoff::polling(limit, client.cancel());
    loop {
        let pod: Value =
            client.kubectl.get(&format!("pods/{}", id.name), &id.namespace, &[])?.pop().unwrap_or_default();
        let message = pod.text("/status/containerStatuses/0/state/terminated/message").trim();
        let output = || match message {
            "" => client.kubectl.logs(&id.namespace, &id.name, gateway::CONTAINER, &[]).map_err(|error| {
                match error.cause {
                    Cause::Forbidden => error,
                    _ => not_yet(format!("cannot read the probe's log: {error}")),
                }
            }),
            message => Ok(message.to_owned()),
        };
        match pod.text("/status/phase") {
            "Succeeded" => return output(),
            "Failed" => return Err(not_yet(format!("the request failed: {}", output()?.trim()))),
            _ if backoff.again().map_err(ApiError::other)? => {}
            _ => {
                let state = diagnosis::worst_pod(std::slice::from_ref(&pod))
                    .map(|worst| worst.state)
                    .unwrap_or_default();
                return Err(not_yet(format!("{UNFINISHED}: {state}")));
            }
        }
    }
}
