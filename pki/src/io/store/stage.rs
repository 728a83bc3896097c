//! Building each changed folder whole in the journal, and making it durable.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use super::in_shares;
use super::journal::{Changes, MANIFEST, Manifest, Operation, RECEIPT, STAGING, digest, tops_of};
use super::owner::Owner;
use super::sync::{sync, sync_tree};
use crate::base::error::Error;
use crate::base::progress::Stage;
use crate::base::text::hex;
use crate::model::inventory::{File, Inventory};
use crate::model::state;
use crate::x509::crypto::random_bytes;

pub(super) struct Staging<'a> {
    pub(super) dir: &'a Path,
    pub(super) owner: Owner,
    /// The top folders that are on other file systems.
    pub(super) apart: Vec<&'static str>,
    /// The directories in which the store itself is new.
    pub(super) parents: Vec<PathBuf>,
}

/// A change that is written, and not yet durable.
pub(super) struct Built {
    manifest: Manifest,
    /// One for each file system, opened before anything was written to it.
    roots: Vec<(PathBuf, fs::File)>,
}

impl Staging<'_> {
    pub(super) fn build(
        &self,
        after: &Inventory,
        changes: &Changes,
        receipt: &File,
    ) -> Result<Built, Error> {
        let staging = self.dir.join(STAGING);
        (self.owner.create_private_folder(&staging)).map_err(Error::io("create", &staging))?;
        let mut roots = vec![staging.clone()];
        for top in tops_of(changes.keys().copied()) {
            match self.apart.contains(&top) {
                true => roots.push(self.create_apart(top)?),
                false => create_top(&staging, top, self.owner)?,
            }
        }
        let open = |root: &PathBuf| fs::File::open(root).map_err(Error::io("open", root));
        let handles = roots.iter().map(open).collect::<Result<Vec<_>, _>>()?;

        let stage = Stage::begin("writing folders", changes.len());
        let folders = Vec::from_iter(changes);
        let staged = in_shares(&folders).map(|(folder, changed)| {
            let operation = self.folder(after, folder, changed)?;
            stage.step(Ok(((**folder).to_owned(), operation)))
        });
        let manifest: Manifest = staged.collect::<Result<_, Error>>()?;
        let listing = File::public(serde_json::to_vec(&manifest).unwrap_or_default());
        for (name, file) in [(RECEIPT, receipt), (MANIFEST, &listing)] {
            let path = staging.join(name);
            write(&path, file, self.owner, None).map_err(Error::io("write", &path))?;
        }
        let roots = roots.into_iter().zip(handles).collect();
        Ok(Built { manifest, roots })
    }

    pub(super) fn sync(&self, Built { manifest, roots }: Built) -> Result<Manifest, Error> {
        Stage::begin("syncing to disk", 0);
        for (root, handle) in &roots {
            sync_tree(root, handle, manifest.len(), &self.parents)?;
        }
        (self.apart.iter()).try_for_each(|top| sync(&self.dir.join(top)))?;
        Ok(manifest)
    }

    /// The link comes first, so that whatever a kill leaves there can be found. The name is this
    /// run's alone, since two stores may share a folder of CAs.
    fn create_apart(&self, top: &str) -> Result<PathBuf, Error> {
        let suffix = random_bytes::<8>().map_err(Error::crypto("a folder's name"))?;
        let part = Path::new(top).join(format!("{STAGING}-{}", hex(&suffix)));
        let path = self.dir.join(&part);
        symlink(Path::new("..").join(part), self.dir.join(STAGING).join(top))
            .and_then(|()| self.owner.create_private_folder(&path))
            .map_err(Error::io("create", &path))?;
        Ok(path)
    }

    fn folder(
        &self,
        after: &Inventory,
        folder: &str,
        changed: &[(&str, Option<&File>)],
    ) -> Result<Operation, Error> {
        let live = self.dir.join(folder);
        let operation = match fs::symlink_metadata(&live) {
            _ if folder != state::PATH && after.below(folder).next().is_none() => Operation::Remove,
            Ok(found) if found.is_dir() => {
                self.carry_over(folder, changed)?;
                let digests =
                    (changed.iter()).map(|(path, file)| ((*path).to_owned(), file.map(digest)));
                Operation::Swap(digests.collect())
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::io("inspect", &live)(error));
            }
            _ => Operation::Create,
        };
        for (path, file) in changed.iter().filter_map(|(p, file)| Some((p, (*file)?))) {
            let (new, old) = (self.dir.join(STAGING).join(path), self.dir.join(path));
            let may_replace = matches!(operation, Operation::Swap(_)) || folder == state::PATH;
            let replaced = may_replace.then(|| fs::metadata(&old).ok()).flatten();
            write(&new, file, self.owner, replaced).map_err(Error::io("write", &old))?;
        }
        Ok(operation)
    }

    /// Links what does not change into the staged folder, other people's files included, so that
    /// each keeps its inode, owner and times.
    fn carry_over(&self, folder: &str, changed: &[(&str, Option<&File>)]) -> Result<(), Error> {
        let live = self.dir.join(folder);
        let carry = |entry: walkdir::Result<walkdir::DirEntry>| -> io::Result<()> {
            let entry = entry?;
            let path = entry
                .path()
                .strip_prefix(self.dir)
                .map_err(io::Error::other)?;
            let new = self.dir.join(STAGING).join(path);
            if entry.file_type().is_dir() {
                let old = entry.metadata()?;
                self.owner.create_folder(&new)?;
                if old.uid() != 0 {
                    let _ = chown(&new, Some(old.uid()), Some(old.gid()));
                } else {
                    let _ = chown(&new, None, Some(old.gid()));
                }
                return fs::set_permissions(&new, old.permissions());
            }
            if changed.iter().any(|(other, _)| Path::new(other) == path) {
                return Ok(());
            }
            // Some file systems have no hard links.
            fs::hard_link(entry.path(), &new).or_else(|error| match entry.file_type().is_file() {
                true if error.kind() != ErrorKind::CrossesDevices => {
                    fs::copy(entry.path(), &new).map(drop)
                }
                _ => Err(error),
            })
        };
        (WalkDir::new(&live).into_iter().try_for_each(carry))
            .map_err(Error::io("carry over", &live))
    }
}

pub(super) fn create_top(dir: &Path, top: &str, owner: Owner) -> Result<(), Error> {
    let path = dir.join(top);
    match top {
        _ if path.is_dir() => Ok(()),
        "ca" | "keys" => owner.create_private_folder(&path),
        _ => owner.create_folder(&path),
    }
    .map_err(Error::io("create", &path))
}

pub(super) fn write(
    path: &Path,
    file: &File,
    owner: Owner,
    replaced: Option<fs::Metadata>,
) -> io::Result<()> {
    let create = || {
        fs::File::options()
            .write(true)
            .create_new(true)
            .mode(file.mode & 0o666)
            .open(path)
    };
    let mut handle = create().or_else(|error| match (error.kind(), path.parent()) {
        (ErrorKind::NotFound, Some(parent)) => owner.create_folder(parent).and_then(|()| create()),
        _ => Err(error),
    })?;
    owner.give(&handle, replaced.as_ref())?;
    // The umask may only have narrowed it.
    if handle.metadata()?.mode() & 0o7777 != file.mode {
        handle.set_permissions(Permissions::from_mode(file.mode))?;
    }
    handle.write_all(file.bytes())
}
