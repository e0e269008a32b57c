//! The flags that mean the same in every kind of run.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::inventory::format::InventoryName;
use crate::k8s::selector::Selector;
use crate::steps::input::ManifestSource;

pub const DEFAULT_JOBS: usize = 16;

type EditObjects = dyn Fn(&Path, &mut Vec<Value>) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync;

#[derive(Clone)]
pub struct RunOptions {
    pub targets: Vec<PathBuf>,
    pub skip_deps: bool,
    /// `-f`, which stands in for `targets`.
    pub files: Vec<ManifestSource>,
    pub images: Vec<ImageOverride>,
    pub context: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub namespace: Option<String>,
    pub impersonate: Option<String>,
    pub selector: Option<Selector>,
    pub timeout: Duration,
    pub jobs: usize,
    pub validation: Validation,
    pub warnings_as_errors: bool,
    pub recreate_immutable: bool,
    pub force_apply: bool,
    pub inventory: Option<InventoryName>,
    pub force_inventory: bool,
    /// `--delete-data`
    pub delete_data: bool,
    /// `--expect`
    pub expected_digest: Option<String>,
    pub enable_helm: bool,
    pub load_outside_root: bool,
    pub edit_objects: Option<Arc<EditObjects>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validation {
    #[default]
    Strict,
    Warn,
    Ignore,
}

impl Validation {
    /// As the parameter `fieldValidation` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Strict => "Strict",
            Self::Warn => "Warn",
            Self::Ignore => "Ignore",
        }
    }
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            skip_deps: false,
            files: Vec::new(),
            images: Vec::new(),
            context: None,
            kubeconfig: None,
            namespace: None,
            impersonate: None,
            selector: None,
            timeout: Duration::from_secs(60),
            jobs: DEFAULT_JOBS,
            validation: Validation::Strict,
            warnings_as_errors: false,
            recreate_immutable: false,
            force_apply: false,
            inventory: None,
            force_inventory: false,
            delete_data: false,
            expected_digest: None,
            enable_helm: false,
            load_outside_root: false,
            edit_objects: None,
        }
    }
}

impl RunOptions {
    /// `--delete` and `--history` can go by an inventory alone, for a step whose directory is gone.
    pub fn has_only_an_inventory(&self) -> bool {
        self.inventory.is_some() && self.targets.is_empty() && self.files.is_empty()
    }

    /// Whether `-l` takes this object.
    pub fn selects(&self, object: &Value) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&object["metadata"]["labels"]))
    }
}

#[derive(Clone, Debug)]
pub struct ImageOverride {
    pub name: String,
    pub reference: String,
}

/// An image without its tag and digest.
pub fn name(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    // A colon before the last slash belongs to a registry's port.
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

impl FromStr for ImageOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((typed, _)) if name(typed) != typed => {
                Err(format!("write the name without its tag or digest, as {}", name(typed)))
            }
            // An unset variable in a script leaves `app:` behind.
            Some((name, reference))
                if !name.is_empty()
                    && !reference.is_empty()
                    && !reference.ends_with([':', '@'])
                    && !reference.contains(char::is_whitespace) =>
            {
                Ok(Self { name: name.into(), reference: reference.into() })
            }
            _ => Err("write NAME=REF, such as shop/web=shop/web:1.2".into()),
        }
    }
}
