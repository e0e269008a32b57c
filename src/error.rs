//! The errors that the rest of the program tells apart by type.

use std::fmt;
use std::sync::{Arc, OnceLock};

pub type ApiResult<T> = Result<T, ApiError>;

/// One error from the API server or from kubectl.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiError {
    pub cause: Cause,
    pub detail: Option<Detail>,
    /// For the user: the message, without the patches and the advice that kubectl prints around it.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    AlreadyExists,
    NotFound,
    Forbidden,
    Unauthorized,
    /// A change to fields that cannot change, and nothing else.
    Immutable,
    /// These managers own fields that a server-side apply would change.
    OwnedBy(Vec<String>),
    /// This kubectl has no built-in type for a field.
    NeedsSchema,
    /// The kind is not served. For a write, something on the way to the server may also have answered with a 404.
    UnknownKind,
    /// Someone else wrote the object meanwhile.
    Conflict,
    /// The server or a webhook is not answering properly just now.
    Unavailable,
    /// The request got no answer at all.
    Connection,
    Other,
}

/// What the message adds to the cause, where some decision depends on it.
#[derive(Clone, Debug, PartialEq)]
pub enum Detail {
    /// The object has an unknown field, or a value of the wrong type.
    BadField,
    MissingNamespace,
    /// `kind` is a kind or its plural, perhaps with a group.
    MissingObject {
        kind: String,
        name: String,
    },
    NamespaceTerminating,
    /// The server is busy, which says nothing about the API that was asked for.
    TooManyRequests,
    /// The answer is no `Status`, so it comes from something on the way, such as a load balancer with no backend.
    NoStatus,
    /// The credential plugin has failed, and asking again would start it again.
    LoginFailed,
    /// An admission policy refused the object, and mentioned its namespace.
    DeniedInNamespace,
    /// A webhook or an aggregated API does not support dry runs.
    NoDryRun,
    /// A delete's precondition found another object under the name.
    UidMismatch,
    QuotaExceeded {
        quota: String,
        usage: Vec<QuotaUsage>,
    },
    /// `namespace` is that of the webhook's Service.
    WebhookFailed {
        webhook: Option<String>,
        namespace: Option<String>,
    },
    NodePortTaken(i64),
    /// The server refused a change to `spec` without naming the field.
    SpecForbidden,
    /// The pod of a `gateway` check had not ended when the time was up.
    ProbeUnfinished,
}

/// One resource of a ResourceQuota. The amounts are in billionths, as `quantity` gives them.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaUsage {
    pub resource: String,
    pub requested: i128,
    pub used: i128,
    pub limit: i128,
}

impl ApiError {
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self { cause, detail: None, text: text.into() }
    }

    pub fn other(text: impl fmt::Display) -> Self {
        Self::new(Cause::Other, format!("{text:#}"))
    }

    pub fn reworded(&self, text: String) -> Self {
        Self { text, ..self.clone() }
    }

    /// Whether the same request may succeed a moment later.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Unavailable | Cause::Connection)
    }

    /// Whether a check waits it out. The kind that it looks for may be on its way too.
    pub fn is_pending(&self) -> bool {
        self.is_transient() || self.cause == Cause::UnknownKind
    }

    pub fn has(&self, detail: &Detail) -> bool {
        self.detail.as_ref() == Some(detail)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for ApiError {}

/// Errors that are reported one by one, such as those of several objects.
#[derive(Debug)]
pub struct MultiError(Vec<anyhow::Error>);

impl MultiError {
    /// Joins the errors, and is `Ok` if there are none.
    pub fn result(errors: Vec<anyhow::Error>) -> anyhow::Result<()> {
        if errors.is_empty() { Ok(()) } else { Err(Self(errors).into()) }
    }

    /// The text of each error that `error` is made of.
    pub fn messages(error: &anyhow::Error) -> Vec<String> {
        match error.downcast_ref::<Self>() {
            Some(Self(errors)) => errors.iter().flat_map(Self::messages).collect(),
            None => vec![format!("{error:#}")],
        }
    }
}

impl fmt::Display for MultiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().flat_map(Self::messages)).join("\n"))
    }
}

impl std::error::Error for MultiError {}

/// The result of work that is done once, and whose error every caller gets.
pub struct OnceResult<T>(OnceLock<Result<T, Arc<dyn std::error::Error + Send + Sync>>>);

impl<T> Default for OnceResult<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> OnceResult<T> {
    pub fn get_or_try(&self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<&T> {
        let result = self.0.get_or_init(|| work().map_err(|error| error.into_boxed_dyn_error().into()));
        Ok(result.as_ref().map_err(Arc::clone)?)
    }

    /// The value, once the work has succeeded.
    pub fn get(&self) -> Option<&T> {
        self.0.get()?.as_ref().ok()
    }
}

/// Flags that are unknown, do not go together, or do not fit the repository.
#[derive(Debug)]
pub struct UsageError(pub(crate) String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}
