//! How far a run goes in deleting: `--prune`, `--delete` and `--delete-data`.

use serde_json::Value;

use super::filters;
use crate::model::command::Command;
use crate::model::report::ObjectAction;
use crate::plan::delete::{self, Loss, Neighbours};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Removal {
    /// What is left over is only named.
    None,
    Prune,
    Delete,
    DeleteData,
}

impl Removal {
    pub fn of(command: Command) -> Self {
        match command {
            Command::Delete { data: true, .. } => Self::DeleteData,
            Command::Delete { .. } => Self::Delete,
            _ if command.has_prune() => Self::Prune,
            _ => Self::None,
        }
    }

    pub fn word(self) -> &'static str {
        if self <= Self::Prune { "prune" } else { "delete" }
    }

    pub fn action(self) -> ObjectAction {
        if self <= Self::Prune { ObjectAction::Pruned } else { ObjectAction::Deleted }
    }

    /// Why the object stays for good. `is_adopted` tells that it was there before our first write.
    pub fn reason_to_keep(self, live: &Value, is_adopted: bool) -> Option<String> {
        let mark = filters::keep_mark(live).map(|mark| format!("it has the mark {mark}"));
        match delete::cascade(live, is_adopted, &Neighbours::default()).loss {
            Some(loss @ Loss::OwnData) if self <= Self::Prune => Some(format!("{loss}; delete it by hand")),
            Some(loss @ Loss::OwnData) => mark.or(self.objection(&loss)),
            Some(loss @ Loss::FieldsOf(_)) => Some(loss.to_string()),
            _ => mark,
        }
    }

    /// Why a delete with this loss may not happen.
    pub fn objection(self, loss: &Loss) -> Option<String> {
        match self {
            Self::None | Self::Prune => Some(loss.to_string()),
            Self::Delete => Some(format!("{loss}; --delete-data deletes it too")),
            Self::DeleteData => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn data_goes_only_with_its_flag_and_a_marked_object_never() {
        let marked = "labels: {yconverge/prune: 'false'}";
        let table = [
            (Removal::Prune, "ConfigMap", "", None),
            (Removal::Prune, "Namespace", "", Some("delete it by hand")),
            (Removal::Delete, "Namespace", "", Some("--delete-data deletes it too")),
            (Removal::Delete, "Namespace", marked, Some("\"false\"")),
            (Removal::DeleteData, "Namespace", "", None),
            (Removal::DeleteData, "Namespace", marked, Some("\"false\"")),
            (Removal::DeleteData, "ConfigMap", marked, Some("\"false\"")),
        ];
        for (removal, kind, metadata, expected) in table {
            let live = yaml(&format!("{{kind: {kind}, metadata: {{{metadata}}}}}"));
            let reason = removal.reason_to_keep(&live, false);
            let end = reason.as_deref().and_then(|reason| reason.rsplit([';', ':']).next());
            assert_eq!(end.map(str::trim), expected, "{removal:?} {live}");
        }
    }
}
