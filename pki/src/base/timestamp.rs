//! Instants and spans of time, to the second, as certificates count them.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

pub(crate) const DAY: u64 = 24 * 60 * 60;

/// The years 0000 to 9999, which are all that X.509 and RFC 3339 can write.
const FIRST: i64 = -62_167_219_200;
const LAST: i64 = 253_402_300_799;

/// An instant in UTC, to the second. It prints and serialises as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// This host's clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Seconds since 1970, clamped to the years 0000 to 9999.
    pub fn from_unix(seconds: i64) -> Self {
        Self(seconds.clamp(FIRST, LAST))
    }

    /// Seconds since 1970.
    pub fn unix(self) -> i64 {
        self.0
    }

    /// Reads RFC 3339, a date (midnight UTC), or an offset from `now` such as `+90d`.
    pub fn parse(text: &str, now: Self) -> Result<Self, TimeError> {
        let text = text.trim();
        if let Some(span) = text.strip_prefix('+') {
            return Ok(now.plus(parse_duration(span)?));
        }
        if let Some(span) = text.strip_prefix('-') {
            return Ok(now.minus(parse_duration(span)?));
        }
        Self::from_rfc3339(text)
            .or_else(|| Self::from_rfc3339(&format!("{text}T00:00:00Z")))
            .ok_or_else(|| TimeError::Instant(text.to_owned()))
    }

    /// This instant, later by `span`.
    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self::from_unix(self.0.saturating_add_unsigned(span.as_secs()))
    }

    /// This instant, earlier by `span`.
    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self::from_unix(self.0.saturating_sub_unsigned(span.as_secs()))
    }

    /// The time from `earlier` to this instant; zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    #[cfg(feature = "net")]
    pub(crate) fn shifted(self, seconds: i64) -> Self {
        Self::from_unix(self.0.saturating_add(seconds))
    }

    pub(crate) fn from_rfc3339(text: &str) -> Option<Self> {
        let parsed = OffsetDateTime::parse(text, &Rfc3339).ok()?;
        Some(Self::from_unix(parsed.unix_timestamp()))
    }

    /// As in HTTP's `Date` header.
    #[cfg(feature = "net")]
    pub(crate) fn from_rfc2822(text: &str) -> Option<Self> {
        let parsed = OffsetDateTime::parse(text, &time::format_description::well_known::Rfc2822);
        Some(Self::from_unix(parsed.ok()?.unix_timestamp()))
    }

    pub(crate) fn datetime(self) -> OffsetDateTime {
        OffsetDateTime::from_unix_timestamp(self.0).unwrap_or(OffsetDateTime::UNIX_EPOCH)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Self(0).plus(after),
            Err(before) => Self(0).minus(before.duration()),
        }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.datetime().format(&Rfc3339).unwrap_or_default())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::from_rfc3339(&text).ok_or_else(|| serde::de::Error::custom(TimeError::Instant(text)))
    }
}

/// A text that is not a time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimeError {
    /// Not an instant.
    #[error("{0:?} is not a time like 2030-01-31, 2030-01-31T12:00:00Z or +90d")]
    Instant(String),
    /// Not a span of time.
    #[error("{0:?} is not a span of time like 500ms, 5s, 2m, 12h, 90d or 10y")]
    Span(String),
}

/// Reads a span such as `5s`, `1h30m`, `365d` or `10y`. A year is 365 days.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    // By hand: it takes spans as Go's `time.ParseDuration` writes them, with Prometheus' longer
    // units. humantime's year is 365.25 days, and its `M` a month.
    let invalid = || TimeError::Span(text.trim().to_owned());
    let mut rest = text.trim();
    let mut total = Duration::ZERO;
    loop {
        let (count, tail) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, tail) = split_while(tail.trim_start(), |c| c.is_ascii_alphabetic());
        let seconds = match unit {
            "ms" => 0.001,
            "s" | "S" => 1.0,
            // Not `M`, which may mean months.
            "m" => 60.0,
            "h" | "H" => 3600.0,
            "d" | "D" => DAY as f64,
            "w" | "W" => (7 * DAY) as f64,
            "y" | "Y" => (365 * DAY) as f64,
            _ => return Err(invalid()),
        };
        total = (count.parse::<f64>().ok())
            .and_then(|count| Duration::try_from_secs_f64(count * seconds).ok())
            .and_then(|part| total.checked_add(part))
            .filter(|total| total.as_secs() <= LAST.unsigned_abs())
            .ok_or_else(invalid)?;
        rest = tail.trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// A span in its largest handy unit, rounded down: `90 days`, `5 hours`.
pub(crate) fn describe_span(span: Duration) -> String {
    let seconds = span.as_secs();
    let (count, unit) = match seconds {
        s if s >= 3 * 365 * DAY => (s / (365 * DAY), "year"),
        s if s >= 2 * DAY => (s / DAY, "day"),
        s if s >= 2 * 3600 => (s / 3600, "hour"),
        s if s >= 120 => (s / 60, "minute"),
        s => (s, "second"),
    };
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_of_instant() {
        let now = Timestamp::from_unix(0);
        for (text, expected) in [
            ("+90d", "1970-04-01T00:00:00Z"),
            ("-1h30m", "1969-12-31T22:30:00Z"),
            ("2030-01-31", "2030-01-31T00:00:00Z"),
            ("2030-01-31T12:00:00+02:00", "2030-01-31T10:00:00Z"),
        ] {
            assert_eq!(Timestamp::parse(text, now).unwrap().to_string(), expected);
        }
        assert!(Timestamp::parse("31/01/2030", now).is_err());
    }

    #[test]
    fn refuses_spans_without_a_clear_unit() {
        assert_eq!(parse_duration(" 500ms"), Ok(Duration::from_millis(500)));
        for text in ["", "365", "6M", "d", "-1d", "99999999999999999999y"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
