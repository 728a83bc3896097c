//! The CAs that the Kubernetes API gives out: to joining nodes, to pods, and to servers that
//! leave authentication to it.

use super::Judge;
use super::advice::fingerprint;
use crate::base::groups::distinct;
use crate::base::text::list;
use crate::model::kubernetes::{ApiView, Authentication, NamedChain};
use crate::report::{Code, Finding};
use crate::x509::verify::{FaultKind, verify};
use crate::x509::{Certificate, Purpose};

/// What is at hand of the callers of the API servers, and of what those are set to trust.
#[derive(Default)]
pub(crate) struct Callers {
    /// Clients that the API has let in.
    pub(crate) clients: Vec<NamedChain>,
    /// The API servers' own certificates as a front proxy.
    pub(crate) proxies: Vec<NamedChain>,
    /// Both are empty if they are not at hand.
    pub(crate) client_cas: Vec<Certificate>,
    pub(crate) proxy_cas: Vec<Certificate>,
}

/// It adds no finding for a link whose files have already shown why it fails.
pub(crate) fn check(judge: &mut Judge, view: &ApiView, callers: &Callers) {
    if let Some(roots) = &view.cluster_info {
        let bundle = Published {
            name: "cluster-info",
            roots,
            fix: "put the API servers' CA into its `certificate-authority-data`, with `kubectl -n kube-public edit configmap cluster-info`",
        };
        let whom = "the API servers, so no node can join";
        bundle.hold(judge, &view.served, Purpose::Server, whom);
    }
    let is_explained = judge.has_refused(|link| link.from.rsplit('/').next() == Some("pods"));
    if let Some(roots) = view.root_ca.as_ref().filter(|_| !is_explained) {
        let bundle = Published {
            name: "kube-root-ca.crt",
            roots,
            fix: "see that each kube-controller-manager runs, and has been restarted since its --root-ca-file got the API servers' CA; it writes this ConfigMap",
        };
        let whom = "the API servers, so no pod can reach the API";
        bundle.hold(judge, &view.served, Purpose::Server, whom);
    }
    if let Some(authentication) = &view.authentication {
        check_callers(judge, authentication, callers);
        check_leftovers(judge, authentication, callers);
    }
}

fn check_callers(judge: &mut Judge, published: &Authentication, callers: &Callers) {
    let name = AUTHENTICATION;
    if let Some(roots) = &published.client_cas {
        let fix = "see that each API server's --client-ca-file has the clients' CA; the API servers write this ConfigMap";
        let whom = "the API's clients, so aggregated APIs, the scheduler and the controller manager refuse them";
        Published { name, roots, fix }.hold(judge, &callers.clients, Purpose::Client, whom);
    }
    let is_explained = judge.has_refused(|link| link.service == "front-proxy");
    let Some(roots) = published.proxy_cas.as_ref().filter(|_| !is_explained) else {
        return;
    };
    if callers.proxies.is_empty() {
        let what = format!("whether {name} trusts the front proxy");
        return judge.skip(what, "its certificate is not at hand");
    }
    let fix = "see that each API server's --requestheader-client-ca-file has the CA of its --proxy-client-cert-file; the API servers write this ConfigMap";
    let whom = "the front proxy, so every call to an aggregated API fails";
    Published { name, roots, fix }.hold(judge, &callers.proxies, Purpose::Client, whom);

    let allowed = &published.proxy_names;
    for (file, chain) in &callers.proxies {
        let own = chain
            .first()
            .map(|leaf| leaf.subject().common_name().unwrap_or_default());
        let Some(own) = own.filter(|own| !allowed.is_empty() && !allowed.iter().any(|a| a == own))
        else {
            continue;
        };
        let headline = format!(
            "{name} does not allow the front proxy's name, {own:?}, so every call to an aggregated API fails"
        );
        let finding = Finding::error(Code::NameNotAllowed, &headline)
            .detail(format!(
                "it allows {}; the name is in {file}",
                list(allowed)
            ))
            .about([name])
            .fix("add that name to each API server's --requestheader-allowed-names");
        judge.state_once(&headline, finding);
    }
}

