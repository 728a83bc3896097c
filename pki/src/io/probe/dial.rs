//! One call to a server, taken as far as proof that it accepted us.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::connection::{Manner, connect};
use super::grpc::Method;
use super::tls::Credential;
use crate::base::name::Host;
use crate::base::progress::Stage;
use crate::model::observation::{Ending, Observation};
use crate::model::profile::{Protocol, Service};
use crate::x509::Certificate;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Dial {
    /// A name is sent as SNI, and an address is not, as in Go.
    pub(crate) host: Host,
    pub(crate) address: SocketAddr,
    pub(crate) credential: Option<Credential>,
    /// Whether it offers TLS 1.2, and TLS 1.3. Both by default, as in Go.
    pub(crate) versions: (bool, bool),
    /// The application protocols of a rehearsal. Never h2: etcd's peer port would pick it, and
    /// not speak it.
    pub(crate) protocols: Vec<Vec<u8>>,
    /// For a path that is known to lose large packets.
    pub(crate) in_small_packets: bool,
    /// The address to call from, if the kernel is not to pick one.
    pub(crate) source: Option<IpAddr>,
    /// If set, the request goes only to a server that these CAs vouch for.
    pub(super) only_under: Option<Vec<Certificate>>,
    /// Sent after the handshake, which alone proves nothing.
    pub(super) request: Vec<u8>,
    pub(super) expects: Expects,
    /// The same question, for a port that turns out to speak only gRPC.
    method: Option<Method>,
}

/// What a reply must be like to come from the service that was meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Expects {
    Anything,
    Http,
    /// The JSON of etcd's `/version`.
    Version,
}

impl Dial {
    /// Without a `service`, it asks as one would ask etcd, and takes any server's reply.
    pub(crate) fn new(
        host: Host,
        address: SocketAddr,
        service: Option<&Service>,
        credential: Option<Credential>,
    ) -> Self {
        let protocol = service.map(|service| service.protocol);
        let probe = service.and_then(|service| service.probe.as_deref());
        Self::speaking(protocol, probe, host, address, credential)
    }

    /// `probe` is what to send, in the place of the protocol's usual question.
    pub(crate) fn speaking(
        protocol: Option<Protocol>,
        probe: Option<&str>,
        host: Host,
        address: SocketAddr,
        credential: Option<Credential>,
    ) -> Self {
        let mut dial = Self {
            host,
            address,
            credential,
            versions: (true, true),
            protocols: Vec::new(),
            in_small_packets: false,
            source: None,
            only_under: None,
            request: Vec::new(),
            expects: Expects::Anything,
            method: None,
        };
        if protocol == Some(Protocol::Tls) {
            dial.request = probe.unwrap_or_default().into();
            return dial;
        }
        dial = dial.asking(&format!("GET {}", probe.unwrap_or("/version")));
        if probe.is_none() && protocol.is_some_and(Protocol::is_etcd) {
            dial.expects = Expects::Version;
        }
        if matches!(protocol, None | Some(Protocol::EtcdClient)) {
            dial.method = Some(Method::Status);
        }
        dial
    }

    /// Makes this HTTP request, like `GET /members`, with no body.
    pub(crate) fn asking(mut self, request: &str) -> Self {
        const HEADERS: &str = "User-Agent: certspan\r\nContent-Length: 0\r\nConnection: close";
        let host = self.host.with_port(self.address.port());
        self.request = format!("{request} HTTP/1.1\r\nHost: {host}\r\n{HEADERS}\r\n\r\n").into();
        (self.expects, self.method) = (Expects::Http, None);
        self
    }

    /// Gets `path`, with a bearer token if there is one, from a server that `roots` vouch for.
    pub(crate) fn asking_as(self, path: &str, token: Option<&str>, roots: &[Certificate]) -> Self {
        let mut dial = self.asking(&format!("GET {path}"));
        if let Some(token) = token.filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            dial.request.truncate(dial.request.len() - 2);
            (dial.request).extend(format!("Authorization: Bearer {token}\r\n\r\n").bytes());
        }
        dial.only_under(roots.to_vec())
    }

    /// Makes this HTTP request with a JSON merge patch as its body.
    pub(crate) fn patching(self, path: &str, patch: &str) -> Self {
        let mut dial = self.asking(&format!("PATCH {path}"));
        let head = format!(
            "Content-Type: application/merge-patch+json\r\nContent-Length: {}",
            patch.len()
        );
        let request = String::from_utf8_lossy(&dial.request).replace("Content-Length: 0", &head);
        dial.request = (request + patch).into();
        dial
    }

    /// Sends nothing to a server that `roots` do not vouch for.
    pub(crate) fn only_under(self, roots: Vec<Certificate>) -> Self {
        Self {
            only_under: Some(roots),
            ..self
        }
    }

    /// Makes this call of etcd's client port, in gRPC alone.
    pub(crate) fn calling(self, method: Method) -> Self {
        Self {
            method: Some(method),
            request: Vec::new(),
            ..self
        }
    }

    /// Asks etcd's client port for its members. The reply is the JSON gateway's.
    pub(crate) fn asking_for_members(self) -> Self {
        Self {
            method: Some(Method::MemberList),
            ..self.asking("POST /v3/cluster/member/list")
        }
    }
}

/// Where dials are made from.
pub(crate) trait Vantage: Sync {
    fn dial_all(
        &self,
        dials: Vec<Dial>,
        timeout: Duration,
    ) -> impl Future<Output = Vec<Observation>> + Send;
}

/// This host.
pub(crate) struct Here;

impl Vantage for Here {
    async fn dial_all(&self, dials: Vec<Dial>, timeout: Duration) -> Vec<Observation> {
        dial_all(dials, timeout).await
    }
}

