//! A throwaway control plane on 127.0.0.1. It has no node, so no pod runs.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use crate::api::Api;
use crate::guard::{Guarded, Scratch};
use crate::ports::free_port;
use crate::{audit, eventually, tools};

/// The API server reads its users once, so it gets enough for every lab that may come.
const MAX_LABS: usize = 2000;

pub(crate) const ADMIN: &str = "admin";
const CERTIFICATE: &str = "certs/apiserver.crt";

/// The user that the plugin runs as in a lab. It may do anything.
pub(crate) fn trusted_user(lab: usize) -> String {
    assert!(lab < MAX_LABS, "out of users: raise MAX_LABS");
    format!("user-{lab}")
}

/// A lab's second user. It may do only what RBAC grants it.
pub(crate) fn confined_user(lab: usize) -> String {
    format!("confined-{lab}")
}

pub(crate) struct Cluster {
    /// The port of the API server.
    pub port: u16,
    pub api: Api,
    secret: String,
    // Before `dir`, so that the servers end before their files go.
    servers: Vec<(&'static str, Guarded)>,
    dir: Scratch,
}

impl Cluster {
    /// The one cluster that the tests of this process share.
    pub fn shared() -> Arc<Cluster> {
        static SHARED: OnceLock<Arc<Cluster>> = OnceLock::new();
        SHARED.get_or_init(Cluster::start).clone()
    }

    pub fn start() -> Arc<Cluster> {
        let secret = random_hex();
        let api = Api { port: free_port(), token: format!("{ADMIN}-{secret}") };
        let mut cluster =
            Cluster { port: free_port(), api, secret, servers: Vec::new(), dir: Scratch::new() };
        cluster.write_configuration();
        let etcd = cluster.start_etcd();
        cluster.start_api_server(&etcd);
        cluster.start_controllers();
        Arc::new(cluster)
    }

    /// A kubeconfig whose one context, cluster and user are all named `lab`.
    pub fn kubeconfig(&self, user: &str, namespace: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://127.0.0.1:{}", self.port),
                "certificate-authority": self.dir.join(CERTIFICATE),
            }}],
            "users": [{"name": "lab", "user": {"token": self.token(user)}}],
            "contexts": [{"name": "lab", "context": {
                "cluster": "lab", "user": "lab", "namespace": namespace,
            }}],
        })
    }

    pub fn token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    pub fn audit_log(&self) -> PathBuf {
        self.dir.join("audit.log")
    }

    /// Shared by all labs, so that kubectl downloads the OpenAPI schema only once.
    pub fn kubectl_cache(&self) -> PathBuf {
        self.dir.join("cache")
    }

    fn write_configuration(&self) {
        let row =
            |user: &str, uid: &str, groups: &str| format!("{},{user},{uid},\"{groups}\"\n", self.token(user));
        let mut users = row(ADMIN, ADMIN, "system:masters");
        let trusted_groups = format!("{},system:masters", audit::GROUP);
        for lab in 0..MAX_LABS {
            users += &row(&trusted_user(lab), &audit::uid(lab), &trusted_groups);
            users += &row(&confined_user(lab), &audit::uid(lab), audit::GROUP);
        }
        let mut without_rights = self.kubeconfig(ADMIN, "default");
        without_rights["users"][0]["user"]["token"] = "invalid".into();
        for (name, content) in [
            ("users.csv", users),
            ("admin.kubeconfig", self.kubeconfig(ADMIN, "default").to_string()),
            ("proxy.kubeconfig", without_rights.to_string()),
            ("audit-policy.json", audit::policy().to_string()),
            ("audit.log", String::new()),
        ] {
            fs::write(self.dir.join(name), content).unwrap();
        }
    }

    fn start_etcd(&mut self) -> String {
        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync
             --listen-client-urls={clients} --advertise-client-urls={clients}
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
             --initial-cluster=default={peers}"
        );
        self.spawn("etcd", &flags);
        clients
    }

    fn start_api_server(&mut self, etcd: &str) {
        // The key that the server makes for TLS signs service account tokens too.
        // With aggregator routing it calls a webhook's endpoints, of which there are none,
        // and not its cluster IP, which could be a real host on the user's network.
        let flags = format!(
            "--etcd-servers={etcd} --cert-dir=certs
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={}
             --endpoint-reconciler-type=none --enable-aggregator-routing
             --service-cluster-ip-range=10.96.0.0/16
             --token-auth-file=users.csv --authorization-mode=RBAC
             --service-account-issuer=https://localhost
             --service-account-key-file=certs/apiserver.key
             --service-account-signing-key-file=certs/apiserver.key
             --audit-policy-file=audit-policy.json --audit-log-path=audit.log
             --audit-log-maxsize=100000",
            self.port
        );
        self.spawn("kube-apiserver", &flags);
        // The server writes the key after the certificate.
        self.wait_until("has a certificate", |it| it.dir.join("certs/apiserver.key").exists());
        let flags = format!("proxy --kubeconfig=proxy.kubeconfig --reject-paths=^$ --port={}", self.api.port);
        self.spawn("kubectl", &flags);
        self.wait_until("is ready", |it| it.api.has("/readyz"));
    }

    fn start_controllers(&mut self) {
        let flags = "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false
             --service-account-private-key-file=certs/apiserver.key
             --root-ca-file=certs/apiserver.crt --flex-volume-plugin-dir=volume-plugins
             --kube-api-qps=200 --kube-api-burst=400";
        self.spawn("kube-controller-manager", flags);
        self.wait_until("has controllers", |it| {
            it.api.has("/api/v1/namespaces/default/serviceaccounts/default")
        });
    }

    fn spawn(&mut self, program: &'static str, flags: &str) {
        let log = File::create(self.dir.join(format!("{program}.log"))).unwrap();
        let server = Guarded::spawn(
            tools::command(program)
                .args(flags.split_whitespace())
                // The servers share the cores with the tests, and memory is cheaper.
                .env("GOGC", "300")
                .current_dir(self.dir.path())
                .stdout(log.try_clone().unwrap())
                .stderr(log),
        );
        self.servers.push((program, server));
    }

    fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(&format!("the control plane {what}"), || {
            for (program, server) in &mut self.servers {
                if let Some(status) = server.status() {
                    let log = fs::read_to_string(self.dir.join(format!("{program}.log"))).unwrap();
                    panic!("{program} ended with {status}:\n{log}");
                }
            }
            holds(self)
        });
    }
}

fn random_hex() -> String {
    let mut bytes = [0; 16];
    let read = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes));
    read.expect("random bytes");
    format!("{:032x}", u128::from_ne_bytes(bytes))
}
