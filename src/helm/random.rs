//! Finds the values that a chart makes at random, by comparing two renders, and decides which live ones stay.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::drift::normalize;
use crate::k8s::json::{self, Json};
use crate::text::pattern::pattern;
use crate::yaml::binary::decode_text;

/// Two renders of an object. `live` is null for a new one.
pub struct Renders<'a> {
    pub first: &'a Value,
    pub second: &'a Value,
    pub live: Value,
}

pub struct RandomField {
    /// The position of its object.
    pub object: usize,
    pub pointer: String,
    /// As it is shown: `data.password`.
    pub path: String,
    pub treatment: Treatment,
}

#[derive(Debug, PartialEq)]
pub enum Treatment {
    Keep(Value),
    /// A checksum is there to restart pods, so its live value stays only while no configuration changes.
    Checksum(Value),
    /// Nothing in the cluster depends on it.
    Fresh,
    /// A text that gets new random values, and keeps the live ones that it shares with other fields.
    PartlyFresh(Value),
    /// The source has changed around a random part.
    Edited,
    /// It is a salted hash of a password that no Secret has, so nothing tells whether that has changed.
    Unverifiable,
    /// It may be made from a value that this other field keeps, or should equal it.
    TiedTo(usize, String),
}

/// A field that differs between the renders. Its texts are decoded.
#[derive(Clone, Default)]
struct Difference {
    object: usize,
    pointer: String,
    path: String,
    is_encoded: bool,
    first: String,
    second: String,
    live: Option<String>,
    live_value: Value,
}

pattern!(TOKEN, r"(?s)-----BEGIN.*?-----END[^\n]*|[[:alnum:]]+|.");
pattern!(BCRYPT, r"\$2[aby]\$\d\d\$[./[:alnum:]]{53}");
pattern!(
    /// What a chart computes from another value: a digest, or an entry of htpasswd.
    DIGEST,
    r"[0-9a-f]{32}|\$2[aby]\$"
);
const PEM: &str = "-----BEGIN";

/// What two renders of an object have in common. Of a text that differs, that is the lines and the words that both have.
pub fn fixed_part(first: &Value, second: &Value) -> Value {
    let words = |value| {
        BTreeSet::from_iter(
            words(Value::text(value, ""))
                .into_iter()
                .chain(value.text("").lines().filter(|_| !value.text("").contains(PEM))),
        )
    };
    match first {
        _ if first == second => first.clone(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), fixed_part(field, &second[key]))).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, item)| fixed_part(item, &second[at])).collect()
        }
        _ => words(first).intersection(&words(second)).copied().filter(|word| !word.is_empty()).collect(),
    }
}

/// Decides about each random field in the objects of one chart.
pub fn judge(objects: &[Renders]) -> Vec<RandomField> {
    let mut differences = Vec::new();
    for (object, Renders { first, second, live }) in objects.iter().enumerate() {
        let mut live = live.clone();
        if live.kind() == "Secret" {
            let data = live
                .entries("/data")
                .filter_map(|(key, value)| Some((key.clone(), decode_text(value.as_str()?)?)));
            live["stringData"] = data.collect();
        }
        let is_secret = first.kind() == "Secret";
        find(
            first,
            second,
            &live,
            Difference { object, ..Difference::default() },
            is_secret,
            &mut differences,
        );
    }
    // A whole value comes before the texts that contain it, and what the cluster has before what is new.
    differences.sort_by_cached_key(|it| (it.live.is_none(), !it.is_entirely_random()));
    let (mut kept, passwords) = (Vec::new(), passwords(objects));
    let mut field = |difference: Difference| {
        let is_config = ["ConfigMap", "Secret"].contains(&objects[difference.object].first.kind());
        let is_checksum = difference.path.to_lowercase().contains("checksum")
            || difference.path.contains("template.metadata");
        let treatment = difference
            .judge_hash(&passwords, &kept)
            .unwrap_or_else(|| difference.judge(is_checksum && !is_config, &kept));
        let Difference { object, pointer, path, .. } = difference.clone();
        if treatment == Treatment::Keep(difference.live_value.clone()) && difference.live_value.is_string() {
            kept.push(difference);
        }
        RandomField { object, pointer, path, treatment }
    };
    differences.into_iter().map(&mut field).collect()
}

