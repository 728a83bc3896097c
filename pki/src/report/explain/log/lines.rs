//! A log's bytes as lines of text, whatever its size, compression or encoding.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Take};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::base::error::Error;
use crate::base::text::{self, count};

pub(super) struct Lines<'a> {
    name: &'a str,
    source: Take<BufReader<Box<dyn Read + 'a>>>,
    line: Vec<u8>,
    number: u64,
    has_text: bool,
    overlong: usize,
    binary: usize,
    /// Why a compressed log ended early.
    broken: Option<io::Error>,
    is_compressed: bool,
}

impl<'a> Lines<'a> {
    pub(super) fn open(name: &'a str, log: impl Read + 'a, most: u64) -> Result<Self, Error> {
        let failed = || Error::io("read", Path::new(name));
        let (mut head, mut source) = peek(Box::new(log)).map_err(failed())?;
        let is_compressed = head.starts_with(b"\x1f\x8b");
        if is_compressed {
            (head, source) = peek(Box::new(MultiGzDecoder::new(source))).map_err(failed())?;
        }
        if let Some((_, cause, help)) = FORMATS.iter().find(|(magic, ..)| head.starts_with(magic)) {
            return Err(unusable(name, cause, help));
        }
        if text::is_utf32(&head) {
            return Err(unusable(name, "it is saved as UTF-32", "save it as UTF-8"));
        }
        let utf16 = text::utf16(&head);
        if utf16.is_none() && is_binary(&String::from_utf8_lossy(&head)) {
            return Err(unusable(name, BINARY, GIVE_TEXT));
        }
        let decoded = (DecodeReaderBytesBuilder::new().encoding(utf16))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source);
        let source: Box<dyn Read + 'a> = Box::new(decoded);
        Ok(Self {
            name,
            source: BufReader::with_capacity(64 << 10, source).take(most),
            line: Vec::new(),
            number: 0,
            has_text: false,
            overlong: 0,
            binary: 0,
            broken: None,
            is_compressed,
        })
    }

    /// The next line and its number.
    pub(super) fn read(&mut self) -> Result<Option<(u64, Cow<'_, str>)>, Error> {
        match self.fill() {
            Ok(true) => self.number += 1,
            Ok(false) => return Ok(None),
            Err(error) if self.is_compressed && self.has_text => {
                self.broken = Some(error);
                return Ok(None);
            }
            Err(error) => return Err(Error::io("read", Path::new(self.name))(error)),
        }
        // A crash or a rotation leaves zeros in a log, with sound text right after them.
        let has_zeros = self.line.contains(&0);
        if has_zeros {
            self.line.retain(|byte| *byte != 0);
        }
        let text = String::from_utf8_lossy(self.line.trim_ascii_end());
        let is_junk = is_binary(&text) || (has_zeros && text.is_empty());
        self.binary += usize::from(is_junk);
        self.has_text |= !is_junk && !text.is_empty();
        Ok(Some((self.number, text)))
    }

    fn fill(&mut self) -> io::Result<bool> {
        self.line.clear();
        let length = ((&mut self.source).take(MAX_LINE + 1)).read_until(b'\n', &mut self.line)?;
        if length as u64 > MAX_LINE && !self.line.ends_with(b"\n") {
            self.source.skip_until(b'\n')?;
            self.overlong += 1;
        }
        Ok(length > 0)
    }

    /// The number of lines, and what was not read.
    pub(super) fn finish(mut self) -> Result<(u64, Vec<String>), Error> {
        if !self.has_text && self.binary > 0 {
            return Err(unusable(self.name, BINARY, GIVE_TEXT));
        }
        if !self.has_text {
            let why = format!("{} is empty", self.name);
            return Err(Error::NothingToCheck { why });
        }
        let has_more = self.source.limit() == 0
            && (self.source.get_mut().fill_buf()).is_ok_and(|rest| !rest.is_empty());
        let notes = [
            has_more.then(|| {
                "the log is past the limit of 4 GiB, and the rest was not read; give its end with \
                 `tail` or `journalctl --since`"
                    .into()
            }),
            (self.broken)
                .map(|error| format!("the compressed log is cut short or damaged: {error}")),
            (self.overlong > 0).then(|| {
                let lines = count(self.overlong, "line");
                format!("{lines} went past the limit of 1 MiB, and the rest of each was not read")
            }),
            (self.binary > 0).then(|| format!("{} held binary data", count(self.binary, "line"))),
        ];
        Ok((self.number, notes.into_iter().flatten().collect()))
    }
}

/// The first bytes, and a reader that still has them.
fn peek<'a>(mut source: Box<dyn Read + 'a>) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    match (&mut source).take(8 << 10).read_to_end(&mut head) {
        // The decoder says so again once what it had has been read.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof && !head.is_empty() => {}
        other => drop(other?),
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(source))))
}

/// Colour codes and another encoding's letters are text too, so it takes many odd characters.
fn is_binary(text: &str) -> bool {
    let is_odd = |c: &char| *c == '\u{fffd}' || (c.is_control() && !"\0\t\n\r\x1b".contains(*c));
    let odd = text.chars().filter(is_odd).count();
    odd > 0 && odd * 4 > text.chars().filter(|c| *c != '\0').count()
}

fn unusable(name: &str, cause: &str, help: &str) -> Error {
    Error::Unusable {
        path: name.into(),
        cause: cause.into(),
        help: help.into(),
    }
}

/// After decompression.
pub(super) const MAX_BYTES: u64 = 4 << 30;
const MAX_LINE: u64 = 1 << 20;

const BINARY: &str = "it is binary data, not a log";
const GIVE_TEXT: &str = "give the text that `journalctl` or `kubectl logs` prints";

/// How each starts, what it is, and how to get text from it.
const FORMATS: [(&[u8], &str, &str); 5] = [
    (
        b"LPKSHHRH",
        "it is one of journald's own files",
        "run `journalctl --file FILE | certspan explain --log -`",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "it is compressed with zstd",
        "run `zstdcat FILE | certspan explain --log -`",
    ),
    (
        b"\xfd7zXZ\0",
        "it is compressed with xz",
        "run `xzcat FILE | certspan explain --log -`",
    ),
    (
        b"BZh9",
        "it is compressed with bzip2",
        "run `bzcat FILE | certspan explain --log -`",
    ),
    (
        b"PK\x03\x04",
        "it is a zip archive",
        "run `unzip -p FILE | certspan explain --log -`",
    ),
];
