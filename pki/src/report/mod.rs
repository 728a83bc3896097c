//! What every command returns: findings, links, actions and what was not checked.

mod ca_status;
mod certificate;
mod code;
pub mod explain;
mod finding;
mod html;
mod interrupted;
mod json;
mod junit;
mod link;
mod markup;
mod membership;
mod merge;
mod policy;
mod prometheus;
mod step;
mod text;
mod tracker;

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use ca_status::CaStatus;
pub use certificate::CertificateSummary;
pub(crate) use certificate::Signers;
pub use code::Code;
pub(crate) use finding::Fix;
pub use finding::{Finding, Severity};
pub(crate) use link::ITS_PEERS;
pub use link::{Basis, Link, Verdict};
pub use membership::{Member, Membership};
pub use policy::Policy;
#[cfg(feature = "net")]
pub(crate) use prometheus::Metrics;
pub(crate) use step::{MemberChange, NodeAddress, NodeFile, Task};
pub use step::{Step, StepKind};
pub use tracker::{Change, Tracker};

use crate::base::text::{join, shell_word};
use crate::base::timestamp::Timestamp;

/// The result of an operation. It serialises as the JSON that `--format json` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this layout.
    pub schema: u32,
    /// Whether no finding fails the [`Policy`].
    pub ok: bool,
    /// The command that made it, like `issue`.
    #[serde(default)]
    pub command: String,
    /// The cluster's name.
    pub cluster: Option<String>,
    /// The node that it was made on.
    pub node: Option<String>,
    /// The time at which everything was judged.
    pub time: Timestamp,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// The connections that were judged.
    pub links: Vec<Link>,
    /// What was, or would be, done to each file.
    pub actions: Vec<Action>,
    /// What is left for a person or an installer to do, in order.
    #[serde(default)]
    pub steps: Vec<Step>,
    /// What `apply` would do on the hosts, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub planned: Vec<Step>,
    /// What `apply` did on the hosts, and proved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied: Vec<Step>,
    /// The certificates that were seen.
    pub certificates: Vec<CertificateSummary>,
    /// The store's CAs, from `ca status` and `ca rotate`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cas: Vec<CaStatus>,
    /// What was not checked.
    pub skipped: Vec<Skipped>,
    /// When `issue` will next have a certificate to renew.
    #[serde(default)]
    pub next_renewal: Option<Timestamp>,
    /// What etcd's members say of themselves, if they were asked and answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<Membership>,
    /// The nodes whose reports, merged, cover the whole cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expected: Vec<String>,
    /// The command whose interrupted change leads [`Self::actions`] and [`Self::steps`]; empty if
    /// that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interrupted: Option<String>,
    /// Whether the command declined to change the store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) refused: bool,
    /// Whether `apply` stopped before its end, which no policy passes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) stopped: bool,
    /// The last policy that was applied.
    #[serde(skip)]
    policy: Policy,
}

impl Report {
    pub(crate) fn new(command: &str, time: Timestamp) -> Self {
        Self {
            schema: 1,
            ok: true,
            command: command.to_owned(),
            cluster: None,
            node: None,
            time,
            findings: Vec::new(),
            links: Vec::new(),
            actions: Vec::new(),
            steps: Vec::new(),
            planned: Vec::new(),
            applied: Vec::new(),
            certificates: Vec::new(),
            cas: Vec::new(),
            skipped: Vec::new(),
            next_renewal: None,
            membership: None,
            expected: Vec::new(),
            interrupted: None,
            refused: false,
            stopped: false,
            policy: Policy::default(),
        }
    }

    /// Marks the findings that `policy` ignores, and sets [`Self::ok`] by it.
    pub fn apply(&mut self, policy: &Policy) {
        for finding in &mut self.findings {
            finding.ignored = policy.ignores(finding);
        }
        self.ok = !self.stopped && !self.findings.iter().any(|finding| policy.fails(finding));
        self.policy = policy.clone();
    }

