//! The bundles that the Kubernetes API checks webhooks and aggregated APIs against.

use super::{Identity, Judge, Origin};
use crate::base::name::Host;
use crate::report::{Code, Finding, Severity};
use crate::x509::verify::{verify, verify_host};
use crate::x509::{Certificate, Purpose, read_certificates};

/// A webhook or an aggregated API.
pub(crate) struct Callee<'a> {
    pub(crate) name: &'a str,
    /// False if requests go through when it fails.
    pub(crate) is_vital: bool,
    /// The command that changes it.
    pub(crate) edit: String,
}

impl Callee<'_> {
    /// Returns its CAs. Only a public URL can do without any.
    pub(crate) fn check_bundle(
        &self,
        judge: &mut Judge,
        pem: &[u8],
        is_service: bool,
    ) -> Vec<Certificate> {
        let file = read_certificates(pem);
        let mut roots = file.certificates;
        roots.retain(|ca| !file.unseen.contains(ca));
        let (code, what) = match roots.iter().max_by_key(|ca| ca.not_after()) {
            None if !pem.is_empty() => (
                Code::FileDamaged,
                "holds no certificate that Go can read".to_owned(),
            ),
            None if is_service => (Code::UnknownAuthority, "is empty".to_owned()),
            Some(last) if last.not_after() < judge.at => {
                (Code::Expired, format!("expired at {}", last.not_after()))
            }
            last => {
                let alone =
                    last.and_then(|ca| Identity::new(Origin::foreign(self.name), vec![ca.clone()]));
                if let Some(id) = alone.map(|identity| judge.add_identity(identity)) {
                    judge.chain_alone(id, None);
                }
                return roots;
            }
        };
        let headline = format!("the caBundle of {} {what}", self.name);
        self.state(judge, code, headline, None);
        Vec::new()
    }

    pub(crate) fn check_served(
        &self,
        judge: &mut Judge,
        roots: &[Certificate],
        chain: &[Certificate],
        host: &Host,
    ) {
        let Some(leaf) = chain.first().filter(|_| !roots.is_empty()) else {
            return;
        };
        let fault = verify(chain, roots, Some(Purpose::Server), judge.at)
            .faults
            .into_iter()
            .next();
        let line = fault
            .map(|fault| fault.logged_as)
            .or(verify_host(leaf, &host.to_string()).err());
        if let Some(line) = line {
            self.check_status(judge, &line);
        }
    }

    /// `line` is what a call to it ended with.
    pub(crate) fn check_status(&self, judge: &mut Judge, line: &str) {
        let Some(line) = line.find("x509: ").map(|start| &line[start..]) else {
            return;
        };
        let code = crate::report::explain::likeliest_code(line).unwrap_or(Code::UnknownAuthority);
        let headline = format!("the API server refuses the certificate of {}", self.name);
        self.state(judge, code, headline, Some(line));
    }

    fn state(&self, judge: &mut Judge, code: Code, headline: String, line: Option<&str>) {
        let (severity, effect) = match self.is_vital {
            true => (Severity::Error, "every request that it must answer fails"),
            false => (
                Severity::Warning,
                "its failurePolicy is Ignore, so requests go through without it",
            ),
        };
        let mut finding = Finding::new(code, severity, headline).detail(effect).about([self.name]).fix(format!(
            "have whatever manages it renew its certificate and caBundle; or set the CA of a valid certificate with `{}`",
            self.edit
        ));
        finding.logged_as = line.map(|line| line.chars().take(300).collect());
        judge.state_once(self.name, finding);
    }
}
