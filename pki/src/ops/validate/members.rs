//! Asking each etcd member for its own member list: the peer port first, the client port second.

use std::io::ErrorKind;
use std::time::Duration;

use super::calls::Call;
use crate::base::groups::Groups;
use crate::base::name::Host;
use crate::base::text::{list, printable};
use crate::base::url::Url;
use crate::io::probe::{Dial, dial_all};
use crate::judge::{Judge, stored_url};
use crate::model::membership::{Answer, Member, Roster, Survey, View};
use crate::model::observation::{Ending, Observation};
use crate::model::profile::Protocol;
use crate::model::servers::Service;
use crate::report::{Code, Finding, Membership, Report, Severity, Step, Verdict};
use crate::x509::Purpose;

/// Asks the servers that `calls` have shown to be etcd, and holds each to its stored URLs.
pub(super) async fn survey(judge: &mut Judge<'_>, calls: &[Call<'_>], timeout: Duration) -> Survey {
    super::peer_versions::check(judge, calls, timeout).await;
    let mut survey = Survey::default();
    let mut servers = Groups::default();
    let roster = judge.cluster.and_then(Roster::of);
    for call in calls
        .iter()
        .filter(|call| call.speaks(Protocol::EtcdPeer) || call.speaks(Protocol::EtcdClient))
    {
        note_state(&mut survey, call.url(), &call.observation);
        // Behind a shared address, there is no telling who answers.
        let is_one_member = roster.is_none_or(|roster| roster.holder(call.host).is_some());
        let is_etcd = call.observation.etcd_version().is_some() || call.observation.is_grpc_only();
        if is_one_member && is_etcd && is_trusted(judge, call) {
            servers.add(call.link.to.as_str(), call);
        }
    }
    let mut unasked: Vec<_> = servers.into_iter().collect();
    let mut silent = unasked.split_off(unasked.len().min(MOST_ASKED));
    for question in [Question::PeerPort, Question::Gateway] {
        let asked: Vec<_> = (unasked.iter())
            .filter_map(|(_, calls)| {
                calls
                    .iter()
                    .copied()
                    .find(|call| call.speaks(question.protocol()))
            })
            .collect();
        let replies = dial_all(
            asked.iter().map(|call| question.put_to(call)).collect(),
            timeout,
        )
        .await;
        for (call, observation) in asked.into_iter().zip(replies) {
            let view = question
                .read(&observation)
                .filter(|_| observation.chain == call.observation.chain);
            let place = unasked.iter().position(|(who, _)| *who == call.link.to);
            if let Some((view, place)) = view.zip(place) {
                let (who, calls) = unasked.remove(place);
                let answer = Answer {
                    who: who.to_owned(),
                    urls: urls_of(roster, call, &calls),
                    view,
                    version: call.observation.etcd_version(),
                };
                check_stored_urls(judge, &answer, &calls);
                survey.answers.push(answer);
            }
        }
    }
    silent.extend(unasked);
    if !silent.is_empty() {
        judge.skip(
            format!(
                "the membership known to {}",
                list(silent.iter().map(|(who, _)| who))
            ),
            NO_LIST,
        );
    } else if survey.answers.is_empty() && roster.is_some() {
        judge.skip("etcd's membership", "no member could be asked");
    }
    survey
}

