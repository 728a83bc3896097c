//! `certspan init`

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use certspan::{Cluster, Draft, Error, Profile, read_file};

use crate::output::{Status, print, remark};

/// Write a commented cluster file, from flags, this host, or files that you have
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan init                  this host as the one node
  certspan init --name lab --network machine=10.1.0.0/24 --network storage=10.2.0.0/24 \\
      --node cp1=10.1.0.11,10.2.0.11 --node cp2=10.1.0.12,10.2.0.12
  certspan init --from kubeadm.yaml --from nodes.json --from cp1=cp1-addr.json
  certspan init --from kubeadm.yaml --from w1=w1-addr.json --worker w1")]
pub(crate) struct Args {
    /// The file to write, or - for standard output; it is never overwritten
    #[arg(short, long, default_value = "cluster.toml")]
    file: PathBuf,

    /// Read a configuration of kubeadm, OpenShift, RKE2 or k3s, a kubespray inventory, or the output
    /// of `kubectl get nodes -o json` or of a node's `ip -j addr`; - is standard input (repeatable)
    #[arg(long, value_name = "[NODE=]FILE")]
    from: Vec<String>,

    /// The cluster's name [default: the one in --from, or cluster]
    #[arg(long)]
    name: Option<String>,

    /// A built-in profile, or a profile file [default: the one that --from or --etcd calls for, or
    /// etcd]
    #[arg(long)]
    profile: Option<String>,

    /// Make each node NAME.DOMAIN too
    #[arg(long)]
    domain: Option<String>,

    /// Where a node's folder will live
    #[arg(long, value_name = "DIR")]
    install_dir: Option<String>,

    /// A network (repeatable) [default: each address's /24 or /64]
    #[arg(long, value_name = "NAME=CIDR", value_parser = named)]
    network: Vec<(String, String)>,

    /// A control-plane node, with its addresses and hostnames unless --from gives them (repeatable)
    /// [default: this host]
    #[arg(long, value_name = "NAME[=HOST,...]")]
    node: Vec<String>,

    /// The node that starts alone, for the others to join
    #[arg(long, value_name = "NAME[=HOST,...]")]
    bootstrap: Option<String>,

    /// A worker (repeatable)
    #[arg(long, value_name = "NAME[=HOST,...]")]
    worker: Vec<String>,

    /// A member of an etcd that runs apart from the control plane (repeatable)
    #[arg(long, value_name = "NAME[=HOST,...]")]
    etcd: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let draft = draft(args)?;
    let text = draft.to_toml();
    let cluster = Cluster::parse_with(UNWRITTEN, &text, |_| Ok(draft.rules.clone()));
    let cluster = cluster.map_err(without_lines)?;
    if args.file == Path::new("-") {
        draft.cautions().for_each(|line| remark(&line));
        return print(&text).map(|()| Status::Passed);
    }
    write_new(&args.file, &text)?;
    let nodes = match cluster.node_names().collect::<Vec<_>>() {
        names if names.len() > 8 => format!("{} nodes", names.len()),
        names => format!("the nodes {}", names.join(", ")),
    };
    let cautions: String = draft.cautions().map(|line| line + "\n").collect();
    let next = draft.next_step(&cluster, &args.file);
    print(&format!(
        "Wrote {:?}, with {nodes}.\n{cautions}\n{next}",
        args.file
    ))?;
    Ok(Status::Passed)
}

fn draft(args: &Args) -> Result<Draft, Error> {
    let profile = if args.etcd.is_empty() {
        "etcd"
    } else {
        "kubeadm"
    };
    let mut draft = Draft::new("cluster", profile);
    for source in &args.from {
        let named = source
            .split_once('=')
            .filter(|_| !Path::new(source).exists());
        let (node, file) = named.map_or((None, &**source), |(node, file)| (Some(node), file));
        let (name, path) = if file == "-" {
            ("stdin", "/dev/stdin")
        } else {
            (file, file)
        };
        draft.add_source(name, node, &read_file(path.as_ref())?)?;
    }
    draft.name = args.name.clone().unwrap_or(draft.name);
    draft.profile = args.profile.clone().unwrap_or(draft.profile);
    draft.rules = profile_file(&draft.profile, &args.file)?;
    draft.domain.clone_from(&args.domain);
    draft.install_dir = args.install_dir.clone().or(draft.install_dir);
    for (name, cidr) in &args.network {
        draft.add_network(name, cidr)?;
    }
    for (role, nodes) in [
        ("bootstrap", args.bootstrap.as_slice()),
        ("control-plane", &args.node),
        ("worker", &args.worker),
        ("etcd", &args.etcd),
    ] {
        for node in nodes {
            match node.split_once('=') {
                Some((name, hosts)) => draft.add_node(name, role, hosts.split(','))?,
                None => draft.add_node(node, role, [])?,
            }
        }
    }
    if args.node.is_empty() && args.bootstrap.is_none() && args.from.is_empty() {
        draft.add_this_host()?;
    }
    draft.settle()?;
    Ok(draft)
}

/// Nobody can look at the lines of a file that is not written.
fn without_lines(mut error: Error) -> Error {
    if let Error::Input(mistakes) = &mut error {
        for mistake in mistakes.iter_mut().filter(|one| one.file == UNWRITTEN) {
            mistake.line = 0;
        }
    }
    error
}

const UNWRITTEN: &str = "the cluster as given";

/// The profile, if `name` is a file's. As in the cluster file, it is relative to `cluster_file`.
fn profile_file(name: &str, cluster_file: &Path) -> Result<Option<Profile>, Error> {
    let path = cluster_file.with_file_name(name);
    if Profile::built_in_text(name).is_ok() || !path.exists() {
        return Ok(None);
    }
    Profile::parse(&path.to_string_lossy(), read_file(&path)?).map(Some)
}

/// In one step, since half a cluster file could pass for a whole one.
pub(super) fn write_new(path: &Path, text: &str) -> Result<(), Error> {
    let folder = path.parent().filter(|folder| *folder != Path::new(""));
    let folder = folder.unwrap_or(Path::new("."));
    let write = || {
        let everyone = Permissions::from_mode(0o666);
        let mut file = (tempfile::Builder::new().permissions(everyone)).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Error::argument(
            format!("{} already exists", path.display()),
            "edit it, or name another file with --file",
        ),
        _ => Error::io("write", path)(error),
    })
}

fn named(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
