//! Works out what each file is for, which key goes with it, and what it must chain to.

use std::collections::{BTreeMap, HashMap, HashSet};

use rayon::prelude::*;

use super::backups::Backups;
use super::index::{Index, is_bundle};
use super::layout::{self, Layout, LeafRule, Site};
use super::{Audit, Usage, coverage};
use crate::base::groups::Groups;
use crate::base::progress::Stage;
use crate::judge::servers::Servers;
use crate::model::cluster::Description;
use crate::model::files::{Files, Item, KubeconfigPaths, paths};
use crate::model::servers::Node;
use crate::model::topology::FileRef;
use crate::x509::{Certificate, Purpose};

pub(super) struct Survey<'a> {
    pub(super) files: &'a Files,
    pub(super) index: Index<'a>,
    pub(super) sites: Vec<Site<'a>>,
    pub(super) leaves: Vec<Leaf<'a>>,
    pub(super) cluster: Option<&'a Description>,
    /// The files and folders that the cluster file's own topology covers.
    claimed: HashSet<String>,
    /// Each site's folder, with its layout's family.
    families: HashMap<String, &'static str>,
    /// The top folder of each node whose servers' settings were found, if there are several.
    pub(super) roots: Vec<&'a str>,
    /// By path.
    pub(super) bundles: BTreeMap<&'a str, Bundle<'a>>,
    /// The backups that the user did not name, each with its original.
    pub(super) left_out: BTreeMap<&'a str, &'a str>,
}

/// A file that is presented in a handshake.
pub(super) struct Leaf<'a> {
    pub(super) item: &'a Item,
    /// Where its key is or should be.
    pub(super) key: Option<String>,
    pub(super) usage: Option<Usage>,
    pub(super) trust: Option<&'a Item>,
    pub(super) hosts: Vec<&'a str>,
    /// The site that it belongs to, by index.
    pub(super) site: Option<usize>,
    pub(super) layout: Option<&'static Layout>,
    pub(super) rule: Option<&'static LeafRule>,
    /// What its layout's `*` stands for.
    pub(super) variable: &'a str,
    /// The node of the cluster file that serves it.
    pub(super) node: Option<usize>,
    /// The path of the kubeconfig that names it.
    pub(super) kubeconfig: Option<&'a str>,
    /// A server's setting names it.
    pub(super) is_set: bool,
    /// What it checks its clients, or its servers, against, if that is not its own bundle.
    pub(super) clients_trust: Option<&'a Item>,
    pub(super) servers_trust: Option<&'a Item>,
}

/// A file of CAs.
pub(super) struct Bundle<'a> {
    pub(super) item: &'a Item,
    pub(super) key: Option<&'a Item>,
    /// Its layout's name for it. etcd and kube-apiserver do not start unless all of it parses.
    pub(super) role: Option<&'static str>,
    pub(super) crl: Option<FileRef<'a>>,
}

