//! What Helm is told about the cluster.

use std::collections::BTreeSet;

/// What a chart sees as `.Release.Namespace` and `.Capabilities`.
#[derive(Clone, Default, PartialEq)]
pub struct HelmFacts {
    pub namespace: Option<String>,
    pub version: Option<String>,
    /// Each `GROUP/VERSION` and `GROUP/VERSION/KIND`.
    pub apis: BTreeSet<String>,
}
