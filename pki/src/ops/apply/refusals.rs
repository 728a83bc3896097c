//! Why a plan must not begin.

use super::plan::{Seen, has_url};
use super::turn::Turn;
use crate::base::groups::distinct;
use crate::base::text::{list, shell_word};
use crate::judge::servers::for_joining;
use crate::model::files::paths;
use crate::ops::agent::daemons::ETCD;
use crate::ops::agent::requests::Member;
use crate::report::{Code, Finding};

/// A store that is not this cluster's. One node that differs from healthy others is the odd one out.
pub(super) fn other_store(seen: &Seen) -> Vec<Finding> {
    let conflicts = |node: &usize| seen.sights[node].conflicts.clone().unwrap_or_default();
    let has_ally = seen
        .sights
        .values()
        .any(|sight| sight.conflicts.as_ref().is_some_and(Vec::is_empty));
    let is_at_work =
        |node: &&usize| seen.is_healthy(**node) || seen.sights[*node].api_works || !has_ally;
    seen.sights
        .keys()
        .filter(is_at_work)
        .map(conflicts)
        .find(|all| !all.is_empty())
        .unwrap_or_default()
}

pub(super) fn cannot_run(seen: &Seen) -> Vec<Finding> {
    let cluster = seen.blueprint.cluster;
    let mut findings = Vec::new();
    for work in seen.works() {
        let (name, sight) = (&cluster.nodes[work.node].name, &seen.sights[&work.node]);
        let is_member = seen.wanted.iter().any(|(node, _)| *node == work.node);
        // Kubernetes' installer makes the servers, once their files are there.
        if is_member && !work.has_etcd() && cluster.profile.api_server().is_none() {
            let settings = seen.blueprint.folders[work.node].settings.first();
            let file = settings.map(|(path, _)| {
                paths::join(
                    cluster.install_dir(),
                    seen.blueprint.folders[work.node].relative(path),
                )
            });
            let unit = file.map_or(String::new(), |file| {
                format!(" with `EnvironmentFile={file}`")
            });
            findings.push(
                Finding::error(Code::SettingWrong, format!("on {name}, no unit or static pod runs this cluster's etcd"))
                    .about([name])
                    .fix(format!("give it a systemd unit{unit}, or set `restart` under [deploy]. To install the files alone, add --files-only")),
            );
            continue;
        }
        let stuck = work.restarts.iter().filter(|own| {
            sight
                .daemon(&own.daemon)
                .is_some_and(|daemon| !daemon.can_restart)
        });
        findings.extend(stuck.map(|own| {
            Finding::error(Code::RestartNeeded, format!("on {name}, {} must restart, and no unit or static pod runs it", own.daemon))
                .detail(format!("it reads {} only at start", list(&own.outdated)))
                .about([name])
                .fix("give the command as `restart` under [deploy]. To install the files alone, add --files-only")
        }));
    }
    let clusters = distinct(
        seen.health
            .values()
            .filter_map(|health| Some(health.ids?.1)),
    );
    if clusters.len() > 1 {
        let sides = seen.health.iter().filter_map(|(node, health)| {
            Some(format!(
                "{} is in {}",
                cluster.nodes[*node].name, health.ids?.1
            ))
        });
        findings.push(
            Finding::error(
                Code::ClusterIdDiffers,
                "the members belong to different etcd clusters",
            )
            .detail(list(sides))
            .fix("run `certspan validate` on a member, which says whether one side may be stopped"),
        );
    }
    findings
}

/// A cluster that cannot be asked may well have a quorum, which restarting all would end.
pub(super) fn unheard(seen: &Seen) -> Option<Finding> {
    let (node, health) = seen.health.iter().find(|(node, health)| {
        health.is_denied
            && seen.sights[node]
                .conflicts
                .as_ref()
                .is_some_and(Vec::is_empty)
    })?;
    let name = &seen.blueprint.cluster.nodes[*node].name;
    let restarts = seen.works().filter(|work| {
        work.restarts
            .iter()
            .any(|own| own.daemon == ETCD && !own.outdated.is_empty())
    });
    (restarts.count() > 1).then(|| {
        Finding::error(
            Code::QuorumAtRisk,
            format!("etcd on {name} runs, and will not say whether it has a quorum"),
        )
        .detail(health.flaw.clone().unwrap_or_default())
        .about([name])
        .fix("run `certspan doctor` there. To restart by hand, add --files-only")
    })
}

