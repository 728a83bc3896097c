//! Putting the user's own CA into a store: from its files, as the answer to a request, or with the
//! whole folder of a running node.

mod adopt;
mod supplied;

pub use adopt::{AdoptOptions, adopt};
pub use supplied::SuppliedCa;
#[cfg(feature = "net")]
pub(crate) use supplied::open_key;

use crate::base::error::Error;
use crate::base::text::list;
use crate::base::timestamp::{Timestamp, describe_span};
use crate::ca::authority::{CURRENT, Issuer, REQUESTED, ca_template, path};
use crate::ca::issue::Outcome;
use crate::ca::record::Record;
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory};
use crate::model::state;
use crate::report::{Action, ActionKind, CertificateSummary, Report, Step};
use crate::x509::crypto::{PrivateKey, PublicKey};
use crate::x509::{Certificate, mint_request, read_certificates, read_key};
use supplied::unusable;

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

/// Makes a key for the profile's CA `name`, and a request in PEM for another CA to sign.
/// [`import_ca`] takes the answer. Until then, each call gives a request for the same key.
pub fn request_ca(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    now: Timestamp,
) -> Result<(Outcome, String), Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let index = cluster.0.profile.ca_index(name)?;
    let name = &cluster.0.profile.cas[index].name;
    let mut import = Import::begin("ca csr", &blueprint, inventory, now)?;

    let key_path = path(name, REQUESTED, "key");
    let key = match inventory
        .read(&key_path)?
        .map(|file| read_key(file.bytes()))
    {
        Some(Ok(file)) => file.key,
        Some(Err(error)) => {
            let help = "restore it, or delete it to start a new request";
            return Err(unusable(&key_path, error.to_string(), help));
        }
        None => {
            let key = PrivateKey::generate(cluster.0.keys.algorithm);
            let key = key.map_err(Error::crypto(&key_path))?;
            import.write(&key_path, File::secret(key.to_pem()), "a new key");
            key
        }
    };
    let mut template = ca_template(&blueprint, &import.record.state, index, "", now)?;
    if let Some(authority) = &mut template.authority {
        authority.path_length = Some(0);
    }
    let request = mint_request(&template, &key).map_err(Error::crypto("the request"))?;

    let verb = match inventory.file(&path(name, CURRENT, "crt")) {
        Some(_) => "rotate",
        None => "import",
    };
    let text =
        "Have the request signed as a CA. Put the answer and the chain above it in one file:";
    import.advise(text, format!("certspan ca {verb} {name} --cert FILE"));
    Ok((import.finish(), request))
}

/// Drops the key that waited for an answer, once `issuer` has taken it over.
pub(crate) fn forget_request(inventory: &mut Inventory, name: &str, issuer: &Issuer) {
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
        let issuer = supplied.vet(
            self.blueprint,
            index,
            &self.inventory,
            &self.record.state,
            now,
        )?;
        self.refuse_to_replace(name, &issuer.certificate)?;

        let mut files = Inventory::new();
        issuer.save(&mut files, name, CURRENT);
        let reason = format!("imported {}", issuer.certificate.subject());
        for (path, file) in files.below("ca") {
            self.write(path, file.clone(), &reason);
        }
        forget_request(&mut self.inventory, name, &issuer);
        let origin = path(name, CURRENT, "crt");
        let summaries = (issuer.chain()).map(|ca| CertificateSummary::new(&origin, ca));
        self.report.certificates.extend(summaries);

        let strays = (supplied.certificates.iter()).filter(|c| issuer.chain().all(|own| own != *c));
        let strays = list(strays.map(Certificate::subject));
        if !strays.is_empty() {
            self.caution(format!(
                "Left out, and so not trusted, since it is not above CA \"{name}\": {strays}."
            ));
        }
        let top = issuer.above.last().unwrap_or(&issuer.certificate);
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

    fn refuse_to_replace(&self, name: &str, new: &Certificate) -> Result<(), Error> {
        if self.record.state.rotation.contains_key(name) {
            let cause = format!("CA \"{name}\" is being rotated");
            return Err(Error::argument(cause, "finish or undo the rotation first"));
        }
        let [certificate, key] = ["crt", "key"].map(|extension| path(name, CURRENT, extension));
        let (certificate, key) = (
            self.inventory.read(&certificate)?,
            self.inventory.read(&key)?,
        );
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
        self.report.actions.extend(self.record.action());
        self.report.settle();
        self.record.adopt_lists(&self.inventory, now);
        self.inventory.put(state::PATH, self.record.state.to_file());
        Outcome {
            inventory: self.inventory,
            report: self.report,
        }
    }
}

fn first_certificate(bytes: &[u8]) -> Option<Certificate> {
    read_certificates(bytes).certificates.into_iter().next()
}
