//! Files that are missing, or that Go would not read as they are saved.

use std::collections::HashSet;

use super::findings::{self, blank, damaged, unusable};
use super::{Findings, Review, sign_ca_again};
use crate::judge::reissue_fix;
use crate::model::files::{Content, Item, NESTED, paths};
use crate::model::topology::{FileKind, FileRef, NamedBy};
use crate::report::{Code, Finding, Severity};
use crate::x509::crypto::KeyError;
use crate::x509::{Certificate, DamageKind};

pub(super) fn check(review: &Review, findings: &mut Findings) {
    let needed: HashSet<_> = review.leaves.iter().flat_map(|one| &one.verified).collect();
    let leaves = (review.leaves.iter()).map(|one| (&one.pair.certificate, one.kind(), false));
    let bundles = (review.topology.bundles.iter()).map(|b| (&b.file, FileKind::Bundle, true));
    for (file, kind, is_bundle) in leaves.chain(bundles) {
        if let Some(item) = readable(review, file, kind, findings) {
            let file = CertificateFile {
                file,
                item,
                is_bundle,
            };
            file.check(review, kind, &needed, findings);
        }
    }
    for file in &review.topology.kubeconfigs {
        match readable(review, file, FileKind::Leaf, findings) {
            Some(item) if item.content.is_bare() => {
                findings.add(blank(file, Some(item), FileKind::Leaf, "kubeconfig"));
            }
            _ => {}
        }
    }
    for bundle in review
        .topology
        .bundles
        .iter()
        .filter(|bundle| bundle.is_etcds)
    {
        let item = review
            .item(&bundle.file)
            .filter(|item| !item.certificates().is_empty());
        if let Some((line, label)) = item.and_then(|item| item.file.other_blocks.first()) {
            findings.add(findings::stray_block(&bundle.file.origin, *line, label));
        }
    }
    // etcd refuses every client while its list is missing or damaged.
    for file in review
        .topology
        .bundles
        .iter()
        .filter_map(|b| b.crl.as_ref())
    {
        let item = readable(review, file, FileKind::Bundle, findings);
        if item.is_some_and(|item| item.revocations.is_none()) {
            findings.add(unusable(&file.origin, "x509: malformed crl"));
        }
    }
}

/// Its item, unless that is missing, unread or undecodable, which is reported.
fn readable<'a>(
    review: &Review<'a>,
    file: &FileRef,
    kind: FileKind,
    findings: &mut Findings,
) -> Option<&'a Item> {
    let Some(item) = review.item(file) else {
        missing(review, file, kind, findings).map(|finding| findings.add(finding));
        return None;
    };
    match (&item.content, &item.why_unread) {
        (Content::Broken(damage), _) => {
            findings.add(damaged(&file.origin, item, Severity::Error, damage))
        }
        // Without it, the links that the profile promises would go unjudged.
        (Content::Unread, why) if matches!(file.named_by, NamedBy::Rule(_)) => {
            findings.add(match why {
                Some(why) => unusable(&file.origin, why).fix("run this as a user who may read it"),
                None => blank(file, None, kind, "certificate"),
            })
        }
        (Content::Unread, _) => {}
        // An adopted file with a key beside its certificate is encrypted whole.
        _ if item.key == Err(KeyError::Sealed) && item.certificates().is_empty() => {
            match super::keys::is_in_store(file) {
                true => findings.sealed.push(file.origin.name.clone()),
                false => findings.add(findings::sealed(&file.origin)),
            }
        }
        _ => return Some(item),
    }
    None
}

/// The finding for a file that is known not to be there.
pub(super) fn missing(
    review: &Review,
    file: &FileRef,
    kind: FileKind,
    findings: &mut Findings,
) -> Option<Finding> {
    let (files, path) = (review.files, &file.path);
    if files.items.contains_key(path) {
        return None;
    }
    let why = match file.named_by {
        // A kubeconfig that is missing or is none has its own finding.
        NamedBy::Rule(_) if path.contains(NESTED) => {
            let whole = files.items.get(paths::file_of(path))?;
            let wanted = match paths::file_name(path) {
                "client.key" => "key",
                "ca.crt" => "CA",
                _ => "certificate",
            };
            let has_user = files
                .kubeconfigs
                .get(&whole.path)
                .is_some_and(|c| !c.users.is_empty());
            let is_cause =
                whole.content == Content::Document && (has_user || wanted == "certificate");
            return is_cause.then(|| blank(file, None, FileKind::Leaf, wanted));
        }
        NamedBy::Rule(rule) => format!("the profile's rule {rule:?} puts it there"),
        NamedBy::Omission(config) => format!("{config} gives that user none"),
        NamedBy::Setting { file, name } if files.lacks(path) || !path.starts_with('/') => {
            format!("{file} points to it, with {name}")
        }
        NamedBy::Setting { file, .. } => {
            findings.skip(
                path,
                format!("{file} points to it, but its folder is not on this host"),
            );
            return None;
        }
        NamedBy::Layout(layout) if files.lacks(path) => format!("the {layout} layout needs it"),
        NamedBy::Certificate(certificate) if files.lacks(path) => {
            format!("{certificate} is of no use without its key")
        }
        _ => return None,
    };
    Some(findings::missing(&file.origin, kind).detail(why))
}

