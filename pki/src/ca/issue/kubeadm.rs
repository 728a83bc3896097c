//! Steps in kubeadm's terms: its static pods, its kubelet and its configuration.

use super::plan::Plan;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::text::{join, list};
use crate::model::files::paths;
use crate::model::profile::SanSource;
use crate::model::servers::{Program, static_pod_processes};
use crate::report::{Action, Step, Task};
use crate::x509::verify::covers;

const KUBELET: &str = "kubelet";

/// One step for each set of nodes that have the same to restart. `changes` are read only at start.
pub(super) fn restarts<'c>(plan: &Plan, changes: impl Iterator<Item = &'c Action>) -> Vec<Step> {
    let cluster = plan.inputs.blueprint.cluster;
    let by_node =
        Groups::from_iter(changes.filter_map(|change| {
            Some((change.node.as_deref()?, change.path.splitn(3, '/').nth(2)?))
        }));
    let alike = by_node.into_iter().map(|(name, files)| {
        let node = cluster
            .node_index(name)
            .ok()
            .map(|index| &cluster.nodes[index]);
        let runs = |program: &&Program| match program.name.as_str() {
            KUBELET => true,
            "etcd" => node.is_some_and(|node| cluster.runs_etcd(node)),
            name => {
                Program::at(name).is_some()
                    && node.is_some_and(|node| {
                        !node.is_worker() && node.role != crate::model::profile::Role::Etcd
                    })
            }
        };
        let reads = |program: &&Program| {
            let names = |file: &&str| {
                program
                    .settings
                    .values()
                    .any(|rule| rule.kubeadm.as_deref() == Some(file))
            };
            files.iter().any(|file| {
                names(file)
                    || (program.name == KUBELET && paths::file_name(file).starts_with("kubelet."))
            })
        };
        let programs = Vec::from_iter(
            Program::all()
                .iter()
                .filter(runs)
                .filter(reads)
                .map(|program| program.name.as_str()),
        );
        ((programs, files), name.to_owned())
    });
    let step = |((programs, files), nodes): ((Vec<&str>, Vec<&str>), Vec<String>)| {
        let pods = join(programs.iter().filter(|name| **name != KUBELET), "|");
        let mut commands = Vec::new();
        // A kubelet prefers the certificate that it has kept to the one in its kubeconfig.
        commands.extend(
            files
                .contains(&"kubelet.conf")
                .then(|| "rm -f /var/lib/kubelet/pki/kubelet-client-*".to_owned()),
        );
        commands.push(restart_command(&pods));
        Task::RestartPods {
            nodes,
            files: distinct(files.iter().map(|file| paths::file_name(file).to_owned())),
            servers: list(programs),
            command: join(commands, " && "),
        }
        .into()
    };
    Groups::from_iter(alike.filter(|((programs, _), _)| !programs.is_empty()))
        .into_iter()
        .map(step)
        .collect()
}

/// Moving the manifests away would stop a small cluster's API for nearly as long as a Node's lease
/// lasts. An API server waits a minute for its watches, and a new kubelet has no back-off.
fn restart_command(pods: &str) -> String {
    if pods.is_empty() {
        return "systemctl restart kubelet".into();
    }
    let processes = static_pod_processes(pods);
    format!(
        "(set +e; trap '' HUP INT; systemctl stop kubelet; pkill {processes}; sleep 3; \
         pkill -KILL {processes}; systemctl start kubelet)"
    )
}

/// The API server's new SANs that kubeadm would not think of itself.
pub(super) fn new_sans(plan: &Plan) -> Option<Step> {
    let (blueprint, profile) = (
        plan.inputs.blueprint,
        &plan.inputs.blueprint.cluster.profile,
    );
    let served = &profile.certificates[profile.services[profile.api_server()?].certificate].name;
    let leaves = plan
        .each_leaf()
        .filter(|(slot, _)| blueprint.leaf(*slot).name == served);
    let new = leaves.flat_map(|(slot, leaf)| {
        let asked = blueprint.leaf(slot).sans.iter().filter(|san| {
            !matches!(
                san.source,
                None | Some(SanSource::Loopback | SanSource::Subnet)
            )
        });
        asked
            .map(|san| &san.host)
            .filter(move |host| leaf.current.as_ref().is_some_and(|old| !covers(old, host)))
    });
    let sans = distinct(new.map(Host::to_string));
    (!sans.is_empty()).then(|| Task::KeepSans { sans }.into())
}
