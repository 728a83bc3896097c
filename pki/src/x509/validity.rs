//! The two ways a certificate writes a time, with the liberties that Go allows.

use time::{Date, Month, PrimitiveDateTime, Time};

use crate::base::timestamp::Timestamp;
use crate::x509::crypto::der::{Element, Reader};

pub(super) fn read_time(reader: &mut Reader<'_>) -> Result<Timestamp, &'static str> {
    match reader.any() {
        Some(time) if time.tag == UTC_TIME => {
            utc_time(time.content).ok_or("x509: malformed UTCTime")
        }
        Some(time) if time.tag == GENERALIZED_TIME => {
            generalized_time(time.content).ok_or("x509: malformed GeneralizedTime")
        }
        _ => Err("x509: unsupported time format"),
    }
}

/// In UTC and to the second, as RFC 5280 demands.
pub(super) fn is_usual(time: &Element<'_>) -> bool {
    time.content.len() >= 13 && time.content.ends_with(b"Z")
}

fn utc_time(text: &[u8]) -> Option<Timestamp> {
    let (numbers, offset) = split_zone(text)?;
    let (year, rest) = match numbers[..] {
        [year, month, day, hour, minute] => (year, [month, day, hour, minute, 0]),
        [year, month, day, hour, minute, second] => (year, [month, day, hour, minute, second]),
        _ => return None,
    };
    let century = if year < 50 { 2000 } else { 1900 };
    instant(century + i32::from(year), rest, offset)
}

fn generalized_time(text: &[u8]) -> Option<Timestamp> {
    let (numbers, offset) = split_zone(text)?;
    let [century, year, rest @ ..] = <[u8; 7]>::try_from(numbers).ok()?;
    instant(100 * i32::from(century) + i32::from(year), rest, offset)
}

/// The two-digit numbers before the zone, and the zone's offset in seconds.
fn split_zone(text: &[u8]) -> Option<(Vec<u8>, i64)> {
    if let Some(digits) = text.strip_suffix(b"Z") {
        return Some((pairs(digits)?, 0));
    }
    let (digits, [sign, zone @ ..]) = text.split_last_chunk::<5>()?;
    let offset = match pairs(zone)?[..] {
        // Go wants the text that it would write itself, which for no offset is `Z`.
        [0, 0] => return None,
        [hours @ 0..=24, minutes @ 0..60] => 3600 * i64::from(hours) + 60 * i64::from(minutes),
        _ => return None,
    };
    match sign {
        b'+' => Some((pairs(digits)?, offset)),
        b'-' => Some((pairs(digits)?, -offset)),
        _ => None,
    }
}

fn pairs(digits: &[u8]) -> Option<Vec<u8>> {
    let number = |pair: &[u8]| match pair {
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some(10 * (tens - b'0') + (ones - b'0')),
        _ => None,
    };
    digits.chunks(2).map(number).collect()
}

fn instant(year: i32, rest: [u8; 5], offset: i64) -> Option<Timestamp> {
    let [month, day, hour, minute, second] = rest;
    let date = Date::from_calendar_date(year, Month::try_from(month).ok()?, day).ok()?;
    let local = PrimitiveDateTime::new(date, Time::from_hms(hour, minute, second).ok()?);
    Some(Timestamp::from_unix(
        local.assume_utc().unix_timestamp() - offset,
    ))
}

const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
