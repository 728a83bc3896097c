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

/// Like [`join`], where an empty `rest` gives the folder itself.
pub(crate) fn under(folder: &str, rest: &str) -> String {
    match rest {
        "" => folder.to_owned(),
        rest => join(folder, rest),
    }
}

/// What follows `folder` in `path`, if it is that or lies in it.
pub(crate) fn below<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    (rest.strip_prefix('/')).or((rest.is_empty() || folder.is_empty()).then_some(rest))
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

/// A folder, and a name without the words that only say what kind of file it is.
pub(crate) fn stem(path: &str) -> (&str, String) {
    const KINDS: [&str; 11] = [
        "crt",
        "cert",
        "cer",
        "certificate",
        "fullchain",
        "pem",
        "der",
        "key",
        "privkey",
        "private",
        "pkcs8",
    ];
    let name = file_name(path).to_ascii_lowercase();
    let words = name
        .split(['.', '-', '_'])
        .filter(|word| !KINDS.contains(word));
    (parent(path), Vec::from_iter(words).join("-"))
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
