//! One test's directory, namespace and environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use crate::audit::Audit;
use crate::cluster::{self, Cluster};
use crate::guard::Scratch;
use crate::placeholders::Placeholders;
use crate::{Node, Proxy, closed_port, eventually, namespace};

pub(crate) type Warnings = Arc<Mutex<Vec<String>>>;

/// The name of the CUE module that each lab's directory is.
pub const CUE_MODULE: &str = "example.test/lab";

/// A directory of fixtures, and a namespace, user, kubeconfig and `HOME` that no other test has.
pub struct Lab {
    pub(crate) id: usize,
    pub(crate) plugin: PathBuf,
    pub(crate) placeholders: Placeholders,
    /// The directories of `PATH`.
    pub(crate) search_path: Vec<PathBuf>,
    /// The texts of the warnings that any command of the test may give.
    pub(crate) warnings: Warnings,
    node: OnceLock<Node>,
    pub(crate) proxy: OnceLock<Proxy>,
    pub(crate) cluster: Option<Arc<Cluster>>,
    owns_cluster: bool,
    pub(crate) scratch: Scratch,
}

/// Most runs list the inventories of the whole cluster, for which the server reads every ConfigMap.
impl Drop for Lab {
    fn drop(&mut self) {
        if let Some(cluster) = &self.cluster {
            let own = "fieldSelector=metadata.name!=kube-root-ca.crt";
            cluster.api.delete(&format!("/api/v1/namespaces/{}/configmaps?{own}", self.namespace()));
        }
    }
}

impl Lab {
    /// A lab on the cluster that all tests share. `plugin` is the path of the binary.
    pub fn new(plugin: impl AsRef<Path>) -> Lab {
        Lab::offline(plugin).join(Cluster::shared())
    }

    /// A lab on an empty cluster of its own, which takes some seconds to start.
    pub fn on_own_cluster(plugin: impl AsRef<Path>) -> Lab {
        let mut lab = Lab::offline(plugin).join(Cluster::start());
        lab.owns_cluster = true;
        lab
    }

    /// A lab with no cluster and no kubeconfig.
    pub fn offline(plugin: impl AsRef<Path>) -> Lab {
        static LABS: AtomicUsize = AtomicUsize::new(0);
        let id = LABS.fetch_add(1, Ordering::Relaxed);
        let scratch = Scratch::new();
        for dir in ["bin", "home/.kube", "tmp"] {
            fs::create_dir_all(scratch.join(dir)).unwrap();
        }
        let plugin = plugin.as_ref().canonicalize().expect("the plugin is built");
        let built = plugin.parent().unwrap();
        let mut search_path = vec![scratch.join("bin"), built.into(), built.join("examples")];
        search_path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let lab = Lab {
            id,
            plugin,
            placeholders: Placeholders { namespace: format!("lab-{id}"), root: scratch.join("repo") },
            search_path,
            warnings: Arc::default(),
            node: OnceLock::new(),
            proxy: OnceLock::new(),
            cluster: None,
            owns_cluster: false,
            scratch,
        };
        let module = format!("module: \"{CUE_MODULE}\"\nlanguage: version: \"v0.9.0\"\n");
        lab.write("cue.mod/module.cue", module);
        lab
    }

    fn join(mut self, cluster: Arc<Cluster>) -> Lab {
        let name = self.namespace();
        for (user, path) in [
            (cluster::trusted_user(self.id), self.kubeconfig()),
            (cluster::ADMIN.to_owned(), self.admin_kubeconfig()),
        ] {
            fs::write(path, cluster.kubeconfig(&user, name).to_string()).unwrap();
        }
        let api = &cluster.api;
        let created = api.create("/api/v1/namespaces", &namespace(name).into());
        created.expect("the lab's namespace is created");
        // Pods are refused until then.
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        eventually("the namespace has its account", || api.has(&account));
        self.cluster = Some(cluster);
        self
    }

