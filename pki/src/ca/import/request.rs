//! Asking another CA for an intermediate.

use std::sync::Arc;

use super::Import;
use super::supplied::unusable;
use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, REQUESTED, ca_template, held_at, path};
use crate::ca::held;
use crate::ca::issue::Outcome;
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory};
use crate::model::state::SIGNER;
use crate::x509::crypto::{PrivateKey, Signer};
use crate::x509::{mint_request, read_key};

/// Makes a key for the profile's CA `name`, and a request in PEM for another CA to sign.
/// [`import_ca`](super::import_ca) takes the answer. Until then, each call gives a request for the
/// same key.
pub fn request_ca(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    now: Timestamp,
) -> Result<(Outcome, String), Error> {
    request(cluster, inventory, name, None, now)
}

/// Like [`request_ca`], for the key that is held at `uri`: see [`open_signer`](crate::open_signer).
pub fn request_ca_on(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    uri: &str,
    now: Timestamp,
) -> Result<(Outcome, String), Error> {
    request(cluster, inventory, name, Some(uri), now)
}

fn request(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    uri: Option<&str>,
    now: Timestamp,
) -> Result<(Outcome, String), Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let index = cluster.0.profile.ca_index(name)?;
    let name = &cluster.0.profile.cas[index].name;
    let mut import = Import::begin("ca csr", &blueprint, inventory, now)?;

    inventory.read(&path(name, REQUESTED, SIGNER))?;
    let key = match uri
        .map(str::to_owned)
        .or(held_at(inventory, name, REQUESTED))
    {
        Some(uri) => import.held_key(name, &uri)?,
        None => import.own_key(name)?,
    };
    let mut template = ca_template(&blueprint, &import.record.state, index, "", now)?;
    if let Some(authority) = &mut template.authority {
        authority.path_length = Some(0);
    }
    let request = mint_request(&template, &*key).map_err(Error::crypto("the request"))?;

    let verb = match inventory.file(&path(name, CURRENT, "crt")) {
        Some(_) => "rotate",
        None => "import",
    };
    let text =
        "Have the request signed as a CA. Put the answer and the chain above it in one file:";
    import.advise(text, format!("certspan ca {verb} {name} --cert FILE"));
    Ok((import.finish(), request))
}

impl Import<'_> {
    fn own_key(&mut self, name: &str) -> Result<Arc<dyn Signer>, Error> {
        let key_path = path(name, REQUESTED, "key");
        let stored = self.inventory.read(&key_path)?;
        Ok(Arc::new(match stored.map(|file| read_key(file.bytes())) {
            Some(Ok(file)) => file.key,
            Some(Err(error)) => {
                let help = "restore it, or delete it to start a new request";
                return Err(unusable(&key_path, error.to_string(), help));
            }
            None => {
                if held_at(&self.inventory, name, CURRENT).is_some() {
                    self.caution(format!(
                        "This request's key is in the store, though that of CA \"{name}\" is not. To \
                         keep it out, delete {key_path}, and ask again with --key URI."
                    ));
                }
                let key = PrivateKey::generate(self.blueprint.cluster.keys.algorithm);
                let key = key.map_err(Error::crypto(&key_path))?;
                self.write(&key_path, File::secret(key.to_pem()), "a new key");
                key
            }
        }))
    }

    fn held_key(&mut self, name: &str, uri: &str) -> Result<Arc<dyn Signer>, Error> {
        let key = held::open(&self.inventory, uri, &[])?;
        let file = File::public(format!("{}\n", key.uri));
        let note = path(name, REQUESTED, SIGNER);
        let is_another =
            held_at(&self.inventory, name, REQUESTED).is_some_and(|old| old != key.uri);
        let waiting =
            Some(path(name, REQUESTED, "key")).filter(|key| self.inventory.file(key).is_some());
        if let Some(waiting) = waiting.or(is_another.then(|| note.clone())) {
            let cause = "a request for another key awaits its answer".into();
            let help =
                "to ask for that key again, leave out --key; to give it up, delete this file";
            return Err(unusable(&waiting, cause, help));
        }
        self.write(&note, file, "the key of the request");
        Ok(key.signer)
    }
}
