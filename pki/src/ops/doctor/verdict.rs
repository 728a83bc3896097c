//! Holding what the settings predict against what the dials met, for all hosts together.

use std::collections::HashMap;

use super::cluster::{self, ApiAnswer};
use super::dials::Dialling;
use super::snapshot::Snapshot;
use crate::base::groups::distinct;
use crate::base::text::{join, list, shell_word};
use crate::judge::client_cert::{Admission, admission};
use crate::judge::servers::{Dialled, Forecast, Servers, garbled};
use crate::judge::{CauseId, Identity, Judge, ObservedCa, Origin, check_settings, transport};
use crate::model::files::{Content, Files};
use crate::model::membership::{Answer, Survey};
use crate::model::observation::{Alert, Ending};
use crate::model::profile::Protocol;
use crate::model::servers::calls::Call;
use crate::model::servers::{Node, Runner, Service};
use crate::ops::validate::{self, Dialler, judge_all};
use crate::report::{Basis, Code, Finding, Report, Verdict};

/// With no `answers`, it judges the hosts alone.
pub(super) fn reach(
    mut judge: Judge,
    snapshots: Vec<Snapshot>,
    answers: &[ApiAnswer],
) -> (Report, Survey) {
    let (mut files, mut nodes) = (Files::default(), Vec::<Node>::new());
    let (mut dials, mut lists) = (HashMap::new(), Vec::new());
    for snapshot in snapshots {
        let first = nodes.iter().map(|node| node.servers.len()).sum::<usize>();
        let count = snapshot
            .found
            .nodes
            .iter()
            .map(|node| node.servers.len())
            .sum::<usize>();
        not_root(&snapshot).map(|finding| judge.state(finding));
        for place in &snapshot.found.garbled {
            judge.state(garbled(place));
        }
        (snapshot.found.skipped.iter()).for_each(|(what, why)| judge.skip(what, why));
        dials.extend(
            snapshot
                .dials
                .into_iter()
                .filter(|dial| dial.from < count)
                .map(|dial| ((first + dial.from, dial.service, dial.url.clone()), dial)),
        );
        lists.extend(
            snapshot
                .member_lists
                .iter()
                .filter(|list| list.server < count)
                .filter_map(|list| Some((first + list.server, list.view()?))),
        );
        files.items.extend(
            snapshot
                .items
                .into_iter()
                .map(|item| (item.path.clone(), item)),
        );
        files.kubeconfigs.extend(
            snapshot
                .kubeconfigs
                .into_iter()
                .map(|config| (config.path.clone(), config)),
        );
        nodes.extend(snapshot.found.nodes);
    }
    let dial_of = |call: &Call| {
        dials
            .get(&(call.from, call.rule.service, call.url.to_string()))
            .filter(|_| call.rule.name.is_none())
    };
    let servers = Servers::check(&mut judge, &nodes, &files, |call| {
        let seen = &dial_of(call)?.observation;
        Some(Dialled {
            chain: seen.chain.clone(),
            is_accepted: admission(seen, Some(call.rule.service.protocol())) == Admission::Accepted,
            is_version_refused: seen.ending == Ending::Alert(Alert::PROTOCOL_VERSION),
        })
    });
    let dials = Vec::from_iter(servers.calls.iter().map(dial_of));
    judge_links(&mut judge, &servers, &dials);
    let stopped = (0..nodes.iter().map(|node| node.servers.len()).sum())
        .filter(|index| servers.is_stopped(*index));
    for index in stopped {
        why_stopped(&mut judge, &servers, index);
    }
    cluster::check(&mut judge, answers, &nodes, &servers, &files);
    if nodes.len() > 1 {
        // Each node's own files then show which CA it has.
        judge.observed_cas.clear();
    }

    let mut survey = Survey::default();
    for (index, view) in lists {
        let (who, urls, version) = (
            servers.name(index),
            servers.own_urls(index),
            servers.server(index).version.clone(),
        );
        survey.answers.push(Answer {
            who,
            urls,
            view,
            version,
        });
    }
    for (call, dial) in servers
        .calls
        .iter()
        .zip(&dials)
        .filter(|(call, _)| call.rule.service <= Service::EtcdClient)
    {
        dial.inspect(|dial| validate::note_state(&mut survey, call.url.clone(), &dial.observation));
    }
    check_settings(&mut judge, None, &[], &survey);

    let mut report = judge.finish("doctor");
    for finding in &mut report.findings {
        servers.advise(finding);
        finding.fix = with_hosts_outside_commands(&finding.fix, &nodes);
    }
    report
        .certificates
        .dedup_by(|one, other| one.origin == other.origin && one.sha256 == other.sha256);
    report.node = nodes
        .first()
        .filter(|_| nodes.len() == 1)
        .map(|node| node.name.clone());
    (report, survey)
}

