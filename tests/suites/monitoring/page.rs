//! The HTML report, in a real browser.

use certspan_tests::{Host, Lab, Scratch, fleet, lab, repository};
use serde_json::{Value, json};

use super::formats::{assert_holds, faulty_report, render};
use super::{CLUSTER, install, start_cluster};

pub(crate) const BROWSER: &str = "chromium-headless-shell";

#[test]
fn chromium_opens_a_healthy_and_a_broken_cluster_and_clicks_a_cell() {
    let lab = lab!(BROWSER, "python3");
    let members = start_cluster(&lab, 3);
    let cp1 = members[0].0.clone();
    // Half a day on, the whole days left are the same however long the start took.
    let validate = cp1.certspan(["validate", "--at", "+12h", "--format", "html"]);

    let healthy = validate.run().success().stdout;
    let seen = browse(&lab, &cp1, "healthy", &healthy, ".matrix .accepted");
    assert_holds(&seen["text"], &["✓ Passed", "lab etcd peer CA", "364 days"]);
    assert_holds(&seen["after"], &["accepted", "dialled", "10.1.0.11:2379"]);

    // cp2 is given certificates that lack its second address.
    let file = lab.read("cluster.toml");
    lab.edit("cluster.toml", ", '10.2.0.12'", "");
    lab.certspan(["issue"]).run().success();
    lab.write("cluster.toml", file);
    install(&lab, &members[1].0);
    let broken = validate.run().exits(1).stdout;
    let seen = browse(&lab, &cp1, "broken", &broken, ".matrix .refused");
    assert_holds(&seen["after"], &["refused", "10.2.0.12", "certspan issue"]);
    assert_eq!(seen["followed"]["box"], Value::Null);
    assert_holds(&seen["followed"]["target"], &["san-missing", "Fix"]);
    assert_eq!(seen["selected"], "certspan issue");
    let text = seen["text"].as_str().unwrap();
    let order = [
        "✗ Failed",
        "san-missing",
        "Network \"machine\"",
        "Network \"storage\"",
        "✗ refused",
        "Who trusts and signs whom",
        "When each chain expires",
    ];
    let places = order.map(|part| text.find(part).unwrap_or_else(|| panic!("{part}: {text}")));
    assert!(places.is_sorted(), "{text}");
}

#[test]
#[ignore = "slow"]
fn one_fault_among_5000_nodes_stays_in_sight() {
    let lab = lab!(BROWSER, "python3");
    let mut report = faulty_report(&lab);
    let (link, leaf) = (
        report["links"][0].clone(),
        report["certificates"][2].clone(),
    );
    for n in 0..5000 {
        let (mut link, mut leaf) = (link.clone(), leaf.clone());
        link["to"] = json!(format!("worker{n}"));
        link["service"] = json!("kubelet");
        link["verdict"] = json!(if n == 4321 { "refused" } else { "accepted" });
        leaf["origin"] = json!(format!("nodes/worker{n}/kubelet.crt"));
        report["links"].as_array_mut().unwrap().push(link);
        report["certificates"].as_array_mut().unwrap().push(leaf);
    }
    let page = render(&lab, &report, "html");
    assert!(page.len() < 2 << 20, "{} bytes", page.len());
    let cell = "table:last-child a.refused";
    let seen = browse(&lab, &lab.host("desk", &[]), "large", &page, cell);
    assert_holds(&seen["text"], &["4994 others", "kubelet.crt × 5000"]);
    assert_holds(&seen["after"], &["worker4321"]);
}

#[test]
fn each_of_1000_nodes_is_listed_and_a_phone_shows_the_faulty_ones_first() {
    let lab = lab!(BROWSER, "python3");
    lab.write("cluster.toml", fleet::cluster_file(1000));
    lab.certspan(["issue", "--create-ca"]).run().success();
    for node in ["n77", "n901"] {
        std::fs::remove_file(lab.path(format!("certs/nodes/{node}/pki/kubelet.key"))).unwrap();
    }
    let page = lab
        .certspan(["audit", "--format", "html"])
        .run()
        .exits(1)
        .stdout;
    assert!(page.len() < 2 << 20, "{} bytes", page.len());
    let seen = browse(
        &lab,
        &lab.host("desk", &[]),
        "fleet",
        &page,
        ".matrix .refused",
    );
    assert_holds(
        &seen["phone"]["first_screen"],
        &["✗ n77 file-missing", "✗ n901 file-missing"],
    );

    let report = lab.certspan(["audit"]).report();
    let own = (report.list("certificates").iter())
        .find(|one| one["origin"] == "nodes/n500/pki/kubelet.crt");
    let date = &own.unwrap()["not_after"].as_str().unwrap()[..10];
    let text = seen["text"].as_str().unwrap();
    assert!(
        text.contains(&format!("\nn500\t✓ (ok)\t{date} kubelet.")),
        "{text}"
    );
    assert!((0..1000).all(|n| text.contains(&format!("\nn{n}\t"))));
}

