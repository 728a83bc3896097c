//! Making each server's own calls, on its host and with its own identity.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::groups::Groups;
use crate::base::name::Host;
use crate::base::url::Url;
use crate::io::probe::{Credential, Dial, Resolver, dial_all};
use crate::io::sources;
use crate::judge::client_cert::{Admission, admission};
use crate::model::files::{Files, NESTED, paths};
use crate::model::kubeconfig::Kubeconfig;
use crate::model::membership::{Member, View};
use crate::model::observation::{Ending, Observation, Reply};
use crate::model::servers::calls::{self, Call};
use crate::model::servers::program::{CallerRule, To};
use crate::model::servers::{Node, Runner, Server, Service, StoredMember};
use crate::x509::read_key;

/// What one call of one server met.
#[derive(Serialize, Deserialize)]
pub(super) struct Dialling {
    /// The caller's place among its node's servers.
    pub(super) from: usize,
    pub(super) service: Service,
    pub(super) url: String,
    /// None if the name does not resolve.
    pub(super) address: Option<SocketAddr>,
    /// False if it has a certificate that we could not dial with.
    pub(super) is_as_itself: bool,
    pub(super) observation: Observation,
}

/// One member's answer, when it was asked for the others.
#[derive(Serialize, Deserialize)]
pub(super) struct MemberList {
    pub(super) server: usize,
    reply: Reply,
}

impl MemberList {
    pub(super) fn view(&self) -> Option<View> {
        match &self.reply.cluster_id {
            Some(id) => View::from_peer_port(id, &self.reply.body),
            None => View::from_gateway(&self.reply.body),
        }
    }
}

/// etcd dials the URLs that it has stored, whatever its flags say by now. Returns the lists that
/// members gave themselves.
pub(super) async fn ask_members(
    node: &mut Node,
    files: &Files,
    timeout: Duration,
) -> Vec<MemberList> {
    let mut lists = Vec::new();
    for (index, server) in node
        .servers
        .iter_mut()
        .enumerate()
        .filter(|(_, own)| own.is_daemon() && !own.is_bridged)
    {
        let answer = async |dials| {
            let replies = dial_all(dials, timeout)
                .await
                .into_iter()
                .filter(|seen| seen.ending == Ending::Answered(Some(200)));
            let mut all = replies.map(|seen| MemberList {
                server: index,
                reply: seen.reply,
            });
            all.find_map(|list| Some((list.view()?, list)))
        };
        let mut view = None;
        for dial in questions_to_itself(server, &node.addresses, files) {
            if let Some((own, list)) = answer(vec![dial]).await {
                lists.push(list);
                view = Some(own);
                break;
            }
        }
        if view.is_none() {
            view = answer(questions_to_peers(server, files, timeout).await)
                .await
                .map(|(view, _)| view);
        }
        let Some(view) = view else { continue };
        let own = view
            .answered_by
            .or_else(|| own_member(server, &node.addresses, &view).map(|member| member.id));
        server.members = own.map(|own| {
            let stored = |member: &Member| StoredMember {
                is_own: member.id == own,
                peer_urls: member.peer_urls.iter().map(Url::to_string).collect(),
            };
            view.members.iter().map(stored).collect()
        });
    }
    lists
}

/// Its peer port, then its client port.
fn questions_to_itself(server: &Server, addresses: &[IpAddr], files: &Files) -> Vec<Dial> {
    let rules = server
        .program
        .callers
        .iter()
        .filter(|_| server.process.is_some());
    let question = |rule: &'static CallerRule| {
        let listener = (server.program.listeners.iter())
            .find(|own| own.service == rule.service && own.service <= Service::EtcdClient)?;
        let url = server.bound(listener).into_iter().find(|url| url.is_tls)?;
        let advertised = server
            .advertised(listener)
            .iter()
            .find_map(|url| url.host.ip());
        let address = (url.host.ip().filter(|address| !address.is_unspecified()))
            .or(advertised.filter(|address| addresses.contains(address)))
            .unwrap_or([127, 0, 0, 1].into());
        let dial = dial_as(
            server,
            rule,
            files,
            Host::Ip(address),
            (address, url.port).into(),
        );
        Some(match rule.service {
            Service::EtcdPeer => dial.asking("GET /members"),
            _ => dial.asking_for_members(),
        })
    };
    rules.filter_map(question).collect()
}

async fn questions_to_peers(server: &Server, files: &Files, timeout: Duration) -> Vec<Dial> {
    let Some(rule) = server
        .program
        .callers
        .iter()
        .find(|rule| rule.to == To::Members)
    else {
        return Vec::new();
    };
    let urls = Vec::from_iter(
        server
            .targets(rule)
            .into_iter()
            .filter(|url| url.is_tls)
            .take(MOST_ADDRESSES),
    );
    let names = urls.iter().filter(|url| url.host.ip().is_none());
    let resolved = Resolver::System
        .resolve(names.map(|url| url.host.to_string()).collect(), timeout)
        .await;
    let question = |url: Url| {
        let address = url
            .host
            .ip()
            .or_else(|| resolved.get(&url.host.to_string())?.first().copied())?;
        Some(
            dial_as(server, rule, files, url.host, (address, url.port).into())
                .asking("GET /members"),
        )
    };
    urls.into_iter().filter_map(question).collect()
}

