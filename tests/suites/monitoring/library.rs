//! The library, as a program that embeds it sees it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use certspan::operator::{Observed, Reconciler, Round};
use certspan::{
    Cluster, Error, Inventory, IssueOptions, Outcome, Policy, Profile, Report, SignError, Signer,
    Timestamp, Tracker, Validation, Watch, issue,
};
use certspan_tests::{Command, Etcd, Scratch, lab, repository, require};
use serde_json::json;

use super::CLUSTER;

const NODE: &str = "nodes = [{ name = 'cp1', addresses = ['10.1.0.11'] }]";

/// Stands for an HSM: another process signs, and this one never reads the key.
struct Vault {
    folder: Scratch,
    public_key: Vec<u8>,
    signatures: AtomicUsize,
}

impl Vault {
    fn with_ca(name: &str, key: &str) -> Arc<Self> {
        let folder = Scratch::new();
        let script = format!(
            "openssl req -x509 -newkey {key} -nodes -keyout key -out ca.crt -subj /CN={name} \
                 -days 3650 -addext keyUsage=critical,keyCertSign,cRLSign
             openssl pkey -in key -pubout -outform DER -out public"
        );
        Command::new("sh")
            .args(["-ec", &script])
            .dir(folder.dir())
            .run()
            .success();
        Arc::new(Self {
            public_key: std::fs::read(folder.path("public")).unwrap(),
            signatures: AtomicUsize::new(0),
            folder,
        })
    }
}

impl Signer for Vault {
    fn public_key_der(&self) -> &[u8] {
        &self.public_key
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        let file = format!("signature-{}", self.signatures.fetch_add(1, Relaxed));
        let sign = Command::new("openssl").args(["dgst", "-sha256", "-sign", "key", "-out", &file]);
        let outcome = sign.dir(self.folder.dir()).stdin(message).run().ok();
        outcome.map_err(|_| SignError::new("the vault is sealed"))?;
        std::fs::read(self.folder.path(file)).map_err(SignError::new)
    }
}

fn with_vaults() -> (Cluster, Inventory, IssueOptions, [Arc<Vault>; 2]) {
    let text = format!("install-dir = '.'\n{CLUSTER}{NODE}");
    let vaults = [
        Vault::with_ca("etcd", "ec -pkeyopt ec_paramgen_curve:P-256"),
        Vault::with_ca("etcd-peer", "rsa:2048"),
    ];
    let (mut files, mut options) = (Inventory::new(), IssueOptions::at(Timestamp::now()));
    for (name, vault) in ["etcd", "etcd-peer"].into_iter().zip(&vaults) {
        files.insert(format!("ca/{name}/ca.crt"), vault.folder.read("ca.crt"));
        options.signers.insert(name.into(), vault.clone());
    }
    (
        Cluster::parse("cluster.toml", text).unwrap(),
        files,
        options,
        vaults,
    )
}

#[test]
fn etcd_runs_on_what_a_signer_signed_without_giving_up_its_key() {
    let lab = lab!("openssl");
    let (cluster, files, options, vaults) = with_vaults();
    let first = issue(&cluster, &files, &options).unwrap();
    assert!(first.report.ok, "{}", first.report);
    assert!(
        first
            .inventory
            .folder("ca")
            .all(|(path, _)| !path.ends_with(".key"))
    );

    let cp1 = lab.host("cp1", &["10.1.0.11/24"]);
    for (path, bytes) in first.inventory.folder("nodes/cp1") {
        lab.write(cp1.dir().join(path), bytes);
    }
    let etcd = Etcd::start(&cp1, cp1.dir());
    etcd.wait_until_ready();
    cp1.etcdctl(cp1.dir())
        .args(["put", "a", "b"])
        .run()
        .success();

    let used = || {
        vaults
            .each_ref()
            .map(|vault| vault.signatures.load(Relaxed))
    };
    let before = used();
    assert!(before.iter().all(|count| *count > 0));
    let second = issue(&cluster, &first.inventory, &options).unwrap();
    assert_eq!((second.report.changes().count(), used()), (0, before));
}

#[test]
fn a_signer_that_fails_lies_or_is_the_wrong_one_is_an_error() {
    require!("openssl");
    let (cluster, files, options, vaults) = with_vaults();
    let error = |options: &IssueOptions| issue(&cluster, &files, options).unwrap_err();

    let mut wrong = options.clone();
    wrong.signers.insert("etcd".into(), vaults[1].clone());
    assert!(error(&wrong).to_string().contains("does not match"));

    let other = Vault::with_ca("etcd", "ec -pkeyopt ec_paramgen_curve:P-256");
    vaults[0].folder.write("key", other.folder.read("key"));
    assert!(matches!(error(&options), Error::Crypto { .. }));

    vaults[0].folder.write("key", "");
    assert!(error(&options).to_string().contains("the vault is sealed"));
}

