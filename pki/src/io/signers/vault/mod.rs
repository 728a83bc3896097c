//! `vault://MOUNT/KEY`: the Transit engine of Vault or OpenBao.

mod client;
mod settings;
mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::x509::crypto::{
    Hash, KeyUriError, Opened, PublicKey, SignError, SignatureScheme, Signer,
};
use crate::x509::read_public_key;
use client::{Client, Failure};

/// Far below the default limits of a listener: 32 MiB a request, and 10,000 items a list.
const BATCH: usize = 250;

/// With no version in the URI, it takes the latest that is `wanted`, or else the latest.
pub(super) fn open(rest: &str, wanted: &[PublicKey]) -> Result<Opened, KeyUriError> {
    let name = Name::parse(rest)?;
    let found = Client::from_environment().and_then(|client| {
        let (version, public) = choose_version(&client, &name, wanted)?;
        Ok((client, version, public))
    });
    let (client, version, public) = found.map_err(|error| error.at(&name.uri()))?;
    let name = Name {
        version: Some(version),
        ..name
    };
    Ok(Opened {
        uri: name.uri(),
        signer: Arc::new(Key {
            client,
            name,
            public,
        }),
    })
}

#[derive(Debug, PartialEq)]
pub(super) struct Name {
    mount: String,
    key: String,
    version: Option<u32>,
}

impl Name {
    /// `rest` follows `vault:`.
    pub(super) fn parse(rest: &str) -> Result<Self, KeyUriError> {
        let parse = || {
            let (path, query) = rest
                .split_once('?')
                .map_or((rest, None), |(p, q)| (p, Some(q)));
            let path = path.strip_prefix("//")?.trim_end_matches('/');
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            let is_name =
                |part: &str| !["", ".", ".."].contains(&part) && part.chars().all(is_plain);
            let (mount, key) = path
                .rsplit_once('/')
                .filter(|_| path.split('/').all(is_name))?;
            let version = match query {
                Some(query) => Some(
                    query
                        .strip_prefix("version=")?
                        .parse()
                        .ok()
                        .filter(|v| *v > 0)?,
                ),
                None => None,
            };
            let (mount, key) = (mount.to_owned(), key.to_owned());
            Some(Self {
                mount,
                key,
                version,
            })
        };
        parse().ok_or_else(|| {
            KeyUriError::new(
                "the Vault URI is malformed",
                "write vault://MOUNT/KEY or vault://MOUNT/KEY?version=N; the server is from \
                 VAULT_ADDR, and the token from VAULT_TOKEN",
            )
        })
    }

    pub(super) fn uri(&self) -> String {
        let version = self.version.map(|version| format!("?version={version}"));
        format!(
            "vault://{}/{}{}",
            self.mount,
            self.key,
            version.unwrap_or_default()
        )
    }

    fn path(&self, verb: &str) -> String {
        format!("{}/{verb}/{}", self.mount, self.key)
    }
}

fn choose_version(
    client: &Client,
    name: &Name,
    wanted: &[PublicKey],
) -> Result<(u32, PublicKey), KeyUriError> {
    let path = name.path("keys");
    let about = client
        .call(&path, None)
        .map_err(|failure| client.explain(failure, &path, "read"))?;
    if about["supports_signing"] != true || about["derived"] == true {
        let kind = about["type"].as_str().unwrap_or("unknown");
        return Err(KeyUriError::new(
            format!("it is of type {kind}, or derived, and cannot sign certificates"),
            format!(
                "make another with `vault write {}/keys/NAME type=ecdsa-p256`",
                name.mount
            ),
        ));
    }
    let read = |(version, entry): (&String, &Value)| {
        let text = entry["public_key"].as_str()?;
        let key = match about["type"] == "ed25519" {
            true => PublicKey::ed25519(&STANDARD.decode(text).ok()?),
            false => read_public_key(text.as_bytes())?,
        };
        Some((version.parse::<u32>().ok()?, key))
    };
    let versions: BTreeMap<_, _> = (about["keys"].as_object().into_iter().flatten())
        .filter_map(read)
        .collect();
    let mut newest_first = versions.iter().rev();
    let chosen = match name.version {
        Some(pinned) => versions.get_key_value(&pinned),
        None => {
            (newest_first.clone().find(|(_, key)| wanted.contains(key))).or(newest_first.next())
        }
    };
    chosen
        .map(|(version, key)| (*version, key.clone()))
        .ok_or_else(|| {
            KeyUriError::new(
                "Vault shows no public key for this version of the key",
                format!("check the version, and min_decryption_version in `vault read {path}`"),
            )
        })
}

