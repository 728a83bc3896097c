//! What etcd's data folder shows.

use std::{fs, io};

use crate::model::servers::Server;

/// `wal.Exist`, by which etcd tells a restart from a first start. None if its folder is not known.
pub(super) fn has_data(etcd: &Server) -> Option<bool> {
    let own = etcd.value("wal-dir").map(str::to_owned);
    let folder = etcd.outside(&own.or_else(|| member_path(etcd, "wal"))?)?;
    match has_any(&folder, "wal") {
        Ok(answer) => Some(answer),
        Err(error) => {
            (error.kind() == io::ErrorKind::NotFound && folder.starts_with('/')).then_some(false)
        }
    }
}

/// Whether the member has surely never had a quorum, and was not restored from a backup.
///
/// Its own member list cannot tell: that shows no client URLs after a restore, nor while the log is
/// replayed at a start.
pub(super) fn is_blank(etcd: &Server) -> bool {
    // bbolt grows a file by 16 MiB at a time.
    const LARGEST_BLANK: u64 = 32 << 20;
    let Some(folder) = member_path(etcd, "snap").and_then(|path| etcd.outside(&path)) else {
        return false;
    };
    let database = format!("{folder}/db");
    // A restore writes a snapshot. Members publish their URLs through raft, once they have a quorum.
    has_any(&folder, "snap").is_ok_and(|has_one| !has_one)
        && fs::metadata(&database).is_ok_and(|file| file.len() <= LARGEST_BLANK)
        && fs::read(&database).is_ok_and(|all| memchr::memmem::find(&all, b"clientURLs").is_none())
}

fn member_path(etcd: &Server, name: &str) -> Option<String> {
    let unset = || {
        etcd.lacks("data-dir")
            .then(|| format!("{}.etcd", etcd.value("name").unwrap_or("default")))
    };
    let dir = etcd.value("data-dir").map(str::to_owned).or_else(unset)?;
    Some(format!("{dir}/member/{name}"))
}

fn has_any(folder: &str, extension: &str) -> io::Result<bool> {
    let mut entries = fs::read_dir(folder)?.flatten();
    Ok(entries.any(|entry| entry.path().extension().is_some_and(|own| own == extension)))
}
