//! `verifiers-differ`: Go accepts it, but Go 1.19, OpenSSL or rustls would not.

use super::advice::names;
use super::files::IN_STAGES;
use super::{Explained, Identity, Judge, Origin};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{join, list, shell_word};
use crate::model::blueprint::MAX_CHAIN_BYTES;
use crate::model::profile::Protocol;
use crate::model::topology::is_authority;
use crate::report::{Code, Finding, Fix, Severity};
use crate::x509::Certificate;
use crate::x509::verify::{Objection, ROOT_NOT_TRUSTED, STRICT_OPENSSL};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups: Groups<_, _> = (judge.objections.iter())
        .map(|(who, objection)| (cause(objection), (objection, &judge.identity(*who).origin)))
        .collect();
    let objections = groups.into_iter().map(|(_, group)| {
        let (objections, origins): (Vec<&Objection>, Vec<_>) = group.into_iter().unzip();
        let Objection { by, reason, .. } = objections[0];
        let headline = format!(
            "{} will refuse {}, though Go accepts the chain",
            join(*by, " and "),
            list(names(&origins))
        );
        // A store does this on purpose, so it is a warning only where a server may not be Go.
        let is_chosen = *reason == ROOT_NOT_TRUSTED && origins.iter().all(|o| o.folder.is_some());
        let mut services = judge.cluster.iter().flat_map(|c| &c.profile.services);
        let (severity, fix) = match (is_chosen, services.any(|s| s.protocol == Protocol::Tls)) {
            (false, _) => (Severity::Warning, mend(&objections, &origins)),
            (true, true) => (Severity::Warning, WITH_ROOT.into()),
            (true, false) => (Severity::Note, GIVE_ROOT.into()),
        };
        let flaws =
            (objections.iter()).map(|one| format!("{} {}", one.certificate.subject(), one.reason));
        let finding = Finding::new(Code::VerifiersDiffer, severity, headline);
        (distinct(flaws)
            .iter()
            .take(8)
            .fold(finding, Finding::detail))
        .about(names(&origins))
        .evidence("verifiers", by)
        .fix(fix.after("if such a client must connect,"))
    });
    let sizes = judge.identities.iter().filter_map(too_large);
    objections
        .chain(sizes)
        .map(|finding| (finding, Vec::new()))
        .collect()
}

/// The strict mode refuses what a tool leaves out of all that it makes. So one CA is one finding
/// whatever it lacks, and one omission is one finding however many leaves have it.
fn cause(objection: &Objection) -> (&[&str], Option<&Certificate>, Option<&str>) {
    let is_strict = objection.by == STRICT_OPENSSL;
    let is_ca = is_authority(&objection.certificate);
    (
        objection.by,
        (!is_strict || is_ca).then_some(&objection.certificate),
        (!is_strict || !is_ca).then_some(objection.reason),
    )
}

fn mend(objections: &[&Objection], origins: &[&Origin]) -> Fix {
    let objection = objections[0];
    let fix = distinct(objections.iter().map(|one| one.fix)).join("; ");
    if objection.reason == ROOT_NOT_TRUSTED {
        "give that client the root too, in a bundle of its own; a server that trusts the root lets \
         in all that the root signs"
            .into()
    } else if is_authority(&objection.certificate) {
        format!("{fix}. It is a CA: keep its name and key, or else replace it {IN_STAGES}").into()
    } else if origins.iter().all(|origin| origin.folder.is_some()) {
        let holders = distinct(origins.iter().map(|origin| shell_word(origin.who())));
        Fix::from_store(format!(
            "run `certspan issue --rekey --only {}`, and follow its steps",
            holders.join(" --only ")
        ))
    } else {
        fix.into()
    }
}

fn too_large(identity: &Identity) -> Option<Finding> {
    let name = &identity.origin.name;
    let bytes: usize = identity.chain().iter().map(|one| one.der().len()).sum();
    let finding = if bytes > GO_LIMIT {
        Finding::error(
            Code::CertMalformed,
            format!("{name} is too large for Go's handshake"),
        )
        .detail(format!(
            "its chain has {bytes} bytes, and Go stops at {GO_LIMIT}"
        ))
        .logged_as(format!("bytes exceeds maximum of {GO_LIMIT} bytes"))
    } else if bytes > MAX_CHAIN_BYTES {
        Finding::warning(
            Code::VerifiersDiffer,
            format!("{name} is past the limit of 60,000 bytes for a chain"),
        )
        .detail(format!(
            "it has {bytes}; Go 1.19 and rustls stop at 64 KiB for the whole message"
        ))
        .logged_as("bytes exceeds maximum of 65536 bytes")
    } else {
        return None;
    };
    Some(
        finding
            .about([name])
            .evidence("bytes", bytes)
            .fix("reissue it with fewer SANs, keeping all that are dialled"),
    )
}

const WITH_ROOT: &str = "import the CA with its root, and set `with-root = true` on the profile's bundle; a server with that bundle then lets in all that the root signs";
const GIVE_ROOT: &str = "give it the root too; nodes trust only the intermediate, so that the root's other CAs cannot enter";
const GO_LIMIT: usize = 262_144;
