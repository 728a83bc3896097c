//! Seeded faults, one at a time, on real clusters. The servers say whether each is one.
//!
//! `CERTSPAN_FAULTS=200` makes a longer run, and `--nocapture` shows its figures.

use certspan_tests::{CfsslCluster, KubeadmCluster, Machine, Report, eventually, how_many};
use fastrand::Rng;

use super::kubeadm::{AS_FRONT_PROXY, PKI, restart_pod};
use super::{cfssl, kubeadm};

/// One change, and what a finding about it must name.
struct Case {
    what: String,
    culprit: String,
    /// The setting that was changed; with none, no setting is to be corrected.
    setting: Option<String>,
}

/// One case in twenty is kubeadm's, since those take far longer.
fn share(twentieths: u64) -> u64 {
    how_many("CERTSPAN_FAULTS", 40) * twentieths / 20
}

#[derive(Default)]
struct Tally {
    broken: u64,
    healthy: u64,
    single: u64,
    misses: Vec<String>,
}

impl Tally {
    fn add(&mut self, case: &Case, is_broken: bool, reports: &[Report]) {
        println!(
            "{}: {}",
            if is_broken { "broken" } else { "healthy" },
            case.what
        );
        *(if is_broken {
            &mut self.broken
        } else {
            &mut self.healthy
        }) += 1;
        self.single += u64::from(
            is_broken
                && reports
                    .iter()
                    .all(|report| report.codes("error").len() == 1),
        );
        for report in reports {
            let errors = Vec::from_iter(
                report
                    .list("findings")
                    .iter()
                    .filter(|finding| finding["severity"] == "error"),
            );
            let names = |text: &str| {
                errors.iter().any(|error| {
                    error["message"]
                        .as_str()
                        .unwrap()
                        .to_lowercase()
                        .replace('_', "-")
                        .contains(text)
                })
            };
            let mut corrected = errors
                .iter()
                .flat_map(|error| error["evidence"]["corrections"].as_array())
                .flatten();
            let miss = match (is_broken, errors.is_empty()) {
                (true, true) => "is broken, and called ok",
                (false, false) => "is healthy, and has an error",
                (true, _) if !names(&case.culprit.to_lowercase()) => "is not named",
                (true, _) if case.setting.is_none() && corrected.next().is_some() => {
                    "has a sound setting blamed"
                }
                _ => continue,
            };
            self.misses.push(format!(
                "{} {miss}: {:#}",
                case.what, report.json["findings"]
            ));
        }
    }

    fn conclude(&self, kind: &str) {
        let (broken, healthy) = (self.broken, self.healthy);
        println!(
            "{kind}: {broken} broken, {} of them in one finding; {healthy} healthy; {} missed",
            self.single,
            self.misses.len()
        );
        assert!(
            self.misses.is_empty() && broken > 0 && (healthy > 0 || broken < 5),
            "{}",
            self.misses.join("\n")
        );
    }
}

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

fn mistyped(random: &mut Rng, path: &str) -> String {
    let start = path.rfind('/').unwrap() - 2;
    let places = Vec::from_iter((start..path.len()).filter(|at| path.as_bytes()[*at] != b'/'));
    let mut wrong = path.to_owned();
    wrong.remove(pick(random, &places));
    wrong
}

/// Whether a log shows a server that fails at TLS or exits, apart from one that was just stopped.
fn complains(log: &str) -> bool {
    let signs = [
        "x509",
        "tls: ",
        "no such file",
        "permission denied",
        "not presented",
        "must both be present",
        "PEM",
        "HTTP/2-required",
        "authentication failed",
        "Unauthorized",
    ];
    log.lines()
        .filter(|line| !line.contains("unix"))
        .any(|line| signs.iter().any(|sign| line.contains(sign)))
}

