//! Whether a profile's rules fit together.

use super::Rules;
use crate::base::document::Table;

/// A node that holds a certificate must hold the bundle that goes with each use of it.
pub(super) fn roles_hold_their_trust(rules: &Rules, root: &Table) {
    let fields = [root.list("services", Some), root.list("links", Some)].concat();
    for ((certificate, bundle), field) in rules.uses().zip(fields) {
        let roles = &certificate.scope.roles;
        if let Some(role) = roles.iter().find(|role| !bundle.scope.roles.contains(role)) {
            field.refuse::<()>(
                format!(
                    "a {} node holds certificate {:?} but not bundle {:?}",
                    role.name(),
                    certificate.name,
                    bundle.name
                ),
                "add the role to the bundle's `roles`",
            );
        }
    }
}
