//! kubectl's stdout lines: reading them, and writing them for an object that it never saw.

use crate::k8s::object::ObjectId;
use crate::model::mode::Mode;
use crate::model::report::ObjectAction;

const SERVER_DRY_RUN: &str = " (server dry run)";

fn suffix(is_dry_run: bool) -> &'static str {
    if is_dry_run { SERVER_DRY_RUN } else { "" }
}

/// What a line such as `configmap/a created` says, if it is more than "changed".
pub fn action(line: &str) -> Option<ObjectAction> {
    match line.trim_end_matches(SERVER_DRY_RUN).rsplit(' ').next() {
        Some("unchanged") => Some(ObjectAction::Unchanged),
        Some("created") => Some(ObjectAction::Created),
        _ => None,
    }
}

/// The line that kubectl would print. An object that is left alone has none.
pub fn for_action(id: &ObjectId, mode: Mode, action: ObjectAction, is_dry_run: bool) -> Option<String> {
    let word = match action {
        ObjectAction::Skipped => return None,
        ObjectAction::Unchanged | ObjectAction::Pruned | ObjectAction::Deleted => action.word(),
        _ if mode.spec().command.is_server_side() => "serverside-applied",
        ObjectAction::Replaced => "created",
        _ => action.word(),
    };
    Some(format!("{} {word}{}", id.kubectl_name(), suffix(is_dry_run)))
}

/// As kubectl 1.34 words a delete.
pub fn deleted(id: &ObjectId, is_dry_run: bool) -> String {
    let from =
        if id.namespace.is_empty() { String::new() } else { format!(" from {} namespace", id.namespace) };
    format!("{} \"{}\" deleted{from}{}", id.kubectl_kind(), id.name, suffix(is_dry_run))
}
