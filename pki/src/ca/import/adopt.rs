//! Taking over the folder that another installer wrote for a node.

use super::supplied::{SuppliedCa, unusable};
use super::{Import, holds_key};
use crate::base::error::Error;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::text::{join, list};
use crate::base::timestamp::Timestamp;
use crate::base::url::Url;
use crate::ca::authority::first_certificate;
use crate::ca::issue::Outcome;
use crate::model::blueprint::{Blueprint, BundleSpec, Folder, KeyPairSpec, LeafSpec};
use crate::model::cluster::{Cluster, Node};
use crate::model::inventory::{File, Inventory};
use crate::model::kubeconfig::Kubeconfig;
use crate::model::profile::Packaging;
use crate::model::state::{Issued, key_pair_path};
use crate::x509::crypto::PrivateKey;
use crate::x509::verify::covers;
use crate::x509::{Certificate, read_all, read_key};

/// How [`adopt`] goes about it. Start from [`Self::at`], and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdoptOptions {
    /// The present time.
    pub now: Timestamp,
    /// The node whose folder it is. By default, the one that its certificates name.
    pub node: Option<String>,
    /// Do not keep SANs that the cluster file has no use for.
    pub drop_sans: bool,
}

impl AdoptOptions {
    /// The defaults, with `now` as the present time.
    pub fn at(now: Timestamp) -> Self {
        Self {
            now,
            node: None,
            drop_sans: false,
        }
    }
}

/// Takes the CAs, key pairs, certificates and keys of one node's `folder`, such as kubeadm's
/// `/etc/kubernetes` or the `pki` inside it. A later [`issue`](crate::issue) changes only what
/// the cluster file asks for, and keeps every SAN that the certificates had.
pub fn adopt(
    cluster: &Cluster,
    inventory: &Inventory,
    folder: &Inventory,
    options: &AdoptOptions,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let old = align(&blueprint, folder)?;
    let home = match (&options.node, owner(&blueprint, &old)) {
        (None, owner) => owner?,
        (Some(name), owner) => {
            let named = &blueprint.folders[cluster.0.node_index(name)?];
            if let Some(owner) = owner.ok().filter(|owner| owner.name != named.name) {
                return Err(Error::argument(
                    format!(
                        "the folder's certificates are for {}, not for {}",
                        owner.name, named.name
                    ),
                    "leave out --node, or correct the nodes' names and addresses in the cluster file",
                ));
            }
            named
        }
    };
    let old = old.moved_to(&home.path);

    let mut import = Import::begin("ca import", &blueprint, inventory, options.now)?;
    let keys: Vec<_> = (old.iter())
        .filter_map(|(path, bytes)| Some((home.relative(path), read_key(bytes).ok()?.key)))
        .collect();
    for spec in &home.bundles {
        import.adopt_bundle(home, spec, &old, &keys)?;
    }
    for spec in &home.key_pairs {
        import.adopt_key_pair(home, spec, &old)?;
    }
    let mut unlisted = Vec::new();
    for spec in &home.leaves {
        unlisted.extend(import.adopt_leaf(home, spec, &old, options.drop_sans)?);
    }
    import.caution_about_the_rest(home, &old);
    import.advise_after_adoption(home, &distinct(unlisted));
    Ok(import.finish())
}

/// The files by the paths that the profile gives them, also if the user named a folder further in.
fn align(blueprint: &Blueprint, given: &Inventory) -> Result<Inventory, Error> {
    let cluster = blueprint.cluster;
    let (mut marks, mut fits) = (Vec::new(), Vec::new());
    // The folders of an external etcd are not laid out like the control plane's.
    for runs_etcd in [false, true] {
        let is_of_kind = |node: &Node| !node.is_worker() && cluster.runs_etcd(node) == runs_etcd;
        let Some(model) = (blueprint.folders.iter()).find(|f| f.node.is_some_and(is_of_kind))
        else {
            continue;
        };
        let mark = (model.bundles.first()).map_or("", |bundle| model.relative(&bundle.path));
        marks.push(mark);
        let inner = mark.match_indices('/').map(|(at, _)| at + 1);
        for start in [0].into_iter().chain(inner) {
            if given.read(&mark[start..])?.is_some() {
                let files = given.moved_to(&mark[..start]);
                let paths = model.leaves.iter().map(|leaf| model.relative(leaf.path()));
                fits.push((
                    paths.filter(|path| files.file(path).is_some()).count(),
                    files,
                ));
                break;
            }
        }
    }
    let best = fits.into_iter().max_by_key(|(leaves, _)| *leaves);
    best.map(|(_, files)| files).ok_or_else(|| {
        Error::argument(
            format!("the folder has no {}", join(marks, " and no ")),
            format!(
                "name a copy of a control-plane node's {}",
                cluster.install_dir()
            ),
        )
    })
}

