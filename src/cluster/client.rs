//! Reads from the API server, through the proxy. A `Client` cannot write.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822;
use serde_json::Value;
use ureq::http::Response;

use super::backoff::Backoff;
use super::connection::{ClusterInfo, Connection};
use crate::error::Detail;
use crate::error::{ApiError, ApiResult, Cause};
use crate::events::Events;
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::known_kinds::KnownKinds;
use crate::k8s::live;
use crate::k8s::object::ObjectId;
use crate::k8s::object::split_api_version;
use crate::k8s::resource::{self, ServedResource};
use crate::k8s::resource::{Address, ApiResource};
use crate::kubectl::api::{self, Query, Reply, no_answer};
use crate::kubectl::context::Login;
use crate::kubectl::proxy::Instance;
use crate::kubectl::{Call, LOG_LINES, LogRange};
use crate::render::summary::{Desired, ObjectSummary, RenderSummary};
use crate::run_options::RunOptions;
use crate::sys::cancel::{Cancel, Stopwatch};
use crate::sys::http::{self, Request};
use crate::text::duration;

/// As in kubectl.
const MAX_REDIRECTS: usize = 10;
const PAGE_SIZE: usize = 500;
/// Until the first reply has come, the proxy opens a connection for each request.
const MAX_EARLY_REQUESTS: usize = 8;
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(5);
/// An API is down once it has failed for this long.
const API_GRACE: Duration = Duration::from_secs(2);
/// A watch that the network has dropped without a word is noticed after this long.
const WATCH_TIME: Duration = Duration::from_secs(10);

const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone)]
pub struct Client<'a> {
    pub connection: &'a Connection,
    pub info: &'a ClusterInfo,
    pub options: &'a RunOptions,
    pub events: &'a Events<'a>,
    pub kinds: &'a KnownKinds,
    pub cancel: Cancel,
    /// How long a wait may take.
    pub timeout: Duration,
    max_silence: Duration,
    /// The bound of a loop of retries.
    retry_time: Duration,
    retries_reads: bool,
    awaits_apis: bool,
    skips_queue: bool,
}

impl<'a> Client<'a> {
    pub fn new(
        connection: &'a Connection,
        info: &'a ClusterInfo,
        options: &'a RunOptions,
        events: &'a Events<'a>,
        kinds: &'a KnownKinds,
        cancel: &Cancel,
    ) -> Self {
        let max_silence = connection.kubectl.timeout() + info.login_time;
        Self {
            connection,
            info,
            options,
            events,
            kinds,
            cancel: cancel.clone(),
            max_silence,
            timeout: options.timeout(),
            retry_time: options.timeout(),
            retries_reads: true,
            awaits_apis: true,
            skips_queue: false,
        }
    }

