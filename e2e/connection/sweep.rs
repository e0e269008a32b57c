//! Fails one request of a run after another, in each of three ways. Nothing may be lost, and a clean run then has to end
//! as if nothing had happened. `SWEEP=all` tries every request, and any other run a seeded sample.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use lab::{Lab, Manifest, Outcome, ReverseProxy, Value, claim, configmap, job};

use crate::support::{Dice, lab, refuse, seed, with_templates, writes_to};

const CODES: [u16; 3] = [429, 403, 404];

/// A password that the chart makes at random, and an object that it renders only if the cluster has Services.
const TEMPLATES: &str = r#"
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: {{ randAlphaNum 16 }} }}
{{- if .Capabilities.APIVersions.Has "v1/Service" }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: optional}}
{{- end }}
"#;

fn write_version(lab: &Lab, version: usize) {
    let hook = |name, event| job(name).image(&format!("app:{version}")).annotation("helm.sh/hook", event);
    let objects: [Manifest; 7] = [
        configmap("main", &version.to_string()),
        configmap(&format!("only-{version}"), "1"),
        configmap("kept", "1").annotation("helm.sh/resource-policy", "keep"),
        claim("data"),
        hook("seed", "post-install"),
        hook("migrate", "pre-upgrade"),
        hook("notify", "post-upgrade"),
    ];
    with_templates(lab, objects, TEMPLATES);
}

fn has_passed(lab: &Lab, hook: &str, version: usize) -> bool {
    lab.find(&format!("job/{hook}")).is_some_and(|job| {
        job["spec"]["template"]["spec"]["containers"][0]["image"] == format!("app:{version}")
            && job["status"]["succeeded"] == 1
    })
}

/// The positions of the requests to fail, each with its code, for a run that has so many.
fn faults(requests: usize) -> Vec<(usize, u16)> {
    if std::env::var("SWEEP").is_ok_and(|extent| extent == "all") {
        return (0..requests).flat_map(|position| CODES.map(|code| (position, code))).collect();
    }
    let mut dice = Dice(seed(1));
    CODES.map(|code| (dice.below(requests), code)).into()
}

/// Runs the plugin, and fails its request at a position. Also gives the number of its requests.
fn run_with_fault(
    lab: &Lab,
    proxy: &ReverseProxy,
    args: &str,
    fault: Option<(usize, u16)>,
) -> (Outcome, usize) {
    let (count, failed) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(String::new())));
    let shared = (count.clone(), failed.clone());
    proxy.handle(move |request| match (shared.0.fetch_add(1, Ordering::SeqCst), fault) {
        (position, Some((chosen, code))) if position == chosen => {
            *shared.1.lock().unwrap() =
                format!("{code} for request {position}, {} {}", request.method, request.path);
            refuse(request, code);
        }
        _ => request.forward(),
    });
    let outcome = lab.run(args);
    println!("{}: exit {:?}", failed.lock().unwrap(), outcome.code());
    proxy.handle(|request| request.forward());
    // The next run would wait 20 s for a Lease whose release has failed.
    lab.delete_path("/apis/coordination.k8s.io/v1/namespaces/<ns>/leases");
    (outcome, count.load(Ordering::SeqCst))
}

fn installed() -> (Lab, ReverseProxy) {
    let lab = lab();
    lab.node().runs_everything();
    // A run may say what the fault has kept it from.
    lab.may_warn("Warning");
    let proxy = lab.reverse_proxy("");
    write_version(&lab, 0);
    lab.run("app").succeeds();
    (lab, proxy)
}

#[test]
fn no_failed_request_changes_how_an_upgrade_ends() {
    let (lab, proxy) = installed();
    let lasting = || -> (Value, _) {
        let uids =
            ["configmap/optional", "configmap/kept", "pvc/data", "job/seed"].map(|object| lab.uid(object));
        (lab.get("secret/login")["data"].clone(), uids)
    };
    let before = lasting();
    write_version(&lab, 1);
    let (_, requests) = run_with_fault(&lab, &proxy, "app --prune", None);

    for (version, fault) in (2..).zip(faults(requests)) {
        write_version(&lab, version);
        let (faulty, _) = run_with_fault(&lab, &proxy, "app --prune", Some(fault));
        let is_out = || lab.value("main") == version.to_string();
        assert_eq!(lasting(), before, "{faulty}");
        assert!(!is_out() || has_passed(&lab, "migrate", version), "{faulty}");

        let clean = lab.run("app --prune").succeeds();
        assert_eq!(lasting(), before, "{faulty}\n{clean}");
        assert!(
            is_out() && has_passed(&lab, "migrate", version) && has_passed(&lab, "notify", version),
            "{faulty}\n{clean}"
        );
        assert!(!lab.has(&format!("configmap/only-{}", version - 1)), "{faulty}\n{clean}");
        assert!(faulty.code() != Some(0) || writes_to(&clean, "jobs").is_empty(), "{faulty}\n{clean}");
    }
}

#[test]
fn no_failed_request_changes_how_a_delete_ends() {
    let (lab, proxy) = installed();
    let kept = || ["configmap/kept", "pvc/data"].map(|object| lab.uid(object));
    let before = kept();
    let (_, requests) = run_with_fault(&lab, &proxy, "app --delete", None);

    for fault in faults(requests) {
        lab.run("app").succeeds();
        let (faulty, _) = run_with_fault(&lab, &proxy, "app --delete", Some(fault));
        assert_eq!(kept(), before, "{faulty}");

        let clean = lab.run("app --delete").succeeds();
        assert_eq!(kept(), before, "{faulty}\n{clean}");
        for object in
            ["configmap/main", "configmap/optional", "configmap/app-list", "secret/login", "job/seed"]
        {
            assert!(!lab.has(object), "{object} is left\n{faulty}\n{clean}");
        }
    }
}
