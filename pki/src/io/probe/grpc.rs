//! Asking etcd in gRPC. Each reply is given as its HTTP port would word it.

use std::io;

use hyper::Request;
use hyper::body::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};

use super::http::LONGEST;
use crate::model::membership::Id;
use crate::model::observation::{Ending, Reply};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Method {
    /// This and `MemberList` need no quorum.
    Status,
    MemberList,
    /// A linearizable read, which ends only once the member has all that a quorum has committed.
    Read,
    /// With its peer URL.
    AddLearner(String),
    Promote(Id),
    Update(Id, String),
    Remove(Id),
}

/// Fails unless a gRPC server answers. An error of etcd's, as with RBAC, is an answer with `error`.
pub(super) async fn call(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    authority: &str,
    method: &Method,
) -> io::Result<(Ending, Reply)> {
    let (client, connection) = (h2::client::handshake(stream).await).map_err(io::Error::other)?;
    let request = Request::post(format!("https://{authority}{}", method.path()))
        .header("content-type", CONTENT_TYPE)
        .header("te", "trailers")
        .header("user-agent", "certspan")
        .body(())
        .map_err(io::Error::other)?;
    // What arrived before the connection ended can still be read.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    let frame = tokio::select! {
        frame = exchange(client, request, method.message()) => frame,
        never = drive => never,
    };
    let (frame, error) = (frame.map_err(io::Error::other)?).ok_or(io::ErrorKind::InvalidData)?;
    let body = match error {
        Some(error) => Some(json!({"error": error}).to_string()),
        None => (frame.get(FRAME_HEAD..)).and_then(|message| method.to_json(message)),
    };
    let reply = Reply {
        cluster_id: None,
        body: body.map(String::into_bytes).unwrap_or_default(),
        date: None,
    };
    Ok((Ending::Answered(Some(200)), reply))
}

/// The reply's frame, and its error if it has one. None if it is not gRPC, or is too long.
async fn exchange(
    client: h2::client::SendRequest<Bytes>,
    request: Request<()>,
    message: Vec<u8>,
) -> Result<Option<(Vec<u8>, Option<String>)>, h2::Error> {
    let mut client = client.ready().await?;
    let (response, mut sending) = client.send_request(request, false)?;
    let length = (message.len() as u32).to_be_bytes();
    sending.send_data([&[0][..], &length, &message].concat().into(), true)?;
    let (head, mut body) = response.await?.into_parts();
    let kind = head.headers.get("content-type");
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(CONTENT_TYPE.as_bytes())) {
        return Ok(None);
    }
    let mut frame = Vec::new();
    while let Some(Ok(chunk)) = body.data().await {
        frame.extend_from_slice(&chunk);
        if frame.len() > LONGEST {
            return Ok(None);
        }
        let _ = body.flow_control().release_capacity(chunk.len());
    }
    let trailers = body.trailers().await.ok().flatten().unwrap_or(head.headers);
    let has_failed = trailers
        .get("grpc-status")
        .is_some_and(|status| status != "0");
    let error = trailers
        .get("grpc-message")
        .map_or(&[][..], |text| text.as_bytes());
    Ok(Some((
        frame,
        has_failed.then(|| String::from_utf8_lossy(error).into()),
    )))
}

impl Method {
    fn path(&self) -> &'static str {
        match self {
            Self::Status => "/etcdserverpb.Maintenance/Status",
            Self::MemberList => "/etcdserverpb.Cluster/MemberList",
            Self::Read => "/etcdserverpb.KV/Range",
            Self::AddLearner(_) => "/etcdserverpb.Cluster/MemberAdd",
            Self::Promote(_) => "/etcdserverpb.Cluster/MemberPromote",
            Self::Update(..) => "/etcdserverpb.Cluster/MemberUpdate",
            Self::Remove(_) => "/etcdserverpb.Cluster/MemberRemove",
        }
    }

    fn message(&self) -> Vec<u8> {
        let member = |id: &Id, peer_urls| {
            MemberRequest {
                id: id.0,
                peer_urls,
            }
            .encode_to_vec()
        };
        match self {
            Self::Status | Self::MemberList => Vec::new(),
            Self::Read => Range {
                key: "health".into(),
                count_only: true,
            }
            .encode_to_vec(),
            Self::AddLearner(url) => MemberAdd {
                peer_urls: vec![url.clone()],
                is_learner: true,
            }
            .encode_to_vec(),
            Self::Update(id, url) => member(id, vec![url.clone()]),
            Self::Promote(id) | Self::Remove(id) => member(id, Vec::new()),
        }
    }

    fn to_json(&self, message: &[u8]) -> Option<String> {
        let value = match self {
            Self::Status => serde_json::to_value(Status::decode(message).ok()?).ok()?,
            Self::MemberList => serde_json::to_value(MemberList::decode(message).ok()?).ok()?,
            _ => json!({}),
        };
        Some(value.to_string())
    }
}

// The fields of etcd's `rpc.proto` that are used.

#[derive(Message)]
struct Range {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bool, tag = "9")]
    count_only: bool,
}

#[derive(Message)]
struct MemberAdd {
    #[prost(string, repeated, tag = "1")]
    peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    is_learner: bool,
}

/// To promote, update or remove one.
#[derive(Message)]
struct MemberRequest {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, repeated, tag = "2")]
    peer_urls: Vec<String>,
}

#[derive(Message, Serialize)]
struct Status {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(string, tag = "2")]
    #[serde(rename = "etcdserver")]
    version: String,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message, Serialize)]
struct MemberList {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    members: Vec<Member>,
}

#[derive(Message, Serialize)]
struct Header {
    #[prost(uint64, tag = "1")]
    cluster_id: u64,
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(Message, Serialize)]
struct Member {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "3")]
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

const CONTENT_TYPE: &str = "application/grpc";
/// Whether a message is compressed, and its length.
const FRAME_HEAD: usize = 5;