#[test]
fn a_cell_has_its_own_links_error_or_the_reason_that_it_is_unknown() {
    let lab = lab!(BROWSER, "python3");
    let file = |more: &str| {
        format!(
            "version = 1\nname = 'lab'\nprofile = 'etcd'
             networks = [{{ name = 'a', cidr = '10.1.0.0/24' }}, {{ name = 'b', cidr = '10.2.0.0/24' }},
                         {{ name = 'c', cidr = 'fd00:1::/64' }}]
             nodes = [{{ name = 'cp1', addresses = ['10.1.0.11', '10.2.0.11', 'fd00:1::11'] }},
                      {{ name = 'cp2', addresses = ['10.1.0.12'{more}] }}]"
        )
    };
    lab.write("cluster.toml", file(""));
    lab.certspan(["issue", "--create-ca"]).run().success();
    lab.write("cluster.toml", file(", '10.2.0.12', 'fd00:1::12'"));
    let desk = lab.host("desk", &[]);
    let page = lab
        .certspan(["audit", "--format", "html"])
        .run()
        .exits(1)
        .stdout;
    let seen = browse(
        &lab,
        &desk,
        "ipv6",
        &page,
        ".matrix .refused[href^='#cell-3']",
    );
    assert_holds(&seen["after"], &["not fd00:1::12"]);
    assert!(
        !seen["after"].to_string().contains("not 10.2.0.12"),
        "{}",
        seen["after"]
    );

    let audit = "audit certs/nodes/cp1 -f cluster.toml --format html".split(' ');
    let page = lab.certspan(audit).run().stdout;
    let seen = browse(&lab, &desk, "unknown", &page, ".matrix .unknown");
    assert_holds(&seen["after"], &["unknown", "not seen"]);
}

#[test]
fn the_first_to_expire_are_named_and_keep_their_date_once_all_have() {
    let scratch = Scratch::new();
    let nodes =
        (1..=5).map(|n| format!("[[nodes]]\nname = 'cp{n}'\naddresses = ['10.1.0.1{n}']\n"));
    let file = format!("{CLUSTER}{}", String::from_iter(nodes));
    scratch.write("cluster.toml", &file);
    scratch.certspan(["issue", "--create-ca"]).run().success();
    scratch.write("cluster.toml", file + "[keys]\nleaf-validity = '90d'\n");
    let renew = "issue --renew --only cp2 --only cp4".split(' ');
    scratch.certspan(renew).run().success();
    for at in ["+1d", "+2y"] {
        let page = scratch
            .certspan(["audit", "--at", at, "--format", "html"])
            .run()
            .stdout;
        let timeline = page.split("<section id=\"expiry\">").nth(1).unwrap();
        let rows = timeline.split("</section>").next().unwrap().split("</tr>");
        let [early, late] = Vec::from_iter(rows.filter(|row| row.contains("server.crt")))[..]
        else {
            panic!("{timeline}");
        };
        for node in 1..=5 {
            let own = if node % 2 == 0 { early } else { late };
            assert!(own.contains(&format!("cp{node}/server.crt")), "{timeline}");
        }
        assert_ne!(early.rsplit("<td>").next(), late.rsplit("<td>").next());
    }
}

#[test]
fn our_own_probe_is_not_among_the_certificates() {
    let lab = lab!();
    let _members = start_cluster(&lab, 1);
    let desk = lab.host("desk", &["10.1.0.99/24", "10.2.0.99/24"]);
    let page = desk
        .certspan(["validate", "--format", "html"])
        .run()
        .success();
    let page = page.says("this host").never_says("a probe certificate");
    page.never_says("<tr class=\"warning\">");
}

#[test]
fn a_setting_is_shown_with_its_corrected_line() {
    let lab = lab!(BROWSER, "python3");
    faulty_report(&lab);
    let unit = "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls=https://10.1.0.11:2379 \\
        --advertise-client-urls=https://10.1.0.11:2379 \\
        --cert-file=/etc/cp1/server.crt --key-file=/etc/cp1/peer.key\n";
    lab.write("certs/nodes/cp1/etcd.service", unit);
    let page = lab
        .certspan(["audit", "certs/nodes/cp1", "--format", "html"])
        .run()
        .exits(1);
    let page = page
        .says("<del>--key-file=/etc/cp1/peer.key</del><ins>--key-file=/etc/cp1/server.key</ins>");
    let seen = browse(&lab, &lab.host("desk", &[]), "setting", &page.stdout, "h1");
    assert_holds(&seen["text"], &["Setting", "cp1/etcd.service:4"]);
    assert_eq!(seen["selected"], "--key-file=/etc/cp1/server.key");
}

#[test]
fn two_cas_of_one_name_are_drawn_apart() {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    for scratch in [&ours, &theirs] {
        faulty_report(scratch);
    }
    for file in ["certs/nodes/cp2/peer.crt", "certs/nodes/cp2/peer.key"] {
        ours.write(file, theirs.read(file));
    }
    let page = ours.certspan(["audit", "--format", "html"]).run().exits(1);
    let drawing = page.stdout.split("<svg").nth(1).unwrap();
    let stray = drawing.split("<g class=\"ca").nth(1).unwrap();
    assert!(stray.contains("its signer was not found"), "{stray}");
    assert!(
        stray.contains("cp2/peer.crt") && !stray.contains("cp1/"),
        "{stray}"
    );
}

/// With `CERTSPAN_SCREENSHOTS` set to a folder, the screenshots are kept there.
#[track_caller]
pub(crate) fn browse(lab: &Lab, host: &Host, name: &str, page: &str, click: &str) -> Value {
    let page = lab.write(format!("{name}.html"), page);
    let folder = std::env::var_os("CERTSPAN_SCREENSHOTS").map_or(lab.path("shots"), Into::into);
    let open = (host.command("python3"))
        .args([repository().join("tests/browser/open.py"), page.clone()])
        .arg(click)
        .arg(folder.join(name));
    let seen = open.run().success().json();
    assert_eq!(
        seen["requests"],
        json!([format!("file://{}", page.display())])
    );
    assert_eq!(seen["complaints"], json!([]));
    assert_eq!(seen["before"], Value::Null);
    assert_eq!(seen["overflows"], false);
    assert_eq!(seen["phone"]["overflows"], false);
    assert_ne!(seen["backgrounds"][0], seen["backgrounds"][1]);
    seen
}
