//! Putting the user's own CA into a store: from its files, as the answer to a request, or with the
//! whole folder of a running node.

mod adopt;
mod fitness;
mod request;
mod supplied;

pub use adopt::{AdoptOptions, adopt};
pub(crate) use fitness::require_fit;
pub use request::{request_ca, request_ca_on};
pub use supplied::SuppliedCa;
#[cfg(feature = "net")]
pub(crate) use supplied::open_key;

use crate::base::error::Error;
use crate::base::text::list;
use crate::base::timestamp::{Timestamp, describe_span};
use crate::ca::authority::{
    CURRENT, Issuer, REQUESTED, REQUESTS, first_certificate, held_at, path,
};
use crate::ca::held;
use crate::ca::issue::Outcome;
use crate::ca::record::Record;
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory};
use crate::model::state::SIGNER;
use crate::report::{Action, ActionKind, CertificateSummary, Report, Step};
use crate::x509::crypto::PublicKey;
use crate::x509::{Certificate, read_certificates, read_key};

/// Makes `ca` the profile's CA `name`, after proving that it can sign what the cluster needs.
///
/// It never replaces another CA, but takes a renewed certificate for the same name and key.
pub fn import_ca(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    ca: &SuppliedCa,
    now: Timestamp,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let mut import = Import::begin("ca import", &blueprint, inventory, now)?;
    import.ca(cluster.0.profile.ca_index(name)?, ca)?;
    import.advise_issue();
    Ok(import.finish())
}

/// Makes the profile's CA `name` as a self-signed one, on the key that is held at `uri`: see
/// [`open_signer`](crate::open_signer). It never replaces another CA.
pub fn create_ca(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    uri: &str,
    now: Timestamp,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let index = cluster.0.profile.ca_index(name)?;
    let name = &cluster.0.profile.cas[index].name;
    let mut import = Import::begin("ca create", &blueprint, inventory, now)?;
    let old = Issuer::load(inventory, name, CURRENT, None)?;
    let key = held::open(inventory, uri, &[])?;
    let issuer = match old {
        None => Issuer::create_on(key, &blueprint, &import.record.state, (index, ""), now)?,
        Some(old)
            if old.held.as_ref() == Some(&key.uri)
                && old.signer.public_key_der() == key.signer.public_key_der() =>
        {
            old
        }
        Some(_) => {
            return Err(Error::argument(
                format!("the store already has a CA \"{name}\", with another key or key URI"),
                format!(
                    "change a running cluster's CA with `certspan ca rotate {name} --key URI`; for \
                     a new cluster, name an empty directory with --dir"
                ),
            ));
        }
    };
    require_fit(&issuer, &blueprint, &import.record.state, index, now)?;
    import.save(name, &issuer, "a new CA");
    import.caution_if_shared(name, &issuer);
    import.advise_issue();
    Ok(import.finish())
}

/// Drops the key that waited for an answer, once `issuer` has taken it over.
pub(crate) fn forget_request(inventory: &mut Inventory, name: &str, issuer: &Issuer) {
    if issuer.held.is_some() && held_at(inventory, name, REQUESTED) == issuer.held {
        inventory.remove(&path(name, REQUESTED, SIGNER));
    }
    let path = path(name, REQUESTED, "key");
    if holds_key(inventory.get(&path), issuer.certificate.public_key()) {
        inventory.remove(&path);
    }
}

fn holds_key(file: Option<&[u8]>, key: &PublicKey) -> bool {
    (file.and_then(|bytes| read_key(bytes).ok())).is_some_and(|file| file.key.public_key() == key)
}

/// A change to a store, with its receipt.
struct Import<'a> {
    blueprint: &'a Blueprint<'a>,
    inventory: Inventory,
    record: Record,
    report: Report,
}

