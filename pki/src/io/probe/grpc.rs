//! Asking an etcd port that speaks only gRPC. Each reply is given as its HTTP port would word it.

use std::io;

use hyper::Request;
use hyper::body::Bytes;
use prost::Message;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};

use super::http::LONGEST;
use crate::model::observation::{Ending, Reply};

/// Neither takes an argument, changes anything or needs a quorum.
#[derive(Clone, Copy, Debug)]
pub(super) enum Method {
    Status,
    MemberList,
}

/// Fails unless a gRPC server answers. An error of etcd's, as with RBAC, is an answer with no body.
pub(super) async fn call(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    authority: &str,
    method: Method,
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
        frame = exchange(client, request) => frame,
        never = drive => never,
    };
    let frame = (frame.map_err(io::Error::other)?).ok_or(io::ErrorKind::InvalidData)?;
    let body = (frame.get(EMPTY_MESSAGE.len()..)).and_then(|message| method.to_json(message));
    let reply = Reply {
        cluster_id: None,
        body: body.map(String::into_bytes).unwrap_or_default(),
        date: None,
    };
    Ok((Ending::Answered(Some(200)), reply))
}

/// None if the reply is not gRPC, or is too long.
async fn exchange(
    client: h2::client::SendRequest<Bytes>,
    request: Request<()>,
) -> Result<Option<Vec<u8>>, h2::Error> {
    let mut client = client.ready().await?;
    let (response, mut sending) = client.send_request(request, false)?;
    sending.send_data(Bytes::from_static(&EMPTY_MESSAGE), true)?;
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
    Ok(Some(frame))
}

impl Method {
    fn path(self) -> &'static str {
        match self {
            Self::Status => "/etcdserverpb.Maintenance/Status",
            Self::MemberList => "/etcdserverpb.Cluster/MemberList",
        }
    }

    fn to_json(self, message: &[u8]) -> Option<String> {
        let value = match self {
            Self::Status => json!({"etcdserver": Status::decode(message).ok()?.version}),
            Self::MemberList => serde_json::to_value(MemberList::decode(message).ok()?).ok()?,
        };
        Some(value.to_string())
    }
}

// The fields of etcd's `rpc.proto` that are read.

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Message, serde::Serialize)]
struct MemberList {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    members: Vec<Member>,
}

#[derive(Message, serde::Serialize)]
struct Header {
    #[prost(uint64, tag = "1")]
    cluster_id: u64,
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(Message, serde::Serialize)]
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
/// Not compressed, and of length 0.
const EMPTY_MESSAGE: [u8; 5] = [0; 5];
