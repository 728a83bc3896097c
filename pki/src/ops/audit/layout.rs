//! Where installers keep their files, as data, and the folders in which such a layout is found.
//!
//! Paths in a layout are relative to its folder. A `*` stands for part of one name.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use serde::Deserialize;

use super::{Usage, scattered};
use crate::model::files::{Files, Item, paths};
use crate::model::topology::{FileKind, FileRef, NamedBy};
use crate::x509::Certificate;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Layout {
    pub(super) name: String,
    /// The layout whose nodes it shares a cluster with, if that is not its own.
    family: Option<String>,
    /// A folder has this layout if it has every file of one of these lists.
    marks: Vec<Vec<String>>,
    /// The name of a certificate's key; `{}` is the certificate's, without its extension.
    key: String,
    /// How its installer renews leaves.
    pub(super) renew: Option<String>,
    /// Whether two folders of this layout are two nodes, which must agree.
    #[serde(default = "yes")]
    pub(super) compare: bool,
    /// No Kubernetes server sees its certificates.
    #[serde(default)]
    pub(super) etcd_only: bool,
    /// Set if its installer certifies no node's name. It is a SAN that all of its certificates have.
    nameless_mark: Option<String>,
    pub(super) cas: Vec<CaRule>,
    pub(super) leaves: Vec<LeafRule>,
    #[serde(default)]
    pub(super) kubeconfigs: Vec<KubeconfigRule>,
    #[serde(default)]
    pub(super) key_pairs: Vec<KeyPairRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CaRule {
    pub(super) name: String,
    /// The first of these that is there is what the nodes trust.
    pub(super) files: Vec<String>,
    #[serde(default)]
    pub(super) needed: bool,
    crl: Option<CrlRule>,
}

/// A revocation list, which is needed if this setting in that file names it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct CrlRule {
    file: String,
    setting: String,
    set_in: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LeafRule {
    pub(super) file: String,
    /// Without one, its CA is looked for as for any other file.
    pub(super) ca: Option<String>,
    pub(super) purpose: Usage,
    /// The service of a cluster file that it serves.
    pub(super) service: Option<String>,
    /// The service that it is a client of.
    pub(super) calls: Option<String>,
    /// The CA of its clients, or of the servers that it calls, if that is not its own.
    pub(super) clients: Option<String>,
    pub(super) servers: Option<String>,
    /// Names that are dialled in every cluster.
    #[serde(default)]
    pub(super) hosts: Vec<String>,
    #[serde(default)]
    pub(super) needed: bool,
    /// Each node has one of its own.
    #[serde(default)]
    pub(super) own: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KubeconfigRule {
    pub(super) files: Vec<String>,
    /// What their client certificates must chain to.
    pub(super) ca: String,
    /// The certificate that they must accept.
    pub(super) server: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct KeyPairRule {
    pub(super) key: String,
    pub(super) public_key: String,
}

/// A folder with a known layout.
pub(super) struct Site<'a> {
    pub(super) layout: &'static Layout,
    pub(super) folder: String,
    /// Where else its files are, if it is a namespace that was saved in several files.
    parts: Vec<&'a str>,
    pub(super) leaves: Vec<Placed<'a>>,
    files: &'a Files,
}

pub(super) struct Placed<'a> {
    pub(super) rule: &'static LeafRule,
    pub(super) item: &'a Item,
    /// What the `*` stands for, which is usually a node's name.
    pub(super) variable: &'a str,
}

pub(super) fn recognise(files: &Files) -> Vec<Site<'_>> {
    let mut sites = Vec::new();
    let (mut taken, mut placed) = (HashSet::new(), HashSet::new());
    for layout in LAYOUTS.iter() {
        let mut folders = BTreeSet::new();
        for marks in &layout.marks {
            let has_all = |folder: &&str| {
                marks
                    .iter()
                    .all(|mark| find(files, folder, mark).next().is_some())
            };
            let end = marks[0].rsplit(['*', '/']).next().unwrap_or_default();
            let candidates = (files.items.keys())
                .filter(|path| path.ends_with(end))
                .filter_map(|path| folder_of(path, &marks[0]));
            folders.extend(BTreeSet::from_iter(candidates).into_iter().filter(has_all));
        }
        let sets = scattered::namespaces(files, &folders);
        let set_of: HashMap<_, _> = (sets.iter())
            .flat_map(|set| set.iter().map(move |folder| (*folder, set)))
            .collect();
        for folder in folders {
            if !taken.insert(folder) {
                continue;
            }
            let set = set_of.get(folder).copied();
            let parts = Vec::from_iter(
                set.into_iter()
                    .flatten()
                    .copied()
                    .filter(|part| taken.insert(*part)),
            );
            // An object that was saved twice is still one.
            let mut names = HashSet::new();
            let mut leaves = Vec::new();
            for rule in &layout.leaves {
                for part in [&folder].into_iter().chain(&parts) {
                    let found = find(files, part, &rule.file)
                        .filter(|(item, _)| names.insert(&item.path[part.len()..]));
                    leaves.extend(found.map(|(item, variable)| Placed {
                        rule,
                        item,
                        variable,
                    }));
                }
            }
            let is_key = |leaf: &Placed<'_>| {
                leaf.item
                    .path
                    .ends_with(layout.key.trim_start_matches("{}"))
            };
            sites.push(Site {
                layout,
                folder: folder.to_owned(),
                parts,
                leaves: leaves
                    .into_iter()
                    .filter(|leaf| !is_key(leaf) && placed.insert(&leaf.item.path))
                    .collect(),
                files,
            });
        }
    }
    sites
}

