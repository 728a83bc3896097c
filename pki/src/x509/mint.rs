//! Makes certificates, revocation lists and requests.
//!
//! rcgen lays out what is to be signed, but it rewrites names (dropping a second `O` or `DC`) and
//! knows few kinds of key. So it gets placeholders, and the exact bytes are spliced in afterwards.

use ipnet::IpNet;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CidrSubnet,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose,
    NameConstraints, RevokedCertParams, SanType, SerialNumber,
};

use super::signature::{self, Signed};
use super::{Certificate, DistinguishedName, ParseError, Purpose};
use crate::base::name::Host;
use crate::base::timestamp::Timestamp;
use crate::x509::crypto::der::{self, Reader, SEQUENCE, wrap};
use crate::x509::crypto::{KeyError, KeyKind, PublicKey, SignError, Signer, random_bytes};

#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub(crate) subject: DistinguishedName,
    pub(crate) sans: Vec<Host>,
    pub(crate) purposes: Vec<Purpose>,
    /// `None` for a leaf.
    pub(crate) authority: Option<Authority>,
    pub(crate) not_before: Timestamp,
    pub(crate) not_after: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Authority {
    pub(crate) path_length: Option<u8>,
    pub(crate) permitted_names: Vec<String>,
    pub(crate) permitted_networks: Vec<IpNet>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum MintError {
    #[error("the signing key is not the CA certificate's key")]
    WrongKey,
    #[error("a key of kind {0} cannot sign")]
    UnsupportedKey(PublicKey),
    #[error("the signer failed: {0}")]
    Signer(#[from] SignError),
    #[error("the signer returned a signature that does not verify")]
    BadSignature,
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("it cannot be encoded: {0}")]
    Encoding(#[from] rcgen::Error),
    #[error("the result cannot be read back: {0}")]
    Unreadable(#[from] ParseError),
}

/// A certificate for `subject_key`, self-signed if there is no `issuer`.
pub(crate) fn mint(
    template: &Template,
    subject_key: &PublicKey,
    issuer: Option<&Certificate>,
    signer: &dyn Signer,
) -> Result<Certificate, MintError> {
    let draft = Draft::new(template, subject_key, issuer, signer)?;
    draft.signed(&signer.sign(&draft.body)?)
}

/// A certificate that lacks only its signature, so that many can be signed in one call.
pub(crate) struct Draft {
    pub(crate) body: Vec<u8>,
    algorithm: Vec<u8>,
    issuer_key: PublicKey,
}

impl Draft {
    pub(crate) fn new(
        template: &Template,
        subject_key: &PublicKey,
        issuer: Option<&Certificate>,
        signer: &dyn Signer,
    ) -> Result<Self, MintError> {
        let issuer_key = issuer.map_or(subject_key, Certificate::public_key);
        let issuer_name = issuer.map_or(&template.subject, Certificate::subject);
        let issuer_key_id = issuer.and_then(Certificate::subject_key_id);

        let mut serial = random_bytes::<16>()?;
        serial[0] = serial[0] & 0x3f | 0x40;
        let mut params = parameters(template, subject_key)?;
        params.serial_number = Some(SerialNumber::from_slice(&serial));
        params.use_authority_key_identifier_extension = issuer_key_id.is_some();
        params.name_constraints = template.authority.as_ref().map(name_constraints);
        let draft = params.signed_by(&Placeholder, &placeholder_issuer(issuer_key_id))?;

        let algorithm = algorithm_of(issuer_key, signer)?;
        let exact = [
            (2, &algorithm[..]),
            (3, issuer_name.der()),
            (5, template.subject.der()),
            (6, subject_key.spki_der()),
        ];
        Ok(Self {
            body: splice(draft.der(), &exact)?,
            algorithm,
            issuer_key: issuer_key.clone(),
        })
    }

    /// The certificate, if `signature` verifies.
    pub(crate) fn signed(&self, signature: &[u8]) -> Result<Certificate, MintError> {
        let certificate = Certificate::from_der(envelope(&self.body, &self.algorithm, signature))?;
        (certificate.check_signature(&self.issuer_key)).map_err(|_| MintError::BadSignature)?;
        Ok(certificate)
    }
}

/// A revocation list in DER, of serials and the times they were revoked.
pub(crate) fn mint_crl(
    issuer: &Certificate,
    signer: &dyn Signer,
    revoked: &[(Vec<u8>, Timestamp)],
    this_update: Timestamp,
    next_update: Timestamp,
    number: u64,
) -> Result<Vec<u8>, MintError> {
    let entry = |(serial, time): &(Vec<u8>, Timestamp)| RevokedCertParams {
        serial_number: SerialNumber::from_slice(serial),
        revocation_time: time.datetime(),
        reason_code: None,
        invalidity_date: None,
    };
    // A list must name its signer's key, even if the CA's certificate does not.
    let key_id = (issuer.subject_key_id()).map_or_else(|| key_id(issuer.public_key()), Vec::from);
    let params = CertificateRevocationListParams {
        this_update: this_update.datetime(),
        next_update: next_update.datetime(),
        crl_number: number.into(),
        issuing_distribution_point: None,
        revoked_certs: revoked.iter().map(entry).collect(),
        key_identifier_method: KeyIdMethod::PreSpecified(key_id),
    };
    let draft = params.signed_by(&placeholder_issuer(None))?;
    let algorithm = algorithm_of(issuer.public_key(), signer)?;
    let exact = [(1, &algorithm[..]), (2, issuer.subject().der())];
    checked(
        seal(draft.der(), &exact, &algorithm, signer)?,
        issuer.public_key(),
    )
}

/// A request in PEM for the signer's key. Dates and name constraints are the issuer's to set.
pub(crate) fn mint_request(template: &Template, signer: &dyn Signer) -> Result<String, MintError> {
    let key = PublicKey::from_spki(signer.public_key_der());
    let draft = parameters(template, &key)?.serialize_request(&Placeholder)?;
    let exact = [(1, template.subject.der()), (2, key.spki_der())];
    let request = seal(draft.der(), &exact, &algorithm_of(&key, signer)?, signer)?;
    Ok(der::armour("CERTIFICATE REQUEST", &checked(request, &key)?))
}

fn parameters(template: &Template, key: &PublicKey) -> Result<CertificateParams, MintError> {
    use KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign, KeyEncipherment};
    let mut params = CertificateParams::default();
    params.not_before = template.not_before.datetime();
    params.not_after = template.not_after.datetime();
    params.key_identifier_method = KeyIdMethod::PreSpecified(key_id(key));
    if template.subject.der() == [SEQUENCE, 0] {
        // This makes rcgen mark the SANs critical, as they must be without a subject.
        params.distinguished_name = rcgen::DistinguishedName::new();
    }
    for san in &template.sans {
        params.subject_alt_names.push(match san {
            Host::Ip(address) => SanType::IpAddress(*address),
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
        });
    }
    params.extended_key_usages = (template.purposes.iter())
        .map(|purpose| match purpose {
            Purpose::Server => ExtendedKeyUsagePurpose::ServerAuth,
            Purpose::Client => ExtendedKeyUsagePurpose::ClientAuth,
        })
        .collect();
    (params.is_ca, params.key_usages) = match (&template.authority, key.kind()) {
        (Some(authority), _) => {
            let length = (authority.path_length).map_or(
                BasicConstraints::Unconstrained,
                BasicConstraints::Constrained,
            );
            (
                IsCa::Ca(length),
                vec![DigitalSignature, KeyCertSign, CrlSign],
            )
        }
        (None, KeyKind::Rsa { .. }) => {
            (IsCa::ExplicitNoCa, vec![DigitalSignature, KeyEncipherment])
        }
        (None, _) => (IsCa::ExplicitNoCa, vec![DigitalSignature]),
    };
    Ok(params)
}

fn name_constraints(authority: &Authority) -> NameConstraints {
    let names = (authority.permitted_names.iter().cloned()).map(GeneralSubtree::DnsName);
    let networks = authority.permitted_networks.iter().map(|network| {
        GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
            network.network(),
            network.prefix_len(),
        ))
    });
    NameConstraints {
        permitted_subtrees: names.chain(networks).collect(),
        excluded_subtrees: Vec::new(),
    }
}

