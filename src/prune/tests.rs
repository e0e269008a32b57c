//! Table tests of `plan_prune`, on a made-up cluster that answers every read.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::candidates::{Facts, Prune, PruneStep, Role, Settled, Surroundings, Verdict};
use super::cascade::{DATA_KINDS, OwnerGraph};
use super::decide::plan_prune;
use super::needs;
use crate::command::Removal;
use crate::error::{ApiError, Cause};
use crate::inventory::format::{self, Inventory, InventoryEntry, OtherInventories};
use crate::k8s::json::{self, Json};
use crate::k8s::object::{Object, ObjectId, SourceObject};
use crate::k8s::resource::ApiResource;
use crate::render::summary::RenderSummary;
use crate::run_options::RunOptions;
use crate::testing::yaml;

/// `KIND/NAME`, and then any words of this function's table. The uid is the name.
fn object(text: &str) -> Value {
    let mut words = text.split(' ');
    let (kind, name) = words.next().unwrap().split_once('/').unwrap();
    let (api_version, kind, namespace) = match kind {
        "cm" => ("v1", "ConfigMap", "shop"),
        "pvc" => ("v1", "PersistentVolumeClaim", "shop"),
        "pv" => ("v1", "PersistentVolume", ""),
        "ns" => ("v1", "Namespace", ""),
        "pod" => ("v1", "Pod", "shop"),
        "rs" => ("apps/v1", "ReplicaSet", "shop"),
        "deploy" => ("apps/v1", "Deployment", "shop"),
        _ => ("example.test/v1", "Issuer", ""),
    };
    let mut object = serde_json::json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name, "namespace": namespace}});
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let patch = match key {
            "uses" => format!("spec: {{containers: [], volumes: [{{configMap: {{name: {value}}}}}]}}"),
            "binds" => format!("spec: {{volumeName: {value}}}"),
            "owner" => format!("metadata: {{ownerReferences: [{{apiVersion: apps/v1, kind: ReplicaSet, uid: {value}}}]}}"),
            "uid" | "namespace" => format!("metadata: {{{key}: {value}}}"),
            "mode" => format!("metadata: {{labels: {{yolean.se/converge-mode: {value}}}}}"),
            "tier" => "metadata: {labels: {tier: web}}".into(),
            "marked" => "metadata: {annotations: {yconverge/prune: 'false'}}".into(),
            "argo" => "metadata: {annotations: {argocd.argoproj.io/sync-options: Delete=false}}".into(),
            "finalized" => "metadata: {finalizers: [example.test/cleanup]}".into(),
            "terminating" => "metadata: {deletionTimestamp: now}".into(),
            "added-to" => "metadata: {annotations: {yconverge/added-to: 'true'}, managedFields: [{manager: y-cluster, operation: Apply}]}".into(),
            _ => panic!("unknown word {word}"),
        };
        json_patch::merge(&mut object, &yaml(&patch));
    }
    object
}

fn objects(list: &str) -> Vec<Value> {
    list.split(", ").filter(|text| !text.is_empty()).map(object).collect()
}

fn listing(list: &str) -> Inventory {
    objects(list).iter().map(|it| (ObjectId::of(it), InventoryEntry::with_uid(it.name()))).collect()
}

/// The plan has the steps `db` and `app`, in that order. Each field is a list for `objects`.
#[derive(Default)]
struct Case {
    app_lists: &'static str,
    app_renders: &'static str,
    db_lists: &'static str,
    db_renders: &'static str,
    /// What the cluster has, besides or in place of the plain objects that the inventories list.
    live: &'static str,
    others_list: &'static str,
    skips_db: bool,
    /// `app` does not depend on `db`.
    is_independent: bool,
    selector: &'static str,
    edit_facts: Option<fn(&mut Facts)>,
}

