//! The store's CAs, loaded and fit to sign.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use crate::base::error::{CaProblem, Error};
use crate::base::name::Host;
use crate::base::text::{decode, hex, printable};
use crate::base::timestamp::Timestamp;
use crate::ca::held::{HeldKey, NoKey};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Description;
pub(crate) use crate::model::inventory::RETIRED;
use crate::model::inventory::{File, Inventory};
use crate::model::state::{SIGNER, State};
use crate::x509::BACKDATE;
use crate::x509::crypto::{KeyAlgorithm, Opened, PrivateKey, PublicKey, Signer};
use crate::x509::{
    self, Certificate, DistinguishedName, Template, mint, read_certificates, read_key,
};

/// The base name of the files of the CA that signs.
pub(crate) const CURRENT: &str = "ca";
/// Those of its two neighbours in a rotation.
pub(crate) const NEXT: &str = "next";
pub(crate) const PREVIOUS: &str = "previous";
/// A key whose request is with another CA.
pub(crate) const REQUESTED: &str = "requested";

/// What a `.signer` file holds in place of a URI, for a CA that only answers requests.
pub(crate) const REQUESTS: &str = "requests";

/// A CA certificate with the means to sign.
#[derive(Clone)]
pub(crate) struct Issuer {
    pub(crate) certificate: Certificate,
    /// The certificates above it, if it is an intermediate.
    pub(crate) above: Vec<Certificate>,
    pub(crate) signer: Arc<dyn Signer>,
    /// Absent when someone else's [`Signer`] holds it.
    pub(crate) key: Option<PrivateKey>,
    /// What its `.signer` file says: the key's URI, or [`REQUESTS`].
    pub(crate) held: Option<String>,
}

pub(crate) fn path(name: &str, base: &str, extension: &str) -> String {
    format!("ca/{name}/{base}.{extension}")
}

/// What the `.signer` file of this base name says.
pub(crate) fn held_at(inventory: &Inventory, name: &str, base: &str) -> Option<String> {
    let text = decode(inventory.get(&path(name, base, SIGNER))?);
    Some(text.trim().to_owned())
}

/// `held` for a report. Someone may have edited a PIN into it, which no signer would take.
pub(crate) fn shown(held: &str) -> String {
    printable(held.split("pin-value").next().unwrap_or_default()).into_owned()
}

pub(crate) fn is_keyless(inventory: &Inventory, name: &str, base: &str) -> bool {
    inventory.file(&path(name, base, "key")).is_none()
        && held_at(inventory, name, base).is_some_and(|held| held == REQUESTS)
}

/// Whether a request for the certificate of this CA, or of its successor, awaits its answer.
pub(crate) fn is_requested(inventory: &Inventory, name: &str) -> bool {
    (["key", SIGNER].iter()).any(|kind| inventory.file(&path(name, REQUESTED, kind)).is_some())
}

/// The base name of the CA that signs this one's CRL: itself or, if it only answers requests, the
/// other trusted one of a rotation, so that no revocation lapses while that is trusted.
pub(crate) fn list_signer(
    inventory: &Inventory,
    name: &str,
    state: &State,
) -> Option<&'static str> {
    let trusted: &[_] = match state.rotation.get(name) {
        Some(1) => &[CURRENT, NEXT],
        Some(2) => &[CURRENT, PREVIOUS],
        _ => &[CURRENT],
    };
    (trusted.iter().copied()).find(|base| !is_keyless(inventory, name, base))
}

pub(crate) fn first_certificate(bytes: &[u8]) -> Option<Certificate> {
    read_certificates(bytes).certificates.into_iter().next()
}

/// The certificates that signed none of the others.
pub(crate) fn lowest(certificates: &[Certificate]) -> impl Iterator<Item = &Certificate> {
    certificates.iter().filter(|ca| {
        let mut others = (certificates.iter()).filter(|c| c.public_key() != ca.public_key());
        !others.any(|other| other.is_signed_by(ca))
    })
}

