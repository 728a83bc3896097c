//! Which Nodes, and which of their addresses, may be certified.
//!
//! A Node's status is its own word. So it gets only addresses in a declared network that nothing
//! else holds, it gets no name but its own, and no claim of its can stop the others' renewals.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::Observed;
use super::claims::{claims, holders, refused};
use super::memory::{Entry, MEMORY, Memory};
use crate::base::error::Error;
use crate::base::name::{Host, is_kubernetes_name};
use crate::base::url::Url;
use crate::model::cluster::{Cluster, Members, Node};
use crate::model::inventory::Inventory;
use crate::report::{Code, Finding, Report};

/// A cluster file that still lacks its Nodes.
#[derive(Clone, Debug)]
pub(super) struct Template {
    pub(super) name: String,
    checked: Cluster,
}

pub(super) struct Admitted {
    pub(super) cluster: Cluster,
    pub(super) findings: Vec<Finding>,
    /// No round has written to this store yet.
    pub(super) is_first: bool,
    memory: Memory,
}

impl Admitted {
    pub(super) fn remember(&self, inventory: &mut Inventory) {
        inventory.insert(MEMORY, json!(self.memory).to_string());
    }
}

impl Template {
    pub(super) fn parse(file: &str, text: &[u8]) -> Result<Self, Error> {
        let checked = Cluster::read(file, text, Members::Discovered, |_| Ok(None))?;
        let name = checked.name().to_owned();
        if checked
            .0
            .networks
            .iter()
            .any(|network| network.covers_subnet)
        {
            let cause = "with `cover = \"subnet\"`, each Node could pass for any other";
            return Err(Error::argument(
                cause,
                "remove it; the operator follows addresses",
            ));
        }
        if !is_kubernetes_name(&name) || name.len() > 63 {
            let cause = format!("the cluster's name, {name:?}, cannot be a label's value");
            return Err(Error::argument(cause, "use at most 63 of a-z, 0-9 and `-`"));
        }
        Ok(Self { name, checked })
    }

    pub(super) fn admit(&self, observed: &Observed, store: &Inventory) -> Result<Admitted, Error> {
        let file = &*self.checked.0;
        let before = Memory::load(store)?;
        let mut memory = Memory {
            nodes: Vec::new(),
            declared: Vec::new(),
            ..before.clone()
        };
        if let Some(node) = file.bootstrap()
            && (observed.live.as_ref()).is_some_and(|live| has_left(node, &before.nodes, live))
        {
            memory.departed = Some(node.name.to_string());
        }
        let declared = file.nodes.iter();
        for node in declared.filter(|node| memory.departed.as_deref() != Some(node.name.as_str())) {
            memory.declared.push(Entry {
                name: node.name.to_string(),
                addresses: node.addresses.clone(),
                ..Entry::default()
            });
        }

        let mut findings = Vec::new();
        let claims = claims(file, &observed.nodes, &mut findings);
        let holders = holders(&claims, &observed.other_nodes, &before, &memory);
        // Those that are in already go first, so that a newcomer cannot displace one.
        let mut claims = Vec::from_iter(claims.into_iter().map(|c| (before.node(&c.name), c)));
        claims.sort_by_key(|(old, claim)| (old.is_none(), claim.name.clone()));
        for (old, mut entry) in claims {
            entry.addresses.retain(|address| {
                let why = match holders.get(address) {
                    Some(Some(holder)) if *holder == entry.name => return true,
                    Some(Some(holder)) => format!("it is {holder}'s"),
                    _ => "another Node reports it too".into(),
                };
                findings.push(refused(Finding::warning, &entry.name, *address, &why));
                false
            });
            if let Some(old) = old.filter(|_| entry.addresses.is_empty()) {
                let is_its = |a: &&IpAddr| holders.get(a) == Some(&Some(entry.name.clone()));
                entry.addresses = old.addresses.iter().filter(is_its).copied().collect();
            }
            entry.advertise = self.advertised(&entry, old);
            let name = entry.name.clone();
            memory.nodes.push(entry);
            if let Err(error) = self.cluster(&memory) {
                // Only a change of the file does this to a known Node, and a typo must not revoke it.
                if old.is_some() {
                    return Err(Error::argument(
                        format!(
                            "the cluster file has no room for {name} any more: {}",
                            cause_of(&error)
                        ),
                        "correct the file; if the Node is to go, delete it or take its label first",
                    ));
                }
                memory.nodes.pop();
                findings.push(left_out(&name, &error));
            }
        }

        let gone = (before.nodes.iter().chain(&before.declared)).filter(|old| {
            let mut active = memory.nodes.iter().chain(&memory.declared);
            !active.any(|entry| entry.name == old.name)
                && file
                    .retired
                    .iter()
                    .all(|node| node.name.as_str() != old.name)
        });
        let gone = Vec::from_iter(gone.map(|old| Entry {
            retired: true,
            advertise: None,
            ..old.clone()
        }));
        memory.retired.extend(gone);
        if memory.nodes.is_empty() && !(before.nodes.is_empty() && file.bootstrap().is_some()) {
            // A mistyped selector must not revoke a whole control plane.
            let why = "no control-plane Node has an address in a declared network".into();
            return Err(Error::NothingToCheck { why });
        }
        memory.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let is_listed = |name: &&str| file.clients.iter().any(|c| c.name.value.as_str() == *name);
        let clients = store.subfolders("clients").into_iter();
        findings.extend(clients.filter(|name| !is_listed(name)).map(unlisted_client));
        Ok(Admitted {
            cluster: self.cluster(&memory)?,
            findings,
            is_first: store.get(MEMORY).is_none(),
            memory,
        })
    }

