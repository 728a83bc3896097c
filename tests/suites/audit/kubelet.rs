//! The kubelet's rotated files, and certificates with a short life.

use certspan_tests::{Lab, Scratch, require};

use super::bench::{Bench, cp1, skipped};
use super::forge::{CLIENT, DAY, Draft, SERVER};
use super::kubeadm::kubeadm;

fn client(from: i64, to: i64) -> Draft {
    (Draft::leaf("system:node:w1", &[]).usages(&[CLIENT])).days(from, to)
}

fn write(bench: &Bench, name: &str, leaf: &Draft) {
    bench.secret(name, leaf.signed_by(&bench.ca) + &leaf.key.pem());
}

#[test]
fn files_that_the_kubelet_has_replaced_are_no_alarm() {
    for (series, usage) in [("client", CLIENT), ("server", SERVER)] {
        let bench = Bench::new();
        let name = |date: &str| format!("pki/kubelet-{series}-{date}.pem");
        let (old, new, current) = (
            name("2024-01-31-10-00-00"),
            name("2024-11-02-08-30-12"),
            name("current"),
        );
        write(&bench, &old, &client(-400, -35).usages(&[usage]));
        write(&bench, &new, &client(-5, 360).usages(&[usage]));
        bench.shell(&format!("ln -s $PWD/{new} {current}"));
        assert!(skipped(bench.audit(".").assert_clean()).contains(&old));
        bench
            .audit(&format!("{old} ca.crt"))
            .assert_findings(&["expired"], &[]);

        // The link decides, not the dates.
        bench.shell(&format!("ln -sf $PWD/{old} {current}"));
        let report = bench.audit(".");
        report
            .assert_findings(&["expired"], &[])
            .finding("expired")
            .says(&current);

        // In a copy, the absolute link leads nowhere.
        bench.shell(&format!("ln -sf $PWD/gone {current}"));
        bench.audit(".").assert_clean();
        bench
            .audit(". --at +400d")
            .assert_findings(&["expired"], &[])
            .finding("expired")
            .says(&new);
    }
}

#[test]
fn so_are_the_copies_that_k3s_and_openshift_keep() {
    for (old, new) in [
        ("server/tls-1706659200", "server/tls"),
        (
            "static-pod-resources/kube-apiserver-pod-9",
            "static-pod-resources/kube-apiserver-pod-10",
        ),
    ] {
        let bench = Bench::new();
        bench.pair(&format!("{old}/tls"), &cp1().days(-400, -35), &bench.ca);
        bench.pair(&format!("{new}/tls"), &cp1(), &bench.ca);
        assert!(skipped(bench.audit(".").assert_clean()).contains(old));
        bench
            .audit(". --at +400d")
            .assert_findings(&["expired"], &[]);
    }
}

#[test]
fn the_fix_for_an_expired_kubelet_works_where_kubeadms_renewal_does_not() {
    require!("kubeadm", certspan_tests::NAMESPACES);
    let scratch = Scratch::new();
    kubeadm(&scratch, "w1", "10.1.0.11");
    let lab = Lab::create();
    let host = lab.host("w1", &["10.1.0.11/24"]);
    // Without that file kubeadm looks for a default route and for its latest release. A lab has neither.
    let run = |command: &str| {
        let command = command.replace("kubeadm ", "kubeadm --rootfs . --config /config.yaml ");
        host.sh(&command).dir(scratch.path("w1")).run().success();
    };
    // What the kubelet does at its start: it copies the pair in kubelet.conf to its own folder.
    let start_kubelet = || {
        run("mkdir -p var/lib/kubelet/pki; umask 077
             sed -n 's/.*client-.*-data: //p' etc/kubernetes/kubelet.conf |
             while read -r value; do echo $value | base64 -d; done > var/lib/kubelet/pki/kubelet-client-current.pem");
    };
    let short_lived =
        "kubeconfig user --org system:nodes --client-name system:node:w1 --validity-period 1h";
    run(&format!(
        "kubeadm {short_lived} > etc/kubernetes/kubelet.conf"
    ));
    let audit = || {
        scratch
            .certspan(["audit", "w1/etc", "w1/var", "--at", "+2d"])
            .report()
    };
    scratch.write("w1/var/lib/kubelet/.keep", "");
    let embedded = audit();
    let fix = embedded
        .assert_findings(&["expired"], &[])
        .finding("expired")
        .text("fix");
    assert!(
        fix.contains("kubeadm kubeconfig user") && !fix.contains("renew all"),
        "{fix}"
    );

    start_kubelet();
    run("kubeadm certs renew all");
    let report = audit();
    let expired = report.assert_findings(&["expired"], &[]).finding("expired");
    assert!(
        expired.json["subjects"]
            .to_string()
            .contains("kubelet-client-current.pem")
    );

    let [make, finalize, ..] = expired.quoted_in_fix()[..] else {
        panic!("{report}");
    };
    run(make);
    run("rm var/lib/kubelet/pki/kubelet-client-*; mv kubelet.conf.new etc/kubernetes/kubelet.conf");
    start_kubelet();
    audit().assert_clean();
    // It ends by restarting the kubelet, which no host here has.
    let finalize = finalize.replace("kubeadm ", "kubeadm --rootfs . --config /config.yaml ");
    host.sh(&finalize).dir(scratch.path("w1")).run();
    let config = scratch.read("w1/etc/kubernetes/kubelet.conf");
    assert!(config.contains("client-certificate: /var/lib/kubelet/pki/kubelet-client-current.pem"));
}

#[test]
fn each_of_the_kubelets_certificates_has_its_own_fix() {
    let expired = || client(-400, -35);
    for (name, leaf, fix) in [
        (
            "pki/kubelet-client-current.pem",
            expired(),
            "move pki/kubelet-client-* aside",
        ),
        ("node.pem", expired(), "--client-name system:node:w1 "),
        (
            "kubelet-client-current.pem",
            cp1().days(-400, -35),
            "system:node:NODE",
        ),
        (
            "kubelet-server-current.pem",
            expired().usages(&[SERVER]),
            "certificate approve",
        ),
        ("client-kubelet.crt", expired(), "restart k3s"),
        (
            "apiserver-kubelet.pem",
            cp1().days(-400, -35),
            "is right, renew it",
        ),
    ] {
        let bench = Bench::new();
        write(&bench, name, &leaf);
        bench.audit(".").finding("expired").has("fix", fix);
    }
    let (bench, own_ca) = (Bench::empty(), Draft::ca("w1-ca@1706659200"));
    let serving = Draft::leaf("w1@1706659200", &["DNS:w1"]).days(-400, -35);
    bench.write(
        "kubelet.crt",
        serving.signed_by(&own_ca) + &own_ca.self_signed(),
    );
    bench
        .audit(".")
        .finding("expired")
        .has("fix", "move kubelet.crt and its key aside");
}

#[test]
fn a_short_life_gets_a_short_notice() {
    for (name, life, quiet, due) in [
        ("tls.pem", 30, 19, 21),
        ("tls.pem", 7, 4, 5),
        ("tls.pem", 365, 334, 336),
        // The kubelet renews between 70% and 90% of the life.
        ("kubelet-client-current.pem", 30, 26, 28),
    ] {
        let bench = Bench::new();
        write(&bench, name, &client(0, 0).seconds(-300, life * DAY - 300));
        bench.audit(".").assert_clean();
        bench.audit(&format!(". --at +{quiet}d")).assert_clean();
        bench
            .audit(&format!(". --at +{due}d"))
            .assert_findings(&[], &["expires-soon"]);
    }
}
