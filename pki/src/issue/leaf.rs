//! Whether one leaf can stay, and if not, why and with which key.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::plan::Inputs;
use crate::blueprint::{Folder, LeafSpec};
use crate::checks::renewal_time;
use crate::crypto::{PrivateKey, PublicKey};
use crate::error::Error;
use crate::inventory::File;
use crate::name::Host;
use crate::state::{Issued, State, key_digest};
use crate::text::{list, suggest};
use crate::timestamp::describe_span;
use crate::x509::{Certificate, Purpose, read_certificates, read_key, read_request_key};

pub(super) struct LeafPlan {
    /// The certificate that is there, sound or not.
    pub(super) current: Option<Certificate>,
    pub(super) key: LeafKey,
    pub(super) sans: Vec<Host>,
    /// Why it is signed; none if it stays.
    pub(super) reason: Option<String>,
}

#[derive(Clone)]
pub(super) enum LeafKey {
    /// As it is saved.
    Kept(PrivateKey, File),
    /// The node has the private half.
    Elsewhere(PublicKey),
    New,
}

impl LeafKey {
    pub(super) fn public(&self) -> Option<&PublicKey> {
        match self {
            Self::Kept(key, _) => Some(key.public_key()),
            Self::Elsewhere(key) => Some(key),
            Self::New => None,
        }
    }
}

/// The state's certificates by key. A key is its first holder's.
pub(super) struct KeyOwners<'s>(HashMap<&'s str, &'s Issued>);

impl<'s> KeyOwners<'s> {
    pub(super) fn of(state: &'s State) -> Self {
        Self(
            (state.issued.iter().rev())
                .map(|issued| (issued.key.as_str(), issued))
                .collect(),
        )
    }
}

pub(super) fn plan(
    inputs: &Inputs,
    owners: &KeyOwners,
    folder: &Folder,
    spec: &LeafSpec,
) -> Result<LeafPlan, Error> {
    let file = (inputs.inventory.read(spec.path())?)
        .map(|file| read_certificates(spec.packaging.certificates_in(file).bytes()));
    let current = file
        .as_ref()
        .and_then(|file| file.certificates.first())
        .cloned();
    let key_file = (inputs.inventory.read(spec.packaging.key_path())?)
        .and_then(|file| spec.packaging.key_in(file));
    let (key, key_flaw) = choose_key(inputs, owners, (folder, spec), key_file, current.as_ref())?;

    let adopted = inputs
        .state
        .adopted_sans
        .get(spec.path())
        .into_iter()
        .flatten();
    let adopted = adopted.filter_map(|san| Host::from_san(san));
    let sans = crate::groups::distinct(spec.sans.iter().map(|san| san.host.clone()).chain(adopted));
    let reason = match (&file, &current) {
        (None, _) if inputs.inventory.below(&folder.path).next().is_none() => Some("new".into()),
        (None, _) => Some("the file is missing".into()),
        (Some(file), Some(leaf)) if file.damage.is_empty() && file.unparsable.is_empty() => {
            key_flaw
                .or_else(|| flaw(inputs, spec, &file.certificates, &key, &sans))
                .or_else(|| occasion(inputs, spec, leaf))
        }
        (Some(_), _) => Some("the file is damaged".into()),
    };
    let was_expected = folder.node.is_some() && inputs.options.requests.iter().next().is_some();
    let reason = reason.map(|reason| match key {
        LeafKey::New if was_expected => {
            format!("{reason}; no request came, so its key is made here")
        }
        _ => reason,
    });
    Ok(LeafPlan {
        current,
        key,
        sans,
        reason,
    })
}

