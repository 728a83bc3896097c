//! What etcd's data folder shows.

use std::{fs, io};

use crate::model::servers::Server;

/// `wal.Exist`, by which etcd tells a restart from a first start. None if its folder is not known.
pub(super) fn has_data(etcd: &Server) -> Option<bool> {
    let own = etcd.value("wal-dir").map(str::to_owned);
    let folder = etcd.outside(&own.or_else(|| member_path(etcd, "wal"))?)?;
    match names_in(&folder) {
        Ok(names) => Some(names.iter().any(|name| name.ends_with(".wal"))),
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
    let Some(folder) = snapshot_folder(etcd) else {
        return false;
    };
    let database = format!("{folder}/db");
    // A restore writes a snapshot. Members publish their URLs through raft, once they have a quorum.
    names_in(&folder).is_ok_and(|names| !names.iter().any(|name| name.ends_with(".snap")))
        && fs::metadata(&database).is_ok_and(|file| file.len() <= LARGEST_BLANK)
        && fs::read(&database).is_ok_and(|all| memchr::memmem::find(&all, b"clientURLs").is_none())
}

/// A restore writes a snapshot of term 1, which no leader has. It looks to raft like the log that
/// any founding member starts with, so an empty one would be taken to have the data.
pub(super) fn is_restored(etcd: &Server) -> bool {
    let names = snapshot_folder(etcd).and_then(|folder| names_in(&folder).ok());
    (names.iter().flatten())
        .any(|name| name.starts_with("0000000000000001-") && name.ends_with(".snap"))
}

fn snapshot_folder(etcd: &Server) -> Option<String> {
    etcd.outside(&member_path(etcd, "snap")?)
}

fn member_path(etcd: &Server, name: &str) -> Option<String> {
    let unset = || {
        etcd.lacks("data-dir")
            .then(|| format!("{}.etcd", etcd.value("name").unwrap_or("default")))
    };
    let dir = etcd.value("data-dir").map(str::to_owned).or_else(unset)?;
    Some(format!("{dir}/member/{name}"))
}

fn names_in(folder: &str) -> io::Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    fs::read_dir(folder)?.map(|entry| entry.map(name)).collect()
}