impl Issuer {
    /// None if neither file is there.
    pub(crate) fn load(
        inventory: &Inventory,
        name: &str,
        base: &str,
        signer: Option<&Arc<dyn Signer>>,
    ) -> Result<Option<Self>, Error> {
        let refuse = |problem| Error::Ca {
            name: name.to_owned(),
            problem,
        };
        let unreadable = |path, why: &str| refuse(CaProblem::Unreadable(format!("{path}: {why}")));
        let (certificate_path, key_path) = (path(name, base, "crt"), path(name, base, "key"));
        inventory.read(&path(name, base, SIGNER))?;
        let (key, held) = (inventory.read(&key_path)?, held_at(inventory, name, base));
        let certificate = match inventory.read(&certificate_path)? {
            Some(certificate) => certificate,
            None if key.is_some() || held.is_some() => {
                return Err(refuse(CaProblem::CertificateMissing));
            }
            None if base == CURRENT && is_requested(inventory, name) => {
                return Err(refuse(CaProblem::Requested));
            }
            None => return Ok(None),
        };
        let chain = read_certificates(certificate.bytes()).certificates;
        let Some(own) = lowest(&chain).next().or(chain.first()) else {
            return Err(unreadable(&certificate_path, "it holds no certificate"));
        };
        let public = own.public_key().clone();
        let issuer = match (key, signer, held) {
            (Some(file), ..) if file.is_sealed() => {
                Self::new(chain, Arc::new(NoKey(public, "its key is encrypted")), None)
            }
            (Some(file), ..) => {
                let file =
                    read_key(file.bytes()).map_err(|e| unreadable(&key_path, &e.to_string()))?;
                Self::with_key(chain, file.key)
            }
            (None, Some(signer), _) => Self::new(chain, Arc::clone(signer), None),
            (None, None, Some(held)) => Self::held(inventory, chain, &public, held),
            (None, None, None) => Err(CaProblem::KeyMissing),
        };
        issuer.map(Some).map_err(refuse)
    }

    /// The CA with the key `public`, of which a `.signer` file says `held`.
    pub(crate) fn held(
        inventory: &Inventory,
        certificates: Vec<Certificate>,
        public: &PublicKey,
        held: String,
    ) -> Result<Self, CaProblem> {
        let signer: Arc<dyn Signer> = match held.as_str() {
            REQUESTS => Arc::new(NoKey(public.clone(), "this CA only answers requests")),
            uri => Arc::new(HeldKey::new(inventory, uri, public)),
        };
        Self::opened(certificates, Opened { uri: held, signer })
    }

    pub(crate) fn with_key(
        certificates: Vec<Certificate>,
        key: PrivateKey,
    ) -> Result<Self, CaProblem> {
        Self::new(certificates, Arc::new(key.clone()), Some(key))
    }

    pub(crate) fn opened(certificates: Vec<Certificate>, key: Opened) -> Result<Self, CaProblem> {
        Ok(Self {
            held: Some(key.uri),
            ..Self::new(certificates, key.signer, None)?
        })
    }

    /// Whether it only answers requests.
    pub(crate) fn is_keyless(&self) -> bool {
        self.held.as_deref() == Some(REQUESTS)
    }

    /// Picks the signer's certificate out of `certificates`, and keeps the ones above it.
    pub(crate) fn new(
        certificates: Vec<Certificate>,
        signer: Arc<dyn Signer>,
        key: Option<PrivateKey>,
    ) -> Result<Self, CaProblem> {
        let public = PublicKey::from_spki(signer.public_key_der());
        let fitting = certificates.iter().filter(|c| *c.public_key() == public);
        let certificate = fitting
            .max_by_key(|c| c.not_after())
            .ok_or(CaProblem::KeyMismatch)?
            .clone();
        let mut above: Vec<Certificate> = Vec::new();
        while let Some(parent) = certificates.iter().find(|parent| {
            let child = above.last().unwrap_or(&certificate);
            parent.public_key() != child.public_key()
                && !above.contains(parent)
                && child.is_signed_by(parent)
        }) {
            above.push(parent.clone());
        }
        Ok(Self {
            certificate,
            above,
            signer,
            key,
            held: None,
        })
    }

    /// A new root for the profile's CA number `index`. `suffix` sets a successor's name apart.
    pub(crate) fn create(
        blueprint: &Blueprint,
        state: &State,
        index: usize,
        algorithm: KeyAlgorithm,
        suffix: &str,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let what = format!("CA {:?}", blueprint.cluster.profile.cas[index].name);
        let key = PrivateKey::generate(algorithm).map_err(Error::crypto(&what))?;
        let template = ca_template(blueprint, state, index, suffix, now)?;
        Ok(Self {
            certificate: mint(&template, key.public_key(), None, &key)
                .map_err(Error::crypto(&what))?,
            above: Vec::new(),
            signer: Arc::new(key.clone()),
            key: Some(key),
            held: None,
        })
    }

    /// Like [`Self::create`], on a key that is held elsewhere.
    pub(crate) fn create_on(
        key: Opened,
        blueprint: &Blueprint,
        state: &State,
        (index, suffix): (usize, &str),
        now: Timestamp,
    ) -> Result<Self, Error> {
        let what = format!("CA {:?}", blueprint.cluster.profile.cas[index].name);
        let template = ca_template(blueprint, state, index, suffix, now)?;
        let public = PublicKey::from_spki(key.signer.public_key_der());
        Ok(Self {
            certificate: mint(&template, &public, None, &*key.signer)
                .map_err(Error::crypto(&what))?,
            above: Vec::new(),
            signer: key.signer,
            key: None,
            held: Some(key.uri),
        })
    }

