//! `member-drift`: etcd's stored membership differs between members, or from the cluster file.

mod against_file;
mod namesakes;

use std::collections::BTreeMap;

use super::cluster_id::is_accident;
use super::versions::{Difference, MEMBER_CHANGE, Support};
use crate::base::name::Host;
use crate::base::text::{join, list};
use crate::model::cluster::Node;
use crate::model::membership::{Answer, Member, Roster, Survey, View};
use crate::report::{Code, Finding};

pub(crate) fn check(survey: &Survey, roster: Option<Roster>) -> Vec<Finding> {
    let Some(view) = survey.main_view() else {
        return Vec::new();
    };
    let disagreement = disagreement(survey, view);
    let is_agreed = disagreement.is_none();
    let mut findings = match (disagreement, roster) {
        // No repair is safe before it is known whose list is right.
        (Some(disagreement), _) => vec![disagreement],
        (None, Some(roster)) => against_file::check(survey, view, roster),
        (None, None) => (view.members.iter())
            .filter_map(|member| without_file(survey, view, member))
            .collect(),
    };
    if is_agreed {
        namesakes::check(survey, view, roster, &mut findings);
    }
    if findings.is_empty() {
        return findings;
    }
    let quorum = survey.quorum(view);
    let is_settled = survey.outsiders().all(|odd| is_accident(survey, view, odd));
    let is_one_of_several = findings.len() > 1;
    for finding in &mut findings {
        *finding = (finding.clone().detail(quorum.to_string())).evidence("margin", quorum.margin());
        if is_one_of_several {
            finding.fix += "; make one change of members at a time, and validate after each";
        }
        if !is_settled {
            *finding = finding.clone().fix("change no member yet: this list may be the wrong cluster's, so settle cluster-id-differs first");
        } else if quorum.is_lost() {
            let first = "bring enough members back first, since every change needs a quorum";
            finding.fix = format!("{first}; then {}", finding.fix);
        }
    }
    findings.extend(unsafe_version(survey, view));
    findings
}

fn disagreement(survey: &Survey, main: &View) -> Option<Finding> {
    let mut camps: Vec<Vec<&Answer>> = Vec::new();
    for answer in survey.answers_from(main.cluster_id) {
        match camps
            .iter_mut()
            .find(|camp| camp[0].view.agrees_with(&answer.view))
        {
            Some(camp) => camp.push(answer),
            None => camps.push(vec![answer]),
        }
    }
    if camps.len() < 2 {
        return None;
    }
    let mut finding = Finding::error(
        Code::MemberDrift,
        "the members disagree about who is a member",
    );
    let mut views = BTreeMap::new();
    for camp in &camps {
        let (who, members) = (list(camp.iter().map(|a| &a.who)), &camp[0].view.members);
        let verb = if camp.len() == 1 { "lists" } else { "list" };
        finding = finding.detail(format!("{who} {verb} {}", join(members, ", ")));
        let members: Vec<_> = members.iter().map(Member::to_string).collect();
        views.extend(camp.iter().map(|answer| (&answer.who, members.clone())));
    }
    let odd = camps
        .iter()
        .flatten()
        .filter(|answer| !answer.view.agrees_with(main));
    let odd: Vec<_> = odd.map(|answer| &answer.who).collect();
    let voters = Vec::from_iter(main.members.iter().filter(|member| !member.is_learner));
    let agreeing = camps.iter().flatten().filter(|a| a.view.agrees_with(main));
    let agrees = |voter: &&&Member| agreeing.clone().any(|answer| answer.is_from(voter));
    let finding = finding.evidence("views", views);
    let again = "validate again, since a change takes a moment to spread. If it stays,";
    Some(match voters.iter().filter(agrees).count() > voters.len() / 2 {
        true => finding.about(&odd).fix(format!(
            "{again} mend any refused peer link of {}; failing that, take a snapshot, remove that \
             member, and add it again with its data folder moved aside",
            list(&odd)
        )),
        false => (finding.about(camps.iter().flatten().map(|answer| &answer.who))).fix(format!(
            "{again} mend any refused peer link, and ask every member. Remove none: no majority \
             shows whose list is right"
        )),
    })
}

/// With nothing to compare it with, a member can still be plainly unfinished or dead.
fn without_file(survey: &Survey, view: &View, member: &Member) -> Option<Finding> {
    let start_or_remove = format!(
        "start it, or if it is gone for good run {}",
        removal(member)
    );
    if member.name.is_empty() {
        return Some(never_started(member).fix(start_or_remove));
    }
    let is_up = survey.member_is_up(view, member);
    (member.is_learner && is_up != Some(false)).then(|| learner(member, is_up))
}

/// Whether `host` is an address or a name of the member `node`.
pub(super) fn leads_to(roster: Roster, host: &Host, node: &Node) -> bool {
    (roster.holder(host)).is_some_and(|holder| holder.name == node.name)
}

fn never_started(member: &Member) -> Finding {
    let headline = format!("member {member} was added but never started");
    concerning(Finding::warning(Code::MemberDrift, headline), member)
}

/// etcd promotes a learner that caught up and then died, though the quorum may need its vote.
fn learner(member: &Member, is_up: Option<bool>) -> Finding {
    let headline = format!("{member} is still a learner, and does not vote");
    let promote = format!("run `etcdctl member promote {}`", member.id);
    concerning(Finding::warning(Code::MemberDrift, headline), member).fix(match is_up {
        Some(true) => format!("once it has caught up, {promote}"),
        Some(false) => "start it, and validate again for the command that promotes it".into(),
        None => format!("only while it runs, and once it has caught up, {promote}"),
    })
}

fn concerning(finding: Finding, member: &Member) -> Finding {
    let id = member.id.to_string();
    let subject = if member.name.is_empty() {
        &id
    } else {
        &member.name
    };
    finding.about([subject]).evidence("member_id", &id)
}

fn removal(member: &Member) -> String {
    format!("`etcdctl member remove {}`", member.id)
}

fn support(difference: &Difference, answer: &Answer) -> Support {
    difference.support(answer.version.as_ref().and_then(|text| text.parse().ok()))
}

fn unsafe_version(survey: &Survey, view: &View) -> Option<Finding> {
    let answers = survey.answers_from(view.cluster_id);
    let affected = answers.filter(|answer| support(&MEMBER_CHANGE, answer) == Support::Fails);
    let affected: Vec<_> = affected.map(|answer| &answer.who).collect();
    let version = MEMBER_CHANGE.fails_in;
    let headline =
        format!("a change of members is pending on etcd {version}, where it is not safe");
    (!affected.is_empty()).then(|| {
        Finding::warning(Code::MemberDrift, headline)
            .detail("3.5.0 keeps two copies of the member list, and can panic when they diverge")
            .about(&affected)
            .fix(format!(
                "upgrade {} to 3.5.1 or later before you add or remove a member",
                list(&affected)
            ))
    })
}
