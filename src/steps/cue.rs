//! The CUE package of a `yconverge.cue` and the steps that it imports, as far as they can be read without
//! `cue`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::input::{Input, Inputs};
use super::step_dir;
use crate::sys::files;
use crate::text::shown;

const SCHEMA: &str = "yolean.se/ystack/yconverge/verify";

pub struct Package {
    pub dir: PathBuf,
    pub name: Option<String>,
    pub module: Option<Module>,
    imports: Vec<String>,
}

pub struct Module {
    pub root: PathBuf,
    path: String,
    /// Another module's path may start with ours.
    has_deps: bool,
}

impl Package {
    pub fn read(settings: &Path, inputs: &mut Inputs) -> Result<Self> {
        let dir = settings.parent().unwrap_or(settings);
        inputs.insert(Input::CuePackage(dir.into()));
        let module = Module::find(dir, inputs)?;
        let header = read_header(settings)?;
        let mut imports = header.imports;
        for sibling in cue_files(dir).iter().filter(|file| *file != settings && header.package.is_some()) {
            let sibling = read_header(sibling)?;
            if sibling.package == header.package && !sibling.is_excluded {
                imports.extend(sibling.imports);
            }
        }
        if let Some(module) = &module {
            module.add_inputs(dir, &imports, inputs);
        }
        Ok(Self { dir: dir.into(), name: header.package, module, imports })
    }

    pub fn dependencies(&self, seen: &mut Inputs) -> Result<Vec<PathBuf>> {
        let Some(module) = &self.module else { return Ok(Vec::new()) };
        let mut dirs = Vec::new();
        for import in self.imports.iter().filter(|import| without_qualifiers(import) != SCHEMA) {
            let Some(dir) = module.local_dir(import) else { continue };
            seen.extend(step_dir::own_files(&dir));
            if step_dir::is_step(&dir) {
                dirs.push(dir.canonicalize()?);
            } else if !dir.is_dir() && !module.has_deps && module.vendored_dir(import).is_none() {
                bail!("the import {import:?} names {}, which does not exist", shown(&dir));
            }
        }
        Ok(dirs)
    }
}

impl Module {
    fn find(dir: &Path, inputs: &mut Inputs) -> Result<Option<Self>> {
        let Some(root) = dir.ancestors().find(|dir| dir.join("cue.mod").is_dir()) else { return Ok(None) };
        let file = root.join("cue.mod/module.cue");
        inputs.insert(Input::File(file.clone()));
        let text = files::read(&file, files::MAX_SETTINGS_BYTES)?;
        let path = module_path(&text).unwrap_or_default();
        Ok(Some(Self { root: root.into(), path, has_deps: has_label(&text, "deps") }))
    }

    fn local_dir(&self, import: &str) -> Option<PathBuf> {
        let below = Path::new(without_qualifiers(import)).strip_prefix(&self.path).ok()?;
        (!self.path.is_empty()).then(|| self.root.join(below))
    }

    fn vendored_dir(&self, import: &str) -> Option<PathBuf> {
        let dirs = ["pkg", "gen", "usr"]
            .map(|tree| self.root.join("cue.mod").join(tree).join(without_qualifiers(import)));
        dirs.into_iter().find(|dir| dir.is_dir())
    }

    /// What evaluating `dir` reads: the directories above it, and its imports with theirs.
    fn add_inputs(&self, dir: &Path, imports: &[String], inputs: &mut Inputs) {
        let parents = dir.ancestors().take_while(|parent| parent.starts_with(&self.root));
        inputs.extend(parents.map(|parent| Input::CuePackage(parent.into())));
        let mut imports = imports.to_vec();
        while let Some(import) = imports.pop() {
            let Some(dir) = self.vendored_dir(&import).or_else(|| self.local_dir(&import)) else { continue };
            // A step's own inputs cover what lies behind it.
            if inputs.insert(Input::CuePackage(dir.clone())) && !step_dir::is_step(&dir) {
                imports.extend(
                    cue_files(&dir).iter().flat_map(|file| read_header(file)).flat_map(|it| it.imports),
                );
            }
        }
    }
}

