//! Whether the user that a server runs as may read its files, by their modes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::disk::Disk;
use crate::model::files::{NESTED, paths};
use crate::model::servers::{Account, Barrier, Server};

pub(super) fn check(server: &mut Server, disk: &Disk) {
    let Some(account) = server
        .account
        .clone()
        .filter(|own| !["root", "0"].contains(&own.user.as_str()))
    else {
        return;
    };
    let (users, groups) = (table("/etc/passwd"), table("/etc/group"));
    let ids = ids(&account, &users, &groups);
    let mut is_unknown = false;
    for index in 0..server.settings.len() {
        let setting = &server.settings[index];
        let located = setting
            .path
            .as_ref()
            .filter(|path| !path.contains(NESTED) && disk.has(path));
        let Some((located, path)) = located.zip(server.outside(&setting.value)) else {
            continue;
        };
        let Some((user, member_of)) = ids.as_ref().filter(|_| disk.is_original(&path, located))
        else {
            is_unknown = true;
            continue;
        };
        // A container's way starts at its volume.
        let volumes = server
            .mounts
            .iter()
            .flatten()
            .filter_map(|mount| mount.outside.as_deref());
        let top = volumes
            .filter(|volume| paths::below(&path, volume).is_some())
            .max_by_key(|volume| volume.len());
        let real = fs::canonicalize(located).ok().filter(|_| top.is_none());
        let mut way = Vec::from_iter(
            Path::new(located)
                .ancestors()
                .chain(real.iter().flat_map(|real| real.ancestors())),
        );
        way.retain(|step| top.is_none_or(|top| step.starts_with(top)));
        let barrier = way.into_iter().rev().find_map(|step| {
            let file = fs::metadata(step).ok()?;
            let shift = match (file.uid() == *user, member_of.contains(&file.gid())) {
                (true, _) => 6,
                (_, true) => 3,
                _ => 0,
            };
            let needed = if file.is_dir() { 0o1 } else { 0o4 };
            // An ACL may let the user in, whatever the mode says.
            let has_acl = || {
                rustix::fs::getxattr(step, "system.posix_acl_access", &mut [0_u8; 0][..]).is_ok()
            };
            (file.mode() >> shift & needed == 0 && !has_acl()).then(|| Barrier {
                path: step.to_string_lossy().into_owned(),
                is_folder: file.is_dir(),
                mode: file.mode() & 0o777,
                owner: name_of(&users, file.uid()),
                user: name_of(&users, *user),
            })
        });
        server.settings[index].barrier = barrier;
    }
    if is_unknown {
        server.skipped.push((
            format!(
                "whether the user {} may read the files of {}",
                account.user, server.source
            ),
            "that takes the host itself, with the user in its /etc/passwd".into(),
        ));
    }
}

/// The number of a user, and those of its groups, its own first.
#[cfg(feature = "net")]
pub(crate) fn ids_of(account: &Account) -> Option<(u32, Vec<u32>)> {
    let (users, groups) = (table("/etc/passwd"), table("/etc/group"));
    let (user, all) = ids(account, &users, &groups)?;
    let number = |name: &String| {
        groups
            .iter()
            .find(|row| row[0] == *name)
            .map_or(name, |row| &row[2])
            .parse()
            .ok()
    };
    let usual = || {
        users.iter().find(|row| row[2] == user.to_string())?[3]
            .parse()
            .ok()
    };
    let own = account.groups.first().map_or_else(usual, number);
    Some((user, own.into_iter().chain(all).collect()))
}

/// The fields of each line. A static binary cannot ask a directory service.
fn table(path: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let rows = text
        .lines()
        .map(|line| Vec::from_iter(line.split(':').map(str::to_owned)));
    rows.filter(|row| row.len() >= 4).collect()
}

fn ids(
    account: &Account,
    users: &[Vec<String>],
    groups: &[Vec<String>],
) -> Option<(u32, Vec<u32>)> {
    let row = users.iter().find(|row| row[0] == account.user);
    let user = row.map_or(&account.user, |row| &row[2]).parse().ok()?;
    let is_member = |group: &&Vec<String>| {
        account.groups.contains(&group[0]) || group[3].split(',').any(|name| name == account.user)
    };
    let all = (groups.iter().filter(is_member).map(|group| &group[2]))
        .chain(row.map(|row| &row[3]))
        .chain(&account.groups);
    Some((user, all.filter_map(|id| id.parse().ok()).collect()))
}

fn name_of(users: &[Vec<String>], id: u32) -> String {
    let id = id.to_string();
    users
        .iter()
        .find(|row| row[2] == id)
        .map_or(id, |row| row[0].clone())
}
