//! What the API says of its own servers, and of the webhooks and aggregated APIs that they call.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;

use super::cluster;
use super::snapshot::Snapshot;
use crate::base::name::Host;
use crate::base::text::{list, shell_word};
use crate::io::kubernetes::{Api, Failure};
use crate::io::probe::{Dial, dial_all};
use crate::judge::{Identity, IdentityId, Judge, Origin, Trust, api_bundles};
use crate::model::files::{Files, paths};
use crate::model::kubeconfig;
use crate::model::kubernetes::NamedChain;
use crate::model::observation::Observation;
use crate::model::profile::Protocol;
use crate::model::servers::program::{AUTHORITY, CLIENT_CERTIFICATE};
use crate::ops::validate::{Call, Dialler, judge_all};
use crate::report::{Basis, Link, Verdict};
use crate::x509::Certificate;

const ENDPOINTS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const WEBHOOKS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
];
const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// A kubeconfig's own way in.
struct Visit(Api);

/// `snapshot` is of one kubeconfig, whose own link is judged with the rest. Its view of the API
/// gains what each API server presents.
pub(super) async fn check(judge: &mut Judge<'_>, snapshot: &mut Snapshot, timeout: Duration) {
    let items = snapshot.items.iter();
    let files = Files {
        items: items
            .map(|item| (item.path.clone(), item.clone()))
            .collect(),
        ..Files::default()
    };
    let server = (snapshot.found.nodes.first()).and_then(|node| node.servers.first());
    let way = server.map(|server| cluster::way_in(server, snapshot.dials.first(), &files, timeout));
    let (Some(server), Some(Ok(api))) = (server, way) else {
        return judge.skip(
            "each API server, and what they call",
            "the API was not asked",
        );
    };
    let path = |flag| (server.get(flag).and_then(|own| own.path.clone())).unwrap_or_default();
    let ours = (files.items.get(&path(CLIENT_CERTIFICATE)))
        .and_then(|item| Identity::new(Origin::foreign(&item.path), item.certificates().to_vec()));
    let dialler = Dialler {
        name: paths::file_name(&path("kubeconfig")).to_owned(),
        identity: ours.map(|identity| judge.add_identity(identity)),
        trust: Some(judge.add_trust(Trust {
            origin: Origin::foreign(path(AUTHORITY)),
            roots: api.roots.clone(),
            revoked: None,
        })),
        ..Dialler::default()
    };

    let visit = Visit(api);
    if let Some(slice) = visit.get(judge, ENDPOINTS, "each API server").await {
        let served = visit.each_server(judge, &slice, &dialler).await;
        if let Some(answer) = &mut snapshot.api {
            answer.view.served.extend(served);
        }
    }
    for path in WEBHOOKS.into_iter().chain([API_SERVICES]) {
        let what = path.rsplit('/').next().unwrap_or(path);
        let objects = visit.get(judge, path, what).await.unwrap_or_default();
        for object in objects["items"].as_array().into_iter().flatten() {
            visit.check_callee(judge, what, object).await;
        }
    }
}

impl Visit {
    async fn get(&self, judge: &mut Judge<'_>, path: &str, what: &str) -> Option<Value> {
        let reply = self.0.get(path).await;
        if let Some(why) = reply.as_ref().err().filter(|why| **why != Failure::Absent) {
            judge.skip(what, why.to_string());
        }
        reply.ok()
    }