struct CertificateFile<'a> {
    file: &'a FileRef<'a>,
    item: &'a Item,
    is_bundle: bool,
}

impl CertificateFile<'_> {
    fn check(
        &self,
        review: &Review,
        kind: FileKind,
        needed: &HashSet<&Certificate>,
        findings: &mut Findings,
    ) {
        let (item, file, origin) = (self.item, &self.item.file, &self.file.origin);
        if file.certificates.is_empty() && file.unparsable.is_empty() {
            findings.add(blank(self.file, Some(item), kind, "certificate"));
        }
        if self.is_bundle {
            self.unused_malformed(needed, findings);
        }
        if file.damage.is_empty() && file.unparsable.is_empty() {
            return;
        }

        // Go passes over what it cannot see, so that matters only if something was needed.
        let is_leaf_unseen = !self.is_bundle
            && file
                .certificates
                .first()
                .is_some_and(|leaf| file.unseen.contains(leaf));
        let matters = is_leaf_unseen
            || file
                .certificates
                .iter()
                .all(|certificate| file.unseen.contains(certificate))
            || (self.file.is_loaded && !review.is_strict)
            || file
                .unseen
                .iter()
                .any(|certificate| needed.contains(certificate));
        for damage in &file.damage {
            let severity = match damage.kind {
                DamageKind::Der if !self.file.is_loaded && !item.path.contains(NESTED) => {
                    Severity::Note
                }
                _ => error_if(matters),
            };
            findings.add(damaged(origin, item, severity, damage));
        }
        for damage in &file.unparsable {
            let is_fatal = file.certificates.is_empty() || self.file.is_loaded;
            let finding = match damage.kind {
                DamageKind::Content => {
                    self.malformed(is_fatal, &format!("line {}", damage.line), &damage.cause)
                }
                _ => damaged(
                    origin,
                    item,
                    error_if(is_fatal || !(self.is_bundle || review.is_strict)),
                    damage,
                ),
            };
            findings.add(finding);
        }
    }

    /// Those that some chain needs are reported with that chain.
    fn unused_malformed(&self, needed: &HashSet<&Certificate>, findings: &mut Findings) {
        let certificates = self.item.certificates();
        let is_fatal = self.file.is_loaded
            || certificates
                .iter()
                .all(|one| one.go_parse_error().is_some());
        for certificate in certificates
            .iter()
            .filter(|certificate| !needed.contains(certificate))
        {
            if let Some(error) = certificate.go_parse_error() {
                findings.add(self.malformed(is_fatal, &certificate.subject().to_string(), error));
            }
        }
    }

    fn malformed(&self, is_fatal: bool, place: &str, error: &str) -> Finding {
        let path = &self.file.origin.name;
        let effect = match self.is_bundle {
            true if self.file.is_loaded => {
                "etcd and kube-apiserver do not start with such a bundle"
            }
            true => "a client drops it silently, but etcd and kube-apiserver do not start",
            false => "no handshake with this file can succeed",
        };
        // A file of which nothing parses may be a CA's, whatever it was taken for.
        let fix = match self.is_bundle || self.item.certificates().is_empty() {
            true if self.item.certificates().len() + self.item.file.unparsable.len() > 1 => {
                format!(
                    "remove it from the bundle, if no node or client has a certificate from it; \
                 otherwise restore it from a sound copy, or {}",
                    sign_ca_again("without the flaw", false)
                )
            }
            true => format!(
                "restore the file from a sound copy. If there is none, reissue a leaf from the same \
                 CA; for a CA, {}",
                sign_ca_again("without the flaw", false)
            ),
            false => "restore the file, or issue the certificate again from the same CA".into(),
        };
        let headline = format!("Go cannot parse a certificate in {path}");
        Finding::new(
            Code::CertMalformed,
            error_if(is_fatal || !self.is_bundle),
            headline,
        )
        .detail(format!("{place}: {error}"))
        .detail(effect)
        .about([path])
        .logged_as(error)
        .fix(reissue_fix(&[&self.file.origin], &fix))
    }
}

fn error_if(fails_now: bool) -> Severity {
    if fails_now {
        Severity::Error
    } else {
        Severity::Warning
    }
}
