//! The member list that etcd agrees on, against the cluster file.

use super::{concerning, leads_to, learner, never_started, removal, support};
use crate::base::name::Hostname;
use crate::base::text::{list, shell_word};
use crate::base::url::Url;
use crate::judge::advice::IN_TURN;
use crate::judge::versions::{LEARNER_UPDATE, Support};
use crate::model::cluster::Node;
use crate::model::membership::{Member, Roster, Survey, View};
use crate::model::profile::Role;
use crate::report::{Code, Finding, Fix, Severity};

pub(super) fn check(survey: &Survey, view: &View, roster: Roster) -> Vec<Finding> {
    let comparison = Comparison {
        survey,
        view,
        roster,
    };
    let mut unclaimed: Vec<&Member> = view.members.iter().collect();
    let mut absent: Vec<&Node> = roster.members().collect();
    let mut findings = Vec::new();
    // The surest matches go first, so that a name or an address that was reused cannot mislead.
    for is_match in [
        Comparison::is_surely,
        Comparison::has_address_of,
        Comparison::has_name_of,
    ] {
        absent.retain(|node| {
            let found = unclaimed
                .iter()
                .position(|member| is_match(&comparison, member, node));
            findings
                .extend(found.and_then(|at| comparison.differences(unclaimed.remove(at), node)));
            found.is_none()
        });
    }
    for member in unclaimed {
        let heir = absent
            .iter()
            .position(|node| comparison.is_at(member, node));
        findings.push(comparison.leftover(member, heir.map(|at| absent.remove(at))));
    }
    findings.extend(absent.into_iter().map(|node| comparison.not_a_member(node)));
    findings
}

struct Comparison<'a> {
    survey: &'a Survey,
    view: &'a View,
    roster: Roster<'a>,
}

