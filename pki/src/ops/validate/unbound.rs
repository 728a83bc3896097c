//! Addresses on which a running server does not listen, and need not.
//!
//! Where another tool writes a server's settings, it binds what that tool chose: kubeadm's etcd
//! takes one address. Only the advertised one, and those that something dials, must answer.

use std::collections::HashSet;
use std::io::ErrorKind;

use super::targets::Target;
use crate::base::groups::{Groups, distinct};
use crate::base::text::list;
use crate::base::url::Url;
use crate::judge::{Judge, transport};
use crate::model::cluster::Description;
use crate::model::membership::{Member, Survey};
use crate::model::observation::{Ending, Observation};
use crate::model::settings::Settings;
use crate::report::Code;

/// Each URL, with its server.
#[derive(Default)]
pub(super) struct Unbound(Vec<(String, Url)>);

impl Unbound {
    /// Takes them out of `targets` and `observations`, which has one for each address in order.
    pub(super) fn take(
        cluster: &Description,
        targets: &mut Vec<Target>,
        observations: &mut Vec<Observation>,
    ) -> Self {
        let mut unbound = Self::default();
        if cluster.profile.templates.set_listen_addresses() {
            return unbound;
        }
        let each = targets
            .iter()
            .flat_map(|t| t.addresses.iter().map(move |_| t));
        let running: HashSet<_> = (each.zip(&*observations))
            .filter(|(target, seen)| target.endpoint.advertised && seen.source.is_some())
            .filter_map(|(target, _)| Some((target.service, target.endpoint.node?)))
            .collect();
        let mut all = std::mem::take(observations).into_iter();
        targets.retain_mut(|target| {
            let (endpoint, before) = (&target.endpoint, target.addresses.len());
            let is_optional = !endpoint.advertised
                && (endpoint.node).is_some_and(|node| running.contains(&(target.service, node)));
            target.addresses.retain(|_| {
                let seen = all.next().unwrap_or_default();
                let is_kept = !is_optional || seen.ending != REFUSED;
                observations.extend(is_kept.then_some(seen));
                is_kept
            });
            let is_unbound = before > 0 && target.addresses.is_empty();
            let url = || Url::https(endpoint.host.clone(), endpoint.port);
            (unbound.0).extend(is_unbound.then(|| (endpoint.to.clone(), url())));
            !is_unbound
        });
        unbound
    }

    /// Those that etcd has stored, or that a setting lists, are dialled after all.
    pub(super) fn judge(self, judge: &mut Judge, survey: &Survey, settings: &[Settings]) {
        let members = survey
            .main_view()
            .into_iter()
            .flat_map(|view| &view.members);
        let lists = settings.iter().flat_map(|settings| &settings.lists);
        let listed = lists
            .flat_map(|list| &list.entries)
            .filter_map(|entry| entry.url());
        let in_use: HashSet<_> = members.flat_map(Member::urls).chain(listed).collect();
        let (needed, idle): (Vec<_>, Vec<_>) =
            (self.0.into_iter()).partition(|(_, url)| in_use.contains(url));
        let endpoint = |(server, url): (String, Url)| (server, url.host.with_port(url.port));
        for (server, targets) in Groups::from_iter(needed.into_iter().map(endpoint)) {
            let finding = transport::finding(Code::Unreachable, &server, &targets, &REFUSED);
            judge.state(finding.detail("etcd's member list, or a setting, sends callers there"));
        }
        if !idle.is_empty() {
            judge.skip(
                list(distinct(idle.into_iter().map(|one| endpoint(one).1))),
                "nothing listens there, and nothing advertises them; their servers answer on the advertised address",
            );
        }
    }
}

const REFUSED: Ending = Ending::NoConnection(ErrorKind::ConnectionRefused);
