//! Renders a step's charts once more before it writes, and keeps the live values that they make at random.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};

use super::charts::Charts;
use super::random::{self, RandomField, Renders, Treatment};
use super::releases::Release;
use crate::cluster::client::Client;
use crate::error::ApiError;
use crate::events::Events;
use crate::hooks::annotations::Order;
use crate::k8s::json::Json;
use crate::k8s::live::Live;
use crate::k8s::object::{ObjectId, SourceId, SourceObject};
use crate::plan::change::{Change, ChangeOptions};
use crate::plan::mode::Mode;
use crate::plan::planned::Planned;
use crate::render;
use crate::render::renderer::Renderer;
use crate::runner::observe;
use crate::steps::step::Step;

/// Renders the step once more, and gives each object that comes out differently its `twin`. Gives the releases of that render.
fn find_twins(
    renderer: &Renderer,
    step: &Step,
    charts: Charts,
    mut objects: Vec<&mut Planned>,
) -> Result<Vec<Release>> {
    let again = render::now(renderer, step, charts)?;
    let ids: HashMap<_, _> =
        objects.iter().enumerate().map(|(at, planned)| (SourceId::of(&planned.object.value), at)).collect();
    let mut is_found = vec![false; objects.len()];
    let mut twins = Vec::from_iter(again.objects.into_iter().chain(again.unselected));
    twins.sort_by_key(|twin| !ids.contains_key(&twin.id));
    for SourceObject { id, value, .. } in twins {
        // An object whose very name is random is the next one of its kind that has no twin.
        let is_like = |at: &usize| {
            let own = &objects[*at].object.value;
            !is_found[*at]
                && own.kind() == id.kind
                && Order::of(own).hook.map(|it| it.events) == Order::of(&value).hook.map(|it| it.events)
        };
        let Some(at) = ids.get(&id).copied().or_else(|| (0..objects.len()).find(is_like)) else { continue };
        is_found[at] = true;
        objects[at].twin = (value != objects[at].object.value).then(|| value.into());
    }
    Ok(again.charts.releases)
}

/// Gives the errors of the objects that must not be written. What `-l` leaves out may have a value that they share.
pub fn keep_values(
    renderer: &Renderer,
    client: &Client,
    step: &Step,
    charts: Charts,
    options: &ChangeOptions,
    objects: &mut [Planned],
    left_out: &mut [Planned],
) -> Result<HashMap<ObjectId, ApiError>> {
    let releases = find_twins(renderer, step, charts, objects.iter_mut().chain(&mut *left_out).collect())?;
    let mut others: Vec<_> = left_out.iter_mut().filter(|planned| planned.twin.is_some()).collect();
    observe::refetch_live(client, options, &mut others);
    let mut by_release: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for planned in objects.iter_mut().chain(others) {
        if let (Live::Unknown(error), true) =
            (planned.live(), planned.twin.is_some() && planned.object.mode != Mode::Create)
        {
            bail!(
                "cannot read {}, whose random values have to be kept: {error}",
                planned.object.id.located()
            );
        }
        let (id, second) = (
            SourceId::of(&planned.object.value),
            planned.twin.as_deref().unwrap_or(&planned.object.value).clone(),
        );
        by_release
            .entry(releases.iter().position(|release| release.members.contains(&id)))
            .or_default()
            .push((planned, second));
    }
    let mut errors = HashMap::new();
    for members in by_release.into_values() {
        let (mut states, seconds): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let renders = states.iter().zip(&seconds).map(|(planned, second)| {
            let first = &planned.object.value;
            Renders {
                first,
                second,
                live: if first == second { None } else { planned.live().value() }.unwrap_or_default(),
            }
        });
        let fields = random::judge(&Vec::from_iter(renders));
        keep(client.events, options, &mut states, &fields);
        errors.extend(
            fields
                .iter()
                .filter_map(|field| Some((states[field.object].object.id.clone(), refusal(&states, field)?))),
        );
    }
    Ok(errors)
}

fn keep(events: &Events, options: &ChangeOptions, states: &mut [&mut Planned], fields: &[RandomField]) {
    let mut kept: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut set = |planned: &mut Planned, field: &RandomField, value: &serde_json::Value| {
        let mut source = planned.object.value.clone();
        source.pointer_mut(&field.pointer).into_iter().for_each(|random| random.clone_from(value));
        events.secrets.learn(&source);
        planned.replace_source(source, options);
        kept.entry(field.object).or_default().push(field.path.clone());
    };
    for field in fields {
        if let Treatment::Keep(value) | Treatment::PartlyFresh(value) = &field.treatment {
            set(states[field.object], field, value);
        }
    }
    let has_new_config =
        states.iter().any(|planned| planned.is_config() && planned.is_write() && !planned.has_same_source());
    for field in fields {
        if let (Treatment::Checksum(value), false) = (&field.treatment, has_new_config) {
            set(states[field.object], field, value);
        }
    }
    for (planned, paths) in kept.into_iter().map(|(at, paths)| (&states[at], paths.join(", "))) {
        if planned.may_exist() && !matches!(planned.change(), Change::Leave) {
            events.note(format!(
                "{} keeps its live {paths}, which the chart makes at random",
                planned.object.id.located()
            ));
        }
    }
}

fn refusal(states: &[&mut Planned], RandomField { path, treatment, .. }: &RandomField) -> Option<ApiError> {
    let fault = match treatment {
        Treatment::Edited => {
            format!("the chart has changed {path}, and applying that would replace the random value in it")
        }
        Treatment::Unverifiable => {
            format!("{path} is a salted hash, so no run can tell whether its password has changed")
        }
        Treatment::TiedTo(other, field) => format!(
            "{path} is random, and may have to match the live {field} of {}",
            states[*other].object.id.located()
        ),
        _ => return None,
    };
    let advice = "set it in the chart's values, or delete the objects that have the old one to get a new one";
    Some(ApiError::other(format!("{fault}; {advice}")))
}
