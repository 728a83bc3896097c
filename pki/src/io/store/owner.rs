//! Whose a store is, so that root's run leaves nothing that its owner cannot use.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::process::geteuid;

use crate::base::error::Error;

/// The user and group that new files are given to; none if they are ours to keep.
#[derive(Clone, Copy)]
pub(crate) struct Owner(Option<(u32, u32)>);

/// Not writable by all, whatever the umask: whoever may write in a folder can replace its CAs.
pub(super) fn folders() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o775);
    builder
}

impl Owner {
    /// The CAs' owner, or else the directory's. A volume's top is often root's whoever uses it.
    pub(super) fn of_store(dir: &Path) -> Result<Self, Error> {
        let cas = fs::metadata(dir.join("ca"))
            .ok()
            .filter(|cas| cas.uid() != 0);
        let me = geteuid();
        match cas {
            Some(cas) if me.is_root() => Ok(Self::like(&cas)),
            Some(cas) if cas.uid() != me.as_raw() => Err(Error::Unusable {
                path: dir.display().to_string(),
                cause: format!(
                    "it belongs to user {}, who could not read the keys that user {} writes",
                    cas.uid(),
                    me.as_raw()
                ),
                help: "run this as the store's owner, or as root".into(),
            }),
            _ => Ok(Self::of_folder(dir)),
        }
    }

    /// Only root can give a file away.
    pub(crate) fn of_folder(dir: &Path) -> Self {
        let found = fs::metadata(dir).ok();
        let others = found.filter(|found| found.uid() != 0 && geteuid().is_root());
        others.map_or(Self(None), |found| Self::like(&found))
    }

    fn like(metadata: &Metadata) -> Self {
        Self(Some((metadata.uid(), metadata.gid())))
    }

    /// A file that replaces another keeps that one's owner, who may be the server that reads it.
    pub(crate) fn give(self, file: &fs::File, replaced: Option<&Metadata>) -> io::Result<()> {
        match (replaced, self.0) {
            (Some(old), None) => {
                // For anyone but root this can only keep the group.
                let _ = fchown(file, Some(old.uid()), Some(old.gid()));
                Ok(())
            }
            (Some(old), Some(_)) if old.uid() != 0 => {
                fchown(file, Some(old.uid()), Some(old.gid()))
            }
            (_, Some((user, group))) => fchown(file, Some(user), Some(group)),
            (None, None) => Ok(()),
        }
    }

    /// Makes `path` and any folder above it that is missing.
    pub(crate) fn create_folder(self, path: &Path) -> io::Result<()> {
        match (folders().create(path), path.parent()) {
            (Ok(()), _) if self.0.is_some() => self.give(&fs::File::open(path)?, None),
            (Err(error), _) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
            (Err(error), Some(parent))
                if error.kind() == ErrorKind::NotFound && !parent.exists() =>
            {
                self.create_folder(parent)?;
                self.create_folder(path)
            }
            (made, _) => made,
        }
    }

    /// Closed only once it is the owner's, so that the owner can clear up after a kill.
    pub(super) fn create_private_folder(self, path: &Path) -> io::Result<()> {
        self.create_folder(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o700))
    }
}
