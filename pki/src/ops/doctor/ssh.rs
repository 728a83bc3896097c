//! Having other hosts look at themselves.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::Doctor;
use super::snapshot::{Examine, Snapshot};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Hostname;
use crate::base::progress::Stage;
use crate::base::timestamp::Timestamp;
use crate::io::remote::{Session, Ssh, Transport};
use crate::judge::Judge;
use crate::judge::clock_skew::{self, Reading};
use crate::report::{Code, Finding};

const AT_ONCE: usize = 64;

/// A host that gives no snapshot is a finding.
pub(super) async fn collect(
    options: &Doctor,
    judge: &mut Judge<'_>,
) -> Result<Vec<Snapshot>, Error> {
    Ssh::check(&options.hosts)?;
    let hosts = distinct(&options.hosts);
    let ssh = Ssh::new().timeout((2 * options.timeout).max(Duration::from_secs(5)));
    let ssh = options.program.iter().fold(ssh, Ssh::program);
    let (stage, turns) = (
        Stage::begin("asking the hosts", hosts.len()),
        Semaphore::new(AT_ONCE),
    );
    let replies = join_all(hosts.iter().map(|host| async {
        let _turn = turns.acquire().await;
        stage.step(ask(&ssh, host, options.timeout).await)
    }))
    .await;

    let (mut names, mut all) = (HashSet::new(), Vec::<Snapshot>::new());
    for (host, reply) in hosts.into_iter().zip(replies) {
        match reply {
            Ok((snapshot, _)) if all.iter().any(|known| known.is_same_host(&snapshot)) => {
                judge.skip(host, "it is a host that was named already")
            }
            Ok((mut snapshot, reading)) => {
                let own = (snapshot.found.nodes.first())
                    .and_then(|node| Hostname::parse(&node.name).ok());
                let name = own
                    .map(|own| own.to_string())
                    .filter(|own| names.insert(own.clone()))
                    .unwrap_or(host.clone());
                clock_skew::check("this host", &name, &[reading])
                    .map(|finding| judge.state(finding));
                snapshot
                    .is_empty()
                    .then(|| judge.state(no_server(host, &snapshot)));
                snapshot.label(&name);
                all.push(snapshot);
            }
            Err(finding) => drop(judge.state(*finding)),
        }
    }
    Ok(all)
}

async fn ask(
    ssh: &Ssh,
    host: &str,
    timeout: Duration,
) -> Result<(Snapshot, Reading), Box<Finding>> {
    let session = Session::open(host, ssh.connect(host).await).await?;
    let before = Timestamp::now();
    let snapshot = Examine { timeout }.ask(&session, host).await;
    let after = Timestamp::now();
    session.close().await;
    snapshot.map(|snapshot| {
        let theirs = snapshot.clock;
        (
            snapshot,
            Reading {
                before,
                theirs,
                after,
            },
        )
    })
}

fn no_server(host: &str, snapshot: &Snapshot) -> Finding {
    let why = match snapshot.is_root {
        true => "",
        false => ", but `sudo -n` was refused there",
    };
    Finding::warning(
        Code::Unreachable,
        format!("no server was found on {host}{why}"),
    )
    .about([host])
    .fix("check the host's name, and that the user may `sudo -n`")
}
