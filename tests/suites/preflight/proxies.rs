//! Red Hat 1459505 and its kin: a cluster's own traffic goes to the proxy.

use std::collections::BTreeSet;

use certspan_tests::{
    Command, Etcd, Process, Scratch, copy_folder, current_python, go_program, lab, require,
};

use super::site::{Site, corrected, node};

const PROXY: &str = "http://admin:hunter2@10.1.0.80:3128";

/// A proxy that, like most, tunnels only to port 443.
fn start_proxy(site: &Site) -> Process {
    site.write(
        "tinyproxy.conf",
        "Port 3128\nListen 10.1.0.80\nConnectPort 443\n",
    );
    let proxy = site.host("proxy", &["10.1.0.80/24"]).command("tinyproxy");
    let proxy = proxy.args(["-d", "-c", "tinyproxy.conf"]).spawn();
    site.cp(1)
        .sh("curl -s http://10.1.0.80:3128")
        .until_success();
    proxy
}

#[test]
fn no_proxy_lists_names_while_members_advertise_addresses() {
    let site = Site::new(lab!("tinyproxy", "curl"), 2);
    let _proxy = start_proxy(&site);
    site.set_hosts_file("10.1.0.1 cp1\n10.1.0.2 cp2");
    let proxied = |command: Command, no_proxy: &str| {
        command.envs([("HTTPS_PROXY", PROXY), ("NO_PROXY", no_proxy)])
    };
    // The old client learns the advertised URLs from the member that it was given.
    let old_client = "--endpoints https://cp1:2379 --ca-file ca.crt --cert-file client.crt \
                      --key-file client.key ls";
    let start = |n, no_proxy: &str| {
        let variables = [
            ("HTTPS_PROXY", PROXY),
            ("NO_PROXY", no_proxy),
            ("ETCD_ENABLE_V2", "true"),
        ];
        Etcd::start_with(site.cp(n), site.folder(n), variables)
    };
    let apart = [1, 2].map(|n| start(n, "cp1,cp2"));
    apart[0].wait_for_log("Access violation");
    drop(apart);

    let report = proxied(site.cp(1).certspan(["preflight"]), "cp1,cp2").report();
    report.assert_findings(&["proxy-gap"], &[]);
    let finding = report.finding("proxy-gap").says("https://10.1.0.2:2380");
    let mended = corrected(finding.says("http://10.1.0.80:3128"), "NO_PROXY");
    assert!(mended.starts_with("cp1,cp2,"), "{mended}");
    report.outcome.never_says("hunter2");

    let members = [1, 2].map(|n| start(n, &mended));
    members.iter().for_each(Etcd::wait_until_ready);
    let old_client = (site.cp(1).command("etcdctl").dir(site.folder(1)))
        .env("ETCDCTL_API", "2")
        .args(old_client.split(' '));
    proxied(old_client.clone(), "cp1,cp2")
        .run()
        .failure()
        .says("Access violation");
    let report = proxied(site.validate(1), "cp1,cp2").report();
    report.assert_findings(&["proxy-gap"], &[]);
    // Our own dials went direct, so a proxy's certificate could not pass for a fault of a CA.
    report.assert_links(&[("basis", "dialled")], "accepted");
    report.finding("proxy-gap").says("unknown authority");

    proxied(old_client, &mended).until_success();
    proxied(site.validate(1), &mended).report().assert_clean();
}

/// A proxy that answers for both nodes, with a certificate from a CA of its own.
fn start_interceptor(site: &Site) -> Process {
    let proxy = site
        .host("proxy", &["10.1.0.80/24"])
        .command(go_program("intercept"));
    let proxy = proxy
        .args(["10.1.0.80:3128", "10.1.0.1", "10.1.0.2"])
        .spawn();
    proxy.wait_for_log("listening");
    proxy
}

#[test]
fn an_intercepting_proxy_is_a_proxy_gap_and_no_fault_of_a_ca() {
    let site = Site::new(lab!("go"), 2);
    let _proxy = start_interceptor(&site);
    let variables = |no_proxy| [("HTTPS_PROXY", PROXY), ("NO_PROXY", no_proxy)];
    let start = |n, no_proxy| Etcd::start_with(site.cp(n), site.folder(n), variables(no_proxy));
    let apart = [1, 2].map(|n| start(n, "localhost"));
    apart[0].wait_for_log("certificate signed by unknown authority");

    // Without quorum the client ports stall too, but nothing may blame a certificate.
    let validate = site.validate(1).envs(variables("localhost"));
    let report = validate.report();
    let mut errors = report.codes("error");
    errors.retain(|code| *code != "handshake-stalled");
    assert_eq!(errors, ["proxy-gap"]);
    let mended = corrected(
        report.finding("proxy-gap").says("unknown authority"),
        "NO_PROXY",
    );
    drop(apart);

    let members = [1, 2].map(|n| start(n, &mended));
    members.iter().for_each(Etcd::wait_until_ready);
    validate.report().assert_findings(&["proxy-gap"], &[]);
    site.becomes_clean(&site.validate(1).envs(variables(&mended)));
}

