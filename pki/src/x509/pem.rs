//! Finds PEM blocks in files as people save them, and tells where Go would not.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::damage::{self, Damage, DamageKind, Flaw};
use super::markers::{Marker, ends_line, markers, starts_line};
use crate::base::wiped::Wiped;
use crate::x509::crypto::der::{Reader, SEQUENCE};

pub(super) struct Block {
    /// Empty for DER without armour.
    pub(super) label: String,
    pub(super) line: usize,
    pub(super) has_headers: bool,
    /// `None` if it is beyond repair.
    pub(super) der: Option<Wiped>,
    pub(super) damage: Option<Damage>,
}

impl Block {
    /// Known by its content too, since Windows labels it `CERTIFICATE`.
    pub(super) fn is_pkcs7(&self) -> bool {
        const SIGNED_DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
        // One that only carries certificates ends in an empty set of signers.
        let carries_certificates = |der: &[u8]| {
            (Reader::new(der).read(SEQUENCE)).is_some_and(|fields| {
                fields.starts_with(SIGNED_DATA) && fields.ends_with(b"\x31\0")
            })
        };
        self.label == "PKCS7"
            || self
                .der
                .as_ref()
                .is_some_and(|der| carries_certificates(der))
    }
}

pub(super) fn blocks(bytes: &[u8]) -> Vec<Block> {
    let mut found = unwrap(bytes, 0);
    if found.is_empty() {
        found = bare_der(bytes);
        let damage = Damage {
            kind: DamageKind::Der,
            ..Damage::armour(1, damage::DER)
        };
        (found.iter_mut()).for_each(|block| block.damage = Some(damage.clone()));
    }
    found
}

/// Scans the text, then whatever it may be an encoding of.
fn unwrap(bytes: &[u8], depth: usize) -> Vec<Block> {
    let found = scan(bytes);
    // BEGIN, or five hyphens in base64, as UTF-16 spells them.
    let holds = |part: &[u8]| memchr::memmem::find(bytes, part).is_some();
    if holds(b"E\0G\0I\0N\0") || holds(b"L\0S\x000\0t\0") {
        // Dropping zeros reads either byte order, and files that are only partly UTF-16.
        let plain: HashSet<_> = (found.iter())
            .filter_map(|block| Some(&block.der.as_ref()?[..]))
            .collect();
        let mut all = unwrap(&keep(bytes, |byte| byte != 0), depth);
        for block in &mut all {
            if block
                .der
                .as_ref()
                .is_some_and(|der| !plain.contains(&der[..]))
            {
                block.damage = Some(Damage::armour(block.line, damage::UTF16));
            }
        }
        return all;
    }
    if !found.is_empty() || depth == 2 {
        return found;
    }
    let text = bytes.trim_ascii_end();
    // A shell marks a missing last newline with `%`, and that gets copied too.
    let text = text.strip_suffix(b"%").unwrap_or(text);
    let Some(decoded) = decode_loosely(text) else {
        return found;
    };
    let (mut found, mut flaw) = (unwrap(&decoded, depth + 1), damage::BASE64);
    if found.is_empty() {
        (found, flaw) = (bare_der(&decoded), damage::NO_ARMOUR);
    }
    (found.iter_mut()).for_each(|block| block.damage = Some(Damage::armour(1, flaw)));
    found
}

fn bare_der(bytes: &[u8]) -> Vec<Block> {
    let mut reader = Reader::new(bytes);
    let block = |der: &[u8]| Block {
        label: String::new(),
        line: 1,
        has_headers: false,
        der: Some(Wiped::from(der.to_vec())),
        damage: None,
    };
    std::iter::from_fn(|| reader.element(SEQUENCE))
        .map(|element| block(element.whole))
        .collect()
}

fn scan(text: &[u8]) -> Vec<Block> {
    let mut markers = markers(text).peekable();
    let (mut found, mut line, mut counted) = (Vec::new(), 1, 0);
    while let Some(begin) = markers.next() {
        line += newlines(&text[counted..begin.start]);
        counted = begin.start;
        let block = match begin.is_begin {
            true => read_block(text, &begin, markers.next_if(|next| !next.is_begin), line),
            false => starts_line(text, &begin).then(|| lost(&begin, line, damage::NO_BEGIN)),
        };
        found.extend(block);
    }
    found
}

