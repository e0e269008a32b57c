//! Reading and editing `managedFields`: who owns which field of a live object.

use serde_json::{Value, json};

use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::{self, Json};
use crate::k8s::object::{Object, last_applied};
use crate::plan::mode::{CLIENT_SIDE_MANAGER, CREATE_MANAGER, Mode, SERVER_SIDE_MANAGER};

pub fn entries(live: &Value) -> &[Value] {
    live.list("/metadata/managedFields")
}

pub fn is_ours(entry: &Value) -> bool {
    [CLIENT_SIDE_MANAGER, CREATE_MANAGER, SERVER_SIDE_MANAGER]
        .contains(&ManagedFieldsEntry::of(entry).manager)
}

pub fn is_our_apply(entry: &Value) -> bool {
    matches!(
        ManagedFieldsEntry::of(entry),
        ManagedFieldsEntry { manager: SERVER_SIDE_MANAGER, operation: "Apply", .. }
    )
}

/// The entry that our last server-side apply left.
pub fn our_apply(live: &Value) -> Option<&Value> {
    entries(live).iter().find(|entry| is_our_apply(entry))
}

/// Whether neither we nor kubectl have ever applied the object.
pub fn is_unapplied(live: &Value) -> bool {
    our_apply(live).is_none() && last_applied(live).is_none()
}

/// The mode that the live object was last written in, going by its metadata.
pub fn live_mode(live: &Value) -> Mode {
    Object::mode_of(live).unwrap_or(Mode::Apply)
}

/// Whether our last write to the object was a server-side apply.
pub fn was_server_side(live: &Value) -> bool {
    our_apply(live).is_some()
        && (live_mode(live).spec().command.is_server_side() || last_applied(live).is_none())
}

/// Whether `manager` stands for our own write in an earlier mode, so that a conflict with it can be forced.
pub fn is_our_earlier_write(manager: &str, live: &Value) -> bool {
    let was_created = matches!(live_mode(live), Mode::Create | Mode::Replace);
    !was_server_side(live) && (manager == CLIENT_SIDE_MANAGER || manager == CREATE_MANAGER && was_created)
}

/// Spells a path such as `["spec", "replicas"]` as `managedFields` does.
fn field_path(path: &[&str]) -> Vec<String> {
    ["fieldsV1".to_owned()].into_iter().chain(path.iter().map(|key| format!("f:{key}"))).collect()
}

/// The part of our server-side field set that lies at `path`.
pub fn applied_fields<'a>(live: &'a Value, path: &[&str]) -> Option<&'a Value> {
    json::get(our_apply(live)?, &field_path(path))
}

/// The field sets, one level below `owners`, of those who own the member that `is_it` picks. A set with no
/// members owns its value whole.
pub fn owners_of<'a>(owners: &[&'a Value], is_it: impl Fn(&str) -> bool) -> Vec<&'a Value> {
    let members = owners.iter().flat_map(|fields| fields.entries(""));
    let whole = owners.iter().copied().filter(|fields| fields.entries("").next().is_none());
    members.filter(|(member, _)| is_it(member)).map(|(_, below)| below).chain(whole).collect()
}

pub fn entries_mut(live: &mut Value) -> impl Iterator<Item = &mut Value> {
    live.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut).into_iter().flatten()
}

/// Adds an empty entry for our server-side apply, if there has been none yet.
pub fn ensure_our_apply(live: &mut Value) {
    let entry = json!({
        "manager": SERVER_SIDE_MANAGER,
        "operation": "Apply",
        "apiVersion": live.api_version(),
        "fieldsType": "FieldsV1",
        "fieldsV1": {},
    });
    if our_apply(live).is_none()
        && let Some(Value::Array(entries)) = live.pointer_mut("/metadata/managedFields")
    {
        entries.push(entry);
    }
}

/// Takes a field from all our managers, as a change of mode would drop what an earlier one owns.
/// Tells whether any had it.
pub fn disown(live: &mut Value, path: &[&str]) -> bool {
    let ours = entries_mut(live).filter(|entry| is_ours(entry));
    ours.filter_map(|entry| json::remove(entry, &field_path(path))).count() > 0
}

