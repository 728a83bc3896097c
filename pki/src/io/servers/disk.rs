//! Where a path that a setting names is to be found: on this host, or in a copy of another's folders.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use zeroize::Zeroizing;

use crate::base::document;
use crate::io::sources;
use crate::model::files::{Files, paths};
use crate::model::servers::{Server, Text, Texts};

/// No program's settings come near it.
pub(super) const MAX_BYTES: usize = 1 << 20;
pub(super) const PAST_THE_LIMIT: &str = "it is past the limit of 1 MiB for a file of settings";

#[derive(Default)]
pub(super) struct Disk<'f> {
    /// What an audit has listed. With none, every path is this host's.
    copies: Option<&'f Files>,
    /// The files that another has referred to.
    pub(super) used: RefCell<HashSet<String>>,
    /// By path: texts that are about to replace what is there.
    pub(super) coming: HashMap<String, String>,
}

impl<'f> Disk<'f> {
    #[cfg(feature = "net")]
    pub(super) fn of_this_host() -> Self {
        Self::default()
    }

    pub(super) fn of_copies(files: &'f Files) -> Self {
        Self {
            copies: Some(files),
            ..Self::default()
        }
    }

    /// Where `path`, which the file `from` names, is or should be.
    pub(super) fn locate(&self, from: &str, path: &str) -> Option<String> {
        let Some(files) = self.copies.filter(|_| path.starts_with('/')) else {
            return Some(paths::join(paths::parent(from), path));
        };
        let name = paths::file_name(path);
        let in_folders = Vec::from_iter(
            copies_of(files, from, paths::parent(path))
                .map(|(_, folder)| paths::join(&folder, name)),
        );
        // The copy's top folder may have any name.
        let at_top = || {
            paths::above(from)
                .take(2)
                .map(|folder| paths::join(folder, name))
        };
        let is_there = |path: &String| files.items.contains_key(path);
        (in_folders
            .iter()
            .find(|path| is_there(path))
            .or(in_folders.first())
            .cloned())
        .or_else(|| at_top().find(is_there))
        .or_else(|| is_this_hosts(from, path).then(|| path.to_owned()))
    }

    /// Locates a file that `server` names, and adds its folder to `folders`: as the host has it,
    /// and where it is to be found.
    pub(super) fn locate_for(
        &self,
        server: &Server,
        value: &str,
        folders: &mut Vec<(String, String)>,
    ) -> Option<String> {
        let path = server.outside(value)?;
        let located = self.locate(&server.source, &path)?;
        folders.push((paths::parent(&path).into(), paths::parent(&located).into()));
        Some(located)
    }

    /// Whether `located` is the very file that is meant by `path`, and not a copy.
    pub(super) fn is_original(&self, path: &str, located: &str) -> bool {
        let real = |path| fs::canonicalize(path).ok();
        self.copies.is_none()
            || (path.starts_with('/') && real(located).is_some_and(|own| Some(own) == real(path)))
    }

    pub(super) fn has(&self, located: &str) -> bool {
        self.copies
            .is_some_and(|files| files.items.contains_key(located))
            || !fs::metadata(located).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// The folder that stands for the top of this server's host.
    pub(super) fn root_of(&self, server: &Server) -> String {
        let named = server
            .settings
            .iter()
            .filter(|setting| setting.kind.is_file());
        let named = named.filter_map(|setting| server.outside(&setting.value));
        let roots = named
            .filter(|path| path.starts_with('/'))
            .filter_map(|path| {
                let located = self.locate(&server.source, &path)?;
                if self.is_original(&path, &located) {
                    return Some("/".to_owned());
                }
                let mut copies = copies_of(self.copies?, &server.source, paths::parent(&path));
                Some(
                    copies
                        .next()
                        .map_or(paths::parent(&located), |(root, _)| root)
                        .to_owned(),
                )
            });
        let folder = paths::parent(&server.source);
        roots
            .min_by_key(String::len)
            .unwrap_or_else(|| match paths::file_name(folder) {
                "manifests" => paths::parent(folder).to_owned(),
                _ => folder.to_owned(),
            })
    }

    pub(super) fn bytes(&self, located: &str) -> Result<Zeroizing<Vec<u8>>, Text> {
        let listed = self
            .copies
            .and_then(|files| files.items.get(located)?.settings.as_ref());
        let bytes = match listed.map(|text| &**text).or(self.coming.get(located)) {
            Some(text) => Ok(text.as_bytes().to_vec().into()),
            None if fs::metadata(located).is_ok_and(|file| file.len() > MAX_BYTES as u64) => {
                return Err(Text::Unread(PAST_THE_LIMIT.into()));
            }
            None => sources::bytes(located),
        };
        match bytes {
            Ok(bytes) if bytes.len() > MAX_BYTES => Err(Text::Unread(PAST_THE_LIMIT.into())),
            Ok(bytes) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Text::Missing),
            Err(error) => Err(Text::Unread(format!("it cannot be read: {error}"))),
        }
    }
}

impl Texts for Disk<'_> {
    fn read(&self, from: &str, path: &str) -> Text {
        let Some(located) = self.locate(from, path) else {
            return Text::Unread("it is not among the files".into());
        };
        self.used.borrow_mut().insert(located.clone());
        (self.bytes(&located)).map_or_else(
            |why| why,
            |bytes| Text::Read(located, document::decode(&bytes)),
        )
    }

    fn list(&self, from: &str, folder: &str) -> Vec<String> {
        // `locate` takes a file, so ask for one that cannot exist, and use its folder.
        let located = self.locate(from, &paths::join(folder, "\0"));
        let names = located
            .into_iter()
            .flat_map(|path| names_in(paths::parent(&path)));
        names.map(|name| paths::join(folder, &name)).collect()
    }
}

pub(super) fn names_in(folder: &str) -> Vec<String> {
    const MOST: usize = 2_000;
    let entries = fs::read_dir(Path::new(".").join(folder))
        .into_iter()
        .flatten()
        .flatten();
    let mut names = Vec::from_iter(
        entries
            .take(MOST)
            .filter_map(|entry| entry.file_name().into_string().ok()),
    );
    names.sort_unstable();
    names
}

/// The listed folders near `from` that end as `folder` does, the likeliest first, each after what
/// comes before that end.
fn copies_of<'a>(
    files: &'a Files,
    from: &'a str,
    folder: &'a str,
) -> impl Iterator<Item = (&'a str, String)> {
    let ends = folder.match_indices('/').map(|(at, _)| &folder[at + 1..]);
    // The kubelet's `pki` is not kubeadm's.
    let is_enough = |end: &&str| end.contains("kubelet/") || !folder.contains("/kubelet/");
    (ends.filter(|end| !end.is_empty()).filter(is_enough))
        .flat_map(move |end| paths::above(from).map(move |root| (root, paths::join(root, end))))
        .filter(|(_, copy)| files.folders.contains(copy))
}

/// Whether the file `from` is this host's own. One in a copy must never lead to this host's files.
fn is_this_hosts(from: &str, path: &str) -> bool {
    const SYSTEM: [&str; 5] = ["/etc", "/usr", "/lib", "/run/systemd", "/var/lib/kubelet"];
    let Ok(from) = fs::canonicalize(from) else {
        return false;
    };
    let top = |path: &Path| path.iter().nth(1).map(ToOwned::to_owned);
    SYSTEM.iter().any(|folder| from.starts_with(folder))
        || (top(&from) == top(path.as_ref()) && Path::new(paths::parent(path)).is_dir())
}
