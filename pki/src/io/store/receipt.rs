//! What the last change did and which steps follow it, kept until someone has been told.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::journal::{self, COMMIT, DISCARD, MANIFEST, RECEIPT};
use super::owner::Owner;
use super::read;
use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::model::inventory::File;
use crate::report::{Action, ActionKind, Code, Report, Step, Task};

/// Its change is in place, but its command has not said so.
pub(super) const UNANNOUNCED: &str = ".unannounced.json";
const LAST: &str = ".last-change.json";

/// What `report` says of the change itself. The rest can be found out again.
pub(super) fn of(report: &Report) -> File {
    let mut receipt = Report::new(&report.command, report.time);
    receipt.cluster.clone_from(&report.cluster);
    receipt.actions = report.changes().cloned().collect();
    receipt.steps.clone_from(&report.steps);
    receipt.skipped.clone_from(&report.skipped);
    receipt.cas.clone_from(&report.cas);
    let findings = report.findings.iter().cloned();
    receipt.findings = findings
        .filter(|finding| {
            matches!(
                finding.code,
                Code::Revoked | Code::StateStale | Code::KeyExposed | Code::RequestPending
            )
        })
        .collect();
    File::public(serde_json::to_vec(&receipt).unwrap_or_default())
}

/// The receipt of a change that was decided, and never announced.
pub(super) fn unannounced(dir: &Path) -> Option<Report> {
    let kept = [dir.join(COMMIT).join(RECEIPT), dir.join(UNANNOUNCED)];
    let receipt = kept.iter().find_map(|path| load(path).ok().flatten());
    let is_pending = || {
        // Whoever may not look into the journal still sees that there is one.
        let is_decided = dir.join(COMMIT).join(MANIFEST).try_exists();
        is_decided.unwrap_or_else(|_| dir.join(COMMIT).exists())
            || dir.join(DISCARD).exists()
            || dir.join(UNANNOUNCED).exists()
    };
    receipt.or_else(|| is_pending().then(|| from_manifest(dir)))
}

/// Keeps a receipt for a journal that has none, before the journal goes.
pub(super) fn make_up_for_none(dir: &Path) -> Result<(), Error> {
    let path = dir.join(UNANNOUNCED);
    let is_kept = path.exists() || dir.join(COMMIT).join(RECEIPT).exists();
    let Some(receipt) = unannounced(dir).filter(|_| !is_kept) else {
        return Ok(());
    };
    let owner = Owner::of_store(dir)?;
    let write = || {
        let mut file = NamedTempFile::new_in(dir)?;
        owner.give(file.as_file(), None)?;
        file.write_all(of(&receipt).bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    };
    write().map_err(Error::io("write", &path))
}

/// A change with no steps does not displace the last one that had some. If this fails, the next
/// command only tells of the change again.
pub(super) fn mark_announced(dir: &Path, has_steps: bool) {
    let _ = match has_steps {
        true => fs::rename(dir.join(UNANNOUNCED), dir.join(LAST)),
        false => fs::remove_file(dir.join(UNANNOUNCED)),
    };
}

pub(super) fn last(dir: &Path) -> Result<Option<Report>, Error> {
    load(&dir.join(LAST))
}

fn load(path: &Path) -> Result<Option<Report>, Error> {
    let file = match read::regular(path, u64::from(u32::MAX)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.map_err(Error::io("read", path))?,
    };
    let report = serde_json::from_slice(file.bytes()).map_err(|error| Error::Unusable {
        path: path.display().to_string(),
        cause: format!("it is damaged: {error}"),
        help: "delete it; it holds nothing but the last change's steps".into(),
    });
    report.map(Some)
}

/// All that a journal without a receipt tells: which folders change.
fn from_manifest(dir: &Path) -> Report {
    let manifest = journal::decided(dir).ok().flatten().unwrap_or_default();
    let mut report = Report::new("", Timestamp::now());
    for (path, operation) in manifest {
        report.actions.push(Action {
            node: path.strip_prefix("nodes/").map(str::to_owned),
            path,
            action: match operation {
                journal::Operation::Remove => ActionKind::Retire,
                _ => ActionKind::Update,
            },
            reason: "part of the interrupted change".into(),
            restart: false,
        });
    }
    let nodes = report.changes().filter(|a| a.action == ActionKind::Update);
    let nodes: Vec<_> = nodes.filter_map(|action| action.node.clone()).collect();
    report.steps = vec![
        Step::halt(
            [""; 0],
            "Its own steps were not kept. If it retired a member, remove that from etcd before you copy.",
        ),
        Task::CopyRecovered {
            nodes: nodes.clone(),
        }
        .into(),
        Task::Restart {
            nodes,
            files: Vec::new(),
            revoked: false,
        }
        .into(),
        Task::Validate.into(),
    ];
    report
}
