//! Walks YAML without keeping it, to find duplicate keys and aliases that expand without bounds.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};

/// What aliases may add to a file: this many nodes, or text of the same weight.
const MAX_EXTRA_NODES: usize = 200_000;
const BYTES_PER_NODE: usize = 100;

pub const TOO_MANY_ALIASES: &str = "its aliases expand to more than the limit of 200,000 nodes";
pub const DUPLICATE_KEY: &str = "duplicate entry with key";

pub fn check(text: &str) -> Result<(), serde_yaml::Error> {
    // With no alias, a node takes two bytes or more.
    let budget = Cell::new(text.len() / 2 + MAX_EXTRA_NODES);
    for document in serde_yaml::Deserializer::from_str(text) {
        match (Node { budget: &budget, is_key: false }).deserialize(document) {
            Err(error) if error.to_string().contains("repetition limit") => {
                return Err(de::Error::custom(TOO_MANY_ALIASES));
            }
            walked => walked?,
        };
    }
    Ok(())
}

/// Gives the text of a key that is a scalar.
#[derive(Clone, Copy)]
struct Node<'a> {
    budget: &'a Cell<usize>,
    is_key: bool,
}

impl Node<'_> {
    fn spend<E: de::Error>(self, nodes: usize) -> Result<(), E> {
        self.budget.set(self.budget.get().checked_sub(nodes).ok_or_else(|| E::custom(TOO_MANY_ALIASES))?);
        Ok(())
    }

    fn scalar<E>(self, value: impl fmt::Debug) -> Result<Option<String>, E> {
        Ok(self.is_key.then(|| format!("{value:?}")))
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        self.spend(1)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Self::Value, E> {
            self.scalar(value)
        }
    )*};
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64);
    scalars!(visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        self.spend(text.len() / BYTES_PER_NODE)?;
        self.scalar(text)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        while items.next_element_seed(Node { is_key: false, ..self })?.is_some() {}
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = fields.next_key_seed(Node { is_key: true, ..self })? {
            if let Some(twice) = key.and_then(|key| keys.replace(key)) {
                return Err(de::Error::custom(format!("{DUPLICATE_KEY} {twice}")));
            }
            fields.next_value_seed(Node { is_key: false, ..self })?;
        }
        Ok(None)
    }

    /// A node with a tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Self::Value, A::Error> {
        let (de::IgnoredAny, content) = tagged.variant()?;
        de::VariantAccess::newtype_variant_seed(content, self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_limited_by_what_they_expand_to() {
        let repeated = |anchor: String, times: usize| format!("a: &a {anchor}\nb: [{}]", "*a,".repeat(times));
        let list = |length: usize| format!("[{}]", "x,".repeat(length));
        assert!(check(&repeated(list(50), 50)).is_ok());
        for bomb in [
            repeated(list(5000), 5000),
            repeated("x".repeat(100_000), 1000),
            format!("? {}\n: x", repeated(list(5000), 5000).replace('\n', "\n  ")),
        ] {
            assert!(check(&bomb).unwrap_err().to_string().contains(TOO_MANY_ALIASES));
        }
    }

    #[test]
    fn only_a_key_that_stands_twice_in_one_map_is_a_duplicate() {
        assert!(check("a: {a: 1}\n'1': !Tag {a: 1}\n1: [a, a]\n---\n").is_ok());
        assert!(check("a: {b: 1, 'b': 2}").unwrap_err().to_string().contains(DUPLICATE_KEY));
    }
}
