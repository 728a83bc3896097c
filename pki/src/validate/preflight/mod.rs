//! Checking a host, and rehearsing with its peers, before its servers start.

mod host_checks;
mod rehearsal;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use super::calls::Call;
use super::session::Session;
use super::targets::Target;
use super::{Validation, targets};
use crate::blueprint::{Blueprint, Slot};
use crate::checks::{Judge, Prediction, check_settings};
use crate::error::Error;
use crate::groups::distinct;
use crate::membership::Survey;
use crate::name::Host;
use crate::report::Report;
use crate::timestamp::Timestamp;

impl Validation {
    /// Checks this host as one of the cluster's nodes, whose servers have not started.
    ///
    /// With a [`wait`](Self::wait) it also rehearses: it listens on the node's real ports and dials
    /// every other node, until each has finished or the time is up. `on_listening` is then called
    /// once, with the names of the nodes that it waits for.
    pub async fn preflight(&self, on_listening: impl FnOnce(&[&str])) -> Result<Report, Error> {
        let Some(cluster) = self.cluster.as_ref().map(|cluster| &*cluster.0) else {
            return Err(Error::argument(
                "a pre-flight check needs a cluster file",
                "name it with --file",
            ));
        };
        let clock_offset = self.time().unix() - Timestamp::now().unix();
        let (blueprint, settings) = (Blueprint::expand(cluster)?, self.settings()?);
        let mut judge = Judge::new(Some(cluster), self.time());
        let mut session = Session::open(self, &blueprint, &mut judge)?;
        let node = session.vantage.node.ok_or_else(|| {
            Error::argument(
                "this host's addresses do not tell which node it is",
                "name the node with --node",
            )
        })?;

        let absent = host_checks::addresses(&mut judge, cluster, node)?;
        let sockets = host_checks::ports(&mut judge, &blueprint, node).await;
        let mut targets =
            targets::choose(self, &blueprint, &session.vantage, &[], &mut judge).await?;
        host_checks::narrow(&mut judge, cluster, &absent, &mut targets);
        let sources = host_checks::sources(&targets).await;
        session
            .look_up_sources(&mut judge, sources.values().flatten().copied().collect())
            .await;

        let mut calls = Vec::new();
        if self.wait.is_zero() {
            judge.skip(
                "calls to and from the other nodes",
                "run it on every node with --wait 2m to rehearse them",
            );
            host_checks::routes(&mut judge, &targets, &sources);
        } else {
            let stage = rehearsal::Stage {
                node,
                sockets,
                clock_offset,
            };
            let observations =
                rehearsal::run(&session, &mut judge, stage, &mut targets, on_listening).await?;
            calls = session.calls(&mut judge, &targets, observations);
            session.conclude(&mut judge, &calls);
        }
        predict_the_rest(&mut judge, &session, node, &targets, &sources, &calls);
        check_settings(&mut judge, Some(&blueprint), &settings, &Survey::default());

        for (service, why) in blueprint.absent_services() {
            judge.skip(format!("links to {service}"), why);
        }

        let mut report = judge.finish("preflight");
        report.node = Some(cluster.nodes[node].name.to_string());
        let servers = targets.iter().filter_map(|target| target.endpoint.node);
        report.expected = distinct(servers.map(|index| cluster.nodes[index].name.to_string()));
        report.apply(&self.policy);
        Ok(report)
    }
}

/// Predicts what was not dialled, with this node's calls coming from where the kernel would send them.
fn predict_the_rest(
    judge: &mut Judge,
    session: &Session,
    node: usize,
    targets: &[Target],
    sources: &HashMap<Host, Vec<IpAddr>>,
    calls: &[Call],
) {
    let (blueprint, files) = (session.blueprint, &session.vantage.files);
    let reached: HashMap<_, _> = calls
        .iter()
        .map(|call| {
            (
                (call.link.from.as_str(), call.host, call.address.port()),
                call.served.is_some(),
            )
        })
        .collect();
    let chosen: HashSet<_> = targets
        .iter()
        .map(|target| (target.service, &target.endpoint.host))
        .collect();
    let links = blueprint
        .links()
        .filter(|link| chosen.contains(&(link.service, &link.endpoint.host)));
    for mut link in links.filter(|link| files.leaves.contains_key(&link.caller.leaf)) {
        let (caller, endpoint) = (link.caller.leaf.folder, link.endpoint);
        let was_reached = reached.get(&(
            blueprint.folders[caller].name,
            &endpoint.host,
            endpoint.port,
        ));
        if was_reached == Some(&true) {
            continue;
        }
        if let Some(picked) = sources
            .get(&endpoint.host)
            .filter(|picked| caller == node && !picked.is_empty())
        {
            link.sources.clone_from(picked);
        }
        let mut prediction = Prediction::default();
        for server in &endpoint.servers {
            let served = prediction.using(files.leaves.get(&server.leaf));
            prediction.call(judge, blueprint, files, &link, (*server, served));
        }
        // A call that got nowhere has its link already, but its certificates' faults still count.
        if was_reached.is_none() {
            prediction.record(judge, blueprint, &link);
        }
    }
    for index in 0..blueprint.folders[node].leaves.len() {
        let slot = Slot {
            folder: node,
            index,
        };
        files
            .identity(slot)
            .inspect(|who| files.check_leaf(judge, blueprint, slot, *who));
    }
}
