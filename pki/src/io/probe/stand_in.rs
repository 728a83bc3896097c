//! A listener that accepts and refuses callers as etcd would.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::server::Acceptor;
use rustls::sign::SingleCertAndKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::client_verifier::ClientVerifier;
use super::tls::{self, Credential};
use super::{Rendezvous, Resolver};
use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::judge::{ClusterFiles, Judge, Lookups, accepts_source};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::model::observation::PeerReport;
use crate::model::profile::Protocol;
use crate::model::topology::Listener;
use crate::x509::Certificate;

/// Serves a node's certificates on its real ports, in place of its servers, until it is dropped.
#[derive(Debug)]
pub struct StandIn {
    listeners: JoinSet<()>,
}

impl StandIn {
    /// Binds each service of `node`, with the files of `nodes/NODE` in `inventory`.
    pub async fn start(
        cluster: &Cluster,
        inventory: &Inventory,
        node: &str,
    ) -> Result<Self, Error> {
        let (cluster, node) = (&*cluster.0, cluster.0.node_index(node)?);
        let blueprint = Blueprint::expand(cluster)?;
        let mut judge = Judge::new(Some(cluster), Timestamp::now());
        let mut files = ClusterFiles::load_store(&mut judge, &blueprint, inventory, &[node]);
        files.load_keys(&judge, &blueprint, inventory, node);
        let role = Role {
            rendezvous: None,
            resolver: Resolver::Fixed(HashMap::new()),
            clock_offset: 0,
        };
        let mut stand_in = Self::idle();
        for route in blueprint.routes.iter() {
            let Some(server) = route.server(node) else {
                continue;
            };
            let service = Service::load(&blueprint, &judge, &files, (node, route.service), &role)?
                .ok_or_else(|| Error::Unusable {
                    path: blueprint.leaf(server.leaf).path().to_owned(),
                    cause: "it, its key or its CA bundle cannot be loaded".into(),
                    help: "run `certspan issue`".into(),
                })?;
            for address in &cluster.nodes[node].addresses {
                let address = SocketAddr::new(*address, cluster.ports[route.service]);
                let socket = TcpListener::bind(address).await;
                stand_in.serve(
                    socket.map_err(Error::io("listen on", address.to_string().as_ref()))?,
                    service.clone(),
                );
            }
        }
        Ok(stand_in)
    }

    pub(crate) fn idle() -> Self {
        Self {
            listeners: JoinSet::new(),
        }
    }

    pub(crate) fn serve(&mut self, socket: TcpListener, service: Service) {
        self.listeners.spawn(listen(socket, service));
    }

    /// Like dropping it, but returns only once its ports are free.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
    }
}

/// How a stand-in behaves, whichever service it serves.
#[derive(Clone)]
pub(crate) struct Role {
    pub(crate) rendezvous: Option<Arc<Rendezvous>>,
    /// For the source rule.
    pub(crate) resolver: Resolver,
    /// Seconds to add to this host's clock.
    pub(crate) clock_offset: i64,
}

#[derive(Clone)]
pub(crate) struct Service {
    config: Arc<ServerConfig>,
    verifier: Arc<ClientVerifier>,
    role: Role,
}

