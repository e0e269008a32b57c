//! The one walk over YAML. It builds values, finds lines, and refuses duplicate keys and runaway aliases.

use std::collections::{HashMap, HashSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::binary;
use super::libyaml::{Event, Kind, Parser};

const MAX_DEPTH: usize = 128;
/// What aliases may add to a file: this many nodes, or text of the same weight.
const MAX_EXTRA_NODES: usize = 200_000;
const BYTES_PER_NODE: usize = 100;

/// What is valid to the YAML parser, and still refused.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    TooManyAliases,
    DuplicateKey(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooManyAliases => f.write_str("its aliases expand to more than the limit of 200,000 nodes"),
            Self::DuplicateKey(key) => write!(f, "duplicate entry with key {key}"),
        }
    }
}

impl std::error::Error for Refusal {}

/// The line of the value at `path`, or else of the nearest value around it.
pub fn line_of(text: &str, path: &[String]) -> Option<usize> {
    let mut walker = Walker::new(text, Dialect::Core);
    walker.documents(Some(path)).ok().and(walker.found)
}

/// The keys and indices that are left to follow, while the walk is on the way to a wanted value.
type Wanted<'a> = Option<&'a [String]>;

pub struct Walker<'a> {
    parser: Parser<'a>,
    dialect: Dialect,
    pub allows_duplicates: bool,
    anchors: HashMap<String, Value>,
    /// How many more nodes may be made.
    budget: usize,
    /// The line of the last value on the way to the wanted one.
    found: Option<usize>,
}

impl<'a> Walker<'a> {
    /// The limit on aliases is for all of `text`, however many pieces it is read in.
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        // With no alias, a node takes two bytes or more.
        let budget = text.len() / 2 + MAX_EXTRA_NODES;
        Self {
            parser: Parser::new(text, 1),
            dialect,
            allows_duplicates: false,
            anchors: HashMap::new(),
            budget,
            found: None,
        }
    }

    /// Each document that is not empty, with its first line. An error has its line as a `usize` context.
    pub fn read(&mut self, piece: &'a str, first_line: usize) -> Result<Vec<(usize, Value)>> {
        self.parser = Parser::new(piece, first_line);
        self.documents(None).context(self.parser.line)
    }

    fn documents(&mut self, wanted: Wanted) -> Result<Vec<(usize, Value)>> {
        let mut documents = Vec::new();
        while let Some(event) = self.parser.next()? {
            self.anchors.clear();
            match (self.parser.line, self.node(event, 0, wanted)?) {
                (_, Value::Null) => {}
                document => documents.push(document),
            }
        }
        Ok(documents)
    }

    fn node(&mut self, Event { kind, anchor, tag }: Event, depth: usize, wanted: Wanted) -> Result<Value> {
        self.count_against_limits(&Value::Null, depth)?;
        if wanted.is_some() && depth > 0 {
            self.found = Some(self.parser.line);
        }
        // An alias inside the node would mean the node itself, and not an earlier one of that name.
        anchor.as_ref().and_then(|anchor| self.anchors.remove(anchor));
        let mut value = match kind {
            Kind::Scalar { text, is_plain } => self.dialect.value(text, is_plain, tag.as_deref())?,
            Kind::Alias(name) => {
                let value = self
                    .anchors
                    .get(&name)
                    .with_context(|| "unknown anchor; a value that starts with `*` needs quotes")?
                    .clone();
                self.count_against_limits(&value, depth)?;
                value
            }
            Kind::List => {
                let mut items = Vec::new();
                while let Some(event) = self.parser.next()? {
                    items.push(self.node(event, depth + 1, follow(wanted, items.len()))?);
                }
                items.into()
            }
            Kind::Map => self.fields(depth + 1, wanted)?.into(),
        };
        // The tag stays in sight, or `unless: ! test -f x` would lose its `!` without a word.
        if let Some(tag) = tag.filter(|tag| tag.starts_with('!') && self.dialect == Dialect::Core) {
            value = json!({tag: value});
        }
        if let Some(anchor) = anchor {
            self.count_against_limits(&value, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn fields(&mut self, depth: usize, wanted: Wanted) -> Result<Map<String, Value>> {
        let (mut fields, mut keys) = (Map::new(), HashSet::new());
        while let Some(event) = self.parser.next()? {
            let may_merge = event.tag.is_some() || matches!(event.kind, Kind::Scalar { is_plain: true, .. });
            let key = self.node(event, depth, None)?;
            ensure!(
                self.allows_duplicates || keys.insert(key.clone()),
                Refusal::DuplicateKey(key.to_string())
            );
            let key = self.dialect.key(key)?;
            let Some(event) = self.parser.next()? else { break };
            match self.node(event, depth, follow(wanted, &key))? {
                value if may_merge && key == "<<" => self.merge(&mut fields, value)?,
                value => _ = fields.insert(key, value),
            }
        }
        Ok(fields)
    }

    /// Of several maps, the first one wins.
    fn merge(&self, fields: &mut Map<String, Value>, value: Value) -> Result<()> {
        let maps = if let Value::Array(maps) = value { maps } else { vec![value] };
        let mut merged = Map::new();
        for map in maps.into_iter().rev() {
            let Value::Object(map) = map else { bail!("`<<` takes a map or a list of maps") };
            merged.extend(map);
        }
        merged.retain(|key, _| self.dialect == Dialect::Kubectl || !fields.contains_key(key));
        fields.extend(merged);
        Ok(())
    }

    /// Counts a copy of `value`, which stands at `depth`, against the limits.
    fn count_against_limits(&mut self, value: &Value, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "it is nested deeper than the limit of {MAX_DEPTH} levels");
        let bytes = match value {
            Value::Array(items) => {
                items.iter().try_for_each(|item| self.count_against_limits(item, depth + 1)).map(|()| 0)?
            }
            Value::Object(fields) => {
                fields.values().try_for_each(|field| self.count_against_limits(field, depth + 1))?;
                fields.keys().map(|key| BYTES_PER_NODE + key.len()).sum()
            }
            other => other.as_str().map_or(0, str::len),
        };
        self.budget = self.budget.checked_sub(1 + bytes / BYTES_PER_NODE).ok_or(Refusal::TooManyAliases)?;
        Ok(())
    }
}

fn follow(wanted: Wanted<'_>, key: impl ToString) -> Wanted<'_> {
    wanted?.split_first().filter(|(first, _)| **first == key.to_string()).map(|(_, rest)| rest)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// YAML 1.1 as kubectl reads it, where `on` is true and `<<` overrides the keys before it.
    Kubectl,
    /// YAML 1.2 with `<<`, for settings and all else.
    Core,
}

impl Dialect {
    pub fn value(self, text: String, is_plain: bool, tag: Option<&str>) -> Result<Value> {
        match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
            None if is_plain => self.plain(text),
            Some(Some("binary")) if self == Self::Kubectl => {
                let text = binary::decode_text(&text);
                Ok(text.context("a !!binary value must be the base64 of UTF-8 text")?.into())
            }
            Some(Some(name @ ("null" | "bool" | "int" | "float"))) => match (name, self.plain(text)?) {
                ("null", value @ Value::Null)
                | ("bool", value @ Value::Bool(_))
                | ("float", value @ Value::Number(_)) => Ok(value),
                ("int", Value::Number(number)) if !number.is_f64() => Ok(number.into()),
                _ => bail!("the value is no !!{name}"),
            },
            _ => Ok(text.into()),
        }
    }

    fn plain(self, text: String) -> Result<Value> {
        Ok(match text.as_str() {
            "" | "~" | "null" | "Null" | "NULL" => Value::Null,
            "true" | "True" | "TRUE" => true.into(),
            "false" | "False" | "FALSE" => false.into(),
            word if self == Self::Core => {
                word.parse::<serde_yaml::Number>().map_or(text.into(), |number| json!(number))
            }
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
            word if word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
                let is_finite =
                    word.parse::<serde_yaml::Number>().ok().is_none_or(|number| number.is_finite());
                ensure!(is_finite, "JSON has no number {word}; put it in quotes");
                number(&word.replace('_', "")).unwrap_or_else(|| text.into())
            }
            _ => text.into(),
        })
    }

    /// The name of the field that a key stands for.
    pub fn key(self, key: Value) -> Result<String> {
        Ok(match key {
            Value::String(name) => name,
            // A patch may yet replace a placeholder in a kustomization's resource, so the walk goes on.
            Value::Null | Value::Array(_) | Value::Object(_) if self == Self::Core => "?".into(),
            Value::Null => bail!("invalid map key: it is null; put it in quotes"),
            Value::Array(_) | Value::Object(_) => {
                bail!("invalid map key: is a `{{{{ placeholder }}}}` not filled in?")
            }
            scalar => scalar.to_string(),
        })
    }
}

