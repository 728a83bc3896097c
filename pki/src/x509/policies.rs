//! The extensions on certificate policies.

use std::collections::HashSet;

use crate::x509::crypto::der::{self, OID, Reader};

/// Policies are OIDs, kept as DER contents. A negative count is none.
#[derive(Default)]
pub(crate) struct Policies {
    pub(crate) asserted: Vec<Vec<u8>>,
    pub(crate) mappings: Vec<(Vec<u8>, Vec<u8>)>,
    pub(crate) require_explicit: Option<usize>,
    pub(crate) inhibit_mapping: Option<usize>,
    pub(crate) inhibit_any: Option<usize>,
}

impl Policies {
    pub(super) fn take_asserted(&mut self, mut value: Reader<'_>) -> Option<()> {
        let mut seen = HashSet::new();
        self.asserted = value.sequence()?.all(|policies| {
            let oid = policies.sequence()?.read(OID)?;
            (der::is_oid(oid) && seen.insert(oid)).then(|| oid.to_vec())
        })?;
        Some(())
    }

    pub(super) fn take_mappings(&mut self, mut value: Reader<'_>) -> Option<()> {
        self.mappings = value.sequence()?.all(|mappings| {
            let mut pair = mappings.sequence()?;
            Some((pair.read(OID)?.to_vec(), pair.read(OID)?.to_vec()))
        })?;
        Some(())
    }

    pub(super) fn take_limits(&mut self, mut value: Reader<'_>) -> Option<()> {
        let mut fields = value.sequence()?;
        for (tag, limit) in [
            (0x80, &mut self.require_explicit),
            (0x81, &mut self.inhibit_mapping),
        ] {
            if let Some(count) = fields.optional(tag)? {
                *limit = der::small_integer(count)?.try_into().ok();
            }
        }
        Some(())
    }
}
