//! The agent: what `apply`, `adopt` and `doctor` run on each host.
//!
//! It reports, and does one small thing when it is asked to. Every decision is the caller's.

mod control;
pub(crate) mod daemons;
mod data_dir;
mod etcd;
mod home;
mod kubeadm;
mod look;
mod proof;
pub(crate) mod requests;
mod visit;
mod wanted;

use std::io;

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use zeroize::Zeroizing;

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::io::host;
use crate::io::install::Target;
use crate::io::probe::dial_all;
use crate::io::remote::{HELLO, Request, SILENCE, read_line};
use crate::io::servers;
use crate::ops::doctor::{Examine, Snapshot};
use crate::ops::kubernetes::{self, Direct};
use requests::*;
use visit::Visit;

/// Answers another host's `apply`, `adopt` or `doctor`, until `input` ends. `certspan agent` is
/// this on standard input and output.
///
/// Whoever writes to `input` can do all that this process can. Run it as root, and only at the
/// far end of a [`Transport`](crate::Transport).
pub async fn serve(
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> Result<(), Error> {
    let (mut input, mut visit) = (BufReader::new(input), None);
    let mut reply = Zeroizing::new(format!("\n{HELLO}").into_bytes());
    loop {
        reply.push(b'\n');
        let written = output.write_all(&reply).await.and(output.flush().await);
        written.map_err(Error::io("write to", "the caller".as_ref()))?;
        let Some(line) = next_request(&mut input).await else {
            return Ok(());
        };
        // A caller that has been killed must not leave this host locked.
        tokio::select! {
            biased;
            answered = answer(&line, &mut visit) => reply = answered,
            _ = next_request(&mut input) => return Ok(()),
        }
    }
}

/// Empty lines only show that the caller is still there.
async fn next_request(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Zeroizing<Vec<u8>>> {
    loop {
        let line = tokio::time::timeout(SILENCE, read_line(input))
            .await
            .ok()?
            .ok()?;
        if line.len() > 1 {
            return Some(line);
        }
    }
}

async fn answer(line: &[u8], visit: &mut Option<Visit>) -> Zeroizing<Vec<u8>> {
    let (name, json) = line.split_at(memchr::memchr(b' ', line).unwrap_or(0));
    macro_rules! on {
        ($kind:ty, |$request:pat_param| $work:expr) => {
            if name == <$kind>::NAME.as_bytes() {
                let Ok($request) = serde_json::from_slice::<$kind>(json) else {
                    return encode::<()>(Err(NOT_UNDERSTOOD.into()));
                };
                return encode::<<$kind as Request>::Reply>(async { Ok($work) }.await);
            }
        };
    }
    on!(Examine, |ask| Snapshot::take(
        servers::on_this_host(&[])?,
        ask.timeout
    )
    .await);
    on!(Describe, |_| describe()?);
    on!(Fetch, |ask| fetch(&ask.0)?);
    on!(ListNodes, |ask| list_nodes(&ask.0).await?);
    on!(DialAll, |ask| dial_all(ask.dials, ask.timeout).await);
    on!(Begin, |ask| {
        *visit = Visit::begin(ask).await?;
        visit.is_some()
    });
    if let Some(visit) = visit {
        on!(MakeRequests, |ask| visit.make_requests(ask.rekey)?);
        on!(Offer, |offer| visit.take(offer)?);
        on!(Look, |ask| visit.home()?.look(ask.dials).await?);
        on!(IsBlank, |_| visit.home()?.is_blank()?);
        on!(Stage, |_| visit.stage()?);
        on!(Install, |ask| visit.install(ask.only_leaves)?);
        on!(Commit, |_| visit.commit()?);
        on!(RollBack, |_| visit.roll_back()?);
        on!(Restart, |ask| visit.restart(&ask).await?);
        on!(Stop, |ask| visit.home()?.stop(&ask.0).await?);
        on!(Prove, |ask| visit.home()?.prove(&ask).await?.err());
        on!(AskEtcd, |ask| visit
            .home()?
            .health(ask.admin.as_ref())
            .await);
        on!(ChangeMember, |ask| visit
            .home()?
            .change_member(ask)
            .await
            .err());
        on!(AskApi, |ask| visit.home()?.ask_api(&ask).await?);
        on!(Rehearse, |ask| visit.rehearse(ask.wait).await?);
        on!(Validate, |ask| visit.validate(ask).await?);
    }
    encode::<()>(Err(NOT_UNDERSTOOD.into()))
}

fn encode<T: serde::Serialize>(reply: Result<T, Trouble>) -> Zeroizing<Vec<u8>> {
    let reply = reply.map_err(|trouble| trouble.0);
    serde_json::to_vec(&reply).unwrap_or_default().into()
}

fn describe() -> Result<Description, Error> {
    Ok(Description {
        addresses: host::addresses()?,
        clock: Timestamp::now(),
        is_root: rustix::process::geteuid().is_root(),
    })
}

fn fetch(paths: &[String]) -> Result<Parcel, Error> {
    let mut files = Parcel::default();
    for path in paths {
        if let Some(file) = Target::of(path).read()? {
            files.0.put(path, file);
        }
    }
    Ok(files)
}

async fn list_nodes(kubeconfig: &str) -> Result<Vec<ListedNode>, Trouble> {
    let file = Target::of(kubeconfig)
        .read()?
        .ok_or(format!("{kubeconfig} is missing"))?;
    let api = Direct::of(file.bytes()).await.ok_or(format!(
        "{kubeconfig} has no server, certificate and key to dial with"
    ))?;
    let listed = kubernetes::each(&api, "/api/v1/nodes", |node| {
        let internal = kubernetes::items(&node["status"]["addresses"])
            .iter()
            .filter(|own| own["type"] == "InternalIP");
        Some(ListedNode {
            name: kubernetes::name(node).to_owned(),
            addresses: internal
                .filter_map(|own| own["address"].as_str()?.parse().ok())
                .collect(),
            is_control_plane: node["metadata"]["labels"]
                .get("node-role.kubernetes.io/control-plane")
                .is_some(),
        })
    });
    Ok(listed.await?)
}

/// Why a request failed, for a person to read.
struct Trouble(String);

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<String> for Trouble {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Trouble {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

const NOT_UNDERSTOOD: &str =
    "the agent does not understand this request; both ends must be of one release";
