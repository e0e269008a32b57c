//! The one place that builds kubectl's arguments, so that no call can forget the context, the
//! kubeconfig or a dry run. Every value travels as `--flag=value`, after `--`, or on stdin.

pub mod classify;
pub mod kustomize;
pub mod lines;
pub mod outcome;
pub mod stderr;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use self::outcome::{answer, json_answer};
use super::cancel::Cancel;
use super::process::{self, Finished, Limit, Process};
use super::semaphore::Semaphore;
use crate::model::check::{ResourceRef, WaitFor};
use crate::model::error::ApiError;
use crate::model::format::duration;
use crate::model::k8s::json::{Json, objects_in};
use crate::model::mode::KubectlCommand;
use crate::model::options::{Options, Validation};

/// A short `--timeout` must not cut off a call that is merely slow.
const MIN_TIMEOUT: Duration = Duration::from_secs(15);
const RENDER_TIMEOUT: Duration = Duration::from_secs(600);
/// Long enough for a person to log in through a credential plugin.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(300);

/// kubectl, for what needs no cluster.
#[derive(Clone)]
pub struct Kubectl {
    program: PathBuf,
    options: Arc<Options>,
    semaphore: Arc<Semaphore>,
    cancel: Cancel,
    timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct KubeContext {
    pub name: String,
    /// For objects and checks that have none: `-n`, else the context's own.
    pub namespace: String,
    pub server: String,
    /// Its user gets a token from a program, which may take a while or wait for a login.
    pub has_credential_plugin: bool,
}

/// kubectl, pinned to one context.
#[derive(Clone)]
pub struct PinnedKubectl {
    kubectl: Kubectl,
    pub context: KubeContext,
}

/// How objects are sent. Objects with equal ways can share a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SendOptions {
    pub command: &'static KubectlCommand,
    pub dry_run: bool,
    pub as_json: bool,
    /// The objects name no namespace. kubectl refuses `-n` beside one that names another.
    pub needs_namespace: bool,
}

impl SendOptions {
    pub fn new(command: &'static KubectlCommand) -> Self {
        Self { command, dry_run: false, as_json: false, needs_namespace: false }
    }
}

impl Kubectl {
    pub fn find(options: Arc<Options>, cancel: Cancel) -> Result<Self> {
        Ok(Self {
            program: process::find("kubectl", "install it from https://kubernetes.io/docs/tasks/tools/")?,
            semaphore: Arc::new(Semaphore::new(options.jobs.max(1))),
            timeout: options.timeout.max(MIN_TIMEOUT),
            options,
            cancel,
        })
    }

    fn run(&self, args: Vec<OsString>, stdin: &str, limit: Limit) -> Result<Finished, ApiError> {
        // A kuberc could turn an apply server-side, or make a delete ask and do nothing.
        let mut process = Process::new(&self.program, args, limit).env("KUBERC", "off");
        if std::env::var_os("GOGC").is_none() {
            // kubectl is short-lived, and by default spends a third of its time collecting garbage.
            process = process.env("GOGC", "400");
        }
        self.semaphore.with_permit(|| process.capture(stdin, &self.cancel)).map_err(ApiError::other)
    }

    fn with_kubeconfig(&self, args: &[&str]) -> Vec<OsString> {
        let mut args: Vec<_> = args.iter().map(OsString::from).collect();
        if let Some(file) = &self.options.kubeconfig {
            let mut flag = OsString::from("--kubeconfig=");
            flag.push(file);
            args.push(flag);
        }
        args
    }

    /// `dir` is absolute, so it cannot pass for a flag or a URL.
    pub fn kustomize(&self, dir: &Path, is_remote: bool) -> Result<Finished, ApiError> {
        let mut args = vec![OsString::from("kustomize"), dir.into()];
        args.extend(self.options.enable_helm.then(|| "--enable-helm".into()));
        args.extend(self.options.load_outside_root.then(|| "--load-restrictor=LoadRestrictionsNone".into()));
        self.run(args, "", Limit::Total(if is_remote { self.timeout } else { RENDER_TIMEOUT }))
    }

