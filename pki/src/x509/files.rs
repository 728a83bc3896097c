//! What a certificate, key or request file holds.

use std::collections::HashSet;

use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::damage::{Damage, DamageKind, Flaw, PKCS7};
use super::pem::{Block, blocks};
use super::signature::Signed;
use super::{Certificate, ParseError, RevocationList};
use crate::x509::crypto::der::Reader;
use crate::x509::crypto::{KeyError, KeyKind, PrivateKey, PublicKey};

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct CertificateFile {
    pub(crate) certificates: Vec<Certificate>,
    /// The certificate blocks that do not load.
    pub(crate) unparsable: Vec<Damage>,
    /// Where Go would not read what we did.
    pub(crate) damage: Vec<Damage>,
    /// The certificates that Go would miss for that.
    pub(crate) unseen: HashSet<Certificate>,
    /// The line and label of each sound block of another kind.
    pub(crate) other_blocks: Vec<(usize, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct KeyFile {
    pub(crate) key: PrivateKey,
    pub(crate) damage: Vec<Damage>,
}

/// All that a file of unknown purpose holds.
pub(crate) struct AnyFile {
    pub(crate) certificates: CertificateFile,
    pub(crate) key: Result<KeyFile, KeyError>,
    pub(crate) public_keys: Vec<PublicKey>,
    /// Whether the key is saved as `EC PRIVATE KEY`.
    pub(crate) is_sec1: bool,
    pub(crate) revocations: Option<RevocationList>,
}

pub(crate) fn read_all(bytes: &[u8]) -> AnyFile {
    let blocks = blocks(bytes);
    let certificates = certificates_in(&blocks);
    let public_keys = (blocks.iter().filter(|block| block.label == "PUBLIC KEY"))
        .filter_map(|block| Some(PublicKey::from_spki(block.der.as_ref()?)));
    AnyFile {
        key: key_in(&blocks),
        public_keys: public_keys.collect(),
        is_sec1: blocks.iter().any(|block| block.label == "EC PRIVATE KEY"),
        revocations: RevocationList::from_blocks(bytes, &blocks).ok(),
        certificates,
    }
}

/// The keys that kube-apiserver takes from a file like `sa.pub`: also those of certificates, and
/// of a private key unless that is ECDSA in PKCS#8.
pub(crate) fn token_keys<'k>(
    bare: &'k [PublicKey],
    certificates: &'k [Certificate],
    private: Option<&'k PublicKey>,
    is_sec1: bool,
) -> Vec<&'k PublicKey> {
    let private = private.filter(|key| is_sec1 || matches!(key.kind(), KeyKind::Rsa { .. }));
    let certified = certificates.iter().map(Certificate::public_key);
    bare.iter().chain(certified).chain(private).collect()
}

pub(crate) fn read_certificates(bytes: &[u8]) -> CertificateFile {
    certificates_in(&blocks(bytes))
}

fn certificates_in(blocks: &[Block]) -> CertificateFile {
    let (mut file, mut seen) = (CertificateFile::default(), HashSet::new());
    for block in blocks {
        if block.is_pkcs7() {
            file.unparsable.push(Damage::armour(block.line, PKCS7));
            continue;
        }
        let flaw = match block.label.as_str() {
            "CERTIFICATE" | "" => block.has_headers.then_some(HEADERS),
            "TRUSTED CERTIFICATE" | "X509 CERTIFICATE" => Some(LABEL),
            label => {
                let is_seen = block.damage.is_none();
                (file.other_blocks).extend(is_seen.then(|| (block.line, label.to_owned())));
                continue;
            }
        };
        let damage = (block.damage.clone()).or(flaw.map(|flaw| Damage::armour(block.line, flaw)));
        let Some(der) = &block.der else {
            file.unparsable.extend(damage);
            continue;
        };
        // OpenSSL appends its trust settings to a TRUSTED CERTIFICATE.
        let first = Reader::new(der).any().filter(|_| flaw == Some(LABEL));
        match Certificate::from_der(first.map_or(&der[..], |first| first.whole)) {
            Ok(certificate) => {
                if damage.is_none() {
                    seen.insert(certificate.clone());
                }
                file.certificates.push(certificate);
                let last = file.damage.last().map(|last| &last.cause);
                let is_new = |damage: &Damage| last != Some(&damage.cause);
                file.damage.extend(damage.filter(is_new));
            }
            Err(_) if block.label.is_empty() => {}
            Err(error) => file.unparsable.push(Damage {
                line: block.line,
                kind: damage.map_or(DamageKind::Content, |damage| damage.kind),
                cause: error.to_string(),
                repair: "restore the certificate from its source".into(),
            }),
        }
    }
    file.unseen.extend(
        file.certificates
            .iter()
            .filter(|one| !seen.contains(one))
            .cloned(),
    );
    file
}

