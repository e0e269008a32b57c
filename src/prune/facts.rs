//! Reads what the plan of a prune has to know, each list once for all the steps.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::candidates::{Facts, KeepReason, Prune, PruneStep, Role, Surroundings, Verdict};
use super::{decide, needs, owners};
use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::cluster::read;
use crate::command::Removal;
use crate::context::{RunContext, StepContext};
use crate::error::{ApiError, ApiResult, Cause};
use crate::hooks::annotations;
use crate::inventory::store;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::resource::ApiResource;
use crate::render::summary::{RenderSummary, Summaries};
use crate::sys::pool;

pub fn steps<'a>(
    run: &RunContext,
    client: &Client,
    summaries: &'a Summaries,
    role: impl Fn(usize) -> Role<'a>,
) -> Vec<PruneStep<'a>> {
    let step = |(index, summary): (usize, &'a Option<Arc<RenderSummary>>)| PruneStep {
        name: run.steps[index].name(),
        // A step that is not rendered must not pass for one that renders nothing.
        role: if summary.is_some() { role(index) } else { Role::Untouched },
        depends_on: match run.options.jobs {
            1 => Vec::from_iter(index.checked_sub(1)),
            _ => run.steps[index].depends_on.clone(),
        },
        desired: summary.as_ref().map(|summary| client.desired([summary])).unwrap_or_default(),
        inventory: run.inventories.store(index).map(|store| (store.name.clone(), store.entries.clone())),
    };
    summaries.iter().enumerate().map(step).collect()
}

/// Whether a prune of this step might delete an object now, other than a hook.
pub fn may_prune(StepContext { run, step, summaries, .. }: StepContext, client: &Client) -> bool {
    let role = |other| if other == step.index { Role::Applied } else { Role::Untouched };
    let prune = Prune::new(Removal::Prune, None, steps(run, client, summaries, role));
    if prune.candidates.is_empty() {
        return false;
    }
    let mut facts = read_candidates(client, &prune);
    facts.surroundings =
        read_surroundings(client, &prune, &facts, &Vec::from_iter(0..prune.candidates.len()));
    let rounds = decide::plan_prune(&prune, &facts);
    // A prune that is under way has had its hooks.
    let is_going =
        |(at, _): &(usize, _)| facts.live(&prune.candidates[*at].id).is_some_and(Json::is_being_deleted);
    !rounds.first().is_some_and(|round| round.verdicts.iter().all(is_going))
        && rounds.into_iter().flat_map(|round| round.verdicts).any(|(at, verdict)| match verdict {
            Verdict::Delete(_) => !facts.live(&prune.candidates[at].id).is_some_and(annotations::is_hook),
            Verdict::Unreadable(error) | Verdict::Keep(KeepReason::Unknown(_, error)) => {
                error.cause != Cause::Forbidden
            }
            _ => false,
        })
}

/// Reads the candidates and the other inventories, but not the surroundings yet.
pub fn read_candidates(client: &Client, prune: &Prune) -> Facts {
    let own: Vec<_> = prune.steps.iter().filter_map(|step| Some(&step.inventory.as_ref()?.0)).collect();
    Facts {
        live: read_live(client, prune),
        other_inventories: store::load_others(client, &own),
        surroundings: Surroundings::default(),
        pending: HashMap::new(),
        settled: HashMap::new(),
        stuck: BTreeMap::new(),
        kept_in_diff: BTreeSet::new(),
    }
}