impl<'a> Import<'a> {
    fn begin(
        command: &str,
        blueprint: &'a Blueprint<'a>,
        inventory: &Inventory,
        now: Timestamp,
    ) -> Result<Self, Error> {
        inventory.require_open()?;
        let mut report = Report::new(command, now);
        report.cluster = Some(blueprint.cluster.name.to_string());
        Ok(Self {
            blueprint,
            inventory: inventory.clone(),
            record: Record::load(blueprint, inventory, now)?,
            report,
        })
    }

    fn ca(&mut self, index: usize, supplied: &SuppliedCa) -> Result<Issuer, Error> {
        let name = &self.blueprint.cluster.profile.cas[index].name;
        let now = self.report.time;
        let state = &self.record.state;
        let issuer = supplied.vet(self.blueprint, index, &self.inventory, state, now)?;
        self.refuse_to_replace(name, &issuer.certificate)?;

        self.set_key_aside(name, &issuer)?;
        let reason = format!("imported {}", issuer.certificate.subject());
        self.save(name, &issuer, &reason);
        if issuer.is_keyless() {
            self.caution(format!(
                "CA \"{name}\" only answers requests. So it gives no CRL, and nothing that it signs \
                 can be revoked; each renewal waits for its answer; and `validate` and `ca rotate` \
                 get no probe certificate from it."
            ));
        }

        let strays = (supplied.certificates.iter()).filter(|c| issuer.chain().all(|own| own != *c));
        let strays = list(strays.map(Certificate::subject));
        if !strays.is_empty() {
            self.caution(format!(
                "Left out, and so not trusted, since it is not above CA \"{name}\": {strays}."
            ));
        }
        let top = issuer.top();
        if !top.is_self_issued() {
            self.caution(format!(
                "The chain of CA \"{name}\" stops short of {}, so that CA's limits were not \
                 checked. Go needs no more, but OpenSSL does: import it again with the whole chain.",
                top.issuer()
            ));
        }
        let validity = self.blueprint.cluster.keys.leaf_validity(None);
        let end = issuer.leaf_end(now, validity);
        if end < now.plus(validity) {
            self.caution(format!(
                "The chain of CA \"{name}\" ends in {}, and so will every certificate that it signs.",
                describe_span(end.since(now))
            ));
        }
        self.caution_if_shared(name, &issuer);
        Ok(issuer)
    }

    fn save(&mut self, name: &str, issuer: &Issuer, reason: &str) {
        let mut files = Inventory::new();
        issuer.save(&mut files, name, CURRENT);
        for (path, file) in files.below("ca") {
            self.write(path, file.clone(), reason);
        }
        forget_request(&mut self.inventory, name, issuer);
        let origin = path(name, CURRENT, "crt");
        let summaries = (issuer.chain()).map(|ca| CertificateSummary::new(&origin, ca));
        self.report.certificates.extend(summaries);
    }

    /// The same CA may come back with its key in another place. No key is ever deleted.
    fn set_key_aside(&mut self, name: &str, issuer: &Issuer) -> Result<(), Error> {
        let key_path = path(name, CURRENT, "key");
        let held = held_at(&self.inventory, name, CURRENT);
        let key = self.inventory.file(&key_path).cloned();
        if issuer.is_keyless() && (key.is_some() || held.is_some_and(|held| held != REQUESTS)) {
            return Err(Error::argument(
                format!("the store can sign as CA \"{name}\"; without that, its CRLs would lapse"),
                "leave out --no-key",
            ));
        }
        match key {
            _ if issuer.held.is_none() => self.inventory.remove(&path(name, CURRENT, SIGNER)),
            Some(key) => {
                let aside = path(name, &issuer.retired_base(), "key");
                self.write(&aside, key, "set aside, since its URI signs now");
                self.inventory.remove(&key_path);
                self.caution(format!(
                    "Delete {aside} once the signer's own copy is backed up. Earlier backups and \
                     commits of the store hold that key too."
                ));
            }
            None => {}
        }
        Ok(())
    }

