//! `served-differs`: what runs is not what is on disk.

use super::advice::{IN_TURN, fingerprint};
use super::{Identity, Judge, Origin, reissue_fix};
use crate::base::text::hex;
use crate::report::{Code, Finding, Severity};

/// When the served certificate has faults of its own, those findings say what matters.
pub(crate) fn from_disk(
    judge: &Judge,
    served: &Identity,
    disk: &Identity,
    is_faulty: bool,
) -> Finding {
    let severity = if is_faulty {
        Severity::Note
    } else {
        Severity::Warning
    };
    let headline = format!(
        "{} does not serve {}",
        served.origin.who(),
        disk.origin.name
    );
    let fix = match disk.origin.is_in_store() {
        true if is_faulty => {
            "follow the findings on what it serves, which say whether it must restart".into()
        }
        true => judge.readdress_fix(
            &[served],
            "put the file in place, and have the server load it",
        ),
        // Copying it again would change nothing.
        false => format!(
            "the file is in place, so have its settings name it, and restart {}; {IN_TURN}",
            served.origin.who()
        )
        .into(),
    };
    compare(
        Finding::new(Code::ServedDiffers, severity, headline),
        served,
        disk,
    )
    .fix(fix)
}

pub(crate) fn from_itself(one: &Identity, other: &Identity) -> Finding {
    let headline = format!(
        "{} serves two certificates, depending on how it is dialled",
        one.origin.who()
    );
    compare(Finding::warning(Code::ServedDiffers, headline), one, other)
        .fix(format!("restart it, since some servers take a new file only for clients that send a name (SNI); {IN_TURN}"))
}

pub(crate) fn from_store(installed: &Origin, stored: &str) -> Finding {
    Finding::warning(
        Code::ServedDiffers,
        format!("{} is not the store's {stored}", installed.name),
    )
    .about([&installed.name])
    .fix(reissue_fix(&[installed], "copy it from the store"))
}

fn compare(finding: Finding, served: &Identity, other: &Identity) -> Finding {
    let line = |one: &Identity| format!("{}: {}", one.origin.name, fingerprint(one.leaf()));
    (finding.detail(line(served)).detail(line(other)))
        .about([&other.origin.name])
        .evidence("served", hex(served.leaf().sha256()))
        .evidence("expected", hex(other.leaf().sha256()))
}