fn own_member<'v>(server: &Server, addresses: &[IpAddr], view: &'v View) -> Option<&'v Member> {
    let advertised = Vec::from_iter(
        server
            .program
            .listeners
            .iter()
            .flat_map(|rule| server.advertised(rule)),
    );
    let only = |fits: &dyn Fn(&Member) -> bool| {
        let mut fitting = view.members.iter().filter(|member| fits(member));
        fitting.next().filter(|_| fitting.next().is_none())
    };
    only(&|member| member.urls().any(|url| advertised.contains(url)))
        .or_else(|| only(&|member| Some(member.name.as_str()) == server.value("name")))
        .or_else(|| {
            only(&|member| {
                member
                    .peer_urls
                    .iter()
                    .any(|url| url.host.ip().is_some_and(|own| addresses.contains(&own)))
            })
        })
}

pub(super) async fn dial(node: &mut Node, files: &Files, timeout: Duration) -> Vec<Dialling> {
    let names = plan(node)
        .into_iter()
        .filter(|call| call.url.host.ip().is_none());
    let resolved = Resolver::System
        .resolve(
            names.map(|call| call.url.host.to_string()).collect(),
            timeout,
        )
        .await;
    node.hosts = resolved.into_iter().collect();

    let (calls, mut dials, mut places) = (plan(node), Vec::new(), Vec::new());
    for (place, call) in calls.iter().enumerate() {
        let (server, resolved) = (
            &node.servers[call.from],
            node.hosts.get(&call.url.host.to_string()),
        );
        for address in call
            .url
            .host
            .ip()
            .into_iter()
            .chain(resolved.into_iter().flatten().copied())
            .take(MOST_ADDRESSES)
        {
            let dial = dial_as(
                server,
                call.rule,
                files,
                server.server_name(call.rule, &call.url),
                (address, call.url.port).into(),
            );
            places.push((place, dial.address, dial.credential.is_some()));
            dials.push(dial);
        }
    }
    let seen = places.into_iter().zip(dial_all(dials, timeout).await);
    let by_call =
        Groups::from_iter(seen.map(|((place, address, has_credential), seen)| {
            (place, (address, has_credential, seen))
        }));
    let mut by_call = std::collections::HashMap::<_, _>::from_iter(by_call);
    let mut found = Vec::new();
    for (place, call) in calls.iter().enumerate() {
        // A client goes on to the next address only if it cannot connect.
        let rank = |(_, _, seen): &(_, _, Observation)| {
            (
                seen.source.is_some(),
                admission(seen, Some(call.rule.service.protocol())) != Admission::Accepted,
            )
        };
        let telling = by_call
            .remove(&place)
            .into_iter()
            .flatten()
            .max_by_key(rank);
        let server = &mut node.servers[call.from];
        let has_none = server.get(server.credentials(call.rule)[0]).is_none();
        let (address, has_credential, observation) = telling
            .map_or((None, false, Observation::default()), |(a, b, c)| {
                (Some(a), b, c)
            });
        if matches!(call.to[..], [(own, _)] if own == call.from) {
            server.version = observation.etcd_version().or(server.version.take());
        }
        found.push(Dialling {
            from: call.from,
            service: call.rule.service,
            url: call.url.to_string(),
            address,
            is_as_itself: has_credential || has_none,
            observation,
        });
    }
    found
}

/// A container with its own network calls from where we cannot.
fn plan(node: &Node) -> Vec<Call> {
    let mut calls = calls::all(&Vec::from_iter(
        node.servers.iter().map(|server| (node, server)),
    ));
    calls.retain(|call| {
        let server = &node.servers[call.from];
        let is_a_connection = call.rule.name.is_none() && call.rule.service != Service::FrontProxy;
        call.url.is_tls && is_a_connection && !server.is_bridged && server.runner != Runner::Kubeadm
    });
    calls.truncate(MOST_CALLS);
    calls
}

pub(crate) fn dial_as(
    server: &Server,
    rule: &'static CallerRule,
    files: &Files,
    host: Host,
    address: SocketAddr,
) -> Dial {
    let mut dial = Dial::speaking(
        Some(rule.service.protocol()),
        None,
        host,
        address,
        credential(server, rule, files),
    );
    dial.versions = server.tls_versions(&rule.tls);
    // With this gate, a member calls from the address that it advertises.
    if rule.to == To::Members
        && server
            .list("feature-gates")
            .any(|gate| gate == "SetMemberLocalAddr=true")
    {
        let own = server
            .program
            .listeners
            .iter()
            .filter(|own| own.service == rule.service);
        let mut addresses = own
            .flat_map(|own| server.advertised(own))
            .filter_map(|url| url.host.ip());
        dial.source = addresses.find(|own| !own.is_loopback() && !own.is_unspecified());
    }
    dial
}

fn credential(server: &Server, rule: &'static CallerRule, files: &Files) -> Option<Credential> {
    let [certificate, key, _] = server
        .credentials(rule)
        .map(|flag| server.get(flag).and_then(|own| own.path.as_ref()));
    let (chain, path) = (files.items.get(certificate?)?.certificates(), key?);
    let mut bytes = sources::bytes(paths::file_of(path)).ok()?;
    if path.contains(NESTED) {
        bytes = Kubeconfig::parse(&bytes).key()?.bytes()?;
    }
    let key = read_key(&bytes).ok()?.key;
    (chain.first()?.public_key() == key.public_key())
        .then(|| Credential::new(path, chain, &key).ok())?
}

const MOST_ADDRESSES: usize = 8;
const MOST_CALLS: usize = 256;