/// A request that nothing would read is a mistake, and its node would get keys made here.
pub(super) fn refuse_stray_requests(inputs: &Inputs) -> Result<(), Error> {
    let given = inputs.options.requests.iter().map(|(path, _)| path);
    let mut given = given.filter(|path| path.ends_with(".csr")).peekable();
    if given.peek().is_none() {
        return Ok(());
    }
    let nodes = inputs.blueprint.folders.iter().filter(|f| f.node.is_some());
    let wanted: BTreeSet<_> = nodes
        .flat_map(|folder| folder.leaves.iter().map(|spec| folder.request_path(spec)))
        .collect();
    given
        .find(|path| !wanted.contains(*path))
        .map_or(Ok(()), |path| {
            Err(Error::Unusable {
                path: path.to_owned(),
                cause: "it is not NODE/NAME.csr for any certificate of this cluster".into(),
                help: suggest(path, wanted.iter().map(String::as_str)),
            })
        })
}

/// The key to certify, and why the one that is there will not do.
fn choose_key(
    inputs: &Inputs,
    owners: &KeyOwners,
    (folder, spec): (&Folder, &LeafSpec),
    file: Option<File>,
    current: Option<&Certificate>,
) -> Result<(LeafKey, Option<String>), Error> {
    let objection = |key: &PublicKey| {
        let digest = key_digest(key);
        let owner = owners.0.get(digest.as_str());
        if inputs.state.revoked_keys.contains(&digest) {
            Some("its key is revoked".to_owned())
        } else if inputs
            .cas
            .iter()
            .any(|ca| ca.issuer.certificate.public_key() == key)
        {
            Some("its key is a CA's".to_owned())
        } else {
            let other = owner
                .filter(|owner| owner.holder != folder.path || owner.certificate != spec.name)?;
            Some(format!(
                "its key is that of {} in {}",
                other.certificate, other.holder
            ))
        }
    };
    let cluster = inputs.blueprint.cluster;
    let is_usable = |key: &PublicKey| key.algorithm().is_some_and(|a| cluster.profile.takes(a));
    let request_path = folder.request_path(spec);
    let refuse = |cause: String| Error::Unusable {
        path: request_path.clone(),
        cause,
        help: format!(
            "run `certspan csr --rekey --node {}` on the node, then `certspan issue --csr DIR`",
            folder.name
        ),
    };
    if let Some(request) = inputs
        .options
        .requests
        .read(&request_path)?
        .filter(|_| folder.node.is_some())
    {
        let key = read_request_key(request.bytes()).map_err(|error| refuse(error.to_string()))?;
        if !is_usable(&key) {
            return Err(refuse(format!("this profile takes no {key} key")));
        }
        objection(&key).map_or(Ok(()), |why| Err(refuse(why)))?;
        let is_new = current.is_none_or(|leaf| *leaf.public_key() != key);
        // The store may be the very folder that the key was made in.
        let here = file.and_then(|file| Some((read_key(file.bytes()).ok()?.key, file)));
        let key = match here.filter(|(here, _)| *here.public_key() == key) {
            Some((key, file)) => LeafKey::Kept(key, file),
            None => LeafKey::Elsewhere(key),
        };
        return Ok((key, is_new.then(|| "the node sent a new key".into())));
    }
    let stays_on_node = |key: &&PublicKey| {
        owners
            .0
            .get(key_digest(key).as_str())
            .is_some_and(|i| i.key_elsewhere)
    };
    if let (None, Some(key)) = (
        &file,
        current.map(Certificate::public_key).filter(stays_on_node),
    ) {
        let why = objection(key).or(inputs
            .options
            .rekey
            .then(|| "a new key was asked for".into()));
        why.map_or(Ok(()), |why| {
            Err(refuse(format!("a request is needed, since {why}")))
        })?;
        return Ok((LeafKey::Elsewhere(key.clone()), None));
    }

    let wanted = cluster.keys.algorithm;
    // A default is for new keys, and no reason to replace one that came with an adopted folder.
    let suits = |key: &PublicKey| match cluster.keys.is_algorithm_given {
        true => key.algorithm() == Some(wanted),
        false => is_usable(key),
    };
    let why = match file.as_ref().map(|file| (read_key(file.bytes()), file)) {
        None => "its key is missing".to_owned(),
        Some((Err(error), _)) => format!("its key is unusable: {error}"),
        Some((Ok(found), file)) => match objection(found.key.public_key()) {
            Some(objection) => objection,
            None if inputs.options.rekey => "a new key was asked for".to_owned(),
            None if !suits(found.key.public_key()) => {
                format!(
                    "the algorithm changes from {} to {wanted}",
                    found.key.public_key()
                )
            }
            None if found.damage.is_empty() => {
                return Ok((LeafKey::Kept(found.key, file.clone()), None));
            }
            None => {
                let clean = File::secret(found.key.to_pem());
                return Ok((
                    LeafKey::Kept(found.key, clean),
                    Some("its key file is damaged".into()),
                ));
            }
        },
    };
    Ok((LeafKey::New, Some(why)))
}