pub fn read_live(
    client: &Client,
    prune: &Prune,
) -> HashMap<ObjectId, ApiResult<Option<(ApiResource, Value)>>> {
    let (mut live, mut resources, mut located) = (HashMap::new(), HashMap::new(), Vec::new());
    // Only to name an object, an API that is down is not worth waiting for.
    let client =
        &if prune.removal == Removal::None { client.without_awaiting_apis() } else { client.clone() };
    let candidates = prune.candidates.iter().filter(|it| it.wanted_by.is_none() || prune.has_moved(it));
    for id in candidates.map(|candidate| &candidate.id) {
        let resolve = || discovery::preferred(client, id);
        match resources.entry(id.group_kind()).or_insert_with(resolve).clone() {
            Ok(Some(resource)) => located.push((id, resource)),
            gone_or_down => _ = live.insert(id.clone(), gone_or_down.map(|_| None)),
        }
    }
    let found = read::objects(client, &Vec::from_iter(located.iter().map(|(id, resource)| (*id, resource))));
    for ((id, resource), found) in located.into_iter().zip(found) {
        live.insert(id.clone(), found.map(|found| found.map(|stored| (resource, stored.value()))));
    }
    live
}

/// Reads afresh what lies around those of the candidates at these positions that could still be deleted.
pub fn read_surroundings(client: &Client, prune: &Prune, facts: &Facts, positions: &[usize]) -> Surroundings {
    let open = positions
        .iter()
        .map(|at| &prune.candidates[*at])
        .filter(|candidate| facts.stuck_ahead_of(candidate.step).is_none())
        .filter(|candidate| decide::judge_alone(prune, candidate, facts).is_none());
    let ids: Vec<_> = open.map(|candidate| &candidate.id).collect();
    if ids.is_empty() {
        return Surroundings::default();
    }
    let lists: BTreeSet<_> = ids.iter().flat_map(|id| needs::user_lists(id)).collect();
    let users = pool::REQUESTS.map(lists, |(kind, namespace)| {
        let listed = client.list(&kinds::resource(kind), &namespace, &[]);
        ((kind, namespace), listed)
    });
    // Any candidate may turn out to stay, and must then not be garbage-collected with its owner.
    let owned = prune.candidates.iter().filter(|it| it.wanted_by.is_none() && !facts.is_deleted(&it.id));
    let owned = owned.filter_map(|it| {
        Some((facts.live(&it.id).filter(|live| !live.owner_references().is_empty())?.api_version(), &it.id))
    });
    let wanted = prune.wanted().map(|(id, object)| (object.api_version.as_str(), id));
    let goes = |id: &ObjectId| {
        let candidate = prune.position(id).map(|at| &prune.candidates[at]);
        candidate
            .is_some_and(|it| matches!(decide::judge_alone(prune, it, facts), None | Some(Verdict::Forget)))
    };
    let containers = ids.iter().filter(|id| kinds::is_namespace_or_crd(id));
    Surroundings {
        users: users.into_iter().collect(),
        owner_graphs: owners::read_owner_graphs(client, &ids, wanted.chain(owned)),
        contents: containers
            .filter_map(|id| Some(((*id).clone(), read_contents(client, facts.live(id)?, goes))))
            .collect(),
    }
}

/// Lists every kind in a Namespace, or the objects of a CRD.
pub fn read_contents(
    client: &Client,
    container: &Value,
    goes: impl Fn(&ObjectId) -> bool,
) -> ApiResult<Vec<Value>> {
    let (mut resources, namespace) = if ObjectId::of(container).group_kind() == kinds::NAMESPACE {
        (discovery::namespaced(client, goes)?, container.name())
    } else {
        (kinds::defined_by(container), "")
    };
    if resources.is_empty() {
        return Err(ApiError::other("it serves no version"));
    }
    let mut seen = HashSet::new();
    resources.retain(|resource| resource.kind != kinds::EVENT.1 && seen.insert(resource.id("", "")));
    let lists = pool::REQUESTS.map(&resources, |resource| match client.list_metadata(resource, namespace) {
        // A user who may delete a Namespace seldom may list every kind in it.
        Err(error) if error.cause == Cause::Forbidden && !namespace.is_empty() => Ok(Vec::new()),
        Err(error) if error.cause == Cause::UnknownKind => Ok(Vec::new()),
        listed => listed,
    });
    Ok(lists.into_iter().collect::<ApiResult<Vec<_>>>()?.concat())
}
