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
//! | diagnose a cluster that any tool made (feature `net`) | `Doctor` |
//! | install, renew and rotate on the hosts (feature `net`) | `Apply`, `Adopt`, `Transport` |
//! | judge any tool's files | [`audit::Audit`] |
//! | keep a CA's key in Vault, an HSM or a KMS (features `vault`, `pkcs11`, `command`) | [`open_signer`], [`Signer`] |
//! | encrypt a store (feature `age`) | [`Store`] |
//! | write a Kubernetes operator | [`operator::Reconciler`] |

// The layers, in order: each imports only from those before it.
mod base;

mod x509;

mod model;

mod report;

mod judge;

mod ca;

mod io;

mod ops;

#[cfg(all(feature = "net", any(test, fuzzing)))]
#[doc(hidden)]
pub mod fuzzing;

pub use base::error::{CaProblem, Diagnostic, Error};
pub use base::timestamp::{TimeError, Timestamp, parse_duration};
pub use ca::export::{ExportOptions, export_node, export_secrets};
pub use ca::import::{
    AdoptOptions, SuppliedCa, adopt, create_ca, import_ca, request_ca, request_ca_on,
};
pub use ca::issue::{IssueOptions, Outcome, issue, plan};
pub use ca::node_keys::{NodeRequests, install_certificates, request_certificates};
pub use ca::revoke::{revoke, revoke_certificate};
pub use ca::rotation::ca_status;
#[cfg(feature = "net")]
pub use io::installed::refuse_to_replace_installed;
#[cfg(feature = "net")]
pub use io::probe::StandIn;
#[cfg(feature = "net")]
pub use io::remote::{Connecting, Connection, Ssh, Transport};
pub use io::signers::{is_key_uri, open_signer};
pub use io::store::{Store, read_file};
pub use judge::EtcdVersion;
pub use model::cluster::{Cluster, builder};
pub use model::draft::Draft;
pub use model::inventory::Inventory;
pub use model::profile::Profile;
#[cfg(feature = "net")]
pub use ops::adopt::{Adopt, Adoption};
#[cfg(feature = "net")]
pub use ops::agent::serve;
#[cfg(feature = "net")]
pub use ops::apply::Apply;
#[cfg(feature = "net")]
pub use ops::doctor::Doctor;
#[cfg(feature = "net")]
pub use ops::rotate::{RotateOptions, rotate_ca};
#[cfg(feature = "net")]
pub use ops::validate::Validation;
#[cfg(feature = "net")]
pub use ops::watch::Watch;
pub use ops::{audit, operator};
pub use report::explain;
pub use report::{
    Action, ActionKind, Basis, CaStatus, CertificateSummary, Change, Code, Finding, Format, Link,
    Member, Membership, Policy, Report, Severity, Skipped, Step, StepKind, Tracker, Verdict,
};
pub use x509::crypto::{KeyAlgorithm, KeyUriError, SignError, Signer, UnknownAlgorithm};

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
