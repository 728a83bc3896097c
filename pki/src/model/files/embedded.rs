//! Certificates and keys inside other YAML and JSON: Talos's files, Ignition, a webhook's `caBundle`.

use std::collections::HashSet;
use std::io::Read;

use data_url::DataUrl;
use flate2::read::MultiGzDecoder;
use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::dump::{NESTED, Reader};
use super::item::{Content, Found, Item, WHOLE};
use super::paths;
use crate::base::document;
use crate::model::inventory::MAX_FILE_BYTES;

/// Whether `text` is worth parsing for them.
pub(super) fn may_be_in(file: &Item, text: &str) -> bool {
    let has = |mark: &str| text.contains(mark);
    has(ENCODED_PEM)
        || has("caBundle")
        || (has("data:") && has("source"))
        || (has("-----BEGIN ") && (takes_pem(file) || (has("kind") && has("metadata"))))
}

/// Elsewhere plain PEM may be an example, or a certificate file that was saved wrongly.
fn takes_pem(file: &Item) -> bool {
    file.is_named && paths::has_extension(&file.path, &["yaml", "yml", "json", "bu"])
}

/// Adds what `text` holds outside Secrets, ConfigMaps and kubeconfigs. False if that is nothing.
pub(super) fn read(reader: &mut Reader, text: &str) -> bool {
    let file = reader.file;
    let documents = document::parse_all::<Value>(text).unwrap_or_else(|(line, syntax)| {
        let is_meant = paths::has_extension(&file.path, &["yaml", "yml", "json", "ign"]);
        if is_meant && text.contains(ENCODED_PEM) {
            let why = format!("line {line}: it is not valid {syntax}, or is cut short");
            reader.found.skipped.push((file.path.clone(), why));
        }
        Vec::new()
    });
    let before = reader.found.items.len();
    let mut search = Search {
        reader,
        place: Vec::new(),
        room: match file.path.contains(NESTED) {
            // It may have been unpacked itself, and one file can hold thousands like it.
            true => WHOLE.min(8 * text.len()) as u64,
            false => WHOLE as u64,
        },
        takes_pem: takes_pem(file),
    };
    for (index, document) in documents.iter().enumerate() {
        search.object(document, "", index);
    }
    reader.found.items.len() > before
}

struct Search<'r, 'a> {
    reader: &'r mut Reader<'a>,
    /// The keys that lead to the value at hand.
    place: Vec<String>,
    /// How many more bytes may be decompressed.
    room: u64,
    /// Whether plain PEM counts outside Kubernetes' objects.
    takes_pem: bool,
}

impl Search<'_, '_> {
    fn object(&mut self, object: &Value, kind_of_list: &str, index: usize) {
        let kind = object["kind"].as_str().unwrap_or(kind_of_list);
        if let Some(items) = object["items"].as_array() {
            for (index, item) in items.iter().enumerate() {
                self.object(item, kind.strip_suffix("List").unwrap_or_default(), index);
            }
            return;
        }
        let is_kubeconfig = object["clusters"].is_array() || object["users"].is_array();
        if matches!(kind, "Secret" | "ConfigMap")
            || (is_kubeconfig && matches!(kind, "Config" | ""))
        {
            return;
        }
        let metadata = &object["metadata"];
        self.place = match metadata["name"].as_str().filter(|_| !kind.is_empty()) {
            Some(name) => (metadata["namespace"]
                .as_str()
                .map(str::to_owned)
                .into_iter())
            .chain([kind.to_lowercase(), name.to_owned()])
            .collect(),
            None => Vec::from_iter((index > 0).then(|| index.to_string())),
        };
        let takes_pem = self.takes_pem || (!kind.is_empty() && metadata.is_object());
        self.walk(object, takes_pem);
    }

