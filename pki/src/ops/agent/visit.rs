//! One run of `apply` on one host: its lock, what it was offered, and what it has staged.

use std::collections::HashSet;
use std::fs::{self, OpenOptions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::time::Duration;

use super::Trouble;
use super::home::Home;
use super::requests::{Begin, Offer, Parcel, Restart, Validate};
use crate::base::error::Error;
use crate::ca::node_keys::{install_certificates, request_certificates};
use crate::io::install::{self, Target};
use crate::io::store::Store;
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::ops::validate::Validation;
use crate::report::Report;
use crate::x509::crypto::{KeyAlgorithm, PrivateKey};

const LOCK: &str = "/run/certspan.lock";

pub(super) struct Visit {
    pub(super) cluster: Cluster,
    pub(super) node: Option<usize>,
    /// With the node's own keys put in.
    pub(super) offer: Offer,
    /// For the kubelet, should it need one.
    pub(super) kubelet_key: PrivateKey,
    /// What is installed is again what is wanted.
    pub(super) is_rolled_back: bool,
    /// Servers that cannot be seen, whose command has run since the offer.
    pub(super) restarted: HashSet<String>,
    /// The keys that requests were made for.
    own_keys: Option<Inventory>,
    staged: Vec<Target>,
    _lock: fs::File,
}

impl Visit {
    /// None if another holds the lock for longer than a killed run's agent would.
    pub(super) async fn begin(Begin { cluster, node }: Begin) -> Result<Option<Self>, Error> {
        let open = (OpenOptions::new().append(true).create(true).mode(0o600)).open(LOCK);
        let lock = open.map_err(Error::io("open", LOCK.as_ref()))?;
        for _ in 0..100 {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(30)).await
                }
                Err(TryLockError::Error(error)) => {
                    return Err(Error::io("lock", LOCK.as_ref())(error));
                }
                Ok(()) => {
                    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256);
                    return Ok(Some(Self {
                        cluster,
                        node,
                        offer: Offer::default(),
                        kubelet_key: key.map_err(Error::crypto("a key"))?,
                        is_rolled_back: false,
                        restarted: HashSet::new(),
                        own_keys: None,
                        staged: Vec::new(),
                        _lock: lock,
                    }));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn home(&self) -> Result<Home<'_>, Error> {
        Home::of(self)
    }

    pub(super) fn make_requests(&mut self, rekey: bool) -> Result<Parcel, Trouble> {
        let (home, mut keys) = (self.home()?, Inventory::new());
        let folder = home.folder()?;
        for packaging in folder.leaves.iter().map(|leaf| &leaf.packaging) {
            for path in [packaging.key_path(), &packaging.own_key_path()] {
                if let Some(file) = Target::of(home.place(path)).read()? {
                    keys.put(folder.relative(path), file);
                }
            }
        }
        let made = request_certificates(&self.cluster, folder.name, &keys, rekey)?;
        self.own_keys = Some(made.folder);
        Ok(Parcel(made.requests))
    }

    pub(super) fn take(&mut self, mut offer: Offer) -> Result<(), Trouble> {
        if let Some(keys) = &self.own_keys {
            offer.files.0 =
                install_certificates(&self.cluster, self.name()?, keys, &offer.files.0)?;
        }
        if offer
            .kubelet
            .as_ref()
            .is_some_and(|own| own.chain.is_empty())
        {
            self.kubelet_key =
                PrivateKey::generate(KeyAlgorithm::EcdsaP256).map_err(Error::crypto("a key"))?;
        }
        (self.offer, self.is_rolled_back) = (offer, false);
        self.restarted.clear();
        Ok(())
    }

    pub(super) fn stage(&mut self) -> Result<(), Trouble> {
        for file in self.home()?.survey()?.files {
            file.target.discard();
            if file.differs {
                self.staged.push(file.target.clone());
                file.target.stage(&file.content, file.access)?;
            }
        }
        Ok(())
    }

    pub(super) fn install(&mut self, only_leaves: bool) -> Result<(), Trouble> {
        let mut files = self.home()?.survey()?.files;
        files.retain(|file| file.is_leaf || !only_leaves);
        let (differing, same): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.differs);
        if let Some(file) = differing
            .iter()
            .find(|file| !self.staged.contains(&file.target))
        {
            return Err(format!("{} has changed since this run looked at it", file.path).into());
        }
        install::install(&Vec::from_iter(differing.iter().map(|file| &file.target)))?;
        for file in differing {
            self.staged.retain(|staged| *staged != file.target);
            if let Some(link) = &file.link {
                symlink(&file.path, link).map_err(Error::io("create", link.as_ref()))?;
            }
        }
        let mut misowned = same.into_iter().filter(|file| file.is_misowned());
        Ok(misowned.try_for_each(|file| file.target.set_access(file.access))?)
    }

    pub(super) fn commit(&self) -> Result<(), Trouble> {
        let (home, survey) = (self.home()?, self.home()?.survey()?);
        install::commit(&survey.unproved())?;
        home.remove_idle_signer(&survey)
    }

    pub(super) fn roll_back(&mut self) -> Result<(), Trouble> {
        install::roll_back(&self.home()?.survey()?.unproved())?;
        self.is_rolled_back = true;
        Ok(())
    }

    pub(super) async fn restart(&mut self, request: &Restart) -> Result<(), Trouble> {
        self.home()?.restart(request).await?;
        self.restarted.insert(request.daemon.clone());
        Ok(())
    }

    pub(super) async fn rehearse(&self, wait: Duration) -> Result<Report, Trouble> {
        let files = self.offer.files.0.moved_to(&self.home()?.folder()?.path);
        let validation = self.validation()?.inventory(files).wait(wait);
        Ok(validation.preflight(|_| {}).await?)
    }

    /// With an empty store, so that only the installed files are read.
    pub(super) async fn validate(
        &self,
        Validate { only, wait }: Validate,
    ) -> Result<Report, Trouble> {
        let empty = tempfile::tempdir()?;
        let validation = self.validation()?.store(Store::new(empty.path()));
        Ok(validation.only(only).wait(wait).run().await?)
    }

    fn validation(&self) -> Result<Validation, Trouble> {
        Ok(Validation::of_cluster(&self.cluster).on_node(self.name()?))
    }

    fn name(&self) -> Result<&str, Trouble> {
        let name = self
            .node
            .and_then(|node| self.cluster.node_names().nth(node));
        Ok(name.ok_or("this host is no active node")?)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.staged.iter().for_each(Target::discard);
    }
}
