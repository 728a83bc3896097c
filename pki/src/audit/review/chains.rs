//! The questions for the judge: who must accept which chain, and for which hosts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Presented, Review, coverage};
use crate::checks::files::is_authority;
use crate::checks::{Identity, IdentityId, Judge, KnownCa, Origin, Trust, TrustId};
use crate::groups::Groups;
use crate::sources::{Item, paths};
use crate::x509::Certificate;

pub(super) fn ask(review: &Review<'_>, judge: &mut Judge<'_>) {
    judge.known = known_cas(review);
    let mut asker = Asker {
        review,
        judge,
        trusts: HashMap::new(),
        nodes: node_folders(review),
    };
    let ids: Vec<_> = review
        .leaves
        .iter()
        .map(|presented| asker.at_home(presented))
        .collect();
    asker.kubeconfigs(&ids);
    asker.between_nodes(&ids);
    asker.unused_bundles();
    coverage::skip_unseen_nodes(ids.iter().flatten().copied(), judge);
}

struct Asker<'a, 'j> {
    review: &'a Review<'a>,
    judge: &'a mut Judge<'j>,
    trusts: HashMap<(&'a str, Option<&'a str>), TrustId>,
    nodes: HashSet<&'a str>,
}

impl<'a> Asker<'a, '_> {
    /// Holds a leaf to its own bundle and hosts.
    fn at_home(&mut self, presented: &'a Presented<'a>) -> Option<IdentityId> {
        let mut identity =
            Identity::new(self.origin(presented.leaf.item), presented.chain.clone())?;
        let is_placed = coverage::place(self.judge, presented, &mut identity);
        let who = self.judge.add_identity(identity);
        if is_placed {
            self.judge.coverage(who);
            self.judge.surplus(who);
        }
        for host in &presented.leaf.hosts {
            self.judge.name_as_typed(who, host);
        }

        let list = match &presented.verified[..] {
            [leaf, issuer, ..] => self.review.survey.index.revocation_of(leaf, issuer),
            _ => None,
        };
        let trust = presented
            .leaf
            .trust
            .and_then(|bundle| self.trust(bundle, list));
        for purpose in &presented.purposes {
            match trust {
                Some(trust) => drop(self.judge.chain(who, trust, *purpose)),
                None => self.judge.chain_alone(who, *purpose),
            }
        }
        if let (None, Some(top)) = (trust, presented.verified.last()) {
            let why = format!(
                "no bundle with its CA, {}, was read; name one with --cacert",
                top.issuer()
            );
            self.judge
                .skip(format!("the trust in {}", presented.path()), why);
        }
        Some(who)
    }

    /// A layout's kubeconfigs must accept its API server.
    fn kubeconfigs(&mut self, ids: &[Option<IdentityId>]) {
        let (survey, leaves) = (self.review.survey, &self.review.leaves);
        for (config, server) in &survey.dials {
            let Some(index) = self.review.leaf_at(server) else {
                continue;
            };
            let Some((who, (bundle, host))) = ids[index].zip(config.clusters.first()) else {
                continue;
            };
            if let Some(host) = host {
                self.judge.name_as_typed(who, host);
            }
            let bundle = survey
                .sources
                .items
                .get(bundle)
                .filter(|_| leaves[index].is_trusted);
            if let Some(trust) = bundle.and_then(|bundle| self.trust(bundle, None)) {
                self.judge.chain(who, trust, None);
            }
        }
    }

    /// Each node has its own copy of a CA, and must accept what the others sign with theirs.
    fn between_nodes(&mut self, ids: &[Option<IdentityId>]) {
        let sound = self
            .review
            .leaves
            .iter()
            .zip(ids)
            .filter(|(presented, _)| presented.is_trusted);
        let by_ca = sound.filter_map(|(Presented { leaf, .. }, who)| {
            let site = &self.review.survey.sites[leaf.site?];
            let ca = leaf.rule?.ca.as_ref().filter(|_| site.is_node())?;
            Some(((&site.layout.name, ca), (leaf.trust?, (*who)?)))
        });
        for (_, members) in Groups::from_iter(by_ca) {
            let camps = members
                .iter()
                .map(|(bundle, _)| (bundle.certificates(), *bundle));
            for (roots, holders) in Groups::from_iter(camps).into_iter().take(CAMPS) {
                let strangers = members
                    .iter()
                    .filter(|(own, _)| own.certificates() != roots);
                // Each stranger is put to one holder and each holder gets one stranger, not all to all.
                let strangers: Vec<_> = strangers.map(|(_, who)| *who).collect();
                let pairs = holders.iter().cycle().zip(strangers.iter().cycle());
                for (bundle, who) in pairs.take(holders.len().max(strangers.len())) {
                    if let Some(trust) = self.trust(bundle, None) {
                        self.judge.chain(*who, trust, None);
                    }
                }
            }
        }
    }

    /// A bundle that no leaf leads to is as good as its longest-lived CA.
    fn unused_bundles(&mut self) {
        let review = self.review;
        let mut seen: HashSet<_> = review
            .leaves
            .iter()
            .flat_map(|presented| &presented.verified)
            .collect();
        for bundle in review
            .survey
            .bundles
            .values()
            .filter(|_| !review.is_strict())
        {
            let certificates = bundle.item.certificates();
            let parsable = certificates
                .iter()
                .filter(|one| one.go_parse_error().is_none());
            let best = parsable.max_by_key(|one| (seen.contains(one), one.not_after()));
            let chain = Vec::from_iter(best.filter(|best| seen.insert(best)).cloned());
            if let Some(identity) = Identity::new(Origin::foreign(&bundle.item.path), chain) {
                let who = self.judge.add_identity(identity);
                self.judge.chain_alone(who, None);
            }
        }
    }

    /// Among several nodes, a finding is easier to read by their folders than by every file.
    fn origin(&self, item: &Item) -> Origin {
        let folder = paths::above(&item.path)
            .filter(|folder| self.nodes.contains(folder))
            .last();
        Origin {
            holder: folder.map(str::to_owned),
            ..Origin::foreign(&item.path)
        }
    }

    /// A bundle with nothing in it is a finding of its own.
    fn trust(&mut self, bundle: &'a Item, list: Option<&'a Item>) -> Option<TrustId> {
        bundle.certificates().first()?;
        let origin = self.origin(bundle);
        let key = (bundle.path.as_str(), list.map(|list| list.path.as_str()));
        Some(*self.trusts.entry(key).or_insert_with(|| {
            self.judge.add_trust(Trust {
                origin,
                roots: bundle.certificates().to_vec(),
                revoked: list.and_then(|list| list.revocations.clone().map(Arc::new)),
            })
        }))
    }
}

