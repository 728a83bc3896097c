//! `intermediate-missing`, `wrong-ca` and `unknown-authority`: what the CAs at hand reveal about an
//! issuer that is not trusted.

use super::advice::{IN_TURN, holders, names};
use super::sides::{FIND_THE_CA, StoreStatus, wrong_store};
use super::{
    Explained, Identity, Judge, KnownCa, Origin, Refusal, ids, name_encoding, presenters,
    reissue_fix, verifiers,
};
use crate::base::groups::{Groups, distinct};
use crate::base::text::list;
use crate::report::{Code, Finding, Fix};
use crate::x509::verify::{FaultKind, verify};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups: Groups<_, _> = (judge.refusals())
        .filter(|refusal| refusal.fault.kind == FaultKind::UnknownIssuer)
        .map(|refusal| {
            let (code, issuer) = diagnose(judge, &refusal);
            let origin = issuer.map(|ca| ca.origin.as_str());
            ((code, origin, refusal.fault.certificate.issuer()), refusal)
        })
        .collect();
    let explain = |((code, issuer, name), refusals): ((Code, Option<&str>, _), Vec<Refusal>)| {
        if let Some(finding) = name_encoding::finding(judge, &refusals) {
            return (finding, ids(&refusals));
        }
        let (presenters, verifiers) = (presenters(&refusals), verifiers(&refusals));
        let (leaves, bundles) = (list(names(&presenters)), list(names(&verifiers)));
        let roots = refusals.iter().flat_map(|refusal| &refusal.trust.roots);
        let trusted = distinct(roots.map(|root| root.subject().to_string()));
        let issuer = issuer.unwrap_or_default();
        let (presenting, verifying) = (holders(&presenters), holders(&verifiers));
        let headline = match code {
            Code::IntermediateMissing => {
                format!("{presenting} does not present its issuer, {name}")
            }
            Code::WrongCa => {
                format!("{presenting} uses another CA ({issuer}) than {verifying} trusts")
            }
            _ => format!("{verifying} does not trust the issuer of {presenting}"),
        };
        let Repair {
            odd,
            subjects,
            mut fix,
        } = match code {
            Code::IntermediateMissing => Repair {
                odd: None,
                subjects: names(&presenters),
                fix: reissue_fix(&presenters, &format!("append {issuer} to {leaves}")),
            },
            _ => repair(judge, &refusals, issuer),
        };
        // Our dials ignore proxy settings, but a firewall can divert them all the same.
        if code == Code::UnknownAuthority && refusals.iter().any(|r| r.identity.is_only_served) {
            fix = fix.after(format!(
                "if {name} did not sign the server's own file, an intercepting proxy answers in \
                 its place: exempt this traffic from it. Otherwise"
            ));
        }
        let finding = Finding::error(code, headline)
            .detail(format!("{leaves}: signed by {name}"))
            .detail(match trusted.is_empty() {
                true => format!("{bundles}: no usable CA"),
                false => format!("{bundles}: trusts {}", list(&trusted)),
            })
            .about(subjects)
            .logged_as(&refusals[0].fault.logged_as)
            .evidence("issuer", format!("{name}"))
            .evidence("trusted", &trusted)
            .fix(fix);
        let odd = odd.map(|odd| format!("the odd one out: {odd}"));
        let remarks = name_encoding::lookalike(&refusals[0])
            .into_iter()
            .chain(odd);
        (remarks.fold(finding, Finding::detail), ids(&refusals))
    };
    groups.into_iter().map(explain).collect()
}

struct Repair<'j> {
    /// Who differs from the majority, if there is one.
    odd: Option<String>,
    subjects: Vec<&'j str>,
    fix: Fix,
}

