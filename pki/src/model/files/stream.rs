//! A dump that is too large to hold, read an object at a time.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::dump::{self, Object, Reader};
use super::item::{Content, Found, Item};
use super::known::Known;
use crate::base::document;

/// Adds the Secrets' and ConfigMaps' values to `found`, unless the dump is broken.
pub(super) fn read(
    file: &Item,
    bytes: impl Read,
    found: &mut Found,
    known: Known,
) -> io::Result<Content> {
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes));
    let mut dump = Dump {
        reader: Reader { file, found, known },
        has_other_kinds: false,
    };
    let outcome = match next_visible(&mut text)? {
        Some(b'{') => dump.json(text)?.map_err(|line| (line, "JSON")),
        _ => dump.yaml(text)?.map_err(|line| (line, "YAML")),
    };
    if let Err((line, syntax)) = outcome {
        *found = Found::default();
        return Ok(dump::invalid(line, syntax));
    }
    if dump.has_other_kinds {
        let what = format!("all but the Secrets and ConfigMaps in {}", file.path);
        let why = "the file is past the limit of 64 MiB for those; dump them apart";
        found.skipped.push((what, why.into()));
    }
    Ok(Content::Document)
}

fn next_visible(text: &mut impl BufRead) -> io::Result<Option<u8>> {
    Ok(text.fill_buf()?.trim_ascii_start().first().copied())
}

struct Dump<'a> {
    reader: Reader<'a>,
    has_other_kinds: bool,
}

/// Each gives the line of a mistake.
impl Dump<'_> {
    fn json(&mut self, text: BufReader<impl Read>) -> io::Result<Result<(), usize>> {
        let mut json = serde_json::Deserializer::from_reader(text);
        loop {
            match json.deserialize_any(Top(self)) {
                Err(error) if error.is_io() => return Err(error.into()),
                Err(error) => return Ok(Err(error.line())),
                Ok(()) if json.end().is_ok() => return Ok(Ok(())),
                Ok(()) => {}
            }
        }
    }

    fn yaml(&mut self, text: impl BufRead) -> io::Result<Result<(), usize>> {
        let mut documents = Documents {
            text,
            line: io::Cursor::default(),
            lines: 0,
        };
        while !documents.text.fill_buf()?.is_empty() {
            let before = documents.lines;
            let outcome = serde_saphyr::with_deserializer_from_reader_with_options(
                &mut documents,
                document::unbounded_yaml(),
                |yaml| yaml.deserialize_any(Top(self)),
            );
            if let Err(error) = outcome {
                let line = error.location().map_or(1, |at| at.line() as usize);
                return Ok(Err(before + line));
            }
            documents.line.set_position(0);
            documents.line.get_mut().clear();
        }
        Ok(Ok(()))
    }

    fn add(&mut self, object: Object, kind_of_list: &str) {
        self.has_other_kinds |= object.has_other_kinds(kind_of_list);
        self.reader.object(object, kind_of_list);
    }
}

/// Ends at each `---`, since the parser takes one document from a reader.
struct Documents<R> {
    text: R,
    line: io::Cursor<Vec<u8>>,
    lines: usize,
}

impl<R: BufRead> Read for Documents<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            self.line.set_position(0);
            self.line.get_mut().clear();
            self.text.read_until(b'\n', self.line.get_mut())?;
            self.lines += 1;
        }
        match self.line.get_ref().trim_ascii_end() {
            b"---" => Ok(0),
            _ => self.line.read(into),
        }
    }
}

/// One document: a list, or a single object.
struct Top<'d, 'a>(&'d mut Dump<'a>);

impl<'de> Visitor<'de> for Top<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let (mut fields, mut waiting) = (Map::new(), None);
        while let Some(key) = access.next_key::<String>()? {
            if key == "items" {
                let kind = fields.get("kind").and_then(Value::as_str);
                waiting = Some(access.next_value_seed(Items(self.0, kind))?);
            } else {
                fields.insert(key, access.next_value()?);
            }
        }
        let mut object = Object::deserialize(Value::Object(fields)).map_err(Error::custom)?;
        object.items = waiting;
        self.0.add(object, "");
        Ok(())
    }
}

/// The items of a list, whose kind may come only after them. Those that need it are given back.
struct Items<'d, 'a>(&'d mut Dump<'a>, Option<&'d str>);

impl<'de> DeserializeSeed<'de> for Items<'_, '_> {
    type Value = Vec<Object>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_, '_> {
    type Value = Vec<Object>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        let mut waiting = Vec::new();
        while let Some(object) = access.next_element::<Object>()? {
            match self.1 {
                None if object.kind.is_null() => waiting.push(object),
                list => {
                    let kind = list.and_then(|list| list.strip_suffix("List"));
                    self.0.add(object, kind.unwrap_or_default());
                }
            }
        }
        Ok(waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The paths that it gives, and whether it is broken. Both readers must agree on them.
    fn paths_in(text: &str) -> (Vec<String>, bool) {
        let (file, mut found) = (Item::at("dump".into(), None), Found::default());
        let content = read(&file, text.as_bytes(), &mut found, Known::default()).unwrap();
        let mut whole = Found::read(file, text.as_bytes(), Known::default());
        assert_eq!(whole.items.pop().unwrap().content, content, "{text}");
        let paths = |found: Found| Vec::from_iter(found.items.into_iter().map(|item| item.path));
        let streamed = paths(found);
        assert_eq!(streamed, paths(whole), "{text}");
        (streamed, content != Content::Document)
    }

    #[test]
    fn it_reads_what_is_read_of_a_whole_dump() {
        let bare = r#""metadata": {"name": "a"}, "data": {"k": "YQ=="}"#;
        let secret = format!(r#"{{"apiVersion": "v1", "kind": "Secret", {bare}}}"#);
        let path = "dump#/default/secrets/a/k";
        for (text, count) in [
            (format!(r#"{{"items": [{secret}], "kind": "List"}}"#), 1),
            (format!("\u{feff}\n{secret}\n{secret}\n"), 2),
            (
                format!(r#"{{"apiVersion": "v1", "kind": "SecretList", "items": [{{{bare}}}]}}"#),
                1,
            ),
            (
                format!(r#"{{"apiVersion": "v1", "items": [{{{bare}}}], "kind": "SecretList"}}"#),
                1,
            ),
            (format!("items:\r\n- {secret}\r\nkind: List\r\n"), 1),
            (
                format!("---\n{secret}\n---\n# none\n---\nitems:\n- {secret}\n---\n"),
                2,
            ),
        ] {
            assert_eq!(paths_in(&text), (vec![path.to_owned(); count], false));
        }
        for text in [
            format!("{secret}\n{{\"items\": [{secret},\n"),
            format!("---\n{secret}\n---\nitems:\n- {secret}\n- }}\n"),
        ] {
            assert_eq!(paths_in(&text), (Vec::new(), true));
        }
    }
}
