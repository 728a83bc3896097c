//! Where a leaf's certificates and key are, in a pair of files or inside a kubeconfig.

use crate::inventory::{File, Inventory};
use crate::kubeconfig;
use crate::profile::Packaging;

impl Packaging<String> {
    /// The chain in the file at [`Self::certificate_path`].
    pub(crate) fn certificates_in(&self, file: &File) -> File {
        match self {
            Self::Pair { .. } => file.clone(),
            Self::Kubeconfig { .. } => {
                let chain = kubeconfig::embedded(file.bytes(), kubeconfig::CERTIFICATE);
                File::secret(chain.unwrap_or_default())
            }
        }
    }

    /// The key in the file at [`Self::key_path`]; none if that is a kubeconfig that only names it.
    pub(crate) fn key_in(&self, file: &File) -> Option<File> {
        match self {
            Self::Pair { .. } => Some(file.clone()),
            Self::Kubeconfig { .. } if kubeconfig::names_its_key(file.bytes()) => None,
            Self::Kubeconfig { .. } => {
                let key = kubeconfig::embedded(file.bytes(), kubeconfig::KEY);
                Some(File::secret(key.unwrap_or_default()))
            }
        }
    }

    /// The same files somewhere else.
    pub(crate) fn with_paths(&self, moved: impl Fn(&str) -> String) -> Self {
        let mut copy = self.clone();
        match &mut copy {
            Self::Pair { certificate, key } => {
                (*certificate, *key) = (moved(certificate), moved(key))
            }
            Self::Kubeconfig { path, .. } => *path = moved(path),
        }
        copy
    }

    /// The file for a key that was made on the node.
    pub(crate) fn own_key_path(&self) -> String {
        match self {
            Self::Pair { key, .. } => key.clone(),
            Self::Kubeconfig { path, .. } => format!("{path}.key"),
        }
    }

    /// The file that a reader of these files takes the key from.
    pub(crate) fn key_path_in(&self, inventory: &Inventory) -> String {
        match inventory.file(self.key_path()) {
            Some(file) if self.key_in(file).is_none() => self.own_key_path(),
            _ => self.key_path().clone(),
        }
    }
}
