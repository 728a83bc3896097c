//! What a dial saw. It holds no verdict.

use std::net::IpAddr;

use crate::x509::Certificate;

#[derive(Clone, Debug, Default)]
pub(crate) struct Observation {
    /// The address that the kernel picked.
    pub(crate) source: Option<IpAddr>,
    /// What the server presented, kept however the dial ended.
    pub(crate) chain: Vec<Certificate>,
    /// The DER names of the CAs that it takes; none if it asked for no certificate.
    pub(crate) asked_for: Option<Vec<Vec<u8>>>,
    pub(crate) tls: Option<&'static str>,
    pub(crate) ending: Ending,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It sent data after the handshake, with this status if that was HTTP.
    Answered(Option<u16>),
    /// No TCP connection, for the system's reason.
    NoConnection(String),
    /// Our own host could not dial, for the system's reason.
    NotDialled(String),
    NotTls,
    #[default]
    HandshakeStalled,
    /// It finished the handshake, and then no reply.
    ReplyStalled,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Alert(pub(crate) u8);

impl Alert {
    pub(crate) const UNKNOWN_CA: Self = Self(48);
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
