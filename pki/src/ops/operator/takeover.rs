//! The first round on an installer's store.

use std::collections::HashSet;

use crate::base::error::Error;
use crate::base::text::list;
use crate::model::inventory::Inventory;
use crate::x509::read_certificates;

/// A kubelet reports one address of each family, where the installer may have certified more.
pub(super) fn refuse_lost_sans(before: &Inventory, after: &Inventory) -> Result<(), Error> {
    let leaf = |bytes| read_certificates(bytes).certificates.into_iter().next();
    for (path, file) in before
        .below("nodes")
        .filter(|(path, _)| path.ends_with(".crt"))
    {
        let Some((old, new)) = leaf(file.bytes()).zip(after.get(path).and_then(leaf)) else {
            continue;
        };
        let kept: HashSet<_> = new.sans().collect();
        let lost = list(old.sans().filter(|san| !kept.contains(san)));
        if !lost.is_empty() {
            return Err(Error::Unusable {
                path: path.to_owned(),
                cause: format!("it holds {lost}, which its Node would not get"),
                help: "have the Node report each address; take what nothing dials out of the \
                       installer's cluster file, and run `certspan issue` first"
                    .into(),
            });
        }
    }
    Ok(())
}
