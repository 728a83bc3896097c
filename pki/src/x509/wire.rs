//! Public values as JSON, for what another host reports. A private key has no such form.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::crypto::{KeyError, PublicKey};
use super::{Certificate, RevocationList};

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    (STANDARD.decode(String::deserialize(from)?)).map_err(Error::custom)
}

impl Serialize for Certificate {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        STANDARD.encode(self.der()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Certificate {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::from_der(bytes(from)?).map_err(Error::custom)
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        STANDARD.encode(self.spki_der()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self::from_spki(&bytes(from)?))
    }
}

impl Serialize for RevocationList {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (STANDARD.encode(&self.der), self.encoding).serialize(to)
    }
}

impl<'de> Deserialize<'de> for RevocationList {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (text, encoding): (String, _) = Deserialize::deserialize(from)?;
        let der = STANDARD.decode(text).map_err(Error::custom)?;
        let mut list = Self::parse(&der).map_err(Error::custom)?;
        list.encoding = encoding;
        Ok(list)
    }
}

impl Serialize for KeyError {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(match self {
            Self::Absent => "absent",
            Self::Encrypted => "encrypted",
            Self::Sealed => "sealed",
            Self::Unsupported(_) => "unsupported",
            _ => "damaged",
        })
    }
}

impl<'de> Deserialize<'de> for KeyError {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        const WHY: &str = "`certspan audit` on its host says how";
        Ok(match String::deserialize(from)?.as_str() {
            "absent" => Self::Absent,
            "encrypted" => Self::Encrypted,
            "sealed" => Self::Sealed,
            "unsupported" => Self::Unsupported(WHY),
            _ => Self::Damaged(WHY),
        })
    }
}
