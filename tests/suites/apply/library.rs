//! An installer that embeds the library, with its own way to the hosts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use certspan::{
    Apply, Cluster, Connecting, Connection, IssueOptions, RotateOptions, Store, Timestamp,
    Transport,
};

use super::Hosts;

/// Enters each host's namespaces, as `docker exec` would.
struct Exec(HashMap<String, certspan_tests::Command>);

impl Transport for Exec {
    fn connect<'a>(&'a self, host: &'a str) -> Connecting<'a> {
        Box::pin(async move { Connection::of_command(self.0[host].to_std()) })
    }
}

#[test]
fn it_installs_and_rotates_with_no_ssh() {
    let Some(hosts) = Hosts::bare(3, 3) else {
        return;
    };
    let agents = hosts.machines.iter().map(|machine| {
        (
            machine.name().to_owned(),
            machine.sh("systemctl stop sshd; exec certspan agent"),
        )
    });
    let (lab, told) = (&hosts.site.lab, Arc::new(Mutex::new(Vec::new())));
    let heard = Arc::clone(&told);
    let apply = Apply::new(
        &Cluster::load(lab.path("cluster.toml")).unwrap(),
        Store::new(lab.path("certs")),
    )
    .transport(Exec(agents.collect()))
    .issue(IssueOptions::at(Timestamp::now()).creating_ca())
    .on_step(move |step| heard.lock().unwrap().push(step.clone()));
    // This process has no way to the hosts' network, so every dial is theirs.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let work = async move {
        let plan = apply.run(|_| Ok(false)).await.unwrap();
        let receipt = apply.run(|_| Ok(true)).await.unwrap();
        assert!(receipt.ok, "{receipt}");
        assert_eq!(
            (&plan.planned, &receipt.applied),
            (&receipt.applied, &*told.lock().unwrap())
        );
        apply
            .rotate(&RotateOptions::default(), None, |_| Ok(true))
            .await
            .unwrap()
    };
    let rotated = runtime.block_on(work);
    assert!(
        rotated.ok && rotated.cas.iter().all(|ca| ca.subject.contains('@')),
        "{rotated}"
    );
    assert_eq!(hosts.voters(), ["e1", "e2", "e3"]);
}
