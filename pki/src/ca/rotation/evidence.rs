//! What running servers must show before a rotation may move, and whether they showed it.

use super::Move;
use crate::base::groups::{Groups, distinct};
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::Issuer;
use crate::judge::client_cert::{Admission, admission};
use crate::judge::{EXPORT_FIRST, Identity, Judge, Origin, Trust};
use crate::model::blueprint::Blueprint;
use crate::model::observation::{Ending, Observation};
use crate::model::profile::{Protocol, Service};
use crate::model::topology::Route;
use crate::report::{Code, Finding, Skipped};
use crate::x509::Purpose;

/// What one service must show of one CA's move.
#[derive(Clone, Copy)]
pub(crate) struct Requirement<'m> {
    pub(crate) step: &'m Move,
    pub(crate) service: usize,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Accepts(Age),
    Refuses(Age),
    Serves(Age),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Age {
    Old,
    New,
}

pub(crate) fn requirements<'m>(blueprint: &Blueprint, step: &'m Move) -> Vec<Requirement<'m>> {
    use {Age::*, Kind::*};
    let kinds: &[Kind] = match (step.from, step.to) {
        (1, 2) => &[Accepts(New)],
        (2, 3) => &[Accepts(New), Serves(New)],
        // A server that refuses everyone refuses the old CA too, which proves nothing.
        (3, 4) => &[Accepts(New), Serves(New), Refuses(Old)],
        (2, 1) => &[Accepts(Old)],
        (1, 0) => &[Accepts(Old), Serves(Old)],
        // Adding trust breaks nothing.
        _ => &[],
    };
    let profile = &blueprint.cluster.profile;
    let applies = |route: &Route, kind: &Kind| {
        let service = &profile.services[route.service];
        match kind {
            Serves(_) => profile.certificates[service.certificate].ca == step.ca,
            _ => profile.bundles[service.trust].cas.contains(&step.ca),
        }
    };
    let routes = blueprint
        .routes
        .iter()
        .filter(|route| !route.endpoints.is_empty());
    let requirements = routes.flat_map(|route| {
        let kinds = kinds.iter().filter(move |kind| applies(route, kind));
        kinds.map(|kind| Requirement {
            step,
            service: route.service,
            kind: *kind,
        })
    });
    requirements.collect()
}

impl<'m> Requirement<'m> {
    /// The CA that the requirement is about.
    pub(crate) fn issuer(&self) -> &'m Issuer {
        match self.kind {
            Kind::Accepts(Age::Old) | Kind::Refuses(Age::Old) | Kind::Serves(Age::Old) => {
                &self.step.old
            }
            _ => &self.step.new,
        }
    }

    fn blocker(&self, service: &str) -> String {
        let (what, age) = match self.kind {
            Kind::Accepts(age) => ("refuses a certificate", age),
            Kind::Refuses(age) => ("still accepts a certificate", age),
            Kind::Serves(age) => ("serves a certificate that is not", age),
        };
        let age = if age == Age::Old { "old" } else { "new" };
        format!("{service} {what} from the {age} CA \"{}\"", self.step.name)
    }
}

/// What the dials to one node showed of one requirement.
pub(crate) struct Answer<'m> {
    pub(crate) requirement: Requirement<'m>,
    pub(crate) node: usize,
    pub(crate) seen: Vec<Observation>,
}

impl Answer<'_> {
    /// What stands in the way, and whether the server showed it. One address that answers is
    /// enough, and one that answers wrongly is too many.
    fn blocker(&self, judge: &mut Judge, service: &Service) -> Option<(bool, String)> {
        let admissions = Vec::from_iter(
            self.seen
                .iter()
                .map(|seen| admission(seen, Some(service.protocol))),
        );
        let shows = |wanted| admissions.contains(&wanted);
        let (is_met, is_breached) = match self.requirement.kind {
            Kind::Accepts(_) => (shows(Admission::Accepted), shows(Admission::Refused)),
            // etcd closes without an alert only once the chain has passed.
            Kind::Refuses(_) => {
                let has_passed = |seen: &Observation| seen.ending == Ending::ClosedAfterHandshake;
                let is_in_doubt = service.protocol.is_etcd() && self.seen.iter().any(has_passed);
                (
                    shows(Admission::Refused) && !is_in_doubt,
                    shows(Admission::Accepted),
                )
            }
            Kind::Serves(_) => {
                let from_it = self.served_from_issuer(judge);
                (from_it.contains(&true), from_it.contains(&false))
            }
        };
        let name = &service.name;
        match (is_breached, is_met) {
            (true, _) => Some((true, self.requirement.blocker(name))),
            (_, true) => None,
            _ if shows(Admission::NotAsked) => Some((
                false,
                format!("{name} asks for no client certificate, so its trust cannot be seen"),
            )),
            _ => Some((
                false,
                format!("{name} cannot be reached, or gives no answer, on any address"),
            )),
        }
    }

    /// For each chain that was served, whether a client with only the required CA would trust it.
    fn served_from_issuer(&self, judge: &mut Judge) -> Vec<bool> {
        let origin = Origin::foreign(&self.requirement.step.name);
        let trust = judge.add_trust(Trust {
            origin: origin.clone(),
            roots: vec![self.requirement.issuer().certificate.clone()],
            revoked: None,
        });
        let chains = distinct(self.seen.iter().map(|seen| &seen.chain));
        (chains.into_iter())
            .filter_map(|chain| {
                let served = judge.add_identity(Identity::new(origin.clone(), chain.clone())?);
                Some(judge.reaches_root(served, trust, Purpose::Server))
            })
            .collect()
    }
}

