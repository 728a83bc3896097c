//! Where a leaf's certificates and key are, in a pair of files or inside a kubeconfig.

use crate::model::inventory::File;
use crate::model::kubeconfig::{Credential, Kubeconfig};
use crate::model::profile::Packaging;

impl Packaging<String> {
    /// The chain in the file at [`Self::certificate_path`].
    pub(crate) fn certificates_in(&self, file: &File) -> File {
        match self {
            Self::Pair { .. } => file.clone(),
            Self::Kubeconfig { .. } => embedded(Kubeconfig::parse(file.bytes()).certificate()),
        }
    }

    /// The key in the file at [`Self::key_path`]; none if that is a kubeconfig that only names it.
    pub(crate) fn key_in(&self, file: &File) -> Option<File> {
        match self {
            Self::Pair { .. } => Some(file.clone()),
            Self::Kubeconfig { .. } => match Kubeconfig::parse(file.bytes()).key() {
                Some(Credential::File(_)) => None,
                key => Some(embedded(key)),
            },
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

    /// The chain that a reader of these files takes.
    #[cfg(feature = "net")]
    pub(crate) fn chain(
        &self,
        inventory: &crate::model::inventory::Inventory,
    ) -> Vec<crate::x509::Certificate> {
        let file = inventory.file(self.certificate_path());
        file.map(|file| {
            crate::x509::read_certificates(self.certificates_in(file).bytes()).certificates
        })
        .unwrap_or_default()
    }

    /// The key that a reader of these files takes.
    #[cfg(feature = "net")]
    pub(crate) fn private_key(
        &self,
        inventory: &crate::model::inventory::Inventory,
    ) -> Option<crate::x509::crypto::PrivateKey> {
        let inside = self.key_in(inventory.file(self.key_path())?);
        let file = inside.or_else(|| inventory.file(&self.own_key_path()).cloned())?;
        Some(crate::x509::read_key(file.bytes()).ok()?.key)
    }
}

fn embedded(credential: Option<&Credential>) -> File {
    File::secret(credential.and_then(Credential::bytes).unwrap_or_default())
}