struct Key {
    client: Client,
    name: Name,
    public: PublicKey,
}

impl Signer for Key {
    fn public_key_der(&self) -> &[u8] {
        self.public.spki_der()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        Ok(self.sign_all(&[message])?.concat())
    }

    fn sign_all(&self, messages: &[&[u8]]) -> Result<Vec<Vec<u8>>, SignError> {
        let batches = messages
            .par_chunks(BATCH)
            .map(|batch| self.sign_batch(batch));
        let batches = batches.collect::<Result<Vec<_>, _>>();
        Ok(batches
            .map_err(|error| error.at(&self.name.uri()))?
            .concat())
    }
}

impl Key {
    fn sign_batch(&self, messages: &[&[u8]]) -> Result<Vec<Vec<u8>>, KeyUriError> {
        let path = self.name.path("sign");
        let reply = match self.client.call(&path, Some(&self.request(messages))) {
            // A listener's limits may have been lowered.
            Err(failure) if failure.is_about_size() && messages.len() > 1 => {
                let (first, second) = messages.split_at(messages.len() / 2);
                return Ok([self.sign_batch(first)?, self.sign_batch(second)?].concat());
            }
            reply => reply.map_err(|failure| self.explain(failure))?,
        };
        let signature = |result: &Value| {
            if let Some(said) = result["error"].as_str().filter(|said| !said.is_empty()) {
                return Err(self.explain(Failure::Refused(400, said.to_owned())));
            }
            // It is written `vault:vN:BASE64`.
            let text = result["signature"]
                .as_str()
                .and_then(|text| text.rsplit(':').next());
            (text.and_then(|text| STANDARD.decode(text).ok()))
                .ok_or_else(|| self.explain(Failure::Garbled))
        };
        let results = reply["batch_results"]
            .as_array()
            .filter(|all| all.len() == messages.len());
        results
            .ok_or_else(|| self.explain(Failure::Garbled))?
            .iter()
            .map(signature)
            .collect()
    }

    /// Digests are sent where the scheme allows it, since a CRL may be larger than Vault takes.
    fn request(&self, messages: &[&[u8]]) -> Value {
        let mut request = json!({ "key_version": self.name.version });
        let hash = match self.public.signing_scheme() {
            Some(SignatureScheme::Ecdsa(hash)) => Some(hash),
            Some(SignatureScheme::RsaPkcs1(hash)) => {
                request["signature_algorithm"] = "pkcs1v15".into();
                Some(hash)
            }
            _ => None,
        };
        if let Some(hash) = hash {
            request["prehashed"] = true.into();
            request["hash_algorithm"] = match hash {
                Hash::Sha384 => "sha2-384",
                Hash::Sha512 => "sha2-512",
                _ => "sha2-256",
            }
            .into();
        }
        let input = |message: &&[u8]| match hash {
            Some(hash) => STANDARD.encode(hash.digest(message)),
            None => STANDARD.encode(message),
        };
        request["batch_input"] = (messages.iter().map(|m| json!({ "input": input(m) }))).collect();
        request
    }

    fn explain(&self, failure: Failure) -> KeyUriError {
        match failure {
            Failure::Refused(_, said) if said.contains("minimum encryption key version") => {
                KeyUriError::new(
                    format!("Vault no longer signs with this version: {said}"),
                    format!(
                        "lower min_encryption_version in {}/config until `certspan ca rotate` has \
                     finished moving the CA to a later one",
                        self.name.path("keys")
                    ),
                )
            }
            failure => self
                .client
                .explain(failure, &self.name.path("sign"), "update"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_names_a_mount_a_key_and_perhaps_a_version() {
        let name = Name::parse("//team/transit/etcd.ca?version=3").unwrap();
        assert_eq!(name.path("sign"), "team/transit/sign/etcd.ca");
        assert_eq!(name.uri(), "vault://team/transit/etcd.ca?version=3");
        for rest in [
            "transit/etcd",
            "//etcd",
            "//transit//etcd",
            "//transit/../sys",
            "//vault.example:8200/transit/etcd",
            "//s3cret@transit/etcd",
            "//transit/etcd?token=s3cret",
            "//transit/etcd?version=0",
        ] {
            let error = Name::parse(rest).unwrap_err().to_string();
            assert!(
                error.contains("malformed") && !error.contains("s3cret"),
                "{rest}"
            );
        }
    }
}
