//! What can be typed, and its one conversion to `Options`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};

use crate::error::UsageError;
use crate::inventory::format::{InventoryName, is_dns_label};
use crate::k8s::selector::Selector;
use crate::options::{Intent, Options};
use crate::request::{DEFAULT_JOBS, ImageOverride, RunOptions, Validation};
use crate::steps::input::ManifestSource;
use crate::steps::manifests;
use crate::sys::files::MAX_SOURCE_BYTES;
use crate::text::duration;

const EXAMPLES: &str = "\
Examples:
  kubectl yconverge -k app                      Converge app and all that it depends on
  kubectl yconverge -k app --watch              Converge again on each save
  kubectl yconverge -k prod --diff              See what a run would change
  kubectl yconverge -k prod --dry-run=server    Have the server judge it, with nothing written
  kubectl yconverge -k prod --wait --prune      Wait for readiness, then delete what left the source

Exit status: 0 on success, 1 on failure, 2 on bad usage.
With --diff or --status: 0 for no difference, 1 for differences, 2 for an error.";

/// The flags that ask for another kind of run than a plain apply.
const OTHER_RUNS: [&str; 7] = ["dry_run", "diff", "status", "print_deps", "watch", "checks_only", "delete"];
/// The flags of the runs that have no single set of changes to approve.
const NEVER_APPROVED: [&str; 4] = ["watch", "print_deps", "print_objects", "history"];