/// The one member that its certificates cover. `certSANs` often list them all, and then the
/// subjects decide.
fn owner<'b>(blueprint: &'b Blueprint, old: &Inventory) -> Result<&'b Folder<'b>, Error> {
    let subjects_that_fit = |folder: &Folder| {
        let node = folder.node.filter(|node| !node.is_worker())?;
        let leaves: Vec<_> = (folder.leaves.iter())
            .filter_map(|spec| {
                let bytes = old.get(folder.relative(spec.path()))?;
                Some((spec, first_certificate(bytes)?))
            })
            .collect();
        let is_covered = |host| leaves.iter().any(|(_, leaf)| covers(leaf, &host));
        let fitting = (leaves.iter())
            .filter(|(spec, leaf)| spec.subject.common_name() == leaf.subject().common_name());
        node.hosts().any(is_covered).then(|| fitting.count())
    };
    let folders = blueprint.folders.iter();
    let mut scores: Vec<_> = folders
        .filter_map(|f| Some((subjects_that_fit(f)?, f)))
        .collect();
    scores.sort_by_key(|(score, _)| *score);
    match scores.pop() {
        Some((best, folder)) if scores.last().is_none_or(|(next, _)| best > *next) => Ok(folder),
        _ => Err(Error::argument(
            "the folder's certificates do not point to one node of the cluster file",
            "say whose folder it is with --node",
        )),
    }
}

