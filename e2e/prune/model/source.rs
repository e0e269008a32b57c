//! The objects that a history plays with, and what the two steps say about them.

use std::collections::{BTreeMap, BTreeSet};

use lab::{Lab, Manifest, claim, configmap, deployment, json, namespace, object, secret, thing};

use crate::support::Dice;

pub const KEEP_MARK: &str = "yconverge/prune";
/// The annotation that each edit changes.
pub const REVISION: &str = "example.test/revision";

/// `app` depends on `db`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Db,
    App,
}

impl Step {
    pub const ALL: [Step; 2] = [Step::Db, Step::App];

    pub fn dir(self) -> &'static str {
        if self == Step::Db { "db" } else { "app" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    /// A Deployment that needs the next three.
    Web,
    Settings,
    Login,
    Account,
    Notes,
    Cache,
    /// A cluster-scoped custom object.
    Issuer,
    /// A Namespace that contains the next two. A step renders it if it renders one of them.
    Annex,
    Schema,
    Data,
}

use Object::*;

impl Object {
    pub const ALL: [Object; 10] = [Web, Settings, Login, Account, Notes, Cache, Issuer, Annex, Schema, Data];

    pub fn name(self) -> String {
        if self == Annex { "<ns>-annex".into() } else { format!("{self:?}").to_lowercase() }
    }

    pub fn is_data(self) -> bool {
        matches!(self, Cache | Annex | Data)
    }

    pub fn is_in_annex(self) -> bool {
        matches!(self, Schema | Data)
    }

    pub fn is_needed_by_web(self) -> bool {
        matches!(self, Settings | Login | Account)
    }

    pub fn manifest(self) -> Manifest {
        let name = &self.name();
        let manifest = match self {
            Web => deployment(name).replicas(0).set("/spec/template/spec/serviceAccountName", "account").set(
                "/spec/template/spec/containers/0/envFrom",
                json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}]),
            ),
            Settings | Notes | Schema => configmap(name, "1"),
            Login => secret(name, "made-up"),
            Account => object("v1", "ServiceAccount", name),
            Cache | Data => claim(name),
            Issuer => thing("<ns>.example.test", name),
            Annex => namespace(name),
        };
        if self.is_in_annex() { manifest.namespace(&Annex.name()) } else { manifest }
    }
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub steps: BTreeSet<Step>,
    pub mode: Option<&'static str>,
    pub revision: usize,
    pub marked: bool,
    /// Whether it matches the selector of the runs that have one.
    pub selected: bool,
}

pub struct Source {
    /// An object that has left the source is in no step.
    pub objects: BTreeMap<Object, Declaration>,
    db_has_inventory: bool,
}

impl Source {
    pub fn random(dice: &mut Dice) -> Source {
        let plain = Declaration { steps: [].into(), mode: None, revision: 0, marked: false, selected: true };
        let objects = Object::ALL.map(|object| (object, plain.clone())).into();
        let mut source = Source { objects, db_has_inventory: !dice.one_in(3) };
        println!("db has an inventory: {}", source.db_has_inventory);
        for object in Object::ALL {
            source.change(object, |declared| {
                (declared.steps, declared.mode) = (random_steps(dice), random_mode(object, dice));
                declared.selected = !dice.one_in(4);
            });
        }
        source
    }

    pub fn edit(&mut self, object: Object, dice: &mut Dice) {
        self.change(object, |declared| match dice.below(10) {
            0..4 => declared.steps = random_steps(dice),
            4..7 => declared.steps.clear(),
            7..9 => declared.mode = random_mode(object, dice),
            _ => declared.marked = !declared.marked,
        });
    }

    fn change(&mut self, object: Object, change: impl FnOnce(&mut Declaration)) {
        if object == Annex {
            return;
        }
        let declared = self.objects.get_mut(&object).unwrap();
        change(declared);
        declared.revision += 1;
        println!("{object:?} is now {declared:?}");
        let users = &self.objects[&Schema].steps | &self.objects[&Data].steps;
        self.objects.get_mut(&Annex).unwrap().steps = users;
    }

    pub fn has_inventory(&self, step: Step) -> bool {
        step == Step::App || self.db_has_inventory
    }

    pub fn write(&self, lab: &Lab) {
        for step in Step::ALL {
            // A selector that matches nothing is an error, so each step has one object that it matches.
            let mut manifests = vec![configmap(step.dir(), "1").label("selected", "true")];
            for (object, declared) in self.objects.iter().filter(|(_, it)| it.steps.contains(&step)) {
                let manifest = object.manifest().annotation(REVISION, &declared.revision.to_string());
                let manifest = manifest.label("selected", &declared.selected.to_string());
                let manifest = declared.mode.into_iter().fold(manifest, Manifest::mode);
                manifests.push(if declared.marked {
                    manifest.annotation(KEEP_MARK, "false")
                } else {
                    manifest
                });
            }
            let dir = lab.step(step.dir()).objects(manifests);
            if self.has_inventory(step) {
                dir.setting("inventory", format!("<ns>/{}-list", step.dir()));
            }
        }
        lab.step("app").depends_on(["../db"]);
    }
}

fn random_steps(dice: &mut Dice) -> BTreeSet<Step> {
    if dice.one_in(5) { Step::ALL.into() } else { [*dice.pick(&Step::ALL)].into() }
}

fn random_mode(object: Object, dice: &mut Dice) -> Option<&'static str> {
    let modes = ["create", "create", "replace", "serverside", "serverside", "serverside-force"];
    let mode = (!dice.one_in(3)).then(|| *dice.pick(&modes));
    // Replacing a PVC is a wish to lose its data, about which the manual promises nothing.
    mode.filter(|mode| *mode != "replace" || !object.is_data())
}