/// The values of the Secrets that bcrypt could have hashed, the likeliest first, as each try takes long.
fn passwords(objects: &[Renders]) -> Vec<String> {
    let secrets: Vec<_> = objects
        .iter()
        .filter(|it| it.first.kind() == "Secret")
        .map(|it| normalize::as_stored(it.first))
        .collect();
    let mut values: Vec<_> = secrets.iter().flat_map(|secret| secret.entries("/data")).collect();
    values.sort_by_key(|(key, _)| !key.to_lowercase().contains("pass"));
    values
        .into_iter()
        .filter_map(|(_, value)| decode_text(value.text("")))
        .filter(|text| text.len() <= 72)
        .collect()
}

fn find(
    first: &Value,
    second: &Value,
    live: &Value,
    here: Difference,
    is_secret: bool,
    found: &mut Vec<Difference>,
) {
    let inner = |key: &str, shown: String| Difference {
        pointer: json::child_pointer(&here.pointer, key),
        path: format!("{}{shown}", here.path).trim_start_matches('.').into(),
        ..here.clone()
    };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    match first {
        _ if first == second || second.is_null() => {}
        Value::Object(fields) => {
            for (key, field) in fields {
                find(field, &second[key], &live[key], inner(key, format!(".{key}")), is_secret, found);
            }
        }
        Value::Array(items) if !is_reordered(&text(first), &text(second)) => {
            for (at, item) in items.iter().enumerate() {
                // Admission may have added items, so one whose name is not random is found by that.
                let name =
                    item.get("name").filter(|name| second.list("").iter().any(|it| it["name"] == **name));
                let [second, live] = [second, live].map(|list| match name {
                    Some(name) => list.list("").iter().find(|it| it["name"] == *name).unwrap_or(&Value::Null),
                    None => &list[at],
                });
                find(item, second, live, inner(&at.to_string(), format!("[{at}]")), is_secret, found);
            }
        }
        _ => {
            let texts =
                [first, second, live].map(|value| if value.is_null() { String::new() } else { text(value) });
            let decoded: Option<Vec<_>> = texts.iter().map(|text| decode_text(text)).collect();
            let decoded = decoded
                .filter(|_| is_secret && here.path.starts_with("data.") || here.path.ends_with("caBundle"));
            let is_encoded = decoded.is_some();
            let [first, second, old] = decoded.and_then(|texts| texts.try_into().ok()).unwrap_or(texts);
            let old = Some(old).filter(|text| !text.is_empty());
            found.push(Difference { is_encoded, first, second, live: old, live_value: live.clone(), ..here });
        }
    }
}

impl Difference {
    /// An entry of htpasswd has a new salt in each render. The live one may stay only if it is of the same password.
    fn judge_hash(&self, passwords: &[String], kept: &[Difference]) -> Option<Treatment> {
        let matches =
            |password: &str, hash: regex::Match| bcrypt::verify(password, hash.as_str()).unwrap_or(false);
        let mut hashes = BCRYPT.find_iter(&self.first).zip(BCRYPT.find_iter(self.live.as_ref()?));
        hashes.find_map(|(new, old)| {
            let Some(rendered) = passwords.iter().find(|password| matches(password, new)) else {
                return Some(Treatment::Unverifiable);
            };
            let password = with_kept(rendered, kept, |it| &it.first);
            let has_no_other_random_part =
                BCRYPT.replace_all(&self.first, "") == BCRYPT.replace_all(&self.second, "");
            let changed = if password == *rendered && has_no_other_random_part {
                Treatment::Fresh
            } else {
                Treatment::Edited
            };
            (!matches(&password, old)).then_some(changed)
        })
    }

