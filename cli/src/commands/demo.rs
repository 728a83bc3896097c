//! `certspan demo`

use std::net::{IpAddr, Ipv4Addr, TcpListener};

use certspan::{
    Cluster, Code, Error, Inventory, IssueOptions, Report, StandIn, Store, Timestamp, Validation,
};

use crate::output::{Status, print, text_format};
use crate::runtime::block_on;

/// Issue, serve and validate a three-node cluster on loopback, then break it and diagnose it
#[derive(clap::Args)]
#[command(after_help = "\
It needs no root and no other program, dials only 127.0.1.x and 127.0.2.x, and leaves nothing behind.

Examples:
  certspan demo")]
pub(crate) struct Args {}

pub(crate) fn run(_: &Args) -> Result<Status, Error> {
    block_on(demonstrate())
}

async fn demonstrate() -> Result<Status, Error> {
    let scratch =
        tempfile::tempdir().map_err(Error::io("create a folder in", &std::env::temp_dir()))?;
    let store = Store::new(scratch.path().join("certs"));
    let text = cluster_file()?;
    let cluster = Cluster::parse("demo.toml", &text)?;
    let options = IssueOptions::at(Timestamp::now()).creating_ca();

    let mut receipt = store.update(|files| certspan::issue(&cluster, files, &options))?;
    receipt.steps.clear();
    show(
        "1. Issue for three nodes on two subnets, \"machine\" and \"storage\"",
        &receipt,
    )?;
    let issued = store.read()?;
    let healthy = serve_and_validate(&cluster, &store, &issued).await?;
    show(
        "2. Serve each node's certificates, and dial every endpoint",
        &healthy,
    )?;

    let forgetful = Cluster::parse("demo.toml", text.replace(", \"127.0.2.12\"", ""))?;
    let narrow = certspan::issue(&forgetful, &issued, &options)?.inventory;
    let mut broken = issued.clone();
    broken.insert(BROKEN, narrow.get(BROKEN).unwrap_or_default());
    let diagnosis = serve_and_validate(&cluster, &store, &broken).await?;
    show(
        "3. Give cp2 a serving certificate with one address, as many installers would",
        &diagnosis,
    )?;

    let mut mended = serve_and_validate(&cluster, &store, &issued).await?;
    mended.links.clear();
    show(
        "4. Follow the fix: copy nodes/cp2 to cp2, and validate again",
        &mended,
    )?;
    print("\nFor a cluster of your own, start with `certspan init --help`.\n")?;
    let was_found = diagnosis
        .findings
        .iter()
        .any(|finding| finding.code == Code::SanMissing);
    Ok(if healthy.ok && was_found && mended.ok {
        Status::Passed
    } else {
        Status::Failed
    })
}

async fn serve_and_validate(
    cluster: &Cluster,
    store: &Store,
    served: &Inventory,
) -> Result<Report, Error> {
    let mut servers = Vec::new();
    for node in cluster.node_names() {
        servers.push(StandIn::start(cluster, served, node).await?);
    }
    let hosts = (cluster.node_names().zip(11..))
        .map(|(node, last)| (node.to_owned(), vec![IpAddr::from([127, 0, 1, last])]));
    let report = Validation::of_cluster(cluster)
        .store(store.clone())
        .from_outside()
        .hosts(hosts)
        .run()
        .await;
    for server in servers {
        server.stop().await;
    }
    report
}

fn show(title: &str, report: &Report) -> Result<(), Error> {
    print(&format!("\n== {title}\n\n{}", report.render(text_format())))
}

fn cluster_file() -> Result<String, Error> {
    let listen = || TcpListener::bind((Ipv4Addr::new(127, 0, 1, 11), 0));
    let ports = listen()
        .and_then(|client| Ok((client.local_addr()?.port(), listen()?.local_addr()?.port())));
    let (client, peer) = ports.map_err(Error::io(
        "listen on the loopback address",
        "127.0.1.11".as_ref(),
    ))?;
    Ok(format!(
        r#"
        version = 1
        name = "demo"
        profile = "etcd"
        ports = {{ etcd-client = {client}, etcd-peer = {peer} }}
        networks = [
            {{ name = "machine", cidr = "127.0.1.0/24" }},
            {{ name = "storage", cidr = "127.0.2.0/24" }},
        ]
        nodes = [
            {{ name = "cp1", addresses = ["127.0.1.11", "127.0.2.11"], extra-sans = ["127.0.0.1"] }},
            {{ name = "cp2", addresses = ["127.0.1.12", "127.0.2.12"], extra-sans = ["127.0.0.1"] }},
            {{ name = "cp3", addresses = ["127.0.1.13", "127.0.2.13"], extra-sans = ["127.0.0.1"] }},
        ]
        "#
    ))
}

const BROKEN: &str = "nodes/cp2/server.crt";
