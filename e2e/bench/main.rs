//! `make bench [WORKLOADS="small chart"]`: the plugin beside kubectl and Helm, and beside kapp if that is on PATH,
//! through a 30 ms round trip. Exits with 1 if a target is missed. Run nothing else meanwhile.

mod go_plugin;
mod growth;
mod peers;
mod platform;
mod report;
mod side;
mod workloads;

use std::env;
use std::process::ExitCode;

use report::Report;

type Workload = fn(&mut Report);

const WORKLOADS: [(&str, Workload); 11] = [
    ("small", peers::small),
    ("chart", peers::chart),
    ("large", peers::large),
    ("stack", workloads::stack),
    ("platform", platform::edit_above),
    ("inventories", workloads::inventories),
    ("watch", workloads::watch),
    // These come last, because they leave the cluster crowded.
    ("waves", growth::waves),
    ("chain", growth::chain),
    ("hooks", growth::hooks),
    ("memory", workloads::memory),
];

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|arg| arg.starts_with('-'));
    // `cargo test --all-targets` runs this program too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    let known = WORKLOADS.map(|(name, _)| name);
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("error: no workload {name:?}; there are {}", known.join(", "));
        return ExitCode::from(2);
    }

    let mut report = Report::begin();
    for (name, workload) in WORKLOADS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            workload(&mut report);
        }
    }
    report.end()
}
