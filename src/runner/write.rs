//! The real write of one batch, with its retries.

use super::replace::{self, Replacer};
use super::retry;
use super::send::Sender;
use crate::approval::gate::Gate;
use crate::cluster::watch;
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;
use crate::k8s::params::DeleteParams;
use crate::plan::outcome::{self, Outcome};
use crate::preview::pending::PendingWrites;
use crate::prune::owners;

/// An object that a dead webhook blocks is set aside, and not retried, if one of the `repairs` may mend that webhook.
pub fn batch(
    sender: &Sender,
    replacer: &Replacer,
    gate: Option<&Gate>,
    repairs: &PendingWrites,
    batch: &mut [&mut Outcome],
) {
    let try_once = |batch: &mut [&mut Outcome]| {
        let mut objects = outcome::pending(batch, |_| true);
        objects.iter_mut().for_each(|outcome| outcome.settle_without_request());
        sender.count(objects.iter().filter(|outcome| !outcome.is_pending()).count());
        delete_old_objects(
            sender,
            replacer,
            &mut outcome::pending(batch, |outcome| outcome.is_replacement()),
        );
        sender.write(batch);
        batch
            .iter_mut()
            .filter(|outcome| retry::awaits_repair(outcome, repairs))
            .for_each(|outcome| outcome.defer());
    };
    sender.with_retries(batch, try_once, |outcome, before| {
        retry::after_reread(outcome, before);
        gate.inspect(|gate| gate.refuse_other_retry(outcome));
    });
}

/// The objects that are still pending afterwards can be created.
fn delete_old_objects(sender: &Sender, replacer: &Replacer, objects: &mut [&mut Outcome]) {
    let client = sender.writes.client;
    replacer.validate(outcome::pending(objects, |outcome| outcome.cascade.is_none()));
    replace::delete(sender, objects);
    let going = outcome::pending(objects, |_| true);
    let mut stuck =
        watch::await_gone(client, &Vec::from_iter(going.iter().filter_map(|outcome| outcome.address())));
    for outcome in going {
        if let Some(error) = stuck.remove(&outcome.object.id) {
            outcome.fail(error);
            continue;
        }
        // What would be garbage-collected is deleted here, as the controller would race with the create.
        for tied in outcome.cascade.iter().flat_map(|cascade| &cascade.deleted_together) {
            if let Ok(resource) = owners::resource_of(client, tied) {
                let params = DeleteParams { uid: Some(tied.uid()), ..DeleteParams::default() };
                let _mostly_gone_already = sender.writes.delete((&ObjectId::of(tied), &resource), &params);
            }
        }
    }
}