    /// The same client, for work that stops on another flag.
    pub fn stopped_by(&self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..*self }
    }

    /// A client that reads only once, for a caller that polls by itself or whose answer is not worth a wait.
    pub fn without_retries(&self) -> Self {
        Self { retries_reads: false, ..self.clone() }
    }

    /// A client that soon gives up on an API that is down, for a step that may be about to repair it.
    pub fn without_awaiting_apis(&self) -> Self {
        Self { awaits_apis: false, ..self.clone() }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, retry_time: timeout, ..self.clone() }
    }

    pub fn with_timeouts(&self, max_silence: Duration, retry_time: Duration) -> Self {
        Self { max_silence, retry_time, ..self.clone() }
    }

    /// A client for short calls that must not queue behind others and must outlive a cancellation.
    pub fn for_housekeeping(&self) -> Self {
        Self {
            cancel: Cancel::default(),
            max_silence: HOUSEKEEPING_TIMEOUT,
            retry_time: Duration::from_secs(2),
            skips_queue: true,
            ..*self
        }
    }

    /// The namespace of objects and checks that name none.
    pub fn namespace(&self) -> &'a str {
        &self.info.context.namespace
    }

    /// The objects of these renders by their ids in the cluster, going by what discovery has found so far.
    pub fn desired<'s>(&self, summaries: impl IntoIterator<Item = &'s Arc<RenderSummary>>) -> Desired<'s> {
        let is_namespaced =
            |object: &ObjectSummary| self.kinds.is_namespaced(&object.api_version, &object.id.kind);
        summaries.into_iter().flat_map(|summary| summary.resolve(self.namespace(), is_namespaced)).collect()
    }

    /// The time by the API server's clock, to within a second.
    pub fn server_time(&self) -> Timestamp {
        let known = *self.connection.server_time.lock();
        known.and_then(|(date, seen)| date.checked_add(seen.elapsed()).ok()).unwrap_or_else(Timestamp::now)
    }

    /// The pauses for a loop of retries. All the loops of a run share one `--timeout` for a cluster that does not
    /// answer.
    pub fn backoff(&self) -> Backoff<'_> {
        Backoff::new(self.patience().map_or(self.retry_time, |left| left.min(self.retry_time)), &self.cancel)
    }

    /// Whether the cluster has not answered for the whole of `--timeout`.
    pub fn has_lost_cluster(&self) -> bool {
        self.patience() == Some(Duration::ZERO)
    }

    fn patience(&self) -> Option<Duration> {
        self.connection
            .silent_since
            .lock()
            .map(|since| self.options.timeout().saturating_sub(since.elapsed()))
    }

    /// A document that every server has, such as `/version`.
    pub fn get_document(&self, request: &Request) -> ApiResult<Value> {
        self.retry_read("", || self.ask(request, None).map_err(not_the_servers_answer))?.json()
    }

    /// The versions of all API groups, each group's preferred one first.
    pub fn api_versions(&self) -> ApiResult<Vec<String>> {
        let groups = self.get_document(&Request::get("/apis".into()))?;
        if groups.kind() != "APIGroupList" {
            return Err(ApiError::other("the reply is not the API server's list of groups"));
        }
        Ok(groups.list("/groups").iter().flat_map(kinds::api_versions).chain(["v1".into()]).collect())
    }

    /// The resources of an API version. It has none only if the server's own lists say so: a 404 could be a gateway's.
    pub fn resources(&self, api_version: &str) -> ApiResult<Vec<ServedResource>> {
        let is_listed =
            || ApiResult::Ok(self.without_retries().api_versions()?.iter().any(|it| it == api_version));
        self.retry_read(split_api_version(api_version).0, || {
            match self
                .ask(&Request::get(resource::api_path(api_version)), None)
                .and_then(|reply| reply.json())
            {
                Ok(list) if list.kind() == "APIResourceList" => {
                    Ok(kinds::listed_resources(api_version, &list))
                }
                Ok(_) => Err(ApiError::other("the reply is not the API server's list of resources")),
                Err(error) if is_404(&error) && !is_listed()? => Ok(Vec::new()),
                Err(error) => Err(not_the_servers_answer(error)),
            }
        })
    }

    /// Reads an object, and gives `None` only if the API server says that it does not exist.
    pub fn get_text(&self, (id, resource): Address) -> ApiResult<Option<String>> {
        match self.read(resource, &Request::get(resource.path(id)), Some(&id.name)) {
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            reply => Ok(Some(reply?.body)),
        }
    }

    pub fn get(&self, address: Address) -> ApiResult<Option<Value>> {
        self.get_text(address)?.map(|body| serde_json::from_str(&body).map_err(api::not_json)).transpose()
    }

    /// Whether the server says that the namespace does not exist. A user may have no right to ask.
    pub fn lacks_namespace(&self, name: &str) -> bool {
        let namespaces = kinds::resource(kinds::NAMESPACE);
        matches!(self.without_retries().get_text((&namespaces.id("", name), &namespaces)), Ok(None))
    }

    /// One page of at most `limit` objects. An empty `namespace` means all of them.
    pub fn list_page(
        &self,
        resource: &ApiResource,
        namespace: &str,
        query: &Query,
        limit: usize,
    ) -> ApiResult<Reply> {
        self.read(resource, &api::page(resource, namespace, query, limit), None)
    }

    /// Reads every page of a list. `query` has the selectors.
    pub fn list(&self, resource: &ApiResource, namespace: &str, query: &Query) -> ApiResult<Vec<Value>> {
        self.all_pages(resource, |token| {
            api::page(resource, namespace, &[query, &[token]].concat(), PAGE_SIZE)
        })
    }

    /// As `list`, with nothing but the metadata of each object.
    pub fn list_metadata(&self, resource: &ApiResource, namespace: &str) -> ApiResult<Vec<Value>> {
        self.all_pages(resource, |token| Request {
            accept: ONLY_METADATA,
            ..api::page(resource, namespace, &[token], PAGE_SIZE)
        })
    }

    /// The objects of all namespaces if the user may list those, else those of `namespace`, else none.
    pub fn list_visible(
        &self,
        resource: &ApiResource,
        namespace: &str,
        query: &Query,
    ) -> ApiResult<Vec<Value>> {
        for scope in ["", namespace] {
            match self.list(resource, scope, query) {
                Err(error) if error.cause == Cause::Forbidden => {}
                listed => return listed,
            }
        }
        Ok(Vec::new())
    }

    /// A retry starts from the first page, as the token for a later one may have expired.
    fn all_pages(
        &self,
        resource: &ApiResource,
        request: impl Fn((&str, &str)) -> Request,
    ) -> ApiResult<Vec<Value>> {
        self.retry_read(resource.group(), || self.without_retries().read_pages(resource, &request))
    }

    fn read_pages(
        &self,
        resource: &ApiResource,
        request: impl Fn((&str, &str)) -> Request,
    ) -> ApiResult<Vec<Value>> {
        let (mut objects, mut token) = (Vec::new(), String::new());
        loop {
            let mut page = self.read(resource, &request(("continue", &token)), None)?.json()?;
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
        query: &Query,
        mut on_event: impl FnMut(&str),
    ) -> ApiResult<()> {
        let seconds = WATCH_TIME.as_secs().to_string();
        let watch = [("watch", "true"), ("allowWatchBookmarks", "true"), ("timeoutSeconds", &seconds)];
        let request = api::collection(resource, namespace, &[query, &watch].concat());
        let (response, _proxy) = self
            .with_timeouts(WATCH_TIME + HOUSEKEEPING_TIMEOUT, self.retry_time)
            .open(&request, None, &|| Ok(()))?;
        for line in BufReader::new(response.into_body().into_reader()).lines() {
            on_event(&line.map_err(no_answer)?);
        }
        Ok(())
    }

    /// Sends a read. Its error is `NotFound` only if the API server names the object, and `UnknownKind` only if its
    /// lists lack the kind.
    fn read(&self, resource: &ApiResource, request: &Request, name: Option<&str>) -> ApiResult<Reply> {
        self.retry_read(resource.group(), || match self.ask(request, name) {
            Err(error) if is_404(&error) && (error.cause == Cause::UnknownKind || name.is_none()) => {
                let served = self.without_retries().resources(&resource.api_version)?;
                let is_served = served.iter().any(|it| it.resource.plural == resource.plural);
                Err(if is_served {
                    not_the_servers_answer(error)
                } else {
                    ApiError { cause: Cause::UnknownKind, ..error }
                })
            }
            reply => reply,
        })
    }

    /// A refusal counts only if it comes twice, since a caller may take it for something that the user may not see.
    fn ask(&self, request: &Request, name: Option<&str>) -> ApiResult<Reply> {
        let send = || self.request_if(request, name, &|| Ok(()));
        match send() {
            Err(error)
                if matches!(error.cause, Cause::Forbidden | Cause::Unavailable | Cause::Other)
                    && !matches!(error.detail, Some(Detail::TooManyRequests | Detail::LoginFailed)) =>
            {
                send()
            }
            reply => reply,
        }
    }

    /// Repeats a read for as long as its error is transient.
    fn retry_read<T>(&self, group: &str, read: impl FnMut() -> ApiResult<T>) -> ApiResult<T> {
        let began = Instant::now();
        self.backoff().retry_if(|error| self.is_worth_a_retry(group, error, began), read)
    }

    pub(super) fn is_worth_a_retry(&self, group: &str, error: &ApiError, began: Instant) -> bool {
        let may_pass = self.awaits_apis || !live::is_down(group, error) || began.elapsed() < API_GRACE;
        self.retries_reads && error.is_transient() && may_pass
    }

    /// Sends a request. `name` is that of the object that the request is about. `allow` is asked just before each try
    /// is sent.
    pub(super) fn request_if(
        &self,
        request: &Request,
        name: Option<&str>,
        allow: &dyn Fn() -> ApiResult<()>,
    ) -> ApiResult<Reply> {
        let exchange = || {
            let (response, _proxy) = self.open(request, name, allow)?;
            Reply::read(response)
        };
        let began = Instant::now();
        let reply =
            if self.skips_queue { exchange() } else { self.connection.requests.with_permit(exchange) };
        let mut silent_since = self.connection.silent_since.lock();
        let is_silent = reply
            .as_ref()
            .is_err_and(|error| error.cause == Cause::Connection || error.has(&Detail::NoStatus))
            && !self.cancel.is_raised();
        *silent_since = is_silent.then(|| silent_since.unwrap_or(began));
        reply
    }

    /// A successful response, whose body has yet to be read.
    fn open(
        &self,
        request: &Request,
        name: Option<&str>,
        allow: &dyn Fn() -> ApiResult<()>,
    ) -> ApiResult<(Response<ureq::Body>, Arc<Instance>)> {
        let (proxy, deadline) = (&self.connection.proxy, Instant::now() + self.retry_time);
        let mut may_log_in_again = true;
        let (mut url, mut redirects) = (self.info.context.url(&request.path).map_err(ApiError::other)?, 0);
        loop {
            let (response, instance) = self.beside_first_contact(|| {
                let (stream, instance) =
                    proxy.connect(&self.info.context.selection(), &self.cancel).map_err(ApiError::other)?;
                allow()?;
                let sent = http::send(stream, request, &url, self.max_silence, &self.cancel);
                Ok((sent.map_err(no_answer)?, instance))
            })?;
            let code = response.status().as_u16();
            tracing::debug!("{} {} {code}", request.method, request.path);
            let header = |name| response.headers().get(name).and_then(|header| header.to_str().ok());
            if response.status().is_success() {
                if let Some(date) =
                    header("Date").and_then(|date| rfc2822::DateTimeParser::new().parse_timestamp(date).ok())
                {
                    *self.connection.server_time.lock() = Some((date, Stopwatch::start()));
                }
                return Ok((response, instance));
            }
            if let (301..=303 | 307 | 308, Some(location), ..MAX_REDIRECTS) =
                (code, header("Location"), redirects)
            {
                (url, redirects) = (api::redirect(&url, &request.method, code, location)?, redirects + 1);
                continue;
            }
            let retry_after = header("Retry-After").and_then(|seconds| seconds.parse().ok());
            let error = api::parse_error(code, &Reply::read(response)?.body, name);
            match retry_after.map(|seconds: u32| Duration::from_secs(seconds.max(1).into())) {
                // Credentials that worked have expired.
                _ if error.cause == Cause::Unauthorized
                    && self.info.version().is_some()
                    && std::mem::take(&mut may_log_in_again) =>
                {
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

    /// Lets a few requests go out during the first contact, and holds every reply until that has succeeded. Its failure
    /// cancels them.
    fn beside_first_contact<T>(&self, send: impl FnOnce() -> ApiResult<T>) -> ApiResult<T> {
        let ClusterInfo { version, early_requests, has_early_reply, .. } = self.info;
        if version.get().is_some() {
            return send();
        }
        let await_contact = || {
            version.wait();
            self.cancel.check().map_err(ApiError::other)
        };
        if early_requests.fetch_add(1, Ordering::SeqCst) >= MAX_EARLY_REQUESTS {
            return await_contact().and_then(|()| send());
        }
        let reply = send();
        has_early_reply.fetch_or(reply.is_ok(), Ordering::SeqCst);
        await_contact().and(reply)
    }

    pub fn logs(&self, pod: &ObjectId, container: &str, range: LogRange) -> ApiResult<String> {
        self.call_kubectl(|call| self.connection.kubectl.logs(pod, container, range, call))
    }

    /// Passes on the last lines of a container's log and all that follow, until the container ends.
    pub fn follow_log(
        &self,
        pod: &ObjectId,
        container: &str,
        mut on_line: impl FnMut(&str),
    ) -> ApiResult<()> {
        let path = kinds::resource(kinds::POD).path(pod);
        let request =
            Request::get(format!("{path}/log?container={container}&follow=true&tailLines={LOG_LINES}"));
        let (response, _proxy) =
            self.with_timeouts(duration::MAX, self.retry_time).open(&request, None, &|| Ok(()))?;
        for line in BufReader::new(response.into_body().into_reader()).split(b'\n') {
            on_line(&String::from_utf8_lossy(&line.map_err(no_answer)?));
        }
        Ok(())
    }

    /// The live lines stay out of the way of a login that asks or prints.
    pub(super) fn call_kubectl<T>(&self, work: impl FnOnce(&Call) -> T) -> T {
        let ClusterInfo { context, login_time, .. } = self.info;
        let paused = std::cell::OnceCell::new();
        if context.login == Login::Interactive {
            paused.get_or_init(|| self.events.pause_progress());
        }
        let on_login_output = &|line: &str| {
            paused.get_or_init(|| self.events.pause_progress());
            self.events.note_on_connection(line);
        };
        work(&Call {
            context,
            login_time: *login_time,
            cancel: &self.cancel,
            allow: &|| Ok(()),
            on_login_output,
        })
    }
}

fn is_404(error: &ApiError) -> bool {
    matches!(error.cause, Cause::UnknownKind | Cause::NotFound)
}

/// A 404 for a path that the server has comes from something on the way, or from a server that is still starting.
fn not_the_servers_answer(error: ApiError) -> ApiError {
    if is_404(&error) { ApiError { cause: Cause::Unavailable, ..error } } else { error }
}
