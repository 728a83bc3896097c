//! Where we stand: which node this is, which files are at hand, and what we can dial as.

use std::path::Path;
use std::sync::OnceLock;

use super::credentials::{Dialler, probe_credential};
use super::{Files, Place, Validation};
use crate::base::error::Error;
use crate::ca::authority::{CURRENT, Issuer};
use crate::io::host;
use crate::io::probe::Credential;
use crate::io::store::read;
use crate::judge::{ClusterFiles, Identity, Judge, Origin, Trust, addresses_first, served_differs};
use crate::model::blueprint::{Blueprint, Folder};
use crate::model::inventory::{Inventory, MAX_FILE_BYTES};
use crate::model::kubeconfig::Kubeconfig;
use crate::model::profile::{Protocol, Targets};
use crate::model::state::State;
use crate::model::topology::{Caller, Route};
use crate::report::{Code, Finding, Severity};
use crate::x509::read_certificates;

pub(super) struct LocalHost {
    pub(super) node: Option<usize>,
    pub(super) files: ClusterFiles,
    pub(super) store: Inventory,
    /// By CA: itself if it can sign a probe certificate, or what its signer said.
    issuers: Vec<OnceLock<Result<Option<Issuer>, String>>>,
}

impl LocalHost {
    pub(super) fn find(
        options: &Validation,
        blueprint: &Blueprint,
        judge: &mut Judge,
    ) -> Result<Self, Error> {
        let cluster = blueprint.cluster;
        let node = match &options.place {
            Place::Detect => host::own_node(cluster)?,
            Place::Node(name) => Some(cluster.node_index(name)?),
            Place::Outside => None,
        };
        let store = match &options.files {
            Files::InMemory(inventory) => inventory.clone(),
            Files::OnDisk(store) => store.read()?,
        };
        State::check(cluster, &store)?;
        if node.is_none()
            && options.given.cert.is_none()
            && State::peek(&store).has_revocations(judge.at)
        {
            let why = "that takes a revoked certificate, given with --cert, or a run on each node with the store";
            judge.skip("whether the servers have the latest revocation lists", why);
        }
        // A default that is not there was never chosen; a stated one that is not there is a fault.
        let dir = Path::new(cluster.install_dir());
        let is_installed = matches!(options.files, Files::OnDisk(_))
            && dir.is_absolute()
            && (cluster.given_install_dir.is_some() || dir.is_dir());
        let installed = node.filter(|_| is_installed);

        let is_stored = |index: &usize| {
            store
                .below(&blueprint.folders[*index].path)
                .next()
                .is_some()
        };
        if let Some(node) = node.filter(|node| installed.is_none() && !is_stored(node)) {
            judge.state(no_files(
                &blueprint.folders[node],
                dir,
                options.given.cacert.is_some(),
            ));
        }
        let stored: Vec<usize> = (0..blueprint.folders.len())
            .filter(|index| installed != Some(*index))
            .filter(is_stored)
            .collect();
        let mut files = ClusterFiles::load_store(judge, blueprint, &store, &stored);
        let is_here =
            |index: &usize| Some(*index) == node || blueprint.folders[*index].node.is_none();
        for folder in stored.into_iter().filter(is_here) {
            files.load_keys(judge, blueprint, &store, folder);
        }
        if let Some(node) = installed {
            let own = read_installed(judge, &blueprint.folders[node], dir, &store);
            let (state, dir) = (State::peek(&store), dir.to_string_lossy());
            files.load_installed(judge, blueprint, (&own, &state), (node, &dir));
            files.load_keys(judge, blueprint, &own, node);
        }
        let issuers = cluster
            .profile
            .cas
            .iter()
            .map(|_| OnceLock::new())
            .collect();
        Ok(Self {
            node,
            files,
            store,
            issuers,
        })
    }

    /// The caller of this service that lives here: this node's, or else a client's.
    pub(super) fn caller(&self, blueprint: &Blueprint, route: &Route) -> Option<Caller> {
        let own = route
            .callers
            .iter()
            .filter(|caller| Some(caller.leaf.folder) == self.node);
        let is_usable_client = |caller: &&Caller| {
            blueprint.folders[caller.leaf.folder].node.is_none()
                && self.files.keys.contains_key(&caller.leaf)
        };
        (own.min_by_key(|caller| caller.to == Targets::Itself))
            .or_else(|| route.callers.iter().find(is_usable_client))
            .copied()
    }

