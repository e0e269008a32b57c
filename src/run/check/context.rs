//! What the checks of a step share.

use anyhow::Result;

use crate::plan::apply::state::ObjectState;
use crate::run::cluster::client::Client;
use crate::run::context::StepContext;

/// What the apply of a step knows, for its checks.
#[derive(Clone, Copy)]
pub struct CheckContext<'a> {
    pub ctx: StepContext<'a>,
    pub objects: &'a [ObjectState],
    /// The uids of Jobs whose events are from before this run.
    pub earlier_jobs: &'a [String],
}

impl<'a> CheckContext<'a> {
    /// A client whose calls a new save may cut short.
    pub fn client(&self) -> Result<Client<'a>> {
        Ok(self.ctx.run.client()?.stopped_by(&self.ctx.run.wind_down))
    }
}
