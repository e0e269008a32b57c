//! Skipping must not show: after random edits and random drift, a namespace that we converge
//! equals one that kubectl applies in full, and `--diff` has foretold each change.
//!
//! `SEED=3 ROUNDS=30 make test ONLY=differential` explores further.

mod subjects;

use std::collections::BTreeMap;
use std::env;

use lab::{Lab, Manifest, Value, crd, json, namespace, object};

use self::subjects::{Subject, subjects};
use crate::support::{Dice, lab, seed};

const OURS: &str = "<ns>-ours";
const THEIRS: &str = "<ns>-theirs";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Objects by `Kind/name`.
type State = BTreeMap<String, Value>;

#[test]
fn plain_objects_end_as_kubectl_apply_leaves_them() {
    Trial::new(seed(1), None).play("KUBECTL_OPENAPIV3_PATCH=false kubectl apply -k theirs");
}

#[test]
fn server_side_objects_end_as_a_server_side_apply_leaves_them() {
    Trial::new(seed(2), Some("serverside-force"))
        .play("kubectl apply -k theirs --server-side --force-conflicts --field-manager=y-cluster");
}

/// No one kubectl command does what the five modes do, so only the forecast is put to the test.
#[test]
fn a_diff_foretells_each_change_and_each_refusal_in_all_five_modes() {
    let modes = [None, Some("create"), Some("replace"), Some("serverside"), Some("serverside-force")];
    let mut trial = Trial::new(seed(3), None);
    let first = trial.dice.below(modes.len());
    for (subject, mode) in trial.subjects.iter_mut().zip(modes.iter().cycle().skip(first)) {
        mode.iter()
            .for_each(|mode| subject.source["metadata"]["labels"]["yolean.se/converge-mode"] = json!(mode));
    }
    let mut live = State::new();
    for round in 0..=rounds() {
        trial.shake(round, &live);
        let [mut before, _] = trial.states();
        let mut foretold = trial.lab.run("-k ours --diff -o json").json();
        let mut run = trial.lab.run("-k ours");
        let objects = foretold["steps"][0]["objects"].as_array().unwrap().clone();
        assert_eq!(run.code() == Some(0), foretold["ok"] == true, "{}{foretold}\n{run}", trial.story);
        // The mode `serverside` refuses an object whose field someone else has taken.
        for refused in objects.iter().filter(|object| object["action"] == "failed") {
            let [kind, name] = ["kind", "name"].map(|key| refused[key].as_str().unwrap());
            let kind = if kind == "Thing" { "things.<ns>.example.test" } else { kind };
            trial.lab.kubectl(&format!("delete {kind} {name} --namespace={OURS}"));
        }
        if foretold["ok"] == false {
            [before, _] = trial.states();
            foretold = trial.lab.run("-k ours --diff -o json").json();
            run = trial.lab.run("-k ours").succeeds();
        }
        [live, _] = trial.states();
        check_forecast(&foretold, &before, &live, &format!("{}{run}", trial.story));
    }
}

fn rounds() -> usize {
    env::var("ROUNDS").map_or(4, |rounds| rounds.parse().unwrap())
}

impl Dice {
    /// Sets one of the fields to one of its values, or removes it.
    fn change(&mut self, target: &mut Value, fields: &[(String, Vec<Value>)]) {
        let (pointer, values) = self.pick(fields);
        match values.get(self.below(values.len() + 1)) {
            Some(value) => {
                let holder =
                    object("", "", "").set("/it", target.take()).set(&format!("/it{pointer}"), value.clone());
                *target = Value::from(holder)["it"].take();
            }
            None => remove(target, pointer),
        }
    }
}

struct Trial {
    lab: Lab,
    dice: Dice,
    subjects: Vec<Subject>,
    /// What has happened so far, for the message of a failure.
    story: String,
}

impl Trial {
    fn new(seed: u64, mode: Option<&str>) -> Trial {
        let (lab, mut dice) = (lab(), Dice(seed));
        lab.create(crd("<ns>.example.test"));
        lab.create(namespace(OURS));
        lab.create(namespace(THEIRS));
        lab.kubectl("wait --for=condition=established crd/things.<ns>.example.test");
        let mut subjects = subjects(&format!("{}.example.test", lab.namespace()), mode);
        for subject in &mut subjects {
            for _ in 0..subject.fields.len() {
                dice.change(&mut subject.source, &subject.fields);
            }
        }
        lab.step("ours").resource("../base").kustomize("namespace", OURS);
        lab.step("theirs").resource("../base").kustomize("namespace", THEIRS);
        Trial { lab, dice, subjects, story: format!("seed {seed}\n") }
    }

    fn play(mut self, kubectl: &str) {
        let (mut live, mut spared) = (State::new(), 0);
        for round in 0..=rounds() {
            self.shake(round, &live);
            let [before, _] = self.states();
            let foretold = self.lab.run("-k ours --diff -o json").json();
            let (ours, theirs) = (self.lab.run("-k ours"), self.lab.sh(kubectl));

            let story = format!("{}{ours}\n{theirs}", self.story);
            assert_eq!((ours.code(), theirs.code()), (Some(0), Some(0)), "{story}");
            let [after, expected] = self.states();
            assert_eq!(after.len(), self.subjects.len(), "{story}");
            for (name, object) in &after {
                let gap = json_patch::diff(&expected[name], object);
                assert!(gap.is_empty(), "our {name} differs by {gap} from {}\n{story}", expected[name]);
            }
            check_forecast(&foretold, &before, &after, &story);
            let writes = ours.writes();
            spared += usize::from(writes.len() < after.len());
            live = after;
        }
        assert!(spared > 0, "nothing was ever skipped\n{}", self.story);
    }