/// The folders of each layout that was found more than once.
fn node_folders<'a>(review: &Review<'a>) -> HashSet<&'a str> {
    let sites = review
        .survey
        .sites
        .iter()
        .filter(|site| site.is_node() && !site.folder.is_empty());
    let by_layout = Groups::from_iter(sites.map(|site| (&site.layout.name, site.folder.as_str())));
    by_layout
        .into_iter()
        .filter(|(_, folders)| folders.len() > 1)
        .flat_map(|(_, folders)| folders)
        .collect()
}

/// The CAs of every bundle, and the intermediates in leaves' files.
fn known_cas(review: &Review<'_>) -> Vec<KnownCa> {
    let mut bundles: Vec<_> = review.survey.bundles.values().collect();
    bundles.sort_by_key(|bundle| bundle.role.is_none());
    let in_bundles = (bundles.iter()).flat_map(|bundle| {
        bundle
            .item
            .certificates()
            .iter()
            .map(|ca| (bundle.item, ca))
    });
    let in_chains = review.leaves.iter().flat_map(|presented| {
        let intermediates = presented
            .chain
            .iter()
            .skip(1)
            .filter(|ca| !ca.is_self_issued());
        intermediates.map(|ca| (presented.leaf.item, ca))
    });
    let mut seen = HashSet::<&Certificate>::new();
    (in_bundles.chain(in_chains))
        .filter(|(_, ca)| is_authority(ca) && seen.insert(ca))
        .map(|(item, ca)| KnownCa {
            origin: item.path.clone(),
            certificate: ca.clone(),
            is_current: false,
        })
        .collect()
}

/// More disagreement than this is no longer one cluster.
const CAMPS: usize = 16;
