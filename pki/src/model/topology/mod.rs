//! Who listens, who calls, and which files each of them reads.
//!
//! A cluster file with its profile gives a topology, and so do the layouts that an audit
//! recognises. The checks of files and links read nothing else, so the same bytes get one verdict.

mod routes;

pub(crate) use routes::{Caller, Endpoint, Listener, Party, PlannedLink, Route, Routes, Terms};

use crate::base::name::Host;
use crate::x509::{Certificate, Purpose};

pub(crate) struct Topology<'a> {
    pub(crate) routes: &'a Routes<'a>,
    pub(crate) pairs: Vec<Pair<'a>>,
    pub(crate) bundles: Vec<Bundle<'a>>,
    pub(crate) key_pairs: Vec<KeyPair<'a>>,
    pub(crate) kubeconfigs: Vec<FileRef<'a>>,
    /// Keys that nothing is known to load, and files that should be there and are not.
    pub(crate) others: Vec<(FileRef<'a>, FileKind)>,
}

impl<'a> Topology<'a> {
    pub(crate) fn new(routes: &'a Routes<'a>) -> Self {
        Self {
            routes,
            pairs: Vec::new(),
            bundles: Vec::new(),
            key_pairs: Vec::new(),
            kubeconfigs: Vec::new(),
            others: Vec::new(),
        }
    }
}

/// One pair, or one bundle, of one [`Party`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub(crate) folder: usize,
    pub(crate) index: usize,
}

/// A file, or a value inside one, and why we look at it.
#[derive(Clone)]
pub(crate) struct FileRef<'a> {
    /// Its key among the [`Files`](crate::model::files::Files).
    pub(crate) path: String,
    pub(crate) origin: Origin,
    pub(crate) named_by: NamedBy<'a>,
    /// True if a server is known to load it, so that a flaw in it is an error.
    pub(crate) is_loaded: bool,
}

impl<'a> FileRef<'a> {
    /// Another tool's file.
    pub(crate) fn foreign(path: &str, named_by: NamedBy<'a>, is_loaded: bool) -> Self {
        Self {
            path: path.to_owned(),
            origin: Origin::foreign(path),
            named_by,
            is_loaded,
        }
    }
}

/// What says that a file is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NamedBy<'a> {
    /// The profile's rule of this name.
    Rule(&'a str),
    Layout(&'a str),
    /// A setting in this file, such as a kubeconfig.
    Setting {
        file: &'a str,
        name: &'a str,
    },
    /// A server's setting, which has been seen to name a file that is there.
    Server,
    /// This kubeconfig should name it, and does not.
    Omission(&'a str),
    /// It is the key of this certificate.
    Certificate(&'a str),
    /// It was merely found.
    Nothing,
    /// It was found, and looks like a backup.
    Backup,
}

/// What findings call a file or a server, and so what advice fits it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// A path or a URL.
    pub(crate) name: String,
    /// The node or client that holds it.
    pub(crate) holder: Option<String>,
    /// The store folder that `issue` keeps it in; none for other tools' files.
    pub(crate) folder: Option<String>,
    /// Whether its reader takes a new file without a restart.
    pub(crate) reloads: bool,
}

impl Origin {
    pub(crate) fn foreign(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            holder: None,
            folder: None,
            reloads: false,
        }
    }

    /// The same, where its reader must restart for more than this file.
    pub(crate) fn restarted(&self) -> Self {
        Self {
            reloads: false,
            ..self.clone()
        }
    }

    /// Whether it is the store's copy of a holder's file, which the holder need not have.
    pub(crate) fn is_in_store(&self) -> bool {
        (self.folder.as_ref()).is_some_and(|folder| self.name.starts_with(folder))
    }

    /// Its holder's name, or else its own.
    pub(crate) fn who(&self) -> &str {
        self.holder.as_deref().unwrap_or(&self.name)
    }
}

/// A certificate file that is presented in a handshake, with its key.
pub(crate) struct Pair<'a> {
    pub(crate) certificate: FileRef<'a>,
    /// None if it is not meant to be at hand.
    pub(crate) key: Option<FileRef<'a>>,
    /// Its node made the key, so `issue` cannot bring that back.
    pub(crate) is_key_node_made: bool,
    /// Empty if they are not known.
    pub(crate) purposes: &'a [Purpose],
    /// The path of the bundle that it must chain to.
    pub(crate) trust: Option<String>,
    /// The path of a list that holds it, where its bundle has none of its own.
    pub(crate) revoked_by: Option<&'a str>,
    /// The path of the bundle inside its kubeconfig, which it checks servers against.
    pub(crate) own_trust: Option<String>,
    /// Names that are dialled, as someone wrote them.
    pub(crate) hosts: Vec<&'a str>,
    pub(crate) expectation: Expectation,
    /// Nothing but etcd loads or verifies it, so etcd's version decides.
    pub(crate) is_etcds: bool,
    /// Set if a listener or a caller presents it.
    pub(crate) slot: Option<Slot>,
    /// Pairs with the same value are on nodes that must accept each other's certificates.
    pub(crate) shared_ca: Option<(&'a str, &'a str)>,
}

