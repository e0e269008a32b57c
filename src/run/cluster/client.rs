//! Requests to the API server, through the proxy, and the calls of kubectl that reach the cluster.

use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822;
use serde_json::Value;
use ureq::http::{Method, Response};

use super::connection::{ClusterInfo, Connection};
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::json::{self, Json};
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::{DeleteParams, WriteParams};
use crate::model::k8s::resource::{Address, ApiResource};
use crate::model::options::Options;
use crate::run::backoff::Backoff;
use crate::run::events::Events;
use crate::tool::cancel::Cancel;
use crate::tool::clock::Moment;
use crate::tool::http::{self, Request};
use crate::tool::kubectl::context::Login;
use crate::tool::kubectl::proxy::Instance;
use crate::tool::kubectl::{Call, LogRange, SendOptions, status};
use crate::tool::process::Finished;

const PAGE_SIZE: usize = 500;
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(5);
/// A watch that the network has dropped without a word is noticed after this long.
const WATCH_TIME: Duration = Duration::from_secs(10);

const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Is asked before each write and delete.
pub trait WriteGuard: Sync {
    fn allow_write(&self, client: &Client) -> Result<(), ApiError>;
}

#[derive(Clone)]
pub struct Client<'a> {
    pub connection: &'a Connection,
    pub info: &'a ClusterInfo,
    pub options: &'a Options,
    pub events: &'a Events<'a>,
    pub cancel: Cancel,
    max_silence: Duration,
    /// The bound of a loop of retries.
    retry_time: Duration,
    skips_queue: bool,
    write_guard: Option<&'a dyn WriteGuard>,
}

pub struct Reply {
    pub body: String,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn json(&self) -> Result<Value, ApiError> {
        serde_json::from_str(&self.body)
            .map_err(|_| ApiError::other("the reply is not the API server's JSON"))
    }
}

impl<'a> Client<'a> {
    pub fn new(
        connection: &'a Connection,
        info: &'a ClusterInfo,
        options: &'a Options,
        events: &'a Events<'a>,
        cancel: &Cancel,
    ) -> Self {
        let max_silence = connection.kubectl.timeout() + info.login_time;
        Self {
            connection,
            info,
            options,
            events,
            cancel: cancel.clone(),
            max_silence,
            retry_time: options.timeout,
            skips_queue: false,
            write_guard: None,
        }
    }

    pub fn guarded_by(self, guard: &'a dyn WriteGuard) -> Self {
        Self { write_guard: Some(guard), ..self }
    }

