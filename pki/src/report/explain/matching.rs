//! Which of the known log lines a text is.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::registry::{LINES, Line};

/// In lower case, on one line and without escapes, since logs get wrapped, nested and retyped.
pub(super) fn normalise(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        if !plain.is_empty() {
            plain.push(' ');
        }
        plain.push_str(word);
    }
    plain.make_ascii_lowercase();
    match plain.contains('\\') || !plain.is_ascii() {
        true => plain.replace('\\', "").replace('\u{2019}', "'"),
        false => plain,
    }
}

/// The entries that a normalised `text` matches, the most specific first, each with its number.
pub(super) fn find(text: &str) -> Vec<(usize, &'static Line)> {
    let Some((searcher, owners)) = &*KEYWORDS else {
        return Vec::new();
    };
    let candidates = (searcher.find_overlapping_iter(text))
        .map(|hit| owners[hit.pattern().as_usize()])
        .collect::<BTreeSet<_>>();
    let any = |patterns: &[String]| patterns.iter().any(|pattern| holds(text, pattern));
    let found: Vec<_> = (candidates
        .into_iter()
        .map(|number| (number, &LINES[number])))
    .filter(|(_, line)| any(&line.texts) && !any(&line.unless))
    .collect();
    let is_outdone = |(number, line): &(usize, &Line)| {
        found.iter().any(|(other_number, other)| {
            let hides = (line.codes.first()).is_some_and(|code| other.hides.contains(code));
            (line.vague && !other.vague) || (hides && other_number < number)
        })
    };
    (found.iter().copied())
        .filter(|one| !is_outdone(one))
        .collect()
}

/// The longest run of plain text in a pattern.
pub(super) fn keyword(pattern: &str) -> &str {
    (pattern.split(['*', '^', '$']))
        .max_by_key(|part| part.len())
        .unwrap_or_default()
}

fn holds(text: &str, pattern: &str) -> bool {
    let (body, ends_line) = (pattern.strip_suffix('$')).map_or((pattern, false), |p| (p, true));
    let (body, starts_line) = (body.strip_prefix('^')).map_or((body, false), |p| (p, true));
    let mut parts = body.split('*');
    let mut rest = Some(text);
    if starts_line {
        rest = text.strip_prefix(parts.next().unwrap_or_default());
    }
    if ends_line {
        rest = match parts.next_back() {
            Some(last) => rest.and_then(|rest| rest.strip_suffix(last)),
            None => rest.filter(|rest| rest.is_empty()),
        };
    }
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// Finds every pattern's keyword in one pass, and says whose each is.
static KEYWORDS: LazyLock<Option<(AhoCorasick, Vec<usize>)>> = LazyLock::new(|| {
    let (keywords, owners): (Vec<_>, Vec<_>) = (LINES.iter().enumerate())
        .flat_map(|(number, line)| line.texts.iter().map(move |text| (keyword(text), number)))
        .unzip();
    Some((AhoCorasick::new(keywords).ok()?, owners))
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_has_gaps_and_anchors() {
        for (pattern, yes, no) in [
            ("a*c", "xabcx", "cba"),
            ("^ab", "abc", "cab"),
            ("bc$", "abc", "bca"),
            ("^eof$", "eof", "eofeof"),
            ("^a*a$", "aba", "a"),
        ] {
            assert!(holds(yes, pattern) && !holds(no, pattern), "{pattern}");
        }
    }

    #[test]
    fn no_entry_is_hidden_by_another() {
        for (number, line) in LINES.iter().enumerate() {
            for text in &line.texts {
                let sample = text.trim_matches(['^', '$']).replace('*', "x");
                let found = find(&normalise(&sample));
                assert!(found.iter().any(|(one, _)| *one == number), "{text}");
            }
        }
    }
}