impl Service {
    /// None if the node's certificate, key or bundle for it did not load.
    pub(crate) fn load(
        blueprint: &Blueprint,
        judge: &Judge,
        files: &ClusterFiles,
        (node, service): (usize, usize),
        role: &Role,
    ) -> Result<Option<Self>, Error> {
        let parts = blueprint.routes[service]
            .server(node)
            .and_then(|Listener { leaf, trust }| {
                Some((
                    leaf,
                    files.identity(leaf)?,
                    files.keys.get(&leaf)?,
                    files.trust(trust)?,
                ))
            });
        let Some((leaf, identity, key, trust)) = parts else {
            return Ok(None);
        };
        let trust = judge.trust(trust).clone();
        let checks_source =
            blueprint.cluster.profile.services[service].protocol == Protocol::EtcdPeer;
        let verifier = Arc::new(ClientVerifier {
            names: trust
                .roots
                .iter()
                .map(|ca| ca.subject().der().to_vec().into())
                .collect(),
            trust,
            checks_source,
            waives_new_rules: checks_source || judge.is_etcd_only(identity),
            clock_offset: role.clock_offset,
        });
        let credential = Credential::new(
            blueprint.leaf(leaf).path(),
            judge.identity(identity).chain(),
            key,
        )?;
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::crypto("a TLS listener"))?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(credential.0)));
        Ok(Some(Self {
            config: Arc::new(config),
            verifier,
            role: role.clone(),
        }))
    }

    async fn answer(self, stream: TcpStream, source: IpAddr) -> Option<()> {
        let (mut tls, is_rehearsal) = self.shake_hands(stream).await?;
        let leaf =
            Certificate::from_der(tls.get_ref().1.peer_certificates()?.first()?.to_vec()).ok()?;
        // Like etcd, it makes these two checks after the handshake, and closes without an alert.
        let revoked = self.verifier.trust.revoked.as_ref();
        let is_revoked = revoked.is_some_and(|list| list.contains(&leaf));
        let report = self.report_on(&leaf, source).await;
        if !is_revoked && (report.accepted || is_rehearsal) {
            let mut request = Vec::with_capacity(1024);
            tls.read_buf(&mut request).await.ok()?;
            // A running member may call too. Answered 403 or 410, it would take itself for removed and stop.
            let is_probe = request.starts_with(b"GET /version ")
                || memchr::memmem::find(&request, AGENT).is_some();
            let status = if is_probe {
                "200 OK"
            } else {
                "503 Service Unavailable"
            };
            let body = serde_json::to_string(&report).ok()?;
            let reply = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            tls.write_all(reply.as_bytes()).await.ok()?;
        }
        tls.shutdown().await.ok()
    }

    /// Also says whether the caller is a rehearsing peer.
    async fn shake_hands(&self, stream: TcpStream) -> Option<(TlsStream<TcpStream>, bool)> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream)
            .await
            .ok()?;
        let offer: Vec<Vec<u8>> = start
            .client_hello()
            .alpn()
            .into_iter()
            .flatten()
            .map(<[u8]>::to_vec)
            .collect();
        let Some((exchange, said, selected)) =
            self.role.rendezvous.as_ref().and_then(|r| r.answer(&offer))
        else {
            return Some((start.into_stream(self.config.clone()).await.ok()?, false));
        };
        let mut config = ServerConfig::clone(&self.config);
        config.alpn_protocols = vec![selected.to_vec()];
        let tls = start.into_stream(Arc::new(config)).await;
        // Even a caller that is refused has had our answer by now.
        exchange.record(Some(said));
        Some((tls.ok()?, true))
    }

    async fn report_on(&self, leaf: &Certificate, source: IpAddr) -> PeerReport {
        let mut lookups = Lookups::default();
        if self.verifier.checks_source {
            lookups = self
                .role
                .resolver
                .for_source(leaf, source, DNS_PATIENCE)
                .await;
        }
        PeerReport {
            accepted: !self.verifier.checks_source || accepts_source(leaf, source, &lookups),
            source,
            pointers: lookups.reverse.remove(&source).unwrap_or_default(),
            clock: Timestamp::now().shifted(self.verifier.clock_offset),
        }
    }
}

async fn listen(listener: TcpListener, service: Service) {
    let mut calls = JoinSet::new();
    let mut oldest_first = VecDeque::new();
    loop {
        let Ok((stream, caller)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let call = service.clone().answer(stream, caller.ip().to_canonical());
        oldest_first.push_back(calls.spawn(tokio::time::timeout(PATIENCE, call)));
        while calls.try_join_next().is_some() {}
        // Idle junk must not use up the files that real callers need.
        oldest_first.retain(|call| !call.is_finished());
        if oldest_first.len() > MOST_CALLS {
            oldest_first.pop_front().inspect(AbortHandle::abort);
        }
    }
}

const AGENT: &[u8] = b"User-Agent: certspan";
const PATIENCE: Duration = Duration::from_secs(30);
/// Less than a caller's default `--timeout`, so that silent DNS still gives a verdict.
const DNS_PATIENCE: Duration = Duration::from_secs(3);
const MOST_CALLS: usize = 128;
