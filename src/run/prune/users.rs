//! Finds out who still needs the objects that a prune is about to delete.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::model::error::{ApiError, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::plan::prune::filters;
use crate::plan::references;
use crate::run::cluster::client::Client;
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::context::RunContext;
use crate::run::pool;

pub struct Users {
    by_needed: HashMap<ObjectId, ObjectId>,
    /// The lists that failed, by kind and namespace.
    errors: HashMap<(kinds::GroupKind, String), ApiError>,
}

impl Users {
    /// `going` is what the prune has yet to delete, `ids` among it. `staying` is what it has kept.
    pub fn find(
        run: &RunContext,
        client: &Client,
        ids: &[&ObjectId],
        going: &[&Value],
        pruned: &[Value],
        staying: &[Value],
    ) -> Self {
        let lists: BTreeSet<_> = ids.iter().flat_map(|id| lists_for(id)).collect();
        let lists = pool::map(MAX_REQUESTS, lists, |(kind, namespace)| {
            let listed = client.backoff().retry(|| client.list(&kinds::resource(kind), &namespace, &[]));
            ((kind, namespace), listed)
        });
        let (mut live, mut errors) = (staying.to_vec(), HashMap::new());
        for (list @ (kind, _), listed) in &lists {
            match listed {
                Ok(objects) => live.extend(objects.iter().cloned()),
                // Only the workloads of a namespace are a must. For the rest, the plan has to do.
                Err(error)
                    if error.cause == Cause::Forbidden
                        && (list.1.is_empty() || !kinds::WORKLOADS.contains(kind)) => {}
                Err(error) => _ = errors.insert(list.clone(), error.clone()),
            }
        }
        let planned: Vec<_> = run.planned.lock().values().flatten().cloned().collect();
        // A preview still finds what it has pruned. Nothing can bring that back by needing it.
        let pruned: Vec<_> = pruned.iter().map(|object| json!({"metadata": {"uid": object.uid()}})).collect();
        let going: Vec<_> = going.iter().copied().chain(&pruned).collect();
        Self { by_needed: filters::users(&live, &planned, &going), errors }
    }

    pub fn of(&self, id: &ObjectId) -> Result<Option<&ObjectId>, &ApiError> {
        match (self.by_needed.get(id), lists_for(id).iter().find_map(|list| self.errors.get(list))) {
            (None, Some(error)) => Err(error),
            (user, _) => Ok(user),
        }
    }
}

fn lists_for(id: &ObjectId) -> Vec<(kinds::GroupKind, String)> {
    references::user_kinds(id).into_iter().map(|kind| (kind, id.namespace.clone())).collect()
}
