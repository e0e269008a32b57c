//! One error from kubectl, and what can be done about it.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct ApiError {
    pub cause: Cause,
    /// For the user: kubectl's words, without the patches and the advice that it prints around them.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    AlreadyExists,
    NotFound,
    Forbidden,
    /// A change to fields that cannot change, and nothing else.
    Immutable,
    /// These managers own fields that a server-side apply would change.
    OwnedBy(Vec<String>),
    /// This kubectl has no built-in type for a field.
    NeedsSchema,
    UnknownKind,
    /// Someone else wrote the object meanwhile.
    Conflict,
    /// The server or a webhook is not answering properly just now.
    Unavailable,
    /// The request got no answer at all.
    Connection,
    Other,
}

impl ApiError {
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self { cause, text: text.into() }
    }

    pub fn other(text: impl fmt::Display) -> Self {
        Self::new(Cause::Other, format!("{text:#}"))
    }

    /// Whether it is worth waiting out in a check: the kind may be on its way too.
    pub fn is_pending(&self) -> bool {
        self.is_transient() || self.cause == Cause::UnknownKind
    }

    /// Whether the same request may succeed a moment later.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Unavailable | Cause::Connection)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for ApiError {}