/// The services go in the order in which they depend on each other, so that a server that is down
/// for a known reason is no second finding.
fn judge_links(judge: &mut Judge, servers: &Servers, dials: &[Option<&Dialling>]) {
    let mut open = Vec::new();
    for (number, dial) in dials.iter().enumerate() {
        match (servers.forecast(judge, number), dial) {
            (Some(forecast), Some(dial)) if forecast.causes.is_empty() => {
                open.push((&servers.calls[number], forecast, *dial))
            }
            (Some(mut forecast), dial) => {
                if dial.is_some_and(|dial| {
                    admission(&dial.observation, Some(dial.service.protocol()))
                        == Admission::Refused
                }) {
                    forecast.link.basis = Basis::Dialled;
                }
                forecast.record(judge);
            }
            (None, _) => {}
        }
    }
    let hosts = Vec::from_iter(
        open.iter()
            .map(|(call, ..)| servers.server(call.from).server_name(call.rule, &call.url)),
    );
    let mut open = open.into_iter().zip(&hosts).peekable();
    while let Some(service) = open.peek().map(|((call, ..), _)| call.rule.service) {
        let (mut calls, seen_before) = (Vec::new(), judge.observed_cas.len());
        let own_vote = open
            .peek()
            .and_then(|((call, forecast, _), _)| vote_of(servers, call, forecast));
        while let Some(((call, forecast, dial), host)) =
            open.next_if(|((call, ..), _)| call.rule.service == service)
        {
            if let Some(forecast) = settle(judge, servers, call, forecast, dial) {
                calls.extend(as_dialled(judge, servers, (call, host), forecast, dial));
            }
        }
        judge_all(judge, &calls);
        // Only etcd's members vote on which CA is the cluster's.
        match service {
            Service::EtcdPeer => judge.observed_cas.extend(own_vote),
            _ => judge.observed_cas.truncate(seen_before),
        }
    }
}

/// A member that runs, and that no other here dials, runs on the CA of its own certificate.
fn vote_of(servers: &Servers, call: &Call, forecast: &Forecast) -> Option<ObservedCa> {
    let is_dialled = (servers
        .calls
        .iter()
        .filter(|other| other.rule.service == Service::EtcdPeer))
    .any(|other| !other.is_presumed && other.to.iter().any(|(index, _)| *index == call.from));
    let runs_on_its_files = !servers.is_stopped(call.from) && servers.stale(call.from).is_none();
    (runs_on_its_files && !is_dialled && !call.is_presumed).then(|| ObservedCa {
        server: servers.node(call.from).name.clone(),
        is_member: true,
        ca: None,
        trusts: forecast.ours,
    })
}

/// Records the link if its dial needs no judging of its own, and else gives the forecast back.
fn settle(
    judge: &mut Judge,
    servers: &Servers,
    call: &Call,
    mut forecast: Forecast,
    dial: &Dialling,
) -> Option<Forecast> {
    let seen = &dial.observation;
    let admitted = admission(seen, Some(call.rule.service.protocol()));
    if call.is_presumed || (!forecast.is_vital && admitted != Admission::Accepted) {
        return None;
    }
    let listeners = || call.to.iter().map(|(index, _)| *index);
    let (verdict, cause) = if dial.address.is_none() {
        let name = call.url.host.to_string();
        let finding = Finding::error(
            Code::NameUnresolved,
            format!("{name} does not resolve for {}", servers.name(call.from)),
        )
        .about([&name])
        .logged_as(format!("lookup {name}: no such host"))
        .fix("add it to that host's DNS or hosts file, or correct the URL");
        (Verdict::Unreachable, Some(judge.state_once(&name, finding)))
    } else if transport::code(seen).is_some() {
        // etcd's client port stalls while the settings that it runs on keep it from its peers.
        let is_stalled = transport::code(seen) == Some(Code::HandshakeStalled);
        let why = |index| {
            (why_stopped(judge, servers, index).or_else(|| servers.why_down(judge, index)))
                .or_else(|| servers.stale(index).filter(|_| is_stalled))
        };
        (
            Verdict::Unreachable,
            listeners()
                .map(why)
                .collect::<Option<Vec<_>>>()
                .and_then(|all| all.first().copied()),
        )
    } else if !dial.is_as_itself {
        forecast.record(judge);
        return None;
    } else if admitted == Admission::Refused {
        // Kubernetes' servers ask the API who a caller is.
        let needs_api = |index| {
            (call.rule.service == Service::Kubelet)
                .then(|| judge.broken_link_of(&servers.name(index)))
                .flatten()
        };
        (
            Verdict::Refused,
            listeners().find_map(|index| servers.stale(index).or_else(|| needs_api(index))),
        )
    } else {
        (Verdict::Accepted, None)
    };
    let Some(cause) = cause else {
        return Some(forecast);
    };
    (forecast.link.verdict, forecast.link.basis, forecast.causes) =
        (verdict, Basis::Dialled, vec![cause]);
    forecast.link.reason = None;
    forecast.record(judge);
    None
}

