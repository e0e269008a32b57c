//! Writing a directory with a kustomization and settings.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

use crate::{CUE_MODULE, Check, Lab, Manifest};

const OBJECTS: &str = "objects.yaml";
const KUSTOMIZATION: &str = "kustomization.yaml";
const SETTINGS: &str = "yconverge.yaml";

impl Lab {
    /// The directory `dir`, to fill or to edit.
    pub fn step(&self, dir: &str) -> Step<'_> {
        Step { lab: self, dir: dir.into() }
    }
}

/// A directory of a lab. Each method writes one thing at once and leaves the rest, so a second
/// `lab.step("app").objects(..)` is an edit.
///
/// The files hold JSON, which every version of YAML reads alike. Where the text itself matters,
/// use [`Lab::write`].
pub struct Step<'a> {
    lab: &'a Lab,
    dir: PathBuf,
}

impl Step<'_> {
    /// Makes these the content of `objects.yaml`, and lists that file in the kustomization.
    pub fn objects(self, objects: impl IntoIterator<Item = Manifest>) -> Self {
        let document = |object| format!("{:#}\n", Value::from(object));
        let documents: Vec<_> = objects.into_iter().map(document).collect();
        self.lab.write(self.dir.join(OBJECTS), documents.join("---\n"));
        self.resource(OBJECTS)
    }

    /// Adds a base, file or URL to the kustomization's `resources`.
    pub fn resource(self, entry: &str) -> Self {
        let listed = self.read(KUSTOMIZATION)["resources"].take();
        let mut resources = listed.as_array().cloned().unwrap_or_default();
        if resources.contains(&entry.into()) {
            return self;
        }
        resources.push(entry.into());
        self.kustomize("resources", resources)
    }

    /// Sets a field of the kustomization, such as `namePrefix`.
    pub fn kustomize(self, field: &str, value: impl Into<Value>) -> Self {
        self.set(KUSTOMIZATION, field, value.into())
    }

    /// Sets `dependsOn`. The directories are relative to this one.
    pub fn depends_on(self, dirs: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.setting("dependsOn", Value::from_iter(dirs))
    }

    /// Sets `checks`.
    pub fn checks(self, checks: impl IntoIterator<Item = Check>) -> Self {
        self.setting("checks", Value::from_iter(checks))
    }

    /// Sets a field of `yconverge.yaml`, such as `inventory` or `before`.
    pub fn setting(self, field: &str, value: impl Into<Value>) -> Self {
        self.set(SETTINGS, field, value.into())
    }

    /// Turns the settings so far into a `yconverge.cue`, with an import for each dependency.
    /// CUE can import only a directory that is in CUE too.
    pub fn in_cue(self) {
        let mut settings = self.read(SETTINGS);
        let fields = settings.as_object_mut().unwrap();
        let dependencies = fields.remove("dependsOn").unwrap_or(json!([]));
        let checks = fields.remove("checks").unwrap_or(json!([]));

        let mut imports = String::new();
        let mut body = String::new();
        for dependency in dependencies.as_array().unwrap() {
            let dir = normalize(&self.dir.join(dependency.as_str().unwrap()));
            let name = package(&dir);
            imports += &format!("import \"{CUE_MODULE}/{}:{name}\"\n", dir.display());
            // CUE refuses an import that is not used.
            body += &format!("_{name}: {name}.step\n");
        }
        body += &format!("step: checks: {checks:#}\n");
        for (field, value) in fields {
            body += &format!("yconverge: {field}: {value:#}\n");
        }
        let text = format!("package {}\n\n{imports}\n{body}", package(&self.dir));
        self.lab.write(self.dir.join("yconverge.cue"), text);
        let _ = fs::remove_file(self.lab.path(self.dir.join(SETTINGS)));
    }

    fn set(self, file: &str, field: &str, value: Value) -> Self {
        let mut fields = self.read(file);
        fields[field] = value;
        self.lab.write(self.dir.join(file), format!("{fields:#}\n"));
        self
    }

    fn read(&self, file: &str) -> Value {
        match fs::read(self.lab.path(self.dir.join(file))) {
            Ok(bytes) => serde_json::from_slice(&bytes).expect("a file that `Step` wrote"),
            Err(_) => json!({}),
        }
    }
}

/// Named for the whole path, because CUE merges a package with its namesake in a parent directory.
fn package(dir: &Path) -> String {
    let path = dir.to_str().unwrap();
    let name = path.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{name}_step")
}

fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => assert!(normal.pop(), "{path:?} is outside the lab"),
            Component::CurDir => {}
            name => normal.push(name),
        }
    }
    normal
}