    /// etcd stores a member's URL, so it changes only when it has to.
    fn advertised(&self, entry: &Entry, old: Option<&Entry>) -> Option<IpAddr> {
        let networks = &self.checked.0.networks;
        let stated = self
            .checked
            .source()
            .get("advertise")
            .and_then(Value::as_str);
        entry.addresses.iter().copied().min_by_key(|address| {
            let mut on = networks.iter().filter(|n| n.cidr.contains(address));
            (
                !on.any(|n| stated.is_some_and(|name| name.eq_ignore_ascii_case(n.name.as_str()))),
                old.and_then(|old| old.advertise) != Some(*address),
                networks.iter().position(|n| n.cidr.contains(address)),
            )
        })
    }

    fn cluster(&self, memory: &Memory) -> Result<Cluster, Error> {
        let mut file = Value::Object(self.checked.source().clone());
        let mut nodes = file["nodes"].as_array().cloned().unwrap_or_default();
        nodes.retain(|node| {
            let name = node["name"].as_str().zip(memory.departed.as_ref());
            node["retired"] == true || !name.is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
        });
        nodes.extend(memory.nodes.iter().chain(&memory.retired).map(|e| json!(e)));
        file["nodes"] = nodes.into();
        Cluster::parse("the cluster with its Nodes", file.to_string())
    }
}

/// A member that was started alone has a quorum too, so all the Nodes must be in it.
fn has_left(bootstrap: &Node, nodes: &[Entry], live: &Report) -> bool {
    let Some(membership) = live.membership.as_ref().filter(|m| m.margin.is_some()) else {
        return false;
    };
    // etcd may know a node by another name, so its URLs count too.
    let is_member = |name: &str, hosts: Vec<Host>| {
        membership.members.iter().any(|member| {
            let mut urls = member.peer_urls.iter().filter_map(|url| Url::parse(url));
            member.name == name || urls.any(|url| hosts.contains(&url.host))
        })
    };
    let hosts = |node: &Entry| node.addresses.iter().copied().map(Host::Ip).collect();
    !is_member(bootstrap.name.as_str(), bootstrap.hosts().collect())
        && nodes.iter().all(|node| is_member(&node.name, hosts(node)))
}

fn cause_of(error: &Error) -> String {
    match error {
        Error::Input(mistakes) if !mistakes.is_empty() => mistakes[0].cause.clone(),
        other => other.to_string(),
    }
}

fn unlisted_client(name: &str) -> Finding {
    let headline = format!(
        "client {name} has left the cluster file, but its certificate works until it is listed with `retired = true`"
    );
    Finding::warning(Code::FileMissing, headline)
        .about([format!("clients/{name}")])
        .fix("list it again, with `retired = true` to revoke it")
}

fn left_out(node: &str, error: &Error) -> Finding {
    let why = cause_of(error);
    Finding::warning(
        Code::FileMissing,
        format!("{node} gets no certificates: {why}"),
    )
    .about([node])
    .fix("give the Node a name of its own, and an address of its own in a declared network")
}