fn as_dialled<'c>(
    judge: &mut Judge,
    servers: &Servers,
    (call, host): (&Call, &'c crate::base::name::Host),
    forecast: Forecast,
    dial: &Dialling,
) -> Option<validate::Call<'c>> {
    let seen = &dial.observation;
    let is_on_disk = |id: &_| judge.identity(*id).chain().first() == seen.chain.first();
    let served = forecast
        .trust
        .and_then(|_| forecast.theirs.filter(is_on_disk))
        .or_else(|| {
            let identity = Identity::new(Origin::foreign(call.url.to_string()), seen.chain.clone());
            Some(judge.add_identity(identity.filter(|_| forecast.trust.is_some())?.only_served()))
        });
    let is_stale = call
        .to
        .iter()
        .any(|(index, _)| servers.stale(*index).is_some());
    let never_verifies = call.rule.is_optional || call.rule.service == Service::Kubelet;
    // That a server takes any client is its owner's choice, and so a warning.
    let is_open = admission(seen, None) == Admission::NotAsked;
    Some(validate::Call {
        dialler: Dialler {
            name: forecast.link.from.clone(),
            identity: forecast.ours,
            trust: forecast
                .trust
                .or(forecast.their_trust.filter(|_| never_verifies)),
            ..Dialler::default()
        },
        link: forecast.link,
        host,
        address: dial.address?,
        protocol: Some(if is_open {
            Protocol::Https
        } else {
            call.rule.service.protocol()
        }),
        observation: seen.clone(),
        served,
        server_trust: forecast.their_trust.filter(|_| !is_stale),
        is_incidental: false,
    })
}

/// None if it runs.
fn why_stopped(judge: &mut Judge, servers: &Servers, index: usize) -> Option<CauseId> {
    let server = Some(servers.server(index)).filter(|_| servers.is_stopped(index))?;
    let kubelet = servers
        .kubelet_beside(index)
        .filter(|_| server.runner == Runner::StaticPod);
    if let Some(cause) = servers
        .why_down(judge, index)
        .or_else(|| why_stopped(judge, servers, kubelet?))
    {
        return Some(cause);
    }
    let (name, program) = (servers.name(index), &server.program.name);
    let log = match &server.runner {
        Runner::Unit(unit) => format!("`journalctl -u {}`", shell_word(unit)),
        Runner::StaticPod => format!("/var/log/pods/*_{program}-*, and the kubelet's"),
        _ => "wherever it writes that".into(),
    };
    let finding = Finding::error(Code::Unreachable, format!("{name} is not running"))
        .detail(format!(
            "{} starts it, and nothing that was checked keeps it from starting",
            server.source
        ))
        .about([&name])
        .fix(format!(
            "read its log, in {log}; `certspan explain --log FILE` finds the causes in one"
        ));
    Some(judge.state_once(&name, finding))
}

/// What could not be read may be what is broken, so it must not pass in silence.
fn not_root(snapshot: &Snapshot) -> Option<Finding> {
    let servers = snapshot.found.nodes.iter().flat_map(|node| &node.servers);
    let named = distinct(
        servers
            .clone()
            .flat_map(|server| &server.settings)
            .filter_map(|own| own.path.as_ref()),
    );
    let files = snapshot
        .items
        .iter()
        .filter(|item| item.content == Content::Unread && named.contains(&&item.path));
    let others = snapshot
        .found
        .skipped
        .iter()
        .chain(servers.flat_map(|server| &server.unread))
        .map(|(what, _)| what);
    let unread = Some(list(files.map(|item| &item.path).chain(others)))
        .filter(|all| !all.is_empty() && !snapshot.is_root)?;
    let node = &snapshot.found.nodes.first()?.name;
    let finding = Finding::warning(
        Code::FileUnreadable,
        format!("certspan is not root on {node}, and could not see everything"),
    );
    Some(
        finding
            .detail(format!("it could not read {unread}"))
            .about([node])
            .fix("run it as root; over SSH, as a user who may `sudo -n`"),
    )
}

/// A command runs on its host, where a path has no `HOST:` before it.
fn with_hosts_outside_commands(fix: &str, nodes: &[Node]) -> String {
    let mut hosts = Vec::new();
    let parts = fix.split('`').enumerate().map(|(index, part)| {
        let mut part = part.to_owned();
        for label in nodes
            .iter()
            .map(|node| format!("{}:/", node.name))
            .filter(|_| index % 2 == 1)
        {
            let marks =
                [' ', '=', '\''].map(|before| (format!("{before}{label}"), format!("{before}/")));
            for (with, without) in marks
                .iter()
                .filter(|(with, _)| part.contains(with))
                .collect::<Vec<_>>()
            {
                hosts.push(label.trim_end_matches(":/").to_owned());
                part = part.replace(with, without);
            }
        }
        part
    });
    let fix = join(parts, "`");
    match distinct(hosts) {
        none if none.is_empty() => fix,
        hosts => format!("on {}, {fix}", list(hosts)),
    }
}
