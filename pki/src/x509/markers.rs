//! The `BEGIN` and `END` lines of PEM, wherever they are and however they are spelt.

/// A `BEGIN` or `END` marker, from its first dash to its last.
pub(super) struct Marker<'a> {
    pub(super) is_begin: bool,
    pub(super) label: &'a [u8],
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) is_exact: bool,
}

pub(super) fn markers(text: &[u8]) -> impl Iterator<Item = Marker<'_>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        loop {
            let start = position + memchr::memchr2(b'-', 0xe2, &text[position..])?;
            let word = start + dashes(&text[start..]);
            position = word.max(start + 1);
            let (is_begin, rest) = match &text[word..] {
                [b'B', b'E', b'G', b'I', b'N', b' ', rest @ ..] => (true, rest),
                [b'E', b'N', b'D', b' ', rest @ ..] => (false, rest),
                _ => continue,
            };
            let is_label = |b: &&u8| b.is_ascii_uppercase() || b.is_ascii_digit() || **b == b' ';
            let (label, rest) = rest.split_at(rest.iter().take_while(is_label).count());
            let mut closing = dashes(rest);
            if rest[closing..].starts_with(b"BEGIN ") {
                closing = closing.min(5);
            }
            position = text.len() - rest.len() + closing;
            return Some(Marker {
                is_begin,
                label: label.trim_ascii(),
                start,
                end: position,
                is_exact: &text[start..word] == FIVE
                    && &rest[..closing] == FIVE
                    && label.trim_ascii() == label,
            });
        }
    })
}

/// The length of the leading hyphens, and of the dashes that a word processor makes of them.
fn dashes(text: &[u8]) -> usize {
    let mut rest = text;
    while let [b'-', tail @ ..] | [0xe2, 0x80, 0x90..=0x95, tail @ ..] = rest {
        rest = tail;
    }
    text.len() - rest.len()
}

pub(super) fn starts_line(text: &[u8], marker: &Marker<'_>) -> bool {
    matches!(text[..marker.start], [] | [.., b'\n'])
}

pub(super) fn ends_line(text: &[u8], marker: &Marker<'_>) -> bool {
    let rest = &text[marker.end..];
    let blanks = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
    matches!(rest[blanks..], [] | [b'\n', ..] | [b'\r', b'\n', ..])
}

const FIVE: &[u8] = b"-----";
