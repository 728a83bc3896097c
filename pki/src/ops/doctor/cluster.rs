//! What the API says of the whole cluster, held against the hosts that were looked at.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dials::{Dialling, dial_as};
use crate::io::kubernetes::Api;
use crate::io::sources;
use crate::judge::Judge;
use crate::judge::api_trust::{self, Callers};
use crate::judge::client_cert::{Admission, admission};
use crate::judge::node_not_ready::{self, Kubelet};
use crate::judge::servers::Servers;
use crate::model::files::{Files, Item};
use crate::model::kubeconfig::Kubeconfig;
use crate::model::kubernetes::{ApiNode, ApiView, NamedChain};
use crate::model::profile::Protocol;
use crate::model::servers::program::{AUTHORITY, CLIENT_CERTIFICATE};
use crate::model::servers::{Node, Runner, Server};

/// What the API told one host.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ApiAnswer {
    pub(super) view: ApiView,
    /// The certificate that it was asked with.
    client: Option<NamedChain>,
}

const ALL: &str = "the Nodes, and the trust that the API holds";

/// Asks with each of the host's kubeconfigs for people, until one may list the Nodes. None if it
/// has no such kubeconfig.
pub(super) async fn ask(
    node: &Node,
    dials: &[Dialling],
    files: &Files,
    timeout: Duration,
) -> Option<ApiAnswer> {
    let mut answers = Vec::new();
    for (index, server) in node.servers.iter().enumerate() {
        if server.runner != Runner::Person {
            continue;
        }
        let dial = dials.iter().find(|dial| dial.from == index);
        let mut answer = ApiAnswer::default();
        match way_in(server, dial, files, timeout) {
            Ok(api) => answer.view = api.view().await,
            Err(why) => answer.view.unread.push((ALL.into(), why.into())),
        }
        (answer.view.served)
            .extend(dial.map(|dial| (dial.url.clone(), dial.observation.chain.clone())));
        answer.client = held(server, CLIENT_CERTIFICATE, files).map(named_chain);
        if answer.view.nodes.is_some() {
            return Some(answer);
        }
        answers.push(answer);
    }
    answers.into_iter().next()
}

/// `dial` is the call that the kubeconfig of `server` has made.
pub(super) fn way_in(
    server: &Server,
    dial: Option<&Dialling>,
    files: &Files,
    timeout: Duration,
) -> Result<Api, &'static str> {
    let rule = &server.program.callers[0];
    let (Some(dial), Some(url)) = (dial, server.targets(rule).pop()) else {
        return Err("the kubeconfig names no https server");
    };
    let admitted = admission(&dial.observation, Some(Protocol::Kubernetes));
    let has_token_at_most = held(server, CLIENT_CERTIFICATE, files).is_none();
    let is_in =
        admitted == Admission::Accepted || (admitted != Admission::Undecided && has_token_at_most);
    let address =
        (dial.address.filter(|_| is_in)).ok_or("the API does not let this kubeconfig in")?;
    let bundle = held(server, AUTHORITY, files)
        .ok_or("the kubeconfig has no CA, so nothing shows that the answers are the cluster's")?;
    let path = server.get("kubeconfig").and_then(|own| own.path.as_ref());
    let config = path.and_then(|path| sources::bytes(path).ok());
    let config = config
        .map(|bytes| Kubeconfig::parse(&bytes))
        .unwrap_or_default();
    Ok(Api {
        dial: dial_as(server, rule, files, server.server_name(rule, &url), address),
        roots: bundle.certificates().to_vec(),
        token: config.users.first().and_then(|user| user.token.clone()),
        timeout,
    })
}

/// The hosts' own links must have been judged, so that one cause stays one finding.
pub(super) fn check(
    judge: &mut Judge,
    answers: &[ApiAnswer],
    nodes: &[Node],
    servers: &Servers,
    files: &Files,
) {
    let placed = nodes
        .iter()
        .flat_map(|node| node.servers.iter().map(move |server| (node, server)));
    let running = |program: &'static str| {
        let all = placed.clone().enumerate();
        all.filter(move |(_, (_, server))| server.program.name == program && server.is_daemon())
    };
    let is_answered = |answer: &&ApiAnswer| answer.view.nodes.is_some();
    let telling = match answers.iter().any(|answer| is_answered(&answer)) {
        true => Vec::from_iter(answers.iter().filter(is_answered)),
        false => Vec::from_iter(answers.first()),
    };
    if telling.is_empty()
        && running("kubelet")
            .chain(running("kube-apiserver"))
            .next()
            .is_some()
    {
        return judge.skip(
            ALL,
            "no admin.conf is at hand; name a control-plane node with --ssh, or give --kubeconfig",
        );
    }
    for (what, why) in telling
        .iter()
        .take(1)
        .flat_map(|answer| &answer.view.unread)
    {
        judge.skip(what, why);
    }

    // A setting that names the wrong file has been put right in `servers`.
    let of_api_servers = |flag| {
        running("kube-apiserver").map(move |(index, _)| held(servers.server(index), flag, files))
    };
    let cas = |flag| {
        let bundles = of_api_servers(flag)
            .map(|item| Some(item?.certificates()).filter(|cas| !cas.is_empty()));
        bundles
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default()
            .concat()
    };
    for answer in &telling {
        let callers = Callers {
            clients: Vec::from_iter(answer.client.clone()),
            proxies: of_api_servers("proxy-client-cert-file")
                .flatten()
                .map(named_chain)
                .collect(),
            client_cas: cas("client-ca-file"),
            proxy_cas: cas("requestheader-client-ca-file"),
        };
        api_trust::check(judge, &answer.view, &callers);
    }

    let kubelet = |listed: &ApiNode| {
        let is_it = |node: &Node| match listed.addresses.is_empty() {
            true => node.name.eq_ignore_ascii_case(&listed.name),
            false => listed
                .addresses
                .iter()
                .all(|address| node.addresses.contains(address)),
        };
        match running("kubelet").find(|(_, (node, _))| is_it(node)) {
            None => Kubelet::Unseen,
            Some((index, _)) if servers.is_stopped(index) => Kubelet::Faulty,
            Some((index, _)) if judge.broken_link_of(&servers.name(index)).is_some() => {
                Kubelet::Faulty
            }
            Some(_) => Kubelet::Sound,
        }
    };
    let mut names = HashSet::new();
    let listed = telling
        .iter()
        .flat_map(|answer| answer.view.nodes.iter().flatten());
    let listed = listed.filter(|node| names.insert((&node.name, &node.addresses)));
    let listed = Vec::from_iter(listed.map(|node| (node, kubelet(node))));
    node_not_ready::check(judge, &listed);
}

fn held<'f>(server: &Server, flag: &str, files: &'f Files) -> Option<&'f Item> {
    files.items.get(server.get(flag)?.path.as_ref()?)
}

fn named_chain(item: &Item) -> NamedChain {
    (item.path.clone(), item.certificates().to_vec())
}
