//! Which certificates are surely past their end, although this host's clock may be wrong.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::timestamp::{DAY, Timestamp};

/// What the clock read in the last runs that signed certificates, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Readings(Vec<Timestamp>);

impl Readings {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `now`, and drops the readings that it shows to have been ahead.
    pub(crate) fn note(&mut self, now: Timestamp) {
        self.0.retain(|reading| *reading <= now);
        if self.0.last().is_none_or(|last| now.since(*last) >= APART) {
            self.0.push(now);
        }
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    /// A test for a certificate that had ended by each of the last three readings, `now` included.
    /// A jump, however far, is one reading.
    pub(crate) fn long_expired(&self, now: Timestamp) -> impl Fn(Timestamp) -> bool + use<> {
        let mut readings = self.clone();
        readings.note(now);
        let horizon = readings.0.iter().rev().nth(2).copied();
        move |end| horizon.is_some_and(|horizon| end < horizon)
    }
}

/// So that many runs on one wrong day count once.
const APART: Duration = Duration::from_secs(30 * DAY);
/// Enough to have three left after a few wrong ones are dropped.
const KEPT: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_unix(number * DAY.cast_signed())
    }

    fn after(days: &[i64]) -> Readings {
        let mut readings = Readings::default();
        days.iter().for_each(|number| readings.note(day(*number)));
        readings
    }

    #[test]
    fn an_end_must_lie_before_three_readings_a_month_apart() {
        let is_over = |days: &[i64], now| after(days).long_expired(day(now))(day(100));
        assert!(is_over(&[101, 131], 161));
        assert!(!is_over(&[100, 131], 161));
        assert!(!is_over(&[101, 131], 160));
        assert!(!is_over(&[0, 900, 901, 902, 903], 904));
        assert!(!is_over(&[0, 900], 9000));
    }

    #[test]
    fn a_corrected_clock_voids_the_readings_that_were_ahead() {
        let readings = after(&[0, 900, 1, 1800, 2, 2700, 3]);
        assert_eq!(readings, after(&[0]));
        assert!(!after(&[0, 900, 1800, 2700]).long_expired(day(50))(day(40)));
    }
}
