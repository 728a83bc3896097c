//! One TLS connection of a dial.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, InvalidMessage};
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use super::dial::{Dial, Expects};
use super::tls::Recorder;
use super::{grpc, http};
use crate::base::timestamp::Timestamp;
use crate::model::observation::{Alert, Ending, Observation};
use crate::x509::Purpose;
use crate::x509::verify::{covers, verify};

/// How the dial's question is put.
#[derive(Clone, Copy)]
pub(super) enum Manner<'a> {
    Request,
    Grpc(&'a grpc::Method),
}

pub(super) async fn connect(dial: &Dial, manner: Manner<'_>, timeout: Duration) -> Observation {
    let deadline = Instant::now() + timeout;
    let unconnected = |ending| Observation {
        ending,
        ..Observation::default()
    };
    let stream = match timeout_at(deadline, open(dial)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error))
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::MFILE | Errno::NFILE)
            ) =>
        {
            return unconnected(Ending::NotDialled(error.to_string()));
        }
        Ok(Err(error)) => return unconnected(Ending::NoConnection(error.kind())),
        Err(_) => return unconnected(Ending::NoConnection(io::ErrorKind::TimedOut)),
    };
    let _ = stream.set_nodelay(true);
    let source = stream
        .local_addr()
        .ok()
        .map(|local| local.ip().to_canonical());
    let recorder = Recorder::new(dial.credential.clone());
    let mut observation = Observation {
        source,
        ..Observation::default()
    };
    let ending = converse(
        stream,
        (dial, manner),
        &recorder,
        deadline,
        &mut observation,
    )
    .await;
    tracing::debug!(address = %dial.address, ?ending, "dialled");
    let seen = recorder.seen().clone();
    Observation {
        chain: seen.chain,
        asked_for: seen.asked_for,
        tls: seen.tls.map(str::to_owned),
        ending,
        ..observation
    }
}

async fn open(dial: &Dial) -> io::Result<TcpStream> {
    let socket = match dial.address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    if dial.in_small_packets {
        // It is announced, so the server's packets are small too.
        SockRef::from(&socket).set_tcp_mss(SMALL_SEGMENT)?;
    }
    if let Some(source) = dial.source {
        socket.bind((source, 0).into())?;
    }
    socket.connect(dial.address).await
}

