//! `cluster-id-differs`: members that belong to different etcd clusters.

use crate::groups::Groups;
use crate::membership::{Id, Survey};
use crate::report::{Code, Finding};
use crate::text::list;

pub(crate) fn check(survey: &Survey) -> Vec<Finding> {
    let Some(main) = survey.main_view() else {
        return Vec::new();
    };
    let majority: Vec<_> = survey
        .answers_from(main.cluster_id)
        .map(|a| &a.who)
        .collect();
    let others: Groups<_, _> = survey
        .strangers()
        .map(|a| (a.view.cluster_id, &a.who))
        .collect();
    let describe = |(id, odd): (Id, Vec<&String>)| {
        let (names, main_id) = (list(&odd), main.cluster_id);
        let verb = if odd.len() == 1 { "belongs" } else { "belong" };
        // The wrong choice here destroys the data, so a tie is left to a person.
        let fix = match odd.len() < majority.len() {
            true => format!(
                "on {names}: stop etcd, move its data folder aside, add it as a member, and start \
                 it with ETCD_INITIAL_CLUSTER_STATE=existing (join = true in the cluster file)"
            ),
            false => {
                "find out which cluster holds your data; stop the other's members, move their \
                      data folders aside, and join them with ETCD_INITIAL_CLUSTER_STATE=existing"
                    .to_owned()
            }
        };
        Finding::error(
            Code::ClusterIdDiffers,
            format!("{names} {verb} to another etcd cluster"),
        )
        .detail(format!(
            "cluster {id}: {names}; cluster {main_id}: {}",
            list(&majority)
        ))
        .detail("a member that starts with the cluster state \"new\" founds a cluster of its own")
        .about(&odd)
        .logged_as("request cluster ID mismatch")
        .evidence("cluster_id", id.to_string())
        .evidence("expected_cluster_id", main_id.to_string())
        .fix(fix)
    };
    others.into_iter().map(describe).collect()
}