impl<'a> Bundle<'a> {
    fn of(item: &'a Item, key: Option<&'a Item>) -> Self {
        Self {
            item,
            key,
            role: None,
            crl: None,
        }
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(audit: &'a Audit, files: &'a Files, claimed: HashSet<String>) -> Self {
        let (backups, sites) = rayon::join(|| Backups::find(files), || layout::recognise(files));
        let mut survey = Self {
            files,
            left_out: left_out(audit, files, &backups),
            index: Index::new(files, backups),
            sites,
            leaves: Vec::new(),
            cluster: audit.cluster.as_ref().map(|cluster| &*cluster.0),
            claimed,
            roots: Vec::new(),
            families: HashMap::new(),
            bundles: BTreeMap::new(),
        };
        let left_out = &survey.left_out;
        let claimed = &survey.claimed;
        survey.sites.retain(|site| {
            !lies_in(left_out, &site.folder)
                && !paths::on_disk(&site.folder).any(|place| claimed.contains(place))
        });
        survey.families = (survey
            .sites
            .iter()
            .map(|site| (site.folder.clone(), site.layout.family())))
        .collect();
        let trusted = (audit.cacert.as_ref()).and_then(|input| files.trust_in(&input.path()));
        // A file that the user asks about by name is judged as they say, wherever it lies.
        let mut asked: HashSet<_> = (audit
            .inputs
            .iter()
            .filter(|_| audit.is_about_leaves())
            .map(|input| input.path()))
        .collect();

        // A CA is taken for the leaf only if no leaf was named with it.
        let item = |path: &String| {
            files
                .items
                .get(path)
                .filter(|item| !item.certificates().is_empty())
        };
        if asked.iter().filter_map(item).any(|item| !is_bundle(item)) {
            asked.retain(|path| !item(path).is_some_and(is_bundle));
        }

        survey.place_by_layout();
        survey.place_by_kubeconfig();
        let pair = (audit.pair.as_ref()).map(|(own, key)| files.pair_in(own.path(), key.path()));
        let paired = pair.as_ref().map(|(certificate, _)| certificate);
        survey.place_the_rest(&asked, paired, trusted, audit.purpose.is_some());
        let left_out = &survey.left_out;
        survey
            .leaves
            .retain(|leaf| !lies_in(left_out, &leaf.item.path));
        survey.pair_the_named();
        for leaf in &mut survey.leaves {
            leaf.trust = trusted.or(leaf.trust);
            leaf.usage = audit.purpose.map(Usage::from).or(leaf.usage);
            let may_be_dialled = asked.contains(&leaf.item.path) || leaf.may_serve();
            if audit.purpose.is_some() || (may_be_dialled && !audit.hosts.is_empty()) {
                leaf.hosts = audit.hosts.iter().map(String::as_str).collect();
            }
            if let Some((certificate, key)) = &pair
                && *certificate == leaf.item.path
            {
                leaf.key = Some(key.clone());
            }
            leaf.node = survey
                .cluster
                .and_then(|cluster| coverage::node_of(cluster, leaf));
        }
        survey.leaves.sort_by_key(|leaf| &leaf.item.path);
        survey
    }

    /// A server's own settings know better than a layout what a file is for.
    pub(super) fn defer_to(&mut self, servers: &Servers, nodes: &'a [Node]) {
        self.roots = nodes
            .iter()
            .map(|node| node.name.as_str())
            .filter(|name| !name.is_empty())
            .collect();
        let uses = servers.uses();
        for leaf in &mut self.leaves {
            let Some((purposes, bundle)) = uses.get(leaf.item.path.as_str()) else {
                continue;
            };
            leaf.usage = Some(match purposes {
                [Purpose::Server] => Usage::Server,
                [Purpose::Client] => Usage::Client,
                _ => Usage::Peer,
            });
            leaf.trust = bundle.as_ref().and_then(|path| self.files.items.get(path));
            leaf.is_set = true;
        }
    }

    fn place_by_layout(&mut self) {
        for (number, site) in self.sites.iter().enumerate() {
            for ca in &site.layout.cas {
                for (file, item) in ca
                    .files
                    .iter()
                    .filter_map(|file| Some((file, site.item(file)?)))
                {
                    let bundle = Bundle {
                        role: Some(&ca.name),
                        crl: site.revocation_list(ca),
                        ..Bundle::of(item, site.item(&site.key_path(file)))
                    };
                    self.bundles.insert(&item.path, bundle);
                }
            }
            let has_keys = site.has_keys();
            for placed in &site.leaves {
                let rule = placed.rule;
                let key = site.key_path(&placed.item.path);
                let is_needed = has_keys && !rule.file.contains('*');
                self.leaves.push(Leaf {
                    key: (is_needed || self.files.items.contains_key(&key)).then_some(key),
                    usage: Some(rule.purpose),
                    trust: match &rule.ca {
                        Some(ca) => site.bundle(ca),
                        None => self.index.likely_bundle(placed.item),
                    },
                    hosts: rule.hosts.iter().map(String::as_str).collect(),
                    site: Some(number),
                    layout: Some(site.layout),
                    rule: Some(rule),
                    variable: placed.variable,
                    servers_trust: rule.servers.as_ref().and_then(|ca| site.bundle(ca)),
                    clients_trust: rule.clients.as_ref().and_then(|ca| site.bundle(ca)),
                    ..Leaf::of(placed.item)
                });
            }
        }
    }

    fn place_by_kubeconfig(&mut self) {
        let mut placed: HashSet<_> = self
            .leaves
            .iter()
            .map(|leaf| leaf.item.path.as_str())
            .collect();
        let servers: HashMap<_, _> = (self.leaves.iter().map(|leaf| &leaf.item.path))
            .zip(0_usize..)
            .collect();
        let mut homes = BTreeMap::new();
        for (number, site) in self.sites.iter().enumerate() {
            for rule in &site.layout.kubeconfigs {
                homes.extend(
                    rule.files
                        .iter()
                        .map(|file| (site.path(file), (number, rule))),
                );
            }
        }
        for config in Vec::from_iter(self.kubeconfigs()) {
            let home = homes.get(&config.path);
            let current = config.clusters.first().filter(|_| home.is_some());
            if let Some(((site, rule), host)) =
                home.zip(current.and_then(|(_, host)| host.as_ref()))
            {
                let server = self.sites[*site].path(&rule.server);
                let server = servers.get(&server).map(|index| &mut self.leaves[*index]);
                server
                    .into_iter()
                    .for_each(|server| server.hosts.push(host));
            }
            for (certificate, key) in &config.users {
                let Some(item) = self
                    .files
                    .items
                    .get(certificate)
                    .filter(|item| placed.insert(&item.path))
                else {
                    continue;
                };
                // The kubeconfig's own CA vouches for the server, and need not have signed this.
                let trust = home.and_then(|(site, rule)| self.sites[*site].bundle(&rule.ca));
                let issuer = || self.index.issuer(&item.path, item.certificates().first()?);
                self.leaves.push(Leaf {
                    key: key.clone(),
                    usage: Some(Usage::Client),
                    trust: trust.or_else(|| issuer().and(self.index.likely_bundle(item))),
                    site: home.map(|(site, _)| *site),
                    kubeconfig: Some(&config.path),
                    servers_trust: current.and_then(|(path, _)| self.files.items.get(path)),
                    ..Leaf::of(item)
                });
            }
            for item in config
                .clusters
                .iter()
                .filter_map(|(path, _)| self.files.items.get(path))
            {
                self.bundles
                    .entry(&item.path)
                    .or_insert(Bundle::of(item, None));
            }
        }
    }

    fn place_the_rest(
        &mut self,
        asked: &HashSet<String>,
        paired: Option<&String>,
        trusted: Option<&'a Item>,
        is_strict: bool,
    ) {
        let placed: HashSet<_> = self
            .leaves
            .iter()
            .map(|leaf| leaf.item.path.as_str())
            .collect();
        if let Some(item) = trusted {
            self.bundles
                .entry(&item.path)
                .or_insert(Bundle::of(item, None));
        }
        let mut loose = Vec::new();
        for item in self
            .files
            .items
            .values()
            .filter(|item| !placed.contains(item.path.as_str()))
        {
            let holds_some = !item.certificates().is_empty() || !item.file.unparsable.is_empty();
            // Such as a key that was saved under its certificate's name.
            let lacks_its_certificate = !holds_some
                && item.content.is_bare()
                && (paired == Some(&item.path)
                    || (item.key.is_ok() && paths::has_extension(&item.path, &["crt"])));
            let is_asked = lacks_its_certificate
                || (asked.contains(&item.path)
                    && (holds_some || (is_strict && item.content.is_bare() && !item.has_key())));
            if !is_asked && (!holds_some || self.bundles.contains_key(item.path.as_str())) {
                continue;
            }
            if self.is_left_out(&item.path) || self.is_claimed(&item.path) {
                continue;
            }
            if !is_asked && is_bundle(item) {
                self.bundles
                    .insert(&item.path, Bundle::of(item, self.index.key_beside(item)));
                continue;
            }
            loose.push(item);
        }
        let stage = Stage::begin("finding issuers", loose.len());
        self.leaves
            .par_extend(loose.into_par_iter().with_max_len(64).map(|item| Leaf {
                key: self.index.key_beside(item).map(|key| key.path.clone()),
                trust: stage.step(self.index.likely_bundle(item)),
                ..Leaf::of(item)
            }));
    }

    /// One leaf and one key, named together, are a pair whatever they are called.
    fn pair_the_named(&mut self) {
        let mut keys = (self.files.items.values())
            .filter(|item| item.is_named && item.has_key() && item.certificates().is_empty());
        let ([leaf], Some(key), None) = (&mut self.leaves[..], keys.next(), keys.next()) else {
            return;
        };
        let is_a_cas = self.bundles.values().any(|bundle| {
            let fits = |ca: &Certificate| key.key.as_ref() == Ok(ca.public_key());
            bundle.key.is_some_and(|own| own.path == key.path)
                || bundle.item.certificates().iter().any(fits)
        });
        if leaf.item.is_named && leaf.key.is_none() && !is_a_cas {
            leaf.key = Some(key.path.clone());
        }
    }

    pub(super) fn kubeconfigs(&self) -> impl Iterator<Item = &'a KubeconfigPaths> {
        (self.files.kubeconfigs.values())
            .filter(|config| !self.is_left_out(&config.path) && !self.is_claimed(&config.path))
    }

