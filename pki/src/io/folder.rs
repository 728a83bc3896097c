//! Files outside a store: a node's own folder, or a folder of requests.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::base::error::Error;
use crate::io::store::owner::Owner;
use crate::io::store::{Store, read};
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory};

impl Cluster {
    /// Where a node keeps its own files: `install-dir` if that is absolute, else its folder of
    /// `store`. It is an error if `node` is not one of the active nodes.
    pub fn node_dir(&self, node: &str, store: &Store) -> Result<PathBuf, Error> {
        let name = self.0.nodes[self.0.node_index(node)?].name.as_str();
        Ok(match Path::new(self.0.install_dir()) {
            dir if dir.is_absolute() => dir.to_owned(),
            _ if store.is_encrypted() => {
                return Err(Error::argument(
                    format!(
                        "{} is encrypted, and the node's keys would lie in it in plain",
                        store.dir().display()
                    ),
                    "set `install-dir` to an absolute path, or name another folder with --dir",
                ));
            }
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
        let owner = Owner::of_folder(dir.as_ref());
        for (name, file) in self.changes_from(before) {
            if !(Path::new(name).components()).all(|part| matches!(part, Component::Normal(_))) {
                let cause = format!("{name:?} is not a path inside a folder");
                return Err(Error::argument(cause, "leave it out"));
            }
            let path = dir.as_ref().join(name);
            let Some(file) = file else {
                removed.push(path);
                continue;
            };
            refuse_key_beside_link(&path, file)?;
            // A link's target is replaced, so that a key stays where its owner put it.
            let path = fs::canonicalize(&path).unwrap_or(path);
            let temporary = stage(&path, file, owner).map_err(Error::io("write", &path))?;
            staged.push((temporary, path, name));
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

/// A key that waits to replace a linked one would lie on another file system than that.
fn refuse_key_beside_link(path: &Path, file: &File) -> Result<(), Error> {
    let in_use = path.with_extension("");
    if !file.holds_key() || path.is_symlink() || !in_use.is_symlink() {
        return Ok(());
    }
    Err(Error::Unusable {
        path: in_use.display().to_string(),
        cause: "it is a symbolic link, and its successor would not be kept where it leads".into(),
        help: "link or mount the whole folder instead".into(),
    })
}

fn stage(path: &Path, file: &File, owner: Owner) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    owner.create_folder(folder)?;
    // It is 0600 from the start.
    let mut temporary = NamedTempFile::new_in(folder)?;
    temporary.write_all(file.bytes())?;
    let handle = temporary.as_file();
    owner.give(handle, fs::metadata(path).ok().as_ref())?;
    handle.set_permissions(Permissions::from_mode(file.mode))?;
    handle.sync_all()?;
    Ok(temporary)
}

fn replace(temporary: NamedTempFile, path: &Path) -> io::Result<()> {
    temporary.persist(path)?;
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}
