//! Other people's text inside HTML and XML.

use crate::base::text::printable;

/// `text` as one line that is safe between tags and inside a quoted attribute.
pub(super) fn escape(text: &str) -> String {
    quick_xml::escape::escape(one_line(text)).into_owned()
}

/// `text` without the characters that XML has no way to write.
pub(super) fn one_line(text: &str) -> String {
    (printable(text).replace('\u{fffe}', r"\u{fffe}")).replace('\u{ffff}', r"\u{ffff}")
}