/// A number that is too large for 64 bits, and is no decimal one, stays a string.
fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let whole = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    let whole = whole.map(|whole| i128::from(whole) * if text.starts_with('-') { -1 } else { 1 });
    whole.and_then(serde_json::Number::from_i128).map(Value::from).or_else(|| {
        let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
        // kubectl goes through JSON, in which a float with no fraction is an integer.
        Some(float.to_string().parse::<i64>().map_or(float.into(), Value::from))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::parse_all;

    #[test]
    fn aliases_are_limited_by_what_they_expand_to() {
        let repeated = |anchor: String, times: usize| format!("a: &a {anchor}\nb: [{}]", "*a,".repeat(times));
        let list = |length: usize| format!("[{}]", "x,".repeat(length));
        assert!(parse_all(&repeated(list(50), 50)).is_ok());
        for bomb in [
            repeated(list(5000), 5000),
            repeated("x".repeat(100_000), 1000),
            format!("? {}\n: x", repeated(list(5000), 5000).replace('\n', "\n  ")),
        ] {
            assert_eq!(parse_all(&bomb).unwrap_err().downcast_ref(), Some(&Refusal::TooManyAliases));
        }
    }

    #[test]
    fn only_a_key_that_stands_twice_in_one_map_is_a_duplicate() {
        assert!(parse_all("a: {a: 1}\n'1': !Tag {a: 1}\n1: [a, a]\n---\n").is_ok());
        assert!(matches!(
            parse_all("a: {b: 1, 'b': 2}").unwrap_err().downcast_ref(),
            Some(Refusal::DuplicateKey(_))
        ));
    }
}
