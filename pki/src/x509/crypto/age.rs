//! Encryption with age, in its ASCII armour.

use std::io::{self, Read, Write};

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::{DecryptError, Decryptor, Encryptor, pq, x25519};
use zeroize::Zeroizing;

/// Those who can read what is encrypted.
pub(crate) struct Recipients(Vec<Box<dyn age::Recipient + Send + Sync>>);

impl Recipients {
    /// None if one of them is no X25519 or post-quantum recipient.
    #[allow(deprecated, reason = "X25519 is what age-keygen makes")]
    pub(crate) fn parse(texts: &[impl AsRef<str>]) -> Option<Self> {
        let parse = |text: &str| -> Option<Box<dyn age::Recipient + Send + Sync>> {
            match text.parse::<x25519::Recipient>() {
                Ok(classic) => Some(Box::new(classic)),
                Err(_) => Some(Box::new(text.parse::<pq::Recipient>().ok()?)),
            }
        };
        let all = texts.iter().map(|text| parse(text.as_ref()));
        all.collect::<Option<_>>().map(Self)
    }

    pub(crate) fn encrypt(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let recipients = self.0.iter().map(|one| &**one as &dyn age::Recipient);
        let encryptor = Encryptor::with_recipients(recipients).map_err(io::Error::other)?;
        let armour = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
        let mut writer = encryptor.wrap_output(armour)?;
        writer.write_all(plain)?;
        writer.finish()?.finish()
    }
}

/// The secret keys of an identity file.
pub(crate) struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undecrypted {
    NotARecipient,
    Damaged,
}

impl Identities {
    /// None if it has none. Other lines are passed over, since sops's file may name plugins too.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let parse = |line: &str| -> Option<Box<dyn age::Identity + Send + Sync>> {
            match line.parse::<x25519::Identity>() {
                Ok(classic) => Some(Box::new(classic)),
                Err(_) => Some(Box::new(line.parse::<pq::Identity>().ok()?)),
            }
        };
        let all = Vec::from_iter(text.lines().map(str::trim).filter_map(parse));
        (!all.is_empty()).then_some(Self(all))
    }

    pub(crate) fn decrypt(&self, armoured: &[u8]) -> Result<Zeroizing<Vec<u8>>, Undecrypted> {
        let identities = self.0.iter().map(|one| &**one as &dyn age::Identity);
        let reader = Decryptor::new_buffered(ArmoredReader::new(armoured))
            .and_then(|decryptor| decryptor.decrypt(identities));
        let mut reader = reader.map_err(|error| match error {
            DecryptError::NoMatchingKeys => Undecrypted::NotARecipient,
            _ => Undecrypted::Damaged,
        })?;
        // Sized up front, since growing would leave a copy of a key behind.
        let mut plain = Zeroizing::new(Vec::with_capacity(armoured.len()));
        (reader.read_to_end(&mut plain)).map_err(|_| Undecrypted::Damaged)?;
        Ok(plain)
    }
}
