//! Finds an item's issuer and its key among all that was read, without comparing all with all.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use super::backups::Backups;
use crate::model::files::paths::stem;
use crate::model::files::{Files, Item, NESTED, paths};
use crate::model::topology::is_authority;
use crate::x509::{Certificate, DistinguishedName};

pub(super) struct Index<'a> {
    files: &'a Files,
    backups: Backups<'a>,
    /// By folder, and without backups.
    bundles: HashMap<&'a str, Vec<&'a Item>>,
    authorities: HashMap<&'a DistinguishedName, Namesakes<'a>>,
    /// The CAs in bundles, by what a name says however it is encoded.
    by_words: HashMap<Vec<String>, Vec<Held<'a>>>,
    /// The lists that each serial is on.
    revoked: HashMap<&'a [u8], Vec<&'a Item>>,
    keys_by_stem: HashMap<(&'a str, String), Vec<&'a Item>>,
}

/// Places in [`Namesakes::all`]. The empty identifier has them all.
type ByKeyId = HashMap<Vec<u8>, Vec<usize>>;

/// The CAs of one name.
#[derive(Default)]
struct Namesakes<'a> {
    all: Vec<Held<'a>>,
    /// The distinct ones at or below each folder: all of them, and by key identifier. No leaf asks
    /// for most names in a system's bundle.
    below: OnceLock<HashMap<String, ByKeyId>>,
}

impl Namesakes<'_> {
    fn by_folder(&self) -> HashMap<String, ByKeyId> {
        let mut below = HashMap::<_, ByKeyId>::new();
        for (place, held) in self.all.iter().enumerate() {
            for folder in paths::above(&held.item.path) {
                let by_key_id = below.entry(folder.to_owned()).or_default();
                for key_id in [&[][..]]
                    .into_iter()
                    .chain(held.certificate.subject_key_id())
                {
                    let known = by_key_id.entry(key_id.to_vec()).or_default();
                    let is_other = |one: &usize| self.all[*one].certificate != held.certificate;
                    if known.len() < NAMESAKES && known.iter().all(is_other) {
                        known.push(place);
                    }
                }
            }
        }
        below
    }
}

/// A certificate, and a file that has it.
#[derive(Clone, Copy)]
pub(super) struct Held<'a> {
    pub(super) item: &'a Item,
    pub(super) certificate: &'a Certificate,
}

impl<'a> Index<'a> {
    pub(super) fn new(files: &'a Files, backups: Backups<'a>) -> Self {
        let mut index = Self {
            files,
            backups,
            bundles: HashMap::new(),
            authorities: HashMap::new(),
            by_words: HashMap::new(),
            revoked: HashMap::new(),
            keys_by_stem: HashMap::new(),
        };
        // A CA's own file is a better place to name than some leaf's chain.
        let mut items = Vec::from_iter(files.items.values());
        items.sort_by_cached_key(|item| (!is_bundle(item), index.is_backup(item)));
        let mut in_bundles = HashSet::new();
        for item in items {
            let is_in_use = is_bundle(item) && !index.is_backup(item);
            if is_in_use {
                let folder = paths::parent(&item.path);
                index.bundles.entry(folder).or_default().push(item);
            }
            for certificate in item.certificates().iter().filter(|one| is_authority(one)) {
                let (held, name) = (Held { item, certificate }, certificate.subject());
                index.authorities.entry(name).or_default().all.push(held);
                if is_in_use && in_bundles.insert(certificate) {
                    let known = index.by_words.entry(name.words()).or_default();
                    known.extend((known.len() < NAMESAKES).then_some(held));
                }
            }
            for serial in item.revocations.iter().flat_map(|list| list.serials()) {
                index.revoked.entry(serial).or_default().push(item);
            }
            if item.has_key() && item.certificates().is_empty() {
                index
                    .keys_by_stem
                    .entry(stem(&item.path))
                    .or_default()
                    .push(item);
            }
        }
        index
    }