/// One finding for each node that stands in the way.
pub(crate) fn blockers(blueprint: &Blueprint, answers: &[Answer], now: Timestamp) -> Vec<Finding> {
    let mut judge = Judge::new(Some(blueprint.cluster), now);
    let found = answers.iter().filter_map(|answer| {
        let service = &blueprint.cluster.profile.services[answer.requirement.service];
        Some((answer.node, answer.blocker(&mut judge, service)?))
    });
    let explain = |(node, found): (usize, Vec<(bool, String)>)| {
        let name = &blueprint.cluster.nodes[node].name;
        let (headline, fix) = match found.iter().any(|(has_answered, _)| *has_answered) {
            true => (
                format!("{name} has not loaded the present stage"),
                format!(
                    "copy nodes/{name} to {name} and restart {name}, while every other member is healthy; then run this again{}",
                    if blueprint.cluster.is_encrypted() {
                        EXPORT_FIRST
                    } else {
                        ""
                    }
                ),
            ),
            false => (
                format!("there is no evidence of what {name} trusts"),
                format!(
                    "start {name}, or run this from a host that reaches it, and have it ask for client certificates; if it is gone for good, retire it"
                ),
            ),
        };
        let lines = distinct(found.into_iter().map(|(_, line)| line));
        let finding = Finding::error(Code::RotationBlocked, headline)
            .about([name])
            .fix(fix);
        lines
            .iter()
            .fold(finding, Finding::detail)
            .evidence("complaints", &lines)
    };
    found
        .collect::<Groups<_, _>>()
        .into_iter()
        .map(explain)
        .collect()
}

pub(crate) fn membership_blocker() -> Finding {
    Finding::error(
        Code::RotationBlocked,
        "the cluster file's members are not the store's",
    )
    .detail("a member that joins while the CA changes may get one stage's files and meet another's")
    .fix("run `certspan issue` and follow its steps first")
}

/// The trust in this CA that no listener reveals, which a person must see to.
pub(crate) fn unobservable(blueprint: &Blueprint, step: &Move) -> Vec<Skipped> {
    let profile = &blueprint.cluster.profile;
    let mut files = Vec::new();
    for route in blueprint.routes.iter() {
        let service = &profile.services[route.service];
        // A member dials its peers with the same bundle that its listener has loaded.
        let is_concerned = profile.certificates[service.certificate].ca == step.ca
            || profile.bundles[service.trust].cas.contains(&step.ca);
        if !is_concerned || service.protocol == Protocol::EtcdPeer {
            continue;
        }
        let callers = route.callers.iter().map(|caller| {
            let folder = &blueprint.folders[caller.leaf.folder];
            let leaf = blueprint.leaf(caller.leaf);
            match (folder.node, leaf.packaging.key_path() == leaf.path()) {
                (None, _) => folder.path.clone(),
                (Some(_), true) => folder.relative(leaf.path()).to_owned(),
                (Some(_), false) => format!(
                    "{} with {}",
                    folder.relative(&folder.bundles[caller.trust.index].path),
                    folder.relative(leaf.path())
                ),
            }
        });
        files.push((
            format!("what callers of {} trust and present", service.name),
            distinct(callers),
        ));
    }
    let is_served = |bundle: usize| {
        profile
            .services
            .iter()
            .any(|service| service.trust == bundle)
    };
    let idle = profile
        .bundles
        .iter()
        .enumerate()
        .filter(|(index, bundle)| bundle.cas.contains(&step.ca) && !is_served(*index));
    files.push((
        format!("who has loaded CA \"{}\"", step.name),
        idle.map(|(_, bundle)| format!("the bundle \"{}\"", bundle.name))
            .collect(),
    ));
    (files.into_iter().filter(|(_, files)| !files.is_empty()))
        .map(|(what, files)| Skipped {
            what,
            why: format!("no listener shows it; see that whatever uses {}, or any copy in people's hands, has this stage's", list(files)),
        })
        .collect()
}
