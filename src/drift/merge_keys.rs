//! The lists that an apply merges item by item. A test compares this file with the server's OpenAPI document.

/// The name of a list, and what tells its items apart. A string, such as a finalizer, is its own key.
const MERGE_KEYS: &[(&str, &[&str])] = &[
    ("containers", &["name"]),
    ("drivers", &["name"]),
    ("env", &["name"]),
    ("ephemeralContainers", &["name"]),
    ("finalizers", &[]),
    ("hostAliases", &["ip"]),
    ("imagePullSecrets", &["name"]),
    ("initContainers", &["name"]),
    ("matchConditions", &["name"]),
    ("ownerReferences", &["uid"]),
    ("podCIDRs", &[]),
    ("ports", &["port", "containerPort", "protocol"]),
    ("resourceClaims", &["name"]),
    ("schedulingGates", &["name"]),
    ("secrets", &["name"]),
    ("topologySpreadConstraints", &["topologyKey", "whenUnsatisfiable"]),
    ("variables", &["name"]),
    ("volumeDevices", &["devicePath"]),
    ("volumeMounts", &["mountPath"]),
    ("volumes", &["name"]),
    ("webhooks", &["name"]),
];

/// The lists, by parent and name, that only share their name with one of the above.
const NAMESAKES: &[(&str, &str)] = &[
    ("", "imagePullSecrets"),
    ("", "ports"),
    ("egress", "ports"),
    ("ingress", "ports"),
    ("spec", "finalizers"),
    ("subsets", "ports"),
];

/// The keys of a built-in kind's list, or `None` if an apply replaces that list whole.
pub fn of(parent: &str, list: &str) -> Option<&'static [&'static str]> {
    let (_, keys) = MERGE_KEYS.iter().find(|(name, _)| *name == list)?;
    (!NAMESAKES.contains(&(parent, list))).then_some(keys)
}