impl Case {
    /// The rounds in order, with a `|` between two.
    fn plan(&self, removal: Removal) -> String {
        let options = RunOptions { selector: Some(self.selector.parse().unwrap()), ..RunOptions::default() };
        let texts = |list| objects(list).into_iter().map(|object| object.to_string());
        let summaries = [self.db_renders, self.app_renders].map(|list| {
            let sources: Vec<_> = texts(list).map(|text| SourceObject::source_from_yaml(&text)).collect();
            RenderSummary::of(&sources, &options, HashSet::new())
        });
        let mut sources: Vec<_> = texts(self.app_renders).map(|text| Object::from_yaml(&text)).collect();
        sources.retain(|source| options.selects(&source.value));
        let roles = match removal {
            _ if removal.is_delete() => [Role::Untouched, Role::Deleted(&sources)],
            _ if self.skips_db => [Role::Untouched, Role::Applied],
            _ => [Role::Applied; 2],
        };
        let steps =
            [("db", self.db_lists), ("app", self.app_lists)].into_iter().zip(roles).zip(&summaries).map(
                |(((name, listed), role), summary)| PruneStep {
                    name: name.into(),
                    role,
                    depends_on: if name == "app" && !self.is_independent { vec![0] } else { Vec::new() },
                    desired: summary.resolve("shop", |_| None),
                    inventory: Some((name.parse().unwrap(), listing(listed))),
                },
            );
        let prune = Prune::new(removal, options.selector(), steps.collect());
        let mut facts = self.facts(&prune);
        self.edit_facts.inspect(|edit| edit(&mut facts));
        let show = |(at, verdict): (usize, Verdict)| match (&prune.candidates[at].id.name, verdict) {
            (name, Verdict::Delete(cascade)) if cascade.detached.is_empty() => format!("delete {name}"),
            (name, Verdict::Delete(cascade)) => {
                format!("delete {name} without {}", cascade.detached[0].name())
            }
            (name, Verdict::Keep(reason)) => format!("keep {name}: {reason}"),
            (name, Verdict::Unreadable(_)) => format!("Unreadable {name}"),
            (name, other) => format!("{other:?} {name}"),
        };
        let rounds = plan_prune(&prune, &facts).into_iter();
        Vec::from_iter(rounds.map(|round| Vec::from_iter(round.verdicts.into_iter().map(show)).join(", ")))
            .join(" | ")
    }

    fn facts(&self, prune: &Prune) -> Facts {
        let all = [self.db_lists, self.app_lists, self.live].into_iter().flat_map(objects);
        let cluster: HashMap<_, _> = all.map(|object| (ObjectId::of(&object), object)).collect();
        let select = |is_wanted: &dyn Fn(&ObjectId) -> bool| -> Vec<Value> {
            cluster.iter().filter(|(id, _)| is_wanted(id)).map(|(_, object)| object.clone()).collect()
        };
        let (mut live, mut around) = (HashMap::new(), Surroundings::default());
        for id in prune.candidates.iter().map(|candidate| &candidate.id) {
            let found = cluster.get(id).map(|object| (ApiResource::namespaced("", "", ""), object.clone()));
            live.insert(id.clone(), Ok(found));
            for list in needs::user_lists(id) {
                around.users.insert(list.clone(), Ok(select(&|other| other.group_kind() == list.0)));
            }
            let data = select(&|other| DATA_KINDS.contains(&other.group_kind()));
            let staying = select(&|other| prune.position(other).is_some());
            around
                .owner_graphs
                .insert(id.namespace.clone(), Ok(OwnerGraph::new(&data, &staying, HashMap::new())));
            around.contents.insert(id.clone(), Ok(select(&|other| other.namespace == id.name)));
        }
        let mut theirs = format::to_config_map(
            &"theirs".parse().unwrap(),
            &listing(self.others_list),
            &[].into(),
            &[],
            &Default::default(),
        )
        .unwrap();
        json::set(&mut theirs, &["data", "version"], "7".into());
        let other_inventories = Ok(OtherInventories::among([&theirs].into_iter(), &[]));
        Facts {
            live,
            other_inventories,
            surroundings: around,
            pending: HashMap::new(),
            settled: HashMap::new(),
            stuck: Default::default(),
            kept_in_diff: Default::default(),
        }
    }
}

