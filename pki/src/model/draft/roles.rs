//! Which role each node has. One that holds a signing key is never guessed.

use super::{Draft, DraftNode};
use crate::base::error::Error;
use crate::base::text::{join, list, shell_word};
use crate::model::profile::Role;

impl Draft {
    /// OpenShift fills its control plane from the hosts that have no role.
    pub(super) fn assume_roles(&mut self) -> Result<(), Error> {
        if let Some(node) = self.nodes.iter().find(|node| node.is_role_disputed) {
            let cause = format!("the sources give {} different roles", node.name);
            return Err(Error::argument(cause, how_to_say(node)));
        }
        let members = self
            .nodes
            .iter()
            .filter(|n| n.role == Some(Role::ControlPlane));
        let mut room =
            (self.replicas).map_or(u64::MAX, |n| n.saturating_sub(members.count() as u64));
        let mut assumed = Vec::new();
        for node in self.nodes.iter_mut().filter(|node| node.role.is_none()) {
            let role = if room > 0 {
                Role::ControlPlane
            } else {
                Role::Worker
            };
            (node.role, node.is_role_guessed) = (Some(role), true);
            room = room.saturating_sub(1);
            assumed.push(format!("{} ({})", node.name, role.name()));
        }
        if !assumed.is_empty() {
            self.caution(format!("Assumed the role of {}.", list(assumed)));
        }
        Ok(())
    }

    /// Refuses a guess that would hand out a signing key, and says who gets one.
    pub(super) fn account_for_signing_keys(&mut self) -> Result<(), Error> {
        let Some(profile) = self.rules.clone() else {
            return Ok(());
        };
        for (name, role) in Role::CHOICES {
            let keys = join(profile.0.signing_keys(role), " and ");
            let holders = self.nodes.iter().filter(|node| node.role == Some(role));
            if keys.is_empty() || holders.clone().next().is_none() {
                continue;
            }
            let guessed: Vec<_> = holders.clone().filter(|n| n.is_role_guessed).collect();
            if let Some(first) = guessed.first() {
                let nodes = list(guessed.iter().map(|node| &node.name));
                let cause =
                    format!("nothing gives the role of {nodes}, and a {name} node gets {keys}");
                return Err(Error::argument(cause, how_to_say(first)));
            }
            let nodes = list(holders.map(|node| &node.name));
            self.caution(format!("The role {name} gives {keys} to {nodes}."));
        }
        Ok(())
    }
}

impl DraftNode {
    /// A flag outranks every file. Files that disagree settle nothing, whatever their order.
    pub(super) fn absorb_role(&mut self, other: &Self) {
        if other.is_role_given || self.role.is_none() {
            self.role = other.role;
            self.is_role_given = other.is_role_given;
            self.is_role_guessed = other.is_role_guessed;
            self.is_role_weak = other.is_role_weak;
            self.is_role_disputed = false;
        } else if other.role.is_some() && !self.is_role_given {
            self.is_role_weak &= other.is_role_weak;
            self.is_role_disputed |= self.is_member() != other.is_member();
        }
    }
}

fn how_to_say(node: &DraftNode) -> String {
    let name = shell_word(&node.name);
    format!("add `--worker {name}`, or `--node {name}` if it is of the control plane")
}
