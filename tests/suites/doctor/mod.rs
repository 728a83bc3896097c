//! `doctor`, and `audit` of servers' settings, on whole hosts.

mod copies;
mod etcd;
mod generated;
mod kubeadm;
mod nodes;
mod pods;
mod remote;

use certspan_tests::{
    CfsslCluster, Finding, KubeadmCluster, MACHINES, Machine, Report, Site, available, eventually,
};

const FOR_ANY: [&str; 6] = [MACHINES, "etcd", "etcdctl", "ssh", "sshd", "systemctl"];

/// None if the test is skipped.
#[track_caller]
pub(crate) fn cfssl() -> Option<CfsslCluster> {
    let is_possible = available(&[&FOR_ANY[..], &["cfssl", "sudo"]].concat());
    is_possible.then(|| CfsslCluster::running(Site::new(certspan_tests::Lab::create())))
}

#[track_caller]
fn kubeadm() -> Option<KubeadmCluster> {
    can_run_kubeadm().then(|| KubeadmCluster::running(Site::new(certspan_tests::Lab::create())))
}

#[track_caller]
pub(crate) fn can_run_kubeadm() -> bool {
    available(
        &[
            &FOR_ANY[..],
            &[
                "containerd",
                "curl",
                "kubeadm",
                "kubelet",
                "openssl",
                "runc",
            ],
        ]
        .concat(),
    )
}

/// `doctor` on a machine, once it has exactly this one error, or with none a clean report.
#[track_caller]
fn settled(machine: &Machine, error: Option<&str>) -> Report {
    eventually(&format!("doctor finds {error:?}"), || {
        let report = machine.certspan("doctor");
        let is_it = report.codes("error") == Vec::from_iter(error)
            && (error.is_some() || report.codes("warning").is_empty());
        if is_it {
            Ok(report)
        } else {
            Err(report.outcome)
        }
    })
}

/// Does on `machine` what the fix says: writes each corrected line, and runs each command.
#[track_caller]
pub(crate) fn follow(machine: &Machine, finding: Finding) {
    let corrections = finding.json["evidence"]["corrections"].as_array();
    for correction in corrections.into_iter().flatten() {
        let text = |key: &str| correction[key].as_str().unwrap();
        let (file, corrected) = (text("file").rsplit(':').next().unwrap(), text("corrected"));
        if corrected.starts_with("kubectl ") {
            continue;
        }
        assert!(corrected.is_empty() || finding.quoted_in_fix().contains(&corrected));
        let mut lines = Vec::from_iter(machine.read(file).lines().map(str::to_owned));
        match correction["line"]
            .as_u64()
            .map(|number| &mut lines[number as usize - 1])
        {
            Some(line) if line.contains(text("written")) => {
                *line = line.replace(text("written"), corrected)
            }
            Some(line) => panic!("{line:?} is not {correction}"),
            None if corrected.starts_with("--") => {
                *lines.last_mut().unwrap() += &format!(" {corrected}")
            }
            None => lines.push(corrected.to_owned()),
        }
        machine.write(file, lines.join("\n") + "\n");
    }
    let programs = [
        "chmod ",
        "chown ",
        "kubeadm ",
        "kubectl ",
        "pkill ",
        "systemctl ",
    ];
    for command in finding
        .quoted_in_fix()
        .into_iter()
        .filter(|quoted| programs.iter().any(|name| quoted.starts_with(name)))
    {
        machine.run(command);
    }
}
