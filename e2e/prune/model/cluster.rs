//! What is in the cluster, who made it, and what other people do to it.

use std::collections::{BTreeMap, BTreeSet};

use lab::{Lab, MODE_LABEL, Value, eventually};

use super::Command;
use super::source::{KEEP_MARK, Object, REVISION, Source, Step};
use crate::support::{cluster_scoped_crd, entries};

const COLLECTIONS: [&str; 9] = [
    "/apis/apps/v1/namespaces/<ns>/deployments",
    "/api/v1/namespaces/<ns>/configmaps",
    "/api/v1/namespaces/<ns>/secrets",
    "/api/v1/namespaces/<ns>/serviceaccounts",
    "/api/v1/namespaces/<ns>/persistentvolumeclaims",
    "/apis/<ns>.example.test/v1/things",
    "/api/v1/namespaces?fieldSelector=metadata.name=<ns>-annex",
    "/api/v1/namespaces/<ns>-annex/configmaps",
    "/api/v1/namespaces/<ns>-annex/persistentvolumeclaims",
];

/// The model knows this from the history. It never asks the plugin's own records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// A run created it.
    Ours,
    /// Someone else created it, and at most a server-side source has added to it.
    Theirs,
    /// A source took it over, or met it when no inventory listed it. It may be deleted or kept.
    Unclear,
}

#[derive(Clone, Debug)]
pub struct Live {
    pub uid: Value,
    pub origin: Origin,
    pub revision: Option<usize>,
    pub marked: bool,
    pub selected: bool,
    pub listed_by: BTreeSet<Step>,
}

pub type Snapshot = BTreeMap<Object, Live>;

pub struct Cluster<'a> {
    pub lab: &'a Lab,
    pub live: Snapshot,
}

impl Cluster<'_> {
    pub fn new(lab: &Lab) -> Cluster<'_> {
        lab.create(cluster_scoped_crd());
        lab.kubectl("wait --for=condition=Established crd/things.<ns>.example.test");
        Cluster { lab, live: Snapshot::new() }
    }

    /// Replaces whatever has the name. A workload counts as whole, and the annex may not exist.
    pub fn create_as_someone_else(&mut self, object: Object) {
        if matches!(object, Object::Web | Object::Annex) || object.is_in_annex() {
            return;
        }
        println!("someone else creates {object:?}");
        let mut theirs = object.manifest().annotation("example.test/team", "other");
        // A source that sets all of an object's content takes it over, so theirs has a key of its own.
        if matches!(object, Object::Settings | Object::Notes | Object::Login) {
            theirs = theirs.set("/data/theirs", "b3du");
        }
        self.lab.write("theirs.json", Value::from(theirs).to_string());
        self.lab.kubectl("replace --force --validate=false --field-manager=other --filename theirs.json");
        self.read(Origin::Theirs);
    }

    pub fn read_after(&mut self, command: Command, source: &Source) {
        for (object, live) in &mut self.live {
            let is_met = source.objects[object].steps.iter().any(|step| command.acts_on(*step));
            if is_met && live.origin == Origin::Ours && live.listed_by.is_empty() {
                live.origin = Origin::Unclear;
            }
        }
        self.read(Origin::Ours);
    }

    fn read(&mut self, origin_of_new: Origin) {
        let mut items = Vec::new();
        eventually("all that a killed run began to delete is gone", || {
            items = COLLECTIONS.iter().flat_map(|path| self.lab.list(path)).collect();
            items.iter().all(|item| item["metadata"]["deletionTimestamp"].is_null())
        });
        let find = |name: &str| items.iter().find(|item| item["metadata"]["name"] == name);
        let earlier = std::mem::take(&mut self.live);
        for object in Object::ALL {
            let name = object.name().replace("<ns>", self.lab.namespace());
            let Some(metadata) = find(&name).map(|item| &item["metadata"]) else { continue };
            let (uid, labels, annotations) =
                (&metadata["uid"], &metadata["labels"], &metadata["annotations"]);
            let revision = annotations[REVISION].as_str().map(|text| text.parse().unwrap());
            let origin = match earlier.get(&object).filter(|live| live.uid == *uid).map(|live| live.origin) {
                None => origin_of_new,
                Some(Origin::Theirs) if revision.is_some() && labels[MODE_LABEL].is_null() => Origin::Unclear,
                Some(origin) => origin,
            };
            let lists = |step: &Step| {
                let listed = find(&format!("{}-list", step.dir())).map(entries).unwrap_or_default();
                listed.iter().any(|it| it["name"] == name && (it["uid"] == *uid || it["intent"].is_string()))
            };
            let (marked, selected) = (annotations[KEEP_MARK] == "false", labels["selected"] == "true");
            let listed_by = Step::ALL.into_iter().filter(lists).collect();
            self.live
                .insert(object, Live { uid: uid.clone(), origin, revision, marked, selected, listed_by });
        }
    }
}