async fn converse(
    stream: TcpStream,
    (dial, manner): (&Dial, Manner<'_>),
    recorder: &Arc<Recorder>,
    deadline: Instant,
    seen: &mut Observation,
) -> Ending {
    let connector = match recorder.config(dial.versions) {
        Ok(mut config) => {
            config.alpn_protocols = offer(dial, manner);
            TlsConnector::from(Arc::new(config))
        }
        Err(error) => return Ending::NotDialled(error.to_string()),
    };
    let name = ServerName::try_from(dial.host.to_string()).unwrap_or(dial.address.ip().into());
    let began = Instant::now();
    let closed = || match began.elapsed() >= SERVER_GAVE_UP && recorder.seen().chain.is_empty() {
        true => Ending::HandshakeStalled,
        false => Ending::ClosedInHandshake,
    };
    let mut queued = 0;
    // Queued now, the request shares a packet with the end of the handshake.
    let handshake = connector.connect_with(name, stream, |connection| {
        if matches!(manner, Manner::Request) && dial.only_under.is_none() {
            queued = connection.writer().write(&dial.request).unwrap_or_default();
        }
    });
    let mut tls = match timeout_at(deadline, handshake).await {
        Ok(Ok(tls)) => tls,
        Ok(Err(error)) => return classify(&error).unwrap_or_else(closed),
        Err(_) => return Ending::HandshakeStalled,
    };
    if let Some(roots) = &dial.only_under {
        let chain = recorder.seen().chain.clone();
        let is_trusted = verify(&chain, roots, Some(Purpose::Server), Timestamp::now())
            .faults
            .is_empty();
        if !is_trusted || !chain.first().is_some_and(|leaf| covers(leaf, &dial.host)) {
            return Ending::NotDialled("the server is not trusted".into());
        }
    }
    let selected = tls.get_ref().1.alpn_protocol();
    seen.protocol = selected.filter(|name| *name != HTTP_1).map(<[u8]>::to_vec);
    let speaks_h2 = seen.is_grpc_only();
    let exchange = async {
        if let Manner::Grpc(method) = manner {
            if !speaks_h2 {
                return Err(io::ErrorKind::Unsupported.into());
            }
            // Boxed, or every dial would carry the room for HTTP/2.
            let host = dial.host.with_port(dial.address.port());
            return Box::pin(grpc::call(tls, &host, method)).await;
        }
        // If the server has already hung up, its alert is still there to be read.
        let _ = tls.write_all(&dial.request[queued..]).await;
        let _ = tls.flush().await;
        let reply = http::read(&mut tls).await;
        let _ = tls.shutdown().await;
        reply.map(|(ending, reply)| match ending {
            Ending::Answered(status) if is_foreign(dial.expects, status, &reply.body) => {
                (Ending::Foreign(status), reply)
            }
            _ => (ending, reply),
        })
    };
    match timeout_at(deadline, exchange).await {
        Ok(Ok((ending, reply))) => {
            seen.reply = reply;
            ending
        }
        Ok(Err(error)) => classify(&error).unwrap_or(Ending::ClosedAfterHandshake),
        // With nothing asked, silence is all that an accepted client hears.
        Err(_) if dial.request.is_empty() => Ending::Answered(None),
        Err(_) => Ending::ReplyStalled,
    }
}

/// Go's post-quantum key share makes its hello longer than one packet, so it is lost on paths that
/// a short one passes. ring has no such share; names that no server selects take up the room.
fn offer(dial: &Dial, manner: Manner) -> Vec<Vec<u8>> {
    let mut names = match (manner, dial.expects) {
        (Manner::Grpc(_), _) => return vec![b"h2".to_vec()],
        _ if !dial.protocols.is_empty() => dial.protocols.clone(),
        // A server of another protocol may refuse any name but its own.
        (_, Expects::Anything) => return Vec::new(),
        _ => vec![HTTP_1.to_vec()],
    };
    // Go has the key share only with TLS 1.3.
    if dial.versions.1 {
        names.extend((b'a'..=b'e').map(|letter| vec![letter; 255]));
    }
    names
}

/// Whether a reply shows neither that the service accepted us, nor that it refused us.
fn is_foreign(expects: Expects, status: Option<u16>, body: &[u8]) -> bool {
    let is_about_us = || memchr::memmem::find(body, b"SSL certificate").is_some();
    match (expects, status) {
        (Expects::Anything, _) => false,
        // nginx refuses a certificate like this, after the handshake.
        (_, Some(495 | 496)) => false,
        (_, Some(400)) => !is_about_us(),
        (Expects::Version, _) => status != Some(200) || !body.starts_with(b"{"),
        // A proxy with nothing behind it. A server's own 503, like etcd's `/health`, is no web page.
        (_, None | Some(502 | 504)) => true,
        (_, Some(503)) => body.starts_with(b"<"),
        _ => false,
    }
}

/// None if the connection simply ended.
fn classify(error: &io::Error) -> Option<Ending> {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage as Invalid};
    Some(match error.get_ref()?.downcast_ref::<rustls::Error>()? {
        AlertReceived(alert) => Ending::Alert(Alert((*alert).into())),
        InvalidCertificate(CertificateError::BadSignature) => Ending::BadSignature,
        InvalidCertificate(_) => Ending::Unparsable,
        Invalid(
            InvalidMessage::HandshakePayloadTooLarge | InvalidMessage::CertificatePayloadTooLarge,
        ) => Ending::ChainTooLarge,
        Invalid(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion) => {
            Ending::NotTls
        }
        other => Ending::Failed(other.to_string()),
    })
}

/// A server that hangs up after this long was waiting too. etcd's peer port waits five seconds.
const SERVER_GAVE_UP: Duration = Duration::from_secs(4);
const HTTP_1: &[u8] = b"http/1.1";
/// What every IPv4 host must take.
const SMALL_SEGMENT: u32 = 536;