impl Comparison<'_> {
    fn is_surely(&self, member: &Member, node: &Node) -> bool {
        is_named(member, node) && self.is_at(member, node)
    }

    /// An unstarted member has no name, and other installers give names of their own. A member
    /// that was here before this node is not this node, though.
    fn has_address_of(&self, member: &Member, node: &Node) -> bool {
        self.is_at(member, node)
            && (member.name.is_empty()
                || self.is_up(member) == Some(true)
                || !(self.has_retired_name(member) || self.uses_node_names()))
    }

    /// The same member with a wrong URL, unless the node is a replacement of that name.
    fn has_name_of(&self, member: &Member, node: &Node) -> bool {
        is_named(member, node) && (self.answers(node) || !self.has_retired_address(member))
    }

    fn is_at(&self, member: &Member, node: &Node) -> bool {
        member
            .peer_urls
            .iter()
            .any(|url| leads_to(self.roster, &url.host, node))
    }

    fn has_retired_name(&self, member: &Member) -> bool {
        (self.roster.cluster.retired.iter()).any(|node| is_named(member, node))
    }

    fn has_retired_address(&self, member: &Member) -> bool {
        (member.peer_urls.iter()).any(|url| self.roster.former_holder(&url.host).is_some())
    }

    /// False where another installer gave the members names of its own.
    fn uses_node_names(&self) -> bool {
        let is_a_node = |member| self.roster.members().any(|node| is_named(member, node));
        self.view.members.iter().any(is_a_node)
    }

    fn is_set_to_join(&self, node: &Node) -> bool {
        node.join || self.roster.cluster.bootstrap().is_some()
    }

    fn answers(&self, node: &Node) -> bool {
        let mut answers = self.survey.answers_from(self.view.cluster_id);
        answers.any(|answer| answer.who == node.name.as_str())
    }

    fn differences(&self, member: &Member, node: &Node) -> Option<Finding> {
        let (name, wanted) = (&node.name, self.roster.peer_url(node));
        let works = |url: &Url, port| {
            let is_unlisted = node.addresses.is_empty() && self.roster.may_be_unlisted(&url.host);
            url.is_tls
                && url.port == port
                && (is_unlisted || leads_to(self.roster, &url.host, node))
        };
        let is_broken = !member.peer_urls.iter().all(|url| works(url, wanted.port));
        if is_broken || !(member.peer_urls.contains(&wanted) || node.addresses.is_empty()) {
            let severity = if is_broken {
                Severity::Error
            } else {
                Severity::Warning
            };
            let headline = format!(
                "etcd has {name} at {}, not at {wanted}",
                list(&member.peer_urls)
            );
            let finding = Finding::new(Code::MemberDrift, severity, headline)
                .detail("peers dial the stored URL, whatever the member is configured with now")
                .fix(self.move_to(member, node, &wanted));
            return Some(concerning(finding, member));
        }
        let wanted = self.roster.client_url(node);
        let is_wrong = |url: &&Url| !works(url, wanted.port) && !self.roster.is_common(&url.host);
        if let Some(url) = member.client_urls.iter().find(is_wrong) {
            let headline = format!("{name} tells clients to dial {url}, not {wanted}");
            let finding = Finding::error(Code::MemberDrift, headline)
                .detail("clients that ask for the member list switch to the stored URLs")
                .fix(format!(
                    "restart etcd on {name} with `ETCD_ADVERTISE_CLIENT_URLS={wanted}`; {IN_TURN}"
                ));
            return Some(concerning(finding, member));
        }
        if member.name.is_empty() && !self.answers(node) {
            let fix = format!(
                "start etcd on {name} with ETCD_INITIAL_CLUSTER_STATE=existing, or if it is not to join run {}",
                removal(member)
            );
            return Some(never_started(member).about([name]).fix(fix));
        }
        (member.is_learner).then(|| learner(member, self.is_up(member)))
    }

    fn is_up(&self, member: &Member) -> Option<bool> {
        self.survey.member_is_up(self.view, member)
    }

    fn move_to(&self, member: &Member, node: &Node, wanted: &Url) -> Fix {
        let name = &node.name;
        if member.is_learner && !self.can_update_learner() {
            return self.addition(node).after(format!(
                "do not update a learner's URL, which etcd {} gets wrong: stop etcd on {name} \
                 if it runs, and run {}; then",
                LEARNER_UPDATE.fails_in,
                removal(member)
            ));
        }
        if self.survey.is_up.get(wanted) != Some(&true) && self.is_up(member) != Some(false) {
            return format!(
                "correct the cluster file if it is wrong. Otherwise have {name} answer at {wanted} first, and \
                 validate again for the command that moves it: until then the change would cut it off"
            ).into();
        }
        format!(
            "once no other finding keeps its peers from that URL, run `etcdctl member update {} {}`",
            member.id,
            peer_urls(wanted)
        ).into()
    }

    /// Every voter applies the update, so each must have said that it is a release which can.
    fn can_update_learner(&self) -> bool {
        let answers = self.survey.answers_from(self.view.cluster_id);
        let fixed = answers.filter(|answer| support(&LEARNER_UPDATE, answer) == Support::Works);
        let mut voters = self.view.members.iter().filter(|member| !member.is_learner);
        voters.all(|voter| fixed.clone().any(|answer| answer.is_from(voter)))
    }

    fn is_retired(&self, member: &Member) -> bool {
        // Under another name, a running member has only taken over a retired node's address.
        let is_successor = self.is_up(member) == Some(true) && self.uses_node_names();
        self.has_retired_name(member) || (!is_successor && self.has_retired_address(member))
    }

    fn leftover(&self, member: &Member, heir: Option<&Node>) -> Finding {
        let (is_retired, is_up) = (self.is_retired(member), self.is_up(member));
        let state = if is_retired {
            "is retired"
        } else {
            "is not in the cluster file"
        };
        let headline = format!("{member} {state}, but is still a member of etcd");
        let mut finding = concerning(Finding::error(Code::MemberDrift, headline), member);
        if is_up == Some(true) {
            finding = finding.detail("it is still running");
        } else if !member.is_learner {
            finding = finding.detail("it counts toward the quorum until it is removed");
        }
        let is_dead = is_up.map_or(member.name.is_empty(), |is_up| !is_up);
        if !is_retired && !is_dead {
            return finding.fix(
                "add it to the cluster file; if it is to leave, list it there with `retired = true`, and validate again",
            );
        }
        let left = self.survey.quorum_without(self.view, member);
        if !is_dead && !member.is_learner && left.margin().is_none() {
            return finding.fix(
                "keep it for now, since the others that answer are no quorum without it: bring them up, and \
                 validate them all for the command that removes it",
            );
        }
        let mut fix = Fix::from(match is_retired {
            true => format!("run {}", removal(member)),
            false => format!(
                "if it is only down, or cut off from this host, add it to the cluster file. If it is gone for good, run {}",
                removal(member)
            ),
        });
        if let Some(heir) = heir {
            finding = finding.detail(format!(
                "its address is now {}'s, which is no member",
                heir.name
            ));
            fix = self.addition(heir).after(format!("{}; then", fix.text));
        }
        finding.logged_as("failed to reach the peer URL").fix(fix)
    }

    fn not_a_member(&self, node: &Node) -> Finding {
        let name = &node.name;
        let severity = match self.is_set_to_join(node) {
            true => Severity::Warning,
            false => Severity::Error,
        };
        let headline = format!("{name} is in the cluster file, but is not a member of etcd");
        let fix = match node.role {
            Role::Bootstrap => Fix::from_store(format!(
                "set `retired = true` on {name}, and run `certspan issue`"
            )),
            _ => self.addition(node),
        };
        Finding::new(Code::MemberDrift, severity, headline)
            .about([name])
            .fix(fix)
    }

    fn addition(&self, node: &Node) -> Fix {
        let (name, urls) = (&node.name, peer_urls(&self.roster.peer_url(node)));
        let is_set_to_join = self.is_set_to_join(node);
        let first = match is_set_to_join {
            true => "in its turn, after any that come before it in the cluster file,".to_owned(),
            false => format!(
                "set `join = true` on {name}, run `certspan issue` and copy its folder, or it will found a second cluster; then"
            ),
        };
        // A learner has no vote, so the quorum holds even if it never starts.
        let text = format!(
            "{first} run `etcdctl member add {name} --learner {urls}`, start {name} with any old data folder moved aside, \
             and validate again for the command that promotes it"
        );
        Fix::new(text, !is_set_to_join)
    }
}

fn is_named(member: &Member, node: &Node) -> bool {
    Hostname::parse_node(&member.name)
        .is_ok_and(|name| name == node.name || node.names.contains(&name))
}

fn peer_urls(url: &Url) -> String {
    shell_word(&format!("--peer-urls={url}"))
}
