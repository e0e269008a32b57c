//! The `gateway` check. The test stands in for the node: it runs the probe pod's command, which
//! is real curl, against a server on 127.0.0.1.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use lab::{Check, Lab, Outcome, Pod, Value, closed_port, configmap, crd, eventually, gateway, json, object};

use crate::support::lab;

/// Gives its answers in turn, and repeats the last.
struct Site {
    port: u16,
    /// The request line and the Host header of each request.
    visits: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn answering(answers: &'static [&'static str]) -> Site {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Site { port: listener.local_addr().unwrap().port(), visits: Arc::default() };
        let visits = site.visits.clone();
        thread::spawn(move || {
            for (number, mut stream) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                visits.lock().unwrap().push(head[..2].join(", "));
                let answer = answers[number.min(answers.len() - 1)];
                write!(stream, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\n\r\n").unwrap();
            }
        });
        site
    }

    fn unpinned(&self) -> Check {
        gateway(&format!("http://shop.example.test:{}/cart?a=[1]", self.port))
    }

    fn check(&self) -> Check {
        self.unpinned().set("resolve", "127.0.0.1")
    }

    fn visits(&self) -> Vec<String> {
        self.visits.lock().unwrap().clone()
    }
}

fn checking(check: Check) -> Lab {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]).checks([check]);
    lab
}

fn pods(lab: &Lab) -> Vec<Value> {
    lab.list("/api/v1/namespaces/<ns>/pods")
}

/// Converges `app` while running its probes, and makes sure that none is left.
#[track_caller]
fn converge(lab: &Lab) -> Outcome {
    let mut run = lab.start("-k app");
    eventually("the run has ended", || {
        for pod in pods(lab).iter().filter(|pod| pod["status"]["phase"] == "Pending") {
            run_probe(lab, pod);
        }
        !run.is_running()
    });
    assert_eq!(pods(lab), [] as [Value; 0]);
    run.finish()
}

fn run_probe(lab: &Lab, pod: &Value) {
    let container = &pod["spec"]["containers"][0];
    let words: Vec<String> = serde_json::from_value(container["command"].clone()).unwrap();
    assert!(words.contains(&"::127.0.0.1:".into()), "{words:?} is not pinned to the test's server");
    let curl = words[1..].iter().fold(lab.program(&words[0], ""), |command, word| command.arg(word)).run();
    let ended = json!({"exitCode": curl.code(), "message": format!("{}{}", curl.stdout(), curl.stderr())});
    let status = json!({"status": {
        "phase": if curl.code() == Some(0) { "Succeeded" } else { "Failed" },
        "containerStatuses": [{
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": false, "restartCount": 0, "state": {"terminated": ended},
        }],
    }});
    lab.write("status.json", status.to_string());
    // This fails if the check has timed out meanwhile and removed the pod.
    let name = &pod["metadata"]["name"];
    lab.sh(&format!("kubectl patch pod {name} --subresource=status --type=merge --patch-file status.json"));
}

#[test]
fn it_requests_the_url_at_the_pinned_address_until_the_status_is_200() {
    let site = Site::answering(&["503 Not Yet", "200 OK"]);
    let lab = checking(site.check());

    converge(&lab).succeeds().prints(["configmap/a created", "yconverge check 1/1 gateway"]);

    let visit = format!("GET /cart?a=[1] HTTP/1.1, Host: shop.example.test:{}", site.port);
    assert_eq!(site.visits(), [visit.clone(), visit]);
}

#[test]
fn it_follows_no_redirect_and_retries_until_the_location_matches() {
    let site = Site::answering(&[
        "200 OK",
        "302 Found",
        "302 Found\r\nLocation: /other",
        "302 Found\r\nlocation: /login?next=1",
    ]);
    let lab = checking(site.check().set("expectCode", [301, 302]).set("expectLocation", "^/login.*1$"));

    converge(&lab).succeeds();

    let visits = site.visits();
    assert!(visits.len() == 4 && visits.iter().all(|visit| visit.starts_with("GET /cart")), "{visits:?}");
}

#[test]
fn a_wrong_status_is_named_at_the_timeout() {
    let site = Site::answering(&["404 Not Found"]);

    converge(&checking(site.check().timeout("8s"))).fails().stderr_has("the status is 404, expected 200");
}

