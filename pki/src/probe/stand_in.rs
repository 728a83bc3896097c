//! A listener that accepts and refuses callers as etcd would.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::tls::{self, Credential};
use crate::blueprint::Blueprint;
use crate::checks::{ClusterFiles, Judge, Lookups, Trust, accepts_source};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::inventory::Inventory;
use crate::profile::Protocol;
use crate::timestamp::Timestamp;
use crate::verify::verify;
use crate::x509::{Certificate, Purpose};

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
        let mut listeners = JoinSet::new();
        for (address, service) in services(cluster, inventory, node)? {
            let bound = TcpListener::bind(address).await;
            listeners.spawn(listen(
                bound.map_err(Error::io("listen on", address.to_string().as_ref()))?,
                service,
            ));
        }
        Ok(Self { listeners })
    }

    /// Like dropping it, but returns only once its ports are free.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
    }
}

#[derive(Clone)]
struct Service {
    acceptor: TlsAcceptor,
    gate: Arc<Gate>,
}

fn services(
    cluster: &Cluster,
    inventory: &Inventory,
    node: &str,
) -> Result<Vec<(SocketAddr, Service)>, Error> {
    let (cluster, node) = (&*cluster.0, cluster.0.node_index(node)?);
    let blueprint = Blueprint::expand(cluster)?;
    let mut judge = Judge::new(Some(cluster), Timestamp::now());
    let files = ClusterFiles::load_store(&mut judge, &blueprint, inventory, &[node]);
    let mut services = Vec::new();
    for route in &blueprint.routes {
        let Some(server) = route.server(node) else {
            continue;
        };
        let path = blueprint.leaf(server.leaf).path();
        let (Some(identity), Some(key), Some(trust)) = (
            files.identity(server.leaf),
            files.keys.get(&server.leaf),
            files.trust(server.trust),
        ) else {
            return Err(Error::Unusable {
                path: path.to_owned(),
                cause: "it, its key or its CA bundle cannot be loaded".into(),
                help: "run `certspan issue`".into(),
            });
        };
        let trust = judge.trust(trust).clone();
        let gate = Arc::new(Gate {
            names: trust
                .roots
                .iter()
                .map(|ca| ca.subject().der().to_vec().into())
                .collect(),
            trust,
            checks_source: cluster.profile.services[route.service].protocol == Protocol::EtcdPeer,
        });
        let credential = Credential::new(path, judge.identity(identity).chain(), key)?;
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::crypto("a TLS listener"))?
            .with_client_cert_verifier(gate.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(credential.0)));
        let service = Service {
            acceptor: TlsAcceptor::from(Arc::new(config)),
            gate,
        };
        let addresses = cluster.nodes[node].addresses.iter();
        services.extend(addresses.map(|address| {
            (
                (*address, cluster.ports[route.service]).into(),
                service.clone(),
            )
        }));
    }
    Ok(services)
}

async fn listen(listener: TcpListener, service: Service) {
    const PATIENCE: Duration = Duration::from_secs(10);
    let mut calls = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, caller)) => drop(calls.spawn(tokio::time::timeout(
                PATIENCE,
                answer(stream, caller, service.clone()),
            ))),
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while calls.try_join_next().is_some() {}
    }
}

async fn answer(stream: TcpStream, caller: SocketAddr, service: Service) -> Option<()> {
    let mut tls = service.acceptor.accept(stream).await.ok()?;
    let leaf =
        Certificate::from_der(tls.get_ref().1.peer_certificates()?.first()?.to_vec()).ok()?;
    let Gate {
        trust,
        checks_source,
        ..
    } = &*service.gate;
    // Like etcd, it makes these two checks after the handshake, and closes without an alert.
    let is_revoked = trust
        .revoked
        .as_ref()
        .is_some_and(|list| list.contains(&leaf));
    if !is_revoked
        && (!checks_source
            || accepts_source(&leaf, caller.ip().to_canonical(), &Lookups::default()))
    {
        tls.read_buf(&mut Vec::with_capacity(1024)).await.ok()?;
        tls.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
            .await
            .ok()?;
    }
    tls.shutdown().await.ok()
}

#[derive(Debug)]
struct Gate {
    trust: Trust,
    names: Vec<DistinguishedName>,
    checks_source: bool,
}

impl ClientCertVerifier for Gate {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.names
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let chain = tls::parse_chain(leaf, rest)?;
        match verify(
            &chain,
            &self.trust.roots,
            Some(Purpose::Client),
            Timestamp::now(),
        )
        .faults
        .first()
        {
            None => Ok(ClientCertVerified::assertion()),
            Some(fault) if fault.kind.is_untrusted() => Err(CertificateError::UnknownIssuer.into()),
            Some(_) => Err(CertificateError::NotValidForName.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_tls13_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let leaf =
            Certificate::from_der(leaf.to_vec()).map_err(|_| CertificateError::BadEncoding)?;
        tls::check_possession(&leaf, message, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        tls::schemes()
    }
}
