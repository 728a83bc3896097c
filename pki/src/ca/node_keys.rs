//! Keys that never leave their node: making them with their requests, and installing the answer.

use rayon::prelude::*;

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::judge::{ClusterFiles, Judge};
use crate::model::blueprint::{Blueprint, Folder, LeafSpec};
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory};
use crate::model::kubeconfig::Kubeconfig;
use crate::model::state::State;
use crate::report::{Code, Severity};
use crate::x509::crypto::{KeyAlgorithm, PrivateKey};
use crate::x509::{Template, mint_request, read_certificates, read_key};

/// What [`request_certificates`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeRequests {
    /// The node's files, with any new keys.
    pub folder: Inventory,
    /// `NODE/NAME.csr`, for [`IssueOptions::requests`](crate::IssueOptions::requests).
    pub requests: Inventory,
}

/// On a node: makes a request for each of its certificates, and any key that `folder` lacks.
///
/// With `rekey` every key is new, but waits beside the one in use until [`install_certificates`].
pub fn request_certificates(
    cluster: &Cluster,
    node: &str,
    folder: &Inventory,
    rekey: bool,
) -> Result<NodeRequests, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let home = &blueprint.folders[cluster.0.node_index(node)?];
    if home.leaves.is_empty() {
        let cause = format!("the profile gives {} no certificate", home.name);
        return Err(Error::argument(
            cause,
            "check its role, and the cluster file's settings",
        ));
    }
    let mut files = folder.moved_to(&home.path);
    let algorithm = cluster.0.keys.algorithm;
    let keys = (home.leaves.par_iter()).map(|spec| key_for(spec, &files, rekey, algorithm));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;

    let mut requests = Inventory::new();
    for (spec, (path, key)) in home.leaves.iter().zip(keys) {
        let request = mint_request(&template(spec), &key).map_err(Error::crypto("a request"))?;
        requests.put(home.request_path(spec), File::public(request));
        if rekey || files.file(&path).is_none() {
            files.put(path, File::secret(key.to_pem()));
        }
    }
    Ok(NodeRequests {
        folder: files.moved_from(&home.path),
        requests,
    })
}

/// On a node: `folder` with the files that were `issued` for it. Each certificate gets the key that
/// was made for it, inside the file where that is a kubeconfig.
pub fn install_certificates(
    cluster: &Cluster,
    node: &str,
    folder: &Inventory,
    issued: &Inventory,
) -> Result<Inventory, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let index = cluster.0.node_index(node)?;
    let home = &blueprint.folders[index];
    let (own, issued) = (folder.moved_to(&home.path), issued.moved_to(&home.path));
    let mut files = own.clone();
    for (path, file) in issued.below(&home.path) {
        files.put(path, file.guarded());
    }
    for path in home.bundles.iter().map(|bundle| &bundle.path) {
        require(&issued, path)?;
    }
    let mut holds_a_key = false;
    for spec in &home.leaves {
        let file = require(&issued, spec.path())?;
        let chain = read_certificates(spec.packaging.certificates_in(file).bytes()).certificates;
        let fits = |file: &&File| {
            let key = read_key(file.bytes()).ok();
            (key.zip(chain.first()))
                .is_some_and(|(k, leaf)| k.key.public_key() == leaf.public_key())
        };
        let (path, next) = (spec.packaging.own_key_path(), next_path(spec));
        let waiting = own.read(&next)?.filter(fits);
        let Some(key) = waiting.or(own.read(&path)?.filter(fits)) else {
            let sent = issued.read(spec.packaging.key_path())?;
            let sent = sent.and_then(|file| spec.packaging.key_in(file));
            if !sent.is_some_and(|sent| fits(&&sent)) {
                return Err(not_ours(home, spec));
            }
            continue;
        };
        holds_a_key = true;
        if waiting.is_some() {
            files.remove(&next);
        }
        if spec.packaging.key_in(file).is_none() {
            // A static pod may see its kubeconfig and nothing beside it.
            let whole = Kubeconfig::parse(file.bytes()).with_key(key.bytes());
            files.put(spec.path(), File::secret(whole));
        }
        files.put(path, key.made_secret());
    }
    // With no key of its own among them, nothing says that these files are this node's.
    if let Some(spec) = home.leaves.first().filter(|_| !holds_a_key) {
        return Err(not_ours(home, spec));
    }
    refuse_unloadable(&blueprint, index, &files)?;
    Ok(files.moved_from(&home.path))
}

fn not_ours(home: &Folder, spec: &LeafSpec) -> Error {
    Error::Unusable {
        path: spec.path().to_owned(),
        cause: "it is not for a key that this node holds".into(),
        help: format!(
            "run `certspan csr --node {}`, and have those requests signed",
            home.name
        ),
    }
}

/// A copy that was cut short must not take the place of files that work.
fn refuse_unloadable(blueprint: &Blueprint, node: usize, files: &Inventory) -> Result<(), Error> {
    // Loading judges no dates.
    let mut judge = Judge::new(Some(blueprint.cluster), Timestamp::from_unix(0));
    let inventory = (files, &State::default());
    ClusterFiles::default().load_installed(&mut judge, blueprint, inventory, (node, ""));
    let findings = judge.finish("csr").findings.into_iter();
    let mut flaws =
        findings.filter(|f| f.severity == Severity::Error && f.code != Code::KeyExposed);
    flaws.next().map_or(Ok(()), |flaw| {
        Err(Error::argument(
            format!("these files would not work: {}", flaw.headline()),
            WHOLE_COPY,
        ))
    })
}

/// The key to request a certificate for, and the file that it belongs in.
fn key_for(
    spec: &LeafSpec,
    files: &Inventory,
    rekey: bool,
    algorithm: KeyAlgorithm,
) -> Result<(String, PrivateKey), Error> {
    let (own, next) = (spec.packaging.own_key_path(), next_path(spec));
    let packaged = (files.read(spec.packaging.key_path())?).and_then(|f| spec.packaging.key_in(f));
    let in_use = packaged.or(files.read(&own)?.cloned());
    let (path, file) = match (files.read(&next)?, in_use) {
        (None, None) => (own, None),
        _ if rekey => (next, None),
        (Some(waiting), _) => (next, Some(waiting.clone())),
        (None, in_use) => (own, in_use),
    };
    let key = match file {
        None => PrivateKey::generate(algorithm).map_err(Error::crypto(&path))?,
        Some(file) => {
            (read_key(file.bytes()).map(|file| file.key)).map_err(|error| Error::Unusable {
                path: path.clone(),
                cause: error.to_string(),
                help: "restore it, or add --rekey".into(),
            })?
        }
    };
    Ok((path, key))
}

fn next_path(spec: &LeafSpec) -> String {
    spec.packaging.own_key_path() + ".next"
}

/// `issue` ignores all of this, but a person or another CA may read it.
fn template(spec: &LeafSpec) -> Template {
    let never = Timestamp::from_unix(0);
    Template {
        subject: spec.subject.clone(),
        sans: spec.sans.iter().map(|san| san.host.clone()).collect(),
        purposes: spec.purposes.to_vec(),
        authority: None,
        not_before: never,
        not_after: never,
    }
}

fn require<'i>(issued: &'i Inventory, path: &str) -> Result<&'i File, Error> {
    issued.read(path)?.ok_or_else(|| Error::Unusable {
        path: path.to_owned(),
        cause: "it is not among the issued files".into(),
        help: WHOLE_COPY.into(),
    })
}

const WHOLE_COPY: &str = "name a whole copy of this node's folder in the store";
