//! What a dial saw. It holds no verdict.

use std::io::ErrorKind;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::timestamp::Timestamp;
use crate::x509::Certificate;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Observation {
    /// The address that the kernel picked.
    pub(crate) source: Option<IpAddr>,
    /// What the server presented, kept however the dial ended.
    pub(crate) chain: Vec<Certificate>,
    /// The DER names of the CAs that it takes; none if it asked for no certificate.
    pub(crate) asked_for: Option<Vec<Vec<u8>>>,
    pub(crate) tls: Option<String>,
    /// The application protocol that the server selected, if we offered any.
    pub(crate) protocol: Option<Vec<u8>>,
    pub(crate) reply: Reply,
    pub(crate) ending: Ending,
}

impl Observation {
    /// What a rehearsing node said of this call.
    pub(crate) fn peer_report(&self) -> Option<PeerReport> {
        self.protocol
            .as_ref()
            .filter(|protocol| protocol.starts_with(b"certspan-"))?;
        serde_json::from_slice(&self.reply.body).ok()
    }

    /// Whether the port took us in gRPC, and speaks no HTTP/1.1.
    pub(crate) fn is_grpc_only(&self) -> bool {
        self.protocol.as_deref() == Some(b"h2")
    }

    /// Only etcd answers `/version` like this.
    pub(crate) fn etcd_version(&self) -> Option<String> {
        let reply: serde_json::Value = serde_json::from_slice(&self.reply.body).ok()?;
        reply["etcdserver"].as_str().map(str::to_owned)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// etcd's `X-Etcd-Cluster-Id` header.
    pub(crate) cluster_id: Option<String>,
    pub(crate) body: Vec<u8>,
    /// The server's clock, from the `Date` header.
    pub(crate) date: Option<Timestamp>,
}

/// What a stand-in tells a caller whose chain it has verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PeerReport {
    /// False if etcd would refuse the caller for its source address.
    pub(crate) accepted: bool,
    pub(crate) source: IpAddr,
    /// The PTR names of `source`, if the verdict needed them.
    pub(crate) pointers: Vec<String>,
    pub(crate) clock: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ending {
    /// It sent data after the handshake, with this status if that was HTTP.
    Answered(Option<u16>),
    /// The same, but it is not what the service says: junk, or another program's reply.
    Foreign(Option<u16>),
    /// No TCP connection, for the system's reason.
    NoConnection(#[serde(with = "kind")] ErrorKind),
    /// The same, to a node that is known to be rehearsing.
    Blocked(#[serde(with = "kind")] ErrorKind),
    /// The same, to a node that never joined the rehearsal.
    NeverCame(#[serde(with = "kind")] ErrorKind),
    /// The kernel has no route, so no connection was tried.
    NoRoute,
    /// Our own host could not dial, for the system's reason.
    NotDialled(String),
    NotTls,
    #[default]
    HandshakeStalled,
    /// The handshake stalls, except in small packets.
    LargePacketsLost,
    /// It finished the handshake, and then no reply.
    ReplyStalled,
    /// Its reply went on past the limit.
    ReplyEndless,
    ClosedInHandshake,
    ClosedAfterHandshake,
    Alert(Alert),
    /// It does not hold the key of the certificate that it presented.
    BadSignature,
    Unparsable,
    ChainTooLarge,
    /// Any other breach of TLS, in rustls's words.
    Failed(String),
}

/// In a few words about the server, for where no finding is made of it.
impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Answered(Some(status)) | Self::Foreign(Some(status)) => {
                write!(f, "it answers {status}")
            }
            Self::NoConnection(kind) => kind.fmt(f),
            Self::Alert(alert) => f.write_str(&alert.logged_as()),
            Self::HandshakeStalled | Self::ReplyStalled => {
                f.write_str("it gives no answer in time")
            }
            Self::ClosedInHandshake | Self::ClosedAfterHandshake => {
                f.write_str("it closes the connection")
            }
            Self::NotDialled(why) | Self::Failed(why) => f.write_str(why),
            Self::NotTls => f.write_str("it does not speak TLS"),
            Self::ReplyEndless => f.write_str("its reply is past the limit of 1 MiB"),
            _ => f.write_str("its answer is not what was asked for"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Alert(pub(crate) u8);

impl Alert {
    pub(crate) const BAD_CERTIFICATE: Self = Self(42);
    pub(crate) const UNKNOWN_CA: Self = Self(48);
    pub(crate) const PROTOCOL_VERSION: Self = Self(70);
    pub(crate) const INTERNAL_ERROR: Self = Self(80);

    /// As Go logs it.
    pub(crate) fn logged_as(self) -> String {
        let name = match self.0 {
            40 => "handshake failure",
            42 => "bad certificate",
            43 => "unsupported certificate",
            44 => "revoked certificate",
            45 => "expired certificate",
            46 => "unknown certificate",
            48 => "unknown certificate authority",
            49 => "access denied",
            51 => "error decrypting message",
            70 => "protocol version not supported",
            80 => "internal error",
            112 => "unrecognized name",
            116 => "certificate required",
            other => return format!("remote error: tls: alert({other})"),
        };
        format!("remote error: tls: {name}")
    }
}

/// By its name, for the reasons that the checks tell apart.
mod kind {
    use std::io::ErrorKind::{self, *};

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(kind: &ErrorKind, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(kind)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<ErrorKind, D::Error> {
        let name = String::deserialize(from)?;
        let known = [
            ConnectionRefused,
            ConnectionReset,
            HostUnreachable,
            NetworkUnreachable,
            TimedOut,
            AddrNotAvailable,
            PermissionDenied,
        ];
        Ok(known
            .into_iter()
            .find(|kind| kind.to_string() == name)
            .unwrap_or(Other))
    }
}