fn change_a_member(cluster: &CfsslCluster, index: usize, random: &mut Rng) -> Case {
    let (member, ssl) = (&cluster.members[index], CfsslCluster::FOLDER);
    let (prefix, name, ca, other_ca) = pick(
        random,
        &[
            ("", "server", "ca", "peer-ca"),
            ("peer-", "peer", "peer-ca", "ca"),
        ],
    );
    let flags = ["cert-file", "key-file", "trusted-ca-file"].map(|flag| format!("{prefix}{flag}"));
    let files = [name, &format!("{name}-key"), ca].map(|stem| format!("{ssl}/{stem}.pem"));
    let (any, hosts) = (random.usize(..3), CfsslCluster::hosts(member));
    let set = |changes: &[(&str, &str)]| {
        cluster.configure(index, changes);
        let culprit = changes[0]
            .0
            .trim_start_matches("peer-")
            .trim_start_matches("cert-allowed-")
            .to_owned();
        Case {
            what: format!("{changes:?}"),
            setting: Some(culprit.clone()),
            culprit,
        }
    };
    let file = |what: String, path: &str| Case {
        what,
        culprit: path.to_owned(),
        setting: None,
    };
    let run = |script: String, path: &str| {
        member.run(&script);
        file(script, path)
    };
    let reissue = |with: [&str; 4]| {
        cluster.issue(member, name, with);
        file(format!("{name}.pem {with:?}"), &files[0])
    };
    let mut case = match random.u8(..20) {
        0 => set(&[(&flags[2], &format!("{ssl}/{other_ca}.pem"))]),
        1 => set(&[(&flags[0], &files[1]), (&flags[1], &files[0])]),
        2 => set(&[(&flags[any], &mistyped(random, &files[any]))]),
        3 => set(&[(&flags[1], &format!("{ssl}/client-key.pem"))]),
        4 => set(&[
            (&flags[0], &format!("{ssl}/client.pem")),
            (&flags[1], &format!("{ssl}/client-key.pem")),
        ]),
        5 => set(&[(&flags[any % 2], "")]),
        6 => set(&[(
            "peer-cert-allowed-cn",
            pick(random, &["peer", "Peer", "etcd"]),
        )]),
        7 => set(&[pick(
            random,
            &[("tls-min-version", "TLS1.3"), ("tls-max-version", "TLS1.2")],
        )]),
        8 => set(&[
            (
                "cipher-suites",
                pick(
                    random,
                    &[
                        "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
                        "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
                        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
                    ],
                ),
            ),
            ("tls-max-version", "TLS1.2"),
        ]),
        9 => {
            member.run(&format!("cp -p {} {ssl}/moved.pem", files[any]));
            set(&[(&flags[any], &format!("{ssl}/moved.pem"))])
        }
        10 => Case {
            setting: Some(String::new()),
            ..run(format!("rm {}", files[any]), &files[any])
        },
        11 => run(
            format!("truncate -s {} {}", pick(random, &[0, 120]), files[any]),
            &files[any],
        ),
        12 => run(
            format!(
                "chown root {0}; chmod {1} {0}",
                files[any],
                pick(random, &["600", "640"])
            ),
            &files[any],
        ),
        13 => run(
            format!(
                "cat cfssl/other-ca.pem {} {}",
                pick(random, &[">", ">>"]),
                files[2]
            ),
            &files[2],
        ),
        14 => run(
            format!("cat {ssl}/client-key.pem > {}", files[1]),
            &files[1],
        ),
        15 => reissue([pick(random, &["other-ca", other_ca]), "both", &hosts, name]),
        16 => reissue([ca, "expired", &hosts, name]),
        17 => reissue([ca, "both", "10.2.0.1,127.0.0.1", name]),
        18 => reissue([ca, pick(random, &["server", "client"]), &hosts, name]),
        _ => reissue([ca, "both", &hosts, name]),
    };
    case.what = format!("{}: {}", member.name(), case.what);
    case
}

#[test]
fn on_etcd_under_systemd() {
    let Some(cluster) = cfssl() else { return };
    let mut tally = Tally::default();
    let logs = || {
        cluster
            .members
            .iter()
            .map(|member| member.read("/var/log/etcd.log"))
    };
    cluster
        .members
        .iter()
        .for_each(|member| drop(member.run("cp -a /etc/etcd/ssl /run/sound")));
    for seed in 0..share(19) {
        let mut random = Rng::with_seed(seed);
        let index = random.usize(..3);
        let (member, mut case) = (
            &cluster.members[index],
            change_a_member(&cluster, index, &mut random),
        );
        case.what += &format!(" (seed {seed})");
        member.run("systemctl stop etcd");
        cluster
            .members
            .iter()
            .for_each(|member| member.write("/var/log/etcd.log", ""));
        cluster.restart(index);
        let is_broken = eventually(&case.what, || {
            let put = cluster.put(index).run();
            let refuses_peers = logs().any(|log| {
                log.lines()
                    .any(|line| line.contains("on peer endpoint") && complains(line))
            });
            match put.code == Some(0) {
                true => Ok(refuses_peers),
                false
                    if refuses_peers
                        || (logs().any(|log| complains(&log))
                            && cluster.put(index).run().code != Some(0)) =>
                {
                    Ok(true)
                }
                false => Err(put),
            }
        });
        tally.add(
            &case,
            is_broken,
            &[
                member.certspan("doctor --timeout 1s"),
                cluster
                    .site
                    .doctor(&cluster.members)
                    .args(["--timeout", "1s"])
                    .report(),
            ],
        );
        member.run("rm -r /etc/etcd/ssl; cp -a /run/sound /etc/etcd/ssl");
        cluster.configure(index, &[]);
        cluster.restart(index);
        cluster.wait_until_healthy();
    }
    tally.conclude("cfssl");
}

