//! Every write and delete. They are dry runs, unless the client comes from the run's `Writer`.

use serde_json::Value;
use ureq::http::Method;

use super::client::Client;
use crate::error::{ApiResult, Cause};
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::params::{DeleteParams, WriteParams};
use crate::k8s::resource::Address;
use crate::kubectl::Call;
use crate::kubectl::EarlyKubectl;
use crate::kubectl::SendOptions;
use crate::kubectl::api::{self, Reply};
use crate::sys::http::Request;
use crate::sys::process::Finished;

/// A guard is asked before each write, and may refuse it.
pub trait WriteGuard: Sync {
    fn allow_write(&self, client: &Client) -> ApiResult<()>;
}

#[derive(Clone, Copy)]
pub struct WriteClient<'a> {
    pub client: &'a Client<'a>,
    is_dry_run: bool,
    guard: Option<&'a dyn WriteGuard>,
}

impl<'a> WriteClient<'a> {
    pub fn dry_run(client: &'a Client<'a>) -> Self {
        Self { client, is_dry_run: true, guard: None }
    }

    pub(super) fn real(client: &'a Client<'a>, guard: Option<&'a dyn WriteGuard>) -> Self {
        Self { client, is_dry_run: false, guard }
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// Writes objects with kubectl.
    pub fn kubectl(
        &self,
        options: SendOptions,
        documents: &str,
        started: Option<EarlyKubectl>,
    ) -> ApiResult<Finished> {
        let kubectl = &self.client.connection.kubectl;
        self.client.call_kubectl(|call| {
            kubectl.send(
                options,
                self.is_dry_run,
                documents,
                started,
                &Call { allow: &|| self.allow(), ..*call },
            )
        })
    }

    pub fn create(&self, (id, resource): Address, body: &Value, params: &WriteParams) -> ApiResult<Reply> {
        let path = resource.collection_path(&id.namespace);
        self.send(&api::write(Method::POST, path, body, &params.query(self.is_dry_run)), None)
    }

    /// Stores `body` as it is, if its resourceVersion is still the live one.
    pub fn update(&self, (id, resource): Address, body: &Value, params: &WriteParams) -> ApiResult<Reply> {
        let request = api::write(Method::PUT, resource.path(id), body, &params.query(self.is_dry_run));
        self.send(&request, Some(&id.name))
    }

    /// A JSON merge patch, under the plugin's own field manager.
    pub fn patch(&self, (id, resource): Address, body: &Value) -> ApiResult<Reply> {
        let query = WriteParams::OWN.query(self.is_dry_run);
        let request = api::write(Method::PATCH, resource.path(id), body, &query);
        self.send(&Request { content_type: "application/merge-patch+json", ..request }, Some(&id.name))
    }

    pub fn delete(&self, (id, resource): Address, params: &DeleteParams) -> ApiResult<()> {
        let request = Request::with_body(Method::DELETE, resource.path(id), &params.body(self.is_dry_run));
        self.send(&request, Some(&id.name))?.json().map(drop)
    }

    fn send(&self, request: &Request, name: Option<&str>) -> ApiResult<Reply> {
        self.client.request_if(request, name, &|| self.allow())
    }

    fn allow(&self) -> ApiResult<()> {
        self.guard.map_or(Ok(()), |guard| guard.allow_write(self.client))
    }
}

/// The pod of a `gateway` check is the one thing that a run without a `Writer` stores.
pub fn create_probe_pod(client: &Client, id: &ObjectId, pod: &Value) -> ApiResult<()> {
    WriteClient::real(client, None)
        .create((id, &kinds::resource(kinds::POD)), pod, &WriteParams::OWN)
        .map(drop)
}

pub fn delete_probe_pod(client: &Client, id: &ObjectId) -> ApiResult<()> {
    let address = (id, &kinds::resource(kinds::POD));
    match client.backoff().retry(|| WriteClient::real(client, None).delete(address, &DeleteParams::default()))
    {
        Err(error) if error.cause == Cause::NotFound => Ok(()),
        deleted => deleted,
    }
}
