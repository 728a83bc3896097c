//! Which Nodes, and which of their addresses, may be certified.
//!
//! A Node's status is its own word. So it gets only addresses in a declared network that nothing
//! else holds, it gets no name but its own, and no claim of its can stop the others' renewals.

use std::collections::HashMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Observed;
use crate::cluster::{Cluster, Description, Members, Node};
use crate::error::Error;
use crate::groups::distinct;
use crate::inventory::Inventory;
use crate::name::{Host, is_kubernetes_name, parse_address};
use crate::report::{Code, Finding, Report};

/// In the store, beside `state.json`.
const MEMORY: &str = "operator.json";

/// A cluster file that still lacks its Nodes.
#[derive(Clone, Debug)]
pub(super) struct Template {
    pub(super) name: String,
    checked: Cluster,
}

/// A node as the cluster file writes it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Entry {
    name: String,
    #[serde(default)]
    addresses: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advertise: Option<IpAddr>,
    #[serde(default)]
    retired: bool,
}

/// What the last round admitted.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Memory {
    nodes: Vec<Entry>,
    retired: Vec<Entry>,
    /// The bootstrap node that etcd has let go of.
    departed: Option<String>,
    /// The file's own nodes.
    declared: Vec<Entry>,
}

pub(super) struct Admitted {
    pub(super) cluster: Cluster,
    pub(super) findings: Vec<Finding>,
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
            && (observed.live.as_ref()).is_some_and(|live| has_left(node, live))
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
        let holders = holders(&claims, &before, &memory);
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
        Ok(Admitted {
            cluster: self.cluster(&memory)?,
            findings,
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

impl Entry {
    fn holdings(&self) -> impl Iterator<Item = (IpAddr, Option<String>)> + Clone {
        (self.addresses.iter()).map(|address| (*address, Some(self.name.clone())))
    }
}

impl Memory {
    fn load(store: &Inventory) -> Result<Self, Error> {
        let parsed = store.get(MEMORY).map(serde_json::from_slice).transpose();
        Ok(parsed.map_err(super::objects::damaged)?.unwrap_or_default())
    }

    fn node(&self, name: &str) -> Option<&Entry> {
        self.nodes.iter().find(|entry| entry.name == name)
    }
}

fn has_left(node: &Node, live: &Report) -> bool {
    live.membership.as_ref().is_some_and(|membership| {
        // etcd may know it by another name, so its URLs count too.
        let is_it = |member: &String| {
            let is_at = |host: Host| member.contains(host.https_url(0).trim_end_matches('0'));
            member.split(' ').next() == Some(node.name.as_str()) || node.hosts().any(is_at)
        };
        membership.margin.is_some() && !membership.members.iter().any(is_it)
    })
}

/// Each Node with those of its addresses that a node may have.
fn claims(file: &Description, nodes: &[Value], findings: &mut Vec<Finding>) -> Vec<Entry> {
    let shared = file.shared.iter().flat_map(|shared| shared.hosts());
    let extra = (file.nodes.iter()).flat_map(|node| node.extra_sans.iter().cloned());
    let services = file.service_sans.iter().flatten().cloned();
    let reserved = Vec::from_iter(shared.chain(extra).chain(services));
    let claim = |node: &Value| {
        let name = node["metadata"]["name"].as_str()?.to_owned();
        let reported = node["status"]["addresses"].as_array().into_iter().flatten();
        let mut addresses = distinct(
            reported
                .filter(|entry| entry["type"] == "InternalIP" || entry["type"] == "ExternalIP")
                .filter_map(|entry| parse_address(entry["address"].as_str()?).ok()),
        );
        addresses.sort_unstable();
        let mut room = MOST_ADDRESSES;
        addresses.retain(|address| {
            let (make, why): (fn(Code, String) -> Finding, _) = match () {
                () if file.network_of(*address).is_none() => {
                    (Finding::note, "it is in no declared network")
                }
                () if reserved.contains(&Host::Ip(*address)) => {
                    (Finding::warning, "it is a shared address, or a service's")
                }
                () if room == 0 => (Finding::warning, "a Node may have 64 addresses"),
                () => {
                    room -= 1;
                    return true;
                }
            };
            findings.push(refused(make, &name, *address, why));
            false
        });
        Some(Entry {
            name,
            addresses,
            ..Entry::default()
        })
    };
    nodes.iter().filter_map(claim).collect()
}

/// Whose each claimed address is. One that is contested stays with its holder, or goes to none.
fn holders(claims: &[Entry], before: &Memory, now: &Memory) -> HashMap<IpAddr, Option<String>> {
    let mut holders = HashMap::new();
    for claim in claims {
        for address in &claim.addresses {
            (holders.entry(*address))
                .and_modify(|holder| *holder = None)
                .or_insert_with(|| Some(claim.name.clone()));
        }
    }
    let known = (claims.iter()).filter_map(|claim| Some((claim, before.node(&claim.name)?)));
    for (claim, old) in known.clone() {
        let kept = old.addresses.iter().filter(|a| claim.addresses.contains(a));
        holders.extend(kept.map(|address| (*address, Some(old.name.clone()))));
    }
    let declared = now.declared.iter().flat_map(Entry::holdings);
    holders.extend(declared.clone());
    // A status may be blank or wrong for a moment, which is no reason to end an identity.
    let is_bare = |claim: &Entry| {
        (claim.addresses.iter()).all(|address| holders[address].as_ref() != Some(&claim.name))
    };
    let bare = Vec::from_iter(known.filter(|(claim, _)| is_bare(claim)));
    holders.extend(
        bare.iter()
            .flat_map(|(_, old)| old.holdings())
            .chain(declared),
    );
    holders
}

fn refused(make: fn(Code, String) -> Finding, node: &str, address: IpAddr, why: &str) -> Finding {
    let headline = format!("{node} reports {address}, which is not certified for it: {why}");
    make(Code::AddressUndeclared, headline)
        .about([node.to_owned(), address.to_string()])
        .fix("if the address is the Node's own and is dialled, declare its network, and have no other Node report it")
}

fn left_out(node: &str, error: &Error) -> Finding {
    let why = match error {
        Error::Input(mistakes) if !mistakes.is_empty() => mistakes[0].cause.clone(),
        other => other.to_string(),
    };
    Finding::warning(
        Code::FileMissing,
        format!("{node} gets no certificates: {why}"),
    )
    .about([node])
    .fix("give the Node a name of its own, and an address of its own in a declared network")
}

/// So that one Node cannot swell the store, or its certificate past what Go accepts.
const MOST_ADDRESSES: usize = 64;
