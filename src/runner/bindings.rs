//! Points out a binding that grants nothing, because an overlay has moved its ServiceAccount.

use crate::cluster::client::Client;
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, RBAC};
use crate::k8s::object::{Object, ObjectId};

/// kustomize moves a subject along with its account only if the base gives both the same namespace.
pub fn warn_of_moved_accounts<'a>(client: &Client, objects: impl Iterator<Item = &'a Object> + Clone) {
    let resource = kinds::resource(kinds::SERVICE_ACCOUNT);
    let ids = objects.clone().map(|object| &object.id);
    let accounts: Vec<&ObjectId> = ids.filter(|id| id.group_kind() == kinds::SERVICE_ACCOUNT).collect();
    for binding in objects.filter(|object| object.id.group == RBAC) {
        for subject in binding.value.list("/subjects").iter().filter(|it| it.kind() == "ServiceAccount") {
            let namespace = Some(subject.text("/namespace")).filter(|name| !name.is_empty());
            let wanted = resource.id(namespace.unwrap_or(&binding.id.namespace), subject.text("/name"));
            if let Some(namesake) = accounts.iter().find(|account| account.name == wanted.name)
                && !wanted.namespace.is_empty()
                && !accounts.contains(&&wanted)
                && matches!(client.without_retries().get_text((&wanted, &resource)), Ok(None))
            {
                let (binding, wanted, namespace) = (&binding.id, wanted.located(), &namesake.namespace);
                client.events.warn(format!(
                    "{binding} grants its role to {wanted}, which does not exist. The step has an account \
                     of that name in {namespace}: if that one is meant, set the subject's namespace to it"
                ));
            }
        }
    }
}
