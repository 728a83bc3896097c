//! An issuer that reads like a CA's subject, or has its key, but is not the same bytes.

use super::advice::names;
use super::{Judge, Refusal, presenters, reissue_fix};
use crate::base::text::{hex, list};
use crate::report::{Code, Finding};
use crate::x509::Certificate;

/// The finding, if a CA that the verifier has did sign, and Go never tries it for its name.
pub(super) fn finding(judge: &Judge, refusals: &[Refusal]) -> Option<Finding> {
    let first = refusals.first()?;
    let ca = signer(first).filter(|_| refusals.iter().all(|one| signer(one).is_some()))?;
    let (issuer, subject) = (first.fault.certificate.issuer(), ca.subject());
    let (presenters, origin) = (presenters(refusals), judge.origin_of(ca, first));
    let leaves = list(names(&presenters));
    let (headline, effect) = match issuer.to_string() == subject.to_string() {
        true => (
            format!("the issuer of {leaves} equals its CA's subject as text, but not as bytes"),
            "so it never tries that CA, though OpenSSL may accept the chain",
        ),
        false => (
            format!(
                "the issuer of {leaves} is not its CA's subject, though that CA's key signed it"
            ),
            "so it never tries that CA",
        ),
    };
    let what = match first.fault.certificate == *first.identity.leaf() {
        true => leaves,
        false => format!("the intermediate {}", first.fault.certificate.subject()),
    };
    let fix = format!(
        "keep the CA, and have it sign {what} again with a tool that copies its subject byte for \
         byte, as `openssl x509 -req -CA` does"
    );
    let finding = Finding::error(Code::UnknownAuthority, headline)
        .detail(format!("the issuer is {}", issuer.with_encoding()))
        .detail(format!("the CA in {origin} is {}", subject.with_encoding()))
        .detail(format!("Go compares names byte for byte, {effect}"))
        .about(names(&presenters))
        .logged_as(&first.fault.logged_as)
        .evidence("issuer", issuer.to_string())
        .evidence("issuer_der", hex(issuer.der()))
        .evidence("subject_der", hex(subject.der()))
        .fix(reissue_fix(&presenters, &fix));
    Some(finding)
}

/// For a CA that only looks like the issuer, so that "signed by X, trusts X" does not stand alone.
pub(super) fn lookalike(refusal: &Refusal) -> Option<String> {
    let issuer = refusal.fault.certificate.issuer();
    let text = issuer.to_string();
    let mut subjects = refusal.trust.roots.iter().map(Certificate::subject);
    let subject = subjects.find(|one| *one != issuer && one.to_string() == text)?;
    Some(format!(
        "those are two CAs, whose names are equal as text but not as bytes: {} and {}",
        issuer.with_encoding(),
        subject.with_encoding()
    ))
}

fn signer<'j>(refusal: &Refusal<'j>) -> Option<&'j Certificate> {
    let top = &refusal.fault.certificate;
    let words = top.issuer().words();
    // A bundle may hold hundreds of CAs, so only the likely ones cost a signature check.
    let is_likely = |ca: &Certificate| {
        (ca.subject_key_id()).is_some_and(|id| top.authority_key_id() == Some(id))
            || ca.subject().words() == words
    };
    let intermediates = refusal.identity.chain().iter().skip(1);
    (refusal.trust.roots.iter().chain(intermediates))
        .filter(|ca| *ca != top && ca.subject() != top.issuer() && is_likely(ca))
        .take(100)
        .find(|ca| top.check_signature(ca.public_key()).is_ok())
}
