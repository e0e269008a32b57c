//! The one place that builds kubectl's arguments, so that no call can forget the context, the
//! kubeconfig or a dry run. Every value travels as `--flag=value`, after `--`, or on stdin.

pub mod answer;
pub mod api;
pub mod classify;
pub mod context;
pub mod kustomize;
mod login;
pub mod overlay;
pub mod proxy;
pub mod stderr;

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::Value;

use self::answer::answer;
use self::context::{KubeContext, Login, Selection};
use self::login::{KnownLines, Splitter};
use crate::error::{ApiError, ApiResult, OnceResult};
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;
use crate::k8s::params::Version;
use crate::plan::mode::KubectlCommand;
use crate::run_options::{DEFAULT_JOBS, RunOptions, Validation};
use crate::steps::input::Input;
use crate::steps::step::Step;
use crate::sys::cache::{Key, SealedCache, stamp};
use crate::sys::cancel::Cancel;
use crate::sys::files::Snapshot;
use crate::sys::pool::Semaphore;
use crate::sys::private_dir::PrivateFiles;
use crate::sys::process::standby::MAX_WAIT;
use crate::sys::process::standby::Standby;
use crate::sys::process::{self, Finished, Limit, Process};
use crate::text::duration;

/// A short `--timeout` must not cut off a call that is merely slow.
const MIN_TIMEOUT: Duration = Duration::from_secs(15);
const RENDER_TIMEOUT: Duration = Duration::from_secs(600);
const LOGS_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of a log's last lines are shown.
pub const LOG_LINES: usize = 10;
/// Long enough for a person to log in through a credential plugin.
pub const LOGIN_TIMEOUT: Duration = Duration::from_secs(300);

/// No build of kubectl is smaller.
const MIN_PROGRAM_BYTES: u64 = 20 << 20;

pub struct Kubectl {
    program: PathBuf,
    /// What `kubectl version --client` prints.
    version: OnceLock<ApiResult<String>>,
    options: RunOptions,
    /// `--jobs`
    processes: Semaphore,
    /// Held by a call whose login asks on the terminal.
    terminal: Mutex<()>,
    login_lines: KnownLines,
    /// For the kubeconfig of a pod, and for a kuberc of our own.
    files: PrivateFiles,
    kuberc: OnceResult<Option<PathBuf>>,
}

/// How objects are sent. Objects with equal options can share a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SendOptions {
    pub command: &'static KubectlCommand,
    pub as_json: bool,
    pub validation: Validation,
    /// The objects name no namespace. kubectl refuses `-n` beside one that names another.
    pub needs_namespace: bool,
}

/// The kubectl that a write is likely to need, which has been started ahead of its input.
pub struct EarlyKubectl {
    options: SendOptions,
    /// With no `-n`, a kubectl that is told no namespace has the right one too.
    has_namespace: bool,
    process: Standby,
}

impl EarlyKubectl {
    pub fn fits(&self, options: SendOptions) -> bool {
        options == self.options
            || self.has_namespace && options == SendOptions { needs_namespace: true, ..self.options }
    }
}

#[derive(Clone, Copy)]
pub enum LogRange {
    Whole,
    /// The last lines, of the container as it is or as it was before its last restart.
    Tail {
        is_previous: bool,
    },
}

/// What a call to the cluster needs besides its arguments.
pub struct Call<'a> {
    pub context: &'a KubeContext,
    /// How long a login is expected to add.
    pub login_time: Duration,
    pub cancel: &'a Cancel,
    /// Is asked when the call gets its turn, which may be long after it began to queue.
    pub allow: &'a dyn Fn() -> ApiResult<()>,
    /// Gets what the credential plugin prints, as it comes.
    pub on_login_output: &'a dyn Fn(&str),
}

impl Kubectl {
    pub fn find(options: &RunOptions) -> Result<Self> {
        Ok(Self {
            program: process::find("kubectl", "install it from https://kubernetes.io/docs/tasks/tools/")?,
            version: OnceLock::new(),
            options: options.clone(),
            processes: Semaphore::new(options.jobs.max(1)),
            terminal: Mutex::default(),
            login_lines: KnownLines::default(),
            files: PrivateFiles::default(),
            kuberc: OnceResult::default(),
        })
    }

    /// How long a call may stay silent.
    pub fn timeout(&self) -> Duration {
        self.options.timeout().max(MIN_TIMEOUT)
    }

