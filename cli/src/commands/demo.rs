//! `certspan demo`

use std::net::{IpAddr, Ipv4Addr, TcpListener};

use certspan::builder::{Network, Node};
use certspan::{
    Cluster, Code, Error, Inventory, IssueOptions, Profile, Report, StandIn, Store, Timestamp,
    Validation,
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
    let ports = free_ports()?;
    let cluster = three_nodes(ports, None)?;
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

    let forgetful = three_nodes(ports, Some([127, 0, 2, 12]))?;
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

fn free_ports() -> Result<(u16, u16), Error> {
    let listen = || TcpListener::bind((Ipv4Addr::new(127, 0, 1, 11), 0));
    let ports = listen()
        .and_then(|client| Ok((client.local_addr()?.port(), listen()?.local_addr()?.port())));
    ports.map_err(Error::io(
        "listen on the loopback address",
        "127.0.1.11".as_ref(),
    ))
}

fn three_nodes((client, peer): (u16, u16), without: Option<[u8; 4]>) -> Result<Cluster, Error> {
    let node = |number: u8| {
        let addresses = [1, 2].map(|subnet| [127, 0, subnet, 10 + number]);
        Node::control_plane(&format!("cp{number}"))
            .addresses(
                addresses
                    .into_iter()
                    .filter(|address| Some(*address) != without),
            )
            .extra_sans(["127.0.0.1"])
    };
    Cluster::builder("demo", &Profile::built_in("etcd")?)
        .port("etcd-client", client)
        .port("etcd-peer", peer)
        .network(Network::new("machine", [127, 0, 1, 0], 24))
        .network(Network::new("storage", [127, 0, 2, 0], 24))
        .nodes((1..=3).map(node))
        .build()
}

const BROKEN: &str = "nodes/cp2/server.crt";