/// How `chain` differs from what would be issued now.
fn flaw(
    inputs: &Inputs,
    spec: &LeafSpec,
    chain: &[Certificate],
    key: &LeafKey,
    sans: &[Host],
) -> Option<String> {
    let (leaf, rest) = chain.split_first()?;
    let ca = &inputs.cas[spec.ca];
    if !leaf.is_signed_by(&ca.issuer.certificate) {
        return Some(format!("the current CA \"{}\" did not sign it", ca.name));
    }
    if key.public() != Some(leaf.public_key()) {
        return Some("it does not match its key".into());
    }
    let addresses = leaf
        .ip_addresses()
        .iter()
        .map(|address| address.to_canonical().to_string());
    let held: Vec<String> = leaf.dns_names().iter().cloned().chain(addresses).collect();
    let wanted: Vec<String> = sans.iter().map(Host::to_string).collect();
    let without = |all: &[String], some: &[String]| {
        let some: HashSet<_> = some.iter().collect();
        list(all.iter().filter(|san| !some.contains(san)))
    };
    match (without(&wanted, &held), without(&held, &wanted)) {
        (adds, drops) if adds.is_empty() && drops.is_empty() => {}
        (adds, drops) if drops.is_empty() => return Some(format!("add {adds}")),
        (adds, drops) if adds.is_empty() => return Some(format!("drop {drops}")),
        (adds, drops) => return Some(format!("add {adds}; drop {drops}")),
    }
    let (subject, wanted) = (leaf.subject(), &spec.subject);
    if (subject.common_name(), subject.organizations())
        != (wanted.common_name(), wanted.organizations())
    {
        return Some(format!("the subject changes from {subject} to {wanted}"));
    }
    if [Purpose::Server, Purpose::Client]
        .iter()
        .any(|p| leaf.allows(*p) != spec.purposes.contains(p))
    {
        return Some(format!("its usages change to {}", list(spec.purposes)));
    }
    let is_sound = leaf.go_parse_error().is_none()
        && !leaf.is_ca()
        && leaf.ip_addresses().len() == sans.iter().filter_map(Host::ip).count()
        && leaf.not_after() <= ca.issuer.certificate.not_after()
        && rest.iter().eq(ca.issuer.intermediates())
        && (crate::verify::verify(chain, &ca.trusted, None, leaf.not_after()).faults).is_empty();
    (!is_sound).then(|| "it is not as this CA would issue it".into())
}

/// Why a sound leaf is signed again.
fn occasion(inputs: &Inputs, spec: &LeafSpec, leaf: &Certificate) -> Option<String> {
    let now = inputs.options.now;
    if now < leaf.not_before() {
        return Some(format!("it is not valid until {}", leaf.not_before()));
    }
    let would_gain = inputs.cas[spec.ca].issuer.leaf_end(now, spec.validity) > leaf.not_after();
    if would_gain
        && now
            >= renewal_time(
                leaf.not_before(),
                leaf.not_after(),
                inputs.blueprint.cluster.keys.renew_before,
            )
    {
        return Some(match now > leaf.not_after() {
            true => format!(
                "it expired {} ago",
                describe_span(now.since(leaf.not_after()))
            ),
            false => format!(
                "it expires in {}",
                describe_span(leaf.not_after().since(now))
            ),
        });
    }
    inputs.options.renew.then(|| "renewal was asked for".into())
}