/// Each server's settings that name a file which it needs, with that file.
const SETTINGS: [(&str, &str, &str); 18] = [
    ("kube-apiserver", "--etcd-cafile=", "pki/etcd/ca.crt"),
    (
        "kube-apiserver",
        "--etcd-certfile=",
        "pki/apiserver-etcd-client.crt",
    ),
    (
        "kube-apiserver",
        "--etcd-keyfile=",
        "pki/apiserver-etcd-client.key",
    ),
    ("kube-apiserver", "--client-ca-file=", "pki/ca.crt"),
    ("kube-apiserver", "--tls-cert-file=", "pki/apiserver.crt"),
    (
        "kube-apiserver",
        "--tls-private-key-file=",
        "pki/apiserver.key",
    ),
    (
        "kube-apiserver",
        "--kubelet-client-certificate=",
        "pki/apiserver-kubelet-client.crt",
    ),
    (
        "kube-apiserver",
        "--kubelet-client-key=",
        "pki/apiserver-kubelet-client.key",
    ),
    (
        "kube-apiserver",
        "--requestheader-client-ca-file=",
        "pki/front-proxy-ca.crt",
    ),
    (
        "kube-apiserver",
        "--service-account-signing-key-file=",
        "pki/sa.key",
    ),
    ("etcd", "--cert-file=", "pki/etcd/server.crt"),
    ("etcd", "--key-file=", "pki/etcd/server.key"),
    ("etcd", "--trusted-ca-file=", "pki/etcd/ca.crt"),
    ("kube-controller-manager", "--root-ca-file=", "pki/ca.crt"),
    (
        "kube-controller-manager",
        "--cluster-signing-key-file=",
        "pki/ca.key",
    ),
    ("kube-scheduler", "--kubeconfig=", "scheduler.conf"),
    ("kubelet", "clientCAFile: ", "pki/ca.crt"),
    ("kubelet", "--kubeconfig=", "kubelet.conf"),
];

fn change_a_node(
    cp1: &Machine,
    (server, name, file): (&str, &str, &str),
    random: &mut Rng,
) -> Case {
    let path = format!("/etc/kubernetes/{file}");
    let source = match (server, name) {
        ("kubelet", "--kubeconfig=") => {
            "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf".into()
        }
        ("kubelet", _) => "/var/lib/kubelet/config.yaml".into(),
        _ => format!("/etc/kubernetes/manifests/{server}.yaml"),
    };
    let set = |value: String| {
        cp1.edit(&source, &format!("{name}{path}"), &format!("{name}{value}"));
        let culprit = name.trim_end_matches(['=', ':', ' ']).to_owned();
        Case {
            what: format!("{server} {name}{value}"),
            setting: Some(culprit.clone()),
            culprit,
        }
    };
    let run = |script: String| {
        cp1.run(&script);
        Case {
            what: format!("{server}: {script}"),
            culprit: path.clone(),
            setting: None,
        }
    };
    let (stem, extension) = path.rsplit_once('.').unwrap();
    let (is_ca, is_etcds) = (stem.ends_with("ca"), file.contains("etcd"));
    let others = match (server, is_ca) {
        ("etcd", _) if extension == "crt" && is_ca => vec!["etcd/peer"],
        ("etcd", _) => vec!["etcd/peer", "etcd/healthcheck-client"],
        (_, true) => vec!["ca", "etcd/ca", "front-proxy-ca"],
        _ => vec!["front-proxy-client", "etcd/healthcheck-client"],
    };
    let others = Vec::from_iter(
        others
            .iter()
            .map(|other| format!("{PKI}/{other}.{extension}"))
            .filter(|other| *other != path),
    );
    let is_leaf = extension == "crt" && !is_ca;
    let sign = |ca: &str, days: i32| {
        format!(
            "openssl x509 -x509toreq -copy_extensions copy -in {path} -key {stem}.key | openssl x509 -req -copy_extensions copy \
                 -CA {PKI}/{ca}.crt -CAkey {PKI}/{ca}.key -days {days} -out /run/new.crt; cat /run/new.crt > {path}"
        )
    };
    let own_ca = if is_etcds { "etcd/ca" } else { "ca" };
    match random.u8(..8) {
        0 | 1 if extension != "conf" => set(others[random.usize(..others.len())].clone()),
        2 | 3 if extension != "conf" => {
            cp1.run(&format!("cp -p {path} {stem}-2.{extension}"));
            set(format!("{stem}-2.{extension}"))
        }
        4 if is_leaf => run(sign(own_ca, pick(random, &[-1, 300]))),
        5 if is_leaf => run(sign("front-proxy-ca", 300)),
        6 => run(format!(": > {path}")),
        _ => set(mistyped(random, &path)),
    }
}

