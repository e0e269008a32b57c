//! Renders a step's charts once more before it writes, and keeps the live values that they make at random.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};

use super::random::{self, RandomField, Renders, Verdict};
use crate::cluster::client::Client;
use crate::context::StepContext;
use crate::error::ApiError;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::{ObjectId, SourceId, SourceObject};
use crate::plan::change::{Change, ChangeOptions};
use crate::plan::mode::Mode;
use crate::plan::state::ObjectState;
use crate::render;
use crate::runner::observe;

/// Gives the errors of the objects that must not be written. What `-l` leaves out may have a value that they share.
pub fn keep_values(
    ctx: StepContext,
    client: &Client,
    options: &ChangeOptions,
    objects: &mut [ObjectState],
    unselected: &[SourceObject],
) -> Result<HashMap<ObjectId, ApiError>> {
    let again = render::now(ctx.run, ctx.step)?;
    let second: HashMap<_, _> =
        again.objects.iter().chain(&again.unselected).map(|it| (&it.id, &it.value)).collect();
    let is_random =
        |object: &&SourceObject| second.get(&object.id).is_some_and(|value| **value != object.value);
    let mut others = observe::resolve_without_reading(
        ctx.run,
        client,
        unselected.iter().filter(is_random).cloned().collect(),
    );
    observe::refetch_live(ctx.run, client, options, &mut Vec::from_iter(&mut others));
    for state in objects.iter().chain(&others) {
        let differs =
            second.get(&SourceId::of(&state.object.value)).is_some_and(|it| **it != state.object.value);
        if let (Live::Unknown(error), true) = (state.live(), differs && state.object.mode != Mode::Create) {
            bail!("cannot read {}, whose random values have to be kept: {error}", state.object.id.located());
        }
    }

    let mut by_release: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for state in objects.iter_mut().chain(&mut others) {
        let id = SourceId::of(&state.object.value);
        match (second.get(&id), &mut state.hook) {
            (Some(second), _) => {
                let release = again.charts.releases.iter().position(|release| release.members.contains(&id));
                by_release.entry(release).or_default().push((state, *second));
            }
            // Its very name is random.
            (None, Some(hook)) => hook.is_random = true,
            (None, None) => {}
        }
    }
    let mut errors = HashMap::new();
    for (release, members) in by_release {
        let (mut states, seconds): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let renders = states.iter().zip(seconds.iter().copied()).map(|(state, second)| {
            let first = &state.object.value;
            Renders {
                first,
                second,
                live: if first == second { None } else { state.live().value() }.unwrap_or_default(),
            }
        });
        let mut fields = random::judge(&Vec::from_iter(renders));
        if release.is_some_and(|at| again.charts.releases[at].looks_up) {
            leave_to_chart(ctx, &states, &seconds, &mut fields);
        }
        keep(ctx, options, &mut states, &fields);
        errors.extend(
            fields
                .iter()
                .filter_map(|field| Some((states[field.object].object.id.clone(), refusal(&states, field)?))),
        );
    }
    Ok(errors)
}

/// A chart that looks at the cluster has chosen what to keep.
fn leave_to_chart(
    ctx: StepContext,
    states: &[&mut ObjectState],
    seconds: &[&serde_json::Value],
    fields: &mut [RandomField],
) {
    for field in fields {
        // helm takes a gateway's 404 for an object that is missing, and then the second render finds it.
        if matches!(&field.verdict, Verdict::Keep(live) if seconds[field.object].pointer(&field.pointer) == Some(live))
        {
            continue;
        }
        let state = &states[field.object];
        if matches!(field.verdict, Verdict::Keep(_) | Verdict::Edited)
            && state.may_exist()
            && state.is_open_write()
        {
            ctx.note(format!(
                "{} gets a new random {} on each run, as it would from Helm",
                state.object.id.located(),
                field.path
            ));
        }
        field.verdict = Verdict::Fresh;
    }
}

fn keep(ctx: StepContext, options: &ChangeOptions, states: &mut [&mut ObjectState], fields: &[RandomField]) {
    let mut kept: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut set = |state: &mut ObjectState, field: &RandomField, value: &serde_json::Value| {
        let mut source = state.object.value.clone();
        source.pointer_mut(&field.pointer).into_iter().for_each(|random| random.clone_from(value));
        ctx.run.events.secrets.learn(&source);
        state.replace_source(source, options);
        kept.entry(field.object).or_default().push(field.path.clone());
    };
    for field in fields {
        if let Verdict::Keep(value) | Verdict::PartlyFresh(value) = &field.verdict {
            set(states[field.object], field, value);
        }
        if let Some(hook) = &mut states[field.object].hook {
            hook.is_random |= !matches!(field.verdict, Verdict::Keep(_));
        }
    }
    let has_new_config = states.iter().any(|state| {
        matches!(state.object.id.group_kind(), kinds::CONFIG_MAP | kinds::SECRET)
            && state.is_open_write()
            && !state.has_same_source()
    });
    for field in fields {
        if let (Verdict::Checksum(value), false) = (&field.verdict, has_new_config) {
            set(states[field.object], field, value);
        }
    }
    for (state, paths) in kept.into_iter().map(|(at, paths)| (&states[at], paths.join(", "))) {
        if state.may_exist() && !matches!(state.change(), Change::Leave) {
            ctx.note(format!(
                "{} keeps its live {paths}, which the chart makes at random",
                state.object.id.located()
            ));
        }
    }
}

fn refusal(states: &[&mut ObjectState], RandomField { path, verdict, .. }: &RandomField) -> Option<ApiError> {
    let fault = match verdict {
        Verdict::Edited => {
            format!("the chart has changed {path}, and applying that would replace the random value in it")
        }
        Verdict::TiedTo(other, field) => format!(
            "{path} is random, and may have to match the live {field} of {}",
            states[*other].object.id.located()
        ),
        _ => return None,
    };
    let advice = "set it in the chart's values, or delete the objects that have the old one to get a new one";
    Some(ApiError::other(format!("{fault}; {advice}")))
}