    /// Whether it failed under a [`Policy`] that is stricter than the default.
    pub fn failed_on_warnings(&self) -> bool {
        !self.ok
            && !self.stopped
            && !self
                .findings
                .iter()
                .any(|finding| Policy::default().fails(finding))
    }

    /// Adds `-f` and `-d` to the commands that it suggests, where these are not the defaults.
    pub fn point_commands_at(&mut self, file: Option<&Path>, dir: Option<&Path>) {
        let flag = |flag, path: &Path| format!(" {flag} {}", shell_word(&path.to_string_lossy()));
        let flags = [file.map(|f| flag("-f", f)), dir.map(|d| flag("-d", d))];
        let flags = join(flags.into_iter().flatten(), "");
        let point =
            |command: &str| match STORE_COMMANDS.iter().any(|name| command.starts_with(name)) {
                true => format!("{command}{flags}"),
                false => command.to_owned(),
            };
        for finding in &mut self.findings {
            finding.fix = join(finding.fix.split('`').map(point), "`");
        }
        for step in &mut self.steps {
            step.text = join(step.text.split('`').map(point), "`");
            step.command = step.command.as_deref().map(point);
        }
    }

    /// The actions that change a file.
    pub fn changes(&self) -> impl Iterator<Item = &Action> {
        (self.actions.iter()).filter(|action| action.action != ActionKind::Keep)
    }

    /// The report for a reader or a program.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => text::render(self, false),
            Format::ColouredText => text::render(self, true),
            Format::Json => serde_json::to_string_pretty(self).unwrap_or_default() + "\n",
            Format::Junit => junit::render(self),
            Format::Prometheus => prometheus::render(self),
            Format::Html => html::render(self),
        }
    }

    /// Puts the gravest findings first, keeping the links' references, and sets [`Self::ok`].
    pub(crate) fn settle(&mut self) {
        let mut numbered: Vec<_> = self.findings.drain(..).enumerate().collect();
        numbered.sort_by_key(|(_, finding)| {
            // Another finding often causes a server's silence, so silence is listed after it.
            let is_silence = matches!(finding.code, Code::Unreachable | Code::HandshakeStalled);
            (
                std::cmp::Reverse(finding.severity),
                is_silence,
                finding.code,
            )
        });
        let mut places = vec![0; numbered.len()];
        for (place, (was, finding)) in numbered.into_iter().enumerate() {
            places[was] = place;
            self.findings.push(finding);
        }
        for link in &mut self.links {
            link.renumber(&places);
            link.findings.sort_unstable();
            link.findings.dedup();
        }
        self.apply(&Policy::default());
    }
}

const STORE_COMMANDS: [&str; 8] = [
    "certspan apply",
    "certspan export node",
    "certspan issue",
    "certspan plan",
    "certspan validate",
    "certspan preflight",
    "certspan ca ",
    "certspan revoke",
];

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Format::Text))
    }
}

/// A way to write a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For people.
    Text,
    /// The same, with a terminal's colour codes.
    ColouredText,
    /// The whole report.
    Json,
    /// JUnit XML, for a CI system.
    Junit,
    /// Prometheus' text format.
    Prometheus,
    /// One self-contained page.
    Html,
}

/// What was, or would be, done to one file or folder of the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Action {
    /// The node that it belongs to.
    pub node: Option<String>,
    /// Its path in the store.
    pub path: String,
    /// What is done.
    pub action: ActionKind,
    /// Why.
    pub reason: String,
    /// Whether a running server notices only after a restart.
    pub restart: bool,
}

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ActionKind {
    /// It is new.
    Create,
    /// A certificate is signed again.
    Reissue,
    /// A bundle, revocation list or settings file changes.
    Update,
    /// A certificate stays as it is.
    Keep,
    /// It leaves the store.
    Retire,
}

impl fmt::Display for ActionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that was not checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skipped {
    /// What.
    pub what: String,
    /// Why not.
    pub why: String,
}