    /// The lab's namespace, which is the default of its context. Also written `<ns>`.
    pub fn namespace(&self) -> &str {
        &self.placeholders.namespace
    }

    /// The directory of fixtures, where commands run. Also written `<root>`.
    pub fn root(&self) -> &Path {
        &self.placeholders.root
    }

    /// The `HOME` of commands.
    pub fn home(&self) -> PathBuf {
        self.scratch.join("home")
    }

    /// Lets every later command give a warning that contains `text`. Any other still fails the test.
    pub fn may_warn(&self, text: &str) {
        self.warnings.lock().unwrap().push(self.placeholders.fill(text));
    }

    /// The absolute path of a fixture.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    /// Writes a text file, and the directories above it.
    pub fn write(&self, path: impl AsRef<Path>, text: impl AsRef<str>) {
        self.write_bytes(path, self.placeholders.fill(text.as_ref()));
    }

    /// Writes exactly these bytes.
    pub fn write_bytes(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::write(self.make_room(path), bytes).unwrap();
    }

    /// Reads a text file.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) => panic!("{}: {error}", path.display()),
        }
    }

    /// Replaces `old`, which must be there, with `new` in a text file.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        let (text, old) = (self.read(path), self.placeholders.fill(old));
        assert!(text.contains(&old), "{path} lacks {old:?}:\n{text}");
        self.write(path, text.replace(&old, new));
    }

    /// Makes `link` a symlink to `target`, which is relative to the link's directory.
    pub fn symlink(&self, link: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.make_room(link)).unwrap();
    }

    /// Copies what is in `source`, a directory outside the lab, into the lab's directory `to`.
    pub fn copy_in(&self, source: impl AsRef<Path>, to: impl AsRef<Path>) {
        for entry in fs::read_dir(source).expect("a directory to copy") {
            let from = entry.unwrap().path();
            let to = to.as_ref().join(from.file_name().unwrap());
            if from.is_dir() {
                self.copy_in(from, to);
            } else {
                fs::copy(from, self.make_room(to)).unwrap();
            }
        }
    }

    /// The stand-in for the node. It covers `<ns>` and `<ns>-*`, or all of a lab's own cluster.
    /// Pods stay pending until it is told otherwise.
    pub fn node(&self) -> &Node {
        self.node.get_or_init(|| {
            let namespace = (!self.owns_cluster).then(|| self.namespace().to_owned());
            Node::start(self.cluster().api.clone(), namespace, self.warnings.clone())
        })
    }

    fn make_room(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().expect("this lab is offline")
    }

    pub(crate) fn audit_from_now(&self) -> Option<Audit> {
        let cluster = self.cluster.as_ref()?;
        Some(Audit::from_now(cluster.audit_log(), self.id))
    }

    /// The whole environment of commands. Of the user's own, only `PATH` gets through.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        // With no kubeconfig, kubectl calls this address instead of localhost:8080.
        let nowhere = format!("http://127.0.0.1:{}", closed_port());
        let mut variables = vec![
            ("PATH", env::join_paths(&self.search_path).unwrap()),
            ("HOME", self.home().into()),
            ("TMPDIR", self.scratch.join("tmp").into()),
            ("KUBECONFIG", self.kubeconfig().into()),
            ("KUBERNETES_MASTER", nowhere.into()),
        ];
        // Starting kubectl is most of what the tests cost, and these halve that. kubectl parses its help texts at
        // each start, and has few in French. The benchmark, a release build, measures kubectl as it comes.
        if cfg!(debug_assertions) {
            let settings =
                [("GOMAXPROCS", "1"), ("GOGC", "off"), ("GOMEMLIMIT", "300MiB"), ("LANG", "fr_FR.none")];
            variables.extend(settings.map(|(name, value)| (name, value.into())));
        }
        if let Some(cluster) = &self.cluster {
            variables.push(("KUBECACHEDIR", cluster.kubectl_cache().into()));
        }
        variables
    }
}