fn key_id(key: &PublicKey) -> Vec<u8> {
    key.sha256()[..20].to_vec()
}

fn algorithm_of(key: &PublicKey, signer: &dyn Signer) -> Result<Vec<u8>, MintError> {
    if signer.public_key_der() != key.spki_der() {
        return Err(MintError::WrongKey);
    }
    (key.signing_scheme().and_then(signature::identifier))
        .ok_or_else(|| MintError::UnsupportedKey(key.clone()))
}

fn seal(
    draft: &[u8],
    exact: &[(usize, &[u8])],
    algorithm: &[u8],
    signer: &dyn Signer,
) -> Result<Vec<u8>, MintError> {
    let body = splice(draft, exact)?;
    Ok(envelope(&body, algorithm, &signer.sign(&body)?))
}

/// A draft's body, with the numbered fields replaced.
fn splice(draft: &[u8], exact: &[(usize, &[u8])]) -> Result<Vec<u8>, MintError> {
    let fields = Reader::new(draft)
        .sequence()
        .and_then(|mut outer| outer.sequence());
    let mut fields = (fields.and_then(|fields| fields.all(|fields| Some(fields.any()?.whole))))
        .ok_or(ParseError("x509: malformed tbs certificate"))?;
    for (index, bytes) in exact {
        fields[*index] = bytes;
    }
    Ok(wrap(SEQUENCE, &fields))
}

fn envelope(body: &[u8], algorithm: &[u8], signature: &[u8]) -> Vec<u8> {
    let signature = wrap(der::BIT_STRING, &[&[0], signature]);
    wrap(SEQUENCE, &[body, algorithm, &signature])
}

fn checked(der: Vec<u8>, key: &PublicKey) -> Result<Vec<u8>, MintError> {
    let verifies = Signed::parse(&der).is_some_and(|signed| signed.verify(key).is_ok());
    verifies.then_some(der).ok_or(MintError::BadSignature)
}

fn placeholder_issuer(key_id: Option<&[u8]>) -> Issuer<'static, Placeholder> {
    let mut params = CertificateParams::default();
    params.key_identifier_method = KeyIdMethod::PreSpecified(key_id.unwrap_or_default().to_vec());
    Issuer::new(params, Placeholder)
}

struct Placeholder;

impl rcgen::PublicKeyData for Placeholder {
    fn der_bytes(&self) -> &[u8] {
        &[]
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl rcgen::SigningKey for Placeholder {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}

/// How far before its making a certificate starts, to allow for slow clocks.
pub(crate) const BACKDATE: std::time::Duration = std::time::Duration::from_secs(300);