impl<'a> Pair<'a> {
    pub(crate) fn new(certificate: FileRef<'a>) -> Self {
        Self {
            certificate,
            key: None,
            is_key_node_made: false,
            purposes: &[],
            trust: None,
            revoked_by: None,
            own_trust: None,
            hosts: Vec::new(),
            expectation: Expectation::default(),
            is_etcds: false,
            slot: None,
            shared_ca: None,
        }
    }
}

/// What the cluster file says of a certificate.
#[derive(Clone, Default)]
pub(crate) struct Expectation {
    /// The index of the node that presents it.
    pub(crate) node: Option<usize>,
    /// The origin of the CA that ought to have signed it.
    pub(crate) ca: Option<String>,
    pub(crate) wanted: Vec<Wanted>,
}

#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(crate) host: Host,
    /// Whether something fails without it, even if no link in the report does.
    pub(crate) is_needed: bool,
}

/// A file of CAs.
pub(crate) struct Bundle<'a> {
    pub(crate) file: FileRef<'a>,
    /// The key that signs with its first CA.
    pub(crate) key: Option<FileRef<'a>>,
    pub(crate) crl: Option<FileRef<'a>>,
    /// Its name in a profile or a layout.
    pub(crate) role: Option<&'a str>,
    /// etcd loads it, and so reads its `crl`, and takes each block in it for a certificate.
    pub(crate) is_etcds: bool,
    /// Set if a listener or a caller checks against it.
    pub(crate) slot: Option<Slot>,
}

impl<'a> Bundle<'a> {
    pub(crate) fn new(file: FileRef<'a>) -> Self {
        Self {
            file,
            key: None,
            crl: None,
            role: None,
            is_etcds: false,
            slot: None,
        }
    }
}

/// A key with no certificate, like kubeadm's `sa.key`, and the file of keys that its node accepts.
pub(crate) struct KeyPair<'a> {
    pub(crate) key: FileRef<'a>,
    pub(crate) public_key: FileRef<'a>,
    /// Pairs with the same value must accept each other's keys.
    pub(crate) group: Option<(&'a str, &'a str)>,
    /// The path of the store's own copy, which `issue` hands out.
    pub(crate) stored: Option<String>,
}

/// What a file is for, which decides whether it may be made anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// A leaf's certificate or key, or a kubeconfig.
    Leaf,
    Bundle,
    CaKey,
    /// Like kubeadm's `sa.key`.
    SharedKey,
    /// Like kubeadm's `sa.pub`.
    SharedPublicKey,
    Unknown,
}

impl FileKind {
    /// Of a file that holds these certificates.
    pub(crate) fn holding(certificates: &[Certificate]) -> Self {
        match certificates {
            [] => Self::Unknown,
            all if all.iter().all(is_authority) => Self::Bundle,
            _ => Self::Leaf,
        }
    }

    /// Of the key that goes with a certificate file of this kind.
    pub(crate) fn key(self) -> Self {
        match self {
            Self::Bundle => Self::CaKey,
            other => other,
        }
    }
}

/// Version 1 has no extensions to say so.
pub(crate) fn is_authority(certificate: &Certificate) -> bool {
    certificate.is_ca() || (certificate.version() < 3 && certificate.is_self_issued())
}
