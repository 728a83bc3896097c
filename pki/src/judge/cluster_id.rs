//! `cluster-id-differs`: members that belong to different etcd clusters.

use crate::base::groups::Groups;
use crate::base::text::{join, list};
use crate::model::membership::{Answer, Id, Survey, View};
use crate::report::{Code, Finding};

pub(crate) fn check(survey: &Survey) -> Vec<Finding> {
    let Some(main) = survey.main_view() else {
        return Vec::new();
    };
    let most = Vec::from_iter(survey.answers_from(main.cluster_id).map(|a| &a.who));
    let others: Groups<_, _> = survey.outsiders().map(|a| (a.view.cluster_id, a)).collect();
    let describe = |(id, answers): (Id, Vec<&Answer>)| {
        let odd = Vec::from_iter(answers.iter().map(|answer| &answer.who));
        let (names, main_names, main_id) = (list(&odd), list(&most), main.cluster_id);
        let finding = match answers.iter().all(|odd| is_accident(survey, main, odd)) {
            true => {
                let verb = if odd.len() == 1 { "belongs" } else { "belong" };
                let headline = format!("{names} {verb} to another etcd cluster");
                Finding::error(Code::ClusterIdDiffers, headline).fix(rejoin(main, &answers))
            }
            false => {
                let headline =
                    format!("{names} and {main_names} belong to different etcd clusters");
                (Finding::error(Code::ClusterIdDiffers, headline).about(&most)).fix(
                    "find out which cluster holds your data, which need not be the larger one, and take \
                     a snapshot of it; only then stop the other's members, move their data folders aside, \
                     and join them with ETCD_INITIAL_CLUSTER_STATE=existing",
                )
            }
        };
        finding
            .detail(format!(
                "cluster {id}: {names}; cluster {main_id}: {main_names}"
            ))
            .detail(
                "a member that starts with the cluster state \"new\" founds a cluster of its own",
            )
            .about(&odd)
            .logged_as("request cluster ID mismatch")
            .evidence("cluster_id", id.to_string())
            .evidence("expected_cluster_id", main_id.to_string())
    };
    others.into_iter().map(describe).collect()
}

/// Whether the data is surely in `main`. Numbers do not show that: two new members outvote the one
/// that they were meant to join.
pub(super) fn is_accident(survey: &Survey, main: &View, odd: &Answer) -> bool {
    let has_served_in = |view: &View, answer: &Answer| {
        (view.members.iter()).any(|member| member.has_served() && answer.is_at(member))
    };
    let mut mains = survey.answers_from(main.cluster_id);
    let has_left_main =
        has_served_in(main, odd) && !mains.any(|answer| has_served_in(&odd.view, answer));
    main.has_served()
        && survey.quorum(main).margin().is_some()
        && (!odd.view.has_served() || has_left_main)
}

fn rejoin(main: &View, odd: &[&Answer]) -> String {
    let former = (main.members.iter()).filter(|member| odd.iter().any(|one| one.is_at(member)));
    let removals = former.map(|member| format!("run `etcdctl member remove {}`; ", member.id));
    format!(
        "on {}: stop etcd and move its data folder aside; {}add it as a learner, and start it with \
         ETCD_INITIAL_CLUSTER_STATE=existing. With a cluster file, validate again for those commands",
        list(odd.iter().map(|answer| &answer.who)),
        join(removals, "")
    )
}