#[test]
fn a_proxy_that_no_setting_names_is_suspected_before_a_reissue() {
    let site = Site::new(lab!("go", "nft"), 2);
    let _proxy = start_interceptor(&site);
    let _members = site.boot([1, 2]);
    let divert = "nft 'add table ip divert; \
        add chain ip divert out { type nat hook output priority -100; }; \
        add rule ip divert out ip daddr 10.1.0.2 tcp dport 2379 dnat to 10.1.0.80:3128'";
    site.cp(1).sh(divert).run().success();
    let by_url = [
        "validate",
        "https://10.1.0.2:2379",
        "--cacert",
        "certs/nodes/cp1/ca.crt",
    ];
    for validate in [site.validate(1), site.cp(1).certspan(by_url)] {
        let report = validate.report();
        let finding = report.finding("unknown-authority").says("Inspection CA");
        finding.has("fix", "an intercepting proxy answers in its place");
    }
}

#[test]
fn a_cidr_alone_is_a_warning_and_proxy_env_works_in_curl_and_python() {
    let site = Site::bare(lab!("tinyproxy", "curl", "python3"), 1);
    let _proxy = start_proxy(&site);
    let proxy = format!("[proxy]\nhttps = \"{PROXY}\"\nno-proxy = \"10.1.0.0/24\"");
    site.describe(&(node(1, "") + &proxy));
    site.certspan(["issue", "--create-ca"])
        .run()
        .success()
        .never_says("hunter2");
    let report = site.certspan(["audit"]).report();
    report.assert_findings(&[], &["proxy-gap"]);
    report
        .finding("proxy-gap")
        .says("Python")
        .says("Go before 1.11");
    report.outcome.never_says("hunter2");

    let _member = site.boot([1]);
    let python = site
        .cp(1)
        .command("python3")
        .args(["-c", PYTHON_CLIENT])
        .dir(site.folder(1));
    let as_configured = [("HTTPS_PROXY", PROXY), ("NO_PROXY", "10.1.0.0/24")];
    python
        .clone()
        .envs(as_configured)
        .run()
        .failure()
        .says("403");
    python.env_file("proxy.env").run().success();
    let curl = "curl -fsS --cacert ca.crt --cert client.crt --key client.key https://10.2.0.1:2379/version";
    site.cp(1)
        .sh(curl)
        .dir(site.folder(1))
        .env_file("proxy.env")
        .run()
        .success();
    let mode = site.cp(1).sh("stat -c %a certs/nodes/cp1/proxy.env");
    mode.run().says("600");
}

#[test]
fn a_cidr_does_not_cover_a_name_and_near_misses_are_pointed_out() {
    let site = Site::bare(lab!(), 0);
    let named = node(
        1,
        "hostnames = [\"one.lab.test\"]\nadvertise = \"one.lab.test\"",
    );
    let audit = |no_proxy: &str| {
        site.describe(&format!(
            "{named}[proxy]\nhttps = \"{PROXY}\"\nno-proxy = \"{no_proxy}\""
        ));
        site.certspan(["issue", "--create-ca"]).run();
        site.certspan(["audit"]).report()
    };
    let report = audit("10.1.0.0/24,.lab.tset,10.2.*");
    report.assert_findings(&["proxy-gap"], &[]);
    let finding = report
        .finding("proxy-gap")
        .says("https://one.lab.test:2379");
    finding
        .says("\".lab.tset\" just misses")
        .says("\"10.2.*\" matches nothing");
    audit(finding.json["evidence"]["corrected"].as_str().unwrap()).assert_clean();
}

