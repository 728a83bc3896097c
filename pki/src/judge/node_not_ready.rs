//! `node-not-ready`: a kubelet does not report to the API server, or says that it is not Ready.
//!
//! No port shows which server a kubelet trusts, so without its files its lease is the only sign.

use std::time::Duration;

use super::Judge;
use crate::base::groups::Groups;
use crate::base::text::{list, shell_word};
use crate::base::timestamp::describe_span;
use crate::model::kubernetes::{ApiNode, Readiness};
use crate::report::{Code, Finding};

/// What is known of a Node's kubelet from its own host.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kubelet {
    Unseen,
    Sound,
    /// A finding says why it fails.
    Faulty,
}

pub(crate) fn check(judge: &mut Judge, nodes: &[(&ApiNode, Kubelet)]) {
    let names = |fits: &dyn Fn(&ApiNode, Kubelet) -> bool| {
        let fitting = nodes.iter().filter(|(node, kubelet)| fits(node, *kubelet));
        Vec::from_iter(fitting.map(|(node, _)| node.name.as_str()))
    };
    let silent = nodes
        .iter()
        .filter(|(node, _)| node.is_silent() && !node.is_shut_down);
    for (kubelet, nodes) in Groups::from_iter(silent.map(|(node, kubelet)| (*kubelet, *node))) {
        if kubelet != Kubelet::Faulty {
            judge.state(silence(&nodes, kubelet));
        }
    }

    let complaints = nodes.iter().filter_map(|(node, _)| match &node.readiness {
        _ if node.is_silent() && node.is_shut_down => {
            Some(("a taint says that it is shut down", *node))
        }
        _ if node.is_silent() => None,
        Readiness::Ready => None,
        Readiness::NotReady(why) => Some((why.as_str(), *node)),
        Readiness::Unknown => Some(("its kubelet has only just begun to report again", *node)),
    });
    let complaints = Vec::from_iter(complaints.collect::<Groups<_, _>>());
    if !complaints.is_empty() {
        let all = Vec::from_iter(
            complaints
                .iter()
                .flat_map(|(_, nodes)| nodes)
                .map(|node| &node.name),
        );
        let headline = format!("Nodes that are not Ready: {}", list(&all));
        let lines = (complaints.iter().take(SHOWN))
            .map(|(why, nodes)| format!("{}: {why}", list(nodes.iter().map(|node| &node.name))));
        let finding = lines.fold(Finding::note(Code::NodeNotReady, headline), Finding::detail);
        judge.state(finding.about(all).fix("`kubectl describe node` says more"));
    }

    let unproved = names(&|node, _| node.lease.is_none() && !node.is_silent());
    if !unproved.is_empty() {
        let why = "no lease of theirs was read, and a Node's Ready condition may be old";
        judge.skip(
            format!(
                "whether the kubelets of {} reach the API server",
                list(unproved)
            ),
            why,
        );
    }
    let unseen = names(&|_, kubelet| kubelet == Kubelet::Unseen);
    if !unseen.is_empty() {
        let why =
            "the API shows only whether each reports; `certspan doctor --ssh NODE` reads them";
        judge.skip(format!("the kubelet's own files on {}", list(unseen)), why);
    }
}

fn silence(nodes: &[&ApiNode], kubelet: Kubelet) -> Finding {
    let names = Vec::from_iter(nodes.iter().map(|node| node.name.as_str()));
    let headline = format!(
        "the API server does not hear from the kubelet of {}",
        list(&names)
    );
    let lines = nodes.iter().take(SHOWN).map(|node| match &node.lease {
        Some(lease) => format!(
            "{} last renewed its lease {} ago",
            node.name,
            describe_span(Duration::from_secs(lease.age))
        ),
        None => format!("{} has stopped posting its status", node.name),
    });
    let finding = lines.fold(
        Finding::error(Code::NodeNotReady, headline),
        Finding::detail,
    );
    let first = names.first().copied().unwrap_or_default();
    let (detail, fix) = match kubelet {
        Kubelet::Unseen => (
            "its own files were not read, so a certificate or a CA may be the cause",
            format!(
                "run `certspan doctor` on each, or from here, as in `certspan doctor --ssh {}`. For a host that is off on purpose, add `--ignore {}`",
                shell_word(first),
                shell_word(&format!("{}:{first}", Code::NodeNotReady))
            ),
        ),
        _ => (
            "nothing that was checked on its host keeps it from the API server",
            "on that host, run `journalctl -u kubelet | certspan explain --log -`".into(),
        ),
    };
    finding.detail(detail).about(names).fix(fix)
}

const SHOWN: usize = 8;
