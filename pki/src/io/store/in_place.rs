//! Finishing a decided change file by file, where its folder turns out not to be renamable: in an
//! overlay's lower layer, or in a journal that was staged on another file system than its target.
//!
//! The staged files stay until all are in place, so a kill only means doing it again.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::journal::{COMMIT, Operation, absent_is_fine, is_in_store};
use super::owner::Owner;
use super::sync::sync_all;
use super::{read, stage};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::model::state;

pub(super) fn apply(
    dir: &Path,
    folder: &str,
    operation: &Operation,
    owner: Owner,
) -> Result<(), Error> {
    let (commit, live) = (dir.join(COMMIT), dir.join(folder));
    let (mut written, mut removed) = (Vec::new(), Vec::new());
    match operation {
        Operation::Remove => {
            return match fs::remove_dir_all(&live) {
                // An empty mount point is as good as gone.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(()),
                done => absent_is_fine(done).map_err(Error::io("remove", &live)),
            };
        }
        Operation::Swap(files) => {
            for (path, digest) in files.iter().filter(|(path, _)| is_in_store(path)) {
                let list = if digest.is_some() {
                    &mut written
                } else {
                    &mut removed
                };
                list.push(PathBuf::from(path));
            }
        }
        Operation::Create => {
            for entry in WalkDir::new(commit.join(folder)) {
                let entry = entry.map_err(|error| Error::io("list", &commit)(error.into()))?;
                let path = entry.path().strip_prefix(&commit).ok();
                written.extend(
                    path.filter(|_| entry.file_type().is_file())
                        .map(Path::to_owned),
                );
            }
            if folder != state::PATH {
                refuse_to_overwrite(dir, &written)?;
            }
        }
    }
    for path in &written {
        let target = dir.join(path);
        copy(&commit.join(path), &target, owner).map_err(Error::io("write", &target))?;
    }
    let touched = (written.iter()).flat_map(|path| path.ancestors().map(|path| dir.join(path)));
    sync_all(&distinct(touched))?;
    for path in removed.iter().map(|path| dir.join(path)) {
        absent_is_fine(fs::remove_file(&path)).map_err(Error::io("remove", &path))?;
    }
    sync_all(&[live])
}

/// The folder was absent when the change was made, perhaps with its file system, and may be a CA's.
fn refuse_to_overwrite(dir: &Path, paths: &[PathBuf]) -> Result<(), Error> {
    let read = |path: PathBuf| read::regular(&path, u64::from(u32::MAX)).ok();
    for path in paths {
        let files = read(dir.join(path)).zip(read(dir.join(COMMIT).join(path)));
        if files.is_some_and(|(live, staged)| !staged.bytes().starts_with(live.bytes())) {
            return Err(Error::Unusable {
                path: dir.join(path).display().to_string(),
                cause: "an interrupted change took it for absent, and would replace it".into(),
                help: format!(
                    "to give that change up, move {} out of the store",
                    dir.join(COMMIT).display()
                ),
            });
        }
    }
    Ok(())
}

/// Into the file that is there, since that may be a link or a mount.
fn copy(from: &Path, to: &Path, owner: Owner) -> io::Result<()> {
    let file = read::regular(from, u64::from(u32::MAX))?;
    match fs::File::options().write(true).truncate(true).open(to) {
        Err(error) if error.kind() == ErrorKind::NotFound => stage::write(to, &file, owner, None),
        handle => {
            let mut handle = handle?;
            handle.set_permissions(Permissions::from_mode(file.mode))?;
            handle.write_all(file.bytes())
        }
    }
}
