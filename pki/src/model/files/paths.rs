//! Items' paths: text with `/` between names, as short as can be. The current folder is empty.

use std::path::Path;

pub(crate) fn of(path: &Path) -> String {
    join("", &path.to_string_lossy())
        .trim_end_matches('/')
        .to_owned()
}

/// `name` as seen from `folder`. An empty `name` gives the prefix of all that the folder holds.
pub(crate) fn join(folder: &str, name: &str) -> String {
    let mut path = if name.starts_with('/') { "/" } else { folder }.to_owned();
    for part in name.split('/').filter(|part| *part != ".") {
        if part == ".." && !matches!(file_name(&path), "" | "..") {
            path.truncate(parent(&path).len());
            continue;
        }
        if !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
        path.push_str(part);
    }
    path
}

pub(crate) fn parent(path: &str) -> &str {
    path.rfind('/').map_or("", |slash| &path[..slash.max(1)])
}

/// The folders that hold `path`, nearest first. The last is the empty path, which is above all.
pub(crate) fn above(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(parent(path)), |folder| match *folder {
        "" => None,
        "/" => Some(""),
        folder => Some(parent(folder)),
    })
}

/// The file that `path` is, or is a value of.
pub(crate) fn file_of(path: &str) -> &str {
    path.split(super::NESTED).next().unwrap_or(path)
}

/// That file, and then the folders above it.
pub(crate) fn on_disk(path: &str) -> impl Iterator<Item = &str> {
    let file = file_of(path);
    std::iter::once(file).chain(above(file))
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn has_extension(path: &str, extensions: &[&str]) -> bool {
    (file_name(path).rsplit_once('.')).is_some_and(|(_, own)| {
        extensions
            .iter()
            .any(|known| known.eq_ignore_ascii_case(own))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_path_are_one() {
        for (written, short) in [
            (".", ""),
            ("./a//b/", "a/b"),
            ("../a/../b", "../b"),
            ("/a/../b", "/b"),
        ] {
            assert_eq!(of(Path::new(written)), short);
        }
        assert_eq!(join("etc/pki", "../admin.conf"), "etc/admin.conf");
        assert_eq!(join("etc", "/var/key.pem"), "/var/key.pem");
        assert_eq!(join("etc", ""), "etc/");
    }
}
