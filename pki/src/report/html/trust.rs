//! The drawing of who trusts each CA, and what each CA signed.

use std::collections::HashMap;

use minijinja::{Value, context};

use super::{labels, shorten};
use crate::base::groups::Groups;
use crate::report::{CertificateSummary, Report};

const MOST_CAS: usize = 20;
const MOST_BOXES: usize = 8;
/// In the drawing's units.
const ROW: usize = 32;
const WIDEST_LABEL: usize = 38;

/// One band for each signer. Two CAs of one name get two bands, which is the point.
pub(super) fn drawing(report: &Report) -> Value {
    let mut signed: HashMap<_, Vec<_>> = HashMap::new();
    let (mut cas, mut orphans) = (Groups::default(), Groups::default());
    for certificate in report.certificates.iter().filter(|c| c.ca) {
        cas.add(certificate.sha256.as_str(), certificate);
    }
    for certificate in &report.certificates {
        match certificate.issuer_sha256.as_deref() {
            Some(issuer) if issuer == certificate.sha256 && certificate.ca => {}
            Some(issuer) if cas.contains(&issuer) => {
                signed.entry(issuer).or_default().push(certificate);
            }
            _ => orphans.add(certificate.issuer.as_str(), certificate),
        }
    }
    let unknown = orphans.into_iter().map(|(issuer, leaves)| Band {
        name: issuer,
        digest: None,
        trusting: Vec::new(),
        leaves,
    });
    let known = cas.into_iter().map(|(digest, copies)| {
        let trusting = copies.iter().flat_map(|ca| &ca.trusted_by);
        Band {
            name: &copies[0].subject,
            digest: Some(digest),
            trusting: labels(trusting.map(String::as_str)),
            leaves: signed.remove(digest).unwrap_or_default(),
        }
    });
    let mut bands = Vec::from_iter(unknown.chain(known));
    // A system bundle holds a hundred CAs that have nothing to do with the cluster.
    bands.sort_by_key(|band| band.leaves.is_empty());
    let mut top = ROW;
    let drawn = Value::from_iter(bands.iter().take(MOST_CAS).map(|band| band.draw(&mut top)));
    context! { bands => drawn, height => top, more => bands.len().saturating_sub(MOST_CAS) }
}

struct Band<'a> {
    name: &'a str,
    /// None for an issuer that is only known by name.
    digest: Option<&'a str>,
    trusting: Vec<String>,
    leaves: Vec<&'a CertificateSummary>,
}

impl Band<'_> {
    /// Lays it out below `top`, and moves that down.
    fn draw(&self, top: &mut usize) -> Value {
        let signs = labels(self.leaves.iter().map(|leaf| leaf.origin.as_str()));
        let rows = (signs.len().max(self.trusting.len())).clamp(2, MOST_BOXES);
        let middle = *top + rows * ROW / 2;
        *top += rows * ROW + ROW / 2;
        context! {
            name => self.name,
            label => shorten(self.name, WIDEST_LABEL - 6),
            digest => self.digest.map(|digest| String::from_iter(digest.chars().take(12))),
            y => middle,
            trusting => boxes(self.trusting.clone(), middle),
            signs => boxes(signs, middle),
        }
    }
}

fn boxes(mut labels: Vec<String>, middle: usize) -> Value {
    if labels.len() > MOST_BOXES {
        let rest = labels.split_off(MOST_BOXES - 1);
        labels.push(format!("{} more kinds", rest.len()));
    }
    let first = middle + ROW / 2 - labels.len() * ROW / 2;
    Value::from_iter(labels.iter().enumerate().map(|(index, name)| {
        context! { name, label => shorten(name, WIDEST_LABEL), y => first + index * ROW }
    }))
}
