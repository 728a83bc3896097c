//! The manual's page on findings.

use std::fmt::Write;

use super::registry::{CODES, Entry};
use crate::base::text;

/// Every finding code with its cause and fix, as one page of Markdown. The wording may change.
pub fn manual_page() -> String {
    let mut page = String::from(INTRODUCTION);
    for Entry { code, .. } in CODES.iter() {
        let _ = writeln!(page, "| [`{code}`](#{code}) | {} |", code.summary());
    }
    for group in CODES.chunk_by(|one, next| one.group == next.group) {
        let _ = writeln!(page, "\n## {}", group[0].group);
        for entry @ Entry {
            code, detail, fix, ..
        } in group
        {
            let _ = writeln!(page, "\n### {code}\n\n{detail}\n\n**Fix.** {fix}");
            let logs = text::join(entry.log_texts().map(|text| format!("`{text}`")), ", ");
            if !logs.is_empty() {
                let _ = writeln!(page, "\n**In a log.** {logs}");
            }
        }
    }
    page
}

const INTRODUCTION: &str = "\
# Findings

<!-- Made by `certspan explain --markdown` from pki/src/report/explain/*.toml. Edit those, not this. -->

An **error** means that a connection fails now, or that a secret is exposed. A **warning** works
now, but will fail later or with another verifier. A **note** is worth knowing. One cause is one
finding, however many connections it breaks.

`certspan explain CODE` prints an entry of this page. `certspan explain 'LOG LINE'` lists what may
be behind a line from a log, and the command that tells the causes apart.
`certspan explain --log FILE` does that for [a whole log](logs.md).

| Code | Cause |
|---|---|
";