    fn refuse_to_replace(&self, name: &str, new: &Certificate) -> Result<(), Error> {
        if self.record.state.rotation.contains_key(name) {
            let cause = format!("CA \"{name}\" is being rotated");
            return Err(Error::argument(cause, "finish or undo the rotation first"));
        }
        let [certificate, key] = ["crt", "key"].map(|extension| path(name, CURRENT, extension));
        let certificate = self.inventory.read(&certificate)?;
        let key = self.inventory.read(&key)?;
        let old = certificate.and_then(|file| first_certificate(file.bytes()));
        let is_same = match (old, key.map(File::bytes)) {
            (Some(old), _) => {
                (old.subject(), old.public_key()) == (new.subject(), new.public_key())
            }
            (None, key) => key.is_none() || holds_key(key, new.public_key()),
        };
        if is_same {
            return Ok(());
        }
        Err(Error::argument(
            format!("the store already has a CA \"{name}\", with another key or subject"),
            format!(
                "change a running cluster's CA with `certspan ca rotate {name} --cert FILE --key \
                 FILE`; for a new cluster, name an empty directory with --dir"
            ),
        ))
    }

    /// A profile keeps its CAs apart so that one's certificates are of no use to another's servers.
    fn caution_if_shared(&mut self, name: &str, issuer: &Issuer) {
        let others = self.blueprint.cluster.profile.cas.iter();
        for other in others.map(|ca| &ca.name).filter(|other| *other != name) {
            let file = self.inventory.get(&path(other, CURRENT, "crt"));
            let theirs = read_certificates(file.unwrap_or_default()).certificates;
            let is_in = |ca: &Certificate, chain: &[Certificate]| {
                chain.iter().any(|c| c.public_key() == ca.public_key())
            };
            let is_above_ours = theirs.first().is_some_and(|ca| is_in(ca, &issuer.above));
            if is_above_ours || is_in(&issuer.certificate, &theirs) {
                self.caution(format!(
                    "CAs \"{name}\" and \"{other}\" are the same, or one is above the other, so a \
                     client of one can enter the other's servers. Give each an intermediate of its \
                     own, with `certspan ca csr`."
                ));
            }
        }
    }

    fn advise_issue(&mut self) {
        let names = self.blueprint.cluster.profile.cas.iter().map(|ca| &ca.name);
        let missing =
            list(names.filter(|n| self.inventory.file(&path(n, CURRENT, "crt")).is_none()));
        if missing.is_empty() {
            return self.advise("Issue the certificates:", "certspan issue".into());
        }
        let text = format!(
            "Import {missing} too. Or, if no cluster runs on those yet, let certspan create them:"
        );
        self.advise(&text, "certspan issue --create-ca".into());
    }

    fn write(&mut self, path: &str, file: File, reason: &str) {
        let action = match self.inventory.get(path) {
            None => ActionKind::Create,
            Some(old) if old == file.bytes() => ActionKind::Keep,
            Some(_) => ActionKind::Update,
        };
        let node = (path.strip_prefix("nodes/")).and_then(|rest| rest.split('/').next());
        self.report.actions.push(Action {
            node: node.map(str::to_owned),
            path: path.to_owned(),
            action,
            reason: reason.to_owned(),
            restart: false,
        });
        self.inventory.put(path, file);
    }

    fn caution(&mut self, text: String) {
        (self.report.steps).push(Step::caution(text));
    }

    fn advise(&mut self, text: &str, command: String) {
        (self.report.steps).push(Step::suggest(text, command));
    }

    fn finish(mut self) -> Outcome {
        let now = self.report.time;
        self.report.findings.extend(self.record.finding(now));
        self.report.findings.extend(self.record.exposures());
        self.report.actions.extend(self.record.actions());
        self.report.settle();
        self.record.adopt_lists(&self.inventory, now);
        (self.record).save(self.record.state.clone(), &mut self.inventory);
        Outcome {
            inventory: self.inventory,
            report: self.report,
        }
    }
}
