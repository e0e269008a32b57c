//! A lab on a cluster whose pods really run.

use std::ops::Deref;
use std::path::Path;
use std::{env, fs, process};

use serde_json::Value;

use crate::{Lab, eventually, tools};

/// A [`Lab`] on the disposable cluster that `E2E_KUBECONFIG` names. It has no audit log and no stand-in
/// for the node. Dropping it deletes its namespace.
pub struct NodeLab(Lab);

impl NodeLab {
    /// `plugin` is the path of the binary.
    pub fn new(plugin: impl AsRef<Path>) -> NodeLab {
        let source = env::var_os("E2E_KUBECONFIG").expect("E2E_KUBECONFIG is set, as by `make test-node`");
        let mut view = tools::command("kubectl");
        view.args(["config", "view", "--flatten", "--minify", "--output=json", "--kubeconfig"]).arg(source);
        let output = view.output().expect("kubectl starts");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut kubeconfig: Value = serde_json::from_slice(&output.stdout).unwrap();

        let mut lab = Lab::offline(plugin);
        // The cluster outlives the tests, and may still be deleting the namespaces of an earlier run.
        lab.placeholders.namespace = format!("lab-{}-{}", process::id(), lab.id);
        kubeconfig["contexts"][0]["context"]["namespace"] = lab.namespace().into();
        for path in [lab.kubeconfig(), lab.admin_kubeconfig()] {
            fs::write(path, kubeconfig.to_string()).unwrap();
        }
        lab.kubectl("create namespace <ns>");
        let lab = NodeLab(lab);
        eventually("the namespace has its account", || lab.has("serviceaccount/default"));
        lab
    }
}

impl Deref for NodeLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Drop for NodeLab {
    fn drop(&mut self) {
        self.program(tools::find("kubectl"), "delete namespace <ns> --wait=false").run();
    }
}