/// Learns whether the members that the cluster file lacks are up. A server chose their URLs, so
/// only those in a declared network are dialled.
pub(super) async fn find_strays(
    survey: &mut Survey,
    roster: Roster<'_>,
    calls: &[Call<'_>],
    timeout: Duration,
) {
    let members = survey.main_view().map_or(&[][..], |view| &view.members);
    let mut dials = Vec::new();
    for url in members.iter().flat_map(Member::urls).take(MOST_ASKED) {
        let is_peer = members.iter().any(|member| member.peer_urls.contains(url));
        let protocol = if is_peer {
            Protocol::EtcdPeer
        } else {
            Protocol::EtcdClient
        };
        if let Some(address) = url
            .host
            .ip()
            .filter(|address| roster.cluster.network_of(*address).is_some())
            && url.is_tls
            && roster.holder(&url.host).is_none()
            && let Some(like) = calls.iter().find(|call| call.speaks(protocol))
        {
            let dial = Dial::new(
                Host::Ip(address),
                (address, url.port).into(),
                None,
                like.dialler.credential.clone(),
            );
            dials.push((url.clone(), dial));
        }
    }
    let (urls, dials): (Vec<_>, _) = dials.into_iter().unzip();
    for (url, observation) in urls.into_iter().zip(dial_all(dials, timeout).await) {
        // That this host has no route there says nothing of the member.
        if observation.ending != Ending::NoConnection(ErrorKind::NetworkUnreachable) {
            note_state(survey, url, &observation);
        }
    }
}

/// Adds the membership, and a caution if following a fix could cost the quorum.
pub(crate) fn record(report: &mut Report, mut survey: Survey) {
    let is_cut_off = |who: &&String| {
        let calls = (report.links.iter())
            .filter(|link| link.from == **who && link.service == Service::EtcdPeer.name());
        let has = |verdict| calls.clone().any(|link| link.verdict == verdict);
        has(Verdict::Refused) && !has(Verdict::Accepted)
    };
    let answering = survey.answers.iter().map(|answer| &answer.who);
    survey.cut_off = answering.filter(is_cut_off).cloned().collect();
    report.membership = Membership::of(&survey);
    let Some(view) = survey.main_view() else {
        return;
    };
    let quorum = survey.quorum(view);
    let has_fixes = report.findings.iter().any(|f| f.severity > Severity::Note);
    if has_fixes && quorum.margin() == Some(0) && quorum.up < quorum.voters {
        let up = (view.members.iter())
            .filter(|member| !member.is_learner && survey.member_is_up(view, member) == Some(true));
        let names = Vec::from_iter(up.map(|member| printable(&member.name)));
        // Two that cannot call each other have no quorum to keep, and one must restart.
        let is_split = |finding: &Finding| {
            let has = |name: &str| finding.subjects.iter().any(|own| own == name);
            finding.code == Code::TlsMismatch && matches!(&names[..], [a, b] if has(a) && has(b))
        };
        if report.findings.iter().any(is_split) {
            return;
        }
        let text = format!(
            "The quorum needs each of {}: restart none of them until another member answers.",
            list(&names)
        );
        report.steps.push(Step::halt(names, text));
    }
}

pub(crate) fn note_state(survey: &mut Survey, url: Url, observation: &Observation) {
    match observation.ending {
        Ending::Answered(_) => *survey.is_up.entry(url).or_default() = true,
        Ending::NoConnection(_) => *survey.is_up.entry(url).or_default() |= false,
        _ => {}
    }
}

fn is_trusted(judge: &mut Judge, call: &Call) -> bool {
    (call.served.zip(call.dialler.trust))
        .is_some_and(|(served, trust)| judge.reaches_root(served, trust, Purpose::Server))
}

fn urls_of(roster: Option<Roster>, asked: &Call, calls: &[&Call]) -> Vec<Url> {
    let at_address = |call: &Call| Url::https(Host::Ip(call.address.ip()), call.address.port());
    let mut urls = Vec::from_iter(calls.iter().flat_map(|call| [call.url(), at_address(call)]));
    if let Some((roster, node)) =
        roster.and_then(|roster| Some((roster, roster.holder(asked.host)?)))
    {
        urls.extend([roster.peer_url(node), roster.client_url(node)]);
    }
    urls
}

/// Stored URLs are what peers and clients really dial, so the member's certificates need them.
fn check_stored_urls(judge: &mut Judge, answer: &Answer, calls: &[&Call]) {
    let roster = judge.cluster.and_then(Roster::of);
    if roster.is_none() && answer.view.answered_by.is_none() {
        for call in calls {
            let leaf = call.observation.chain.first();
            let finding = leaf.and_then(|leaf| stored_url::check(answer, &call.url(), leaf));
            finding.map(|finding| judge.state_once(&answer.who, finding));
        }
        return;
    }
    let Some(member) = (answer.view.members.iter()).find(|member| answer.is_from(member)) else {
        return;
    };
    // One that the cluster file does not know is `member-drift`, whose repair removes it.
    let is_to_stay = |url: &&Url| {
        let is_known = |roster: Roster| {
            roster.holder(&url.host).is_some()
                || roster.is_common(&url.host)
                || roster.may_be_unlisted(&url.host)
        };
        url.is_tls && roster.is_none_or(is_known)
    };
    for call in calls {
        let is_peer = call
            .protocol
            .map_or(answer.view.answered_by.is_none(), |own| {
                own == Protocol::EtcdPeer
            });
        let urls = if is_peer {
            &member.peer_urls
        } else {
            &member.client_urls
        };
        for url in urls.iter().filter(is_to_stay) {
            call.served.map(|served| judge.name(served, &url.host));
        }
    }
}

#[derive(Clone, Copy)]
enum Question {
    PeerPort,
    Gateway,
}

impl Question {
    fn protocol(self) -> Protocol {
        match self {
            Self::PeerPort => Protocol::EtcdPeer,
            Self::Gateway => Protocol::EtcdClient,
        }
    }

    fn put_to(self, call: &Call) -> Dial {
        let dial = Dial::new(
            call.host.clone(),
            call.address,
            None,
            call.dialler.credential.clone(),
        );
        match self {
            Self::PeerPort => dial.asking("GET /members"),
            Self::Gateway => dial.asking_for_members(),
        }
    }

    fn read(self, observation: &Observation) -> Option<View> {
        let reply = &observation.reply;
        match self {
            _ if observation.ending != Ending::Answered(Some(200)) => None,
            Self::PeerPort => View::from_peer_port(reply.cluster_id.as_deref()?, &reply.body),
            Self::Gateway => View::from_gateway(&reply.body),
        }
    }
}

/// etcd's own advice is at most seven members.
const MOST_ASKED: usize = 64;

const NO_LIST: &str = "it gave no member list: the JSON gateway refuses with RBAC on, on a learner, or when it is off; \
                       the peer port answers `validate` on a member, with the cluster file";
