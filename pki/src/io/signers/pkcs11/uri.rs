//! RFC 7512. An attribute that we would not honour is refused, since it might have picked another
//! key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::base::text::suggest;
use crate::x509::crypto::KeyUriError;

#[derive(Clone, Debug)]
pub(crate) struct Uri {
    pub(crate) text: String,
    pub(super) module: PathBuf,
    pub(super) pin_file: Option<PathBuf>,
    attributes: BTreeMap<&'static str, Vec<u8>>,
}

impl Uri {
    /// `rest` follows `pkcs11:`.
    pub(crate) fn parse(rest: &str) -> Result<Self, KeyUriError> {
        if rest.to_ascii_lowercase().contains("pin-value") {
            return Err(KeyUriError::new(
                "the URI has a `pin-value`, which the store would keep",
                "give the PIN in a file with pin-source=file:PATH, or in CERTSPAN_PIN",
            ));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut attributes = BTreeMap::new();
        for (part, separator, known) in [(path, ';', &PATH[..]), (query, '&', &QUERY[..])] {
            for attribute in part.split(separator).filter(|text| !text.is_empty()) {
                let (name, value) = (attribute.split_once('=')).ok_or_else(|| {
                    KeyUriError::new("an attribute of the URI has no value", FORM)
                })?;
                let name = known
                    .iter()
                    .find(|known| **known == name)
                    .ok_or_else(|| unknown(name, known))?;
                if attributes
                    .insert(*name, percent_decode_str(value).collect::<Vec<u8>>())
                    .is_some()
                {
                    return Err(KeyUriError::new(
                        format!("the URI has `{name}` twice"),
                        FORM,
                    ));
                }
            }
        }
        let text = |name| Some(String::from_utf8_lossy(attributes.get(name)?).into_owned());
        if text("type").is_some_and(|kind| kind != "private") {
            return Err(KeyUriError::new(
                "the URI's `type` is not `private`",
                "leave it out",
            ));
        }
        let module = (text("module-path")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute()))
        .ok_or_else(|| KeyUriError::new("the URI has no absolute `module-path`", FORM))?;
        let pin_file = text("pin-source").map(|source| {
            let path = ["file://", "file:"]
                .iter()
                .find_map(|scheme| source.strip_prefix(scheme));
            let help = "write pin-source=file:/ABSOLUTE/PATH";
            (Some(PathBuf::from(path.unwrap_or(&source))).filter(|path| path.is_absolute()))
                .ok_or_else(|| KeyUriError::new("the URI's `pin-source` is no absolute path", help))
        });
        Ok(Self {
            text: format!("pkcs11:{rest}"),
            pin_file: pin_file.transpose()?,
            module,
            attributes,
        })
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.attributes.get(name).map(Vec::as_slice)
    }

    /// Whether each of these attributes is either not in the URI, or has this value there.
    pub(super) fn admits(&self, values: &[(&str, &str)]) -> bool {
        (values.iter())
            .all(|(name, value)| self.get(name).is_none_or(|own| own == value.as_bytes()))
    }
}

fn unknown(name: &str, known: &[&str]) -> KeyUriError {
    let help = match name {
        "module-name" => "name the module's file with module-path".to_owned(),
        _ if PATH.contains(&name) || QUERY.contains(&name) => FORM.to_owned(),
        _ => suggest(name, known.iter().copied()),
    };
    KeyUriError::new(format!("the URI cannot have {name:?} there"), help)
}

const PATH: [&str; 13] = [
    "token",
    "manufacturer",
    "serial",
    "model",
    "library-manufacturer",
    "library-description",
    "library-version",
    "slot-description",
    "slot-manufacturer",
    "slot-id",
    "object",
    "id",
    "type",
];
const QUERY: [&str; 2] = ["module-path", "pin-source"];

const FORM: &str =
    "write 'pkcs11:token=TOKEN;object=KEY?module-path=/PATH/TO/MODULE.so', in quotes";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_percent_decoded() {
        let rest =
            "token=My%20CA%3B1;id=%00%ff;type=private?pin-source=file:///run/pin&module-path=/m.so";
        let uri = Uri::parse(rest).unwrap();
        assert!(uri.admits(&[("token", "My CA;1"), ("serial", "any")]));
        assert!(!uri.admits(&[("token", "My CA")]));
        assert_eq!(uri.get("id"), Some(&[0, 255][..]));
        assert_eq!(
            (uri.module, uri.pin_file),
            ("/m.so".into(), Some("/run/pin".into()))
        );
    }

    #[test]
    fn each_mistake_is_named_and_no_value_is_quoted() {
        for (rest, cause) in [
            ("object=a?module-path=/m&pin-value=s3cret", "`pin-value`"),
            ("pin-value=s3cret?module-path=/m", "`pin-value`"),
            ("object=a?module-path=/m&pin=s3cret", "\"pin\" there"),
            (
                "object=a?module-path=/m&pin-source=s3cret",
                "no absolute path",
            ),
            ("object=a;s3cret?module-path=/m", "has no value"),
            ("object=a;object=b?module-path=/m", "twice"),
            ("object=a;module-path=/m", "\"module-path\" there"),
            ("object=a?module-path=m.so", "no absolute `module-path`"),
            ("type=cert?module-path=/m", "not `private`"),
        ] {
            let error = Uri::parse(rest).unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("s3cret"),
                "{rest}: {error}"
            );
        }
    }
}