fn lists(app_lists: &'static str) -> Case {
    Case { app_lists, ..Case::default() }
}

fn down<T>() -> Result<T, ApiError> {
    Err(ApiError::new(Cause::Unavailable, "down"))
}

fn id(text: &str) -> ObjectId {
    ObjectId::of(&object(text))
}

#[track_caller]
fn check(removal: Removal, table: impl IntoIterator<Item = (Case, &'static str)>) {
    for (case, expected) in table {
        assert_eq!(case.plan(removal), expected);
    }
}

#[test]
fn each_reason_keeps_an_object_from_a_prune() {
    let with_facts = |edit| Case { edit_facts: Some(edit), ..lists("cm/a") };
    check(
        Removal::Prune,
        [
            (lists("cm/a"), "delete a"),
            (lists("cm/a argo"), "delete a"),
            (Case { app_renders: "cm/a", ..lists("cm/a") }, ""),
            (
                Case { live: "cm/a uid=new", ..lists("cm/a") },
                "keep a: someone else has created it since it was applied",
            ),
            (lists("cm/a marked"), "keep a: it has the keep mark yconverge/prune: \"false\""),
            (
                Case { others_list: "cm/a", ..lists("cm/a") },
                "keep a: the inventory default/theirs lists it too",
            ),
            (lists("pvc/a"), "keep a: deleting it could destroy data; delete it by hand"),
            (
                lists("cm/a added-to"),
                "keep a: your manifest only added to it, and the rest belongs to someone else",
            ),
            (Case { db_renders: "cm/a", ..lists("cm/a") }, "HandOver(0) a"),
            (
                Case { db_renders: "cm/a", skips_db: true, ..lists("cm/a") },
                "keep a: it has moved to db, which this run has not applied",
            ),
            (Case { live: "pod/p uses=a", ..lists("cm/a") }, "keep a: it is still in use by pod/p"),
            (
                Case { db_renders: "deploy/d uses=a", ..lists("cm/a") },
                "keep a: it is still in use by deployment.apps/d",
            ),
            (
                Case { live: "pvc/data owner=a", ..lists("cm/a") },
                "keep a: it owns persistentvolumeclaim/data, whose data would be deleted with it",
            ),
            (
                with_facts(|facts| facts.surroundings.users.clear()),
                "keep a: cannot tell whether it is in use: it was not read",
            ),
            (
                with_facts(|facts| _ = facts.surroundings.owner_graphs.insert("shop".into(), down())),
                "keep a: cannot tell what would be garbage-collected with it: down",
            ),
            (
                with_facts(|facts| facts.stuck = [(1, id("pod/p"))].into()),
                "keep a: pod/p has yet to go, and may need it",
            ),
            (with_facts(|facts| facts.stuck = [(0, id("pod/p"))].into()), "delete a"),
            (with_facts(|facts| facts.other_inventories = down()), "Unreadable a"),
            (with_facts(|facts| _ = facts.live.insert(id("cm/a"), down())), "Unreadable a"),
            (with_facts(|facts| _ = facts.live.insert(id("cm/a"), Ok(None))), "Forget a"),
        ],
    );
    check(Removal::None, [(lists("cm/a, pvc/b"), "LeftOver a, Ignore b")]);
}

#[test]
fn each_reason_keeps_an_object_from_a_delete() {
    let found = |app_renders| Case { app_renders, live: "cm/a", ..Case::default() };
    let never_applied = "keep a: nothing shows that this step has applied it";
    check(
        Removal::Delete,
        [
            (found("cm/a"), never_applied),
            (found("cm/a mode=create"), never_applied),
            (found("cm/a mode=serverside"), never_applied),
            (Case { app_renders: "cm/a mode=create", ..lists("cm/a") }, "delete a"),
            (
                Case { app_renders: "cm/a marked", ..lists("cm/a") },
                "keep a: it has the keep mark yconverge/prune: \"false\"",
            ),
            (
                lists("cm/a argo"),
                "keep a: it has the keep mark argocd.argoproj.io/sync-options: \"Delete=false\"",
            ),
            (lists("pvc/a"), "keep a: deleting it could destroy data; --delete-data deletes it too"),
            (
                Case { db_renders: "issuer/a namespace=shop", ..lists("issuer/a") },
                "keep a: the source of db has it too",
            ),
            (
                Case { selector: "tier", app_renders: "cm/c", ..lists("cm/a tier, cm/b, cm/c tier") },
                "delete a | Ignore b, Ignore c",
            ),
        ],
    );
    let holds_namespace = "keep shop: configmap/a in shop has to stay";
    check(
        Removal::DeleteData,
        [
            (lists("ns/shop, pvc/a"), "delete a | delete shop"),
            (
                lists("pvc/a added-to"),
                "keep a: your manifest only added to it, and the rest belongs to someone else",
            ),
            (Case { db_renders: "cm/a", ..lists("ns/shop") }, holds_namespace),
            (Case { others_list: "cm/a", ..lists("ns/shop") }, holds_namespace),
            (Case { live: "cm/a marked", ..lists("ns/shop") }, holds_namespace),
            (Case { live: "cm/a added-to", ..lists("ns/shop") }, holds_namespace),
            (
                Case { selector: "tier", ..lists("ns/shop tier, cm/a") },
                "Ignore a, keep shop: configmap/a in shop has to stay",
            ),
            (
                Case { live: "pvc/a binds=v", ..lists("pv/v") },
                "keep v: it is still in use by persistentvolumeclaim/a",
            ),
        ],
    );
}

#[test]
fn a_user_that_goes_holds_nothing_back_and_goes_first() {
    let pods = "rs/r owner=d uses=a, pod/p owner=r uses=a";
    check(
        Removal::Prune,
        [
            (Case { db_lists: "cm/b", ..lists("cm/a, deploy/d") }, "delete d | delete a | delete b"),
            (Case { db_lists: "deploy/d uses=a", live: pods, ..lists("cm/a") }, "delete d | delete a"),
            (Case { live: "pod/p uses=a terminating", ..lists("cm/a") }, "delete a"),
            (Case { live: "pod/p uses=a owner=gone", ..lists("cm/a") }, "delete a"),
            (
                Case {
                    edit_facts: Some(|facts| _ = facts.settled.insert(id("deploy/d"), Settled::Deleted)),
                    live: pods,
                    ..lists("cm/a, deploy/d")
                },
                "delete a",
            ),
            (
                Case {
                    edit_facts: Some(|facts| {
                        _ = facts.settled.insert(id("deploy/d"), Settled::As(Verdict::Ignore))
                    }),
                    ..lists("cm/a, deploy/d uses=a")
                },
                "keep a: it is still in use by deployment.apps/d",
            ),
            (lists("cm/a, cm/b owner=a"), "delete a, delete b"),
            (
                lists("cm/a, cm/b owner=a marked"),
                "delete a without b | keep b: it has the keep mark yconverge/prune: \"false\"",
            ),
        ],
    );
    let was_gone = Case {
        edit_facts: Some(|facts| _ = facts.settled.insert(id("cm/a"), Settled::As(Verdict::Forget))),
        ..lists("cm/a, ns/shop")
    };
    check(
        Removal::DeleteData,
        [(lists("pv/v, pvc/a binds=v"), "delete a | delete v"), (was_gone, "delete shop")],
    );
}

#[test]
fn steps_go_side_by_side_unless_one_may_need_the_other() {
    let plan = |is_independent, live| {
        let (db_lists, app_lists) = ("cm/a", "cm/b, pod/c");
        Case { db_lists, app_lists, live, is_independent, ..Case::default() }.plan(Removal::Prune)
    };
    assert_eq!(plan(true, ""), "delete c | delete a, delete b");
    assert_eq!(plan(false, ""), "delete c | delete b | delete a");
    assert_eq!(plan(true, "cm/b finalized"), "delete c | delete b | delete a");
}
