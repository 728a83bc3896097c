//! Asking the API, as an admin, for what no dial shows: who reaches it, and the CAs it gives out.

use std::collections::HashSet;

use tokio::time::Instant;

use super::calls::{Call, Judged};
use super::session::Session;
use crate::base::groups::distinct;
use crate::base::name::{Host, Hostname};
use crate::base::text::list;
use crate::io::kubernetes::Api;
use crate::io::probe::{Credential, Dial};
use crate::judge::Judge;
use crate::judge::api_trust::{self, Callers};
use crate::judge::node_not_ready::{self, Kubelet};
use crate::model::blueprint::Slot;
use crate::model::cluster::Node;
use crate::model::kubernetes::{ApiNode, ApiView, NamedChain};
use crate::model::profile::Role;
use crate::report::Verdict;

/// The names of a profile's rules. The second serves until `kubeadm init` has bound the first.
const ADMINS: [&str; 2] = ["admin", "super-admin"];
const FRONT_PROXY: &str = "front-proxy-client";
const FRONT_PROXY_CA: &str = "front-proxy-ca";

const ALL: &str = "the Nodes, and the trust that the API holds";

impl Session<'_> {
    pub(super) async fn ask_the_api(
        &self,
        judge: &mut Judge<'_>,
        calls: &[Call<'_>],
        judged: &[Judged],
        deadline: Instant,
    ) {
        let profile = &self.blueprint.cluster.profile;
        let Some(service) = profile.api_server().map(|index| &profile.services[index]) else {
            return;
        };
        let to_api = calls
            .iter()
            .zip(judged)
            .filter(|(call, _)| call.link.service == service.name);
        let trusted =
            to_api.filter(|(call, judged)| call.served.is_some() && judged.objections.is_empty());
        // With no CA key at hand, this host dialled as nobody, but an admin may still get in.
        let ways = trusted.clone();
        let Some((way, _)) = ways.min_by_key(|(_, judged)| judged.verdict != Verdict::Accepted)
        else {
            return judge.skip(ALL, "no API server that can be trusted was reached");
        };
        let Some((api, admin, mut view)) = self.as_admin(judge, way).await else {
            return judge.skip(ALL, "no admin.conf is at hand");
        };
        view.unread
            .iter()
            .for_each(|(what, why)| judge.skip(what, why));
        let served =
            trusted.map(|(call, _)| (call.url().to_string(), call.observation.chain.clone()));
        view.served = served.collect();

        // While one node is looked at, the others may be a step behind.
        let only = &self.options.only;
        if only.is_empty() {
            let callers = self.callers(judge, admin, &profile.bundles[service.trust].name);
            api_trust::check(judge, &view, &callers);
        }
        let Some(mut nodes) = view.nodes else { return };
        let is_chosen = |node: &Node| {
            only.is_empty()
                || only
                    .iter()
                    .any(|name| name.trim().eq_ignore_ascii_case(node.name.as_str()))
        };
        nodes.retain(|node| only.is_empty() || self.listed_as(node).is_some_and(is_chosen));
        // A lease outlasts a break by its duration, so one that is waited for must be renewed.
        if !self.options.wait.is_zero() && !judge.has_error() {
            let waiting = api.await_renewals(&mut nodes, deadline).await;
            if !waiting.is_empty() {
                let what = format!(
                    "whether the kubelets of {} still reach the API server",
                    list(waiting)
                );
                judge.skip(what, "no renewal of their leases was seen");
            }
        }
        node_not_ready::check(
            judge,
            &Vec::from_iter(nodes.iter().map(|node| (node, Kubelet::Unseen))),
        );
        self.skip_the_unmatched(judge, &nodes, is_chosen);
    }

    /// With this node's own kubeconfig, or else one from the store.
    async fn as_admin(&self, judge: &Judge<'_>, way: &Call<'_>) -> Option<(Api, Slot, ApiView)> {
        let (files, mut last) = (&self.local_host.files, None);
        for rule in ADMINS {
            let mut slots = Vec::from_iter(self.leaves_of(rule));
            slots.sort_by_key(|slot| Some(slot.folder) != self.local_host.node);
            let usable = slots.into_iter().find_map(|slot| {
                let spec = self.blueprint.leaf(slot);
                let stored = || spec.packaging.private_key(&self.local_host.store);
                let key = files.keys.get(&slot).cloned().or_else(stored)?;
                let chain = judge.identity(files.identity(slot)?).chain();
                Some((slot, Credential::new(spec.path(), chain, &key).ok()?))
            });
            let Some((slot, credential)) = usable else {
                continue;
            };
            let api = Api {
                dial: Dial::speaking(
                    way.protocol,
                    None,
                    way.host.clone(),
                    way.address,
                    Some(credential),
                ),
                roots: judge.trust(way.dialler.trust?).roots.clone(),
                token: None,
                timeout: self.options.timeout,
            };
            let view = api.view().await;
            let is_let_in = view.nodes.is_some();
            last = Some((api, slot, view));
            if is_let_in {
                break;
            }
        }
        last
    }

    fn callers(&self, judge: &Judge, admin: Slot, client_ca: &str) -> Callers {
        let files = &self.local_host.files;
        let chain = |slot| -> Option<NamedChain> {
            let identity = judge.identity(files.identity(slot)?);
            Some((identity.origin.name.clone(), identity.chain().to_vec()))
        };
        let cas = |name| {
            let folders = self.blueprint.folders.iter().enumerate();
            let slots = (folders.filter(|(_, folder)| folder.node.is_some())).filter_map(
                |(folder, own)| {
                    Some(Slot {
                        folder,
                        index: own.bundle_named(name)?,
                    })
                },
            );
            let trusts = slots.filter_map(|slot| files.trust(slot));
            distinct(trusts.flat_map(|trust| judge.trust(trust).roots.iter().cloned()))
        };
        Callers {
            clients: Vec::from_iter(chain(admin)),
            proxies: self.leaves_of(FRONT_PROXY).filter_map(chain).collect(),
            client_cas: cas(client_ca),
            proxy_cas: cas(FRONT_PROXY_CA),
        }
    }

    fn leaves_of(&self, rule: &str) -> impl Iterator<Item = Slot> {
        let folders = self.blueprint.folders.iter().enumerate();
        folders.filter_map(move |(folder, own)| {
            Some(Slot {
                folder,
                index: own.leaf_named(rule)?,
            })
        })
    }

    /// The cluster file's entry for a Node, which may go by another of its names.
    fn listed_as(&self, node: &ApiNode) -> Option<&Node> {
        let cluster = self.blueprint.cluster;
        let by_address = || (node.addresses.iter()).find_map(|ip| cluster.owner_of(&Host::Ip(*ip)));
        let by_name = Hostname::parse_node(&node.name).ok();
        let by_name = by_name.and_then(|name| cluster.owner_of(&Host::Name(name)));
        Some(&cluster.nodes[by_name.or_else(by_address)?])
    }

    fn skip_the_unmatched(
        &self,
        judge: &mut Judge,
        nodes: &[ApiNode],
        is_chosen: impl Fn(&Node) -> bool,
    ) {
        let strangers = nodes.iter().filter(|node| self.listed_as(node).is_none());
        let strangers = list(strangers.map(|node| &node.name));
        if !strangers.is_empty() {
            judge.skip(
                format!("the certificates of {strangers}"),
                "the API lists them, and the cluster file does not",
            );
        }
        let known = HashSet::<_>::from_iter(
            nodes
                .iter()
                .filter_map(|node| Some(&self.listed_as(node)?.name)),
        );
        let absent = (self.blueprint.cluster.nodes.iter()).filter(|node| {
            node.role != Role::Etcd && is_chosen(node) && !known.contains(&node.name)
        });
        let absent = list(absent.map(|node| &node.name));
        if !absent.is_empty() {
            let why = "the API lists no such Node: it has not joined, or cannot";
            judge.skip(
                format!("whether the kubelets of {absent} reach the API server"),
                why,
            );
        }
    }
}