    /// Dials each as a load balancer would pass the call on.
    async fn each_server(
        &self,
        judge: &mut Judge<'_>,
        slice: &Value,
        dialler: &Dialler,
    ) -> Vec<NamedChain> {
        let port = slice["ports"][0]["port"]
            .as_u64()
            .and_then(|port| port.try_into().ok())
            .unwrap_or(6443);
        let endpoints = slice["endpoints"].as_array().into_iter().flatten().take(64);
        let addresses = endpoints.filter_map(|one| {
            Some(SocketAddr::new(
                one["addresses"][0].as_str()?.parse().ok()?,
                port,
            ))
        });
        let addresses = Vec::from_iter(addresses.filter(|address| *address != self.0.dial.address));
        let dials = addresses.iter().map(|address| {
            let mut dial = self.0.dial.clone();
            dial.address = *address;
            dial
        });
        let (mut calls, mut unreached) = (Vec::new(), Vec::new());
        for (address, observation) in addresses
            .iter()
            .zip(dial_all(dials.collect(), self.0.timeout).await)
        {
            if observation.source.is_none() {
                unreached.push(address);
                continue;
            }
            calls.push(Call {
                link: link(
                    &dialler.name,
                    &address.to_string(),
                    "kube-apiserver",
                    &self.0.dial.host,
                    port,
                ),
                host: &self.0.dial.host,
                address: *address,
                protocol: Some(Protocol::Kubernetes),
                dialler: dialler.clone(),
                served: identity(judge, format!("https://{address}"), &observation),
                observation,
                server_trust: None,
                is_incidental: false,
            });
        }
        if !unreached.is_empty() {
            judge.skip(
                format!("the API servers at {}", list(unreached)),
                "this host cannot reach them",
            );
        }
        judge_all(judge, &calls);
        judge.observed_cas.clear();
        let served = calls.into_iter().filter(|call| call.served.is_some());
        (served.map(|call| (format!("https://{}", call.address), call.observation.chain))).collect()
    }

    /// A webhook configuration or an APIService: something that the API server calls.
    async fn check_callee(&self, judge: &mut Judge<'_>, resource: &str, object: &Value) {
        let name = format!(
            "{resource}/{}",
            object["metadata"]["name"].as_str().unwrap_or_default()
        );
        let hooks = object["webhooks"].as_array().into_iter().flatten();
        let hooks = hooks.map(|hook| (&hook["clientConfig"], hook["failurePolicy"] != "Ignore"));
        for (config, is_vital) in hooks.chain([(&object["spec"], true)]).take(64) {
            if config["insecureSkipTLSVerify"] == true
                || (config["service"].is_null() && config["url"].is_null())
            {
                continue;
            }
            let pem = config["caBundle"]
                .as_str()
                .and_then(kubeconfig::decode)
                .unwrap_or_default();
            let callee = api_bundles::Callee {
                name: &name,
                is_vital,
                edit: format!("kubectl edit {}", shell_word(&name)),
            };
            let roots = callee.check_bundle(judge, &pem, config["url"].is_null());
            let conditions = object["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            conditions
                .filter_map(|one| one["message"].as_str())
                .for_each(|line| callee.check_status(judge, line));
            if let Some(answer) = self.try_callee(config).await {
                match answer {
                    Ok(seen) => callee.check_served(judge, &roots, &seen.0, &seen.1),
                    Err(why) => judge.skip(format!("what {name} serves"), why),
                }
            }
        }
    }

    /// The chain that a callee serves, and the name that it is called by. No credential is sent.
    async fn try_callee(
        &self,
        config: &Value,
    ) -> Option<Result<(Vec<Certificate>, Host), &'static str>> {
        let Some(url) = config["url"].as_str() else {
            return Some(Err("only the cluster's network reaches a Service"));
        };
        let url = crate::base::url::Url::parse(url)?;
        let name = url.host.to_string();
        let resolved = crate::io::probe::Resolver::System
            .resolve(vec![name.clone()], self.0.timeout)
            .await;
        let address = url
            .host
            .ip()
            .or_else(|| resolved.get(&name)?.first().copied());
        // This host's loopback is not the API server's.
        let address =
            address.filter(|own| !own.is_loopback() || self.0.dial.address.ip().is_loopback());
        let address =
            address.filter(|own| !matches!(own, std::net::IpAddr::V4(own) if own.is_link_local()));
        let dial = address.map(|address| {
            Dial::speaking(
                Some(Protocol::Tls),
                Some("\r\n"),
                url.host.clone(),
                (address, url.port).into(),
                None,
            )
        });
        let seen = dial_all(Vec::from_iter(dial), self.0.timeout)
            .await
            .pop()
            .filter(|seen| !seen.chain.is_empty());
        Some(
            seen.map(|seen| (seen.chain, url.host))
                .ok_or("this host cannot reach it"),
        )
    }
}

fn identity(judge: &mut Judge, url: String, seen: &Observation) -> Option<IdentityId> {
    Some(judge.add_identity(Identity::new(Origin::foreign(url), seen.chain.clone())?.only_served()))
}

fn link(from: &str, to: &str, service: &str, host: &Host, port: u16) -> Link {
    Link {
        basis: Basis::Dialled,
        verdict: Verdict::Unknown,
        ..Link::between(from, to, service, host, port)
    }
}