    fn judge(&self, is_checksum: bool, kept: &[Difference]) -> Treatment {
        let keep_live = || Treatment::Keep(self.live_value.clone());
        // A chart that walks over the keys of a map gives them in any order.
        if is_reordered(&self.first, &self.second) {
            return if self.live.as_ref().is_some_and(|live| is_reordered(&self.first, live)) {
                keep_live()
            } else {
                Treatment::Fresh
            };
        }
        if let Some(twin) =
            kept.iter().find(|it| it.first == self.first && self.live.is_some() && it.live != self.live)
        {
            return Treatment::TiedTo(twin.object, twin.path.clone());
        }
        let (first, second) =
            (with_kept(&self.first, kept, |it| &it.first), with_kept(&self.second, kept, |it| &it.second));
        let rest = Difference { first, second, ..self.clone() };
        let filled = Value::from(if self.is_encoded {
            BASE64_STANDARD.encode(&rest.first)
        } else {
            rest.first.clone()
        });
        let fresh =
            if rest.first == self.first { Treatment::Fresh } else { Treatment::PartlyFresh(filled.clone()) };
        match &self.live {
            Some(live) if *live == rest.first => keep_live(),
            _ if rest.first == rest.second => Treatment::Keep(filled),
            None if is_checksum => fresh,
            None => kept
                .iter()
                .find(|it| rest.may_follow_from(it))
                .map_or(fresh, |it| Treatment::TiedTo(it.object, it.path.clone())),
            Some(_) if is_checksum => Treatment::Checksum(self.live_value.clone()),
            Some(live) if rest.could_have_made(live) => keep_live(),
            Some(_) if rest.differs_only_in_time() => fresh,
            Some(_) => Treatment::Edited,
        }
    }

    /// A chart may print the time of its render.
    fn differs_only_in_time(&self) -> bool {
        pattern!(TIME, r"\d\d:\d\d(:\d\d)?(\.\d+)?|m=\+[\d.]+");
        TIME.replace_all(&self.first, "") == TIME.replace_all(&self.second, "")
    }

    fn is_entirely_random(&self) -> bool {
        let second = words(&self.second);
        !words(&self.first).iter().any(|word| has_word(word) && second.contains(word))
    }

    /// Whether the live text differs from this one in nothing but its random words.
    fn could_have_made(&self, live: &str) -> bool {
        let [first, second, old] = [&self.first, &self.second, live].map(words);
        let is_alike = first.len() == second.len()
            && first.len() == old.len()
            && (0..first.len()).all(|at| first[at] != second[at] || first[at] == old[at]);
        // A word may have a fixed part too, as in `alice/Xk3Tq9Lm`.
        let [first, second, old] = [&self.first, &self.second, live].map(tokens);
        let has_fixed_parts =
            first.iter().filter(|it| has_word(it) && second.contains(it)).all(|it| old.contains(it));
        let [first, second, old] = [&self.first, &self.second, live].map(certificate_names);
        has_fixed_parts
            && first.intersection(&second).all(|name| old.contains(name))
            && (is_alike || self.is_entirely_random())
    }

    fn may_follow_from(&self, kept: &Difference) -> bool {
        let [own, other] = [self, kept]
            .map(|it| Vec::from_iter(it.random_words().into_iter().filter(|word| word.len() > 5)));
        own.iter().any(|word| {
            DIGEST.is_match(word) || other.iter().any(|it| it.contains(word) || word.contains(it))
        }) || self.first.contains("$2") && DIGEST.is_match(&self.first)
            || self.first.contains(PEM) && kept.first.contains(PEM)
    }

    /// The words that only the first render has, also inside base64.
    fn random_words(&self) -> Vec<String> {
        let words = |text: &str| {
            let encoded = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
            let texts = encoded.filter_map(decode_text).chain([text.into()]);
            HashSet::<String>::from_iter(
                texts.flat_map(|text| Vec::from_iter(tokens(&text).into_iter().map(String::from))),
            )
        };
        words(&self.first).difference(&words(&self.second)).cloned().collect()
    }
}

/// Gives `text` with the live value in place of each kept one that it has, plainly or as base64.
fn with_kept(text: &str, kept: &[Difference], rendered: fn(&Difference) -> &String) -> String {
    let mut pairs: Vec<_> =
        kept.iter().filter_map(|it| Some((rendered(it).clone(), it.live.clone()?))).collect();
    // A short value could stand anywhere by chance.
    pairs.retain(|(random, _)| random.len() > 4 || random == text);
    pairs.extend(
        pairs
            .clone()
            .iter()
            .map(|(random, live)| (BASE64_STANDARD.encode(random), BASE64_STANDARD.encode(live))),
    );
    pairs.sort_by_key(|(random, _)| std::cmp::Reverse(random.len()));
    pairs.iter().fold(text.into(), |text, (random, live)| text.replace(random, live))
}

