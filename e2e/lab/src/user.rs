//! Who the plugin is to the cluster, and how it gets there.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::confined_user;
use crate::{Lab, Proxy, eventually, object};

impl Lab {
    /// The file that `KUBECONFIG` names. Its one context, cluster and user are all named `lab`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.join("kubeconfig")
    }

    /// Changes the plugin's kubeconfig, for example to add a context.
    pub fn edit_kubeconfig(&self, edit: impl FnOnce(&mut Value)) {
        let mut config = serde_json::from_str(&self.read(self.kubeconfig())).unwrap();
        edit(&mut config);
        self.write(self.kubeconfig(), config.to_string());
    }

    /// Deletes the plugin's kubeconfig and returns its text. The admin helpers still work.
    pub fn take_kubeconfig(&self) -> String {
        let text = self.read(self.kubeconfig());
        fs::remove_file(self.kubeconfig()).unwrap();
        text
    }

    /// Points the plugin's kubeconfig at another port, such as [`closed_port`](crate::closed_port).
    pub fn use_port(&self, port: u16) {
        let server = format!("https://127.0.0.1:{port}");
        self.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["server"] = server.into());
    }

    /// From now on the plugin goes through this proxy. The admin helpers do not.
    pub fn proxy(&self) -> &Proxy {
        self.proxy.get_or_init(|| {
            let proxy = Proxy::start(self.cluster().port);
            self.use_port(proxy.port());
            proxy
        })
    }

    /// From now on the plugin is [`Lab::confined_user`], who has only what [`Lab::allow`] grants.
    pub fn confine(&self) -> &Lab {
        let token = self.cluster().token(&self.confined_user());
        self.edit_kubeconfig(|config| config["users"][0]["user"]["token"] = token.into());
        self
    }

    /// The name of the lab's user without rights, for `--as` or a binding.
    pub fn confined_user(&self) -> String {
        confined_user(self.id)
    }

    /// Grants the confined user `verbs` on `resources` of any API group, in `<ns>`.
    /// Both are lists of words, or `*`: `allow("get list", "configmaps deployments")`.
    #[track_caller]
    pub fn allow(&self, verbs: &str, resources: &str) -> &Lab {
        const RBAC: &str = "rbac.authorization.k8s.io";
        let name = format!("{verbs} on {resources}");
        let [verbs, resources] = [verbs, resources].map(|words| self.placeholders.words(words));
        let user = self.confined_user();
        let rbac = |kind| object(&format!("{RBAC}/v1"), kind, &name);
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": verbs});
        self.create(rbac("Role").set("/rules/0", rule));
        self.create(
            rbac("RoleBinding")
                .set("/roleRef", json!({"kind": "Role", "name": name}))
                .set("/subjects/0", json!({"kind": "User", "name": user})),
        );

        // The authorizer learns of a binding a moment after it is stored.
        let review = json!({"spec": {"user": user, "resourceAttributes": {
            "namespace": self.namespace(), "verb": verbs[0], "resource": resources[0],
        }}});
        eventually("the grant is in force", || {
            let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            let answer = self.cluster().api.create(path, &review);
            answer.is_some_and(|answer| answer["status"]["allowed"] == true)
        });
        self
    }
}