    pub(super) fn is_left_out(&self, path: &str) -> bool {
        lies_in(&self.left_out, path)
    }

    pub(super) fn is_claimed(&self, path: &str) -> bool {
        self.claimed.contains(paths::file_of(path))
    }

    /// The folder of the site that this one lies in, as kubeadm's `pki/etcd` does; or its own.
    pub(super) fn outermost(&self, site: usize) -> &str {
        let site = &self.sites[site];
        let is_kin = |folder: &&str| self.families.get(*folder) == Some(&site.layout.family());
        let above = paths::above(&site.folder).take(1).find(is_kin);
        above.unwrap_or(&site.folder)
    }

    /// The folders of each layout that was found more than once.
    pub(super) fn node_folders(&self) -> HashSet<&str> {
        let sites = (self.sites.iter()).filter(|site| site.is_node() && !site.folder.is_empty());
        let by_layout =
            Groups::from_iter(sites.map(|site| (&site.layout.name, site.folder.as_str())));
        (by_layout
            .into_iter()
            .filter(|(_, folders)| folders.len() > 1))
        .flat_map(|(_, folders)| folders)
        .collect()
    }
}

/// A backup is judged only if the user named it, or a kubeconfig in use points to it.
fn left_out<'a>(
    audit: &Audit,
    files: &'a Files,
    backups: &Backups<'a>,
) -> BTreeMap<&'a str, &'a str> {
    let referenced = (files.kubeconfigs.values())
        .filter(|config| backups.holding(&config.path).is_none())
        .flat_map(|config| config.paths().cloned());
    let key = audit.pair.iter().map(|(_, key)| key);
    let named = audit.inputs.iter().chain(&audit.cacert).chain(key);
    let wanted: HashSet<_> = (named.map(|input| input.path()).chain(referenced))
        .filter_map(|path| backups.holding(&path))
        .collect();
    (files.items.values())
        .filter(|item| !item.holds_nothing() || item.settings.is_some())
        .filter_map(|item| backups.holding(&item.path))
        .filter(|copy| !wanted.contains(copy))
        .map(|copy| (copy, backups.original(copy)))
        .collect()
}

fn lies_in(places: &BTreeMap<&str, &str>, path: &str) -> bool {
    paths::on_disk(path).any(|place| places.contains_key(place))
}

impl<'a> Leaf<'a> {
    /// The one that is meant, wherever in the file it is.
    pub(super) fn certificate(&self) -> Option<&'a Certificate> {
        let all = self.item.certificates();
        all.iter().find(|one| !one.is_ca()).or(all.first())
    }

    pub(super) fn may_serve(&self) -> bool {
        match self.usage {
            Some(usage) => usage != Usage::Client,
            None => self
                .item
                .certificates()
                .iter()
                .all(|one| one.is_ca() || one.allows(Purpose::Server)),
        }
    }

    fn of(item: &'a Item) -> Self {
        Self {
            item,
            key: None,
            usage: None,
            trust: None,
            hosts: Vec::new(),
            site: None,
            layout: None,
            rule: None,
            variable: "",
            node: None,
            kubeconfig: None,
            is_set: false,
            clients_trust: None,
            servers_trust: None,
        }
    }
}
