//! Issue and prove the certificates of clusters whose nodes sit on several networks.
//!
//! A [`Cluster`] says which nodes there are and where they can be reached. [`issue`] turns it into
//! an [`Inventory`] of files, and proves every connection between them as Go and etcd would judge
//! it. Nothing here touches a file unless you give it a path, or a socket unless you dial.
//!
//! ```
//! use certspan::{ActionKind, Cluster, Inventory, IssueOptions, Timestamp};
//!
//! let text = r#"
//!     version = 1
//!     name = "lab"
//!     profile = "etcd"
//!     networks = [
//!         { name = "machine", cidr = "10.1.0.0/24" },
//!         { name = "storage", cidr = "10.2.0.0/24" },
//!     ]
//!     nodes = [
//!         { name = "cp1", addresses = ["10.1.0.11", "10.2.0.11"] },
//!         { name = "cp2", addresses = ["10.1.0.12"] },
//!     ]
//! "#;
//! let options = IssueOptions::at(Timestamp::now()).creating_ca();
//! let cluster = Cluster::parse("cluster.toml", text)?;
//! let first = certspan::issue(&cluster, &Inventory::new(), &options)?;
//! assert!(first.report.ok);
//! assert!(first.inventory.get("nodes/cp1/peer.crt").is_some());
//!
//! // cp2 gains an address, so just its serving and peer certificates are signed again.
//! let text = text.replace(r#""10.1.0.12""#, r#""10.1.0.12", "10.2.0.12""#);
//! let cluster = Cluster::parse("cluster.toml", text)?;
//! let second = certspan::issue(&cluster, &first.inventory, &options)?;
//! let reissued: Vec<_> = (second.report.changes())
//!     .filter(|change| change.action == ActionKind::Reissue)
//!     .map(|change| change.path.as_str())
//!     .collect();
//! assert_eq!(reissued, ["nodes/cp2/server.crt", "nodes/cp2/peer.crt"]);
//! # Ok::<(), certspan::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | describe a cluster in code | [`builder`] |
//! | dial running endpoints (feature `net`, on by default) | `Validation`, `Watch` |
//! | judge any tool's files | [`audit::Audit`] |
//! | keep a CA's key in a KMS or HSM | [`Signer`] |
//! | write a Kubernetes operator | [`operator::Reconciler`] |

// Values.
mod clock;
mod crypto;
mod error;
mod groups;
mod kubeconfig;
mod name;
mod progress;
mod text;
mod timestamp;
mod url;
mod x509;

// Descriptions.
mod blueprint;
mod cluster;
mod document;
mod draft;
mod files;
mod inventory;
mod membership;
#[cfg(feature = "net")]
mod observation;
mod profile;
mod proxy;
mod report;
mod settings;
mod state;
mod topology;
mod verify;

// Decisions.
mod authority;
mod checks;
pub mod explain;
mod export;
mod import;
mod issue;
mod node_keys;
pub mod operator;
mod record;
mod revoke;
mod rotation;

// The edge.
pub mod audit;
mod folder;
#[cfg(all(feature = "net", any(test, fuzzing)))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "net")]
mod host;
#[cfg(feature = "net")]
mod installed;
#[cfg(feature = "net")]
mod probe;
#[cfg(feature = "net")]
mod rotate;
mod sources;
mod store;
#[cfg(feature = "net")]
mod validate;
#[cfg(feature = "net")]
mod watch;

pub use checks::EtcdVersion;
pub use cluster::{Cluster, builder};
pub use crypto::{KeyAlgorithm, SignError, Signer, UnknownAlgorithm};
pub use draft::Draft;
pub use error::{CaProblem, Diagnostic, Error};
pub use export::{ExportOptions, export_secrets};
pub use import::{AdoptOptions, SuppliedCa, adopt, import_ca, request_ca};
#[cfg(feature = "net")]
pub use installed::refuse_to_replace_installed;
pub use inventory::Inventory;
pub use issue::{IssueOptions, Outcome, issue, plan};
pub use node_keys::{NodeRequests, install_certificates, request_certificates};
#[cfg(feature = "net")]
pub use probe::StandIn;
pub use profile::Profile;
pub use report::{
    Action, ActionKind, Basis, CaStatus, CertificateSummary, Change, Code, Finding, Format, Link,
    Member, Membership, Policy, Report, Severity, Skipped, Step, StepKind, Tracker, Verdict,
};
pub use revoke::{revoke, revoke_certificate};
#[cfg(feature = "net")]
pub use rotate::{RotateOptions, rotate_ca};
pub use rotation::ca_status;
pub use store::{Store, read_file};
pub use timestamp::{TimeError, Timestamp, parse_duration};
#[cfg(feature = "net")]
pub use validate::Validation;
#[cfg(feature = "net")]
pub use watch::Watch;

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
