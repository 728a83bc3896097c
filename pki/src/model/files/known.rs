//! What need not be parsed again.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use super::item::Item;
use crate::model::topology::is_authority;
use crate::x509::Certificate;
use crate::x509::crypto::{PrivateKey, sha256};

#[derive(Clone, Copy, Default)]
pub(crate) struct Known<'a> {
    pub(crate) bundles: Option<&'a Bundles>,
    pub(crate) expected: Option<&'a Expected>,
}

/// The bundles and CRLs that were read so far, by digest. Every node and every namespace has the
/// same few, and copies that share their certificates share each signature's check too.
#[derive(Default)]
pub(crate) struct Bundles(RwLock<HashMap<[u8; 32], Item>>);

/// What a leaf's files should hold. Where they are exactly its PEM, it stands in for them, and the
/// signature and the key that were checked once are not checked again.
pub(crate) struct Expected {
    pub(crate) chain: Vec<Certificate>,
    pub(crate) key: Option<PrivateKey>,
}

impl Bundles {
    pub(crate) fn known(&self) -> Known<'_> {
        Known {
            bundles: Some(self),
            expected: None,
        }
    }
}

impl Known<'_> {
    pub(super) fn fill(self, item: &mut Item, bytes: &[u8]) -> Option<()> {
        (self.fill_as_expected(item, bytes)).or_else(|| self.fill_as_bundle(item, bytes))
    }

    /// Only a file with no flaw means the same under any name.
    pub(super) fn remember(self, item: &Item, bytes: &[u8]) {
        let is_bundle = may_be_bundle(item, bytes)
            && !item.holds_nothing()
            && !item.has_key()
            && item.certificates().iter().all(is_authority)
            && item.file.damage.is_empty()
            && item.file.unparsable.is_empty();
        if let Some(Bundles(all)) = self.bundles.filter(|_| is_bundle) {
            let mut all = all.write().unwrap_or_else(PoisonError::into_inner);
            all.entry(sha256(bytes)).or_insert_with(|| item.clone());
        }
    }

    fn fill_as_expected(self, item: &mut Item, bytes: &[u8]) -> Option<()> {
        let Expected { chain, key } = self.expected.filter(|_| bytes.starts_with(b"-----"))?;
        if bytes.starts_with(b"-----BEGIN PRIVATE") {
            let key = key.as_ref().filter(|key| *key.to_pem() == bytes)?;
            item.key = Ok(key.public_key().clone());
            return Some(());
        }
        let pem: String = chain.iter().map(Certificate::to_pem).collect();
        (pem.as_bytes() == bytes).then(|| item.file.certificates.clone_from(chain))
    }

    fn fill_as_bundle(self, item: &mut Item, bytes: &[u8]) -> Option<()> {
        let Bundles(all) = self.bundles.filter(|_| may_be_bundle(item, bytes))?;
        let digest = sha256(bytes);
        let all = all.read().unwrap_or_else(PoisonError::into_inner);
        let known = all.get(&digest)?.clone();
        *item = Item {
            path: std::mem::take(&mut item.path),
            is_named: item.is_named,
            exposure: item.exposure,
            ..known
        };
        Some(())
    }
}

/// Red Hat's bundles name each CA in a comment. A file that the user named may be YAML instead.
fn may_be_bundle(item: &Item, bytes: &[u8]) -> bool {
    bytes.starts_with(b"-----") || (bytes.starts_with(b"#") && !item.is_named)
}