/// Make a cluster match a kustomization: dependencies first, each object by its
/// yolean.se/converge-mode label, and then the checks.
#[derive(Parser)]
#[command(name = "kubectl-yconverge", bin_name = "kubectl yconverge", version, after_help = EXAMPLES)]
#[command(args_override_self = true, max_term_width = 100)]
pub struct Args {
    /// The directories to converge, in one plan
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// The directory to converge
    #[arg(short, long, value_name = "DIR", required_unless_present_any = ["schema", "filename", "dirs", "inventory"])]
    kustomize_dir: Vec<PathBuf>,
    /// Converge a file of plain manifests, a directory of them, or - for stdin. Repeatable
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["kustomize_dir", "dirs"])]
    filename: Vec<PathBuf>,
    /// Converge the targets without their dependencies
    #[arg(long)]
    skip_deps: bool,
    /// Converge only the objects that match this label selector, in every step
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Converge again whenever an input changes
    #[arg(long, conflicts_with_all = ["output", "print_deps"])]
    pub watch: bool,
    /// Print a report in this format, and nothing else, on stdout
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Output>,
    /// Show every command that is run, on stderr
    #[arg(short, long)]
    pub verbose: bool,

    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[arg(help_heading = "Cluster")]
    context: Option<String>,
    /// The kubeconfig file
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of objects and checks that have none
    #[arg(short, long, value_name = "NAME", value_parser = namespace, help_heading = "Cluster")]
    namespace: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    #[arg(help_heading = "Cluster")]
    impersonate: Option<String>,

    /// Write nothing: lint with no cluster, or have the server judge each change
    #[arg(long, value_name = "WHERE", help_heading = "Previews")]
    dry_run: Option<DryRun>,
    /// Write nothing, and show what would change
    #[arg(long, help_heading = "Previews")]
    diff: bool,
    /// Write nothing, and show for each step what differs, is not ready or is left over
    #[arg(long, conflicts_with_all = ["dry_run", "diff", "watch", "prune", "checks_only", "delete"])]
    #[arg(help_heading = "Previews")]
    status: bool,
    /// Print the objects as they would be applied, with Secret values masked
    #[arg(long, conflicts_with_all = OTHER_RUNS, conflicts_with = "output", help_heading = "Previews")]
    print_objects: bool,
    /// Print the last runs that changed each step with an inventory, or failed in it
    #[arg(long, conflicts_with_all = OTHER_RUNS, conflicts_with = "print_objects", help_heading = "Previews")]
    history: bool,
    /// Print the steps in order, or draw their graph
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "list", conflicts_with = "output", help_heading = "Previews")]
    pub print_deps: Option<Graph>,
    /// Print the schema of the settings files
    #[arg(long, value_name = "FORMAT", help_heading = "Previews")]
    pub schema: Option<Schema>,

    /// Wait until every object of a step is ready, before its checks
    #[arg(long, help_heading = "Checks")]
    wait: bool,
    /// Run the checks, and apply nothing
    #[arg(long, conflicts_with = "prune", help_heading = "Checks")]
    checks_only: bool,
    /// Apply, and run no declared checks
    #[arg(long, help_heading = "Checks")]
    skip_checks: bool,
    /// How long --wait, a hook and each retry loop may take. A check has its own timeout
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "60s")]
    #[arg(help_heading = "Checks")]
    timeout: Duration,

    /// Show the diff, ask once on the terminal, and then make those changes and no others
    #[arg(long, conflicts_with_all = NEVER_APPROVED, conflicts_with = "expect", help_heading = "Applying")]
    pub confirm: bool,
    /// Go on only if the changes have this digest, which --diff prints
    #[arg(long, value_name = "DIGEST", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = NEVER_APPROVED, help_heading = "Applying")]
    expect: Option<String>,
    /// What to do about unknown fields, as in kubectl
    #[arg(long, value_name = "LEVEL", default_value = "strict", help_heading = "Applying")]
    validate: Validate,
    /// Fail a step before it writes if the server has warnings
    #[arg(long, help_heading = "Applying")]
    warnings_as_errors: bool,
    /// Delete and recreate an object whose immutable field has changed
    #[arg(long, help_heading = "Applying")]
    recreate_immutable: bool,
    /// Send every object, even if it is known to be unchanged
    #[arg(long, help_heading = "Applying")]
    force_apply: bool,
    /// How many steps, and how many kubectl processes, run at once
    #[arg(long, value_name = "N", default_value_t = DEFAULT_JOBS as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..), help_heading = "Applying")]
    jobs: u16,
    /// Set an image in the containers of every step. Repeatable
    #[arg(long, value_name = "NAME=REF", help_heading = "Applying")]
    image: Vec<ImageOverride>,
    /// Let kustomize render helmCharts
    #[arg(long, help_heading = "Applying")]
    enable_helm: bool,
    /// Whether kustomize may read files outside a kustomization's directory
    #[arg(long, value_name = "RULE", help_heading = "Applying")]
    load_restrictor: Option<LoadRestrictor>,

    /// Delete what an inventory lists and its step no longer renders
    #[arg(long, help_heading = "Pruning")]
    prune: bool,
    /// Delete the objects of the targets, and their inventories
    #[arg(long, conflicts_with_all = ["watch", "checks_only"], help_heading = "Pruning")]
    delete: bool,
    /// Let --delete, the mode replace or a change to a CRD destroy data
    #[arg(long, help_heading = "Pruning")]
    delete_data: bool,
    /// The inventory of the target. With --delete, it needs no directory
    #[arg(long, value_name = "[NAMESPACE/]NAME", help_heading = "Pruning")]
    inventory: Option<InventoryName>,
    /// Accept a render that is empty or shares little with its inventory, and change what another inventory lists
    #[arg(long, help_heading = "Pruning")]
    force_inventory: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