    fn walk(&mut self, value: &Value, takes_pem: bool) {
        match value {
            Value::String(text) => self.text(text, takes_pem),
            Value::Array(items) => {
                let mut names = HashSet::new();
                for (index, item) in items.iter().enumerate() {
                    let name = item["name"].as_str().filter(|name| names.insert(*name));
                    self.enter(
                        name.map_or(index.to_string(), str::to_owned),
                        item,
                        takes_pem,
                    );
                }
            }
            Value::Object(fields) if self.ignition(fields).is_none() => {
                for (key, value) in fields {
                    self.enter(key.clone(), value, takes_pem);
                }
            }
            _ => {}
        }
    }

    fn enter(&mut self, key: String, value: &Value, takes_pem: bool) {
        self.place.push(key);
        self.walk(value, takes_pem);
        self.place.pop();
    }

    fn text(&mut self, text: &str, takes_pem: bool) {
        let text = text.trim_start();
        let is_commented = text.starts_with("# ") && text.contains("\n-----BEGIN ");
        let is_pem = text.starts_with("-----BEGIN ") || is_commented;
        let is_bundle = !text.is_empty() && self.place.last().is_some_and(|key| key == "caBundle");
        let is_encoded = !is_pem && (is_bundle || text.starts_with(ENCODED_PEM));
        if (is_encoded || (is_pem && takes_pem)) && !self.place.is_empty() {
            let item = item_at(self.reader, &self.place);
            self.reader.value(item, text, is_encoded);
        }
    }

    /// Reads a resource of Ignition's, if `fields` are one. A file is named by its path on the
    /// machine, so that layouts are recognised and keys are paired.
    fn ignition(&mut self, fields: &Map<String, Value>) -> Option<()> {
        let path = fields.get("path").and_then(Value::as_str);
        let resource = match path {
            Some(_) => fields.get("contents")?.as_object()?,
            None => fields,
        };
        let url = DataUrl::process(resource.get("source")?.as_str()?).ok()?;
        let mut place = self.place.clone();
        if let Some(path) = path {
            let machine = place.iter().position(|key| key == "storage");
            place.truncate(machine.unwrap_or(place.len()));
            place.extend(
                path.split('/')
                    .filter(|name| !name.is_empty())
                    .map(str::to_owned),
            );
        }
        let mut item = item_at(self.reader, &place);
        let is_gzip = resource
            .get("compression")
            .is_some_and(|kind| *kind == "gzip");
        let bytes = (url.decode_to_vec().map(|(bytes, _)| Zeroizing::new(bytes)))
            .map_err(|_| "its data: URL is not base64");
        let found = match bytes.and_then(|bytes| {
            if is_gzip {
                self.unpack(&bytes)
            } else {
                Ok(bytes)
            }
        }) {
            Ok(bytes) => Found::read(item, &bytes, self.reader.known),
            Err(why) => {
                item.content = Content::Unread;
                Found::skipped(item, why.into())
            }
        };
        self.reader.found.extend(found);
        Some(())
    }

    fn unpack(&mut self, packed: &[u8]) -> Result<Zeroizing<Vec<u8>>, &'static str> {
        let (most, mut bytes) = (self.room.min(MAX_FILE_BYTES), Zeroizing::new(Vec::new()));
        let outcome = MultiGzDecoder::new(packed)
            .take(most + 1)
            .read_to_end(&mut bytes);
        self.room = self.room.saturating_sub(bytes.len() as u64);
        match outcome {
            Ok(length) if length as u64 <= most => Ok(bytes),
            Ok(_) => Err(
                "unpacked, it is past the limit of 16 MiB, or of what its document may unpack to",
            ),
            Err(_) => Err("it is said to be gzip, and is not"),
        }
    }
}

fn item_at(reader: &Reader, place: &[String]) -> Item {
    let place = Vec::from_iter(place.iter().map(String::as_str));
    Item::at(super::dump::below(&reader.file.path, &place), None)
}

/// `-----BEGIN` in base64.
const ENCODED_PEM: &str = "LS0tLS1CRUdJT";
