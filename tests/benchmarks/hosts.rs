//! `apply` beside an Ansible playbook that copies the same files to the same hosts.

use std::time::{Duration, Instant};

use certspan_tests::{Command, Lab, Site, certspan_binary};

const HOSTS: u8 = 30;

pub fn apply() {
    let site = Site::new(Lab::create());
    let machines = Vec::from_iter((1..=HOSTS).map(|n| site.machine(&format!("n{n}"), 100 + n)));
    // As on real hosts, so that the program must be sent.
    machines.iter().for_each(|machine| {
        drop(machine.run("umount /usr/local/sbin/certspan; rm /usr/local/sbin/certspan"))
    });
    let each = |line: fn(u8) -> String| String::from_iter((1..=HOSTS).map(line));
    let nodes = each(|n| {
        format!(
            "[[nodes]]\nname = 'n{n}'\naddresses = ['10.1.0.{0}']\nssh = '10.1.0.{0}'\n",
            100 + n
        )
    });
    let head = "version = 1\nname = 'bench'\nprofile = 'etcd'\nnetworks = [{ name = 'machine', cidr = '10.1.0.0/24' }]\n";
    site.lab.write("cluster.toml", format!("{head}{nodes}"));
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
    let time = |command: &Command, ending: &str| {
        let began = Instant::now();
        command
            .clone()
            .limit(Duration::from_secs(3600))
            .run()
            .success()
            .says(ending);
        began.elapsed().as_secs_f64()
    };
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

const PLAYBOOK: &str = "- hosts: all
  gather_facts: false
  tasks:
  - ansible.builtin.copy: {src: 'certs/nodes/{{ inventory_hostname }}/', dest: /etc/etcd/copy/, mode: preserve}
";
