//! What the manual promises about one run, whatever came before it.

use lab::Outcome;

use super::cluster::{Live, Origin, Snapshot};
use super::source::{Object, Source, Step};
use super::{Command, Verb};

/// One run, with the cluster before and after it.
pub struct Transition<'a> {
    pub source: &'a Source,
    pub command: Command,
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    pub outcome: &'a Outcome,
}

impl Transition<'_> {
    pub fn broken_promises(&self) -> Vec<String> {
        let mut broken = Vec::new();
        for object in Object::ALL {
            let (before, after) = (self.before.get(&object), self.after.get(&object));
            let removal = before.and_then(|before| match after.filter(|after| after.uid == before.uid) {
                None => self.wrongly_deleted(object, before),
                Some(after) => self.wrongly_kept(object, before, after),
            });
            for fault in removal.into_iter().chain(self.wrongly_applied(object, before, after)) {
                broken.push(format!("{object:?} {fault}\n  before: {before:?}\n  after: {after:?}"));
            }
        }
        broken
    }

    fn wrongly_applied(&self, object: Object, before: Option<&Live>, after: Option<&Live>) -> Option<String> {
        let declared = &self.source.objects[&object];
        let is_new = after.is_some_and(|after| before.is_none_or(|before| before.uid != after.uid));
        let is_listed = after.is_some_and(|after| !after.listed_by.is_empty());
        let is_left_alone = declared.mode == Some("create") && before.is_some();
        let is_current =
            after.is_some_and(|after| is_left_alone || after.revision == Some(declared.revision));
        let fault = if !self.applies(object) {
            let is_edited =
                before.zip(after).is_some_and(|(before, after)| before.revision != after.revision);
            (is_new || is_edited).then_some("was written by a run that does not apply it")
        } else if is_new && !is_listed && !self.may_go_unlisted(object) {
            Some("was created, and no inventory lists it")
        } else {
            (self.has_finished() && !is_current).then_some("does not match the source")
        };
        fault.map(String::from)
    }

    fn wrongly_deleted(&self, object: Object, live: &Live) -> Option<String> {
        let declared = &self.source.objects[&object];
        if self.applies(object) && declared.mode == Some("replace") {
            return None;
        }
        // A Namespace takes with it whatever is in it and unknown to the run.
        let is_unknown = live.listed_by.is_empty() && !self.is_rendered_by(object, Command::knows);
        if object.is_in_annex() && !self.after.contains_key(&Object::Annex) && is_unknown && !live.marked {
            return None;
        }
        let reason = self.reason_to_ignore(object, live).or(self.reason_to_keep(object, live))?;
        Some(format!("was deleted, although {reason}"))
    }

    fn wrongly_kept(&self, object: Object, before: &Live, after: &Live) -> Option<String> {
        let is_candidate = self.reason_to_ignore(object, before).is_none();
        let has_reason = self.reason_to_keep(object, before).is_some() || self.is_in_doubt(object, before);
        let is_dropped = !before.listed_by.is_empty() && after.listed_by.is_empty();
        let is_lost = is_dropped && before.origin == Origin::Ours && !self.may_go_unlisted(object);
        let fault = if !self.has_finished() {
            (is_lost && !has_reason).then_some("dropped out of the inventories")
        } else if is_candidate && !has_reason {
            Some("was not deleted, and nothing keeps it")
        } else if self.has_note(object) {
            None
        } else if is_candidate && before.origin == Origin::Ours {
            Some("was kept with no note")
        } else {
            is_lost.then_some("dropped out of the inventories with no note")
        };
        fault.map(String::from)
    }

    /// Why the run has no business deleting the object.
    fn reason_to_ignore(&self, object: Object, live: &Live) -> Option<&'static str> {
        let Command { verb, has_selector, .. } = self.command;
        let is_target = self.is_rendered_by(object, Command::acts_on);
        let is_spared = |command: Command, step| command.knows(step) && !command.acts_on(step);
        let is_listed = |acted_on| live.listed_by.iter().any(|step| self.command.acts_on(*step) == acted_on);
        let is_selected = if is_target { self.source.objects[&object].selected } else { live.selected };
        first_that_holds([
            (verb == Verb::Apply, "the run has neither --prune nor --delete"),
            (verb == Verb::Prune && has_selector, "a run with -l prunes nothing"),
            (verb == Verb::Prune && is_target, "it is in the source"),
            (has_selector && !is_selected, "the selector leaves it out"),
            (self.is_rendered_by(object, is_spared), "a dependency renders it"),
            (is_listed(false), "another inventory lists it"),
            (!is_target && !is_listed(true), "the run neither renders nor lists it"),
        ])
    }

    /// Why an object that is up for deletion has to stay.
    fn reason_to_keep(&self, object: Object, live: &Live) -> Option<&'static str> {
        let declared = &self.source.objects[&object];
        let is_target = self.is_rendered_by(object, Command::acts_on);
        // An apply would take such an object over, so --delete may take it too.
        let is_claimed = is_target && matches!(declared.mode, None | Some("replace"));
        first_that_holds([
            (live.marked, "it has a keep mark"),
            (is_target && declared.marked, "its source has a keep mark"),
            (live.origin == Origin::Theirs && !is_claimed, "someone else created it"),
            (object.is_data() && self.command.verb != Verb::DeleteData, "it holds data"),
            (object.is_needed_by_web() && self.after.contains_key(&Object::Web), "Web needs it"),
        ])
    }

    /// Whether the manual allows both outcomes.
    fn is_in_doubt(&self, object: Object, live: &Live) -> bool {
        let is_web_declared = self.is_rendered_by(Object::Web, Command::knows);
        let is_web_going = self.command.verb.is_delete() && self.before.contains_key(&Object::Web);
        let has_contents = |object: Object| {
            object.is_in_annex()
                && (self.after.contains_key(&object) || self.is_rendered_by(object, Command::knows))
        };
        live.origin != Origin::Ours
            || live.listed_by.is_empty() && self.source.objects[&object].mode.is_some()
            || object.is_needed_by_web() && is_web_declared && !is_web_going
            || object == Object::Annex && Object::ALL.into_iter().any(has_contents)
    }

    /// A step with no inventory lists nothing, and neither does one that marks a `create` object.
    fn may_go_unlisted(&self, object: Object) -> bool {
        let declared = &self.source.objects[&object];
        declared.steps.iter().any(|step| !self.source.has_inventory(*step))
            || declared.marked && declared.mode == Some("create")
    }

    fn applies(&self, object: Object) -> bool {
        let is_selected = !self.command.has_selector || self.source.objects[&object].selected;
        !self.command.verb.is_delete() && is_selected && self.is_rendered_by(object, Command::acts_on)
    }

    fn is_rendered_by(&self, object: Object, counts: impl Fn(Command, Step) -> bool) -> bool {
        self.source.objects[&object].steps.iter().any(|step| counts(self.command, *step))
    }

    fn has_finished(&self) -> bool {
        self.outcome.code().is_some()
    }

    fn has_note(&self, object: Object) -> bool {
        let name = object.name().replace("<ns>", "");
        let mut subjects = self.outcome.stderr().lines().filter_map(|line| line.split_once(" is kept"));
        subjects.any(|(subject, _)| subject.split(" in ").next().is_some_and(|it| it.ends_with(&name)))
    }
}

fn first_that_holds<const N: usize>(reasons: [(bool, &'static str); N]) -> Option<&'static str> {
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}
