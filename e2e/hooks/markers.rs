//! What was stored before inventories had a record of hooks. The fixtures are what that release left in a cluster.

use lab::{Lab, namespace};

use super::started;
use crate::support::PLUGIN;

#[test]
fn a_finished_install_stays_finished_and_a_marker_is_made_good() {
    let lab = Lab::new(PLUGIN);
    lab.copy_in(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/markers"), ".");
    // The stored digests cover the name of the namespace.
    lab.create(namespace("markers"));
    lab.node().also_covers("markers").runs_everything();

    for (fixture, expected) in
        [("finished", &[][..]), ("failed-install", &["seed"]), ("failed-upgrade", &["notify"])]
    {
        lab.kubectl(&format!("replace --force --filename {fixture}.yaml"));

        assert_eq!(started(&lab, "app"), expected, "{fixture}");

        let left = lab.list("/api/v1/namespaces/markers/configmaps?labelSelector=yconverge/pending-hook");
        assert!(left.is_empty() && started(&lab, "app").is_empty(), "{fixture}");
    }
}
