//! Depth-first path search with Go's order and budget. What may join a path is up to the caller.

use crate::base::groups::distinct;
use crate::x509::Certificate;

pub(super) struct Pools<'a> {
    pub(super) roots: &'a [Certificate],
    pub(super) intermediates: &'a [Certificate],
}

pub(super) struct Path<'a> {
    /// Leaf first; never empty.
    pub(super) certificates: Vec<&'a Certificate>,
    /// Whether it ends at a root, and not at a dead end.
    pub(super) is_anchored: bool,
}

#[derive(Default)]
pub(super) struct Found<'a> {
    pub(super) paths: Vec<Path<'a>>,
    pub(super) is_spent: bool,
    attempts: usize,
}

impl<'a> Pools<'a> {
    /// `admits` fills the pools. `may_extend` gets the path so far, an issuer, and whether that is a root.
    pub(super) fn search(
        &self,
        leaf: &'a Certificate,
        admits: impl Fn(&Certificate) -> bool,
        may_extend: impl Fn(&[&Certificate], &Certificate, bool) -> bool,
    ) -> Found<'a> {
        let mut found = Found::default();
        self.climb(&mut vec![leaf], &mut found, &admits, &may_extend);
        // Go looks no further for a leaf that is itself trusted, but other verifiers need the rest.
        if self.roots.contains(leaf) {
            found.is_spent = false;
            found.record(&[leaf], true);
        }
        found
    }

    fn climb(
        &self,
        path: &mut Vec<&'a Certificate>,
        found: &mut Found<'a>,
        admits: &impl Fn(&Certificate) -> bool,
        may_extend: &impl Fn(&[&Certificate], &Certificate, bool) -> bool,
    ) {
        let (child, known) = (path[path.len() - 1], found.paths.len());
        for (pool, is_root) in [(self.roots, true), (self.intermediates, false)] {
            for issuer in candidates(child, pool, admits) {
                found.attempts += 1;
                found.is_spent = found.attempts > BUDGET;
                if found.is_spent {
                    break;
                }
                if repeats(issuer, path) || !may_extend(path, issuer, is_root) {
                    continue;
                }
                path.push(issuer);
                match is_root {
                    true => found.record(path, true),
                    false => self.climb(path, found, admits, may_extend),
                }
                path.pop();
            }
        }
        if found.paths.len() == known {
            found.record(path, false);
        }
    }
}

impl<'a> Found<'a> {
    fn record(&mut self, certificates: &[&'a Certificate], is_anchored: bool) {
        self.paths.push(Path {
            certificates: certificates.to_vec(),
            is_anchored,
        });
    }
}

/// Those with the issuer's name. Key identifiers only put the likelier ones first.
pub(super) fn candidates<'a>(
    child: &Certificate,
    pool: &'a [Certificate],
    admits: impl Fn(&Certificate) -> bool,
) -> Vec<&'a Certificate> {
    let mut named: Vec<_> = (pool.iter())
        .filter(|issuer| issuer.subject() == child.issuer() && admits(issuer))
        .collect();
    if named.len() > 1 {
        named = distinct(named);
        let wanted = child.authority_key_id().unwrap_or_default();
        named.sort_by_key(|issuer| match issuer.subject_key_id().unwrap_or_default() {
            id if id == wanted => 0,
            id if id.is_empty() || wanted.is_empty() => 1,
            _ => 2,
        });
    }
    named
}

/// Go tells certificates apart by name, key and SANs, and stops at the first that it can.
fn repeats(issuer: &Certificate, path: &[&Certificate]) -> bool {
    let sans = issuer.extensions().san_digest;
    (path.iter())
        .filter(|held| {
            held.subject() == issuer.subject() && held.public_key() == issuer.public_key()
        })
        .map(|held| held.extensions().san_digest)
        .find(|held| *held == sans || held.is_some() != sans.is_some())
        .is_some_and(|held| held == sans)
}

const BUDGET: usize = 100;
