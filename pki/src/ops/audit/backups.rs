//! Copies that someone kept beside the real thing, such as `ca.crt.old` or `pki-20240131`.

use std::collections::{BTreeMap, HashMap};

use crate::base::groups::Groups;
use crate::model::files::{Files, NESTED, paths};

/// Each copy's path, with its original's. A name alone is not enough: `backup.crt` may be in use.
pub(super) struct Backups<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Backups<'a> {
    pub(super) fn find(files: &'a Files) -> Self {
        let on_disk = files.items.keys().filter(|path| !path.contains(NESTED));
        let mut all: Vec<&str> = on_disk.chain(&files.folders).map(String::as_str).collect();
        all.sort_unstable();
        let by_words: HashMap<_, _> = (all.iter())
            .map(|path| ((paths::parent(path), words(path)), *path))
            .collect();
        let original = |path: &'a str| {
            let key = (paths::parent(path), without_marks(words(path))?);
            Some((path, *by_words.get(&key)?))
        };
        let copies = all.iter().copied().filter_map(original);
        Self(copies.chain(superseded(&all)).collect())
    }

    /// The copy that `path` is, or lies in.
    pub(super) fn holding(&self, path: &str) -> Option<&'a str> {
        paths::on_disk(path)
            .find_map(|path| self.0.get_key_value(path))
            .map(|(copy, _)| *copy)
    }

    pub(super) fn original(&self, copy: &str) -> &'a str {
        self.0.get(copy).copied().unwrap_or_default()
    }
}

/// What a program has replaced and left lying, each with the one that it reads now.
fn superseded<'a>(all: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    let versions = all.iter().filter_map(|path| {
        let (series, age) = version(path)?;
        Some(((paths::parent(path), series), (age, *path)))
    });
    let mut found = Vec::new();
    for (_, mut versions) in Groups::from_iter(versions) {
        versions.sort_unstable();
        if let Some((_, latest)) = versions.pop() {
            found.extend(versions.into_iter().map(|(_, path)| (path, latest)));
        }
    }
    found
}

/// The series that `path` belongs to, and its place in that.
fn version(path: &str) -> Option<(&str, u64)> {
    let name = paths::file_name(path);
    // OpenShift's `etcd-pod-7`.
    if paths::file_name(paths::parent(path)) == "static-pod-resources" {
        let (series, revision) = name.rsplit_once("-pod-")?;
        return Some((series, revision.parse().ok()?));
    }
    // `current` is an absolute link, which a copy may have lost. The latest date then stands for it.
    ["kubelet-client-", "kubelet-server-"]
        .into_iter()
        .find_map(
            |series| match name.strip_prefix(series)?.strip_suffix(".pem")? {
                "current" => Some((series, u64::MAX)),
                date => Some((series, date.replace('-', "").parse().ok()?)),
            },
        )
}

fn words(path: &str) -> Vec<String> {
    let name = paths::file_name(path).to_ascii_lowercase();
    (name.replace('~', ".bak").split(['.', '-', '_']))
        .map(str::to_owned)
        .collect()
}

/// The original's words, if these have a mark of a copy.
fn without_marks(mut words: Vec<String>) -> Option<Vec<String>> {
    let count = words.len();
    let is_number = |word: &String| word.bytes().all(|byte| byte.is_ascii_digit());
    // k3s names its copies by the Unix time.
    let is_date = |word: &String| {
        is_number(word)
            && ((word.len() >= 4 && word.starts_with("20"))
                || (word.len() == 10 && word.starts_with('1')))
    };
    let is_mark = |word: &String| MARKS.contains(&word.trim_end_matches(char::is_numeric));
    // `etcd-backup.crt` is a backup job's certificate, so these count only at the end.
    let is_last_mark = |word: &String| is_mark(word) || is_date(word) || word == "backup";
    let tail = (words.iter().rev())
        .take_while(|word| is_last_mark(word) || is_number(word))
        .count();
    if let Some(start) = (count - tail..count).find(|at| is_last_mark(&words[*at])) {
        words.truncate(start);
    }
    words.retain(|word| !is_mark(word));
    (words.len() < count && !words.is_empty()).then_some(words)
}

const MARKS: [&str; 7] = ["bak", "bkp", "old", "orig", "expired", "save", "rpmsave"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_known_by_its_name() {
        for (name, original) in [
            ("ca.crt.old", Some("ca.crt")),
            ("ca-old.crt", Some("ca.crt")),
            ("ca.crt~", Some("ca.crt")),
            ("ca.crt.BAK2", Some("ca.crt")),
            ("pki-2024-01-31", Some("pki")),
            ("etcd-1.backup.20240131", Some("etcd-1")),
            ("tls-1706659200", Some("tls")),
            ("etcd-backup.crt", None),
            ("etcd-2", None),
            ("backup", None),
        ] {
            assert_eq!(without_marks(words(name)), original.map(words), "{name}");
        }
    }
}
