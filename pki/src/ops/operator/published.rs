//! What the cluster has been told already, which no store may take back.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::base::error::Error;
use crate::base::text::hex;
use crate::base::timestamp::Timestamp;
use crate::model::inventory::{File, Inventory};
use crate::model::state::{self, State};
use crate::x509::{Certificate, RevocationList, read_certificates};

/// The certificate files and revocation lists in the objects, each with its object's name.
pub(super) struct Published<'a>(Vec<(&'a str, Vec<u8>)>);

impl<'a> Published<'a> {
    pub(super) fn of(objects: impl Iterator<Item = &'a Value>) -> Self {
        let mut files = Vec::new();
        for object in objects {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            for field in ["data", "binaryData"] {
                let is_plain = field == "data" && object["kind"] == "ConfigMap";
                let entries = (object[field].as_object().into_iter().flatten())
                    .filter(|(key, _)| key.ends_with(".crt") || key.ends_with(".crl"));
                files.extend(entries.filter_map(|(_, text)| match is_plain {
                    true => Some((name, text.as_str()?.into())),
                    false => Some((name, STANDARD.decode(text.as_str()?).ok()?)),
                }));
            }
        }
        Self(files)
    }

    /// A store with other CAs would replace those that the cluster runs on.
    pub(super) fn refuse_other_cas(&self, what: &str, store: &Inventory) -> Result<(), Error> {
        let known = cas_of(store);
        let is_foreign = |(_, bytes): &&(&str, Vec<u8>)| {
            let mut cas = read_certificates(bytes).certificates;
            cas.retain(Certificate::is_ca);
            let is_known =
                |ca: &Certificate| known.iter().any(|k| k.public_key() == ca.public_key());
            !cas.is_empty() && !cas.iter().any(is_known)
        };
        self.0.iter().find(is_foreign).map_or(Ok(()), |(name, _)| {
            Err(Error::Unusable {
                path: what.to_owned(),
                cause: format!("it does not hold the CA in {name}"),
                help: format!("give the store that this cluster runs on; if {name} is what is wrong, delete it"),
            })
        })
    }

    /// Puts back into a store from an older backup what has been revoked since.
    pub(super) fn recall_revocations(&self, store: &mut Inventory, now: Timestamp) {
        let (cas, mut state) = (cas_of(store), State::peek(store));
        let revoked_before = state.revoked_keys.len();
        for (_, bytes) in &self.0 {
            let Ok(list) = RevocationList::parse(bytes) else {
                continue;
            };
            let Some(ca) = cas.iter().find(|ca| list.is_signed_by(ca)) else {
                continue;
            };
            let serials: HashSet<_> = list.serials().map(hex).collect();
            state.revoke(now, |issued| serials.contains(&issued.serial));
            // `issue` keeps what a list holds, also of certificates that the state never knew.
            let is_behind = |own: RevocationList| {
                let held: HashSet<_> = own.serials().map(hex).collect();
                !held.is_superset(&serials) && own.is_signed_by(ca)
            };
            let behind: Vec<_> = (store.iter())
                .filter(|(path, own)| {
                    path.ends_with(".crl") && RevocationList::parse(own).is_ok_and(is_behind)
                })
                .map(|(path, _)| path.to_owned())
                .collect();
            for path in behind {
                store.put(path, File::public(bytes.clone()));
            }
        }
        if state.revoked_keys.len() > revoked_before {
            store.put(state::PATH, state.to_file());
        }
    }
}

fn cas_of(store: &Inventory) -> Vec<Certificate> {
    let files = store.below("ca").filter(|(path, _)| path.ends_with(".crt"));
    (files.flat_map(|(_, file)| read_certificates(file.bytes()).certificates)).collect()
}
