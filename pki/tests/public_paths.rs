//! Every path that 0.1.0 exports still resolves, or this does not compile. cargo-semver-checks
//! compares the members of the documented types, and passes over whatever was hidden.
#![allow(unused_imports, reason = "importing them is the test")]

use std::path::{Path, PathBuf};

use certspan::audit::{Audit, MAX_INPUT_BYTES, Purpose, store};
use certspan::explain::{explain, list, manual_page};
use certspan::operator::{Observed, Reconciler, Round, Verb, Write};
use certspan::{
    Action, ActionKind, AdoptOptions, Basis, CaProblem, CaStatus, CertificateSummary, Change,
    Cluster, Code, Diagnostic, Draft, Error, ExportOptions, Finding, Format, Inventory,
    IssueOptions, KeyAlgorithm, Link, Member, Membership, NodeRequests, Outcome, Policy, Profile,
    Report, Severity, SignError, Signer, Skipped, Step, StepKind, Store, SuppliedCa, TimeError,
    Timestamp, Tracker, UnknownAlgorithm, Verdict, adopt, ca_status, export_secrets, import_ca,
    install_certificates, issue, parse_duration, plan, read_file, request_ca, request_certificates,
    revoke,
};
#[cfg(feature = "net")]
use certspan::{RotateOptions, StandIn, Validation, Watch, rotate_ca};

#[test]
fn what_was_hidden_keeps_its_signature() -> Result<(), Error> {
    let _: u64 = MAX_INPUT_BYTES;
    let _: fn() -> String = manual_page;
    let _: fn(&Path) -> Result<Vec<u8>, Error> = read_file;
    let _: fn(&Report) -> bool = Report::failed_on_warnings;
    let _: fn(&mut Report, Option<&Path>, Option<&Path>) = Report::point_commands_at;
    let _: Error = Error::argument("cause", "help");
    let _: Error = Error::io("read", Path::new("file"))(std::io::ErrorKind::NotFound.into());
    #[cfg(feature = "net")]
    let _ = (StandIn::start, StandIn::stop, Draft::add_this_host);

    let mut draft = Draft::new("lab", "etcd");
    let _: [&String; 2] = [&draft.name, &draft.profile];
    (draft.domain, draft.install_dir) = (None, Some("/srv/pki".into()));
    draft.add_network("machine", "10.1.0.0/24")?;
    draft.add_node("cp1", "control-plane", ["10.1.0.11"])?;
    assert!(draft.add_source("empty.yaml", None, b"").is_err());
    draft.settle()?;
    let cluster = Cluster::parse_beside(Path::new("cluster.toml"), draft.to_toml())?;
    assert_eq!(
        cluster.node_dir("cp1", &Store::new("certs"))?,
        PathBuf::from("/srv/pki")
    );
    Ok(())
}
