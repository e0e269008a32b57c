//! What the parts of a write share, whether it is real or a dry run.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::Value;

use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::cluster::write_client::WriteClient;
use crate::context::StepContext;
use crate::error::{ApiError, ApiResult, Detail};
use crate::hooks::annotations::Phase;
use crate::k8s::json;
use crate::k8s::object::ObjectId;
use crate::k8s::params::WriteParams;
use crate::kubectl::api::Reply;
use crate::plan::change::ChangeOptions;
use crate::plan::mode::CREATE_MANAGER;
use crate::plan::state::{ObjectState, WriteMode};
use crate::preview::pending::PendingWrites;
use crate::prune::cascade::NeighboursByNamespace;
use crate::report::ObjectAction;

pub struct Attempt<'a> {
    pub ctx: StepContext<'a>,
    pub client: &'a Client<'a>,
    pub options: &'a ChangeOptions,
    pub pending_writes: &'a PendingWrites,
    pub counters: &'a Counters,
    pub mode: WriteMode,
    /// Objects that a dead webhook blocks are set aside, and not retried.
    pub may_defer: bool,
}

impl Attempt<'_> {
    pub fn is_diff(&self) -> bool {
        self.ctx.run.command.is_diff()
    }

    pub fn writes(&self) -> WriteClient<'_> {
        if self.mode.is_dry_run() {
            WriteClient::dry_run(self.client)
        } else {
            self.ctx.run.write_client(self.client)
        }
    }

    /// Counts a write as good, although a dry run cannot show it. `unvalidated` is for a note.
    pub fn assume_success(&self, state: &mut ObjectState, unvalidated: Option<String>) {
        if let Some(what) = unvalidated
            && self.mode == WriteMode::DryRun
        {
            self.ctx.note(format!("the server could not validate {what}"));
        }
        let is_replaced = state.is_replacement() && state.may_exist();
        state.succeed(if is_replaced { ObjectAction::Replaced } else { state.expected_action() }, None);
    }

    /// An error fails the object, unless only a dry run would meet it.
    pub fn fail(&self, state: &mut ObjectState, error: ApiError) {
        let would_pass =
            state.awaits_namespace(&error) || self.pending_writes.would_resolve(&state.object, &error);
        if self.mode.is_dry_run() && would_pass {
            let id = &state.object.id;
            let what = format!("{id}, which needs something that the plan has yet to write: {error}");
            self.assume_success(state, Some(what));
        } else if self.mode == WriteMode::Preflight && error.has(&Detail::NoDryRun) {
            self.assume_success(state, None);
        } else {
            state.fail(error);
        }
    }

    /// An aggregated API may ignore `dryRun` and store the object, so it gets no dry run of our own accord.
    pub fn allow_dry_run(&self, state: &ObjectState) -> ApiResult<()> {
        if discovery::is_aggregated(self.client, state.object.api_version())? {
            let error = ApiError::other("its API is aggregated, and may not support dry runs");
            return Err(ApiError { detail: Some(Detail::NoDryRun), ..error });
        }
        Ok(())
    }

    /// Asks the server what it would store for a new object. `id` may differ from the object's own.
    pub fn dry_run_create(&self, state: &ObjectState, id: &ObjectId, body: &Value) -> ApiResult<Reply> {
        let resource = state.resource().ok_or_else(|| ApiError::other("its kind is not served"))?;
        self.allow_dry_run(state)?;
        let params = WriteParams { manager: CREATE_MANAGER, validation: self.ctx.run.options.validation };
        WriteClient::dry_run(self.client).create((id, resource), body, &params)
    }

    /// What the server would store for the object under a name that is free, if it can tell.
    pub fn preview_as(&self, state: &ObjectState, alias: &str) -> Option<Value> {
        let mut copy = state.source().clone();
        json::set(&mut copy, &["metadata", "name"], alias.into());
        self.dry_run_create(state, &state.object.id, &copy).ok()?.json().ok()
    }

    pub fn server_warnings(&self, warnings: Vec<String>) {
        for warning in warnings {
            self.counters.has_server_warning.store(true, Ordering::Relaxed);
            self.ctx.warn(warning);
        }
    }

    /// Shows that more objects are through.
    pub fn progress(&self, objects: usize) {
        if self.mode != WriteMode::Preflight {
            let Counters { done, total, .. } = self.counters;
            let done = (done.fetch_add(objects, Ordering::Relaxed) + objects).min(*total);
            self.ctx.progress(format!("applying, {done} of {total} objects"));
        }
    }
}

/// What a step's writes have come to so far. Shards add to it side by side.
#[derive(Default)]
pub struct Counters {
    total: usize,
    done: AtomicUsize,
    has_server_warning: AtomicBool,
    /// What has been read around the old Jobs of hooks, by their phases and namespaces.
    pub around_hooks: Mutex<HashMap<HookPlaces, Arc<NeighboursByNamespace>>>,
}

type HookPlaces = BTreeSet<(Phase, String)>;

impl Counters {
    pub fn new(total: usize) -> Self {
        Self { total, ..Self::default() }
    }

    pub fn has_server_warning(&self) -> bool {
        self.has_server_warning.load(Ordering::Relaxed)
    }
}