    /// Runs `kubectl kustomize`. `dir` is absolute, so it cannot pass for a flag or a URL.
    pub fn kustomize(
        &self,
        dir: &Path,
        step: &Step,
        helm: Option<(&Path, UnixStream)>,
        cancel: &Cancel,
    ) -> ApiResult<Finished> {
        let mut args = vec![OsString::from("kustomize"), dir.into()];
        if step.enables_helm {
            args.push("--enable-helm".into());
            args.extend(helm.iter().flat_map(|(helm, _)| ["--helm-command".into(), helm.into()]));
        }
        if self.options.may_load_outside_root() {
            args.push("--load-restrictor=LoadRestrictionsNone".into());
        }
        let timeout = if step.has_remote_resource { self.timeout() } else { RENDER_TIMEOUT };
        let process = self.process(args, Limit::Total(timeout));
        match helm {
            // The answers to helm's calls may need a kubectl, so this one must not hold a permit.
            Some((_, socket)) => process.capture_with_socket(socket, cancel).map_err(ApiError::other),
            None => self.capture(process, "", cancel),
        }
    }

    pub fn context_names(&self, cancel: &Cancel) -> ApiResult<String> {
        let selection = Selection { kubeconfig: self.options.kubeconfig.clone(), context: None };
        let args = with_selection(&["config", "get-contexts", "--output=name"], &selection);
        self.run_offline(args, "", cancel)
    }

    /// The context of this name, or the current one, as the kubeconfig has it now. kubectl is asked only once while it
    /// and the files stay the same, since its start is most of what the call costs.
    pub fn context(&self, name: Option<&str>, cancel: &Cancel) -> Result<KubeContext> {
        if let Some(file) = self.options.kubeconfig.as_ref().filter(|file| !file.exists()) {
            bail!("the kubeconfig {} does not exist", file.display());
        }
        if name == Some("") {
            bail!("the context's name is empty");
        }
        let files = context::kubeconfig_files(&self.options);
        // A wrapper may bring a kubeconfig of its own, and a pipe has no contents to compare.
        let is_known = !self.may_be_wrapper() && files.iter().all(|file| file.is_file() || !file.exists());
        let files = Vec::from_iter(files.into_iter().map(Input::File));
        let RunOptions { kubeconfig, namespace, .. } = &self.options;
        let key = || {
            let programs = [env::current_exe().ok().and_then(|own| stamp(&own)), stamp(&self.program)];
            let asked = (name, kubeconfig, namespace, env::var_os("KUBECONFIG"), io::stdin().is_terminal());
            Key::of((programs, asked, Snapshot::of(&files).0))
        };
        let (cache, before) = (SealedCache::of_user().filter(|_| is_known), key());
        if let Some(context) =
            cache.as_ref().and_then(|cache| serde_json::from_slice(&cache.get(&before)?).ok())
        {
            return Ok(context);
        }
        let context = self.resolve_context(name, cancel)?;
        // The kubeconfig that is made for a pod lasts only as long as the run.
        if let Some(cache) = cache.filter(|_| context.kubeconfig == *kubeconfig && key() == before) {
            let _only_costs_time = serde_json::to_vec(&context).map(|json| cache.put(&before, &json));
        }
        Ok(context)
    }

    fn resolve_context(&self, name: Option<&str>, cancel: &Cancel) -> Result<KubeContext> {
        let selection =
            Selection { kubeconfig: self.options.kubeconfig.clone(), context: name.map(Into::into) };
        let args = with_selection(&["config", "view", "--minify", "--output=json"], &selection);
        let error = match self.run_offline(args, "", cancel) {
            Ok(config) => {
                let config = serde_json::from_str(&config).context("cannot read the kubeconfig")?;
                return KubeContext::from_config(&config, &self.options);
            }
            Err(error) => error,
        };
        if name.is_none_or(|name| name == context::IN_CLUSTER)
            && let Some(config) = context::in_cluster_config()
            && self.context_names(cancel).is_ok_and(|names| names.trim().is_empty())
        {
            let kubeconfig = Some(self.files.write("kubeconfig", &config.to_string())?);
            return Ok(KubeContext { kubeconfig, ..KubeContext::from_config(&config, &self.options)? });
        }
        Err(error).context("no usable context in the kubeconfig; name one with --context or --kubeconfig")
    }

