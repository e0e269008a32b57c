//! Manifests in many styles, cut and mutated at random, mean to us what they mean to kubectl.

use std::collections::BTreeMap;
use std::sync::mpsc;

use kubectl_yconverge::{Intent, Options, converge};
use lab::{Lab, Value};

use crate::support::{Dice, PLUGIN, seed};

const SCALARS: &str = r#"word|two words|yes|'yes'|Off|n|!!str on|~|null||0|-0|0644|0o17|089|0x1F|0b11|-1_000|+1|1e3|1e18|1e19
|1.10|.5|1.|1e999|-9223372036854775809|0xABCDEF0123456789abcdef|.inf|-.Inf|.nan|1.2.3|12:30|2024-01-01|=|<<|é😀|''|'it''s'|"a\tb\u00e9\n"
|"\ud83d\ude00"|!!int "3"|!!int x|!!float 1|!!bool yes|!!null x|!local 1|! 1|!!binary aGVsbG8=|!!binary a|{{ name }}|*anchor|a # note|a#b|[]|{}"#;
const KEYS: [&str; 12] = ["a", "b", "c", "d", "'e f'", "\"g\"", "on", "1", "0x10", "1.50", "'<<'", "é"];
const MERGES: [&str; 5] = ["*anchor", "[*anchor, {a: 2, z: 2}]", "{<<: {b: 3}}", "{}", "word"];
const BLOCK_HEADERS: [&str; 7] = ["|", "|-", "|+", ">", ">-", ">+", "|2"];
const BLOCK_LINES: [&str; 7] = ["text", "", "  indented", "# no comment", "---", "[[{ a: b", "trailing "];
const SEPARATORS: [&str; 5] = ["---\n", "--- # next\n", "---#\n", "---\n# nothing\n---\n", "...\n---\n"];
const INSERTS: [&str; 16] =
    [" ", "\n", "\t", ": ", "- ", "#", "'", "\"", "[", "]", "{", "}", ",", "&x ", "|", "\u{1}"];

/// We refuse these. kubectl drops a value or a document without a word, or makes the key `a:` of `{a:}`.
const STRICTER: [&str; 4] =
    ["duplicate entry", "expected <document start>", "found unexpected ':'", "JSON has no number"];

fn scalar(dice: &mut Dice) -> &'static str {
    dice.pick(&Vec::from_iter(SCALARS.split('|'))).trim_end()
}

/// What follows a `key:` or a `-` that stands at `indent`, up to the end of its last line.
fn node(dice: &mut Dice, indent: usize) -> String {
    let margin = " ".repeat(indent + 2);
    let (count, first_key) = (1 + dice.below(3), dice.below(KEYS.len()));
    let keys = (first_key..first_key + count).map(|index| KEYS[index % KEYS.len()]);
    let (head, lines): (String, Vec<String>) = match dice.below(if indent < 4 { 10 } else { 7 }) {
        0..=2 => (format!(" {}", scalar(dice)), vec![]),
        3 => (
            format!(" {}", dice.pick(&BLOCK_HEADERS)),
            keys.map(|_| format!("{}\n", dice.pick(&BLOCK_LINES))).collect(),
        ),
        4 => (format!(" [{}, {}]", scalar(dice), scalar(dice)), vec![]),
        5 => (format!(" {{{}: {},\n z: 1\n}}", KEYS[first_key], scalar(dice)), vec![]),
        6 => (format!(" {0}folded\n\n{margin}over lines{0}", dice.pick(&["", "'", "\""])), vec![]),
        7 => (String::new(), keys.map(|_| format!("-{}", node(dice, indent + 2))).collect()),
        _ => {
            let mut lines: Vec<_> = keys.map(|key| format!("{key}:{}", node(dice, indent + 2))).collect();
            if dice.below(3) == 0 {
                lines.insert(dice.below(count + 1), format!("<<: {}\n", dice.pick(&MERGES)));
            }
            (dice.pick(&["", " &anchor", " !!map", " # note"]).to_string(), lines)
        }
    };
    lines.iter().fold(head + "\n", |text, line| text + &margin + line)
}

