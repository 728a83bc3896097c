//! Certificates, revocation lists and requests: read however bad they are, and minted.

mod certificate;
pub(crate) mod crypto;
mod damage;
mod distinguished_name;
mod extensions;
mod files;
mod markers;
mod mint;
mod name_constraints;
mod parse;
mod pem;
mod policies;
mod revocation;
mod signature;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
mod validity;
pub(crate) mod verify;
mod wire;

pub(crate) use certificate::{Certificate, Purpose};
pub(crate) use damage::{Damage, DamageKind};
pub(crate) use distinguished_name::DistinguishedName;
pub(crate) use extensions::Extensions;
#[cfg(any(feature = "vault", feature = "command"))]
pub(crate) use files::read_public_key;
pub(crate) use files::{
    CertificateFile, is_same_request, read_all, read_certificates, read_encrypted_key, read_key,
    read_request_key, token_keys,
};
pub(crate) use mint::{
    Authority, BACKDATE, Draft, MintError, Template, mint, mint_crl, mint_request,
};
pub(crate) use name_constraints::{Subnet, Subtrees};
pub(crate) use parse::{NewRule, ParseError};
pub(crate) use policies::Policies;
pub(crate) use revocation::{Encoding, RevocationList};
pub(crate) use signature::SignatureAlgorithm;
