//! Files that some releases of etcd take and others refuse. The real one here takes them.

use certspan_tests::{Command, Host, Report, Scratch, eventually, lab, require};

use super::Site;

/// Signs the key of `$LEAF.crt` again under `$CA.crt`, with the same names.
const SIGN_AGAIN: &str = "openssl x509 -x509toreq -copy_extensions copy -in $LEAF.crt -key $LEAF.key -out new.csr; \
                          openssl x509 -req -copy_extensions copy -in new.csr -CA $CA.crt -CAkey $CA.key \
                          -days 300 $MORE -out $LEAF.crt";

fn spoil(site: &Site, script: &str) {
    site.outsider.sh(script).run().success();
    (0..3).for_each(|node| site.install(node));
}

fn sign_again(leaf: &str, ca: &str, more: &str) -> String {
    format!("LEAF={leaf}; CA={ca}; MORE='{more}'; {SIGN_AGAIN}")
}

fn settled(host: &Host) -> Report {
    host.certspan(["validate", "--wait", "30s"]).report()
}

#[test]
fn what_this_etcd_accepts_is_a_warning_that_names_the_releases() {
    let mut site = Site::issued(lab!("openssl"));
    let script = [
        sign_again("certs/nodes/cp1/peer", "certs/ca/etcd-peer/ca", "-set_serial -5"),
        "openssl req -x509 -newkey rsa:768 -nodes -subj /CN=short -days 3000 -keyout short.key -out short.crt".into(),
        "for n in cp1 cp2 cp3; do cat short.crt >> certs/nodes/$n/peer-ca.crt; done".into(),
        sign_again("certs/nodes/cp2/peer", "short", ""),
        "cd certs/nodes/cp3; openssl crl -inform DER -in ca.crl -out new; mv new ca.crl".into(),
    ];
    spoil(&site, &script.join("\n"));
    let codes = ["cert-malformed", "file-damaged", "weak-signature"];

    let audit = site.outsider.certspan(["audit"]).report();
    audit.assert_findings(&[], &codes);
    for code in codes {
        audit.finding(code).says("is not known").says("3.6");
    }

    let stated = |version| {
        site.outsider
            .certspan(["audit", "--etcd-version", version])
            .report()
    };
    stated("3.6.6").assert_findings(&codes, &[]);
    stated("3.4.23").assert_findings(&[], &codes);

    site.start();
    site.wait_until_ready();
    for (node, last) in (0..3).zip(11..) {
        let etcdctl = site.etcdctl(node, &format!("https://10.1.0.{last}:2379"));
        etcdctl.args(["put", "k", "v"]).until_success();
    }
    let version = site.outsider.sh("etcd --version | head -n 1").run().stdout;
    let version = version.split_whitespace().last().unwrap().to_owned();
    for host in &site.nodes[..2] {
        let report = settled(host);
        report
            .assert_findings(&[], &codes)
            .assert_links(&[], "accepted");
        for code in codes {
            report.finding(code).says(&format!("etcd {version}"));
        }
    }

    site.outsider.certspan(["issue"]).run().success();
    site.outsider.certspan(["audit"]).report().assert_clean();
}

#[test]
fn a_crl_with_text_before_its_block_is_refused_by_any_etcd() {
    let mut site = Site::issued(lab!("openssl"));
    spoil(
        &site,
        "cd certs/nodes/cp3; openssl crl -inform DER -in ca.crl -text -out new; mv new ca.crl",
    );
    site.start();
    site.wait_until_ready();
    let report = eventually("only cp3 refuses", || {
        let report = site.outsider.certspan(["validate"]).report();
        match report.codes("error") == ["file-damaged"] {
            true => Ok(report),
            false => Err(report.outcome),
        }
    });
    let dialled = [
        ("to", "cp3"),
        ("service", "etcd-client"),
        ("basis", "dialled"),
    ];
    report.assert_links(&dialled, "refused");

    site.follow_fixes(&report);
    site.assert_healthy();
}

#[test]
fn only_a_flaw_that_etcd_alone_sees_and_may_accept_is_a_warning() {
    require!("openssl");
    for (profile, leaf, ca, more) in [
        ("kubeadm", "pki/apiserver", "kubernetes", ""),
        ("kubeadm", "pki/etcd/server", "etcd", ""),
        ("kubeadm", "pki/apiserver-etcd-client", "etcd", ""),
        // Go names only the serial, and every release refuses the extension after it.
        ("etcd", "peer", "etcd-peer", "-extfile bad.cnf"),
    ] {
        let scratch = Scratch::new();
        scratch.write("bad.cnf", "2.5.29.31=DER:05:00\n");
        scratch.write(
            "cluster.toml",
            format!(
                "version = 1\nname = 'lab'\nprofile = '{profile}'\n\
                 networks = [{{ name = 'a', cidr = '10.1.0.0/24' }}]\n\
                 nodes = [{{ name = 'cp1', addresses = ['10.1.0.11'] }}]\n"
            ),
        );
        scratch.certspan(["issue", "--create-ca"]).run().success();
        let (leaf, ca) = (
            format!("certs/nodes/cp1/{leaf}"),
            format!("certs/ca/{ca}/ca"),
        );
        let script = sign_again(&leaf, &ca, &format!("-set_serial -5 {more}"));
        Command::new("sh")
            .args(["-ec", &script])
            .dir(scratch.dir())
            .run()
            .success();
        let report = scratch.certspan(["audit"]).report();
        report
            .finding("cert-malformed")
            .is("error")
            .says("negative serial");
    }
}
