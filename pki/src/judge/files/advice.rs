//! What to do about a file, by what it is for.
//!
//! A leaf can be replaced at will. A new CA or service-account key cuts off all that the old one
//! signed, so those are restored, or replaced in stages.

use crate::model::topology::FileKind;

impl FileKind {
    /// What to do when its contents are lost.
    pub(crate) fn restore(self) -> &'static str {
        match self {
            Self::Leaf => {
                "restore it from a backup, or issue a new key and certificate from the same CA"
            }
            Self::Bundle => {
                "copy it from a node that shares it, or from a backup; do not make a new CA, which \
                 the other nodes would not trust"
            }
            Self::CaKey => {
                "restore it from a backup, or from a node that already has it; do not make a new \
                 CA, which the other nodes would not trust"
            }
            Self::SharedKey => {
                "copy it from another control-plane node, or from a backup; do not make a new key, \
                 which would void every token"
            }
            Self::SharedPublicKey => {
                "copy it from another control-plane node, or derive it from the private key with \
                 openssl pkey -pubout; do not make a new pair, which would void every token"
            }
            Self::Unknown => {
                "restore it from a backup or from a node that shares it. Only a leaf may be issued \
                 again: a new CA or service-account key cuts off all that the old one signed"
            }
        }
    }

    /// How to replace a key that may be known to others.
    pub(crate) fn replace(self) -> String {
        match self {
            Self::Leaf => {
                "issue a new key and certificate from the same CA; the old pair works until it is \
                 revoked or expires"
                    .into()
            }
            Self::Bundle | Self::CaKey => format!("replace the CA {IN_STAGES}"),
            Self::SharedKey | Self::SharedPublicKey => {
                "replace it in stages: have every API server trust the old and the new public key \
                 before any signs with the new one"
                    .into()
            }
            Self::Unknown => {
                "replace it; for a CA's or a service-account key, every node must first trust both \
                 the old and the new one"
                    .into()
            }
        }
    }
}

/// How to mend a CA's certificate, with its leaves still valid. `how` says what must differ.
pub(crate) fn sign_ca_again(how: &str, is_stores: bool) -> String {
    let then = match is_stores {
        true => {
            "run `certspan ca import NAME --cert FILE --key FILE` and `certspan issue`, and follow \
             its steps"
        }
        false => "put it wherever the old one is, and restart one server at a time",
    };
    format!("have that CA signed again {how}, with the same name and key; then {then}")
}

pub(crate) const IN_STAGES: &str = "in stages: trust the old and the new one everywhere, then reissue the leaves, then drop the old one";