/// The object's name is the number of its file, and comes before all that is cut or mutated.
fn document(dice: &mut Dice, number: usize, kind: &str) -> String {
    let mut body: Vec<char> = node(dice, 0).chars().collect();
    let at = dice.below(body.len());
    match dice.below(6) {
        0 => body.truncate(at),
        1 => _ = body.remove(at),
        2 => _ = body.splice(at..at, dice.pick(&INSERTS).chars()),
        _ => {}
    }
    let head = format!("apiVersion: example.test/v1\nkind: {kind}\nmetadata: {{name: '{number}'}}");
    format!("{head}\nshared: &anchor {{a: 1, b: 1}}\nspec:{}", String::from_iter(body))
}

fn file(dice: &mut Dice, number: usize) -> String {
    let mut text = document(dice, number, "First");
    if dice.below(4) == 0 {
        text += &format!("\n{}{}", dice.pick(&SEPARATORS), document(dice, number, "Second"));
    }
    match dice.below(8) {
        0 => text.replace('\n', "\r\n"),
        1 => format!("\u{feff}---\n{text}"),
        2 | 3 => text.trim_end().into(),
        _ => text,
    }
}

/// In `[!tag, b]` we end the tag at the comma, as the specification does, and kubectl does not.
fn has_punctuation_in_a_tag(text: &str) -> bool {
    let mut tags = text.split_whitespace().filter_map(|word| word.split_once('!'));
    tags.any(|(_, tag)| tag.contains([',', '[', ']']))
}

/// Go and Rust print a large float in different ways.
fn comparable(value: Value) -> Value {
    match value {
        Value::Number(number) if !number.is_i64() => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(comparable).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, comparable(value))).collect(),
        other => other,
    }
}

/// The objects that a lint reads in `dir`, or its errors.
fn ours(lab: &Lab, dir: &str) -> Result<Vec<Value>, String> {
    let (sender, objects) = mpsc::channel();
    let options = Options::new(lab.path(dir)).intent(Intent::ClientDryRun);
    let report = converge(&options.edit_objects(move |_, objects| Ok(sender.send(objects.clone())?)), |_| {});
    objects.try_recv().map_err(|_| format!("{:?}", report.errors))
}

#[test]
fn random_yaml_is_read_as_kubectl_reads_it_or_refused() {
    let (lab, mut dice) = (Lab::offline(PLUGIN), Dice(seed(1)));
    let count = if std::env::var_os("SEED").is_some() { 3000 } else { 400 };
    let files: Vec<_> = (0..count).map(|number| file(&mut dice, number)).collect();
    for (number, text) in files.iter().enumerate() {
        lab.write_bytes(format!("all/{number}/a.yaml"), text);
    }
    let kubectl = lab.sh("kubectl annotate --local --recursive -f all absent- -o json");
    let mut theirs: BTreeMap<usize, Vec<Value>> = BTreeMap::new();
    for object in serde_json::Deserializer::from_str(kubectl.stdout()).into_iter::<Value>() {
        let mut object = comparable(object.unwrap());
        object["metadata"].as_object_mut().unwrap().remove("annotations");
        theirs.entry(object["metadata"]["name"].as_str().unwrap().parse().unwrap()).or_default().push(object);
    }

    let (mut taken, mut differences) = (0, Vec::new());
    for (number, text) in files.iter().enumerate() {
        let path = format!("all/{number}/a.yaml");
        let refusal = kubectl.stderr().lines().find(|line| line.contains(&path));
        let expected = theirs.remove(&number).filter(|_| refusal.is_none());
        match ours(&lab, &format!("all/{number}"))
            .map(|objects| objects.into_iter().map(comparable).collect())
        {
            Ok(objects) if Some(&objects) == expected.as_ref() => taken += 1,
            Err(error) if refusal.is_some() || STRICTER.iter().any(|cause| error.contains(cause)) => {}
            _ if has_punctuation_in_a_tag(text) => {}
            read => differences.push(format!(
                "{text:?}\n  ours: {:?}\n  kubectl: {} {refusal:?}",
                read.map(|objects| Value::from(objects).to_string()),
                Value::from(expected)
            )),
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!((count / 3..count * 9 / 10).contains(&taken), "{taken} of {count} were taken");
}