#[test]
fn no_value_for_ipv6_nodes_stops_httpx_unannounced() {
    let python = current_python();
    let lab = lab!("go", "curl", "/usr/bin/httpx", &python);
    let node = lab.host("cp1", &["10.1.0.11/24", "2001:db8::11/64"]);
    // Nothing listens at the proxy's address, so only a direct request succeeds.
    let proxy = "http://127.0.0.1:9";
    let describe = |no_proxy: &str| {
        let file = format!(
            "version = 1\nname = 'lab'\nprofile = 'etcd'\ninstall-dir = '.'\n\
             networks = [{{ name = 'six', cidr = '2001:db8::/64' }}, {{ name = 'four', cidr = '10.1.0.0/24' }}]\n\
             nodes = [{{ name = 'cp1', addresses = ['2001:db8::11', '10.1.0.11'] }}]\n\
             [proxy]\nhttps = '{proxy}'\nno-proxy = '{no_proxy}'"
        );
        lab.write("cluster.toml", file);
        lab.certspan(["issue", "--create-ca"]).run().success();
        lab.certspan(["audit"]).report()
    };
    let report = describe("localhost");
    let folder = lab.path("certs/nodes/cp1");
    copy_folder(&folder, node.dir());
    let etcd = Etcd::start(&node, node.dir());
    etcd.wait_until_ready();

    let (six, four) = (
        "https://[2001:db8::11]:2379/version",
        "https://10.1.0.11:2379/version",
    );
    let httpx = |python: &str, url| node.command(python).args(["-c", HTTPX_CLIENT, url]);
    let works_with = |file: &str| {
        let run = |client: Command| client.dir(&folder).env_file(lab.path(file)).run().success();
        for url in [six, four] {
            assert_eq!(run(node.command(go_program("proxy")).arg(url)).stdout, "");
            run(node
                .sh("curl -fsS --cacert ca.crt --cert client.crt --key client.key \"$0\"")
                .arg(url));
            run(httpx(&python, url));
            run(node.command(&python).args(["-c", REQUESTS_CLIENT, url]));
        }
        // Before 0.24, httpx matches no IPv6 address at all.
        run(httpx("/usr/bin/python3", four));
    };
    works_with("certs/nodes/cp1/proxy.env");
    let finding = report.finding("proxy-gap").says("cannot match those");
    let mended = finding.quoted_in_fix()[0].split('"').nth(1).unwrap();
    let report = describe(mended);
    report
        .assert_clean()
        .finding("proxy-gap")
        .is("note")
        .says("urllib");

    // The user's own entries stay, since Go may need them for hosts that we do not know.
    let report = describe(&format!("{mended},2001:db8::/64"));
    let finding = report
        .assert_findings(&[], &["proxy-gap"])
        .findings("proxy-gap")[0];
    let quoted = finding
        .says("httpx does not start with 2001:db8::/64")
        .quoted_in_fix();
    let stopped = httpx(&python, six).dir(&folder).env_file("proxy.env");
    stopped.run().failure().says("InvalidURL");
    lab.write("python.env", lab.read(folder.join("proxy.env")) + quoted[0]);
    works_with("python.env");
    let audit = lab.certspan(["audit", "--fail-on", "warning"]);
    audit.args(quoted[1].split(' ')).run().success();

    // Elsewhere, the two spellings of the variable serve both.
    let audit = |lines: &str| {
        lab.write("unit.env", format!("HTTPS_PROXY={proxy}\n{lines}\n"));
        lab.certspan(["audit", "unit.env", "-f", "cluster.toml"])
            .report()
    };
    describe("*");
    let report = audit("NO_PROXY=2001:db8:1::/64");
    let finding = report
        .finding("proxy-gap")
        .says("httpx does not start with");
    audit(&finding.quoted_in_fix().join("\n")).assert_clean();
    works_with("unit.env");
    let kept = node
        .command(go_program("proxy"))
        .arg("https://[2001:db8:1::7]");
    assert_eq!(kept.env_file("unit.env").run().success().stdout, "");
}

#[test]
fn the_entries_that_stop_httpx_are_those_that_we_name() {
    let python = current_python();
    require!(&python);
    let entries = "2001:db8::11 ::1 ::ffff:10.1.0.2 fe80::1%eth0 2001:db8::/64 ::/0 2001:db8::11/128 \
                   [2001:db8::11] [2001:db8::11]:2379 10.1.0.0/24 10.1.0.11:2379 *.a.test a.test:x \
                   a.test: é.test [a.test] https://[2001:db8::11] a;b";
    let entries: Vec<_> = entries.split(' ').collect();
    // It only builds a client for each, and dials nothing.
    let real = Command::new(&python)
        .args(["-c", HTTPX_STARTS])
        .args(&entries);
    let real = real.run().success().stdout;
    let scratch = Scratch::new();
    scratch.write(
        "cluster.toml",
        format!(
            "version = 1\nname = 'lab'\nprofile = 'etcd'\n\
             networks = [{{ name = 'a', cidr = '10.1.0.0/24' }}]\n\
             nodes = [{{ name = 'cp1', addresses = ['10.1.0.11'] }}]\n\
             [proxy]\nhttps = 'http://p:1'\nno-proxy = {entries:?}"
        ),
    );
    scratch.certspan(["issue", "--create-ca"]).run().success();
    let report = scratch.certspan(["audit"]).report();
    let findings = report.findings("proxy-gap");
    let named = (findings.iter()).find_map(|f| f.json["evidence"]["fatal_to_httpx"].as_array());
    assert_eq!(named.unwrap(), &Vec::from_iter(real.lines()));
    assert!(real.contains("2001:db8::/64\n") && real.contains("[2001:db8::11]\n"));
}