    pub fn context_names(&self) -> Result<String, ApiError> {
        let args = self.with_kubeconfig(&["config", "get-contexts", "--output=name"]);
        answer(self.run(args, "", Limit::Total(self.timeout))?)
    }

    /// The context as the kubeconfig has it now.
    pub fn context(&self) -> Result<KubeContext> {
        let mut args = self.with_kubeconfig(&["config", "view", "--minify", "--output=json"]);
        if let Some(file) = self.options.kubeconfig.as_ref().filter(|file| !file.exists()) {
            bail!("the kubeconfig {} does not exist", file.display());
        }
        match self.options.context.as_deref() {
            Some("") => bail!("the context's name is empty"),
            Some(name) => args.push(format!("--context={name}").into()),
            None => {}
        }
        let config = answer(self.run(args, "", Limit::Total(self.timeout))?)
            .context("no usable context in the kubeconfig; name one with --context or --kubeconfig")?;
        let config: Value = serde_json::from_str(&config).context("cannot read the kubeconfig")?;
        let own_namespace = Some(config.text("/contexts/0/context/namespace")).filter(|ns| !ns.is_empty());
        let context = KubeContext {
            name: config.text("/contexts/0/name").into(),
            namespace: self.options.namespace.as_deref().or(own_namespace).unwrap_or("default").into(),
            server: config.text("/clusters/0/cluster/server").into(),
            has_credential_plugin: config.at("/users/0/user/exec").is_object(),
        };
        if context.server.is_empty() {
            // kubectl would try localhost:8080.
            bail!("the context {} has no server", context.name);
        }
        Ok(context)
    }

    pub fn client_version(&self) -> Result<String, ApiError> {
        let args = ["version", "--client", "--output=json"].map(OsString::from).into();
        answer(self.run(args, "", Limit::Total(self.timeout))?)
    }

    pub fn pin(&self, context: KubeContext) -> PinnedKubectl {
        PinnedKubectl { kubectl: self.clone(), context }
    }
}

impl PinnedKubectl {
    /// The same cluster, for work that stops on another flag.
    pub fn stopped_by(&self, cancel: Cancel) -> Self {
        Kubectl { cancel, ..self.kubectl.clone() }.pin(self.context.clone())
    }

    /// For short calls that must not queue behind others and must outlive a cancellation.
    pub fn for_housekeeping(&self) -> Self {
        let (semaphore, timeout) = (Arc::new(Semaphore::new(usize::MAX)), Duration::from_secs(5));
        Kubectl { semaphore, timeout, cancel: Cancel::default(), ..self.kubectl.clone() }
            .pin(self.context.clone())
    }

    pub fn cancel(&self) -> &Cancel {
        &self.kubectl.cancel
    }

    fn run_within(&self, args: &[&str], stdin: &str, limit: Limit) -> Result<Finished, ApiError> {
        let (flags, operands) = args.split_at(args.iter().position(|arg| *arg == "--").unwrap_or(args.len()));
        let mut args = self.kubectl.with_kubeconfig(flags);
        args.push(format!("--context={}", self.context.name).into());
        args.extend(self.kubectl.options.impersonate.iter().map(|user| format!("--as={user}").into()));
        args.extend(operands.iter().map(OsString::from));
        self.kubectl.run(args, stdin, limit)
    }

    fn run(&self, args: &[&str], stdin: &str) -> Result<Finished, ApiError> {
        self.run_within(args, stdin, Limit::Silence(self.kubectl.timeout))
    }

    fn validation(&self) -> (&'static str, &'static str) {
        match self.kubectl.options.validation {
            Validation::Strict => ("--validate=strict", "Strict"),
            Validation::Warn => ("--validate=warn", "Warn"),
            Validation::Ignore => ("--validate=ignore", "Ignore"),
        }
    }

