//! What the checks of a step share.

use anyhow::Result;

use crate::cluster::client::Client;
use crate::context::StepContext;
use crate::k8s::object::ObjectId;
use crate::plan::state::ObjectState;

pub struct CheckContext<'a> {
    pub ctx: StepContext<'a>,
    pub objects: &'a [ObjectState],
    /// The uids of Jobs whose events are from before this run.
    pub earlier_jobs: &'a [String],
    /// Nothing has been written, run or waited for since `objects` were read.
    pub is_fresh: &'a std::cell::Cell<bool>,
}

impl<'a> CheckContext<'a> {
    /// A client whose calls a new save may cut short.
    pub fn client(&self) -> Result<Client<'a>> {
        Ok(self.ctx.run.client()?.stopped_by(&self.ctx.run.wind_down).without_retries())
    }

    pub fn rendered(&self, id: &ObjectId) -> Option<&'a ObjectState> {
        self.objects.iter().find(|state| state.object.id == *id)
    }
}