/// Whether a certificate, found in this layout or in none, is from an installer that certifies
/// addresses and no node's name.
pub(super) fn omits_node_names(layout: Option<&Layout>, certificate: &Certificate) -> bool {
    let mut marks = LAYOUTS
        .iter()
        .filter_map(|layout| layout.nameless_mark.as_ref());
    layout.is_some_and(|layout| layout.nameless_mark.is_some())
        || marks.any(|mark| certificate.dns_names().contains(mark))
}

impl Layout {
    pub(super) fn family(&self) -> &str {
        self.family.as_deref().unwrap_or(&self.name)
    }
}

impl<'a> Site<'a> {
    pub(super) fn has(&self, path: &str) -> bool {
        self.files.items.contains_key(path)
    }

    /// None unless it is there, or a setting names it.
    pub(super) fn revocation_list(&self, ca: &'static CaRule) -> Option<FileRef<'a>> {
        let rule = ca.crl.as_ref()?;
        let is_set = |item: &&Item| {
            let mut lines = item.settings.iter().flat_map(|text| text.lines());
            lines.any(|line| line.starts_with(&rule.setting) && line.contains(&rule.file))
        };
        let named_by = match self.item(&rule.set_in).filter(is_set) {
            Some(item) => NamedBy::Setting {
                file: &item.path,
                name: &rule.setting,
            },
            None => self.item(&rule.file).map(|_| NamedBy::Nothing)?,
        };
        Some(FileRef::foreign(&self.path(&rule.file), named_by, true))
    }

    pub(super) fn path(&self, file: &str) -> String {
        let own = paths::join(&self.folder, file);
        let mut elsewhere = self.parts.iter().map(|part| paths::join(part, file));
        match self.has(&own) {
            true => own,
            false => elsewhere.find(|path| self.has(path)).unwrap_or(own),
        }
    }

    pub(super) fn item(&self, file: &str) -> Option<&'a Item> {
        self.files.items.get(&self.path(file))
    }