impl Import<'_> {
    fn adopt_bundle(
        &mut self,
        home: &Folder,
        spec: &BundleSpec,
        old: &Inventory,
        keys: &[(&str, PrivateKey)],
    ) -> Result<(), Error> {
        let name = home.relative(&spec.path);
        let file = required(old, home, &spec.path)?;
        let ca = SuppliedCa::parse(name, file.bytes())?;
        let key = (ca.certificates.iter()).find_map(|ca| {
            keys.iter()
                .find(|(_, key)| key.public_key() == ca.public_key())
        });
        let ca = match key {
            Some((path, key)) => ca.holding(path, key.clone()),
            None => ca,
        };
        let rule = &self.blueprint.cluster.profile.cas[spec.cas[0]].name;
        let cluster = self.blueprint.cluster;
        let is_etcds = |folder: &Folder| {
            folder.node.is_some_and(|node| cluster.runs_etcd(node))
                && folder.bundle_named(spec.name).is_some()
        };
        let or_member = match !is_etcds(home) && self.blueprint.folders.iter().any(is_etcds) {
            true => ", or import the folder of the etcd member that has that key",
            false => "",
        };
        let issuer = self.ca(spec.cas[0], &ca).map_err(|error| match error {
            Error::Unusable { .. } if key.is_none() => unusable(
                name,
                "the folder has no readable, unencrypted key for this CA".into(),
                &format!("first run `certspan ca import {rule} --cert FILE --key FILE`{or_member}"),
            ),
            other => other,
        })?;
        if let Some(root) = issuer.above.last().filter(|_| !spec.with_root) {
            self.caution(format!(
                "After `issue`, {name} trusts CA \"{rule}\" alone, and no longer all that {} signs.",
                root.subject()
            ));
        }
        self.write(&spec.path, File::public(file.bytes()), ADOPTED);
        for path in spec.crl.iter().chain(&spec.ca_key) {
            self.take(old, path)?;
        }
        Ok(())
    }

    fn adopt_key_pair(
        &mut self,
        home: &Folder,
        spec: &KeyPairSpec,
        old: &Inventory,
    ) -> Result<(), Error> {
        let (name, file) = (home.relative(&spec.key), required(old, home, &spec.key)?);
        let key = read_key(file.bytes());
        let key = key
            .map_err(|error| unusable(name, error.to_string(), "restore it"))?
            .key;
        let path = key_pair_path(&self.blueprint.cluster.profile.key_pairs[spec.rule].name);
        let stored = self.inventory.read(&path)?.map(File::bytes);
        if stored.is_some() && !holds_key(stored, key.public_key()) {
            let cause = format!("it is not the key in {path}, which these nodes share");
            let help = "check that this node is of this cluster, or adopt into an empty --dir";
            return Err(unusable(name, cause, help));
        }
        let public = read_all(old.get(&spec.public_key).unwrap_or_default()).public_keys;
        if public.iter().any(|other| other != key.public_key()) {
            self.caution(format!(
                "{} holds a further key, which `issue` drops. What that key signed will be refused.",
                home.relative(&spec.public_key)
            ));
        }
        self.write(&path, file.made_secret(), ADOPTED);
        self.take(old, &spec.key)?;
        self.take(old, &spec.public_key)
    }

    /// Returns the SANs that it keeps although the cluster file does not ask for them.
    fn adopt_leaf(
        &mut self,
        home: &Folder,
        spec: &LeafSpec,
        old: &Inventory,
        drop_sans: bool,
    ) -> Result<Vec<Host>, Error> {
        let name = home.relative(spec.path());
        let file = old.read(spec.path())?;
        let leaf =
            file.and_then(|file| first_certificate(spec.packaging.certificates_in(file).bytes()));
        let Some(leaf) = leaf else {
            let cause = match file {
                // A kubeconfig may point to a file elsewhere, and a client has no SANs to lose.
                _ if drop_sans || spec.sans.is_empty() => return Ok(Vec::new()),
                None if old.file(spec.packaging.key_path()).is_none() => return Ok(Vec::new()),
                None => "only its key is there",
                Some(_) => "it holds no certificate",
            };
            let cause = format!("{cause}, so its SANs are unknown");
            return Err(unusable(name, cause, "restore it, or add --drop-sans"));
        };
        self.take(old, spec.path())?;
        if spec.packaging.key_path() != spec.path() {
            self.take(old, spec.packaging.key_path())?;
        }
        let ca = &self.blueprint.cluster.profile.cas[spec.ca].name;
        let entry = Issued::of(&leaf, ca, &home.path, spec.name);
        let issued = &mut self.record.state.issued;
        match issued.iter_mut().find(|known| known.serial == entry.serial) {
            None => issued.push(entry),
            Some(known) => known.complete(entry),
        }
        if drop_sans {
            self.record.state.adopted_sans.remove(spec.path());
            return Ok(Vec::new());
        }
        let mut sans = sans_to_keep(name, &leaf)?;
        if !sans.is_empty() {
            let adopted = &mut self.record.state.adopted_sans;
            let kept = adopted.entry(spec.path().to_owned()).or_default();
            *kept = distinct(kept.drain(..).chain(sans.iter().map(Host::to_string)));
        }
        sans.retain(|host| spec.sans.iter().all(|san| san.host != *host));
        Ok(sans)
    }

    /// Copies a file if it is there, and closes one that holds a key to other users.
    fn take(&mut self, old: &Inventory, path: &str) -> Result<(), Error> {
        if let Some(file) = old.read(path)? {
            self.write(path, File::public(file.bytes()).guarded(), ADOPTED);
        }
        Ok(())
    }

    /// What `issue` will do that the old folder gives no cause to expect.
    fn caution_about_the_rest(&mut self, home: &Folder, old: &Inventory) {
        let absent = (home.leaves.iter())
            .filter(|spec| !spec.sans.is_empty() && old.file(spec.path()).is_none());
        let absent = list(absent.map(|spec| home.relative(spec.path())));
        if !absent.is_empty() {
            self.caution(format!(
                "The folder has no {absent}. `issue` gives a new one only the cluster file's SANs."
            ));
        }
        let moves = home.leaves.iter().filter_map(|spec| {
            let Packaging::Kubeconfig { server, .. } = &spec.packaging else {
                return None;
            };
            let from = Kubeconfig::parse(old.get(spec.path())?).server()?;
            let to = Url::parse(server)?;
            (from != to).then(|| ((from, to), home.relative(spec.path())))
        });
        for ((from, to), files) in moves.collect::<Groups<_, _>>() {
            self.caution(format!(
                "`issue` will point {} at {to} instead of {from}. To keep the old server, see to \
                 [[shared]], [ports] and `advertise` in the cluster file first.",
                list(files)
            ));
        }
    }

    fn advise_after_adoption(&mut self, home: &Folder, unlisted: &[Host]) {
        if !unlisted.is_empty() {
            self.caution(format!(
                "The cluster file does not ask for {}. {}'s certificates keep these until `certspan \
                 issue --drop-sans`; for other nodes to have one, list it under [[shared]].",
                list(unlisted),
                home.name
            ));
        }
        let others = (self.blueprint.folders.iter())
            .filter(|folder| folder.node.is_some_and(|node| !node.is_worker()))
            .filter(|folder| self.inventory.below(&folder.path).next().is_none());
        let others = list(others.map(|folder| folder.name));
        if !others.is_empty() {
            let text = format!(
                "Not adopted yet: {others}. Such a node gets new keys, and only the SANs of the \
                 cluster file, so if it is running, adopt its folder too:"
            );
            self.advise(&text, "certspan ca import --from DIR".into());
        }
        self.advise(
            "See what the cluster file would change:",
            "certspan plan".into(),
        );
    }
}

fn sans_to_keep(name: &str, leaf: &Certificate) -> Result<Vec<Host>, Error> {
    let refuse = |san: &str| {
        let cause = format!("it has the SAN {san:?}, which certspan cannot issue");
        unusable(
            name,
            cause,
            "add --drop-sans to go on with the cluster file's SANs alone",
        )
    };
    let extensions = leaf.extensions();
    if let Some(other) = extensions.uris.iter().chain(&extensions.emails).next() {
        return Err(refuse(other));
    }
    leaf.sans()
        .map(|san| Host::from_san(&san).ok_or_else(|| refuse(&san)))
        .collect()
}

fn required<'i>(old: &'i Inventory, home: &Folder, path: &str) -> Result<&'i File, Error> {
    old.read(path)?.ok_or_else(|| {
        let help = "name a whole folder; a new CA or shared key would cut running nodes off";
        unusable(home.relative(path), "it is missing".into(), help)
    })
}

const ADOPTED: &str = "adopted";