    /// Another node's certificate is never borrowed: from this address it would be a false alarm.
    pub(super) fn dialler(
        &self,
        options: &Validation,
        blueprint: &Blueprint,
        route: &Route,
        judge: &mut Judge,
    ) -> Result<Dialler, Error> {
        let service = &blueprint.cluster.profile.services[route.service];
        let mut dialler = match self.caller(blueprint, route) {
            Some(caller) => {
                let pair = self
                    .files
                    .identity(caller.leaf)
                    .zip(self.files.keys.get(&caller.leaf));
                let credential = |(id, key)| {
                    Ok::<_, Error>((
                        id,
                        Credential::new(
                            blueprint.leaf(caller.leaf).path(),
                            judge.identity(id).chain(),
                            key,
                        )?,
                    ))
                };
                let (identity, credential) = pair.map(credential).transpose()?.unzip();
                Dialler {
                    name: blueprint.folders[caller.leaf.folder].name.to_owned(),
                    identity,
                    credential,
                    trust: self.files.trust_of(caller).and_then(|loaded| loaded.id),
                }
            }
            None => self.probe(blueprint, route, judge)?,
        };
        if service.protocol == Protocol::EtcdClient {
            options.given.apply(judge, &mut dialler)?;
            if options.given.cert.is_some() {
                dialler.name = "this host".into();
            }
        }
        Ok(dialler)
    }

    /// The CA that the callers of `service` come from. That its key is not at hand is no fault.
    pub(super) fn probe_issuer(&self, blueprint: &Blueprint, service: usize) -> Option<Issuer> {
        self.find_issuer(blueprint, service).clone().ok()?
    }

    /// A signer is tried once, so that its outage does not end the run.
    fn find_issuer(
        &self,
        blueprint: &Blueprint,
        service: usize,
    ) -> &Result<Option<Issuer>, String> {
        let profile = &blueprint.cluster.profile;
        let ca = profile.bundles[profile.services[service].trust].cas[0];
        self.issuers[ca].get_or_init(|| {
            let found = Issuer::load(&self.store, &profile.cas[ca].name, CURRENT, None);
            match found.ok().flatten() {
                Some(issuer) if issuer.key.is_none() => match probe_credential(&issuer) {
                    Ok(_) => Ok(Some(issuer)),
                    Err(error) => Err(error.to_string().lines().take(1).collect()),
                },
                found => Ok(found),
            }
        })
    }

    fn probe(
        &self,
        blueprint: &Blueprint,
        route: &Route,
        judge: &mut Judge,
    ) -> Result<Dialler, Error> {
        let profile = &blueprint.cluster.profile;
        let service = &profile.services[route.service];
        let client_ca = &profile.cas[profile.bundles[service.trust].cas[0]].name;
        let mut dialler = Dialler {
            name: "this host".into(),
            ..Dialler::default()
        };
        if let Err(why) = self.find_issuer(blueprint, route.service) {
            judge.skip(format!("calling {} as a client", service.name), why);
        }
        if let Some(issuer) = self.probe_issuer(blueprint, route.service) {
            let (chain, credential) = probe_credential(&issuer)?;
            let origin = Origin::foreign(format!("a probe certificate from ca/{client_ca}"));
            dialler.identity = Identity::new(origin, chain).map(|mut identity| {
                identity.is_probe = true;
                judge.add_identity(identity)
            });
            dialler.credential = Some(credential);
        }
        let folder = format!(
            "ca/{}/",
            profile.cas[profile.certificates[service.certificate].ca].name
        );
        let cas = judge
            .known
            .iter()
            .filter(|ca| ca.is_current && ca.origin.starts_with(&folder));
        let roots: Vec<_> = cas.map(|ca| ca.certificate.clone()).collect();
        dialler.trust = match roots.is_empty() {
            true => route
                .callers
                .iter()
                .find_map(|caller| self.files.trust_of(*caller)?.id),
            false => Some(judge.add_trust(Trust {
                origin: Origin::foreign(format!("{folder}ca.crt")),
                roots,
                revoked: None,
            })),
        };
        Ok(dialler)
    }
}