    pub(crate) fn save(&self, inventory: &mut Inventory, name: &str, base: &str) {
        inventory.put(path(name, base, "crt"), File::public(to_pem(self.chain())));
        if let Some(key) = &self.key {
            inventory.put(path(name, base, "key"), File::secret(key.to_pem()));
        }
        if let Some(held) = &self.held {
            inventory.put(path(name, base, SIGNER), File::public(format!("{held}\n")));
        }
    }

    pub(crate) fn chain(&self) -> impl Iterator<Item = &Certificate> {
        [&self.certificate].into_iter().chain(&self.above)
    }

    /// The highest certificate of its chain, which need not be a root.
    pub(crate) fn top(&self) -> &Certificate {
        self.above.last().unwrap_or(&self.certificate)
    }

    /// The base name of its files once they are set aside.
    pub(crate) fn retired_base(&self) -> String {
        format!("{RETIRED}-{}", hex(&self.certificate.sha256()[..8]))
    }

    /// What its leaves present after themselves, for clients that trust only the root.
    pub(crate) fn intermediates(&self) -> impl Iterator<Item = &Certificate> {
        self.chain()
            .filter(|certificate| !certificate.is_signed_by(certificate))
    }

    /// When a leaf of this lifetime would end if it were signed now.
    pub(crate) fn leaf_end(&self, now: Timestamp, validity: Duration) -> Timestamp {
        self.chain()
            .map(Certificate::not_after)
            .fold(now.plus(validity), Ord::min)
    }

    pub(crate) fn check_fit(&self, now: Timestamp) -> Result<(), CaProblem> {
        for certificate in self.chain() {
            if now > certificate.not_after() {
                return Err(CaProblem::Expired(certificate.not_after()));
            }
            if now < certificate.not_before() {
                return Err(CaProblem::NotYetValid(certificate.not_before()));
            }
        }
        match self.certificate.go_parse_error() {
            Some(error) => Err(CaProblem::Unfit(error.to_owned())),
            // Only a root may be of version 1, which has no extensions.
            None if !self.certificate.is_ca()
                && (self.certificate.version() == 3 || !self.certificate.is_self_issued()) =>
            {
                Err(CaProblem::Unfit(
                    "it is not a CA: its basic constraints do not say CA:TRUE".into(),
                ))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(Certificate::to_pem).collect()
}

pub(crate) fn ca_template(
    blueprint: &Blueprint,
    state: &State,
    index: usize,
    suffix: &str,
    now: Timestamp,
) -> Result<Template, Error> {
    let cluster = blueprint.cluster;
    let rule = &cluster.profile.cas[index];
    let name = common_name(cluster, index, now)?;
    let mut authority = x509::Authority {
        path_length: None,
        permitted_names: Vec::new(),
        permitted_networks: Vec::new(),
    };
    if cluster.keys.name_constraints {
        (authority.permitted_names, authority.permitted_networks) =
            permitted(blueprint, state, index);
    }
    Ok(Template {
        subject: DistinguishedName::new(&format!("{name}{suffix}"), &[]),
        sans: rule.sans.clone(),
        purposes: Vec::new(),
        authority: Some(authority),
        not_before: now.minus(BACKDATE),
        not_after: now.plus(cluster.keys.ca_validity(rule.validity)),
    })
}

/// What the profile calls its CA number `index`, if that is made at `now`.
pub(crate) fn common_name(
    cluster: &Description,
    index: usize,
    now: Timestamp,
) -> Result<String, Error> {
    let context = minijinja::context! { unix_time => now.unix(), ..cluster.context() };
    (cluster.profile.templates).render(&cluster.profile.cas[index].common_name, &context)
}

/// The cluster's domain and networks, and whatever else this CA signs outside them.
fn permitted(blueprint: &Blueprint, state: &State, ca: usize) -> (Vec<String>, Vec<IpNet>) {
    let cluster = blueprint.cluster;
    let mut names: Vec<String> = (cluster.domain.iter().chain(&cluster.keys.permitted_names))
        .map(ToString::to_string)
        .collect();
    let mut networks: Vec<IpNet> = cluster
        .networks
        .iter()
        .map(|network| network.cidr)
        .chain(cluster.keys.permitted_networks.iter().copied())
        .collect();
    let leaves = blueprint.folders.iter().flat_map(|folder| &folder.leaves);
    for host in leaves
        .filter(|leaf| leaf.ca == ca)
        .flat_map(|leaf| leaf.sans_with(state))
    {
        match &host {
            Host::Ip(address) if networks.iter().any(|network| network.contains(address)) => {}
            Host::Ip(address) => networks.push((*address).into()),
            Host::Name(name)
                if names
                    .iter()
                    .any(|n| format!(".{name}").ends_with(&format!(".{n}"))) => {}
            Host::Name(name) => names.push(name.as_str().trim_start_matches("*.").into()),
        }
    }
    if names.is_empty() {
        // With no entry, every name would be permitted.
        names.push("invalid".into());
    }
    (names, networks)
}