    pub(super) fn bundle(&self, ca: &str) -> Option<&'a Item> {
        let rule = self.layout.cas.iter().find(|rule| rule.name == ca)?;
        rule.files.iter().find_map(|file| self.item(file))
    }

    pub(super) fn key_path(&self, certificate: &str) -> String {
        let stem = certificate
            .rsplit_once('.')
            .map_or(certificate, |(stem, _)| stem);
        self.layout.key.replace("{}", stem)
    }

    /// People copy certificates without their keys to have them looked at.
    pub(super) fn has_keys(&self) -> bool {
        let is_here = |leaf: &Placed<'_>| {
            self.files
                .items
                .contains_key(&self.key_path(&leaf.item.path))
        };
        self.leaves.iter().any(is_here)
    }

    /// The files that belong here whatever else does, and the certificates whose key is here.
    pub(super) fn expected(&self) -> impl Iterator<Item = (String, FileKind)> {
        let used =
            |ca: &CaRule| (self.leaves.iter()).any(|leaf| leaf.rule.ca.as_ref() == Some(&ca.name));
        let cas = (self.layout.cas.iter())
            .filter(move |ca| (ca.needed || used(ca)) && self.bundle(&ca.name).is_none())
            .map(|ca| (&ca.files[0], ca.needed, FileKind::Bundle));
        let leaves =
            (self.layout.leaves.iter()).map(|leaf| (&leaf.file, leaf.needed, FileKind::Leaf));
        (cas.chain(leaves))
            .filter(|(file, needed, _)| *needed || self.item(&self.key_path(file)).is_some())
            .map(|(file, _, kind)| (self.path(file), kind))
    }

    /// Whether it must agree with the other folders of its layout.
    pub(super) fn is_node(&self) -> bool {
        self.layout.compare && !self.is_backup()
    }

    /// Whether it looks like a copy that someone put aside, and so like no node's.
    pub(super) fn is_backup(&self) -> bool {
        let mut words = self.folder.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| {
            ["bak", "backup", "old", "orig"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(word))
        })
    }
}

/// The folder from which `pattern` leads to `path`.
fn folder_of<'a>(path: &'a str, pattern: &str) -> Option<&'a str> {
    pattern.rsplit('/').try_fold(path, |path, part| {
        variable(paths::file_name(path), part).map(|_| paths::parent(path))
    })
}

fn find<'a>(
    files: &'a Files,
    folder: &str,
    pattern: &str,
) -> impl Iterator<Item = (&'a Item, &'a str)> + use<'a> {
    // The folder's own name may hold a `*`, which is then no pattern.
    let (fixed, rest) = pattern
        .split_once('*')
        .map_or((pattern, None), |(fixed, rest)| {
            (fixed, Some(rest.to_owned()))
        });
    let start = paths::join(folder, fixed);
    let length = start.len();
    files
        .starting_with(start)
        .filter_map(move |item| match &rest {
            None => (item.path.len() == length).then_some((item, "")),
            Some(rest) => (item.path[length..].strip_suffix(rest.as_str()))
                .filter(|variable| !variable.contains('/'))
                .map(|variable| (item, variable)),
        })
}

fn variable<'a>(name: &'a str, pattern: &str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end),
        None => (name == pattern).then_some(""),
    }
}

fn yes() -> bool {
    true
}

/// A folder has the first of these that fits it.
const TEXTS: [&str; 10] = [
    include_str!("layouts/kubeadm.toml"),
    include_str!("layouts/etcd.toml"),
    include_str!("layouts/kubeadm-etcd.toml"),
    include_str!("layouts/openshift.toml"),
    include_str!("layouts/openshift-bootstrap.toml"),
    include_str!("layouts/k3s.toml"),
    include_str!("layouts/k3s-agent.toml"),
    include_str!("layouts/kubespray.toml"),
    include_str!("layouts/talos.toml"),
    include_str!("layouts/plain-etcd.toml"),
];

static LAYOUTS: LazyLock<Vec<Layout>> =
    LazyLock::new(|| TEXTS.into_iter().flat_map(toml::from_str).collect());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_loads_and_names_only_its_own_cas() {
        for text in TEXTS {
            let layout: Layout = toml::from_str(text).unwrap();
            let named = (layout.leaves.iter().filter_map(|leaf| leaf.ca.as_ref()))
                .chain(
                    layout
                        .leaves
                        .iter()
                        .flat_map(|leaf| leaf.clients.iter().chain(&leaf.servers)),
                )
                .chain(layout.kubeconfigs.iter().map(|rule| &rule.ca));
            for name in named {
                assert!(layout.cas.iter().any(|ca| ca.name == *name), "{name}");
            }
            assert!(layout.marks.iter().all(|marks| !marks.is_empty()));
            assert!(layout.cas.iter().all(|ca| !ca.files.is_empty()));
        }
    }
}