/// One finding, where one for each file would hide the cause.
fn no_files(folder: &Folder, install_dir: &Path, has_credentials: bool) -> Finding {
    let severity = if has_credentials {
        Severity::Note
    } else {
        Severity::Error
    };
    let why = if install_dir.is_absolute() {
        "is not there"
    } else {
        "is relative, so it is not read"
    };
    Finding::new(Code::FileMissing, severity, format!("none of {}'s files are at hand", folder.name))
        .detail(format!("the store has no {}, and the install-dir {} {why}", folder.path, install_dir.display()))
        .about([&folder.path])
        .fix("name the store with --dir, or set `install-dir` to the absolute path of this node's folder")
}

/// People add lines of their own, and etcd reads the initial cluster only once.
fn has_settings(installed: &[u8], generated: &[u8]) -> bool {
    let (installed, generated) = (
        String::from_utf8_lossy(installed),
        String::from_utf8_lossy(generated),
    );
    (generated
        .lines()
        .filter(|line| !line.starts_with("ETCD_INITIAL_CLUSTER")))
    .all(|line| installed.lines().any(|own| own.trim() == line.trim()))
}

/// A node's own files, under their paths in the store, and how they differ from the store's.
fn read_installed(judge: &mut Judge, folder: &Folder, dir: &Path, store: &Inventory) -> Inventory {
    let leaves = folder
        .leaves
        .iter()
        .map(|leaf| (leaf.packaging.certificate_path(), leaf.reloads));
    let bundles = folder
        .bundles
        .iter()
        .map(|bundle| (&bundle.path, bundle.reloads));
    let lists = folder
        .bundles
        .iter()
        .filter_map(|bundle| Some((bundle.crl.as_ref()?, true)));
    let settings = folder
        .settings
        .iter()
        .map(|(path, rule)| (path, rule.reloads));
    let public_keys = (folder.key_pairs.iter()).map(|pair| (&pair.public_key, false));
    let compared = leaves.chain(bundles).chain(lists).chain(public_keys);
    let compared: Vec<_> = compared.chain(settings).collect();
    let keys: Vec<_> = (folder.leaves.iter())
        .map(|leaf| leaf.packaging.own_key_path())
        .chain(folder.bundles.iter().filter_map(|b| b.ca_key.clone()))
        .chain(folder.key_pairs.iter().map(|pair| pair.key.clone()))
        .chain(folder.bundles.iter().filter_map(|b| b.no_crl_note()))
        .collect();
    let mut own = Inventory::new();
    for (path, file) in store.below("keys") {
        own.put(path, file.clone());
    }
    for path in compared.iter().map(|(path, _)| *path).chain(&keys) {
        read::add(
            &mut own,
            path.clone(),
            read::regular(&dir.join(folder.relative(path)), MAX_FILE_BYTES),
        );
    }
    let differs = |path: &str| {
        own.get(path)
            .zip(store.get(path))
            .is_some_and(
                |(here, there)| match folder.settings.iter().any(|(own, _)| own == path) {
                    true => !has_settings(here, there),
                    false => {
                        here != there
                            && !Kubeconfig::parse(here).is_copy_of(&Kubeconfig::parse(there))
                    }
                },
            )
    };
    for spec in &folder.leaves {
        let leaf = |files: &Inventory| {
            let file = spec.packaging.certificates_in(files.file(spec.path())?);
            read_certificates(file.bytes())
                .certificates
                .into_iter()
                .next()
        };
        if let Some((uses, stored)) = leaf(&own).zip(leaf(store)) {
            judge.compare_age(folder.name, &uses, &stored);
        }
    }
    let mut differing: Vec<_> = compared
        .into_iter()
        .filter(|(path, _)| differs(path))
        .collect();
    differing.sort_by_key(|(_, reloads)| *reloads);
    if let Some((_, reloads)) = differing.first() {
        let origin = Origin {
            name: dir.display().to_string(),
            holder: Some(folder.name.to_owned()),
            folder: Some(folder.path.clone()),
            reloads: *reloads,
        };
        let files =
            crate::base::text::list(differing.iter().map(|(path, _)| folder.relative(path)));
        let mut finding = served_differs::from_store(&origin, &folder.path);
        let is_settings = |path: &String| folder.settings.iter().any(|(own, _)| own == path);
        if let Some(node) = folder.node.filter(|node| !node.addresses.is_empty())
            && (differing.iter()).any(|(path, reloads)| !reloads && is_settings(path))
        {
            finding.fix = format!("{}; {}", addresses_first(&node.addresses), finding.fix);
        }
        judge.state(finding.detail(format!("they differ in {files}")));
    }
    own
}
