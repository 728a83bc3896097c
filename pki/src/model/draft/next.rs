//! What to do with a new cluster file. A cluster that runs must keep its CAs.

use std::path::Path;

use super::Draft;
use crate::base::text::{list, printable, shell_word};
use crate::model::cluster::{Cluster, Description};

/// What the sources show of the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Life {
    #[default]
    Unknown,
    Running,
    /// It runs, and OpenShift's operator issues its certificates.
    Operated,
    /// RKE2 or k3s issues its certificates, whether it runs yet or not.
    Rke2,
}

const OVER_SSH: &str =
    "With SSH to the nodes, `certspan apply --create-ca` also installs a new cluster's files.\n";

impl Draft {
    /// The remarks about roles, which must be seen even by someone who does not read the file.
    pub fn cautions(&self) -> impl Iterator<Item = String> {
        self.cautions.iter().map(|text| printable(text).into())
    }

    /// The next command for `cluster`, which is this draft as it was written to `file`.
    pub fn next_step(&self, cluster: &Cluster, file: &Path) -> String {
        let path = path_word(&file.to_string_lossy());
        let flag = match file == Path::new("cluster.toml") {
            true => String::new(),
            false => format!(" -f {path}"),
        };
        let (adopt, how) = adoption(&cluster.0, &flag);
        let mut members = self.nodes.iter().filter(|node| node.is_member());
        let life = match members.all(|node| node.join) {
            true => self.life.max(Life::Running),
            false => self.life,
        };
        match life {
            Life::Unknown => format!(
                "Next: read it, then run one of these\n  \
                 certspan issue --create-ca{flag}    # only for a new cluster\n  \
                 {adopt}    # for a running cluster, {how}\n\
                 {OVER_SSH}"
            ),
            Life::Running => format!(
                "Next: read it. This cluster is running, so adopt the CAs that it has\n  \
                 {adopt}    # {how}\n\
                 Or delete this file, and let `certspan adopt --ssh HOST` write a new one and the store.\n"
            ),
            Life::Operated => format!(
                "Next: read it. This cluster is running, and its operator issues its certificates, \
                 so check those\n  \
                 certspan audit {} -f {path}    # on a control-plane node\n",
                path_word(cluster.0.install_dir())
            ),
            Life::Rke2 => format!(
                "Next: read it. RKE2 and k3s issue their own certificates, so check those\n  \
                 certspan audit /var/lib/rancher/rke2/server/tls -f {path}    # on a server; or under k3s/\n"
            ),
        }
    }
}

/// A node's folder has the CAs' keys only where nodes sign.
fn adoption(cluster: &Description, flag: &str) -> (String, String) {
    let profile = &cluster.profile;
    let nodes_sign = profile.bundles.iter().any(|bundle| bundle.ca_key.is_some());
    match profile.cas.split_first().filter(|_| !nodes_sign) {
        None => (
            format!(
                "certspan ca import --from {}{flag}",
                path_word(cluster.install_dir())
            ),
            match cluster.kubernetes.external_etcd {
                true => "with a copy of each node's folder, first the one with etcd's CA key",
                false => "on a control-plane node, or with a copy of its folder",
            }
            .into(),
        ),
        Some((first, rest)) => {
            let name = shell_word(&first.name);
            let mut how = "with the files of its CA".to_owned();
            if !rest.is_empty() {
                how += &format!(", and so for {}", list(rest.iter().map(|ca| &ca.name)));
            }
            let command = format!("certspan ca import {name} --cert FILE --key FILE{flag}");
            (command, how)
        }
    }
}

fn path_word(path: &str) -> String {
    match path.starts_with('-') {
        true => shell_word(&format!("./{path}")),
        false => shell_word(path),
    }
}
