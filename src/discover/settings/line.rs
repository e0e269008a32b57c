//! Finds the line of a settings error. This runs only after an error, so values need not carry positions.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// The line of the value at `path`, or else of the nearest value around it.
pub fn in_yaml(text: &str, path: &[String]) -> Option<usize> {
    (1..=path.len()).rev().find_map(|length| {
        let document = serde_yaml::Deserializer::from_str(text).next()?;
        let error = Seek(&path[..length]).deserialize(document).err()?;
        Some(error.location()?.line())
    })
}

/// CUE can compute a value anywhere, so a line is given only where a single one has all the `words`.
pub fn in_cue(text: &str, words: &[&str]) -> Option<usize> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| words.iter().all(|word| line.contains(word)));
    match (lines.next(), lines.next()) {
        (Some((_, number)), None) => Some(number),
        _ => None,
    }
}

/// Walks down a path and fails at its end, because the parser gives positions only to errors.
struct Seek<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (wanted, rest) = self.0.split_first().ok_or(A::Error::custom("found"))?;
        while let Some(key) = map.next_key::<String>()? {
            if key == *wanted {
                map.next_value_seed(Seek(rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (wanted, rest) = self.0.split_first().ok_or(A::Error::custom("found"))?;
        for _ in 0..wanted.parse().unwrap_or(0) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek(rest))?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}
