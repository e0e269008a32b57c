//! The changes that a preview has shown, their digest, and whether a real run stays within them.
//!
//! A change is known by its source and by the live content that it replaces. The server's answer is no
//! part of it, so a real run can be compared without a dry run, and nothing that the server generates counts.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::check::definition::Action;
use crate::drift::{diff, normalize};
use crate::helm::random;
use crate::hooks::annotations;
use crate::inventory::additions;
use crate::inventory::format::InventoryName;
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;
use crate::runner::replacement;
use crate::secrets::Secrets;

#[derive(Default)]
pub struct ChangeSet {
    /// An object whose name is random stands under an empty name.
    objects: BTreeMap<ObjectId, Vec<ObjectChange>>,
    /// The actions that have work to do, by step and in order.
    actions: BTreeMap<usize, Vec<String>>,
    /// What the diff kept for now stays, even if the run finds it free to go.
    pub kept: BTreeSet<ObjectId>,
}

struct ObjectChange {
    step: usize,
    operation: Operation,
    /// As two renders have it. What they do not share is random, and no part of the change. Both are null for a delete.
    sources: [Value; 2],
    /// It is null if there is no live object.
    replaced: Value,
    /// The data that the diff shows as changed, also that of the predecessor of a generated object.
    earlier_data: Value,
    /// The digest cannot have the live values of a Secret, so it has the resourceVersion that they have.
    secret_version: Option<String>,
    /// The objects with data that would go with a deleted one.
    data: BTreeSet<ObjectId>,
    /// It is false for a write that would leave the object as it is.
    is_shown: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Write,
    Replace,
    Delete,
}

impl ChangeSet {
    /// Adds the write of an object. `predecessor` is the live object that the diff shows in place of a generated one.
    pub fn add_write(&mut self, step: usize, planned: &Outcome, predecessor: Option<Value>, is_shown: bool) {
        let (id, sources) = (&planned.object.id, sources(planned));
        let id = if sources[0].name() == sources[1].name() { id.clone() } else { without_name(id) };
        // By the time of the real run, a hook's earlier Job may have ended.
        let is_made_anew = planned.is_replacement() || planned.is_hook_job();
        let operation = if is_made_anew { Operation::Replace } else { Operation::Write };
        let replaced = replaced_by(planned, operation);
        let earlier =
            predecessor.or_else(|| Some(replaced.clone()).filter(|_| operation == Operation::Replace));
        let earlier_data = earlier.filter(|earlier| !earlier.is_null()).map_or(Value::Null, |earlier| {
            let data = overwritten(&earlier["data"], &normalize::as_stored(planned.source())["data"]);
            json!({"apiVersion": earlier["apiVersion"], "kind": earlier["kind"], "data": data})
        });
        let secret_version = planned
            .live()
            .value()
            .filter(|_| !replaced["data"].is_null())
            .and_then(|live| secret_version(&live));
        self.objects.entry(id).or_default().push(ObjectChange {
            step,
            secret_version,
            data: planned.cascade.iter().flat_map(|cascade| cascade.data.clone()).collect(),
            operation,
            sources,
            replaced,
            earlier_data,
            is_shown,
        });
    }

    pub fn add_delete(&mut self, step: usize, id: &ObjectId, live: &Value, data: BTreeSet<ObjectId>) {
        let (operation, replaced) = (Operation::Delete, whole_content(live));
        let change = ObjectChange {
            step,
            operation,
            sources: Default::default(),
            replaced,
            earlier_data: Value::Null,
            secret_version: secret_version(live),
            data,
            is_shown: true,
        };
        self.objects.entry(id.clone()).or_default().push(change);
    }

    pub fn add_action(&mut self, step: usize, action: &Action) {
        self.actions.entry(step).or_default().push(action.command.clone());
    }

    /// A `--delete` that keeps every object still removes their inventory, with its history.
    pub fn add_inventory_delete(&mut self, step: usize, name: &InventoryName) {
        self.add_delete(step, &name.id(), &json!({"inventory": name.to_string()}), BTreeSet::new());
    }

    pub fn extend(&mut self, later: Self) {
        later
            .objects
            .into_iter()
            .for_each(|(id, changes)| self.objects.entry(id).or_default().extend(changes));
        self.actions.extend(later.actions);
        self.kept.extend(later.kept);
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.objects.contains_key(id)
    }

    /// How many changes a reviewer is asked about.
    pub fn count(&self) -> usize {
        self.objects.values().flatten().filter(|change| change.is_shown).count()
            + self.actions.values().flatten().count()
    }

