//! Whom the store's keys are encrypted to, and how this run changes that. The store does the work,
//! by what the record says.

use std::collections::BTreeSet;

use crate::base::error::Error;
use crate::base::text::{count, list};
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::model::state::{self, State};
use crate::report::{Action, ActionKind, Code, Finding, Skipped};

#[derive(Clone, Default)]
pub(crate) struct Encryption {
    before: Vec<String>,
    after: Vec<String>,
    /// The files that are encrypted on disk, if their recipients change.
    rewritten: Vec<String>,
    /// The secrets that lie in plain, though there are recipients.
    pub(crate) plain: Vec<String>,
    /// The settings files that the profile calls secret.
    pub(super) secrets: BTreeSet<String>,
}

impl Encryption {
    /// Gives `state` the cluster file's recipients. A file that names none decrypts nothing.
    pub(crate) fn settle(
        blueprint: &Blueprint,
        inventory: &Inventory,
        state: &mut State,
    ) -> Result<Self, Error> {
        let (before, access) = (state.encrypted_to.clone(), &inventory.access);
        match (&blueprint.cluster.encrypt_to, access.encrypted.first()) {
            (Some(wanted), _) => state.encrypted_to.clone_from(wanted),
            (None, Some(path)) if before.is_empty() => {
                return Err(Error::Unusable {
                    path: path.clone(),
                    cause: "it is encrypted, but neither the cluster file nor state.json says to whom".into(),
                    help: "list the recipients as `encrypt-to` under [store]; `encrypt-to = []` decrypts the store".into(),
                });
            }
            (None, _) => {}
        }
        let after = state.encrypted_to.clone();
        let mut change = Self::default();
        if before != after || after.is_empty() {
            change.rewritten.extend(access.encrypted.iter().cloned());
        }
        if !after.is_empty() {
            let settings = blueprint.folders.iter().flat_map(|folder| &folder.settings);
            let secrets = settings.filter(|(_, rule)| rule.secret);
            change.secrets.extend(secrets.map(|(path, _)| path.clone()));
            let plain = inventory.files().filter(|(path, file)| {
                (access.is_stored && !access.encrypted.contains(*path))
                    && (change.secrets.contains(*path) || inventory.is_secret(path, file))
            });
            change.plain = plain.map(|(path, _)| path.to_owned()).collect();
        }
        Ok(Self {
            before,
            after,
            ..change
        })
    }

    /// None names a node, since no node's files change.
    pub(super) fn actions(&self) -> Vec<Action> {
        let reason = match self.after.len() {
            0 => "decrypted".to_owned(),
            some => format!("encrypted to {}", count(some, "recipient")),
        };
        let mut paths =
            Vec::from_iter(self.plain.iter().chain(&self.rewritten).map(String::as_str));
        paths.extend((paths.is_empty() && self.before != self.after).then_some(state::PATH));
        let action = |path: &str| Action {
            node: None,
            path: path.to_owned(),
            action: ActionKind::Update,
            reason: match path {
                state::PATH => format!("keys are {reason}"),
                _ => reason.clone(),
            },
            restart: false,
        };
        paths.into_iter().map(action).collect()
    }

    /// What encryption cannot take back.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let warn = |headline: &str| Finding::warning(Code::KeyExposed, headline);
        let mut findings = Vec::new();
        if !self.plain.is_empty() {
            findings.push(
                warn("git's history and every backup still hold the plain keys")
                    .detail(format!("these were not encrypted: {}", list(&self.plain)))
                    .fix(format!(
                        "if the store was ever committed or copied, {REPLACE}"
                    )),
            );
        }
        let removed = list((self.before.iter()).filter(|old| !self.after.contains(old)));
        match (self.rewritten.is_empty(), self.after.is_empty()) {
            (false, true) => findings.push(
                warn("`encrypt-to = []` leaves the store's keys in plain")
                    .fix("keep the store out of git from now on"),
            ),
            (false, false) if !removed.is_empty() => findings.push(
                warn("a removed recipient can still read the keys in git's history and in backups")
                    .detail(removed)
                    .fix(format!(
                        "unless that identity is destroyed or still trusted, {REPLACE}"
                    )),
            ),
            _ => {}
        }
        findings
    }

    /// What a reader says when it has no identity.
    pub(crate) fn skipped(inventory: &Inventory) -> Option<Skipped> {
        let files = count(inventory.access.encrypted.len(), "encrypted file");
        Some(Skipped {
            what: format!("whether {files} hold what they should"),
            why: inventory.access.why_locked.clone()?,
        })
    }
}

const REPLACE: &str = "run `certspan issue --rekey`, and then `certspan ca rotate` to its end: \
    until then the old keys work. A shared key under keys/ is changed by neither";
