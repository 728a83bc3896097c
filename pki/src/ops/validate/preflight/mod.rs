//! Checking a host, and rehearsing with its peers, before its servers start.

mod host_checks;
mod rehearsal;

use super::calls::Call;
use super::predict::Dials;
use super::session::Session;
use super::{Validation, targets};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::timestamp::Timestamp;
use crate::judge::servers::unreadable;
use crate::judge::{Judge, check_settings};
use crate::model::blueprint::Blueprint;
use crate::model::membership::Survey;
use crate::model::topology::PlannedLink;
use crate::report::Report;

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
        let node = session.local_host.node.ok_or_else(|| {
            Error::argument(
                "this host's addresses do not tell which node it is",
                "name the node with --node",
            )
        })?;

        let absent = host_checks::addresses(&mut judge, cluster, node)?;
        for server in crate::io::servers::units_of_this_host() {
            unreadable(&server.program.name, &server).map(|finding| judge.state(finding));
        }
        let sockets = host_checks::ports(&mut judge, &blueprint, node).await;
        let mut targets =
            targets::choose(self, &blueprint, &session.local_host, &[], &mut judge).await?;
        host_checks::narrow(&mut judge, cluster, &absent, &mut targets);
        let sources = host_checks::sources(&targets).await;
        session
            .look_up_sources(&mut judge, sources.values().flatten().copied().collect())
            .await;

        let (mut calls, mut judged) = (Vec::new(), Vec::new());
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
            judged = session.conclude(&mut judge, &calls);
        }
        // This node's calls come from where its kernel would send them.
        let picked = |link: &PlannedLink, _: &[Call]| {
            let picked = sources.get(&link.endpoint.host)?;
            (link.caller.leaf.folder == node && !picked.is_empty()).then(|| picked.clone())
        };
        let dials = Dials {
            targets: &targets,
            calls: &calls,
            judged: &judged,
        };
        session.predict_the_rest(&mut judge, dials, false, picked);
        let own = session.local_host.files.pairs.iter();
        (own.filter(|pair| pair.slot.is_some_and(|slot| slot.folder == node)))
            .for_each(|pair| pair.check(&mut judge));
        check_settings(&mut judge, Some(&blueprint), &settings, &Survey::default());
        judge.skip_absent_services(&blueprint);

        let mut report = judge.finish("preflight");
        report.node = Some(cluster.nodes[node].name.to_string());
        let servers = targets.iter().filter_map(|target| target.endpoint.node);
        report.expected = distinct(servers.map(|index| cluster.nodes[index].name.to_string()));
        report.apply(&self.policy);
        Ok(report)
    }
}