#[test]
fn the_rules_agree_with_real_go() {
    require!("go");
    let scratch = Scratch::new();
    let cluster = "version = 1\nname = \"lab\"\nprofile = \"etcd\"\n\
                   [[networks]]\nname = \"a\"\ncidr = \"10.1.0.0/24\"\n\
                   [[nodes]]\nname = \"cp1\"\naddresses = [\"10.1.0.5\"]\n";
    scratch.write("cluster.toml", cluster);
    let mut random = fastrand::Rng::with_seed(1);
    let mut judged = Vec::new();
    for case in 0..400 {
        let mut text = format!("ETCDCTL_ENDPOINTS='{}'\n", URLS.join(","));
        for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "ALL_PROXY"] {
            text += &format!("{name}={}\n", ["", "p:1", "http://p:2"][random.usize(..3)]);
        }
        for name in ["NO_PROXY", "no_proxy"] {
            let entries: Vec<String> = (0..random.usize(..6)).map(|_| entry(&mut random)).collect();
            text += &format!("{name}='{}'\n", entries.join(","));
        }
        let file = format!("cases/{case}.env");
        let go = Command::new(go_program("proxy")).env_file(scratch.write(&file, &text));
        judged.push((file, text, go.args(URLS).run().success().stdout));
    }

    let audit = scratch.certspan(["audit", "-f", "cluster.toml"]);
    let report = audit.args(judged.iter().map(|(file, ..)| file)).report();
    let findings = report.findings("proxy-gap");
    let mut proxied = 0;
    for (file, text, go) in &judged {
        let ours: BTreeSet<&str> = (findings.iter().map(|finding| finding.json))
            .filter(|json| {
                json["subjects"]
                    .as_array()
                    .unwrap()
                    .contains(&file[..].into())
            })
            .flat_map(|json| {
                json["evidence"]["proxied"]["Go"]
                    .as_array()
                    .into_iter()
                    .flatten()
            })
            .filter_map(|url| url.as_str().filter(|url| URLS.contains(url)))
            .collect();
        assert_eq!(ours, go.lines().collect(), "{text}");
        proxied += ours.len();
    }
    let cases = judged.len() * URLS.len();
    assert!(
        cases / 4 < proxied && proxied < cases * 3 / 4,
        "{proxied} of {cases}"
    );
}

fn entry(random: &mut fastrand::Rng) -> String {
    let mut pick = |choices: &str| {
        random
            .choice(choices.split('|').collect::<Vec<_>>())
            .unwrap()
            .to_owned()
    };
    let hosts = "corp.test|corp.test|E.CORP.test|test|cp1|localhost|10.1.0.5|10.1.0.5|0.5|10.1.*|\
                 10.1.0.77/24|10.1.0.0/024|10.1.0.0/33|010.1.0.5|0.0.0.0/0|::/0|::ffff:10.1.0.0/120|\
                 ::ffff:10.1.0.5|fd00::5|[FD00:0::5]|fd00::/64|[fd00::]/64|[corp.test]|*|";
    pick("||||| |.|*.|*|..|https://") + &pick(hosts) + &pick("|||||| |.|:2379|:2380|:|:02379|;a")
}

const URLS: [&str; 14] = [
    "https://10.1.0.5:2379",
    "https://10.1.0.5:2380",
    "https://10.2.0.5:2379",
    "http://10.1.0.6:2379",
    "https://[::ffff:10.1.0.7]:2379",
    "https://[fd00::5]:2379",
    "https://[FD00:0::6]:2379",
    "https://corp.test:2379",
    "https://e.Corp.test:2379",
    "https://f.corp.test.:2379",
    "https://xcorp.test:2379",
    "https://localhost:2379",
    "https://LOCALHOST:2380",
    "https://127.0.0.9:2379",
];

const PYTHON_CLIENT: &str = r#"
import ssl, urllib.request
context = ssl.create_default_context(cafile="ca.crt")
context.load_cert_chain("client.crt", "client.key")
urllib.request.urlopen("https://10.1.0.1:2379/version", context=context)
"#;

const HTTPX_CLIENT: &str = r#"
import httpx, ssl, sys
context = ssl.create_default_context(cafile="ca.crt")
context.load_cert_chain("client.crt", "client.key")
httpx.get(sys.argv[1], verify=context).raise_for_status()
"#;

const REQUESTS_CLIENT: &str = r#"
import requests, sys
requests.get(sys.argv[1], verify="ca.crt", cert=("client.crt", "client.key")).raise_for_status()
"#;

/// Prints the entries with which httpx does not start.
const HTTPX_STARTS: &str = r#"
import httpx, os, sys
for entry in sys.argv[1:]:
    os.environ.update(https_proxy="http://127.0.0.1:9", no_proxy=entry)
    try:
        httpx.Client(verify=False)
    except httpx.InvalidURL:
        print(entry)
"#;
