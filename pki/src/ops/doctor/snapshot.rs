//! All that is seen of one host. It can cross SSH: of a key, it has only the public half.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cluster::{self, ApiAnswer};
use super::dials::{self, Dialling, MemberList};
use crate::base::timestamp::Timestamp;
use crate::io::remote::{Session, requests};
use crate::io::servers::Found;
use crate::model::files::{Files, Item, KubeconfigPaths};
use crate::report::{Code, Finding};

/// Asks a host for its snapshot.
#[derive(Serialize, Deserialize)]
pub(crate) struct Examine {
    /// For one dial.
    pub(crate) timeout: Duration,
}

requests! { Examine = "examine" -> Snapshot; }

impl Examine {
    pub(crate) async fn ask(
        &self,
        session: &Session,
        host: &str,
    ) -> Result<Snapshot, Box<Finding>> {
        let snapshot = session
            .ask(self, Duration::from_secs(60) + 10 * self.timeout)
            .await?;
        if snapshot.is_of_one_host() {
            return Ok(snapshot);
        }
        let finding = Finding::error(
            Code::Unreachable,
            format!("{host} sent a reply that is not of one host"),
        );
        Err(finding
            .about([host])
            .fix("run `certspan doctor` on the host itself")
            .into())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// With one node.
    pub(crate) found: Found,
    pub(crate) items: Vec<Item>,
    pub(super) kubeconfigs: Vec<KubeconfigPaths>,
    pub(super) dials: Vec<Dialling>,
    pub(super) api: Option<ApiAnswer>,
    pub(super) member_lists: Vec<MemberList>,
    pub(crate) is_root: bool,
    pub(crate) clock: Timestamp,
}

impl Snapshot {
    pub(crate) async fn take((mut found, files): (Found, Files), timeout: Duration) -> Self {
        let (mut dials, mut member_lists) = (Vec::new(), Vec::new());
        for node in &mut found.nodes {
            member_lists.extend(dials::ask_members(node, &files, timeout).await);
            dials.extend(dials::dial(node, &files, timeout).await);
        }
        let api = match found.nodes.first() {
            Some(node) => cluster::ask(node, &dials, &files, timeout).await,
            None => None,
        };
        Self {
            api,
            found,
            items: files.items.into_values().collect(),
            kubeconfigs: files.kubeconfigs.into_values().collect(),
            dials,
            member_lists,
            is_root: rustix::process::geteuid().is_root(),
            clock: Timestamp::now(),
        }
    }

    pub(crate) fn is_of_one_host(&self) -> bool {
        matches!(&self.found.nodes[..], [node] if node.servers.len() <= 1_000)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.garbled.is_empty() && self.found.nodes.iter().all(|node| node.servers.is_empty())
    }

    pub(crate) fn is_same_host(&self, other: &Self) -> bool {
        let [one, other] =
            [self, other].map(|own| own.found.nodes.first().map(|node| &node.addresses));
        one == other
    }

    /// Names the node, and makes each path `NAME:/PATH`, so that several hosts' stay apart.
    pub(crate) fn label(&mut self, name: &str) {
        let label = |path: &mut String| path.insert_str(0, &format!("{name}:"));
        self.items.iter_mut().for_each(|item| label(&mut item.path));
        self.kubeconfigs
            .iter_mut()
            .for_each(|config| label(&mut config.path));
        self.found
            .garbled
            .iter_mut()
            .for_each(|place| label(&mut place.file));
        self.found
            .skipped
            .iter_mut()
            .for_each(|(what, _)| label(what));
        for node in &mut self.found.nodes {
            name.clone_into(&mut node.name);
            for server in &mut node.servers {
                label(&mut server.source);
                server
                    .neighbours
                    .iter_mut()
                    .for_each(|(path, _)| label(path));
                server.unread.iter_mut().for_each(|(what, _)| label(what));
                for setting in server
                    .settings
                    .iter_mut()
                    .chain(&mut server.mistakes)
                    .chain(&mut server.no_proxy)
                {
                    label(&mut setting.place.file);
                    setting.path.iter_mut().for_each(label);
                    setting
                        .barrier
                        .iter_mut()
                        .for_each(|barrier| label(&mut barrier.path));
                }
            }
        }
    }
}