/// `a/b@v0:c` gives `a/b`.
fn without_qualifiers(import: &str) -> &str {
    import.split([':', '@']).next().unwrap_or(import)
}

fn read_header(path: &Path) -> Result<Header> {
    parse(&files::read(path, files::MAX_SOURCE_BYTES)?).with_context(|| shown(path))
}

/// The files of a directory that `cue export` reads.
fn cue_files(dir: &Path) -> Vec<PathBuf> {
    let is_read = |name: &str| {
        name.ends_with(".cue")
            && !name.starts_with(['.', '_'])
            && !name.ends_with("_test.cue")
            && !name.ends_with("_tool.cue")
    };
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| is_read(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    paths.sort();
    paths
}

#[derive(Debug, Default, PartialEq)]
pub struct Header {
    /// `@ignore()` or an `@if(…)` keeps the file out of a build without tags.
    pub is_excluded: bool,
    pub package: Option<String>,
    pub imports: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Text(String),
    Attribute(&'a str),
    Mark(char),
}

struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let mut text = self.0;
        loop {
            text = text.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
            let Some(comment) = text.strip_prefix("//") else { break };
            text = comment.split_once('\n').map_or("", |(_, rest)| rest);
        }
        let first = text.chars().next()?;
        let is_word = |c: char| c.is_alphanumeric() || "_$#".contains(c);
        let (token, length) = if let Some((string, length)) = string(text) {
            (Token::Text(string), length)
        } else if first == '@' {
            let length = attribute_length(text);
            (Token::Attribute(&text[..length]), length)
        } else if is_word(first) {
            let length = text.find(|c| !is_word(c)).unwrap_or(text.len());
            (Token::Word(&text[..length]), length)
        } else {
            (Token::Mark(first), first.len_utf8())
        };
        self.0 = &text[length..];
        Some(token)
    }
}

/// The string that `text` starts with, `"plain"` or `#"raw"#`, and its length as written.
fn string(text: &str) -> Option<(String, usize)> {
    let hashes = &text[..text.len() - text.trim_start_matches('#').len()];
    let body = text[hashes.len()..].strip_prefix('"')?;
    if hashes.is_empty() {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter();
        return Some((strings.next()?.ok()?, strings.byte_offset()));
    }
    let (string, _) = body.split_once(&format!("\"{hashes}"))?;
    Some((string.into(), string.len() + 2 * (hashes.len() + 1)))
}

fn attribute_length(text: &str) -> usize {
    let mut depth = 0;
    let closes = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ')' && depth <= 0
    };
    text.find(closes).map_or(text.len(), |end| end + 1)
}

pub fn parse(text: &str) -> Result<Header> {
    let mut header = Header::default();
    let mut tokens = Tokens(text).peekable();
    while let Some(token) = tokens.next() {
        // `package: 1` and `import: 1` are ordinary fields.
        let is_field = matches!(tokens.peek(), Some(Token::Mark(':' | '?' | '!')));
        match token {
            Token::Attribute(attribute) if header.package.is_none() => {
                header.is_excluded |= excludes(attribute)
            }
            Token::Attribute(_) => {}
            Token::Word("package") if !is_field => match tokens.next() {
                Some(Token::Word(name)) => header.package = Some(name.to_owned()).filter(|name| name != "_"),
                _ => bail!("`package` is not followed by a name"),
            },
            Token::Word("import") if !is_field => {
                let is_group = tokens.next_if_eq(&Token::Mark('(')).is_some();
                while !(is_group && tokens.next_if_eq(&Token::Mark(')')).is_some()) {
                    tokens.next_if(|alias| matches!(alias, Token::Word(_)));
                    let Some(Token::Text(path)) = tokens.next() else {
                        bail!("an import has no quoted path")
                    };
                    header.imports.push(path);
                    if !is_group {
                        break;
                    }
                }
            }
            _ => break,
        }
    }
    Ok(header)
}

fn excludes(attribute: &str) -> bool {
    match attribute.strip_prefix("@if") {
        Some(expression) => !is_true_without_tags(&mut Tokens(expression).take(200)),
        None => attribute.starts_with("@ignore("),
    }
}