    fn changes(&self, id: &ObjectId) -> impl Iterator<Item = &ObjectChange> {
        self.objects.get(id).into_iter().flatten()
    }

    /// Whether this write is one of the changes. `is_written` tells whether the run has changed an object by now.
    pub fn allows_write(
        &self,
        step: usize,
        planned: &Planned,
        is_written: impl Fn(&ObjectId) -> bool,
    ) -> bool {
        let (id, namespace) = (&planned.object.id, &kinds::namespace_id(&planned.object.id.namespace));
        // The preview could not see what an earlier step would write, or a controller in a new Namespace.
        let is_from_this_run = || {
            is_written(id)
                || self.changes(namespace).any(|change| change.replaced.is_null()) && is_written(namespace)
        };
        let [first, second] = sources(planned);
        let is_same = |change: &ObjectChange| {
            let replaced = replaced_by(planned, change.operation);
            let is_same_live = match change.operation {
                // A delete removes a hook before it runs it again.
                Operation::Write => {
                    !planned.is_replacement()
                        && (replaced == change.replaced || planned.hook.is_some() && replaced.is_null())
                }
                // A Job may have deleted itself meanwhile.
                _ => replaced.is_null() || replaced == change.replaced,
            };
            random::fixed_part(&first, &second) == random::fixed_part(&change.sources[0], &change.sources[1])
                && (is_same_live || is_from_this_run())
        };
        self.changes(id)
            .chain(self.changes(&without_name(id)))
            .filter(|change| change.step == step)
            .any(is_same)
    }

    pub fn allows_delete(&self, id: &ObjectId, live: &Value) -> bool {
        self.changes(id)
            .any(|change| change.operation == Operation::Delete && change.replaced == whole_content(live))
    }

    /// One of the objects with data that would go with `id` now, and that the diff did not know of.
    pub fn unapproved_data<'a>(&self, id: &ObjectId, data: &'a BTreeSet<ObjectId>) -> Option<&'a ObjectId> {
        data.iter().find(|taken| !self.changes(id).any(|change| change.data.contains(taken)))
    }

    pub fn allows_action(&self, step: usize, action: &Action) -> bool {
        self.actions.get(&step).is_some_and(|commands| commands.contains(&action.command))
    }

    /// The digest of the changes. It is made of masked values alone, so that no Secret can be guessed from it.
    pub fn digest(&self, context: &str, secrets: &Secrets) -> String {
        let masked = |mut value: Value| {
            secrets.mask_for_digest(&mut value);
            value
        };
        let hash = |value: Value| sha256(&masked(value).to_string());
        let shown = self.objects.values().flatten().filter(|change| change.is_shown);
        let mut hashes: Vec<_> = shown
            .map(|it| {
                let sources = masked(json!(it.sources));
                let source = random::fixed_part(&sources[0], &sources[1]);
                json!([source, hash(json!([it.replaced, it.earlier_data])), it.secret_version, it.data])
                    .to_string()
            })
            .collect();
        hashes.sort();
        let actions = hash(json!(Vec::from_iter(self.actions.values().flatten())));
        sha256(&json!([context, hashes, actions]).to_string())
    }
}

fn secret_version(live: &Value) -> Option<String> {
    (ObjectId::of(live).group_kind() == kinds::SECRET).then(|| live.resource_version().into())
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn without_name(id: &ObjectId) -> ObjectId {
    ObjectId { name: String::new(), ..id.clone() }
}

fn sources(planned: &Planned) -> [Value; 2] {
    planned.renders().map(|mut source| {
        // A controller may create the object after the diff, as with a new Namespace's account. It is then an addition.
        json::remove(&mut source, &additions::MARK);
        if source.entries("/metadata/annotations").next().is_none() {
            json::remove(&mut source, &["metadata", "annotations"]);
        }
        source
    })
}

/// The live object, and our own reckoning of what the write makes of it. A real run waits until an object that
/// is being deleted is gone.
pub fn predicted_sides(planned: &Planned) -> [Value; 2] {
    let live = planned.live().value().filter(|live| !live.is_being_deleted());
    let mut after = diff::predict(&planned.object, live.as_ref().filter(|_| !planned.is_replacement()));
    if let Some(preparation) = planned.change().write().and_then(|write| write.preparation.as_ref()) {
        preparation.apply_to(&mut after);
    }
    [live.unwrap_or_default(), after]
}

/// The live content that is lost by the write. What the write leaves alone, such as an autoscaler's count, may
/// change between the review and the run.
fn replaced_by(planned: &Planned, operation: Operation) -> Value {
    let [live, after] = predicted_sides(planned);
    // The last run of a hook or of the same Job is no content, and may delete itself at any time.
    let is_earlier_run = || {
        planned.is_hook_job() && annotations::is_hook(&live)
            || replacement::runs_once(&live) && planned.has_same_source()
    };
    if live.is_null() || operation == Operation::Replace && is_earlier_run() {
        return Value::Null;
    }
    if operation == Operation::Replace {
        return whole_content(&live);
    }
    // With these two, the part can be masked as an object is.
    let (api_version, kind) = (live["apiVersion"].clone(), live["kind"].clone());
    let [live, after] = diff::comparable(live, after);
    let mut part = overwritten(&live, &after);
    (part["apiVersion"], part["kind"]) = (api_version, kind);
    part
}

/// The live object, without the addresses that the server gives to each new Service.
fn whole_content(live: &Value) -> Value {
    let mut content = diff::cleaned(live.clone());
    if ObjectId::of(live).group_kind() == kinds::SERVICE {
        for field in ["clusterIP", "clusterIPs", "healthCheckNodePort"] {
            json::remove(&mut content, &["spec", field]);
        }
        for port in content.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
            json::remove(port, &["nodePort"]);
        }
    }
    content
}

