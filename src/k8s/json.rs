//! Lenient reading of Kubernetes objects, where an absent field means its zero value.

use serde_json::{Map, Value};

use super::fields::{self, Condition, OwnerReference};

/// A mistyped JSON pointer reads as empty, so the common fields have methods of their own.
pub trait Json {
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    fn number(&self, pointer: &str) -> i64 {
        self.at(pointer).as_i64().unwrap_or_default()
    }

    fn list(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn resource_version(&self) -> &str {
        self.text("/metadata/resourceVersion")
    }

    fn kind(&self) -> &str {
        self.text("/kind")
    }

    fn api_version(&self) -> &str {
        self.text("/apiVersion")
    }

    fn owner_references(&self) -> Vec<OwnerReference<'_>> {
        self.list("/metadata/ownerReferences").iter().map(fields::read).collect()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("/metadata/labels").get(key)?.as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("/metadata/annotations").get(key)?.as_str()
    }

    fn is_being_deleted(&self) -> bool {
        self.at("/metadata/deletionTimestamp").is_string()
    }

    fn wanted_replicas(&self) -> i64 {
        self.at("/spec/replicas").as_i64().unwrap_or(1)
    }

    fn phase(&self) -> &str {
        self.text("/status/phase")
    }

    fn conditions(&self) -> impl Iterator<Item = Condition<'_>> {
        self.list("/status/conditions").iter().map(fields::read)
    }

    fn entries(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }
}

impl Json for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}

/// Sets a field, making the maps that lead to it.
pub fn set(mut value: &mut Value, path: &[impl AsRef<str>], new: Value) {
    for key in path {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        value = &mut value[key.as_ref()];
    }
    *value = new;
}

pub fn get<'a>(value: &'a Value, path: &[impl AsRef<str>]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, key| value.get(key.as_ref()))
}

pub fn child_pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

pub fn remove(value: &mut Value, path: &[impl AsRef<str>]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(value, |value, key| value.get_mut(key.as_ref()))?;
    parent.as_object_mut()?.remove(last.as_ref())
}

/// Every string in `value`, however deep.
pub fn strings_mut(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(strings_mut).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(strings_mut).collect(),
        _ => Vec::new(),
    }
}

pub fn edit_strings(value: &mut Value, visit: &impl Fn(&mut String)) {
    strings_mut(value).into_iter().for_each(visit);
}

/// The status condition of a type. Case is ignored, as in `kubectl wait`.
pub fn condition<'a>(object: &'a Value, name: &str) -> Option<Condition<'a>> {
    object.conditions().find(|condition| condition.name.eq_ignore_ascii_case(name))
}

/// The objects in kubectl's JSON output: nothing, one, several in a row, or a `List`.
pub fn objects_in(output: &str) -> serde_json::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for document in serde_json::Deserializer::from_str(output).into_iter::<Value>() {
        let mut document = document?;
        let is_list = document.kind().ends_with("List");
        match document.get_mut("items") {
            Some(Value::Array(items)) if is_list => objects.append(items),
            _ => objects.push(document),
        }
    }
    Ok(objects)
}
