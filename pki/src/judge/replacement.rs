//! Whether a store's files can take the place of a node's, while the other nodes still have theirs.

use std::collections::HashSet;

use crate::base::text::{count, hex};
use crate::base::timestamp::Timestamp;
use crate::model::blueprint::{BundleSpec, Folder, LeafSpec};
use crate::model::files::paths;
use crate::model::inventory::Inventory;
use crate::report::{Code, Finding};
use crate::x509::verify::verify;
use crate::x509::{Certificate, RevocationList, read_certificates, read_key};

/// Both sets of files go by their paths in the store.
pub(crate) struct Replacement<'a> {
    pub(crate) folder: &'a Folder<'a>,
    pub(crate) dir: &'a str,
    pub(crate) installed: &'a Inventory,
    pub(crate) offered: &'a Inventory,
}

impl Replacement<'_> {
    /// None if the node trusts no CA that is still valid, and so has nothing to lose.
    pub(crate) fn conflicts(&self, known: &[Certificate], now: Timestamp) -> Option<Vec<Finding>> {
        let is_in_use = |bundle: &&BundleSpec| {
            cas(self.installed, bundle)
                .iter()
                .any(|ca| ca.not_after() >= now)
        };
        let bundles = Vec::from_iter(self.folder.bundles.iter().filter(is_in_use));
        let of_cas = bundles
            .iter()
            .filter_map(|bundle| self.of_bundle(bundle, known, now));
        let of_keys = self.folder.key_pairs.iter().filter_map(|pair| {
            let [old, new] = [self.installed, self.offered]
                .map(|files| Some(read_key(files.get(&pair.key)?).ok()?.key));
            (old?.public_key() != new?.public_key()).then(|| {
                Finding::error(
                    Code::KeyMismatch,
                    format!("{} is another key than the store's", self.shown(&pair.key)),
                )
                .detail("all that it has signed would be refused")
                .about([self.folder.name])
                .fix(OTHER_STORE)
            })
        });
        (!bundles.is_empty()).then(|| of_cas.chain(of_keys).collect())
    }

    fn of_bundle(
        &self,
        bundle: &BundleSpec,
        known: &[Certificate],
        now: Timestamp,
    ) -> Option<Finding> {
        let [old, new] = [self.installed, self.offered].map(|files| cas(files, bundle));
        let is_under = |files, leaf: &LeafSpec, roots: &[Certificate]| {
            let chain = leaf.packaging.chain(files);
            let faults = verify(&chain, roots, None, now).faults;
            !chain.is_empty() && !faults.iter().any(|fault| fault.kind.is_untrusted())
        };
        let mut leaves = self
            .folder
            .leaves
            .iter()
            .filter(|leaf| bundle.cas.contains(&leaf.ca));
        let is_split = leaves.any(|leaf| {
            !is_under(self.offered, leaf, &old)
                || (is_under(self.installed, leaf, &old) && !is_under(self.installed, leaf, &new))
        });
        let is_known =
            |ca: &Certificate| known.iter().any(|own| own.public_key() == ca.public_key());
        let stranger = old.iter().find(|ca| ca.not_after() >= now && !is_known(ca));
        let path = self.shown(&bundle.path);
        let finding = match stranger {
            Some(ca) => Finding::error(Code::WrongCa, format!("{path} trusts {}, which the store does not have", ca.subject()))
                .detail("whatever that CA has signed would be cut off")
                .fix(OTHER_STORE),
            None if is_split => Finding::error(Code::RotationBlocked, format!("{path} is more than one stage of a rotation from the store"))
                .detail("a node with the store's files could not talk to one with these")
                .fix("take the store back to the nodes' stage with `certspan ca rotate --back --force`, or restore a later backup of it"),
            None => return None,
        };
        Some(finding.about([self.folder.name]))
    }

    /// Whether what is installed works, as far as the files tell.
    pub(crate) fn is_sound(&self, now: Timestamp) -> bool {
        self.folder.leaves.iter().all(|leaf| {
            let bundles = self
                .folder
                .bundles
                .iter()
                .filter(|bundle| bundle.cas.contains(&leaf.ca));
            let roots = Vec::from_iter(bundles.flat_map(|bundle| cas(self.installed, bundle)));
            let chain = leaf.packaging.chain(self.installed);
            !chain.is_empty() && verify(&chain, &roots, None, now).faults.is_empty()
        })
    }

    /// A store from an older backup would undo them.
    pub(crate) fn lost_revocations(&self, revoked: &HashSet<String>) -> Option<Finding> {
        let name = self.folder.name;
        self.folder.bundles.iter().flat_map(|bundle| &bundle.crl).find_map(|path| {
            let list = RevocationList::parse(self.installed.get(path)?).ok()?;
            let lost = list.serials().filter(|serial| !revoked.contains(&hex(serial))).count();
            (lost > 0).then(|| {
                Finding::error(Code::StateStale, format!("{} revokes {} that the store does not", self.shown(path), count(lost, "certificate")))
                    .detail("the store is older than the node, or is a copy that went its own way")
                    .about([name])
                    .fix(format!("use the newest store. If that is lost, copy that file over {path} in this one, and run this again"))
            })
        })
    }

    fn shown(&self, path: &str) -> String {
        format!(
            "{}:{}",
            self.folder.name,
            paths::join(self.dir, self.folder.relative(path))
        )
    }
}

fn cas(files: &Inventory, bundle: &BundleSpec) -> Vec<Certificate> {
    read_certificates(files.get(&bundle.path).unwrap_or_default()).certificates
}

const OTHER_STORE: &str = "name the cluster's own store with --dir, or make one with `certspan adopt`. Only to start over, add --replace-installed";