    /// The same client, for work that stops on another flag.
    pub fn stopped_by(&self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..*self }
    }

    pub fn with_timeouts(&self, max_silence: Duration, retry_time: Duration) -> Self {
        Self { max_silence, retry_time, ..self.clone() }
    }

    /// For short calls that must not queue behind others and must outlive a cancellation.
    pub fn for_housekeeping(&self) -> Self {
        Self {
            cancel: Cancel::default(),
            max_silence: HOUSEKEEPING_TIMEOUT,
            retry_time: Duration::from_secs(2),
            skips_queue: true,
            write_guard: None,
            ..*self
        }
    }

    /// The namespace of objects and checks that name none.
    pub fn namespace(&self) -> &'a str {
        &self.info.context.namespace
    }

    /// The time by the API server's clock, to within a second.
    pub fn server_time(&self) -> Timestamp {
        let known = *self.connection.server_time.lock();
        known.and_then(|(date, seen)| date.checked_add(seen.elapsed()).ok()).unwrap_or_else(Timestamp::now)
    }

    fn allow_write(&self) -> Result<(), ApiError> {
        self.write_guard.map_or(Ok(()), |guard| guard.allow_write(self))
    }

    pub fn backoff(&self) -> Backoff<'_> {
        Backoff::new(self.retry_time, &self.cancel)
    }

    pub fn get_path(&self, path: &str) -> Result<Value, ApiError> {
        self.request(&Request::get(path.into()), None)?.json()
    }

    /// `None` only if the API server says that the object does not exist.
    pub fn get_text(&self, (id, resource): Address) -> Result<Option<String>, ApiError> {
        match self.request(&Request::get(resource.path(id)), Some(&id.name)) {
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            reply => Ok(Some(reply?.body)),
        }
    }

    pub fn get(&self, address: Address) -> Result<Option<Value>, ApiError> {
        self.get_text(address)?.map(|body| Reply { body, warnings: Vec::new() }.json()).transpose()
    }

    /// Only if the server says so. A user may have no right to ask.
    pub fn lacks_namespace(&self, name: &str) -> bool {
        matches!(
            self.get_text((&ObjectId::new("", "Namespace", "", name), &kinds::resource(kinds::NAMESPACE))),
            Ok(None)
        )
    }

    /// One page of at most `limit` objects. An empty `namespace` means all of them.
    pub fn list_page(
        &self,
        resource: &ApiResource,
        namespace: &str,
        query: &[(&str, &str)],
        limit: usize,
    ) -> Result<Reply, ApiError> {
        self.request(&page_request(resource, namespace, query, limit), None)
    }

    /// Every page. `query` has the selectors.
    pub fn list(
        &self,
        resource: &ApiResource,
        namespace: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<Value>, ApiError> {
        self.all_pages(resource, |token| {
            page_request(resource, namespace, &[query, &[token]].concat(), PAGE_SIZE)
        })
    }

    /// As `list`, with nothing but the metadata of each object.
    pub fn list_metadata(&self, resource: &ApiResource, namespace: &str) -> Result<Vec<Value>, ApiError> {
        self.all_pages(resource, |token| Request {
            accept: ONLY_METADATA,
            ..page_request(resource, namespace, &[token], PAGE_SIZE)
        })
    }

    /// The objects of all namespaces if the user may list those, else those of `namespace`, else none.
    pub fn list_visible(
        &self,
        resource: &ApiResource,
        namespace: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<Value>, ApiError> {
        let mut lists = ["", namespace]
            .into_iter()
            .map(|scope| self.backoff().retry(|| self.list(resource, scope, query)));
        lists
            .find(|list| !list.as_ref().is_err_and(|error| error.cause == Cause::Forbidden))
            .unwrap_or(Ok(Vec::new()))
    }

    fn all_pages(
        &self,
        resource: &ApiResource,
        request: impl Fn((&str, &str)) -> Request,
    ) -> Result<Vec<Value>, ApiError> {
        let (mut objects, mut token) = (Vec::new(), String::new());
        loop {
            let mut page = self.request(&request(("continue", &token)), None)?.json()?;
            if !page.kind().ends_with("List") {
                return Err(ApiError::other("the reply is not a list"));
            }
            token = page.text("/metadata/continue").into();
            for item in page["items"].as_array_mut().into_iter().flatten() {
                // The items of a list have neither field.
                json::set(item, &["apiVersion"], resource.api_version.as_str().into());
                json::set(item, &["kind"], resource.kind.as_str().into());
                objects.push(item.take());
            }
            if token.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// Passes on the events of one watch, until the server ends it.
    pub fn watch(
        &self,
        resource: &ApiResource,
        namespace: &str,
        query: &[(&str, &str)],
        mut on_event: impl FnMut(&str),
    ) -> Result<(), ApiError> {
        let seconds = WATCH_TIME.as_secs().to_string();
        let watch = [("watch", "true"), ("allowWatchBookmarks", "true"), ("timeoutSeconds", &seconds)];
        let request =
            Request::get(with_query(resource.collection_path(namespace), &[query, &watch].concat()));
        let (response, _proxy) =
            self.with_timeouts(WATCH_TIME + HOUSEKEEPING_TIMEOUT, self.retry_time).open(&request, None)?;
        for line in BufReader::new(response.into_body().into_reader()).lines() {
            on_event(&line.map_err(no_answer)?);
        }
        Ok(())
    }

    pub fn create(
        &self,
        (id, resource): Address,
        object: &Value,
        params: &WriteParams,
    ) -> Result<Reply, ApiError> {
        let path = with_query(resource.collection_path(&id.namespace), &params.query());
        self.request(&Request::with_body(Method::POST, path, object), None)
    }

    /// Stores `object` as it is, if its resourceVersion still holds.
    pub fn update(
        &self,
        (id, resource): Address,
        object: &Value,
        params: &WriteParams,
    ) -> Result<Reply, ApiError> {
        let path = with_query(resource.path(id), &params.query());
        self.request(&Request::with_body(Method::PUT, path, object), Some(&id.name))
    }

    pub fn merge_patch(
        &self,
        (id, resource): Address,
        patch: &Value,
        params: &WriteParams,
    ) -> Result<Reply, ApiError> {
        let request =
            Request::with_body(Method::PATCH, with_query(resource.path(id), &params.query()), patch);
        self.request(&Request { content_type: "application/merge-patch+json", ..request }, Some(&id.name))
    }

    pub fn delete(&self, (id, resource): Address, params: &DeleteParams) -> Result<(), ApiError> {
        let request = Request::with_body(Method::DELETE, resource.path(id), &params.body());
        self.request(&request, Some(&id.name))?.json().map(drop)
    }

    /// `name` is that of the object that the request is about, if any.
    pub fn request(&self, request: &Request, name: Option<&str>) -> Result<Reply, ApiError> {
        let exchange = || {
            let (response, _proxy) = self.open(request, name)?;
            let warnings = response
                .headers()
                .get_all("Warning")
                .iter()
                .map(|header| status::warning(header.as_bytes()))
                .collect();
            Ok(Reply { warnings, body: read_body(response)? })
        };
        if self.skips_queue { exchange() } else { self.connection.requests.with_permit(exchange) }
    }

    /// A successful response, whose body has yet to be read.
    fn open(
        &self,
        request: &Request,
        name: Option<&str>,
    ) -> Result<(Response<ureq::Body>, Arc<Instance>), ApiError> {
        let (proxy, deadline) = (&self.connection.proxy, Instant::now() + self.retry_time);
        let mut may_log_in_again = self.info.version.is_some();
        loop {
            let (stream, instance) =
                proxy.connect(&self.info.context.selection(), &self.cancel).map_err(ApiError::other)?;
            if request.method != Method::GET {
                self.allow_write()?;
            }
            let response = http::send(stream, request, self.max_silence, &self.cancel).map_err(no_answer)?;
            let code = response.status().as_u16();
            tracing::debug!("{} {} {code}", request.method, request.path);
            let header = |name| response.headers().get(name).and_then(|header| header.to_str().ok());
            if response.status().is_success() {
                if let Some(date) =
                    header("Date").and_then(|date| rfc2822::DateTimeParser::new().parse_timestamp(date).ok())
                {
                    *self.connection.server_time.lock() = Some((date, Moment::now()));
                }
                return Ok((response, instance));
            }
            let retry_after = header("Retry-After").and_then(|seconds| seconds.parse().ok());
            let error = status::error(code, &read_body(response)?, name);
            match retry_after.map(|seconds: u32| Duration::from_secs(seconds.max(1).into())) {
                // Credentials that worked have expired.
                _ if error.cause == Cause::Unauthorized && std::mem::take(&mut may_log_in_again) => {
                    proxy.retire_instance(&instance)
                }
                Some(pause) if error.is_transient() => {
                    let remaining = deadline.saturating_duration_since(Instant::now());
                    self.events.note_retry(self.retry_time, &error.text);
                    if self.cancel.sleep(pause.min(remaining)).is_err() || pause > remaining {
                        return Err(error);
                    }
                }
                _ => return Err(error),
            }
        }
    }

    /// Writes objects with kubectl.
    pub fn send(&self, options: SendOptions, documents: &str) -> Result<Finished, ApiError> {
        self.allow_write()?;
        self.call_kubectl(|call| self.connection.kubectl.send(options, documents, call))
    }

    pub fn logs(&self, pod: &ObjectId, container: &str, range: LogRange) -> Result<String, ApiError> {
        self.call_kubectl(|call| self.connection.kubectl.logs(pod, container, range, call))
    }

    /// The live lines stay out of the way of a login that asks or prints.
    fn call_kubectl<T>(&self, work: impl FnOnce(&Call) -> T) -> T {
        let ClusterInfo { context, login_time, .. } = self.info;
        let paused = std::cell::OnceCell::new();
        if context.login == Login::Interactive {
            paused.get_or_init(|| self.events.pause_progress());
        }
        let on_login_output = &|line: &str| {
            paused.get_or_init(|| self.events.pause_progress());
            self.events.login_output(line);
        };
        work(&Call { context, login_time: *login_time, cancel: &self.cancel, on_login_output })
    }
}

fn page_request(resource: &ApiResource, namespace: &str, query: &[(&str, &str)], limit: usize) -> Request {
    Request::get(with_query(
        resource.collection_path(namespace),
        &[query, &[("limit", &limit.to_string())]].concat(),
    ))
}

/// Pairs with an empty value are left out.
fn with_query(path: String, pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
    match url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().as_str() {
        "" => path,
        query => format!("{path}?{query}"),
    }
}

fn read_body(response: Response<ureq::Body>) -> Result<String, ApiError> {
    let mut bytes = Vec::new();
    response.into_body().into_reader().read_to_end(&mut bytes).map_err(no_answer)?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
}

fn no_answer(error: impl fmt::Display) -> ApiError {
    ApiError::new(Cause::Connection, error.to_string().trim_start_matches("io: "))
}
