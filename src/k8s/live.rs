//! What the cluster holds under an object's name.

use serde::Deserialize;
use serde_json::Value;

use super::kinds;
use super::resource::ApiResource;
use crate::error::ApiError;
use crate::error::{ApiResult, Cause, Detail};

/// What a read gives: the object, `None` if the API server itself says that there is none, or an error.
pub type Read = ApiResult<Option<StoredObject>>;

/// A read, for an object that is planned or awaited whatever the answer was.
#[derive(Clone, Debug)]
pub enum Live {
    Present(StoredObject),
    Missing,
    /// The server's own lists lack the kind in this version.
    Unserved(ApiError),
    /// The object could not be read, so it may or may not exist.
    Unknown(ApiError),
}

impl From<Read> for Live {
    fn from(read: Read) -> Self {
        match read {
            Ok(stored) => stored.map_or(Self::Missing, Self::Present),
            Err(error) if error.cause == Cause::UnknownKind => Self::Unserved(error),
            Err(error) => Self::Unknown(error),
        }
    }
}

/// Whether the API server or the conversion webhook of a custom group is down. A step may hold the fix for that.
pub fn is_down(group: &str, error: &ApiError) -> bool {
    error.cause == Cause::Unavailable
        && !error.has(&Detail::TooManyRequests)
        && !kinds::is_built_in_group(group)
}

impl Live {
    pub fn stored(&self) -> Option<&StoredObject> {
        match self {
            Live::Present(stored) => Some(stored),
            _ => None,
        }
    }

    pub fn value(&self) -> Option<Value> {
        self.stored().map(StoredObject::value)
    }

    pub fn uid(&self) -> Option<&str> {
        self.stored().map(|stored| stored.metadata.uid.as_str())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.stored().is_some_and(|stored| stored.metadata.deletion_timestamp.is_some())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
}

/// A live object, kept as text: parsed, thousands of them would take ten times the memory.
#[derive(Clone, Debug)]
pub struct StoredObject {
    /// The server leaves this and the kind out of the items of a list.
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
    json: String,
}

#[derive(Deserialize)]
struct Head {
    metadata: Metadata,
}

impl StoredObject {
    pub fn of(resource: &ApiResource, json: String) -> serde_json::Result<Self> {
        let (api_version, kind) = (resource.api_version.clone(), resource.kind.clone());
        Ok(Self { api_version, kind, metadata: serde_json::from_str::<Head>(&json)?.metadata, json })
    }

    #[cfg(test)]
    pub fn from_value(value: &Value) -> Self {
        use super::json::Json;
        Self::of(&ApiResource::namespaced(value.api_version(), value.kind(), ""), value.to_string()).unwrap()
    }

    /// Whether the word is anywhere in the object. Looking costs far less than parsing.
    pub fn mentions(&self, word: &str) -> bool {
        self.json.contains(word)
    }

    pub fn value(&self) -> Value {
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(&self.json).unwrap_or_default();
        fields.insert("apiVersion".into(), self.api_version.as_str().into());
        fields.insert("kind".into(), self.kind.as_str().into());
        fields.into()
    }
}