fn restart(cluster: &KubeadmCluster, server: &str) {
    match server {
        "kubelet" => drop(cluster.cp1.run("systemctl daemon-reload; systemctl stop kubelet; : > /var/log/kubelet.log; systemctl start kubelet")),
        "etcd" => ["etcd", "kube-apiserver"].into_iter().for_each(|name| restart_pod(cluster, name)),
        _ => restart_pod(cluster, server),
    }
}

/// Uses every link that a setting above is for.
fn probe(cluster: &KubeadmCluster) -> certspan_tests::Outcome {
    let script = format!(
        "export KUBECONFIG=/etc/kubernetes/super-admin.conf; k='kubectl --request-timeout 2s'
         curl -sSf -m 2 -k https://127.0.0.1:10259/readyz; curl -sSf -m 2 -k https://127.0.0.1:10257/healthz
         $k get --raw /readyz; $k get --raw /api/v1/nodes/cp1/proxy/healthz; ({AS_FRONT_PROXY}) > /dev/null
         name=n$(date +%N); $k create ns $name; $k -n $name wait --for=create --timeout=2s sa/default cm/kube-root-ca.crt
         $k -n $name get cm kube-root-ca.crt -o jsonpath='{{.data.ca\\.crt}}' > /run/root.crt
         curl -sSf -m 2 --cacert /run/root.crt -H \"Authorization: Bearer $($k -n $name create token default)\" https://10.1.0.11:6443/api"
    );
    cluster.cp1.sh(&script).run()
}

#[test]
fn on_kubeadms_cluster() {
    let Some(cluster) = kubeadm() else { return };
    let (cp1, mut tally) = (&cluster.cp1, Tally::default());
    // A leader exits when the API is away, and its back-off grows with each case.
    cp1.run("sed -i s/--leader-elect=true/--leader-elect=false/ /etc/kubernetes/manifests/*.yaml");
    for server in ["kube-controller-manager", "kube-scheduler"] {
        restart(&cluster, server);
    }
    eventually("the cluster is healthy", || probe(&cluster).ok());
    let folders = "etc/kubernetes etc/systemd/system/kubelet.service.d var/lib/kubelet/config.yaml";
    cp1.run(&format!("tar -C / -cf /run/sound.tar {folders}"));
    for seed in 0..share(1) {
        let mut random = Rng::with_seed(seed);
        let setting = pick(&mut random, &SETTINGS);
        let (server, mut case) = (setting.0, change_a_node(cp1, setting, &mut random));
        case.what += &format!(" (seed {seed})");
        restart(&cluster, server);
        let logs = format!(
            "cat /var/log/{server}.log /var/log/pods/*_{server}-*/*/*.log 2>/dev/null || true"
        );
        let is_refused = |run: &certspan_tests::Outcome| {
            [
                "401",
                "Unauthorized",
                "credentials",
                "SSL certificate",
                "x509",
                "tls:",
            ]
            .iter()
            .any(|sign| run.holds(sign))
        };
        let is_broken = eventually(&case.what, || match probe(&cluster) {
            run if run.code == Some(0) => Ok(false),
            run if is_refused(&run) && is_refused(&probe(&cluster)) => Ok(true),
            _ if has_failed(&cp1.run(&logs)) && probe(&cluster).code != Some(0) => Ok(true),
            run => Err(run),
        });
        tally.add(&case, is_broken, &[cp1.certspan("doctor")]);
        cp1.run(&format!("rm -f {PKI}/*-2.* {PKI}/etcd/*-2.*; mkdir /run/sound; tar -C /run/sound -xf /run/sound.tar; cd /run/sound; rm -r etc/kubernetes/manifests
                          find . -type f | while read -r file; do cmp -s $file /$file || cat $file > /$file; done; cd /; rm -r /run/sound"));
        if server != "kubelet" {
            cp1.run(&format!(
                "tar -C / -xf /run/sound.tar etc/kubernetes/manifests/{server}.yaml"
            ));
        }
        restart(&cluster, server);
        eventually("the cluster is healthy again", || probe(&cluster).ok());
        eventually("each server runs", || cp1.sh("certspan doctor").run().ok());
    }
    tally.conclude("kubeadm");
}

/// A server's last words, or its complaint about TLS.
fn has_failed(log: &str) -> bool {
    let signs = [
        "command failed",
        "\"fatal\"",
        "\"panic\"",
        "Error: ",
        "authentication handshake failed",
        "on client endpoint",
        "Error starting controller",
        "Error creating leases",
    ];
    log.lines().any(|line| {
        signs.iter().any(|sign| line.contains(sign))
            && !line.contains("\"EOF\"")
            && !line.contains("connection refused")
            && !line.contains("address already in use")
            && !line.contains("context canceled")
    })
}
