//! Files outside a store: a node's own folder, or a folder of requests.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::cluster::Cluster;
use crate::error::Error;
use crate::inventory::{File, Inventory};
use crate::store::{Store, read};

impl Cluster {
    /// Where a node keeps its own files: `install-dir` if that is absolute, else its folder of
    /// `store`.
    #[doc(hidden)]
    pub fn node_dir(&self, node: &str, store: &Store) -> Result<PathBuf, Error> {
        let name = self.0.nodes[self.0.node_index(node)?].name.as_str();
        Ok(match Path::new(self.0.install_dir()) {
            dir if dir.is_absolute() => dir.to_owned(),
            _ => store.dir().join("nodes").join(name),
        })
    }
}

impl Inventory {
    /// Reads every file below `dir`, by its path from there.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let dir = dir.as_ref();
        fs::read_dir(dir).map_err(Error::io("read", dir))?;
        let mut inventory = Self::new();
        read::tree(dir, "", &mut inventory);
        Ok(inventory)
    }

    /// Changes the files below `dir` from `before` to these, and returns the paths written.
    ///
    /// Each file is replaced in one step, and none is until all are on disk. For a store, use
    /// [`Store::update`](crate::Store::update).
    pub fn save(&self, dir: impl AsRef<Path>, before: &Self) -> Result<Vec<String>, Error> {
        let (mut staged, mut removed) = (Vec::new(), Vec::new());
        for (name, file) in self.changes_from(before) {
            if !(Path::new(name).components()).all(|part| matches!(part, Component::Normal(_))) {
                let cause = format!("{name:?} is not a path inside a folder");
                return Err(Error::argument(cause, "leave it out"));
            }
            let path = dir.as_ref().join(name);
            match file.map(|file| stage(&path, file)) {
                Some(temporary) => {
                    staged.push((temporary.map_err(Error::io("write", &path))?, path, name));
                }
                None => removed.push(path),
            }
        }
        let mut written = Vec::new();
        for (temporary, path, name) in staged {
            replace(temporary, &path).map_err(Error::io("write", &path))?;
            written.push(name.to_owned());
        }
        for path in removed {
            fs::remove_file(&path).map_err(Error::io("remove", &path))?;
        }
        Ok(written)
    }
}

fn stage(path: &Path, file: &File) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // It is 0600 from the start.
    let mut temporary = NamedTempFile::new_in(folder)?;
    temporary.write_all(file.bytes())?;
    let handle = temporary.as_file();
    if let Ok(old) = fs::metadata(path) {
        // The server may run as another user. Only root can keep that, and only root needs to.
        let _ = fchown(handle, Some(old.uid()), Some(old.gid()));
    }
    handle.set_permissions(Permissions::from_mode(file.mode))?;
    handle.sync_all()?;
    Ok(temporary)
}

fn replace(temporary: NamedTempFile, path: &Path) -> io::Result<()> {
    temporary.persist(path)?;
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}
