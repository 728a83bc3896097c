//! `clock-skew`: another host's clock against this one's.

use std::time::Duration;

use crate::base::timestamp::{Timestamp, describe_span};
use crate::report::{Code, Finding};

/// One reading of another host's clock, taken between two of ours.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) before: Timestamp,
    pub(crate) theirs: Timestamp,
    pub(crate) after: Timestamp,
}

pub(crate) fn check(here: &str, there: &str, readings: &[Reading]) -> Option<Finding> {
    // A slow exchange makes a reading vague, never wrong.
    let ahead = readings.iter().map(|r| r.theirs.since(r.after)).max()?;
    let behind = readings.iter().map(|r| r.before.since(r.theirs)).max()?;
    let (skew, direction) = (ahead, "ahead of").max((behind, "behind"));
    let headline = format!(
        "{there}'s clock is {} {direction} {here}'s",
        describe_span(skew)
    );
    let mut both = [here, there];
    both.sort_unstable();
    (skew > TOLERATED).then(|| {
        Finding::warning(Code::ClockSkew, headline)
            .detail("the slower host refuses a new certificate until its own time comes")
            .about(both)
            .evidence("seconds", skew.as_secs())
            .logged_as("prober found high clock drift")
            .fix("synchronise both clocks, with chrony or another NTP client; do not reissue")
    })
}

/// Clocks are read to the second, and may be stepped meanwhile.
const TOLERATED: Duration = Duration::from_secs(5);