/// The part of `live` that differs in `new`, with null for a field that is added.
fn overwritten(live: &Value, new: &Value) -> Value {
    let (Some(live), Some(new)) = (members(live), members(new).filter(|_| !new.is_null())) else {
        return live.clone();
    };
    let keys: BTreeSet<_> = live.keys().chain(new.keys()).collect();
    let sides = keys
        .into_iter()
        .map(|key| (key, [&live, &new].map(|side| side.get(key).copied().unwrap_or(&Value::Null))));
    let differing = sides.filter(|(_, [live, new])| live != new);
    differing
        .map(|(key, [live, new])| (key.to_string(), overwritten(live, new)))
        .collect::<Map<_, _>>()
        .into()
}

/// The fields of a map, or the items of a list in which each has a name of its own.
fn members(value: &Value) -> Option<BTreeMap<&str, &Value>> {
    match value {
        Value::Null | Value::Object(_) => {
            Some(value.entries("").map(|(key, field)| (key.as_str(), field)).collect())
        }
        Value::Array(items) => {
            let named: BTreeMap<_, _> =
                items.iter().filter_map(|item| Some((item["name"].as_str()?, item))).collect();
            (named.len() == items.len()).then_some(named)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn pod(metadata: &str, image: &str, rest: &str) -> String {
        format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: a, {metadata}}}, spec: {{containers: [{{name: c, image: '{image}', {rest}}}]}}}}"
        )
    }

    fn secret(name: &str, field: &str, value: &str) -> String {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, {field}: {{k: {value}}}}}")
    }

    fn proposed(source: &str, live: Option<&str>, again: Option<&str>) -> ChangeSet {
        let mut changes = ChangeSet::default();
        let mut planned = Planned::from_yaml(source, live);
        planned.twin = again.map(|again| yaml(again).into());
        changes.add_write(0, &planned.into(), None, true);
        changes
    }

    fn allows(approved: &ChangeSet, step: usize, planned: &Planned) -> bool {
        approved.allows_write(step, planned, |_| false)
    }

    fn digest(changes: &ChangeSet) -> String {
        changes.digest("prod", &Secrets::default())
    }

    #[test]
    fn a_write_is_the_same_while_its_source_and_what_it_replaces_are() {
        let (old, new) = (pod("", "web:1", ""), pod("", "web:2", ""));
        let approved = proposed(&new, Some(&old), None);
        let table = [
            (&new, Some(pod("uid: u, annotations: {by: operator}", "web:1", "env: [{name: A}]")), true),
            (&new, Some(old.replace("spec:", "status: {phase: Running}, spec:")), true),
            (&new, Some(pod("", "web:hotfix", "")), false),
            (&new, None, false),
            (&pod("", "web:3", ""), Some(old.clone()), false),
        ];
        for (source, live, is_same) in table {
            let planned = Planned::from_yaml(source, live.as_deref());
            assert_eq!(allows(&approved, 0, &planned), is_same, "{source} onto {live:?}");
            assert_eq!(digest(&proposed(source, live.as_deref(), None)) == digest(&approved), is_same);
        }
        assert!(!allows(&approved, 1, &Planned::from_yaml(&new, Some(&old))));
        assert_ne!(approved.digest("staging", &Secrets::default()), digest(&approved));
    }

    #[test]
    fn a_replacement_and_a_delete_cover_the_whole_live_object() {
        let source = "{apiVersion: v1, kind: Service, metadata: {name: a, labels: {yolean.se/converge-mode: replace}}}";
        let live = |spec: &str| {
            format!("{{apiVersion: v1, kind: Service, metadata: {{name: a}}, spec: {{{spec}}}}}")
        };
        let (seen, id) = (live("clusterIP: 10.0.0.1"), ObjectId::new("", "Service", "", "a"));
        let mut approved = proposed(source, Some(&seen), None);
        assert!(!approved.allows_delete(&id, &yaml(&seen)));
        approved.add_delete(0, &id, &yaml(&seen), BTreeSet::new());
        for (now, is_same) in [(live("clusterIP: 10.0.0.2"), true), (live("externalName: hotfix"), false)] {
            assert_eq!(allows(&approved, 0, &Planned::from_yaml(source, Some(&now))), is_same);
            assert_eq!(approved.allows_delete(&id, &yaml(&now)), is_same);
        }
    }

    #[test]
    fn a_secrets_values_stop_a_run_and_are_not_in_the_digest() {
        let [old, hotfix] = ["b2xk", "aG90"].map(|value| secret("s", "data", value));
        let [new, other] = ["one", "two"].map(|value| secret("s", "stringData", value));
        let approved = proposed(&new, Some(&old), None);
        for (source, live) in [(&new, &hotfix), (&other, &old)] {
            assert!(!allows(&approved, 0, &Planned::from_yaml(source, Some(live))));
            assert_eq!(digest(&proposed(source, Some(live), None)), digest(&approved));
        }
        let user_of_generated = |name: &str| {
            let secrets = Secrets::default();
            secrets.learn(&yaml(&secret(name, "data", "b2xk")));
            proposed(&pod("", "web:1", &format!("envFrom: [{{secretRef: {{name: {name}}}}}]")), None, None)
                .digest("prod", &secrets)
        };
        assert_eq!(user_of_generated("s-2456789bcd"), user_of_generated("s-bcd2456789"));
    }

    #[test]
    fn the_keys_that_a_replaced_or_generated_object_changes_are_in_the_digest() {
        let source = secret("s, labels: {yolean.se/converge-mode: replace}", "data", "b2xk");
        let [same, hotfix] = ["b2xk", "aG90"].map(|value| secret("s", "data", value));
        assert_ne!(
            digest(&proposed(&source, Some(&same), None)),
            digest(&proposed(&source, Some(&hotfix), None))
        );
        let after = |predecessor: &str| {
            let mut changes = ChangeSet::default();
            changes.add_write(0, &Outcome::from_yaml(&same, None), Some(yaml(predecessor)), true);
            digest(&changes)
        };
        assert_ne!(after(&same), after(&hotfix));
    }

    #[test]
    fn an_image_counts_though_a_secret_has_its_tag_and_the_checkouts_path_does_not() {
        let digest = |tag: &str, dir: &str| {
            let secrets = Secrets::default();
            [tag, "shop"].iter().for_each(|value| secrets.learn_value(value));
            secrets.learn_path(dir.as_ref());
            proposed(&pod("", &format!("web:{tag}"), "args: [shop]"), None, None).digest("prod", &secrets)
        };
        assert_ne!(digest("4f2a1c8", "prod"), digest("9c41d07", "prod"));
        assert_eq!(digest("4f2a1c8", "shop/prod"), digest("4f2a1c8", "prod"));
    }

    #[test]
    fn only_the_random_lines_of_a_file_are_left_out() {
        let file = |db: &str, token: &str| pod("", "web:1", &format!("args: [\"db={db}\\ntoken={token}\"]"));
        let digest = |db, [first, second]: [&str; 2]| {
            digest(&proposed(&file(db, first), None, Some(&file(db, second))))
        };
        assert_eq!(digest("staging", ["a", "b"]), digest("staging", ["c", "d"]));
        assert_ne!(digest("staging", ["a", "b"]), digest("production", ["a", "b"]));
    }

    #[test]
    fn what_differs_between_two_renders_is_left_out() {
        let render = |random: &str, image: &str| {
            pod(&format!("annotations: {{a/b: {random}}}"), image, "")
                .replace("name: a", &format!("name: a-{random}"))
        };
        let approved = proposed(&render("p", "web:1"), None, Some(&render("q", "web:1")));
        assert_eq!(
            digest(&proposed(&render("r", "web:1"), None, Some(&render("s", "web:1")))),
            digest(&approved)
        );
        for (image, is_allowed) in [("web:1", true), ("web:2", false)] {
            let mut planned = Planned::from_yaml(&render("t", image), None);
            planned.twin = Some(yaml(&render("u", image)).into());
            assert_eq!(allows(&approved, 0, &planned), is_allowed);
        }
    }
}
