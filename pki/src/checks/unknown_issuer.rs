//! `intermediate-missing`, `wrong-ca` and `unknown-authority`: what the CAs at hand reveal about an
//! issuer that is not trusted.

use super::advice::{holders, names};
use super::{Explained, Judge, KnownCa, Refusal, ids, presenters, reissue_fix, verifiers};
use crate::groups::{Groups, distinct};
use crate::report::{Code, Finding};
use crate::text::list;
use crate::verify::{FaultKind, verify};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups: Groups<_, _> = (judge.refusals())
        .filter(|refusal| refusal.fault.kind == FaultKind::UnknownIssuer)
        .map(|refusal| {
            let (code, issuer) = diagnose(judge, &refusal);
            (
                (
                    code,
                    issuer.map(|ca| ca.origin.as_str()),
                    refusal.fault.certificate.issuer(),
                ),
                refusal,
            )
        })
        .collect();
    let explain = |((code, issuer, name), refusals): ((Code, Option<&str>, _), Vec<Refusal>)| {
        let (presenters, verifiers) = (presenters(&refusals), verifiers(&refusals));
        let (leaves, bundles) = (list(names(&presenters)), list(names(&verifiers)));
        let roots = refusals.iter().flat_map(|refusal| &refusal.trust.roots);
        let trusted = distinct(roots.map(|root| root.subject().to_string()));
        let issuer = issuer.unwrap_or_default();
        let (headline, otherwise) = match code {
            Code::IntermediateMissing => (
                format!(
                    "{} does not present its issuer, {name}",
                    holders(&presenters)
                ),
                format!("append {issuer} to {leaves}"),
            ),
            Code::WrongCa => (
                format!(
                    "{} uses another CA ({issuer}) than {} trusts",
                    holders(&presenters),
                    holders(&verifiers)
                ),
                format!(
                    "reissue {leaves} from the CA in {bundles}, or trust {issuer} there if that was meant"
                ),
            ),
            _ => (
                format!(
                    "{} does not trust the issuer of {}",
                    holders(&verifiers),
                    holders(&presenters)
                ),
                format!(
                    "reissue {leaves} from a trusted CA; or add {name} to {bundles}; or, if it is an intermediate, append it to the certificate"
                ),
            ),
        };
        // Where the leaf is as the store made it, the bundle is what strayed.
        let is_sound = |r: &Refusal| r.identity.ca.as_deref().is_some_and(|ca| ca == issuer);
        // So it is where one node's bundle refuses that node's own leaf along with the others'.
        let judges = distinct(verifiers.iter().map(|origin| origin.holder.as_ref()));
        let judged = distinct(presenters.iter().map(|origin| origin.holder.as_ref()));
        let stands_alone =
            matches!(judges[..], [own @ Some(_)] if judged.len() > 1 && judged.contains(&own));
        let strayed = if (code == Code::WrongCa && refusals.iter().all(is_sound))
            || (code != Code::IntermediateMissing && stands_alone)
        {
            &verifiers
        } else {
            &presenters
        };
        let mut fix = reissue_fix(strayed, &otherwise);
        // Our dials ignore proxy settings, but a firewall can divert them all the same.
        if code == Code::UnknownAuthority && refusals.iter().any(|r| r.identity.is_only_served) {
            fix = format!(
                "if {name} did not sign the server's own file, an intercepting proxy answers in \
                 its place: exempt this traffic from it. Otherwise {fix}"
            );
        }
        let finding = Finding::error(code, headline)
            .detail(format!("{leaves}: signed by {name}"))
            .detail(match trusted.is_empty() {
                true => format!("{bundles}: no usable CA"),
                false => format!("{bundles}: trusts {}", list(&trusted)),
            })
            .about(names(strayed))
            .logged_as(&refusals[0].fault.logged_as)
            .evidence("issuer", format!("{name}"))
            .evidence("trusted", &trusted)
            .fix(fix);
        (finding, ids(&refusals))
    };
    groups.into_iter().map(explain).collect()
}

fn diagnose<'j>(judge: &'j Judge, refusal: &Refusal) -> (Code, Option<&'j KnownCa>) {
    let top = &refusal.fault.certificate;
    let mut at_hand = judge
        .known
        .iter()
        .filter(|ca| ca.origin != refusal.identity.origin.name);
    let Some(issuer) = at_hand.find(|ca| top.is_signed_by(&ca.certificate)) else {
        return (Code::UnknownAuthority, None);
    };
    let others = judge.known.iter().map(|ca| &ca.certificate);
    let chain: Vec<_> = [&issuer.certificate]
        .into_iter()
        .chain(others)
        .cloned()
        .collect();
    let faults = verify(&chain, &refusal.trust.roots, None, judge.at).faults;
    match faults.iter().any(|fault| fault.kind.is_untrusted()) {
        true => (Code::WrongCa, Some(issuer)),
        false => (Code::IntermediateMissing, Some(issuer)),
    }
}