    /// Edits some sources, and lets some other objects drift.
    fn shake(&mut self, round: usize, live: &State) {
        self.story += &format!("round {round}\n");
        // An object that is edited is always sent, so only the others put skipping to the test.
        for (place, index) in self.shuffled().into_iter().enumerate() {
            match place {
                _ if round == 0 => {}
                0..3 => self.edit(index),
                3..8 => self.drift(index, live),
                _ => {}
            }
        }
        let sources = self.subjects.iter().map(|subject| format!("---\n{:#}\n", subject.source));
        self.lab.write("base/objects.yaml", sources.collect::<String>());
        self.lab.step("base").resource("objects.yaml");
    }

    fn shuffled(&mut self) -> Vec<usize> {
        let mut left: Vec<_> = (0..self.subjects.len()).collect();
        (0..left.len()).map(|_| left.remove(self.dice.below(left.len()))).collect()
    }

    fn edit(&mut self, index: usize) {
        let subject = &mut self.subjects[index];
        let old = subject.source.clone();
        for _ in 0..=self.dice.below(3) {
            self.dice.change(&mut subject.source, &subject.fields);
        }
        self.story += &format!("  edit {}: {}\n", name_of(&old), json_patch::diff(&old, &subject.source));
    }

    /// Does the same to the object in both namespaces, as someone else would.
    fn drift(&mut self, index: usize, live: &State) {
        let subject = &self.subjects[index];
        let name = name_of(&subject.source);
        let twin = |namespace| {
            let text = |pointer| subject.source.pointer(pointer).unwrap().as_str().unwrap();
            object(text("/apiVersion"), text("/kind"), text("/metadata/name")).namespace(namespace)
        };
        let twins: [Manifest; 2] = [OURS, THEIRS].map(twin);
        self.lab.write("twins.json", twins.map(|twin| Value::from(twin).to_string()).concat());
        if self.dice.below(15) == 0 {
            self.story += &format!("  delete {name}\n");
            self.lab.kubectl("delete --ignore-not-found --filename twins.json");
            return;
        }
        let mut drifted = live[&name].clone();
        for _ in 0..=self.dice.below(2) {
            self.dice.change(&mut drifted, &[&subject.fields[..], &subject.foreign].concat());
        }
        let patch = json_patch::diff(&live[&name], &drifted);
        self.lab.write("drift.json", patch.to_string());
        // The server may find the result invalid, and then it does so for both.
        let outcome = self.lab.sh("kubectl patch --filename twins.json --type=json --patch-file drift.json");
        self.story += &format!("  drift {name}: {patch} (exit {:?})\n", outcome.code());
    }

    /// Ours and theirs.
    fn states(&self) -> [State; 2] {
        let kinds = "configmaps,secrets,services,serviceaccounts,deployments,statefulsets,cronjobs,roles,\
                     rolebindings,networkpolicies,limitranges,things.<ns>.example.test";
        let flags = "--all-namespaces --selector=trial=<ns> --output=json";
        let list: Value = serde_json::from_str(&self.lab.kubectl(&format!("get {kinds} {flags}"))).unwrap();
        ["-ours", "-theirs"].map(|side| {
            let is_here = |item: &&Value| item["metadata"]["namespace"].as_str().unwrap().ends_with(side);
            let items = list["items"].as_array().unwrap().iter().filter(is_here);
            items.map(|item| (name_of(item), comparable(item.clone()))).collect()
        })
    }
}

/// Each patch of the diff leads from the object before the run to the one after it.
fn check_forecast(report: &Value, before: &State, after: &State, story: &str) {
    for entry in report["steps"][0]["objects"].as_array().unwrap() {
        let name = format!("{}/{}", entry["kind"].as_str().unwrap(), entry["name"].as_str().unwrap());
        let Some(old) = before.get(&name) else {
            assert_eq!(entry["action"], "created", "{name}\n{story}");
            continue;
        };
        let [mut foretold, real] = [old, &after[&name]].map(|object| visible(object.clone()));
        assert_eq!(
            entry.get("patch").is_some(),
            foretold != real,
            "{entry} for {foretold} to {real}\n{story}"
        );
        // A Secret's patch is masked.
        if entry["kind"] != "Secret"
            && let Some(patch) = entry.get("patch")
        {
            let patch: json_patch::Patch = serde_json::from_value(patch.clone()).unwrap();
            json_patch::patch(&mut foretold, &patch).unwrap();
            assert_eq!(foretold, real, "{entry}\n{story}");
        }
    }
}

fn name_of(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

/// Without what has to differ between two namespaces. The record of the last apply stays, as the
/// next one goes by it.
fn comparable(mut object: Value) -> Value {
    let annotation = object["metadata"]["annotations"][LAST_APPLIED].as_str();
    let mut last: Value = annotation.map(|text| serde_json::from_str(text).unwrap()).unwrap_or_default();
    remove(&mut last, "/metadata/namespace");
    for field in ["namespace", "uid", "resourceVersion", "generation", "creationTimestamp"] {
        remove(&mut object, &format!("/metadata/{field}"));
    }
    for pointer in ["/status", "/spec/clusterIP", "/spec/clusterIPs"] {
        remove(&mut object, pointer);
    }
    for annotation in [LAST_APPLIED, "deployment.kubernetes.io/revision"] {
        remove(&mut object, &format!("/metadata/annotations/{}", annotation.replace('/', "~1")));
    }
    object["lastApplied"] = last;
    object
}

/// What a diff shows of a comparable object.
fn visible(mut object: Value) -> Value {
    remove(&mut object, "/lastApplied");
    if object["metadata"]["annotations"] == json!({}) {
        remove(&mut object, "/metadata/annotations");
    }
    object
}

fn remove(object: &mut Value, pointer: &str) {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        fields.remove(&key.replace("~1", "/"));
    }
}
