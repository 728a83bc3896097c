//! `state-stale`: what was recovered, what was assumed, and what cannot be known.

use std::collections::BTreeSet;

use crate::base::groups::distinct;
use crate::base::text::{count, join, list};
use crate::model::blueprint::Slot;
use crate::model::state::{self, Issued};
use crate::report::{Code, Finding};

/// What the files showed and the record did not.
#[derive(Clone, Default)]
pub(crate) struct Recovered {
    pub(super) is_missing: bool,
    /// It has no readings of the clock, and such a record dropped each certificate as it expired.
    pub(super) is_forgetful: bool,
    /// By serial.
    pub(super) certificates: BTreeSet<String>,
    pub(super) holders: BTreeSet<String>,
    pub(super) revocations: usize,
    /// By CA.
    pub(super) stages: Vec<(String, u8)>,
    /// By certificate: a SAN that is taken to be adopted.
    pub(crate) sans: Vec<(String, String)>,
    /// Certificates whose key is taken to be on its node.
    pub(crate) keys: Vec<(Slot, String)>,
    /// Nodes that are taken to have replaced the retired entry of their name.
    pub(super) replaced: Vec<String>,
}

impl Recovered {
    pub(super) fn is_empty(&self) -> bool {
        self.certificates.is_empty() && self.revocations == 0 && self.stages.is_empty()
    }

    fn summary(&self) -> String {
        let counts = [
            (self.certificates.len(), "certificate"),
            (self.revocations, "revocation"),
        ];
        let counts = (counts.into_iter().filter(|(number, _)| *number > 0))
            .map(|(number, noun)| count(number, noun));
        let stages = self.stages.iter().map(|(ca, stage)| match stage {
            0 => format!("that the rotation of CA \"{ca}\" is over"),
            _ => format!("stage {stage} of the rotation of CA \"{ca}\""),
        });
        join(counts.chain(stages), ", ")
    }

    /// Each assumption, with how to overrule it.
    fn assumptions(&self) -> Vec<(String, String)> {
        let sans = list(distinct(self.sans.iter().map(|(_, san)| san)));
        let files = list(distinct(self.sans.iter().map(|(path, _)| path)));
        let keys = list(self.keys.iter().map(|(_, path)| path));
        let replaced = list(&self.replaced);
        let all = [
            (
                &sans,
                format!(
                    "the cluster file does not ask for {sans}, which may have been adopted, and so stays in {files}"
                ),
                "`certspan issue --drop-sans` lets go of those SANs",
            ),
            (
                &keys,
                format!("the store has no key for {keys}, so the node is taken to keep it"),
                "if such a key is lost, `certspan issue --rekey --only NODE` makes one here",
            ),
            (
                &replaced,
                format!(
                    "the retired entry named {replaced} is taken to have been replaced already"
                ),
                "if that node is yet to be replaced, run `certspan issue --replace NODE`",
            ),
        ];
        (all.into_iter().filter(|(what, ..)| !what.is_empty()))
            .map(|(_, line, fix)| (line, fix.to_owned()))
            .collect()
    }
}

/// `in_doubt` are recovered certificates, each of which may have had a predecessor.
pub(super) fn finding(recovered: Option<&Recovered>, in_doubt: &[&Issued]) -> Option<Finding> {
    let headline = match recovered {
        Some(recovered) if recovered.is_missing => "state.json was missing",
        Some(_) => "state.json was older than the store's files",
        None if in_doubt.is_empty() => return None,
        None => "state.json was once recovered, so this revocation may not be whole",
    };
    let mut finding = Finding::warning(Code::StateStale, headline).about([state::PATH]);
    let mut fixes = Vec::new();
    if let Some(recovered) = recovered {
        finding = finding
            .detail(format!("the files show {}", recovered.summary()))
            .evidence("certificates", recovered.certificates.len())
            .evidence("revocations", recovered.revocations);
    }
    if !in_doubt.is_empty() {
        let holders = distinct(in_doubt.iter().map(|issued| &issued.holder));
        finding = finding
            .detail(format!(
                "it cannot be known whether {} had other certificates, since replaced",
                list(&holders)
            ))
            .detail("revoking by name does not reach those, and they work until they expire")
            .evidence("holders", &holders);
        fixes.push(
            "if a later state.json exists, put it back and repeat any revocation; else revoke each \
             such certificate with `certspan revoke --cert FILE`, or rotate its CA"
                .to_owned(),
        );
    }
    for (line, fix) in recovered.iter().flat_map(|r| r.assumptions()) {
        finding = finding.detail(line);
        fixes.push(fix);
    }
    if fixes.is_empty() {
        fixes.push("confirm with `certspan validate` that the cluster is as the files say".into());
    }
    Some(finding.fix(join(fixes, "; ")))
}

/// For retired `holders` of which the store knows no certificate, as after a restore.
pub(crate) fn never_known(holders: &[String]) -> Option<Finding> {
    let names = Some(list(holders)).filter(|names| !names.is_empty())?;
    let headline = format!("nothing was revoked for {names}: the store knows no certificate of it");
    let finding = Finding::warning(Code::StateStale, headline)
        .detail("if it was issued one after this store was backed up, that still works")
        .about(holders)
        .fix(
            "if it has certificates, revoke each with `certspan revoke --cert FILE`, or rotate \
             their CA; for a node, `certspan validate` says whether it is still a member",
        );
    Some(finding)
}