/// Evaluates `!`, `&&` and `||` up to the closing bracket, with every tag false.
fn is_true_without_tags<'a>(tokens: &mut impl Iterator<Item = Token<'a>>) -> bool {
    let (mut any, mut all, mut is_negated) = (false, true, false);
    let mut is_after_operand = false;
    while let Some(token) = tokens.next() {
        let operand = match token {
            Token::Mark(')') => break,
            Token::Mark('(') => Some(is_true_without_tags(tokens)),
            Token::Mark(operator) => {
                is_negated ^= operator == '!';
                if operator == '|' && is_after_operand {
                    (any, all) = (any || all, true);
                }
                None
            }
            _ => Some(false),
        };
        is_after_operand = operand.is_some();
        if let Some(operand) = operand {
            all &= operand != std::mem::take(&mut is_negated);
        }
    }
    any || all
}

/// The path in a `cue.mod/module.cue`, without its major version.
pub fn module_path(text: &str) -> Option<String> {
    let tokens: Vec<_> = Tokens(text).collect();
    tokens.windows(3).find_map(|window| match window {
        [key, Token::Mark(':'), Token::Text(path)]
            if [Token::Word("module"), Token::Text("module".into())].contains(key) =>
        {
            path.split('@').next().map(Into::into)
        }
        _ => None,
    })
}

pub fn has_label(text: &str, label: &str) -> bool {
    let tokens: Vec<_> = Tokens(text).collect();
    let spellings = [Token::Word(label), Token::Text(label.into())];
    tokens.windows(2).any(|pair| spellings.contains(&pair[0]) && pair[1] == Token::Mark(':'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn imports_end_where_the_fields_begin() {
        let header = parse("package a\nimport \"x\"\nnote: \"\"\"\nimport \"y\"\n\"\"\"\n").unwrap();
        assert_eq!(header.imports, ["x"]);
        assert_eq!(parse("import: \"x\"\npackage: 1").unwrap(), Header::default());
    }

    #[test]
    fn build_attributes_are_evaluated_without_tags() {
        let excluded = |attribute: &str| parse(&format!("{attribute}\npackage a")).unwrap().is_excluded;
        for attribute in ["@ignore()", "@if(prod)", "@if(!a && b)", "@if(!(a || !b))", "@if(a || b || c)"] {
            assert!(excluded(attribute), "{attribute}");
        }
        for attribute in ["@other(x)", "@if(!prod)", "@if(a || !b && !c)", "@if(!a || b && c)"] {
            assert!(!excluded(attribute), "{attribute}");
        }
    }

    #[test]
    fn a_module_path_loses_its_version() {
        let text = "// module: \"old.test\"\nmodule: \"example.test/shop@v0\"\n";
        assert_eq!(module_path(text).as_deref(), Some("example.test/shop"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn imports_are_found_in_any_layout(
            imports in prop::collection::vec(("(alias |_ |)", "[a-z]{1,3}(//|/|:|@v0)[a-z]", "(#|)"), 0..5),
            gap in r#"(\n|\r\n|\n\t| // import "no"\n|,\n)"#,
            is_grouped: bool,
        ) {
            let keyword = if is_grouped { "" } else { "import " };
            let spec = |(alias, path, hash): &(_, _, _)| format!("{keyword}{alias}{hash}\"{path}\"{hash}{gap}");
            let specs: String = imports.iter().map(spec).collect();
            let specs = if is_grouped { format!("import (\n{specs})\n") } else { specs };
            let header = parse(&format!("// top\npackage p{gap}{specs}step: {{}}")).unwrap();
            let paths: Vec<_> = imports.into_iter().map(|(_, path, _)| path).collect();
            prop_assert_eq!(header.imports, paths);
        }

        #[test]
        fn nothing_is_imported_that_was_not_written(text in r##"(import|package|@if|[()"#\\/ !a\né]){0,16}"##) {
            for path in parse(&text).map(|header| header.imports).unwrap_or_default() {
                prop_assert!(text.contains('\\') || text.contains(&path));
            }
        }
    }
}
