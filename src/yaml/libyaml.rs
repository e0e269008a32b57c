//! The events of libyaml, of which kubectl's parser is a port, so that both accept the same syntax.
//!
//! The parsers of YAML 1.2 refuse files that kubectl takes, and the safe port of libyaml panics on some.

#![allow(unsafe_code, reason = "serde_yaml has the same parser, but keeps its events private")]

use std::ffi::CStr;
use std::mem::MaybeUninit;

use libyaml_rs::*;

/// The start of a node.
pub struct Event {
    pub kind: Kind,
    pub anchor: Option<String>,
    pub tag: Option<String>,
}

pub enum Kind {
    Scalar { text: String, is_plain: bool },
    Alias(String),
    List,
    Map,
}

pub struct Parser<'a> {
    /// The parser points to itself, so it stays on the heap.
    raw: *mut yaml_parser_t,
    text: &'a str,
    first_line: usize,
    /// The line of the last event, or of the error.
    pub line: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, first_line: usize) -> Self {
        let raw = Box::into_raw(Box::<yaml_parser_t>::new_uninit()).cast();
        // SAFETY: The first call fills the allocation and cannot fail, and `text` outlives the parser.
        unsafe {
            let _ = yaml_parser_initialize(raw);
            yaml_parser_set_input_string(raw, text.as_ptr(), text.len() as u64);
        }
        Self { raw, text, first_line, line: first_line }
    }

    /// The next node, or `None` at the end of a list, a map or the stream.
    pub fn next(&mut self) -> anyhow::Result<Option<Event>> {
        let mut raw_event = MaybeUninit::uninit();
        // SAFETY: A call that succeeds fills the event, whose type says which part of the union is set.
        // Its strings are copied before it is deleted.
        unsafe {
            if yaml_parser_parse(self.raw, raw_event.as_mut_ptr()).fail {
                return Err(self.error());
            }
            let yaml_event_t { type_, data, start_mark, .. } = raw_event.assume_init();
            self.line = self.first_line + start_mark.line as usize;
            let node = |kind, anchor, tag| Some(Event { kind, anchor: string(anchor), tag: string(tag) });
            let event = match type_ {
                YAML_SCALAR_EVENT => {
                    let bytes = std::slice::from_raw_parts(data.scalar.value, data.scalar.length as usize);
                    let is_plain = data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
                    let kind = Kind::Scalar { text: String::from_utf8_lossy(bytes).into(), is_plain };
                    node(kind, data.scalar.anchor, data.scalar.tag)
                }
                YAML_ALIAS_EVENT => string(data.alias.anchor).map(|name| Event {
                    kind: Kind::Alias(name),
                    anchor: None,
                    tag: None,
                }),
                YAML_SEQUENCE_START_EVENT => {
                    node(Kind::List, data.sequence_start.anchor, data.sequence_start.tag)
                }
                YAML_MAPPING_START_EVENT => {
                    node(Kind::Map, data.mapping_start.anchor, data.mapping_start.tag)
                }
                _ => None,
            };
            yaml_event_delete(raw_event.as_mut_ptr());
            match type_ {
                YAML_STREAM_START_EVENT | YAML_DOCUMENT_START_EVENT | YAML_DOCUMENT_END_EVENT => self.next(),
                _ => Ok(event),
            }
        }
    }

    fn error(&mut self) -> anyhow::Error {
        // SAFETY: The parser is initialized, and its messages are null or static.
        let (parser, problem, context) = unsafe {
            let parser = &*self.raw;
            (parser, string(parser.problem.cast()).unwrap_or_default(), string(parser.context.cast()))
        };
        if parser.error == YAML_READER_ERROR {
            let before = self.text.bytes().take(parser.problem_offset as usize);
            self.line = self.first_line + before.filter(|byte| *byte == b'\n').count();
            return anyhow::anyhow!(problem);
        }
        self.line = self.first_line + parser.problem_mark.line as usize;
        let start = self.first_line + parser.context_mark.line as usize;
        let context = context.map(|words| format!(", {words} at line {start}")).unwrap_or_default();
        anyhow::anyhow!("{problem} at column {}{context}", parser.problem_mark.column + 1)
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` made the box and initialized the parser, and nothing else frees either.
        unsafe {
            yaml_parser_delete(self.raw);
            drop(Box::from_raw(self.raw));
        }
    }
}

/// `pointer` must be null, or point to a string that ends with NUL.
unsafe fn string(pointer: *const u8) -> Option<String> {
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer.cast()) }.to_string_lossy().into())
}
