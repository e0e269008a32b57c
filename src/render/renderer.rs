//! What the renders of a run share.

use std::sync::OnceLock;

use anyhow::Result;

use crate::cluster::contact::Cluster;
use crate::command::Removal;
use crate::error::OnceResult;
use crate::helm::program;

pub struct Renderer<'a> {
    pub cluster: &'a Cluster<'a>,
    /// It asks no cluster and runs no command.
    pub is_offline: bool,
    /// A delete needs only the names of the objects, so it passes over more mistakes.
    pub removal: Removal,
    /// The first step that has turned out to be edited.
    pub edited: OnceLock<usize>,
    helm_flags: OnceResult<&'static [&'static str]>,
}

impl<'a> Renderer<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        Self {
            cluster,
            is_offline: false,
            removal: Removal::None,
            edited: OnceLock::new(),
            helm_flags: OnceResult::default(),
        }
    }

    /// Asks helm for its version on first use.
    pub fn helm_flags(&self) -> Result<&'static [&'static str]> {
        self.helm_flags.get_or_try(|| program::server_flags(&self.cluster.cancel)).copied()
    }
}