/// Goes through the turns as etcd would see them.
pub(super) fn foreseen(seen: &Seen, list: &[Member], turns: &[Turn]) -> Vec<Finding> {
    let (cluster, mut members, mut findings) = (seen.blueprint.cluster, list.to_vec(), Vec::new());
    let healthy = seen.health.keys().filter(|node| seen.is_healthy(**node));
    let mut up = Vec::from_iter(healthy.filter_map(|node| Some(seen.member_of(*node, list)?.id)));
    for (place, turn) in turns.iter().enumerate() {
        let voters = Vec::from_iter(members.iter().filter(|member| !member.is_learner).cloned());
        let down = |up: &[_]| {
            Vec::from_iter(
                voters
                    .iter()
                    .filter(|member| !up.contains(&member.id))
                    .map(|member| member.name.clone()),
            )
        };
        match turn {
            Turn::Remove(member, _) => members.retain(|other| other.id != member.id),
            Turn::Update(work, moving) => {
                let Some(own) = seen.member_of(work.node, list).filter(|_| work.has_etcd()) else {
                    continue;
                };
                let name = cluster.nodes[work.node].name.as_str();
                if work.restarts_etcd() && up.contains(&own.id) {
                    let will_grow = turns[place..]
                        .iter()
                        .any(|turn| matches!(turn, Turn::Join(..)));
                    findings.extend(
                        at_risk(name, voters.len(), &down(&up))
                            .or((will_grow && voters.len() <= 2).then(|| move_later(name))),
                    );
                }
                up.extend(
                    work.restarts_etcd()
                        .then_some(own.id)
                        .or(work.is_unproved.then_some(own.id)),
                );
                for (member, moving) in members
                    .iter_mut()
                    .filter(|member| member.id == own.id)
                    .zip(moving)
                {
                    member.peer_urls = vec![moving.to.clone()];
                }
            }
            Turn::Join(work, joining) => {
                let name = cluster.nodes[work.node].name.as_str();
                members.retain(|other| {
                    Some(other.id) != joining.replaces && !has_url(other, &joining.peer_url)
                });
                let (id, peer_urls) = (
                    crate::model::membership::Id(place as u64),
                    vec![joining.peer_url.clone()],
                );
                members.push(Member {
                    id,
                    name: name.to_owned(),
                    peer_urls,
                    is_learner: false,
                    has_served: true,
                });
                up.push(id);
                findings.extend(
                    unfit_to_join(seen, work.node, &members, joining.replaces.is_some())
                        .filter(|_| work.is_empty),
                );
            }
            _ => {}
        }
    }
    findings.truncate(1);
    findings
}

/// With one or two voters no restart can keep a quorum, so it is enough that none is `down`.
pub(super) fn at_risk(name: &str, voters: usize, down: &[String]) -> Option<Finding> {
    let left = voters.saturating_sub(1 + down.len());
    (!down.is_empty() && left <= voters / 2).then(|| {
        Finding::error(Code::QuorumAtRisk, format!("restarting {name} would cost etcd its quorum, since {} is not healthy", list(down)))
            .detail(format!("{left} of {voters} voting members would be left, and a quorum takes {}", voters / 2 + 1))
            .about(down)
            .fix("bring that member back: `certspan doctor` on its host says what is wrong. If it is gone for good, set `retired = true`")
    })
}

fn move_later(name: &str) -> Finding {
    Finding::error(
        Code::QuorumAtRisk,
        format!("moving {name} before the new members have joined would cost etcd its quorum"),
    )
    .about([name])
    .fix("let them join first, and change the address in a later run")
}

fn unfit_to_join(
    seen: &Seen,
    node: usize,
    members: &[Member],
    has_lost_data: bool,
) -> Option<Finding> {
    let (folder, etcd) = (
        &seen.blueprint.folders[node],
        seen.sights[&node].daemon(ETCD)?.server.as_ref()?,
    );
    let urls = members.iter().flat_map(|member| {
        member
            .peer_urls
            .iter()
            .map(|url| (member.name.clone(), url.clone()))
    });
    let finding = for_joining(folder.name, etcd, &Vec::from_iter(urls))?;
    let places = etcd
        .get("initial-cluster")
        .map(|own| paths::file_name(&own.place.file));
    let is_ours = folder
        .settings
        .iter()
        .any(|(path, _)| Some(paths::file_name(path)) == places);
    let name = folder.name;
    let (headline, fix) = match (is_ours, has_lost_data) {
        (false, _) => return Some(finding),
        (_, true) => (
            format!("{name} is a member, and has no etcd data"),
            format!(
                "if its disk is not mounted, mount it. If the node was rebuilt, run `certspan apply --replace {}`",
                shell_word(name)
            ),
        ),
        _ if seen
            .wanted
            .iter()
            .any(|(own, member)| *own == node && member.joined) =>
        {
            (
                format!("{name} is set up to join other members than etcd has"),
                format!(
                    "run `certspan apply --replace {}`, with no --only",
                    shell_word(name)
                ),
            )
        }
        _ => (
            format!("{name} is set up to found a cluster, and one is running"),
            "set `join = true` on it".to_owned(),
        ),
    };
    Some(
        Finding::error(Code::MemberDrift, headline)
            .about([name])
            .fix(fix),
    )
}

pub(super) fn stranger(member: &Member) -> Finding {
    Finding::error(
        Code::MemberDrift,
        format!(
            "etcd has a member that the cluster file lacks: {} at {}",
            member.name,
            list(&member.peer_urls)
        ),
    )
    .about(&member.peer_urls)
    .fix("add it to the cluster file; with `retired = true`, it is removed")
}

pub(super) fn former_member(name: &str) -> Finding {
    Finding::error(Code::MemberDrift, format!("{name} has etcd data, and is no member of this cluster"))
        .detail("it was removed, or the data is another cluster's. certspan never deletes data")
        .about([name])
        .fix(format!("once you are sure that nothing needs that data, stop etcd there, move it aside, and run `certspan apply --replace {}`", shell_word(name)))
}

/// Most releases of etcd corrupt a learner's entry when it is updated.
pub(super) fn moving_learner(member: &Member) -> Finding {
    Finding::error(
        Code::MemberDrift,
        format!(
            "the learner at {} cannot change its peer URL",
            list(&member.peer_urls)
        ),
    )
    .about(&member.peer_urls)
    .fix(format!(
        "run `etcdctl member remove {}`, move that node's etcd data aside, and run this again",
        member.id
    ))
}

pub(super) fn new_in_part() -> Finding {
    Finding::error(
        Code::QuorumAtRisk,
        "no member that was reached has data or runs, and --only leaves some out",
    )
    .detail("if the others have data, these would found a second cluster")
    .fix("run it without --only")
}