#[derive(Clone, Copy, ValueEnum)]
enum Validate {
    #[value(alias = "true")]
    Strict,
    Warn,
    #[value(alias = "false")]
    Ignore,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LoadRestrictor {
    #[value(name = "LoadRestrictionsRootOnly")]
    RootOnly,
    #[value(name = "LoadRestrictionsNone")]
    None,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Json,
    Yaml,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Graph {
    List,
    Tree,
    Dot,
    Mermaid,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Schema {
    Json,
    Cue,
}

fn namespace(name: &str) -> Result<String, &'static str> {
    is_dns_label(name).then(|| name.into()).ok_or("a namespace has only lower-case letters, digits and '-'")
}

fn manifest_source(path: &PathBuf) -> Result<ManifestSource, &'static str> {
    if path != "-" {
        return Ok(ManifestSource::File(path.clone()));
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes).map_err(|_| "cannot read stdin")?;
    if bytes.len() as u64 > MAX_SOURCE_BYTES {
        return Err("stdin is larger than the limit of 64 MiB");
    }
    Ok(ManifestSource::Stdin(bytes.into()))
}

impl Options {
    /// Takes the command line's own words, without the program's name.
    ///
    /// ```
    /// use kubectl_yconverge::Options;
    ///
    /// assert!(Options::from_args(["app", "--delete", "-l", "tier=web"]).is_ok());
    /// assert!(Options::from_args(["app", "--delete", "--checks-only"]).is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// The words are refused wherever the command line would refuse them. So are the flags that say what
    /// a program prints or how long it runs: `--output`, `--verbose`, `--print-deps`, `--print-objects`,
    /// `--schema`, `--confirm`, `--watch`, `--help` and `--version`.
    pub fn from_args(words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, UsageError> {
        let only_for_programs = || {
            UsageError("--output, --verbose, --print-deps, --print-objects, --schema, --confirm, --watch, --help and --version are only for the command line".into())
        };
        let args = Args::from_words(words.into_iter().map(Into::into).collect()).map_err(|error| {
            // What follows the first paragraph is about --help.
            let text = error.to_string();
            let reason = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            if error.use_stderr() { UsageError(reason.into()) } else { only_for_programs() }
        })?;
        if args.output.is_some()
            || args.verbose
            || args.print_deps.is_some()
            || args.print_objects
            || args.schema.is_some()
            || args.confirm
            || args.watch
        {
            return Err(only_for_programs());
        }
        let options = args.options().map_err(UsageError)?;
        options.command().map(|_| options)
    }
}

impl Args {
    /// `words` are without the program's name.
    pub fn from_words(words: Vec<OsString>) -> Result<Self, clap::Error> {
        let words = as_bare_flags(&Self::command(), words);
        Self::try_parse_from([OsString::new()].iter().chain(&words)).map_err(|error| {
            match hint_for_kubectl_flags(&words) {
                Some(hint) if error.use_stderr() => Self::command().error(ErrorKind::UnknownArgument, hint),
                _ => error,
            }
        })
    }

    /// The shell's `apps/*` also matches what lies beside the directories. A README is passed over, and a manifest is refused.
    fn targets(&self) -> Result<Vec<PathBuf>, String> {
        if self.kustomize_dir.iter().any(|dir| Some(dir) != self.kustomize_dir.first()) {
            return Err("-k is given twice; to converge several directories, name them without -k".into());
        }
        let mut targets: Vec<_> = self.kustomize_dir.iter().chain(&self.dirs).cloned().collect();
        if targets.iter().any(|path| path.is_dir()) {
            let mut files = targets.iter().filter(|path| path.is_file());
            if let Some(file) = files.find(|path| manifests::is_manifest(path)) {
                let file = file.display();
                return Err(format!(
                    "{file} is a manifest among directories; leave it out, and apply it with -f"
                ));
            }
            targets.retain(|path| !path.is_file());
        }
        Ok(targets)
    }

