//! Links, mounts and permissions that would stop a change halfway, or move a key off the file
//! system where its owner put it. Each is refused before anything is written.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use walkdir::WalkDir;

use super::in_shares;
use super::journal::{Changes, top_of, tops_of};
use crate::base::error::Error;
use crate::model::inventory::{File, Inventory};
use crate::model::state;
use crate::x509::read_key;

/// Returns the top folders that no rename from `dir` reaches.
pub(super) fn check(
    dir: &Path,
    before: &Inventory,
    after: &Inventory,
    changes: &Changes,
) -> Result<Vec<&'static str>, Error> {
    let home = Mount::of(dir).map_err(Error::io("inspect", dir))?;
    let (mut apart, mut mounts) = (Vec::new(), HashMap::new());
    for top in tops_of(changes.keys().copied()) {
        let path = dir.join(top);
        match Mount::of(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            mount => mounts.insert(top, mount.map_err(Error::io("inspect", &path))?),
        };
        require_writable(&path)?;
        apart.extend((mounts[top] != home).then_some(top));
    }
    mounts.insert(state::PATH, home);
    let folders = Vec::from_iter(changes);
    in_shares(&folders).try_for_each(|(folder, changed)| {
        let Some(mount) = mounts.get(top_of(folder)) else {
            return Ok(());
        };
        let is_leaving = **folder != state::PATH && after.below(folder).next().is_none();
        check_folder(dir, folder, *mount, |link| match is_leaving {
            true => Ok(()),
            false => check_link(dir, link, before, changed),
        })
    })?;
    refuse_to_spread_keys(dir, before, after, changes)?;
    Ok(apart)
}

fn check_folder(
    dir: &Path,
    folder: &str,
    mount: Mount,
    check_link: impl Fn(&str) -> Result<(), Error>,
) -> Result<(), Error> {
    let live = dir.join(folder);
    for entry in WalkDir::new(&live).follow_root_links(false) {
        let entry = match entry.map_err(io::Error::from) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entry => entry.map_err(Error::io("list", &live))?,
        };
        let (path, kind) = (entry.path(), entry.file_type());
        if entry.path_is_symlink() {
            check_link(&path.strip_prefix(dir).unwrap_or(path).to_string_lossy())?;
            continue;
        }
        let found = Mount::of(path).map_err(Error::io("inspect", path))?;
        // An overlay gives a file the device of its layer.
        if found.id != mount.id || (kind.is_dir() && found != mount) {
            let cause = "it is a mount, which cannot be changed in one step";
            return Err(refusal(path, cause, one_level_up(folder)));
        }
        if kind.is_dir() {
            require_writable(path)?;
        }
    }
    Ok(())
}

fn check_link(
    dir: &Path,
    link: &str,
    before: &Inventory,
    changed: &[(&str, Option<&File>)],
) -> Result<(), Error> {
    let is_key = before.file(link).is_some_and(File::holds_key);
    for (path, new) in changed {
        let is_sibling = Path::new(path).parent() == Path::new(link).parent();
        // In a CA's folder, keys move from one name to another.
        let is_new_key = new.is_some_and(File::holds_key)
            && (before.file(path).is_none() || top_of(path) == "ca");
        let cause = match new {
            None if *path == link => continue,
            Some(new) if *path == link && before.get(path) == Some(new.bytes()) => {
                let cause = "it is a symbolic link to a key that every user can read";
                return Err(refusal(
                    &dir.join(link),
                    cause,
                    "run `chmod 600` on it".into(),
                ));
            }
            _ if Path::new(path).starts_with(link) => {
                "it is a symbolic link, which cannot be changed in one step".to_owned()
            }
            _ if is_key && is_new_key && is_sibling => {
                format!(
                    "it is a symbolic link, and the key in {path} would not be kept where it leads"
                )
            }
            _ => continue,
        };
        return Err(refusal(&dir.join(link), &cause, one_level_up(link)));
    }
    Ok(())
}

/// Some profiles give nodes a CA's key or a shared one. If its owner keeps that on a file system
/// of its own, the first copy outside must be their doing.
fn refuse_to_spread_keys(
    dir: &Path,
    before: &Inventory,
    after: &Inventory,
    changes: &Changes,
) -> Result<(), Error> {
    let device = |path: &str| {
        let found = Path::new(path)
            .ancestors()
            .map(|p| fs::metadata(dir.join(p)));
        found.flatten().next().map(|found| found.dev())
    };
    let public = |file: &File| Some(read_key(file.bytes()).ok()?.key.public_key().clone());
    let kept_apart = (after.below("ca").chain(after.below("keys")))
        .filter(|(path, file)| file.holds_key() && device(path) != device(""));
    for (source, key) in kept_apart {
        let key = public(key);
        let is_copy = |file: &File| file.holds_key() && key.is_some() && public(file) == key;
        let mut written = changes.values().flatten();
        let copy = written.find(|(path, file)| {
            before.file(path).is_none()
                && device(path) != device(source)
                && file.is_some_and(is_copy)
        });
        let Some((path, _)) = copy else { continue };
        let top = top_of(path);
        if top != "ca" && !before.below(top).any(|(_, file)| is_copy(file)) {
            let cause =
                format!("it would be a copy of {source}, which is kept on another file system");
            let help = format!(
                "put `{top}` on that file system too; with kubeadm, `external-ca = true` gives no node a CA's key"
            );
            return Err(refusal(&dir.join(path), &cause, help));
        }
    }
    Ok(())
}

fn require_writable(path: &Path) -> Result<(), Error> {
    let access = Access::WRITE_OK | Access::EXEC_OK;
    accessat(CWD, path, access, AtFlags::EACCESS).map_err(|error| {
        let cause = format!("it cannot be written: {}", io::Error::from(error));
        let help = "make it writable; if it is another user's, `chown` it to the store's owner";
        refusal(path, &cause, help.into())
    })
}

fn one_level_up(path: &str) -> String {
    match top_of(path) {
        state::PATH => "put the file itself there, and link or mount the whole store".into(),
        top => format!(
            "move the whole `{top}` folder to that place, with the real files in it, and link or mount `{top}` itself"
        ),
    }
}

fn refusal(path: &Path, cause: &str, help: String) -> Error {
    Error::Unusable {
        path: path.display().to_string(),
        cause: cause.to_owned(),
        help,
    }
}

/// A rename works only within one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mount {
    device: u64,
    /// A bind mount has the device of its source. 0 where the system does not say.
    id: u64,
}

impl Mount {
    fn of(path: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(found) =
            rustix::fs::statx(CWD, path, AtFlags::empty(), rustix::fs::StatxFlags::MNT_ID)
        {
            return Ok(Self {
                device: rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor),
                id: found.stx_mnt_id,
            });
        }
        let device = fs::metadata(path)?.dev();
        Ok(Self { device, id: 0 })
    }
}