#[test]
fn the_error_of_curl_is_passed_on() {
    let check = gateway(&format!("http://shop.example.test:{}/", closed_port())).set("resolve", "127.0.0.1");

    converge(&checking(check.timeout("8s"))).fails().stderr_has("the request failed: curl: (7)");
}

#[test]
fn without_resolve_it_takes_the_address_of_a_gateway_of_its_class() {
    const GROUP: &str = "gateway.networking.k8s.io";
    let site = Site::answering(&["200 OK"]);
    let lab = checking(site.unpinned().timeout("0s"));
    lab.run("-k app").fails().stderr_has("no Gateway has an address");

    lab.create(
        crd(GROUP)
            .set("/metadata/name", format!("gateways.{GROUP}"))
            .set("/spec/names", json!({"kind": "Gateway", "plural": "gateways"}))
            .annotation("api-approved.kubernetes.io", "unapproved, a stand-in"),
    );
    lab.kubectl(&format!("wait --for=condition=established crd/gateways.{GROUP}"));
    lab.create(lab::namespace("<ns>-edge"));
    for class in ["inner", "outer"] {
        let gateway = object(&format!("{GROUP}/v1"), "Gateway", class).namespace("<ns>-edge");
        lab.create(gateway.set("/spec/gatewayClassName", class));
    }
    lab.patch_status("gateway/outer -n <ns>-edge", json!({"addresses": [{"value": "127.0.0.1"}]}));

    lab.step("app").checks([site.unpinned().set("gatewayClassName", "inner").timeout("0s")]);
    lab.run("-k app").fails().stderr_has("no Gateway of class inner has an address").wrote_nothing();

    lab.step("app").checks([site.unpinned().set("gatewayClassName", "outer"), site.unpinned()]);
    converge(&lab).succeeds();
    assert_eq!(site.visits().len(), 2);
}

#[test]
fn a_pod_that_never_starts_is_explained_and_removed() {
    let lab = checking(Site::answering(&["200 OK"]).check().timeout("4s"));
    lab.node().mark("yconverge-probe", Pod::Waiting("ImagePullBackOff"));

    lab.run("-k app").fails().stderr_has("ImagePullBackOff");

    assert!(pods(&lab).is_empty());
}

#[test]
fn the_pod_has_a_pinned_or_chosen_image_and_is_removed_on_a_signal() {
    let lab = checking(Site::answering(&["200 OK"]).check());
    lab.kubectl("label namespace <ns> pod-security.kubernetes.io/enforce=restricted");
    let image_of = |mut run: lab::Running, end: fn(lab::Running) -> Outcome| {
        run.wait_until("the probe exists", |_| !pods(&lab).is_empty());
        let image = pods(&lab)[0]["spec"]["containers"][0]["image"].clone();
        let outcome = end(run);
        assert!(pods(&lab).is_empty(), "{outcome}");
        image
    };

    assert_eq!(image_of(lab.start("-k app"), lab::Running::ctrl_c), "curlimages/curl:8.16.0");
    let mirrored = lab.command("-k app").env("YCONVERGE_PROBE_IMAGE", "example.test/curl:1").start();
    assert_eq!(image_of(mirrored, lab::Running::terminate), "example.test/curl:1");
}

#[test]
fn a_user_who_may_not_create_pods_is_told_so_once() {
    let lab = checking(Site::answering(&["200 OK"]).check().timeout("1h"));
    lab.confine().allow("*", "configmaps");

    lab.run("-k app").fails().stderr_has("cannot create resource \"pods\"").stderr_lacks("cannot remove");
}

#[test]
fn a_pod_that_may_not_be_read_is_removed() {
    let lab = checking(Site::answering(&["200 OK"]).check().timeout("1h"));
    lab.confine().allow("*", "configmaps").allow("create delete", "pods");

    lab.run("-k app").fails().stderr_has("cannot get resource \"pods\"");

    assert!(pods(&lab).is_empty());
}

#[test]
fn a_certificate_that_no_client_trusts_passes_only_if_the_check_says_so() {
    // The lab's API server has signed its own certificate.
    let server = lab().kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    let url = format!("{}/livez", server.replace("127.0.0.1", "shop.example.test"));
    let check = gateway(&url).set("resolve", "127.0.0.1").timeout("0s");

    converge(&checking(check.clone())).fails().stderr_has("the certificate is not trusted");
    converge(&checking(check.set("insecureSkipTLSVerify", true))).succeeds();
}