/// The API servers only ever add to it, and take a CA out once it has expired: see
/// `combineClusterAuthenticationInfo` in Kubernetes.
fn check_leftovers(judge: &mut Judge, published: &Authentication, callers: &Callers) {
    let mut lines = Vec::new();
    for (key, cas, wanted) in [
        ("client-ca-file", &published.client_cas, &callers.client_cas),
        (
            "requestheader-client-ca-file",
            &published.proxy_cas,
            &callers.proxy_cas,
        ),
    ] {
        let is_left = |ca: &&Certificate| {
            !wanted.is_empty()
                && ca.not_after() >= judge.at
                && wanted.iter().all(|own| own.public_key() != ca.public_key())
        };
        let left = cas.iter().flatten().filter(is_left);
        lines.extend(left.map(|ca| format!("{key}: {}, {}", ca.subject(), fingerprint(ca))));
    }
    if lines.is_empty() {
        return;
    }
    let headline =
        format!("{AUTHENTICATION} still trusts a CA that the API servers' files have dropped");
    let finding = (lines.iter().take(8))
        .fold(Finding::warning(Code::TrustNotLoaded, headline), Finding::detail)
        .detail("aggregated APIs, the scheduler and the controller manager let in what that CA signed")
        .about([AUTHENTICATION])
        .fix(format!(
            "once every API server has its present files, run `kubectl -n kube-system delete configmap {AUTHENTICATION}`; they write it anew at once"
        ));
    judge.state_once(AUTHENTICATION, finding);
}

struct Published<'a> {
    name: &'a str,
    roots: &'a [Certificate],
    fix: &'a str,
}

impl Published<'_> {
    /// A certificate's own faults have their own findings, so only the CA's count here.
    fn hold(&self, judge: &mut Judge, chains: &[NamedChain], purpose: Purpose, whom: &str) {
        let refused = chains.iter().filter_map(|(name, chain)| {
            let mut faults = verify(chain, self.roots, Some(purpose), judge.at)
                .faults
                .into_iter();
            // As when the CA was renewed for the same key, and this copy was forgotten.
            let is_old_copy = |ca: &Certificate| self.roots.contains(ca) && !judge.has_error();
            let fault = faults.find(|fault| {
                fault.kind.is_untrusted()
                    || (matches!(fault.kind, FaultKind::Expired) && is_old_copy(&fault.certificate))
            })?;
            Some((name, chain.first()?.issuer(), fault))
        });
        let refused = Vec::from_iter(refused);
        let Some((_, issuer, fault)) = refused.first() else {
            return;
        };
        let (code, cas) = match self.roots {
            [] => (Code::UnknownAuthority, "no usable CA".to_owned()),
            _ if matches!(fault.kind, FaultKind::Expired) => (
                Code::Expired,
                format!(
                    "its copy of that CA expired at {}",
                    fault.certificate.not_after()
                ),
            ),
            roots => (
                Code::UnknownAuthority,
                format!("trusts {}", list(roots.iter().map(fingerprint))),
            ),
        };
        let headline = format!("{} does not trust {whom}", self.name);
        let names = list(distinct(refused.iter().map(|(name, ..)| name)));
        let mut finding = Finding::error(code, &headline)
            .detail(format!("{names}: signed by {issuer}"))
            .detail(format!("{}: {cas}", self.name))
            .about([self.name])
            .fix(self.fix);
        finding.logged_as = (code == Code::UnknownAuthority).then(|| UNKNOWN.into());
        judge.state_once(&headline, finding);
    }
}

const AUTHENTICATION: &str = "extension-apiserver-authentication";
const UNKNOWN: &str = "x509: certificate signed by unknown authority";
