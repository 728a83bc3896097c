//! What `fuzz/` feeds its inputs to. Each target panics if a reader does, or breaks a promise.
#![allow(clippy::expect_used, reason = "a panic is how a target reports")]

use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use crate::base::document::parse_each;
use crate::base::url::{Url, without_credentials};
use crate::judge::servers::Servers;
use crate::judge::{Identity, Judge, Origin, Trust, check_settings};
use crate::model::blueprint::Blueprint;
use crate::model::files::Files;
use crate::model::membership::{Answer, Survey, View};
use crate::model::proxy::{Client, ProxyVariables, corrected_no_proxy, flawed_entries};
use crate::model::servers::launch::Held;
use crate::model::servers::{
    Launch, Node, Place, Runner, Server, containers, kubeadm, script, systemd,
};
use crate::model::settings::Settings;
use crate::ops::audit::Audit;
use crate::ops::doctor::{Snapshot, errors_in};
use crate::x509::crypto::der::Reader;
use crate::x509::{Certificate, Purpose, read_all, read_certificates, read_key, read_request_key};
use crate::{Cluster, Format, Membership, Profile, Report, Timestamp};

/// A name, as in `fuzz/seeds/`, and what its inputs go to.
pub type Target = (&'static str, fn(&[u8]));

/// Every target.
pub const TARGETS: &[Target] = &[
    ("pem", pem),
    ("policy", policy),
    ("no_proxy", no_proxy),
    ("url", url),
    ("settings", settings),
    ("reply", reply),
    ("cluster", cluster),
    ("unit", unit),
    ("script", script),
    ("log", log),
    #[cfg(all(feature = "vault", feature = "pkcs11", feature = "command"))]
    ("key_uri", key_uri),
    ("snapshot", snapshot),
];

/// Whatever is read from a file reads the same, and undamaged, once it is written clean.
fn pem(bytes: &[u8]) {
    let file = read_all(bytes);
    for certificate in file.certificates.certificates {
        let again = read_certificates(certificate.to_pem().as_bytes());
        assert_eq!(again.certificates, [certificate]);
        assert!(again.damage.is_empty());
    }
    if let Ok(found) = file.key {
        let again = read_key(&found.key.to_pem()).expect("a key that we wrote");
        assert!(again.key.public_key() == found.key.public_key());
    }
    let _ = read_request_key(bytes);
    if let Ok(report) = Audit::new().bytes("tls.crt", bytes).run(now()) {
        show(&report);
    }
}

/// A chain in DER whose last certificate is trusted. No mutation would keep a signature valid,
/// so all are taken for valid.
fn policy(bytes: &[u8]) {
    let mut reader = Reader::new(bytes);
    let mut chain: Vec<_> = std::iter::from_fn(|| reader.any())
        .filter_map(|element| Certificate::from_der(element.whole).ok())
        .collect();
    for certificate in &chain {
        (chain.iter()).for_each(|issuer| certificate.assume_signed_by(issuer.public_key()));
    }
    let roots = Vec::from_iter(chain.pop());
    let Some(identity) = Identity::new(Origin::foreign("leaf"), chain) else {
        return;
    };
    let mut judge = Judge::new(None, now());
    let who = judge.add_identity(identity);
    let trust = judge.add_trust(Trust {
        origin: Origin::foreign("roots"),
        roots,
        revoked: None,
    });
    let refusals = [Purpose::Server, Purpose::Client].map(|p| judge.chain(who, trust, Some(p)));
    let is_refused = refusals.iter().any(|causes| !causes.is_empty());
    for host in ["cp1.lab.example", "10.1.0.11", "fd00::11"] {
        judge.name_as_typed(who, host);
    }
    let report = judge.finish("audit");
    assert!(!is_refused || !report.findings.is_empty());
    show(&report);
}

/// A `NO_PROXY` value, then a URL a line. The corrected value exempts them all.
fn no_proxy(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (value, urls) = text.split_once('\n').unwrap_or((&text, ""));
    let urls: Vec<_> = urls.lines().filter_map(Url::parse).collect();
    let set_to = |value: &str| ProxyVariables::in_both_cases("http://p:1", "http://p:1", value);
    let given = set_to(value);
    flawed_entries(&given, &Vec::from_iter(&urls));
    let networks = ["10.1.0.0/24".parse().expect("a network")];
    let corrected = set_to(&corrected_no_proxy(&given, &networks, &urls));
    for client in Client::ALL {
        let (before, after) = (given.read_by(client), corrected.read_by(client));
        for url in urls.iter().filter(|url| !client.needs_brackets(url)) {
            before.proxy_for(url);
            assert_eq!(after.proxy_for(url), None, "{url} for {client:?}");
        }
    }
}

/// A URL means the same once it is printed, and shows no password.
fn url(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(!without_credentials(&text).contains('@'));
    if let Some(url) = Url::parse(&text) {
        assert_eq!(Url::parse(&url.to_string()).as_ref(), Some(&url));
        let canonical = Url::parse(&url.host.https_url(url.port));
        assert_eq!(canonical.map(|url| url.host), Some(url.host));
    }
}

/// An env file, a systemd unit or a manifest.
fn settings(bytes: &[u8]) {
    let settings = Settings::read("etcd.env", &String::from_utf8_lossy(bytes));
    judge_settings(&settings, &Survey::default());
}

/// What a server sends back, as far as the member list in it.
fn reply(mut bytes: &[u8]) {
    let reading = pin!(crate::io::probe::read_reply(&mut bytes));
    let Poll::Ready(Ok((_, reply))) = reading.poll(&mut Context::from_waker(Waker::noop())) else {
        return;
    };
    let from_peer_port = |id: &str| View::from_peer_port(id, &reply.body);
    let view = (reply.cluster_id.as_deref().and_then(from_peer_port))
        .or_else(|| View::from_gateway(&reply.body));
    let answer = view.map(|view| Answer {
        who: "cp1".into(),
        urls: Vec::from_iter(Url::parse("https://10.1.0.11:2380")),
        view,
        version: None,
    });
    let survey = Survey {
        answers: Vec::from_iter(answer),
        ..Survey::default()
    };
    judge_settings(&[], &survey);
}

/// A cluster file or a profile, in the syntax that its first byte suggests.
fn cluster(bytes: &[u8]) {
    let name = match bytes.first() {
        Some(b'{') => "cluster.json",
        Some(b'-') => "cluster.yaml",
        _ => "cluster.toml",
    };
    let _ = Profile::parse(name, bytes).map_err(|error| error.to_string());
    let expanded = Cluster::parse(name, bytes)
        .and_then(|cluster| Ok(Blueprint::expand(&cluster.0)?.routes.links().count()));
    let _ = expanded.map_err(|error| error.to_string());
}

/// A systemd unit; then, after a zero byte, the file `/f`.
fn unit(bytes: &[u8]) {
    judge_launches(bytes, |text, texts| {
        let unit = systemd::read("etcd@a.service", &[("/u".into(), text.into())], texts);
        Vec::from_iter(
            unit.into_iter()
                .flat_map(|launch| script::unwrap(launch, texts)),
        )
    });
}

/// A start script, a compose file, a manifest or kubeadm's configuration; then `/f`.
fn script(bytes: &[u8]) {
    judge_launches(bytes, |text, texts| {
        let documents = parse_each(text).unwrap_or_default();
        let contained = documents.iter().flat_map(|one| {
            [
                containers::pod("/s", one),
                containers::compose("/s", one, texts),
            ]
            .into_iter()
            .flatten()
        });
        let outer = Launch::new("/s", Runner::Other);
        (contained.chain(kubeadm::read("/s", &documents)))
            .flat_map(|launch| script::unwrap(launch, texts))
            .chain(script::read(&outer, &Place::new("/s", 1), text, texts))
            .collect()
    });
}

fn judge_launches(bytes: &[u8], read: impl Fn(&str, &Held) -> Vec<Launch>) {
    let text = String::from_utf8_lossy(bytes);
    let (text, other) = text.split_once('\0').unwrap_or((&text, ""));
    let texts = Held(&[("/f", other)]);
    let launches = read(text, &texts).into_iter();
    let nodes = [Node {
        servers: launches
            .filter_map(|launch| Server::of(launch, &texts))
            .collect(),
        ..Node::default()
    }];
    let (mut judge, files) = (Judge::new(None, now()), Files::default());
    Servers::check(&mut judge, &nodes, &files, |_| None).predict(&mut judge);
    show(&judge.finish("audit"));
}

/// A log or a journal.
fn log(bytes: &[u8]) {
    if let Ok(summary) = crate::explain::explain_log("log", bytes) {
        assert!(
            summary
                .causes
                .iter()
                .all(|cause| cause.last_line <= summary.lines)
        );
        assert!(!(summary.to_string()).contains(|c: char| c.is_control() && c != '\n'));
    }
}

/// What the store keeps of a key URI names the same key, and holds no PIN.
#[cfg(all(feature = "vault", feature = "pkcs11", feature = "command"))]
fn key_uri(bytes: &[u8]) {
    use crate::io::signers::as_kept;
    if let Some(kept) = as_kept(&String::from_utf8_lossy(bytes)) {
        assert!(!kept.starts_with("pkcs11:") || !kept.contains("pin-value"));
        assert_eq!(as_kept(&kept), Some(kept));
    }
}

/// What another host says of itself.
fn snapshot(bytes: &[u8]) {
    let snapshot = serde_json::from_slice::<Snapshot>(bytes).ok();
    if let Some(mut snapshot) = snapshot.filter(Snapshot::is_of_one_host) {
        snapshot.label("cp1");
        let mut report = Report::new("doctor", now());
        report.findings = errors_in(snapshot);
        show(&report);
    }
}

fn judge_settings(settings: &[Settings], survey: &Survey) {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
        let text = r#"
            name = "lab"
            networks = [{ name = "machine", cidr = "10.1.0.0/24" }]
            nodes = [
                { name = "cp1", addresses = ["10.1.0.11"] },
                { name = "cp2", addresses = ["10.1.0.12"] },
                { name = "boot", addresses = ["10.1.0.9"], role = "bootstrap", retired = true },
            ]"#;
        let text = format!("version = 1\nprofile = 'etcd'\n{text}");
        Cluster::parse("cluster.toml", text).expect("a sound cluster file")
    });
    let blueprint = Blueprint::expand(&CLUSTER.0).expect("a sound cluster");
    let mut judge = Judge::new(Some(&CLUSTER.0), now());
    check_settings(&mut judge, Some(&blueprint), settings, survey);
    let mut report = judge.finish("validate");
    report.membership = Membership::of(survey);
    show(&report);
}

/// No input gets to control the terminal.
fn show(report: &Report) {
    let text = report.render(Format::Text);
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
}

/// Within the life of the seeds' certificates.
fn now() -> Timestamp {
    Timestamp::from_unix(1_900_000_000)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_seed_and_past_crash_passes() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds");
        for (name, target) in super::TARGETS {
            let mut count = 0;
            for entry in fs::read_dir(seeds.join(name)).unwrap() {
                let path = entry.unwrap().path();
                let bytes = fs::read(&path).unwrap();
                let outcome = std::panic::catch_unwind(|| target(&bytes));
                assert!(outcome.is_ok(), "{}", path.display());
                count += 1;
            }
            assert!(count > 0, "{name} has no seed");
        }
    }
}