    pub fn send(&self, options: SendOptions, documents: &str) -> Result<Finished, ApiError> {
        let namespace = format!("--namespace={}", self.context.namespace);
        let mut args = options.command.args.to_vec();
        args.extend(["-f", "-"]);
        args.extend((!options.command.is_delete()).then_some(self.validation().0));
        args.extend(options.dry_run.then_some("--dry-run=server"));
        args.extend(options.as_json.then_some("--output=json"));
        args.extend(options.needs_namespace.then_some(namespace.as_str()));
        self.run(&args, documents)
    }

    /// The first request of a run. It gives up quickly on a server that does not answer.
    pub fn server_version(&self) -> Result<String, ApiError> {
        let ask = |timeout| {
            answer(self.run_within(&["get", "--raw=/version", timeout], "", Limit::Total(LOGIN_TIMEOUT))?)
        };
        match ask("--request-timeout=4s") {
            // The plugin's time counts toward the request's.
            Err(error) if self.context.has_credential_plugin && error.is_transient() => {
                ask("--request-timeout=15s")
            }
            answer => answer,
        }
    }

    pub fn get_raw(&self, path: &str) -> Result<String, ApiError> {
        answer(self.run(&["get", &format!("--raw={path}")], "")?)
    }

    pub fn get_json(&self, path: &str) -> Result<Value, ApiError> {
        serde_json::from_str(&self.get_raw(path)?).map_err(ApiError::other)
    }

    /// Reads the objects that `stubs` name, a request each.
    pub fn get_named(&self, stubs: &str) -> Result<Finished, ApiError> {
        self.run(&["get", "-f", "-", "--ignore-not-found", "--show-managed-fields", "--output=json"], stubs)
    }

    /// `scope` is a namespace, or empty for all of them.
    pub fn get(&self, what: &str, scope: &str, filters: &[&str]) -> Result<Vec<Value>, ApiError> {
        let scope = if scope.is_empty() { "--all-namespaces".into() } else { format!("--namespace={scope}") };
        let args = [&["get", "--ignore-not-found", "--output=json", &scope], filters, &["--", what]].concat();
        objects_in(&answer(self.run(&args, "")?)?).map_err(ApiError::other)
    }

    pub fn create_raw(&self, collection: &str, object: &Value) -> Result<Value, ApiError> {
        let finished =
            self.run(&["create", &format!("--raw={collection}"), "-f", "-"], &object.to_string())?;
        json_answer(finished)
    }

    /// Stores `object` as it is, if its resourceVersion still holds. Without `--raw`, kubectl
    /// would overwrite the last-applied annotation.
    pub fn replace_raw(
        &self,
        path: &str,
        object: &Value,
        manager: &str,
        dry_run: bool,
    ) -> Result<Finished, ApiError> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let url =
            format!("--raw={path}?fieldManager={manager}&fieldValidation={}{dry_run}", self.validation().1);
        self.run(&["replace", &url, "-f", "-"], &object.to_string())
    }

    pub fn delete_raw(&self, path: &str, options: &Value) -> Result<(), ApiError> {
        let finished = self.run(&["delete", &format!("--raw={path}"), "-f", "-"], &options.to_string())?;
        // Its stdout can be the whole object, and is never shown.
        answer(finished).map(drop)
    }

    /// With a zero `timeout`, kubectl looks once.
    pub fn wait(
        &self,
        target: &ResourceRef,
        wait_for: &WaitFor,
        namespace: &str,
        timeout: Duration,
    ) -> Result<Finished, ApiError> {
        let (wait_for, namespace) = (format!("--for={wait_for}"), format!("--namespace={namespace}"));
        let timeout = format!("--timeout={}", duration::show(timeout));
        self.run(&["wait", &wait_for, &namespace, &timeout, "--", &target.to_string()], "")
    }

    pub fn logs(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        flags: &[&str],
    ) -> Result<String, ApiError> {
        let (namespace, container) = (format!("--namespace={namespace}"), format!("--container={container}"));
        let args = [&["logs", &namespace, &container], flags, &["--", pod]].concat();
        answer(self.run_within(&args, "", Limit::Total(Duration::from_secs(5)))?)
    }
}
