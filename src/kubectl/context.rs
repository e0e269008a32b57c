//! Which cluster kubectl talks to, as whom, and with which parts of the user's kuberc.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::k8s::json::Json;
use crate::run_options::RunOptions;
use crate::yaml;

/// The name of the context that a pod's service account stands for.
pub const IN_CLUSTER: &str = "in-cluster";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The flags that pick a context.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// It is cached, so it must hold nothing of the user's credentials.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct KubeContext {
    pub name: String,
    /// For objects and checks that have none: `-n`, else the context's own.
    pub namespace: String,
    pub server: String,
    pub login: Login,
    /// The file of `--kubeconfig`, or the one that was made for a pod.
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Login {
    /// A token or a certificate.
    Static,
    /// A credential plugin, which may take a while, print and ask.
    Plugin,
    /// A credential plugin that says that it always asks on the terminal.
    Interactive,
}

impl KubeContext {
    /// Reads a kubeconfig that has one context.
    pub fn from_config(config: &Value, options: &RunOptions) -> Result<Self> {
        let own_namespace =
            Some(config.text("/contexts/0/context/namespace")).filter(|name| !name.is_empty());
        let login = match config.at("/users/0/user/exec") {
            Value::Null => Login::Static,
            plugin if plugin["interactiveMode"] == "Always" && io::stdin().is_terminal() => {
                Login::Interactive
            }
            _ => Login::Plugin,
        };
        let name = config.text("/contexts/0/name");
        match config.text("/clusters/0/cluster/server") {
            // kubectl would try localhost:8080.
            "" => bail!("the context {name} has no server"),
            server => Ok(Self {
                name: name.into(),
                namespace: options.namespace.as_deref().or(own_namespace).unwrap_or("default").into(),
                server: server.into(),
                login,
                kubeconfig: options.kubeconfig.clone(),
            }),
        }
    }

    /// Where a request for `path` goes. kubectl takes a bare `host:port` for a server too.
    pub fn url(&self, path: &str) -> Result<Url, url::ParseError> {
        let scheme = if self.server.contains("://") { "" } else { "https://" };
        Url::parse(&format!("{scheme}{}{path}", self.server.trim_end_matches('/')))
    }

    pub fn selection(&self) -> Selection {
        Selection { kubeconfig: self.kubeconfig.clone(), context: Some(self.name.clone()) }
    }
}

/// In a pod, a kubeconfig for its service account. kubectl finds that account by itself, but goes
/// to localhost:8080 instead once it gets a flag such as `--as`. The token stays in its own file.
pub fn in_cluster_config() -> Option<Value> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let file = |name| Some(Path::new(SERVICE_ACCOUNT).join(name)).filter(|path| path.is_file());
    let namespace = variable("POD_NAMESPACE").or_else(|| fs::read_to_string(file("namespace")?).ok());
    let cluster =
        json!({"server": format!("https://{host}:{port}"), "certificate-authority": file("ca.crt")});
    let context =
        json!({"cluster": IN_CLUSTER, "user": IN_CLUSTER, "namespace": namespace.unwrap_or_default().trim()});
    Some(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": IN_CLUSTER,
        "clusters": [{"name": IN_CLUSTER, "cluster": cluster}],
        "users": [{"name": IN_CLUSTER, "user": {"tokenFile": file("token")?}}],
        "contexts": [{"name": IN_CLUSTER, "context": context}],
    }))
}

/// The files that kubectl reads its kubeconfig from.
pub fn kubeconfig_files(options: &RunOptions) -> Vec<PathBuf> {
    match named_kubeconfig_files(options) {
        // Without `HOME`, kubectl looks in the current directory.
        named if named.is_empty() => {
            vec![Path::new(&env::var_os("HOME").unwrap_or_default()).join(".kube/config")]
        }
        named => named,
    }
}

/// The file of `--kubeconfig`, or else those of `KUBECONFIG`.
pub fn named_kubeconfig_files(options: &RunOptions) -> Vec<PathBuf> {
    match (&options.kubeconfig, env::var_os("KUBECONFIG")) {
        (Some(file), _) => vec![file.clone()],
        (None, Some(paths)) if !paths.is_empty() => {
            env::split_paths(&paths).filter(|path| path != "").collect()
        }
        (None, _) => Vec::new(),
    }
}

/// The first kubectl that has `credentialPluginPolicy`.
pub const MIN_MINOR_VERSION_FOR_KUBERC: u32 = 35;

/// The user's kuberc without its defaults and aliases, if it has a policy.
pub fn kuberc_policy() -> Result<Option<String>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let is_off = variable("KUBECTL_KUBERC").is_some_and(|value| value.eq_ignore_ascii_case("false"));
    let path = match variable("KUBERC") {
        Some(path) => PathBuf::from(path),
        None => env::home_dir().unwrap_or_default().join(".kube/kuberc"),
    };
    if is_off || path == Path::new("off") || !path.exists() {
        return Ok(None);
    }
    let read = || only_policy(&fs::read_to_string(&path)?);
    read().with_context(|| {
        format!("cannot read the kuberc {}, which may limit credential plugins", path.display())
    })
}

fn only_policy(text: &str) -> Result<Option<String>> {
    let mut documents = yaml::parse_all(text.trim_start_matches('\u{feff}'))?;
    for fields in documents.iter_mut().filter_map(Value::as_object_mut) {
        fields.retain(|name, _| name != "defaults" && name != "aliases" && name != "overrides");
    }
    let has_policy = documents
        .iter()
        .flat_map(|document| document.entries(""))
        .any(|(name, _)| name.starts_with("credentialPlugin"));
    Ok(has_policy
        .then(|| documents.iter().map(|document| format!("---\n{}", yaml::as_document(document))).collect()))
}
