//! The lab: a real control plane on 127.0.0.1, and a [`Lab`] for each test.
//!
//! ```no_run
//! use lab::{Lab, configmap, exec};
//!
//! # let plugin = "target/debug/kubectl-yconverge";
//! let lab = Lab::new(plugin);
//! lab.step("db").objects([configmap("db", "1")]);
//! lab.step("app")
//!     .objects([configmap("app", "1")])
//!     .depends_on(["../db"])
//!     .checks([exec("test $NAMESPACE = <ns>")]);
//!
//! lab.run("-k app").succeeds().prints([
//!     "yconverge dependency db",
//!     "configmap/db created",
//!     "yconverge target app",
//!     "configmap/app created",
//!     "yconverge check 1/1 exec",
//! ]);
//! lab.run("-k app").succeeds().wrote_nothing();
//! assert_eq!(lab.get("configmap/app")["data"]["key"], "1");
//! ```
//!
//! Arguments are one string, split into words as a shell would, with no expansion. In files,
//! arguments and expected output, `<ns>` stands for the lab's namespace and `<root>` for its
//! directory.
//!
//! Tests share a cluster, so anything cluster-scoped needs `<ns>` in its name. A test that would
//! disturb the others, say with a broken APIService, takes [`Lab::on_own_cluster`].
//!
//! Nothing here returns an error: a mistake in the set-up panics, which fails the test.

mod admin;
mod api;
mod audit;
mod check;
mod cluster;
mod command;
mod fixture;
mod guard;
mod manifest;
mod node;
mod outcome;
mod placeholders;
mod ports;
mod process;
mod proxy;
mod real_node;
mod reverse_proxy;
mod running;
mod shim;
mod step;
mod tools;
mod user;
mod waiting;

pub use audit::Request;
pub use check::{Check, exec, gateway, rollout, wait};
pub use command::Command;
pub use fixture::{CUE_MODULE, Lab};
pub use manifest::{
    MODE_LABEL, Manifest, claim, configmap, crd, deployment, job, namespace, object, secret, service,
    statefulset, thing,
};
pub use node::{Node, Pod};
pub use outcome::Outcome;
pub use ports::{closed_port, free_port};
pub use process::{Usage, hardware, is_alive};
pub use proxy::Proxy;
pub use real_node::NodeLab;
pub use reverse_proxy::{Exchange, Intercepted, ReverseProxy};
pub use running::Running;
pub use serde_json::{Value, json};
pub use shim::Spy;
pub use step::Step;
pub use waiting::eventually;