/// Makes what our `kubectl create` wrote count as our server-side apply. Tells whether it did.
pub fn adopt_created_fields(live: &mut Value) -> bool {
    if our_apply(live).is_some() || !is_our_earlier_write(CREATE_MANAGER, live) {
        return false;
    }
    let Some(entry) = entries_mut(live).find(|entry| ManagedFieldsEntry::of(entry).manager == CREATE_MANAGER)
    else {
        return false;
    };
    entry["manager"] = SERVER_SIDE_MANAGER.into();
    entry["operation"] = "Apply".into();
    true
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field(Vec<String>);

impl Field {
    pub fn of(keys: &[&str]) -> Self {
        keys.iter().fold(Self::default(), |field, key| field.key(key))
    }

    pub fn key(&self, key: &str) -> Self {
        self.member(&format!("f:{key}"))
    }

    pub fn item(&self, name: &str) -> Self {
        self.member(&format!("k:{}", json!({"name": name})))
    }

    /// The field below this one that a key of a field set names.
    pub fn member(&self, member: &str) -> Self {
        Self([&self.0[..], &[member.into()]].concat())
    }

    pub fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |value, member| child(value, member))
    }

    /// The outermost field on the way to this one that `source` lacks. Labels, annotations and data go key by key.
    pub fn outermost_missing(&self, source: &Value) -> Self {
        let is_open_map = |field: &Self| {
            field.0.last().is_some_and(|key| {
                ["f:labels", "f:annotations", "f:metadata", "f:data"].contains(&key.as_str())
            })
        };
        let mut outer = (1..self.0.len()).map(|length| Self(self.0[..length].into()));
        outer.find(|field| field.get(source).is_none() && !is_open_map(field)).unwrap_or(self.clone())
    }

    /// The operations of a JSON patch that remove it from `object`. They fail if a list has changed its order.
    pub fn removal(&self, mut object: &Value) -> Option<Vec<Value>> {
        let (mut path, mut operations) = (String::new(), Vec::new());
        for member in &self.0 {
            let position =
                || Some(object.list("").iter().position(|item| is_member(member, item))?.to_string());
            path =
                json::child_pointer(&path, &member.strip_prefix("f:").map(String::from).or_else(position)?);
            object = child(object, member)?;
            let keys = member
                .strip_prefix("k:")
                .and_then(|keys| serde_json::from_str::<Value>(keys).ok())
                .unwrap_or_default();
            operations.extend(keys.entries("").map(
                |(key, value)| json!({"op": "test", "path": json::child_pointer(&path, key), "value": value}),
            ));
        }
        operations.push(json!({"op": "remove", "path": path}));
        Some(operations)
    }

    fn parent_mut<'a>(&self, mut value: &'a mut Value) -> Option<(&'a mut Value, &str)> {
        let (last, parents) = self.0.split_last()?;
        for member in parents {
            value = match member.strip_prefix("f:") {
                Some(key) => value.get_mut(key)?,
                None => value.as_array_mut()?.iter_mut().find(|item| is_member(member, item))?,
            };
        }
        Some((value, last))
    }

    pub fn remove(&self, object: &mut Value) {
        match self.parent_mut(object) {
            Some((Value::Array(items), member)) => items.retain(|item| !is_member(member, item)),
            Some((Value::Object(fields), member)) => _ = fields.remove(&member[2..]),
            _ => {}
        }
    }

    /// Gives `object` the value that `live` has, with the maps and items that lead to it.
    pub fn copy(&self, live: &Value, mut object: &mut Value) {
        let Some(value) = self.get(live) else { return };
        for member in &self.0 {
            object = match member.strip_prefix("f:") {
                Some(key) if object.is_object() || object.is_null() => &mut object[key],
                Some(_) => return,
                None => {
                    let mut items = object.take().as_array().cloned().unwrap_or_default();
                    let at = items.iter().position(|item| is_member(member, item)).unwrap_or_else(|| {
                        items.push(serde_json::from_str(&member[2..]).unwrap_or_default());
                        items.len() - 1
                    });
                    *object = items.into();
                    &mut object[at]
                }
            };
        }
        object.clone_from(value);
    }

    /// Whether this entry of `managedFields` owns the field.
    pub fn is_owned_by(&self, entry: &Value) -> bool {
        json::get(&entry["fieldsV1"], &self.0).is_some()
    }

    /// The entry gets all that lies below the field too, or an apply would leave that behind.
    pub fn give_to(&self, entry: &mut Value, value: &Value) {
        fn field_set(value: &Value) -> Value {
            let members = value.entries("").map(|(key, field)| (format!("f:{key}"), field_set(field)));
            members
                .chain(value.is_object().then(|| (".".into(), json!({}))))
                .collect::<serde_json::Map<_, _>>()
                .into()
        }
        if !self.is_owned_by(entry) {
            json::set(&mut entry["fieldsV1"], &self.0, field_set(value));
        }
    }

    pub fn take_from(&self, entry: &mut Value) {
        let fields = &mut entry["fieldsV1"];
        // A parent that is left empty would read as owned whole.
        for length in (1..=self.0.len()).rev() {
            let is_empty = |set: &Value| set.entries("").next().is_none();
            if length < self.0.len() && !json::get(fields, &self.0[..length]).is_some_and(is_empty)
                || json::remove(fields, &self.0[..length]).is_none()
            {
                return;
            }
        }
    }
}

/// As `spec.containers[main].image`.
impl std::fmt::Display for Field {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shown = |member: &String| match member.strip_prefix("f:") {
            Some(key) => format!(".{key}"),
            None => format!(
                "[{}]",
                member[2..]
                    .strip_prefix("{\"name\":\"")
                    .map_or(&member[2..], |name| name.trim_end_matches("\"}"))
            ),
        };
        f.write_str(self.0.iter().map(shown).collect::<String>().trim_start_matches('.'))
    }
}

pub fn child<'a>(value: &'a Value, member: &str) -> Option<&'a Value> {
    match member.strip_prefix("f:") {
        Some(key) => value.get(key).filter(|child| !child.is_null()),
        None => value.list("").iter().find(|item| is_member(member, item)),
    }
}

/// Whether a list item is the one that `k:{"name":"main"}` or `v:"text"` stands for.
pub fn is_member(member: &str, item: &Value) -> bool {
    let Some(key) = member.get(2..).and_then(|json| serde_json::from_str::<Value>(json).ok()) else {
        return false;
    };
    // A source may leave out the protocol of a port, which is part of its key.
    let has =
        |(field, value): (&String, &Value)| item[field] == *value || item[field].is_null() && value == "TCP";
    if member.starts_with("k:") { key.entries("").all(has) } else { key == *item }
}

/// The item of `list` that has the same keys as `item`, or null.
pub fn matching_item<'a>(list: &'a [Value], item: &Value, keys: &[&str]) -> &'a Value {
    list.iter().find(|other| item_key(other, keys) == item_key(item, keys)).unwrap_or(&Value::Null)
}

/// What tells a list item from the others.
pub fn item_key(item: &Value, keys: &[&str]) -> Value {
    let field =
        |key: &&str| if *key == "protocol" && item[key].is_null() { "TCP".into() } else { item[key].clone() };
    if keys.is_empty() { item.clone() } else { keys.iter().map(field).collect() }
}
