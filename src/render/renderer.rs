//! What the renders of a run share.

use anyhow::Result;
use parking_lot::Mutex;

use crate::cluster::contact::Cluster;
use crate::command::Removal;
use crate::error::OnceResult;
use crate::helm::program;
use crate::kubectl::EarlyKubectl;
use crate::steps::step::Step;

pub struct Renderer<'a> {
    pub cluster: &'a Cluster<'a>,
    /// It asks no cluster and runs no command.
    pub is_offline: bool,
    /// A delete needs only the names of the objects, so it passes over more mistakes.
    pub removal: Removal,
    /// An edited source is likely to be applied soon.
    pub expects_write: bool,
    /// The first step that has turned out to be edited, and the kubectl for it.
    edit: Mutex<Option<(usize, Option<EarlyKubectl>)>>,
    helm_flags: OnceResult<&'static [&'static str]>,
}

impl<'a> Renderer<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        Self {
            cluster,
            is_offline: false,
            removal: Removal::None,
            expects_write: false,
            edit: Mutex::default(),
            helm_flags: OnceResult::default(),
        }
    }

    /// Lets kubectl start beside kustomize. One process is enough for the usual edit, and a pull may change every step.
    pub fn expect_edit(&self, step: &Step) {
        if self.expects_write {
            self.edit.lock().get_or_insert_with(|| (step.index, self.cluster.start_usual_kubectl()));
        }
    }

    /// Tells whether this is the edited step, and hands over its kubectl.
    pub fn take_edit(&self, step: &Step) -> (bool, Option<EarlyKubectl>) {
        self.edit
            .lock()
            .take_if(|(index, _)| *index == step.index)
            .map_or((false, None), |(_, early)| (true, early))
    }

    /// Asks helm for its version on first use.
    pub fn helm_flags(&self) -> Result<&'static [&'static str]> {
        self.helm_flags.get_or_try(|| program::server_flags(&self.cluster.cancel)).copied()
    }
}
