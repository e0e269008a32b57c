//! Label selectors, in the syntax of `kubectl -l`.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Selector {
    text: String,
    requirements: Vec<(String, Operator)>,
}

#[derive(Clone, Debug)]
enum Operator {
    Exists,
    DoesNotExist,
    In(Vec<String>),
    NotIn(Vec<String>),
    GreaterThan(i64),
    LessThan(i64),
}

const NAME: &str = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";

static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let key = format!("(?:[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?/)?{NAME}");
    let value = format!(r"\s*(?:{NAME})?\s*");
    let comparison = format!(r"\s*(?<operator>==|=|!=|<|>)(?<value>{value})");
    let set = format!(r"\s+(?<set>in|notin)\s*\((?<values>{value}(?:,{value})*)\)");
    let pattern = format!(r"^\s*(?:!\s*(?<absent>{key})|(?<key>{key})(?:{comparison}|{set})?)\s*(?<end>,|$)");
    Regex::new(&pattern).expect("the pattern is valid")
});

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut requirements = Vec::new();
        let mut rest = text;
        let mut expects_more = !text.trim().is_empty();
        while expects_more {
            let invalid =
                || format!("cannot read {rest:?}; write key=value, key!=value, key in (a,b), key or !key");
            let found = REQUIREMENT.captures(rest).ok_or_else(invalid)?;
            let part = |name| found.name(name).map(|part| part.as_str().trim());
            let values = || {
                let list = part("value").or(part("values")).unwrap_or_default();
                list.split(',').map(|value| value.trim().to_owned()).collect()
            };
            let number = || part("value").and_then(|n| n.parse().ok()).ok_or_else(invalid);
            let operator = match part("operator").or(part("set")) {
                None if part("absent").is_some() => Operator::DoesNotExist,
                None => Operator::Exists,
                Some("!=" | "notin") => Operator::NotIn(values()),
                Some(">") => Operator::GreaterThan(number()?),
                Some("<") => Operator::LessThan(number()?),
                Some(_) => Operator::In(values()),
            };
            requirements.push((part("key").or(part("absent")).unwrap_or_default().into(), operator));
            expects_more = &found["end"] == ",";
            rest = &rest[found[0].len()..];
        }
        Ok(Self { text: text.into(), requirements })
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    pub fn matches(&self, labels: &Value) -> bool {
        self.requirements.iter().all(|(key, operator)| {
            let value = labels.get(key).map(|value| value.as_str().unwrap_or_default());
            let among = |values: &[String]| values.iter().any(|known| Some(known.as_str()) == value);
            let number = value.and_then(|value| value.parse::<i64>().ok());
            match operator {
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
                Operator::In(values) => among(values),
                Operator::NotIn(values) => !among(values),
                Operator::GreaterThan(bound) => number.is_some_and(|number| number > *bound),
                Operator::LessThan(bound) => number.is_some_and(|number| number < *bound),
            }
        })
    }
}

/// A field selector for one value.
pub fn field(name: &str, value: &str) -> String {
    format!("{name}={}", value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn selects(selector: &str, labels: &Value) -> bool {
        selector.parse::<Selector>().unwrap().matches(labels)
    }

    #[test]
    fn every_operator() {
        let labels = json!({"app": "web", "example.test/rank": "3", "blank": ""});
        for yes in [
            "",
            "app",
            "!tier",
            "app=web",
            "app == web",
            "tier!=x",
            "app in (db, web)",
            "tier notin (x)",
            "example.test/rank>2,example.test/rank<4",
            "blank=",
            "blank in (),app",
        ] {
            assert!(selects(yes, &labels), "{yes}");
        }
        for no in ["tier", "!app", "app=", "app!=web", "app notin (web)", "app>1", "app,tier"] {
            assert!(!selects(no, &labels), "{no}");
        }
    }

    #[test]
    fn bad_syntax_is_refused() {
        for bad in ["a,", ",a", "a b", "a in b", "a in (b", "!a=b", "a>b", "=b", "a=b=c", "-a"] {
            assert!(bad.parse::<Selector>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn opposites_never_agree(key in "[ab]", values in "[xy](, ?[xy]){0,2}", held in "[xy]") {
            let labels = json!({"a": held});
            let expected = key == "a" && values.contains(&held);
            prop_assert_eq!(selects(&format!("{key} in ({values})"), &labels), expected);
            prop_assert_eq!(selects(&format!("{key} notin ({values})"), &labels), !expected);
        }

        #[test]
        fn a_comma_means_and(a in "[ab!=(), in1<é]{1,8}", b in "!?[ab]") {
            let labels = json!({"a": "1"});
            if let Ok(first) = a.parse::<Selector>() && !a.trim().is_empty() {
                let both = first.matches(&labels) && selects(&b, &labels);
                prop_assert_eq!(selects(&format!("{a},{b}"), &labels), both);
            }
        }
    }
}