    pub fn options(&self) -> Result<Options, String> {
        // A script's unset variable gives an empty selector, which selects everything.
        if self.delete && self.selector.as_ref().is_some_and(Selector::is_empty) {
            return Err("the selector of -l is empty; to delete every object, leave -l out".into());
        }
        let intent = match (self.checks_only, self.diff || self.status, self.dry_run.unwrap_or(DryRun::None))
        {
            (false, false, DryRun::None) => Intent::Apply,
            (false, false, DryRun::Client) => Intent::ClientDryRun,
            (false, false, DryRun::Server) => Intent::ServerDryRun,
            (false, true, DryRun::Client) => {
                return Err("--diff needs the cluster, so it cannot go with --dry-run=client".into());
            }
            (false, true, _) => Intent::Diff,
            (true, false, _) => Intent::ChecksOnly,
            (true, true, _) => return Err("--diff runs no checks, so it cannot go with --checks-only".into()),
        };
        // The Go plugin takes --checks-only beside a dry run, and no check runs in one.
        let runs_nothing = self.checks_only && self.dry_run.is_some_and(|dry_run| dry_run != DryRun::None);
        let run = RunOptions {
            targets: self.targets()?,
            skip_deps: self.skip_deps,
            files: self.filename.iter().map(manifest_source).collect::<Result<_, _>>()?,
            images: self.image.clone(),
            context: self.context.clone(),
            kubeconfig: self.kubeconfig.clone(),
            namespace: self.namespace.clone(),
            impersonate: self.impersonate.clone(),
            selector: self.selector.clone().filter(|selector| !selector.is_empty()),
            timeout: self.timeout,
            jobs: self.jobs.into(),
            validation: match self.validate {
                Validate::Strict => Validation::Strict,
                Validate::Warn => Validation::Warn,
                Validate::Ignore => Validation::Ignore,
            },
            warnings_as_errors: self.warnings_as_errors,
            recreate_immutable: self.recreate_immutable,
            force_apply: self.force_apply,
            inventory: self.inventory.clone(),
            force_inventory: self.force_inventory,
            delete_data: self.delete_data,
            expected_digest: self.expect.clone(),
            enable_helm: self.enable_helm,
            load_outside_root: self.load_restrictor == Some(LoadRestrictor::None),
            edit_objects: None,
        };
        let Self { status, print_objects, history, confirm, prune, delete, .. } = *self;
        let (wait, skip_checks) = (self.wait && !runs_nothing, self.skip_checks || runs_nothing);
        Ok(Options {
            intent,
            status,
            print_objects,
            history,
            confirm,
            prune,
            delete,
            wait,
            skip_checks,
            run,
            ..Options::default()
        })
    }
}

const TRUE: [&str; 6] = ["1", "t", "T", "true", "True", "TRUE"];
const FALSE: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];

/// The long and the short form of a flag, with their dashes.
pub fn switch_spellings(arg: &clap::Arg) -> impl Iterator<Item = String> {
    let long = arg.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(arg.get_short().map(|short| format!("-{short}")))
}

/// Leaves each switch bare, or out. The last word about it wins.
pub fn as_bare_flags(command: &clap::Command, words: Vec<OsString>) -> Vec<OsString> {
    let switches =
        command.get_arguments().filter(|arg| !arg.get_action().takes_values() || arg.is_require_equals_set());
    let switches: Vec<Vec<_>> = switches.map(|arg| switch_spellings(arg).collect()).collect();
    let flag_of = |word: &OsString| {
        word.to_str().and_then(|word| word.split('=').next()).unwrap_or_default().to_owned()
    };
    let mut bare = Vec::new();
    for word in words {
        let value = word.to_str().and_then(|word| word.split_once('=')).map_or("", |(_, value)| value);
        match switches.iter().find(|spellings| spellings.contains(&flag_of(&word))) {
            Some(_) if TRUE.contains(&value) => bare.push(flag_of(&word).into()),
            Some(spellings) if FALSE.contains(&value) => {
                bare.retain(|earlier| !spellings.contains(&flag_of(earlier)))
            }
            _ => bare.push(word),
        }
    }
    bare
}

const HINTS: &[(&[&str], &str)] = &[
    (&["--force-conflicts"], "give the object the label yolean.se/converge-mode: serverside-force"),
    (&["--server-side", "--field-manager"], "give the objects the label yolean.se/converge-mode: serverside"),
    (&["--force"], "use --recreate-immutable, or give the object the label yolean.se/converge-mode: replace"),
    (&["-R", "--recursive"], "name the files in yconverge.yaml, with `manifests: [\"**/*.yaml\"]`"),
    (&["-v", "--v"], "use -v with no level, which shows every command and request"),
    (
        &["--all", "--prune-allowlist", "--applyset"],
        "--prune goes by an inventory; name one with --inventory",
    ),
];

/// For the first word that is such a flag.
pub fn hint_for_kubectl_flags(words: &[OsString]) -> Option<String> {
    words.iter().filter_map(|word| word.to_str()).filter(|word| *word != "-v").find_map(|word| {
        let (_, hint) =
            HINTS.iter().find(|(flags, _)| flags.iter().any(|flag| word.split('=').next() == Some(flag)))?;
        Some(format!("{word} is a flag of kubectl, and not of this plugin; {hint}"))
    })
}

#[cfg(test)]
mod tests {
    use super::{Args, *};

    #[test]
    fn the_last_word_wins() {
        for (typed, meant) in [
            ("--prune --wait --prune=false", "--wait"),
            ("--prune=false --prune=1", "--prune"),
            ("-v --verbose=F --diff --diff=0 --print-deps=tree --print-deps=false", ""),
            ("--validate=false --prune=maybe", "--validate=false --prune=maybe"),
        ] {
            assert_eq!(
                as_bare_flags(&Args::command(), typed.split(' ').map(Into::into).collect())
                    .join(" ".as_ref()),
                meant
            );
        }
    }
}
