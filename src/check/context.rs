//! What the checks of a step share.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use super::rollout;
use crate::cluster::client::Client;
use crate::cluster::contact::Cluster;
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;
use crate::plan::outcome::Outcome;
use crate::plan::references;
use crate::render::summary::RenderSummary;
use crate::steps::step::Step;
use crate::sys::cancel::Cancel;
use crate::text::count;

pub struct CheckContext<'a> {
    pub cluster: &'a Cluster<'a>,
    pub step: &'a Step,
    /// A new save may cut a check short.
    pub cancel: &'a Cancel,
    pub objects: &'a [Outcome],
    pub summary: Option<&'a RenderSummary>,
    /// What the earlier steps have changed. It is `None` in a run that writes nothing.
    pub changed: Option<&'a HashSet<ObjectId>>,
    /// The uids of Jobs whose events are from before this run.
    pub earlier_jobs: &'a [String],
    /// Nothing has been written, run or waited for since `objects` were read.
    pub is_fresh: &'a std::cell::Cell<bool>,
}

impl<'a> CheckContext<'a> {
    pub fn client(&self) -> Result<Client<'a>> {
        Ok(self.cluster.client()?.stopped_by(self.cancel).without_retries())
    }

    pub fn progress(&self, activity: String) {
        self.cluster.events.progress(self.step, activity);
    }

    pub fn rendered(&self, id: &ObjectId) -> Option<&'a Outcome> {
        self.objects.iter().find(|outcome| outcome.object.id == *id)
    }

    /// Names the old pods that a workload keeps although it has passed a wait.
    pub fn note_outdated_pods(&self, object: &Value) {
        if let outdated @ 1.. = rollout::outdated_pods(object) {
            let (name, pods) = (ObjectId::of(object).kubectl_name(), count(outdated, "pod"));
            self.cluster.events.note(format!(
                "{name} keeps {pods} of an earlier revision, as its update strategy is OnDelete"
            ));
        }
    }

    /// A Deployment keeps the condition of a missed progress deadline until a pod gets ready. If this run
    /// has since changed something that the pods need, the condition is no verdict, and is taken out.
    pub fn without_outdated_deadline(&self, mut object: Value) -> Value {
        let missed = |object: &Value| {
            let conditions = object.list("/status/conditions");
            conditions.iter().find(|condition| condition["reason"] == rollout::DEADLINE_EXCEEDED).cloned()
        };
        let (Some(condition), Some(earlier)) = (missed(&object), self.changed) else {
            return object;
        };
        let before_writes = self.rendered(&ObjectId::of(&object)).map(|outcome| outcome.live().value());
        if before_writes.is_none_or(|before| before.as_ref().and_then(missed).as_ref() == Some(&condition))
            && self.has_changed_a_need(&object, earlier)
            && let Some(conditions) = object["status"]["conditions"].as_array_mut()
        {
            conditions.retain(|other| *other != condition);
        }
        object
    }

    fn has_changed_a_need(&self, workload: &Value, earlier: &HashSet<ObjectId>) -> bool {
        let id = ObjectId::of(workload);
        let objects: Vec<_> = self.objects.iter().map(|outcome| &outcome.object).collect();
        let mut needs = match self.rendered(&id) {
            Some(outcome) => references::with_grants(&outcome.object, &objects),
            None => references::of(workload, &id.namespace),
        };
        // A claim needs its class, and a ServiceAccount its pull secret.
        let rendered: Vec<_> = needs.iter().filter_map(|need| self.rendered(need)).collect();
        needs
            .extend(rendered.iter().flat_map(|outcome| references::of(&outcome.object.value, &id.namespace)));
        let own =
            self.objects.iter().filter(|outcome| outcome.has_changed()).map(|outcome| &outcome.object.id);
        own.chain(earlier).any(|changed| {
            let is_limit = ["ResourceQuota", "LimitRange"].contains(&changed.kind.as_str());
            *changed == id || needs.contains(changed) || is_limit && changed.namespace == id.namespace
        })
    }
}