/// `issuer` is the origin of the CA that signed the leaves; empty if it is not at hand.
fn repair<'j>(judge: &'j Judge, refusals: &[Refusal<'j>], issuer: &str) -> Repair<'j> {
    let (presenters, verifiers) = (presenters(refusals), verifiers(refusals));
    let (leaves, bundles) = (list(names(&presenters)), list(names(&verifiers)));
    let name = refusals[0].fault.certificate.issuer();
    let ca = if issuer.is_empty() {
        name.to_string()
    } else {
        issuer.to_owned()
    };

    let (members_trusting, rivals) = sides(judge, refusals);
    let is_majority = |side: &[&str], other: &[&str]| {
        side.len() > other.len()
            && match judge.has_dialled() {
                true => judge.is_majority(side),
                false => side.len() > 1 && !other.is_empty(),
            }
    };
    let is_in_use = is_majority(&members_trusting, &rivals);
    let is_outvoted = is_majority(&rivals, &members_trusting);
    if let (true, StoreStatus::Foreign(members)) = (is_in_use, judge.store_status()) {
        let odd = Some(list(rivals.iter().chain(&["this store"])));
        let fix = wrong_store(&members).into();
        return Repair {
            odd,
            subjects: names(&verifiers),
            fix,
        };
    }
    // Where the leaf is as the store made it, the bundle is what strayed.
    let is_sound = |r: &Refusal| r.identity.ca.as_deref() == Some(issuer);
    // So it is where one node's bundle refuses that node's own leaf along with the others'.
    let judges = distinct(verifiers.iter().map(|origin| origin.holder.as_ref()));
    let judged = distinct(presenters.iter().map(|origin| origin.holder.as_ref()));
    let stands_alone =
        matches!(judges[..], [own @ Some(_)] if judged.len() > 1 && judged.contains(&own));
    if is_in_use || stands_alone || refusals.iter().all(is_sound) {
        let otherwise = format!(
            "leave {leaves} alone: put {ca} in {bundles}, and restart what reads it; {IN_TURN}"
        );
        return Repair {
            odd: is_in_use.then(|| holders(&verifiers)),
            subjects: names(&verifiers),
            fix: reissue_fix(&verifiers, &otherwise),
        };
    }

    let reissue = format!("reissue {leaves} from the CA in {bundles}");
    let mut otherwise = match is_outvoted {
        true => format!(
            "{reissue}; where their own bundle lacks that CA, put it there and restart; {IN_TURN}"
        ),
        false => format!("{FIND_THE_CA}. If it is {ca}, put that in {bundles}; if not, {reissue}"),
    };
    if issuer.is_empty() {
        otherwise += ". If the issuer is an intermediate, append it to the certificate instead";
    }
    // A member that does not trust our CA has loaded another bundle too.
    let as_run = |origin: &&Origin| match judge.has_dialled()
        && judge.is_member(origin.who())
        && !rivals.contains(&origin.who())
    {
        true => origin.restarted(),
        false => Origin::clone(origin),
    };
    let origins = Vec::from_iter(presenters.iter().map(as_run));
    let has_store = judge.known.iter().any(|known| known.is_current);
    let is_open = judge.has_dialled() && !members_trusting.is_empty() && !is_outvoted && !has_store;
    Repair {
        odd: is_outvoted.then(|| holders(&presenters)),
        subjects: names(&presenters),
        fix: match is_open {
            true => otherwise.into(),
            false => reissue_fix(&Vec::from_iter(&origins), &otherwise),
        },
    }
}

/// The members that run on the leaves' issuer, and those that run on another in its place. With no
/// dials, the nodes whose folders hold the leaves, and those whose folders refuse them.
fn sides<'j>(judge: &'j Judge, refusals: &[Refusal<'j>]) -> (Vec<&'j str>, Vec<&'j str>) {
    if !judge.has_dialled() {
        // In a store, its own CA settles it.
        let nodes = |origins: Vec<&'j Origin>| {
            let foreign = origins.into_iter().filter(|origin| origin.folder.is_none());
            distinct(foreign.filter_map(|origin| origin.holder.as_deref()))
        };
        return (nodes(presenters(refusals)), nodes(verifiers(refusals)));
    }
    let name = refusals[0].fault.certificate.issuer();
    let is_from_it = |who: &Identity| who.chain().iter().any(|one| one.issuer() == name);
    let cas = distinct(refusals.iter().map(|refusal| &refusal.identity.ca));
    let side = |wanted| {
        judge.members_trusting(|seen, who| cas.contains(&&seen.ca) && is_from_it(who) == wanted)
    };
    (side(true), side(false))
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