/// The host names in the certificates of a text, among whatever else looks like one.
fn certificate_names(text: &str) -> HashSet<Vec<u8>> {
    static NAME: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        regex::bytes::Regex::new(r"(?-u)[a-z][a-z0-9.*-]{2,}[a-z]").expect("the pattern is valid")
    });
    let bodies =
        text.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(|block| block.split('-').next());
    let certificates =
        bodies.flat_map(|body| BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()));
    certificates
        .flat_map(|der| Vec::from_iter(NAME.find_iter(&der).map(|name| name.as_bytes().to_vec())))
        .collect()
}

/// A text cut where a random value is unlikely to go on. A key, a certificate and a hash are one word each.
fn words(text: &str) -> Vec<&str> {
    pattern!(WORD, r#"(?s)-----BEGIN.*?-----END[^\n]*|\$2[aby]\$\S{56}|[^\s\-:;@&,'"=]+"#);
    WORD.find_iter(text).map(|word| word.as_str()).collect()
}

fn tokens(text: &str) -> Vec<&str> {
    TOKEN.find_iter(text).map(|token| token.as_str()).collect()
}

fn has_word(text: &str) -> bool {
    text.chars().filter(char::is_ascii_alphanumeric).count() > 2
}

fn is_reordered(one: &str, other: &str) -> bool {
    let [mut one, mut other] = [one, other].map(tokens);
    one.sort_unstable();
    other.sort_unstable();
    one == other
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    /// Each object is a template and its live object. `<a>` and `<b>` stand for two random values.
    fn treatments(objects: &[(&str, &str)]) -> Vec<String> {
        let render = |template: &str, [a, b]: [&str; 2]| {
            let encoded = BASE64_STANDARD.encode(a);
            yaml(&template.replace("<a>", a).replace("<a64>", &encoded).replace("<b>", b))
        };
        let renders: Vec<_> = objects
            .iter()
            .map(|(it, _)| [render(it, ["Xk3Tq9Lm", "Pz7Rw2Nc"]), render(it, ["Gh5Vb8Jd", "Ys4Ue6Ko"])])
            .collect();
        let objects = renders.iter().zip(objects).map(|([first, second], (_, live))| Renders {
            first,
            second,
            live: yaml(live),
        });
        let show = |field: RandomField| match field.treatment {
            Treatment::Keep(value) => {
                format!("{} = {}", field.path, value.as_str().map_or(value.to_string(), Into::into))
            }
            other => format!("{} {other:?}", field.path),
        };
        judge(&Vec::from_iter(objects)).into_iter().map(show).collect()
    }

    const SERVER: (&str, &str) =
        ("{kind: Secret, stringData: {pass: <a>}}", "{kind: Secret, data: {pass: bGl2ZQ==}}");

    #[test]
    fn a_kept_value_goes_wherever_the_chart_uses_it() {
        let table = [
            ("{kind: Secret, data: {pass: <a64>}}", "", "data.pass = bGl2ZQ=="),
            ("url: 'db://app:<a>@new.test'", "url: 'db://app:live@old.test'", "url = db://app:live@new.test"),
            ("env: [{name: A, value: <a64>}]", "env: [{name: X, value: x}]", "env[0].value = bGl2ZQ=="),
            ("other: <b>", "", "other Fresh"),
            ("both: <a> and <b>", "", "both PartlyFresh(String(\"live and Pz7Rw2Nc\"))"),
            ("other: <b>", "other: mine", "other = mine"),
            ("copy: <a>", "copy: drifted", "copy TiedTo(0, \"stringData.pass\")"),
            ("htpasswd: 'app:$2a$10$<b>'", "", "htpasswd TiedTo(0, \"stringData.pass\")"),
            ("checksum/secret: <b>", "checksum/secret: old", "checksum/secret Checksum(String(\"old\"))"),
        ];
        for (template, live, expected) in table {
            assert_eq!(treatments(&[SERVER, (template, live)]), ["stringData.pass = live", expected]);
        }
    }

    #[test]
    fn a_text_with_a_random_part_stays_only_while_the_rest_is_the_same() {
        let template = r#"file: "user=app\npass=<a>\nhosts=one\nsalt=<b>,cost=12\n""#;
        for (live, is_kept) in [
            (r"user=app\npass=mine\nhosts=one\nsalt=s,cost=12\n", true),
            (r"user=app\npass=mine\nhosts=two\nsalt=s,cost=12\n", false),
            (r"user=app\npass=mine\ngone=1\nhosts=one\nsalt=s,cost=12\n", false),
            (r"user=app\npass=mine\nhosts=one\nsalt=s,gone=1,cost=12\n", false),
            (r"user=app\npass=mine\nhosts=one\nsalt=s,cost=12\ngone=1\n", false),
        ] {
            let expected =
                if is_kept { format!("file = {}", live.replace(r"\n", "\n")) } else { "file Edited".into() };
            assert_eq!(treatments(&[(template, &format!("file: \"{live}\""))]), [expected]);
        }
    }

    #[test]
    fn an_edit_in_the_same_word_as_a_random_value_is_seen() {
        for text in ["https://bob.example.test/hook/<a>", "bob/<a>", "bob_<a>", "<a>.bob.<b>"] {
            let live = text.replace("<a>", "mine").replace("<b>", "too");
            let treatment = |live: &str| treatments(&[(&format!("url: {text}"), &format!("url: {live}"))]);
            assert_eq!(treatment(&live), [format!("url = {live}")]);
            assert_eq!(treatment(&live.replace("bob", "alice")), ["url Edited"]);
        }
    }

    #[test]
    fn a_new_value_is_refused_if_only_a_longer_text_has_its_live_one() {
        let url = ("url: 'db://app:<a>@host'", "url: 'db://app:live@host'");
        assert_eq!(
            treatments(&[url, ("pass: <a>", "")]),
            ["url = db://app:live@host", "pass TiedTo(0, \"url\")"]
        );
    }

    #[test]
    fn a_salted_hash_stays_only_while_it_is_of_the_same_password() {
        let entry = |password, salt| {
            let hash = bcrypt::hash_with_salt(password, 4, [salt; 16]).unwrap();
            yaml(&format!("htpasswd: 'app:{}'", hash.format_for_version(bcrypt::Version::TwoA)))
        };
        let secret = yaml("{apiVersion: v1, kind: Secret, stringData: {other: x, password: new}}");
        let treatment = |rendered, live| {
            let (first, second) = (&entry(rendered, 1), &entry(rendered, 2));
            let objects = [
                Renders { first, second, live: entry(live, 3) },
                Renders { first: &secret, second: &secret, live: Value::Null },
            ];
            judge(&objects).remove(0).treatment
        };
        assert_eq!(treatment("new", "new"), Treatment::Keep(entry("new", 3)["htpasswd"].take()));
        assert_eq!(treatment("new", "old"), Treatment::Fresh);
        assert_eq!(treatment("in no Secret", "in no Secret"), Treatment::Unverifiable);
    }

    #[test]
    fn a_time_and_an_order_are_no_secrets() {
        let treatment = |first, second, live| {
            let (first, second) = (&yaml(first), &yaml(second));
            judge(&[Renders { first, second, live: yaml(live) }]).remove(0).treatment
        };
        assert_eq!(
            treatment("at: 'June 3 10:01'", "at: 'June 3 10:02'", "at: 'May 9 08:00'"),
            Treatment::Fresh
        );
        assert_eq!(treatment("k: new pin=4711", "k: new pin=9035", "k: old pin=1234"), Treatment::Edited);
        assert_eq!(
            treatment("args: [a, b]", "args: [b, a]", "args: [b, a]"),
            Treatment::Keep(yaml("[b, a]"))
        );
        assert_eq!(treatment("args: [a, b]", "args: [b, a]", "args: [b, c]"), Treatment::Fresh);
    }
}
