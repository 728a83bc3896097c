//! Finding each CA's key: among those given, or else on a host.

use super::{Adopt, Found};
use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::to_pem;
use crate::ca::import::{SuppliedCa, import_ca};
use crate::ca::issue::Outcome;
use crate::model::blueprint::Folder;
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::report::{Report, Step};
use crate::x509::crypto::PrivateKey;
use crate::x509::{Certificate, read_certificates, read_key};

impl Adopt {
    /// A store with the CAs alone. Each of `folders` has its host and its files.
    pub(super) async fn import_cas(
        &self,
        cluster: &Cluster,
        folders: &[(&Folder<'_>, &Found, Inventory)],
        hosts: &[Found],
    ) -> Result<Outcome, Error> {
        let now = Timestamp::now();
        let (mut inventory, mut report) = (Inventory::new(), Report::new("adopt", now));
        report.cluster = Some(cluster.name().to_owned());
        let mut used = Vec::new();
        for (index, rule) in cluster.0.profile.cas.iter().enumerate() {
            let missing = || {
                Error::argument(
                    format!("no host has the files of CA {:?}", rule.name),
                    "name every member's host with --ssh",
                )
            };
            let chain = folders
                .iter()
                .find_map(|(folder, host, files)| chain_of(index, folder, host, files))
                .ok_or_else(missing)?;
            let (origin, key) = self.find_key(&chain[0], hosts).await?;
            let supplied =
                SuppliedCa::parse(&rule.name, to_pem(&chain).as_bytes())?.holding(&origin, key);
            let next = import_ca(cluster, &inventory, &rule.name, &supplied, now)?;
            report.actions.extend(next.report.actions);
            report.certificates.extend(next.report.certificates);
            report.steps.extend(
                next.report
                    .steps
                    .into_iter()
                    .filter(|step| step.command.is_none()),
            );
            let verb = if self.keys.iter().any(|(file, _)| *file == origin) {
                "Took"
            } else {
                "Fetched"
            };
            report.steps.push(Step::caution(format!(
                "{verb} the key of {} from {origin}. The store now holds it.",
                chain[0].subject()
            )));
            inventory = next.inventory;
            used.push(origin);
        }
        match self.keys.iter().find(|(file, _)| !used.contains(file)) {
            Some((file, _)) => Err(Error::argument(
                format!("{file} is the key of none of this cluster's CAs"),
                "leave it out",
            )),
            None => Ok(Outcome { inventory, report }),
        }
    }

    async fn find_key(
        &self,
        ca: &Certificate,
        hosts: &[Found],
    ) -> Result<(String, PrivateKey), Error> {
        if let Some(given) = self
            .keys
            .iter()
            .find(|(_, key)| key.public_key() == ca.public_key())
        {
            return Ok(given.clone());
        }
        for host in hosts {
            let Some(item) = host
                .snapshot
                .items
                .iter()
                .find(|item| item.key.as_ref() == Ok(ca.public_key()))
            else {
                continue;
            };
            let files = host.fetch(vec![item.path.clone()]).await?;
            if let Some(file) = files.get(&item.path).and_then(|bytes| read_key(bytes).ok()) {
                return Ok((format!("{}:{}", host.label(), item.path), file.key));
            }
        }
        Err(Error::CaKeyNeeded {
            subject: ca.subject().to_string(),
        })
    }
}

/// The CA that signed this folder's certificates of that CA, and then all others beside it.
fn chain_of(
    ca: usize,
    folder: &Folder,
    host: &Found,
    files: &Inventory,
) -> Option<Vec<Certificate>> {
    let spec = folder.leaves.iter().find(|leaf| leaf.ca == ca)?;
    let file = spec
        .packaging
        .certificates_in(files.file(folder.relative(spec.path()))?);
    let presented = read_certificates(file.bytes()).certificates;
    let (leaf, above) = presented.split_first()?;
    let bundles = folder
        .bundles
        .iter()
        .filter(|bundle| bundle.cas.contains(&ca));
    let trusted = bundles.flat_map(|bundle| {
        read_certificates(files.get(folder.relative(&bundle.path)).unwrap_or_default()).certificates
    });
    let mut all = Vec::from_iter(above.iter().cloned().chain(trusted));
    let beside = host
        .snapshot
        .items
        .iter()
        .flat_map(|item| item.certificates());
    let signer = all
        .iter()
        .chain(beside)
        .find(|own| own.is_ca() && leaf.is_signed_by(own))?
        .clone();
    all.insert(0, signer);
    Some(all)
}
