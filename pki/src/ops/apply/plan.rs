//! From what was seen of the hosts to the steps that are missing, in an order that keeps a quorum.

use std::collections::BTreeMap;

use super::refusals;
use super::turn::{Joining, Move, Turn, Work};
use crate::base::url::Url;
use crate::model::blueprint::Blueprint;
use crate::model::membership::Id;
use crate::model::state;
use crate::ops::agent::daemons::{API_SERVER, ETCD};
use crate::ops::agent::requests::{Health, Member, Sight};
use crate::report::Finding;

pub(super) struct Seen<'s> {
    pub(super) blueprint: &'s Blueprint<'s>,
    pub(super) is_chosen: &'s [bool],
    /// The members that there should be, by node, in the order of joining.
    pub(super) wanted: Vec<(usize, state::Member)>,
    /// By node, for those that were reached.
    pub(super) sights: &'s BTreeMap<usize, Sight>,
    pub(super) health: &'s BTreeMap<usize, Health>,
}

impl Seen<'_> {
    pub(super) fn plan(&self) -> Result<Vec<Turn>, Vec<Finding>> {
        let mut findings = refusals::cannot_run(self);
        let turns = match self.is_down() {
            _ if !findings.is_empty() => Vec::new(),
            true => self.revival(&mut findings),
            false => self.rolling(&mut findings),
        };
        match findings.is_empty() {
            true => Ok(turns),
            false => Err(findings),
        }
    }

    pub(super) fn files_only(&self) -> Vec<Turn> {
        copy(
            self.works()
                .filter(|work| !work.files.is_empty() || work.is_unproved)
                .collect(),
        )
    }

    pub(super) fn works(&self) -> impl Iterator<Item = Work> {
        let chosen = self
            .sights
            .iter()
            .filter(|(node, _)| self.is_chosen[**node]);
        chosen.map(|(node, sight)| Work::of(*node, sight, !self.is_healthy(*node)))
    }

    pub(super) fn is_healthy(&self, node: usize) -> bool {
        self.health
            .get(&node)
            .is_some_and(|health| health.flaw.is_none())
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.health.values().any(|health| health.flaw.is_none())
    }

    fn is_down(&self) -> bool {
        let mut apis = self
            .sights
            .values()
            .filter(|sight| sight.daemon(API_SERVER).is_some())
            .peekable();
        let has_no_api = apis.peek().is_some() && apis.all(|sight| !sight.api_works);
        let has_etcd = self
            .sights
            .values()
            .any(|sight| sight.daemon(ETCD).is_some());
        (has_etcd && !self.has_quorum() || has_no_api)
            && self.works().any(|work| self.is_revived(&work))
    }

    /// A member that joins waits for a quorum, and a worker for an API.
    fn is_revived(&self, work: &Work) -> bool {
        let sight = &self.sights[&work.node];
        let has_run = sight.has_data == Some(true)
            || sight.daemon(ETCD).and_then(|etcd| etcd.age()).is_some();
        let is_joining = !has_run
            && self
                .wanted
                .iter()
                .any(|(node, member)| *node == work.node && member.joined);
        let is_needed = match self.has_quorum() {
            true => {
                sight.daemon(API_SERVER).is_some()
                    && (!work.files.is_empty()
                        || work.restarts.iter().any(|own| own.daemon != ETCD))
            }
            false => work.is_needed() && !is_joining,
        };
        is_needed
            && !work.daemons.is_empty()
            && !self.blueprint.cluster.nodes[work.node].is_worker()
    }

    fn revival(&self, findings: &mut Vec<Finding>) -> Vec<Turn> {
        let (mut revived, mut rest): (Vec<_>, Vec<_>) =
            self.works().partition(|work| self.is_revived(work));
        if self.has_quorum() {
            // etcd's turn comes afterwards, a member at a time.
            for work in &mut revived {
                work.restarts.retain(|own| own.daemon != ETCD);
                work.daemons.retain(|name| name != ETCD);
            }
        }
        findings.extend(refusals::unheard(self).filter(|_| !self.has_quorum()));
        let mut turns = Vec::new();
        if let Some(list) = self.members() {
            // No API server starts until it accepts the members of an external etcd.
            let is_external = |work: &mut Work| {
                work.has_etcd()
                    && work.is_needed()
                    && !work.is_empty
                    && self.sights[&work.node].daemon(API_SERVER).is_none()
            };
            let mut members = Vec::from_iter(rest.extract_if(.., is_external));
            let is_leader = |node| {
                self.health
                    .get(&node)
                    .is_some_and(|own: &Health| own.is_leader)
            };
            members.sort_by_key(|work| (self.is_healthy(work.node), is_leader(work.node)));
            turns.extend(members.into_iter().map(|work| Turn::Update(work, None)));
            findings.extend(refusals::foreseen(self, list, &turns));
        }
        let has_run = |sight: &Sight| {
            sight.has_data == Some(true) || sight.daemons.iter().any(|own| own.age().is_some())
        };
        let is_new = !self.sights.values().any(has_run) && revived.iter().all(|work| work.is_empty);
        let members = Vec::from_iter(self.wanted.iter().map(|(node, _)| *node));
        if is_new && members.iter().any(|node| !self.is_chosen[*node]) {
            findings.push(refusals::new_in_part());
        }
        turns.extend(is_new.then_some(Turn::Rehearse(members)));
        turns.push(Turn::Revive(revived));
        // The run looks again first. These only show what it expects to find.
        let later = rest.into_iter().filter(Work::is_needed).map(|work| {
            match self.wanted.iter().find(|(node, _)| *node == work.node) {
                Some((_, member)) if work.is_empty => Turn::Join(
                    work,
                    Joining {
                        peer_url: member.peer_url.clone(),
                        replaces: None,
                    },
                ),
                _ => Turn::Update(work, None),
            }
        });
        turns.extend(later);
        turns
    }

    fn rolling(&self, findings: &mut Vec<Finding>) -> Vec<Turn> {
        let list = self.members().unwrap_or_default();
        let removals = self.removals(list, findings);
        let is_restored = self.sights.values().any(|sight| sight.is_restored);
        let (mut idle, mut updates, mut joins) = (Vec::new(), Vec::new(), Vec::new());
        for mut work in self.works() {
            let wanted = self
                .wanted
                .iter()
                .position(|(node, _)| *node == work.node)
                .filter(|_| work.has_etcd() && !list.is_empty());
            let Some(place) = wanted else {
                match work.daemons.is_empty() {
                    true => idle.push(work),
                    false => updates.push((work, None)),
                }
                continue;
            };
            let (wanted, member) = (&self.wanted[place].1, self.member_of(work.node, list));
            let peer_url = wanted.peer_url.clone();
            let has_lost_data = work.is_empty && !self.is_healthy(work.node);
            match member {
                None if self.sights[&work.node].has_data == Some(true) => {
                    findings.push(refusals::former_member(&wanted.name))
                }
                Some(member) if member.is_learner && !has_url(member, &peer_url) => {
                    findings.push(refusals::moving_learner(member))
                }
                Some(member)
                    if has_lost_data
                        && (member.has_served || is_restored && !member.is_learner) =>
                {
                    joins.push((
                        place,
                        work,
                        Joining {
                            peer_url,
                            replaces: Some(member.id),
                        },
                    ))
                }
                Some(member) if !member.is_learner => {
                    let from = member.peer_urls.join(",");
                    let moving = (!has_url(member, &peer_url)).then_some(Move {
                        id: member.id,
                        from,
                        to: peer_url,
                    });
                    work.is_unproved |= moving.is_some() && !work.is_needed();
                    updates.push((work, moving));
                }
                _ => joins.push((
                    place,
                    work,
                    Joining {
                        peer_url,
                        replaces: None,
                    },
                )),
            }
        }
        joins.sort_by_key(|(place, ..)| *place);
        updates.retain(|(work, moving)| work.is_needed() || moving.is_some());
        // What is down costs nothing to restart. A join needs the members' last URLs, and gives a spare vote.
        let rank = |(work, moving): &(Work, Option<Move>)| match () {
            _ if work.has_etcd() && !self.is_healthy(work.node) => 0,
            _ if moving.is_some() => 1,
            _ if work.is_unproved => 2,
            _ if self.blueprint.cluster.nodes[work.node].is_worker() => 5,
            _ => 3 + u8::from(self.health.get(&work.node).is_some_and(|own| own.is_leader)),
        };
        updates.sort_by_key(rank);
        let will_change = !joins.is_empty() || updates.iter().any(|(_, moving)| moving.is_some());
        let goes_ahead = |(work, moving): &&(Work, Option<Move>)| {
            let (sight, node) = (
                &self.sights[&work.node],
                &self.blueprint.cluster.nodes[work.node],
            );
            // Until it has moved, it is dialled at its old address.
            let is_still_covered = |own: &Move| {
                Url::parse(&own.from).is_some_and(|url| node.hosts().any(|host| host == url.host))
            };
            (sight.is_revoked || will_change && sight.has_new_leaves)
                && self.is_healthy(work.node)
                && moving.as_ref().is_none_or(is_still_covered)
        };
        let refreshes = Vec::from_iter(
            updates
                .iter()
                .filter(goes_ahead)
                .map(|(work, _)| Turn::Refresh(work.clone())),
        );
        let later = updates.split_off(updates.partition_point(|own| rank(own) < 2));
        let moves = updates.split_off(updates.partition_point(|own| rank(own) < 1));
        let update = |(work, moving)| Turn::Update(work, moving);

        idle.retain(Work::is_needed);
        let mut turns = copy(idle);
        turns.extend(
            refreshes
                .into_iter()
                .chain(updates.into_iter().map(update))
                .chain(removals),
        );
        turns.extend(moves.into_iter().map(update));
        turns.extend(
            joins
                .into_iter()
                .map(|(_, work, joining)| Turn::Join(work, joining)),
        );
        turns.extend(later.into_iter().map(update));
        findings.extend(refusals::foreseen(self, list, &turns));
        turns
    }

    fn removals(&self, list: &[Member], findings: &mut Vec<Finding>) -> Vec<Turn> {
        let staying: Vec<Id> = self
            .wanted
            .iter()
            .filter_map(|(node, _)| Some(self.member_of(*node, list)?.id))
            .collect();
        let mut turns = Vec::new();
        for member in list.iter().filter(|member| !staying.contains(&member.id)) {
            let cluster = self.blueprint.cluster;
            let by_name = || {
                cluster
                    .retired
                    .iter()
                    .position(|node| node.name.as_str() == member.name)
            };
            match self.retired_at(member).or_else(by_name) {
                Some(_) if self.is_chosen.contains(&false) => {}
                Some(retired) => turns.push(Turn::Remove(member.clone(), retired)),
                None => findings.push(refusals::stranger(member)),
            }
        }
        turns
    }

    /// As a member with a quorum has them.
    pub(super) fn members(&self) -> Option<&[Member]> {
        let healthy = self.health.values().filter(|health| health.flaw.is_none());
        healthy
            .into_iter()
            .find_map(|health| health.members.as_deref())
    }

    /// By its own word, by its URL, or else by its name, unless a retired node had that too.
    pub(super) fn member_of<'l>(&self, node: usize, list: &'l [Member]) -> Option<&'l Member> {
        let (_, wanted) = self.wanted.iter().find(|(own, _)| *own == node)?;
        let id_of = |health: &Health| health.ids.map(|(own, _)| own);
        let is_free = |member: &&Member| {
            self.health
                .values()
                .all(|health| id_of(health) != Some(member.id))
        };
        let free = || list.iter().filter(is_free);
        (list
            .iter()
            .find(|member| self.health.get(&node).and_then(id_of) == Some(member.id)))
        .or_else(|| free().find(|member| has_url(member, &wanted.peer_url)))
        .or_else(|| {
            free().find(|member| member.name == wanted.name && self.retired_at(member).is_none())
        })
    }

    fn retired_at(&self, member: &Member) -> Option<usize> {
        let hosts = Vec::from_iter(
            member
                .peer_urls
                .iter()
                .filter_map(|url| Some(Url::parse(url)?.host)),
        );
        (self.blueprint.cluster.retired.iter())
            .rposition(|node| node.hosts().any(|host| hosts.contains(&host)))
    }
}

fn copy(works: Vec<Work>) -> Vec<Turn> {
    Vec::from_iter((!works.is_empty()).then_some(Turn::Copy(works)))
}

pub(super) fn has_url(member: &Member, url: &str) -> bool {
    member
        .peer_urls
        .iter()
        .any(|own| Url::parse(own) == Url::parse(url))
}