#[test]
fn the_caller_gets_the_signers_own_error_back() {
    struct Offline(Arc<Vault>);
    impl Signer for Offline {
        fn public_key_der(&self) -> &[u8] {
            self.0.public_key_der()
        }
        fn sign(&self, _: &[u8]) -> Result<Vec<u8>, SignError> {
            Err(SignError::new(io::Error::from(io::ErrorKind::TimedOut)))
        }
    }
    require!("openssl");
    let (cluster, files, mut options, vaults) = with_vaults();
    let offline = Arc::new(Offline(vaults[0].clone()));
    let direct = offline.sign(b"").unwrap_err();
    assert_eq!(
        direct.downcast_ref().map(io::Error::kind),
        Some(io::ErrorKind::TimedOut)
    );

    options.signers.insert("etcd".into(), offline);
    let error = issue(&cluster, &files, &options).unwrap_err();
    assert!(matches!(error, Error::Crypto { .. }), "{error}");
    assert_eq!(
        error.signer_error().map(io::Error::kind),
        Some(io::ErrorKind::TimedOut)
    );
    assert!(error.signer_error::<std::fmt::Error>().is_none());

    // A file that cannot be read is not the signer's doing.
    let unread = certspan::read_file(&vaults[0].folder.path("absent")).unwrap_err();
    assert!(unread.signer_error::<io::Error>().is_none());
}

#[test]
fn the_command_uses_no_hidden_item() {
    let grep = |args: [&str; 3]| {
        let command = Command::new("grep").args(["-rh"]).args(args);
        command.dir(repository()).run()
    };
    let hidden = grep(["-FA1", "#[doc(hidden)]", "pki/src"]).success().stdout;
    let items = hidden
        .lines()
        .filter(|line| *line != "--" && !line.contains("#[doc(hidden)]"));
    for item in items {
        let head = item.split(['(', ';', ':', '<', '{']).next().unwrap();
        let name = head.split_whitespace().last().unwrap();
        grep(["-w", name, "cli/src"]).exits(1);
    }
}

#[test]
fn a_report_that_powershell_saved_is_read() {
    let cluster = Cluster::parse("cluster.toml", format!("{CLUSTER}{NODE}")).unwrap();
    let options = IssueOptions::at(Timestamp::now()).creating_ca();
    let report = issue(&cluster, &Inventory::new(), &options).unwrap().report;
    let text = format!("\u{feff}{}", report.render(certspan::Format::Json));
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf16, text.into_bytes()] {
        assert_eq!(Report::from_json("report.json", bytes).unwrap(), report);
    }
}

#[test]
fn a_cluster_is_built_from_data_and_survives_a_round_trip() {
    let mut data = json!({
        "version": 1, "name": "lab", "profile": "etcd",
        "networks": [{ "name": "machine", "cidr": "10.1.0.0/24" }],
        "nodes": [{ "name": "cp1", "addresses": ["10.1.0.11"], "join": false }],
        "ports": { "etcd-client": 12379 },
    });
    let cluster: Cluster = serde_json::from_value(data.clone()).unwrap();
    assert_eq!(json!(cluster), data);
    data["nodes"][0]["addresses"][0] = json!("10.9.0.1");
    let error = serde_json::from_value::<Cluster>(data).unwrap_err();
    assert!(error.to_string().contains("in no declared network"));

    let own = Profile::parse("own.toml", Profile::built_in_text("etcd").unwrap());
    let text = CLUSTER.replace("\"etcd\"", "'own.toml'") + NODE;
    let cluster = Cluster::parse_with("cluster.toml", text, |_| own.map(Some)).unwrap();
    let options = IssueOptions::at(Timestamp::now()).creating_ca();
    let first = issue(&cluster, &Inventory::new(), &options).unwrap();

    let sent = json!([cluster, options, first.report, Policy::default()]).to_string();
    let (cluster, options, report, _): (Cluster, IssueOptions, Report, Policy) =
        serde_json::from_str(&sent).unwrap();
    assert_eq!(report, first.report);
    let second = issue(&cluster, &first.inventory, &options).unwrap();
    assert_eq!(second.report.changes().count(), 0);
}

#[test]
fn values_cross_threads_and_show_no_secret() {
    fn shown<T: Send + Sync + std::fmt::Debug + 'static>(value: T) -> String {
        format!("{value:?}")
    }
    fn is_send<T: Send>(_: T) {}
    let _ = [shown::<Option<(Error, Tracker, Watch, Reconciler, Outcome, Profile)>>];

    let file = format!("{CLUSTER}proxy = {{ https = 'http://me:hunter2@proxy:3128' }}");
    let mut observed = Observed::default();
    observed.nodes.push(json!({
        "metadata": { "name": "cp1" },
        "status": { "addresses": [{ "type": "InternalIP", "address": "10.1.0.11" }] },
    }));
    let reconciler = Reconciler::parse("cluster.toml", file).unwrap();
    let options = IssueOptions::at(Timestamp::now()).creating_ca();
    let round: Round = reconciler.reconcile(&observed, &options).unwrap();
    observed.objects = round.writes.iter().map(|w| w.object.clone()).collect();
    let key = round.inventory.get("nodes/cp1/peer.key").unwrap();
    let validation = Validation::of_cluster(&round.cluster)
        .inventory(round.inventory.clone())
        .key("peer.key", key)
        .environment([(
            "HTTPS_PROXY".to_owned(),
            "http://me:hunter2@proxy".to_owned(),
        )]);
    // Never polled, so it dials nothing.
    is_send(validation.run());

    let body = String::from_utf8_lossy(key)
        .lines()
        .nth(2)
        .unwrap()
        .to_owned();
    let bytes = format!("{:?}", &key[..8]).replace(']', "");
    let text = json!(round.report).to_string() + &shown((round, observed, validation, reconciler));
    for secret in ["hunter2", "PRIVATE KEY", "LS0tLS1CRUdJTi", &body, &bytes] {
        assert!(!text.contains(secret), "{secret} shows");
    }
}
