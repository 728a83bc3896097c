//! Members of one name. They run, but `--initial-cluster` takes them for one, so nobody can join.

use super::removal;
use crate::base::groups::Groups;
use crate::base::text::{join, list, printable, shell_word};
use crate::judge::advice::IN_TURN;
use crate::model::membership::{Member, Roster, Survey, View};
use crate::report::{Code, Finding, Severity};

pub(super) fn check(
    survey: &Survey,
    view: &View,
    roster: Option<Roster>,
    findings: &mut Vec<Finding>,
) {
    let started = view.members.iter().filter(|member| !member.name.is_empty());
    let by_name: Groups<_, _> = started.map(|member| (&member.name, member)).collect();
    for (name, members) in by_name.into_iter().filter(|(_, all)| all.len() > 1) {
        let ids = Vec::from_iter(members.iter().map(|member| member.id.to_string()));
        let headline = format!("{} members are named {}", ids.len(), printable(name));
        let who = join(&members, "; ");
        let is_dead = |member: &&Member| survey.member_is_up(view, member) == Some(false);
        let dead = members.iter().copied().find(is_dead);
        // The cluster file's repair for a dead one removes it, which ends this too.
        let is_about_dead = |finding: &&mut Finding| {
            (dead.zip(finding.evidence.get("member_id")))
                .is_some_and(|(dead, id)| *id == dead.id.to_string())
        };
        if let Some(finding) = findings.iter_mut().find(is_about_dead) {
            *finding = finding.clone().detail(format!("{headline}: {who}"));
            continue;
        }
        let is_joining = view.members.iter().any(|member| member.name.is_empty());
        let severity = match is_joining {
            true => Severity::Error,
            false => Severity::Warning,
        };
        let rename = rename(&members, roster);
        let finding = Finding::new(Code::MemberDrift, severity, headline)
            .detail(who)
            .detail("no member can join with the initial cluster that etcdctl prints")
            .about([printable(name)])
            .evidence("member_ids", ids)
            .logged_as("member count is unequal");
        findings.push(finding.fix(match dead {
            Some(dead) if !members.iter().all(is_dead) => format!(
                "if {dead} is gone for good, run {}. Otherwise {rename}",
                removal(dead)
            ),
            _ => rename,
        }));
    }
}

/// A member publishes its name each time that it starts.
fn rename(members: &[&Member], roster: Option<Roster>) -> String {
    let restart = |member: &&Member| {
        let node = (member.peer_urls.iter()).find_map(|url| roster?.holder(&url.host))?;
        let setting = format!("`ETCD_NAME={}`", shell_word(node.name.as_str()));
        (node.name.as_str() != member.name).then(|| format!("{} with {setting}", node.name))
    };
    let which = match Vec::from_iter(members.iter().filter_map(restart)) {
        known if known.is_empty() => "all but one of them with a --name of its own".into(),
        known => list(known),
    };
    format!("restart {which}, keeping its data; {IN_TURN}")
}