    /// What kubectl makes of these kubeconfig files, with their credentials. The first to have an entry wins.
    fn view_config(&self, files: &[&Path], format: &str) -> Result<String> {
        let args = ["config", "view", "--raw", &format!("--output={format}")].map(OsString::from).into();
        let process =
            self.process(args, Limit::Total(self.timeout())).env("KUBECONFIG", env::join_paths(files)?);
        // What a command has stored is kept even if the run is cancelled.
        Ok(answer(self.capture(process, "", &Cancel::default())?)?)
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Whether the program is a script or a version manager, which may start another kubectl each day.
    fn may_be_wrapper(&self) -> bool {
        let is_large = |file: &Path| file.metadata().is_ok_and(|file| file.len() >= MIN_PROGRAM_BYTES);
        !self.program.canonicalize().is_ok_and(|real| real.ends_with("kubectl") && is_large(&real))
    }

    /// The version, if the program's own file does not tell which kubectl it is.
    pub fn version_behind_wrapper(&self, cancel: &Cancel) -> ApiResult<Option<String>> {
        self.may_be_wrapper().then(|| self.version_json(cancel)).transpose()
    }

    fn version_json(&self, cancel: &Cancel) -> ApiResult<String> {
        let args = ["version", "--client", "--output=json"].map(OsString::from).into();
        self.version.get_or_init(|| self.run_offline(args, "", cancel)).clone()
    }

    pub fn version(&self, cancel: &Cancel) -> Option<Version> {
        let versions: Value = serde_json::from_str(&self.version_json(cancel).ok()?).ok()?;
        Version::of(versions.at("/clientVersion"))
    }

    /// What a JSONPath template finds in `object`. No server is asked, so there is no login.
    pub fn jsonpath(
        &self,
        template: &str,
        object: &Value,
        context: &KubeContext,
        cancel: &Cancel,
    ) -> ApiResult<Vec<Value>> {
        let output = format!("--output=jsonpath-as-json={template}");
        let args = with_selection(
            &["patch", "--local", "--type=merge", "--patch={}", "-f", "-", &output],
            &context.selection(),
        );
        match self.run_offline(args, &object.to_string(), cancel) {
            Ok(found) if found.trim().is_empty() => Ok(Vec::new()),
            Ok(found) => serde_json::from_str(&found).map_err(ApiError::other),
            Err(error) => classify::jsonpath_error(error).map_or(Ok(Vec::new()), Err),
        }
    }

    /// Starts the kubectl of a real write ahead of its input. It reaches no server until it has read an object. A login
    /// that may print or ask needs more care than this gives, and whoever has lowered `--jobs` wants no extra process.
    pub fn start_early(
        &self,
        options: SendOptions,
        context: &KubeContext,
        cancel: &Cancel,
    ) -> Option<EarlyKubectl> {
        if context.login != Login::Static || self.options.jobs < DEFAULT_JOBS {
            return None;
        }
        let args = send_args(options, false, "-", &context.namespace);
        let (args, limit) =
            (Vec::from_iter(args.iter().map(String::as_str)), Limit::Silence(self.timeout() + MAX_WAIT));
        let process =
            Standby::start(self.online_process(&args, &[], &context.selection(), limit).ok()?, cancel)
                .ok()?;
        Some(EarlyKubectl { options, has_namespace: self.options.namespace.is_none(), process })
    }

    /// Writes a group's objects, or a shard of them. `started` has to fit the options.
    pub fn send(
        &self,
        options: SendOptions,
        is_dry_run: bool,
        documents: &str,
        started: Option<EarlyKubectl>,
        call: &Call,
    ) -> ApiResult<Finished> {
        if let Some(standby) =
            started.map(|early| early.process).filter(|standby| !is_dry_run && standby.is_waiting())
        {
            return self.in_turn(call, || standby.capture(documents));
        }
        let terminal = if call.context.login == Login::Static { None } else { process::terminal() };
        let input = if terminal.is_some() { stderr::INPUT_FILE } else { "-" };
        let args = send_args(options, is_dry_run, input, &call.context.namespace);
        let args = Vec::from_iter(args.iter().map(String::as_str));
        let limit = Limit::Silence(self.timeout() + call.login_time);
        let mut process =
            self.online_process(&args, &[], &call.context.selection(), limit).map_err(ApiError::other)?;
        if let Some(terminal) = terminal {
            // The login may need the terminal as its stdin, so the documents go by another descriptor.
            process = process.through_shell(r#"terminal=$1; shift; exec "$@" 3<&0 <"$terminal""#, [terminal]);
        }
        self.run_online(process, documents, call)
    }

    pub fn logs(&self, pod: &ObjectId, container: &str, range: LogRange, call: &Call) -> ApiResult<String> {
        let (namespace, container) =
            (format!("--namespace={}", pod.namespace), format!("--container={container}"));
        let tail = format!("--tail={LOG_LINES}");
        let flags: &[&str] = match range {
            LogRange::Whole => &[],
            LogRange::Tail { is_previous: false } => &[&tail],
            LogRange::Tail { is_previous: true } => &[&tail, "--previous=true"],
        };
        let args = [&["logs", &namespace, &container], flags].concat();
        let limit = Limit::Total(LOGS_TIMEOUT + call.login_time);
        let mut process = self
            .online_process(&args, &["--", &pod.name], &call.context.selection(), limit)
            .map_err(ApiError::other)?;
        if let Some(terminal) = process::terminal() {
            process = process.through_shell(r#"terminal=$1; shift; exec "$@" <"$terminal""#, [terminal]);
        }
        answer(self.run_online(process, "", call)?)
    }

    fn proxy(&self, selection: &Selection, socket: &Path) -> Result<Process> {
        let socket = format!("--unix-socket={}", socket.display());
        // By default it refuses names that start with "exec". Each request brings the path of the server's URL.
        let args = ["proxy", &socket, "--reject-paths=^$"];
        self.online_process(&args, &[], selection, Limit::Total(duration::MAX))
    }

    fn process(&self, args: Vec<OsString>, limit: Limit) -> Process {
        let process = Process::new(&self.program, args, limit).env("KUBERC", "off");
        // By default, kubectl spends a third of its time collecting garbage.
        if env::var_os("GOGC").is_none() { process.env("GOGC", "400") } else { process }
    }

    /// The stdout of a call that asks no server.
    fn run_offline(&self, args: Vec<OsString>, stdin: &str, cancel: &Cancel) -> ApiResult<String> {
        answer(self.capture(self.process(args, Limit::Total(self.timeout())), stdin, cancel)?)
    }

    fn capture(&self, process: Process, stdin: &str, cancel: &Cancel) -> ApiResult<Finished> {
        self.processes.with_permit(|| process.capture(stdin, cancel)).map_err(ApiError::other)
    }

    fn online_process(
        &self,
        flags: &[&str],
        operands: &[&str],
        selection: &Selection,
        limit: Limit,
    ) -> Result<Process> {
        let mut args = with_selection(flags, selection);
        args.extend(self.options.impersonate.iter().map(|user| format!("--as={user}").into()));
        let kuberc = self.kuberc()?;
        args.extend(kuberc.iter().flat_map(|file| ["--kuberc".into(), file.into()]));
        args.extend(operands.iter().map(OsString::from));
        let process = self.process(args, limit);
        Ok(match kuberc {
            Some(file) => process.env("KUBERC", file),
            None => process,
        })
    }

    fn run_online(&self, process: Process, stdin: &str, call: &Call) -> ApiResult<Finished> {
        if call.context.login == Login::Static {
            return self.in_turn(call, || process.capture(stdin, call.cancel));
        }
        let _one_prompt_at_a_time = (call.context.login == Login::Interactive).then(|| self.terminal.lock());
        let mut splitter = Splitter::new(&self.login_lines);
        let on_stderr = |chunk: &[u8]| {
            let lines = splitter.feed(chunk);
            for line in &lines {
                (call.on_login_output)(line);
            }
            // A person may be reading it, and needs time to answer.
            (!lines.is_empty()).then_some(LOGIN_TIMEOUT)
        };
        let finished = self.in_turn(call, || process.capture_with(stdin, call.cancel, on_stderr));
        Ok(Finished { stderr: splitter.into_kubectl_stderr(), ..finished? })
    }

    fn in_turn(&self, call: &Call, run: impl FnOnce() -> Result<Finished>) -> ApiResult<Finished> {
        self.processes.with_permit(|| (call.allow)().and_then(|()| run().map_err(ApiError::other)))
    }

    /// A kuberc with nothing but the user's policy on credential plugins, if there is one to keep.
    fn kuberc(&self) -> Result<Option<&Path>> {
        let is_too_old = || {
            self.version(&Cancel::default())
                .is_some_and(|version| version.minor < context::MIN_MINOR_VERSION_FOR_KUBERC)
        };
        let make = || match context::kuberc_policy() {
            Ok(None) => Ok(None),
            _ if is_too_old() => Ok(None),
            policy => policy?.map(|text| self.files.write("kuberc", &text)).transpose(),
        };
        self.kuberc.get_or_try(make).map(Option::as_deref)
    }
}

fn send_args(options: SendOptions, is_dry_run: bool, input: &str, namespace: &str) -> Vec<String> {
    let flags = [
        (!options.command.is_delete(), format!("--validate={}", options.validation.name().to_lowercase())),
        (is_dry_run, "--dry-run=server".into()),
        (options.as_json, "--output=json".into()),
        (options.needs_namespace, format!("--namespace={namespace}")),
    ];
    let command = options.command.args.iter().copied().chain(["-f", input]).map(String::from);
    command.chain(flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag))).collect()
}

fn with_selection(args: &[&str], selection: &Selection) -> Vec<OsString> {
    let mut args: Vec<_> = args.iter().map(OsString::from).collect();
    if let Some(file) = &selection.kubeconfig {
        let mut flag = OsString::from("--kubeconfig=");
        flag.push(file);
        args.push(flag);
    }
    args.extend(selection.context.iter().map(|name| format!("--context={name}").into()));
    args
}