    fn below(
        &self,
        folder: &str,
        name: &DistinguishedName,
        key_id: &[u8],
    ) -> impl Iterator<Item = Held<'a>> {
        let named = self.authorities.get(name).and_then(|named| {
            let places = named
                .below
                .get_or_init(|| named.by_folder())
                .get(folder)?
                .get(key_id)?;
            Some(places.iter().map(|place| named.all[*place]))
        });
        named.into_iter().flatten()
    }

    /// The CA that signed `certificate`, as near to `path` as there is one.
    pub(super) fn issuer(&self, path: &'a str, certificate: &'a Certificate) -> Option<Held<'a>> {
        self.namesakes(path, certificate)
            .find(|held| certificate.is_signed_by(held.certificate))
    }

    /// The bundle that a leaf with no known place is most likely checked against.
    pub(super) fn likely_bundle(&self, leaf: &'a Item) -> Option<&'a Item> {
        let folder = paths::parent(&leaf.path);
        let named = || {
            (leaf.certificates().iter())
                .flat_map(|child| {
                    self.namesakes(&leaf.path, child)
                        .map(move |held| (child, held))
                })
                .filter(|(_, held)| is_bundle(held.item) && held.item.path != leaf.path)
                // No server loads `ca.crt.old`.
                .filter(|(_, held)| !self.is_backup(held.item) || self.is_backup(leaf))
        };
        let signs = |(child, held): &(&Certificate, Held<'_>)| child.is_signed_by(held.certificate);
        let is_beside = |(_, held): &(_, Held<'_>)| paths::parent(&held.item.path) == folder;
        // In a dump, a CA of the same name in some other object may have nothing to do with it.
        let is_on_disk = !leaf.path.contains(NESTED);
        let found = (named().filter(is_beside).find(signs))
            .or_else(|| named().find(is_beside))
            .or_else(|| named().find(signs))
            .or_else(|| named().next().filter(|_| is_on_disk));
        // Among more namesakes than are tried, one that did not sign is no evidence of anything.
        if found.is_some_and(|guess| !signs(&guess) && self.is_one_of_many(leaf, guess)) {
            return None;
        }
        let found = found.map(|(_, held)| held).or_else(|| self.renamed(leaf));
        match found {
            Some(held) => Some(self.root_above(held)),
            None if is_on_disk => (TRUST_FILES.iter())
                .filter_map(|name| self.files.items.get(&paths::join(folder, name)))
                .find(|item| is_bundle(item))
                .or_else(|| self.sole_bundle(leaf)),
            None => None,
        }
    }

    fn is_one_of_many(&self, leaf: &'a Item, (child, held): (&'a Certificate, Held<'a>)) -> bool {
        let is_above = |folder: &&str| paths::above(&leaf.path).any(|own| own == *folder);
        let shared = paths::above(&held.item.path).find(is_above);
        shared.is_some_and(|folder| self.below(folder, child.issuer(), &[]).count() == NAMESAKES)
    }

    /// A CA whose key signed `leaf`, and whose name the signing tool wrote in another way.
    fn renamed(&self, leaf: &Item) -> Option<Held<'a>> {
        let top = (leaf.certificates().iter().rev()).find(|one| !one.is_self_issued())?;
        let signs = |held: &&Held<'_>| {
            held.item.path != leaf.path
                && top.check_signature(held.certificate.public_key()).is_ok()
        };
        self.by_words
            .get(&top.issuer().words())?
            .iter()
            .find(signs)
            .copied()
    }

    /// The only bundle beside a leaf, if its name fits: `etcd-ca.pem` for `etcd-server.pem`.
    fn sole_bundle(&self, leaf: &Item) -> Option<&'a Item> {
        let [bundle] = self.bundles.get(paths::parent(&leaf.path))?[..] else {
            return None;
        };
        let name = stem(&bundle.path).1;
        let owner = CA_NAMES.iter().find_map(|end| name.strip_suffix(end))?;
        (bundle.path != leaf.path && stem(&leaf.path).1.starts_with(owner)).then_some(bundle)
    }

    fn is_backup(&self, item: &Item) -> bool {
        self.backups.holding(&item.path).is_some()
    }

    /// A lone intermediate is taken for trusted only if its file says so, or its root is not here.
    fn root_above(&self, first: Held<'a>) -> &'a Item {
        let is_trusted = |held: &Held<'_>| {
            TRUST_FILES.contains(&paths::file_name(&held.item.path))
                || held
                    .item
                    .certificates()
                    .iter()
                    .any(Certificate::is_self_issued)
        };
        let mut above = std::iter::successors(Some(first), |held| {
            self.issuer(&held.item.path, held.certificate)
        });
        above
            .by_ref()
            .take(DEPTH)
            .filter(|held| is_bundle(held.item))
            .find(is_trusted)
            .unwrap_or(first)
            .item
    }

    /// The CAs named as `certificate`'s issuer, the nearest to `path` first, and with repeats.
    fn namesakes(
        &self,
        path: &'a str,
        certificate: &'a Certificate,
    ) -> impl Iterator<Item = Held<'a>> {
        // As in Go, those with the key identifier that it names come first.
        let key_ids = certificate.authority_key_id().into_iter().chain([&[][..]]);
        paths::above(path)
            .flat_map(move |folder| key_ids.clone().map(move |id| (folder, id)))
            .flat_map(|(folder, id)| self.below(folder, certificate.issuer(), id))
    }

    /// A list that has this file's leaf on it, and is by that leaf's issuer.
    pub(super) fn revocation_of(&self, file: &'a Item) -> Option<&'a Item> {
        let leaf = file.certificates().iter().find(|one| !one.is_ca())?;
        let lists = self.revoked.get(leaf.serial())?;
        let issuer = self.issuer(&file.path, leaf)?.certificate;
        let is_issuers =
            |item: &&Item| (item.revocations.iter()).any(|list| list.is_signed_by(issuer));
        lists.iter().copied().find(is_issuers)
    }

    /// The key that goes with a certificate file by its name. Of several, one that fits.
    pub(super) fn key_beside(&self, item: &'a Item) -> Option<&'a Item> {
        if item.has_key() {
            return Some(item);
        }
        let (folder, name) = stem(&item.path);
        let in_folder = |folder| self.keys_by_stem.get(&(folder, name.clone()));
        // As in /etc/ssl and easy-rsa: `certs/etcd.crt` and `private/etcd.key`.
        let apart = || {
            let is_for_certificates = ["certs", "issued"].contains(&paths::file_name(folder));
            let top = if is_for_certificates {
                paths::parent(folder)
            } else {
                folder
            };
            (["private", "keys"].iter())
                .filter_map(|keys| self.files.folders.get(&paths::join(top, keys)))
                .find_map(|folder| in_folder(folder.as_str()))
        };
        let candidates = in_folder(folder).or_else(apart)?;
        let fits = |key: &&&Item| {
            item.certificates()
                .iter()
                .any(|held| key.key.as_ref() == Ok(held.public_key()))
        };
        candidates.iter().find(fits).or(candidates.first()).copied()
    }
}

/// Whether it holds CAs only.
pub(super) fn is_bundle(item: &Item) -> bool {
    !item.certificates().is_empty()
        && (item.certificates().iter().all(is_authority)
            || TRUST_FILES.contains(&paths::file_name(&item.path)))
}

const TRUST_FILES: [&str; 5] = [
    "ca.crt",
    "ca.pem",
    "ca-bundle.crt",
    "cacert.pem",
    "caBundle",
];
const CA_NAMES: [&str; 5] = ["root-ca", "rootca", "trusted-ca", "cacert", "ca"];

/// Go tries no more than this many either.
const NAMESAKES: usize = 100;
const DEPTH: usize = 8;