/// The first key of a file, as in Go.
pub(crate) fn read_key(bytes: &[u8]) -> Result<KeyFile, KeyError> {
    key_in(&blocks(bytes))
}

fn key_in(blocks: &[Block]) -> Result<KeyFile, KeyError> {
    let block = key_block(blocks)?;
    let key = match block.label.as_str() {
        "ENCRYPTED PRIVATE KEY" => Err(KeyError::Encrypted),
        "OPENSSH PRIVATE KEY" => Err(KeyError::Unsupported("it is in OpenSSH's format")),
        _ => match PrivateKey::from_der(contents(block)?) {
            Err(KeyError::Damaged(_)) if block.has_headers => Err(KeyError::Encrypted),
            Err(KeyError::Damaged(_)) if block.label.is_empty() => Err(KeyError::Absent),
            loaded => loaded,
        },
    }?;
    let damage = Vec::from_iter(block.damage.clone());
    Ok(KeyFile { key, damage })
}

/// A PKCS#8 key under a passphrase. A key that has none is read as it is.
pub(crate) fn read_encrypted_key(bytes: &[u8], passphrase: &[u8]) -> Result<PrivateKey, KeyError> {
    let blocks = blocks(bytes);
    match key_in(&blocks) {
        Err(KeyError::Encrypted) => {}
        other => return other.map(|file| file.key),
    }
    let block = key_block(&blocks)?;
    if block.has_headers {
        return Err(KeyError::Unsupported(
            "it has OpenSSL's legacy encryption; convert it with `openssl pkcs8 -topk8`",
        ));
    }
    PrivateKey::from_encrypted_der(contents(block)?, passphrase)
}

/// The key of a certificate request that was signed with it. The rest is never trusted.
pub(crate) fn read_request_key(bytes: &[u8]) -> Result<PublicKey, ParseError> {
    const ABSENT: ParseError = ParseError("it is not a certificate request");
    let blocks = blocks(bytes);
    let der = first_der(&blocks, "CERTIFICATE REQUEST").ok_or(ABSENT)?;
    let (_, request) = X509CertificationRequest::from_der(der).map_err(|_| ABSENT)?;
    let key = PublicKey::from_spki(request.certification_request_info.subject_pki.raw);
    (Signed::parse(der).ok_or(ABSENT)?.verify(&key))
        .map_err(|_| ParseError("the request is not signed by its own key"))?;
    Ok(key)
}

/// Whether two requests ask for the same, however each was signed.
pub(crate) fn is_same_request(one: &[u8], other: &[u8]) -> bool {
    let body = |bytes| {
        let blocks = blocks(bytes);
        let signed = Signed::parse(first_der(&blocks, "CERTIFICATE REQUEST")?)?;
        Some(signed.body.to_vec())
    };
    read_request_key(one).is_ok() && body(one) == body(other)
}

/// A `SubjectPublicKeyInfo`, in PEM or DER.
#[cfg(any(feature = "vault", feature = "command"))]
pub(crate) fn read_public_key(bytes: &[u8]) -> Option<PublicKey> {
    let key = PublicKey::from_spki(first_der(&blocks(bytes), "PUBLIC KEY")?);
    key.go_parse_error().is_none().then_some(key)
}

/// The first block whose label ends in `label`, or the file itself if it is DER.
pub(super) fn first_der<'a>(blocks: &'a [Block], label: &str) -> Option<&'a [u8]> {
    Some(first(blocks, label)?.der.as_ref()?)
}

fn key_block(blocks: &[Block]) -> Result<&Block, KeyError> {
    let is_sealed = |block: &Block| block.label == "AGE ENCRYPTED FILE";
    first(blocks, "PRIVATE KEY").ok_or_else(|| match blocks.iter().any(is_sealed) {
        true => KeyError::Sealed,
        false => KeyError::Absent,
    })
}

fn first<'a>(blocks: &'a [Block], label: &str) -> Option<&'a Block> {
    (blocks.iter()).find(|block| block.label.is_empty() || block.label.ends_with(label))
}

fn contents(block: &Block) -> Result<&[u8], KeyError> {
    let der = block.der.as_ref().map(|der| &der[..]);
    der.ok_or(KeyError::Damaged(
        "its PEM block is cut short or is not base64",
    ))
}

const HEADERS: Flaw = (
    "the block has header lines",
    "remove the lines between BEGIN and the base64 text",
);
const LABEL: Flaw = (
    "the block is not labelled CERTIFICATE",
    "rewrite it with `openssl x509`",
);
