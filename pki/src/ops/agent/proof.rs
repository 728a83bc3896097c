//! Whether this host's servers work with the files that are installed, by dialling them anew.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;

use super::Trouble;
use super::daemons::{API_SERVER, ETCD};
use super::etcd::ask;
use super::home::{Home, certificates_at, credential};
use super::requests::{Daemon, Prove};
use super::wanted::Survey;
use crate::base::name::Host;
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::base::url::Url;
use crate::io::probe::{Dial, Resolver};
use crate::judge::client_cert::{Admission, admission};
use crate::model::observation::{Ending, Observation};
use crate::model::profile::Protocol;
use crate::model::servers::program::{AUTHORITY, To};
use crate::model::servers::{Server, Service};
use crate::ops::doctor::dial_as;
use crate::x509::verify::{covers, verify};
use crate::x509::{Certificate, Purpose};

const DIAL: Duration = Duration::from_secs(3);

/// One of a server's ports, and the files that it should have loaded.
struct Port {
    name: String,
    dial: Option<Dial>,
    leaf: Option<String>,
    trust: Option<String>,
    /// It trusts no more than that file. An API server adds its front proxy's CA.
    is_exact: bool,
}

impl Home<'_> {
    pub(super) async fn prove(&self, request: &Prove) -> Result<Result<(), String>, Trouble> {
        let survey = self.survey()?;
        let daemons = self.daemons(&survey);
        Ok(async {
            for name in &request.daemons {
                let daemon = daemons.iter().find(|daemon| daemon.name == *name);
                self.prove_daemon(
                    daemon.ok_or(format!("{name} is no longer set up"))?,
                    &survey,
                )
                .await?;
            }
            join_all(request.peers.iter().map(|url| self.call_peer(url)))
                .await
                .into_iter()
                .collect()
        }
        .await)
    }

    async fn prove_daemon(&self, daemon: &Daemon, survey: &Survey) -> Result<(), String> {
        let name = &daemon.name;
        if daemon.is_stopped() {
            return Err(format!("{name} is not running"));
        }
        if !daemon.outdated.is_empty() {
            return Err(format!(
                "{name} has not taken up the change to {}",
                list(&daemon.outdated)
            ));
        }
        for port in self.ports(daemon) {
            let dial = port
                .dial
                .clone()
                .ok_or(format!("nothing listens on the {} port", port.name))?;
            let seen = ask(dial, DIAL).await;
            if seen.chain.is_empty() {
                return Err(format!("the {} port fails: {}", port.name, seen.ending));
            }
            if let Some(file) = port.not_loaded(&seen) {
                return Err(format!("{name} has not loaded {file}"));
            }
        }
        let Some(server) = daemon.server.as_ref().filter(|_| name != ETCD) else {
            return Ok(());
        };
        // Kubernetes' servers open their ports before they read their last files.
        if daemon.age() < Some(2) {
            return Err(format!("{name} keeps starting"));
        }
        self.prove_health(server)
            .await
            .map_err(|why| format!("{name} is not healthy: {why}"))?;
        call_api(server, survey)
            .await
            .map_err(|why| format!("{name} cannot call the API: {why}"))
    }

    /// The files that a running server shows that it has not loaded.
    pub(super) async fn not_loaded(&self, daemon: &Daemon) -> Vec<String> {
        let asked = self.ports(daemon).into_iter().map(|port| async move {
            let seen = ask(port.dial.clone()?, DIAL).await;
            port.not_loaded(&seen).filter(|_| !seen.chain.is_empty())
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    fn ports(&self, daemon: &Daemon) -> Vec<Port> {
        let (routes, services) = (
            &self.blueprint.routes,
            &self.blueprint.cluster.profile.services,
        );
        let Some(server) = &daemon.server else {
            let own = routes
                .iter()
                .filter_map(|route| Some((route, route.server(self.visit.node?)?)));
            let port = |(route, own): (
                &crate::model::topology::Route,
                crate::model::topology::Listener,
            )| Port {
                name: route.name.to_owned(),
                dial: self
                    .listening(self.blueprint.cluster.ports[route.service])
                    .map(|address| {
                        let credential = self.credentials(route).into_iter().next();
                        Dial::new(
                            Host::Ip(address.ip()),
                            address,
                            Some(&services[route.service]),
                            credential,
                        )
                    }),
                leaf: Some(self.place(self.blueprint.leaf(own.leaf).path())),
                trust: Some(self.place(
                    &self.blueprint.folders[own.trust.folder].bundles[own.trust.index].path,
                )),
                is_exact: route.protocol.is_etcd(),
            };
            return own.map(port).collect();
        };
        let rules = server
            .program
            .listeners
            .iter()
            .filter(|rule| rule.service != Service::FrontProxy);
        let ports = rules.filter_map(|rule| {
            let url = server.bound(rule).into_iter().find(|url| url.is_tls)?;
            let (protocol, path) = (rule.service.protocol(), |flag: &str| {
                server.get(flag)?.path.clone()
            });
            let route = routes.iter().find(|route| route.protocol == protocol);
            let credential = route.and_then(|route| self.credentials(route).into_iter().next());
            let address = self.listening(url.port);
            Some(Port {
                name: rule.service.name().to_owned(),
                dial: address.map(|address| {
                    Dial::speaking(
                        Some(protocol),
                        None,
                        Host::Ip(address.ip()),
                        address,
                        credential,
                    )
                }),
                leaf: path(&rule.certificate),
                trust: path(&rule.trust),
                is_exact: protocol.is_etcd(),
            })
        });
        ports.collect()
    }

    async fn prove_health(&self, server: &Server) -> Result<(), String> {
        let Some((path, address)) = server.program.health.as_ref().zip(health_address(server))
        else {
            return Ok(());
        };
        let status = match server.program.name.as_str() {
            API_SERVER => self.get(path).await?,
            _ => match ask(
                Dial::speaking(None, Some(path), Host::Ip(address.ip()), address, None),
                DIAL,
            )
            .await
            .ending
            {
                Ending::Answered(Some(status)) => status,
                other => return Err(other.to_string()),
            },
        };
        (status == 200)
            .then_some(())
            .ok_or(format!("{path} answers {status}"))
    }

    /// As etcd would, so that a connection that is already open hides nothing.
    async fn call_peer(&self, text: &str) -> Result<(), String> {
        let route = self.serves(Protocol::EtcdPeer).ok_or("it is no member")?;
        let caller = route
            .callers
            .iter()
            .find(|caller| Some(caller.leaf.folder) == self.visit.node);
        let Some((caller, url)) = caller.zip(Url::parse(text).filter(|url| url.is_tls)) else {
            return Ok(());
        };
        let own = credential(
            &self.blueprint.leaf(caller.leaf).packaging,
            &self.installed(),
        );
        let roots =
            certificates_at(&self.place(
                &self.blueprint.folders[caller.trust.folder].bundles[caller.trust.index].path,
            ));
        let call = async {
            let dial = Dial::speaking(
                Some(route.protocol),
                None,
                url.host.clone(),
                resolve(&url).await?,
                own,
            );
            judge(&ask(dial, DIAL).await, route.protocol, &url.host, &roots)
        };
        call.await
            .map_err(|why| format!("a new call to the peer {url} fails: {why}"))
    }
}

impl Port {
    fn not_loaded(&self, seen: &Observation) -> Option<String> {
        let is_other = |path: &&String| {
            certificates_at(path)
                .first()
                .is_some_and(|own| seen.chain.first() != Some(own))
        };
        let trusts_others = |path: &&String| {
            let wanted = HashSet::<Vec<u8>>::from_iter(
                certificates_at(path)
                    .iter()
                    .map(|ca| ca.subject().der().to_vec()),
            );
            let loaded = HashSet::from_iter(seen.asked_for.iter().flatten().cloned());
            !loaded.is_empty()
                && (!wanted.is_subset(&loaded) || (self.is_exact && wanted != loaded))
        };
        let path =
            (self.leaf.as_ref().filter(is_other)).or(self.trust.as_ref().filter(trusts_others));
        path.map(|path| crate::model::files::paths::file_name(path).to_owned())
    }
}

/// With the server's own kubeconfig.
async fn call_api(server: &Server, survey: &Survey) -> Result<(), String> {
    let rule = server
        .program
        .callers
        .iter()
        .find(|rule| rule.to == To::Kubeconfig);
    let Some((rule, url)) = rule.and_then(|rule| Some((rule, server.targets(rule).pop()?))) else {
        return Ok(());
    };
    let trust = server
        .get(AUTHORITY)
        .and_then(|own| survey.named.items.get(own.path.as_ref()?));
    let host = server.server_name(rule, &url);
    let dial = dial_as(
        server,
        rule,
        &survey.named,
        host.clone(),
        resolve(&url).await?,
    );
    let roots = trust.map(|item| item.certificates()).unwrap_or_default();
    judge(&ask(dial, DIAL).await, Protocol::Kubernetes, &host, roots)
        .map_err(|why| format!("{url}: {why}"))
}

fn judge(
    seen: &Observation,
    protocol: Protocol,
    host: &Host,
    roots: &[Certificate],
) -> Result<(), String> {
    let faults = verify(&seen.chain, roots, Some(Purpose::Server), Timestamp::now()).faults;
    match (faults.first(), seen.chain.first()) {
        (Some(fault), _) => Err(fault.logged_as.clone()),
        (_, Some(leaf)) if !covers(leaf, host) => {
            Err(format!("its certificate is not valid for {host}"))
        }
        _ if admission(seen, Some(protocol)) == Admission::Refused => {
            Err(format!("it refuses the caller: {}", seen.ending))
        }
        _ if matches!(seen.ending, Ending::Answered(_)) => Ok(()),
        _ => Err(seen.ending.to_string()),
    }
}

async fn resolve(url: &Url) -> Result<SocketAddr, String> {
    let name = url.host.to_string();
    let address = match url.host.ip() {
        None => (Resolver::System
            .resolve(vec![name.clone()], DIAL)
            .await
            .get(&name))
        .and_then(|all| all.first().copied()),
        address => address,
    };
    Ok((address.ok_or(format!("{name} does not resolve"))?, url.port).into())
}

pub(super) fn health_address(server: &Server) -> Option<SocketAddr> {
    let bound: IpAddr = server.value("bind-address")?.parse().ok()?;
    let address = if bound.is_unspecified() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        bound
    };
    let port = server
        .value("secure-port")?
        .parse()
        .ok()
        .filter(|port| *port != 0)?;
    Some((address, port).into())
}