fn read_block(
    text: &[u8],
    begin: &Marker<'_>,
    end: Option<Marker<'_>>,
    line: usize,
) -> Option<Block> {
    // Markers inside a line may be mere prose, or a block that was commented out.
    let is_meant = starts_line(text, begin);
    let Some(end) = end else {
        return is_meant.then(|| lost(begin, line, damage::NO_END));
    };
    let whole_body = &text[begin.end..end.start];
    let headers = (whole_body
        .split_inclusive(|byte| *byte == b'\n')
        .enumerate())
    .take_while(|(index, line)| line.contains(&b':') || (*index == 0 && is_blank(line)));
    let (headers, body) = whole_body.split_at(headers.map(|(_, line)| line.len()).sum());
    let strict = decode(&STRICT, &without_blanks(body));
    let is_strict = strict.is_some();
    let der = strict.or_else(|| decode_loosely(body));
    let Some(der) = der.filter(|der| is_meant || der.len() > 32) else {
        return is_meant.then(|| lost(begin, line, damage::NOT_BASE64));
    };

    let last_line = line + newlines(whole_body);
    let guilty_line = |is_begin_sound| if is_begin_sound { last_line } else { line };
    let before = &text[..begin.start];
    let flaw = if whole_body.contains(&b'\\') && !is_strict {
        Some((line, damage::ESCAPED))
    } else if before.ends_with(BOM) {
        Some((line, damage::BYTE_ORDER_MARK))
    } else if line == last_line {
        Some((line, damage::ONE_LINE))
    } else if before.ends_with(b"-") || text[end.end..].starts_with(b"-") {
        Some((guilty_line(is_meant), damage::RUN_TOGETHER))
    } else if !begin.is_exact || !end.is_exact || begin.label != end.label {
        Some((guilty_line(begin.is_exact), damage::MARKER))
    } else if !is_meant || !starts_line(text, &end) {
        Some((guilty_line(is_meant), damage::INDENTED))
    } else if !ends_line(text, begin) || !ends_line(text, &end) {
        Some((guilty_line(ends_line(text, begin)), damage::TRAILING))
    } else {
        (!is_strict).then_some((line, damage::STRAY))
    };
    Some(Block {
        label: String::from_utf8_lossy(begin.label).into(),
        line,
        has_headers: headers.contains(&b':'),
        der: Some(der),
        damage: flaw.map(|(line, flaw)| Damage::armour(line, flaw)),
    })
}

fn lost(marker: &Marker<'_>, line: usize, flaw: Flaw) -> Block {
    Block {
        label: String::from_utf8_lossy(marker.label).into(),
        line,
        has_headers: false,
        der: None,
        damage: Some(Damage::armour(line, flaw)),
    }
}

/// Base64 amid escapes, quotation marks and the odd spaces that copying leaves.
fn decode_loosely(mut text: &[u8]) -> Option<Wiped> {
    let mut digits = Wiped::with_capacity(text.len());
    loop {
        text = match text {
            [] => return decode(&LOOSE, &digits),
            [b'\\', b'u', b'0', b'0', high, low, rest @ ..] => {
                let byte = u8::from_str_radix(str::from_utf8(&[*high, *low]).ok()?, 16).ok()?;
                digits.extend(Some(byte).filter(u8::is_ascii_graphic));
                rest
            }
            [b'\\', b'n' | b'r' | b't', rest @ ..] => rest,
            [digit, rest @ ..] if digit.is_ascii_alphanumeric() || b"+/=".contains(digit) => {
                digits.push(*digit);
                rest
            }
            [filler, rest @ ..] if !filler.is_ascii_graphic() || b"\\\"',>|".contains(filler) => {
                rest
            }
            _ => return None,
        };
    }
}

fn decode(engine: &GeneralPurpose, digits: &[u8]) -> Option<Wiped> {
    let mut bytes = Wiped::with_capacity(digits.len() + 3);
    engine.decode_vec(digits, &mut bytes).ok()?;
    Some(bytes)
}

fn without_blanks(text: &[u8]) -> Wiped {
    if memchr::memchr3(b' ', b'\t', b'\r', text).is_some() {
        return keep(text, |byte| !b" \t\r\n".contains(&byte));
    }
    let mut kept = Wiped::with_capacity(text.len());
    crate::base::text::lines(text).for_each(|line| kept.extend(line));
    kept
}

fn keep(text: &[u8], is_kept: impl Fn(u8) -> bool) -> Wiped {
    let mut kept = Wiped::with_capacity(text.len());
    kept.extend(text.iter().copied().filter(|byte| is_kept(*byte)));
    kept
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

fn newlines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

const BOM: &[u8] = b"\xef\xbb\xbf";

const LIKE_GO: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
const STRICT: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, LIKE_GO);
const LOOSE: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    LIKE_GO.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
