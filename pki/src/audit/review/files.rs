//! Files that are missing, or that Go would not read as they are saved.

use std::collections::HashSet;

use super::{Findings, Review};
use crate::checks::files::sign_ca_again;
use crate::checks::{Origin, files};
use crate::report::{Code, Finding, Severity};
use crate::sources::{Content, Item, NESTED, paths};
use crate::x509::{Certificate, Damage, DamageKind};

pub(super) fn check(review: &Review<'_>, findings: &mut Findings) {
    missing(review, findings);
    let survey = review.survey;
    let needed: HashSet<_> = review
        .leaves
        .iter()
        .flat_map(|presented| &presented.verified)
        .collect();
    for presented in &review.leaves {
        let is_known = presented.leaf.rule.is_some() || presented.leaf.site.is_some();
        let file = File {
            item: presented.leaf.item,
            is_known,
            is_bundle: false,
        };
        file.check(review, &needed, findings);
    }
    for bundle in survey.bundles.values() {
        let file = File {
            item: bundle.item,
            is_known: bundle.role.is_some(),
            is_bundle: true,
        };
        file.check(review, &needed, findings);
        file.unused_malformed(&needed, findings);
    }

    let placed: HashSet<_> = (survey.leaves.iter().map(|leaf| &leaf.item.path))
        .chain(survey.bundles.values().map(|bundle| &bundle.item.path))
        .collect();
    let kubeconfigs: HashSet<_> = (survey.sites.iter())
        .flat_map(|site| {
            site.layout
                .kubeconfigs
                .iter()
                .flat_map(|rule| &rule.files)
                .map(|file| site.path(file))
        })
        .collect();
    for item in survey
        .sources
        .items
        .values()
        .filter(|item| !placed.contains(&item.path) && !survey.is_left_out(&item.path))
    {
        let is_expected = kubeconfigs.contains(&item.path);
        let is_meant = is_expected
            || item.is_named
            || paths::has_extension(&item.path, &["crt", "key", "pem"]);
        match &item.content {
            Content::Broken(damage) if is_meant => {
                findings.add(damaged(Severity::Error, item, damage))
            }
            Content::Broken(damage) => findings.skip(&item.path, &damage.cause),
            Content::Plain | Content::Empty if is_expected => {
                findings.add(blank(review, item, "kubeconfig"))
            }
            Content::Plain if item.settings.is_some() && review.audit.cluster.is_some() => {}
            Content::Plain if is_meant && item.holds_nothing() && item.settings.is_some() => {
                findings.skip(&item.path, "give -f to have its settings checked");
            }
            Content::Plain | Content::Empty if is_meant && item.holds_nothing() => {
                findings.skip(&item.path, "it holds no certificate or key");
            }
            _ => {}
        }
    }
}

fn missing(review: &Review<'_>, findings: &mut Findings) {
    let survey = review.survey;
    let mut report = |path: &str, who: String| {
        findings.add(files::missing(&Origin::foreign(path), review.kind_of(path)).detail(who));
    };
    for site in &survey.sites {
        for path in site.expected().filter(|path| survey.lacks(path)) {
            report(&path, format!("the {} layout needs it", site.layout.name));
        }
    }
    let mut elsewhere = Vec::new();
    for config in survey.kubeconfigs() {
        for path in config
            .paths()
            .filter(|path| !survey.sources.items.contains_key(*path))
        {
            match survey.lacks(path) || !path.starts_with('/') {
                true => report(path, format!("{} points to it", config.path)),
                false => elsewhere.push((
                    path,
                    format!(
                        "{} points to it, but its folder is not on this host",
                        config.path
                    ),
                )),
            }
        }
    }
    for config in survey.kubeconfigs() {
        let is_sound = |path| {
            survey
                .sources
                .items
                .get(path)
                .is_some_and(|item| !item.certificates().is_empty())
        };
        for (certificate, _) in config
            .users
            .iter()
            .filter(|(certificate, key)| key.is_none() && is_sound(certificate))
        {
            report(
                &format!("the key of {certificate}"),
                format!("{} gives that user none", config.path),
            );
        }
    }
    for leaf in &survey.leaves {
        if let Some(key) = leaf.key.as_ref().filter(|key| survey.lacks(key)) {
            report(
                key,
                format!("{} is of no use without its key", leaf.item.path),
            );
        }
    }
    elsewhere
        .into_iter()
        .for_each(|(path, why)| findings.skip(path, &why));
}

struct File<'a> {
    item: &'a Item,
    /// A layout says that a server loads it.
    is_known: bool,
    is_bundle: bool,
}

impl File<'_> {
    fn check(&self, review: &Review<'_>, needed: &HashSet<&Certificate>, findings: &mut Findings) {
        let (item, file) = (self.item, &self.item.file);
        match &item.content {
            Content::Broken(damage) => findings.add(damaged(Severity::Error, item, damage)),

            Content::Unread => {}
            _ if file.certificates.is_empty() && file.unparsable.is_empty() => {
                findings.add(blank(review, item, "certificate"));
            }
            _ => {}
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
            || (self.is_known && !review.is_strict())
            || file
                .unseen
                .iter()
                .any(|certificate| needed.contains(certificate));
        for damage in &file.damage {
            let severity = match damage.kind {
                DamageKind::Der if !self.is_known && !item.path.contains(NESTED) => Severity::Note,
                _ => error_if(matters),
            };
            findings.add(damaged(severity, item, damage));
        }
        for damage in &file.unparsable {
            let is_fatal = file.certificates.is_empty() || self.is_known;
            let finding = match damage.kind {
                DamageKind::Content => {
                    self.malformed(is_fatal, &format!("line {}", damage.line), &damage.cause)
                }
                _ => damaged(
                    error_if(is_fatal || !(self.is_bundle || review.is_strict())),
                    item,
                    damage,
                ),
            };
            findings.add(finding);
        }
    }

    /// Those that some chain needs are reported with that chain.
    fn unused_malformed(&self, needed: &HashSet<&Certificate>, findings: &mut Findings) {
        let certificates = self.item.certificates();
        let is_fatal = self.is_known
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
        let path = &self.item.path;
        let effect = match self.is_bundle {
            true if self.is_known => "etcd and kube-apiserver do not start with such a bundle",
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
        .fix(fix)
    }
}

pub(super) fn damaged(severity: Severity, item: &Item, damage: &Damage) -> Finding {
    let finding = files::damaged(&origin(item), severity, damage);
    match item.content {
        Content::Broken(_) => finding,
        _ if item.key_damage.contains(damage) => finding.logged_as(files::no_pem("key")),
        _ => finding.logged_as(files::no_pem("certificate")),
    }
}

pub(super) fn blank(review: &Review<'_>, item: &Item, wanted: &str) -> Finding {
    let kind = review.kind_of(&item.path);
    files::blank(&origin(item), kind, wanted, item.content == Content::Empty)
}

pub(super) fn origin(item: &Item) -> Origin {
    Origin::foreign(&item.path)
}

fn error_if(fails_now: bool) -> Severity {
    if fails_now {
        Severity::Error
    } else {
        Severity::Warning
    }
}