/// As many as the limit on open files allows.
pub(crate) fn dials_at_once() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    files.saturating_sub(SPARE_FILES).clamp(1, MOST_AT_ONCE) as usize
}

/// Makes all the dials at once, as far as the limit on open files allows. Dropping it ends them.
pub(crate) async fn dial_all(dials: Vec<Dial>, timeout: Duration) -> Vec<Observation> {
    let at_once = dials_at_once().min(dials.len());
    let lost = Observation {
        ending: Ending::NotDialled("the dial was cancelled".into()),
        ..Observation::default()
    };
    let mut observations = vec![lost; dials.len()];
    let stage = Arc::new(Stage::begin("dialling", dials.len()));
    let waiting = Arc::new(Mutex::new(dials.into_iter().enumerate()));
    // Each task takes the next dial itself, which wakes no other thread.
    let mut running = JoinSet::from_iter((0..at_once).map(|_| {
        let (stage, waiting) = (stage.clone(), waiting.clone());
        let next = move || {
            waiting
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .next()
        };
        async move {
            let mut seen = Vec::new();
            while let Some((index, one)) = next() {
                seen.push((index, stage.step(dial(one, timeout).await)));
            }
            seen
        }
    }));
    while let Some(seen) = running.join_next().await {
        for (index, observation) in seen.into_iter().flatten() {
            observations[index] = observation;
        }
    }
    observations
}

/// Connects again where one connection cannot tell two causes apart.
async fn dial(mut dial: Dial, timeout: Duration) -> Observation {
    if let Some(method) = dial.method.as_ref().filter(|_| dial.request.is_empty()) {
        return connect(&dial, Manner::Grpc(method), timeout).await;
    }
    let mut seen = connect(&dial, Manner::Request, timeout).await;
    if seen.ending == Ending::HandshakeStalled && !dial.in_small_packets {
        // Brief, so that a silent server costs little more than one timeout.
        dial.in_small_packets = true;
        let small = connect(&dial, Manner::Request, timeout / 5).await;
        if small.chain.is_empty() {
            return seen;
        }
        // It may only have woken up meanwhile, as etcd does once it has a quorum.
        dial.in_small_packets = false;
        seen = connect(&dial, Manner::Request, timeout).await;
        if seen.ending == Ending::HandshakeStalled {
            let ending = Ending::LargePacketsLost;
            return Observation { ending, ..small };
        }
    }
    // A gRPC-only port closes on a caller that offers no h2, just as etcd does on a revoked one.
    // Older ones answer in HTTP/2, and etcd's gRPC proxy has no `/version`.
    let may_want_grpc = seen.protocol.is_none()
        && matches!(
            seen.ending,
            Ending::ClosedAfterHandshake | Ending::Foreign(None | Some(404))
        );
    let Some(method) = dial.method.as_ref().filter(|_| may_want_grpc) else {
        return seen;
    };
    let second = connect(&dial, Manner::Grpc(method), timeout).await;
    match second.ending {
        Ending::Answered(_) if seen.ending == Ending::Foreign(Some(404)) => Observation {
            protocol: None,
            ..second
        },
        // With no verdict from the second, the first one's close proves nothing.
        Ending::Answered(_)
        | Ending::NotDialled(_)
        | Ending::HandshakeStalled
        | Ending::ReplyStalled => second,
        _ => seen,
    }
}

/// For the resolver, the runtime and the caller.
const SPARE_FILES: u64 = 96;
/// More would spend each other's timeouts waiting for a core.
const MOST_AT_ONCE: u64 = 256;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::ServerConfig;
    use rustls::sign::SingleCertAndKey;
    use rustls::version::{TLS12, TLS13};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::base::timestamp::Timestamp;
    use crate::judge::transport;
    use crate::report::Code;
    use crate::x509::crypto::{KeyAlgorithm, PrivateKey};
    use crate::x509::{DistinguishedName, Template, mint};

    async fn serve(version: &'static rustls::SupportedProtocolVersion) -> SocketAddr {
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        let template = Template {
            subject: DistinguishedName::new("server", &[]),
            sans: Vec::new(),
            purposes: Vec::new(),
            authority: None,
            not_before: Timestamp::now(),
            not_after: Timestamp::now(),
        };
        let leaf = mint(&template, key.public_key(), None, &key).unwrap();
        let pair = Credential::new("server", &[leaf], &key).unwrap().0;
        let config = ServerConfig::builder_with_provider(super::super::tls::provider())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if let Ok(mut tls) = acceptor.accept(stream).await {
                    tls.read_buf(&mut Vec::with_capacity(1024)).await.unwrap();
                    tls.write_all(b"HTTP/1.1 204 \r\n\r\n").await.unwrap();
                    let _ = tls.shutdown().await;
                }
            }
        });
        address
    }

    #[tokio::test]
    async fn a_dial_offers_only_its_versions() {
        for (server, versions, agreed) in [
            (&TLS12, (true, true), Some("1.2")),
            (&TLS12, (true, false), Some("1.2")),
            (&TLS12, (false, true), None),
            (&TLS13, (true, true), Some("1.3")),
            (&TLS13, (false, true), Some("1.3")),
            (&TLS13, (true, false), None),
        ] {
            let address = serve(server).await;
            let mut one = Dial::new(Host::Ip(address.ip()), address, None, None);
            one.versions = versions;
            let seen = dial(one, Duration::from_secs(60)).await;
            let code = agreed.is_none().then_some(Code::TlsMismatch);
            assert_eq!(
                (seen.tls.as_deref(), transport::code(&seen)),
                (agreed, code),
                "{seen:?}"
            );
        }
    }
}
