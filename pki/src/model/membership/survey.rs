//! What all the members that were asked have said.

use std::collections::HashMap;

use super::{Id, Member, Quorum, View};
use crate::base::url::Url;

#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub(crate) answers: Vec<Answer>,
    /// For each URL that was dialled, whether it is up. One that refused us is neither.
    pub(crate) is_up: HashMap<Url, bool>,
    /// Those that answer us, though their peers do not take their calls.
    pub(crate) cut_off: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    /// The node's name, or else the URL that was asked.
    pub(crate) who: String,
    /// Every URL that is known to lead to the same server.
    pub(crate) urls: Vec<Url>,
    pub(crate) view: View,
    pub(crate) version: Option<String>,
}

impl Answer {
    /// Whether `member`, of this answer's own cluster, is the one that gave it.
    pub(crate) fn is_from(&self, member: &Member) -> bool {
        (self.view.answered_by).map_or_else(|| self.is_at(member), |id| id == member.id)
    }

    /// The member that gave it, if that can be told.
    #[cfg(feature = "net")]
    pub(crate) fn member(&self) -> Option<&Member> {
        let members = self.view.members.iter();
        let is_there = |member: &&Member| member.urls().any(|url| self.is_on_port_of(url));
        (members.clone().find(|member| self.is_from(member)))
            .or_else(|| members.clone().find(is_there))
            .or(self.view.members.first().filter(|_| members.len() == 1))
    }

    /// Whether `url` leads to the same server, with TLS or without.
    #[cfg(feature = "net")]
    pub(crate) fn is_on_port_of(&self, url: &Url) -> bool {
        (self.urls.iter()).any(|own| (&own.host, own.port) == (&url.host, url.port))
    }

    pub(crate) fn is_at(&self, member: &Member) -> bool {
        member.urls().any(|url| self.urls.contains(url))
    }
}

impl Survey {
    /// The view that most members share, in the cluster that most belong to. One that has never
    /// had a quorum comes last, however many it has.
    pub(crate) fn main_view(&self) -> Option<&View> {
        let views = self.answers.iter().map(|answer| &answer.view);
        views.clone().rev().max_by_key(|view| {
            let fellows = views
                .clone()
                .filter(|other| other.cluster_id == view.cluster_id);
            let started = view.members.iter().filter(|member| member.has_served());
            let agreeing = fellows.clone().filter(|other| other.agrees_with(view));
            (
                fellows.clone().any(|other| other.has_served()),
                fellows.count(),
                agreeing.count(),
                started.count(),
            )
        })
    }

    /// Those that answered from another cluster than the main one.
    pub(crate) fn outsiders(&self) -> impl Iterator<Item = &Answer> + Clone {
        let main = self.main_view().map(|view| view.cluster_id);
        (self.answers.iter()).filter(move |answer| Some(answer.view.cluster_id) != main)
    }

    pub(crate) fn answers_from(&self, cluster: Id) -> impl Iterator<Item = &Answer> + Clone {
        (self.answers.iter()).filter(move |answer| answer.view.cluster_id == cluster)
    }

    /// None if it was not dialled, would not talk to us, or may be cut off.
    pub(crate) fn member_is_up(&self, view: &View, member: &Member) -> Option<bool> {
        let speaks_for = |answer: &&Answer| match answer.view.cluster_id == view.cluster_id {
            true => answer.is_from(member),
            false => answer.is_at(member),
        };
        let answers = self.answers.iter().filter(speaks_for);
        if (answers.clone()).any(|answer| self.cut_off.contains(&answer.who)) {
            return None;
        }
        (answers
            .map(|answer| answer.view.cluster_id == view.cluster_id)
            .max())
        .or_else(|| {
            member
                .urls()
                .filter_map(|url| self.is_up.get(url).copied())
                .max()
        })
    }

    /// What would be left if `member` were removed.
    pub(crate) fn quorum_without(&self, view: &View, member: &Member) -> Quorum {
        let mut view = view.clone();
        view.members.retain(|other| other.id != member.id);
        self.quorum(&view)
    }

    pub(crate) fn quorum(&self, view: &View) -> Quorum {
        view.quorum(|member| self.member_is_up(view, member))
    }
}
