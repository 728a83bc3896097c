//! The commands that work on whole hosts.

use std::time::{Duration, Instant};

use certspan_tests::{Command, KubeadmCluster, Lab, Machine, Site, certspan_binary};

const HOSTS: u8 = 30;

/// Beside an Ansible playbook that copies the same files to the same hosts.
pub fn apply() {
    let site = Site::new(Lab::create());
    let machines = boot(&site, HOSTS);
    // As on real hosts, so that the program must be sent.
    machines.iter().for_each(|machine| {
        drop(machine.run("umount /usr/local/sbin/certspan; rm /usr/local/sbin/certspan"))
    });
    let each = |line: fn(u8) -> String| String::from_iter((1..=HOSTS).map(line));
    site.lab.write(
        "hosts.ini",
        each(|n| {
            format!(
                "n{n} ansible_host=10.1.0.{} ansible_python_interpreter=/usr/bin/python3\n",
                100 + n
            )
        }),
    );
    site.lab.write("ansible.cfg", format!("[defaults]\nforks = {HOSTS}\n[ssh_connection]\npipelining = true\ncontrol_path_dir = {}\n", site.lab.path("cp").display()));
    site.lab.write("copy.yaml", PLAYBOOK);

    let ours = site.desk.command(certspan_binary()).args([
        "apply",
        "--create-ca",
        "--yes",
        "--files-only",
    ]);
    let theirs = (site
        .desk
        .command("ansible-playbook")
        .args(["-i", "hosts.ini", "copy.yaml"]))
    .env("HOME", site.lab.dir())
    .env("LC_ALL", "C.UTF-8");
    let times = [
        [time(&ours, "1 step done"), time(&theirs, "changed=1")],
        [time(&ours, "nothing to change"), time(&theirs, "changed=0")],
    ];
    machines
        .iter()
        .for_each(|machine| drop(machine.run("diff -r /etc/etcd/pki /etc/etcd/copy")));
    for (work, [ours, theirs]) in [
        "`apply --files-only` to 30 hosts",
        "the same, with nothing to change",
    ]
    .into_iter()
    .zip(times)
    {
        println!(
            "| {work} | {ours:.1} s | Ansible's `copy` | {theirs:.0} s | {:.0} |",
            theirs / ours
        );
    }
}

/// On a running etcd of 3 members, and on one of 30.
pub fn growth() {
    const WORK: [&str; 4] = ["doctor", "adopt", "apply --dry-run", "validate"];
    let [small, large] = [HOSTS / 10, HOSTS].map(|count| {
        let site = Site::new(Lab::create());
        let machines = boot(&site, count);
        for machine in &machines {
            machine.write("/etc/systemd/system/etcd.service", UNIT);
        }
        let certspan = |words: &str| site.desk.certspan(words.split_whitespace());
        time(&certspan("apply --create-ca --yes"), "done");
        let hosts = String::from_iter((1..=count).map(|n| format!(" --ssh 10.1.0.{}", 100 + n)));
        let keys = "--ca-key certs/ca/etcd/ca.key --ca-key certs/ca/etcd-peer/ca.key";
        WORK.map(|work| match work {
            "doctor" => time(&certspan(&format!("doctor{hosts}")), "accepted"),
            "adopt" => time(
                &certspan(&format!("adopt{hosts} {keys} -f own.toml -d own")),
                "Wrote",
            ),
            "validate" => time(&certspan(work), "accepted"),
            _ => time(&certspan(work), "nothing to change"),
        })
    });
    for (work, (small, large)) in WORK.iter().zip(small.into_iter().zip(large)) {
        let ratio = large / small;
        println!(
            "| `{work}` of running members | 3, 30 | {small:.2} s | {large:.2} s | {ratio:.1} |"
        );
    }
}

/// On each kind of node of a healthy kubeadm cluster: the slowest of five runs.
pub fn doctor() {
    let cluster = KubeadmCluster::running(Site::new(Lab::create()));
    for (kind, node) in [
        ("control-plane node", &cluster.cp1),
        ("worker", &cluster.w1),
    ] {
        let doctor = node.sh("exec certspan doctor");
        doctor.until_success();
        let times = (0..5).map(|_| time(&doctor, "accepted"));
        let slowest = times.fold(0.0, f64::max);
        println!("| `doctor` on a healthy {kind} | {slowest:.2} s | | | |");
    }
}

/// Hosts `n1` and on, and their cluster file.
fn boot(site: &Site, count: u8) -> Vec<Machine> {
    let mut file = "version = 1\nname = 'bench'\nprofile = 'etcd'\n\
                    networks = [{ name = 'machine', cidr = '10.1.0.0/24' }]\n"
        .to_owned();
    let machines = Vec::from_iter((1..=count).map(|n| {
        let address = format!("10.1.0.{}", 100 + n);
        file +=
            &format!("[[nodes]]\nname = 'n{n}'\naddresses = ['{address}']\nssh = '{address}'\n");
        site.machine(&format!("n{n}"), 100 + n)
    }));
    site.lab.write("cluster.toml", file);
    machines
}

/// The seconds that `command` takes to succeed and say `ending`.
fn time(command: &Command, ending: &str) -> f64 {
    let began = Instant::now();
    let patient = command.clone().limit(Duration::from_secs(3600));
    patient.run().success().says(ending);
    began.elapsed().as_secs_f64()
}

/// Slow heartbeats leave the two cores to what is measured.
const UNIT: &str = "[Service]
Restart=always
EnvironmentFile=/etc/etcd/pki/etcd.env
Environment=ETCD_DATA_DIR=/var/lib/etcd ETCD_HEARTBEAT_INTERVAL=500 ETCD_ELECTION_TIMEOUT=2500
ExecStart=/usr/local/sbin/etcd
";

const PLAYBOOK: &str = "- hosts: all
  gather_facts: false
  tasks:
  - ansible.builtin.copy: {src: 'certs/nodes/{{ inventory_hostname }}/', dest: /etc/etcd/copy/, mode: preserve}
";
