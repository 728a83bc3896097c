//! What the API says of its own servers, and the bundles that it holds for others.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;

use super::dials::dial_as;
use super::snapshot::Snapshot;
use crate::base::name::Host;
use crate::base::text::{list, shell_word};
use crate::io::probe::{Dial, dial_all};
use crate::io::sources;
use crate::judge::client_cert::{Admission, admission};
use crate::judge::{Identity, IdentityId, Judge, Origin, Trust, TrustId, api_bundles};
use crate::model::files::Files;
use crate::model::kubeconfig::{self, Kubeconfig};
use crate::model::observation::{Ending, Observation};
use crate::model::profile::Protocol;
use crate::model::servers::program::{AUTHORITY, CLIENT_CERTIFICATE};
use crate::ops::validate::{Call, Dialler, judge_all};
use crate::report::{Basis, Link, Verdict};
use crate::x509::{Certificate, Purpose, read_certificates};

const ENDPOINTS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
const ROOT_CA: &str = "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
const WEBHOOKS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
];
const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// The kubeconfig's own way in.
struct Api<'a> {
    dial: Dial,
    roots: &'a [Certificate],
    token: Option<zeroize::Zeroizing<String>>,
    timeout: Duration,
}

/// `snapshot` is of one kubeconfig, whose own link is judged with the rest.
pub(super) async fn check(judge: &mut Judge<'_>, snapshot: &Snapshot, timeout: Duration) {
    const ALL: &str = "each API server, and the trust that the API holds";
    let files = Files {
        items: snapshot
            .items
            .iter()
            .map(|item| (item.path.clone(), item.clone()))
            .collect(),
        ..Files::default()
    };
    let Some((server, first)) = snapshot
        .found
        .nodes
        .first()
        .and_then(|node| node.servers.first())
        .zip(snapshot.dials.first())
    else {
        return judge.skip(ALL, "the kubeconfig names no https server");
    };
    let rule = &server.program.callers[0];
    let held = |flag| {
        server
            .get(flag)
            .and_then(|own| files.items.get(own.path.as_ref()?))
    };
    let admitted = admission(&first.observation, Some(Protocol::Kubernetes));
    let is_in = admitted == Admission::Accepted
        || (admitted != Admission::Undecided && held(CLIENT_CERTIFICATE).is_none());
    let (Some(address), Some(url), true) = (first.address, server.targets(rule).pop(), is_in)
    else {
        return judge.skip(ALL, "the API does not let this kubeconfig in");
    };
    let Some(bundle) = held(AUTHORITY) else {
        return judge.skip(
            ALL,
            "the kubeconfig has no CA, so nothing shows that the answers are the cluster's",
        );
    };
    let path = server
        .get("kubeconfig")
        .and_then(|own| own.path.clone())
        .unwrap_or_default();
    let config = sources::bytes(&path)
        .map(|bytes| Kubeconfig::parse(&bytes))
        .unwrap_or_default();
    let host = server.server_name(rule, &url);
    let api = Api {
        dial: dial_as(server, rule, &files, host.clone(), address),
        roots: bundle.certificates(),
        token: config.users.first().and_then(|user| user.token.clone()),
        timeout,
    };
    let ours = held(CLIENT_CERTIFICATE)
        .and_then(|item| Identity::new(Origin::foreign(&item.path), item.certificates().to_vec()));
    let dialler = Dialler {
        name: crate::model::files::paths::file_name(&path).to_owned(),
        identity: ours.map(|identity| judge.add_identity(identity)),
        trust: Some(trust(judge, &bundle.path, api.roots.to_vec())),
        ..Dialler::default()
    };

    let mut served = Vec::from_iter(identity(judge, url.to_string(), &first.observation));
    if let Some(slice) = api.get(judge, ENDPOINTS, "each API server").await {
        served.extend(api.each_server(judge, &slice, &dialler, address).await);
    }
    if let Some(map) = api.get(judge, CLUSTER_INFO, "cluster-info").await {
        let config = Kubeconfig::parse(
            map["data"]["kubeconfig"]
                .as_str()
                .unwrap_or_default()
                .as_bytes(),
        );
        let pem = config
            .clusters
            .first()
            .and_then(|cluster| cluster.trust.as_ref()?.bytes());
        let fix = "put the API servers' CA into it, with `kubectl -n kube-public edit configmap cluster-info`";
        hold(
            judge,
            ("cluster-info", "no node can join", fix),
            pem.as_deref().map_or(&[], |pem| pem),
            &served,
        );
    }
    if let Some(map) = api.get(judge, ROOT_CA, "kube-root-ca.crt").await {
        let fix = "correct --root-ca-file of each kube-controller-manager, which writes it";
        let pem = map["data"]["ca.crt"].as_str().unwrap_or_default();
        hold(
            judge,
            ("kube-root-ca.crt", "no pod can reach the API", fix),
            pem.as_bytes(),
            &served,
        );
    }
    for path in WEBHOOKS.into_iter().chain([API_SERVICES]) {
        let what = path.rsplit('/').next().unwrap_or(path);
        let objects = api.get(judge, path, what).await.unwrap_or_default();
        for object in objects["items"].as_array().into_iter().flatten() {
            api.check_callee(judge, what, object).await;
        }
    }
}

impl Api<'_> {
    async fn get(&self, judge: &mut Judge<'_>, path: &str, what: &str) -> Option<Value> {
        let dial = self.dial.clone().asking_as(
            path,
            self.token.as_deref().map(String::as_str),
            self.roots,
        );
        let seen = dial_all(vec![dial], self.timeout).await.pop()?;
        let why = match seen.ending {
            Ending::Answered(Some(200)) => match serde_json::from_slice(&seen.reply.body) {
                Ok(object) => return Some(object),
                Err(_) => "the reply is not JSON",
            },
            Ending::Answered(Some(404)) => return None,
            Ending::Answered(Some(401 | 403))
                if self.token.is_none() && self.dial.credential.is_none() =>
            {
                "the kubeconfig has neither a certificate nor a token, and its plugin is not run"
            }
            Ending::Answered(Some(401 | 403)) => "this user may not read it",
            Ending::ReplyEndless => "the reply is past the limit of 1 MiB",
            _ => "the API gave no answer that could be trusted",
        };
        judge.skip(what, why);
        None
    }

    /// Dials each as a load balancer would pass the call on.
    async fn each_server(
        &self,
        judge: &mut Judge<'_>,
        slice: &Value,
        dialler: &Dialler,
        done: SocketAddr,
    ) -> Vec<IdentityId> {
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
        let addresses = Vec::from_iter(addresses.filter(|address| *address != done));
        let dials = addresses.iter().map(|address| {
            let mut dial = self.dial.clone();
            dial.address = *address;
            dial
        });
        let (mut calls, mut unreached) = (Vec::new(), Vec::new());
        for (address, observation) in addresses
            .iter()
            .zip(dial_all(dials.collect(), self.timeout).await)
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
                    &self.dial.host,
                    port,
                ),
                host: &self.dial.host,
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
        calls.iter().filter_map(|call| call.served).collect()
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
            .resolve(vec![name.clone()], self.timeout)
            .await;
        let address = url
            .host
            .ip()
            .or_else(|| resolved.get(&name)?.first().copied());
        // This host's loopback is not the API server's.
        let address =
            address.filter(|own| !own.is_loopback() || self.dial.address.ip().is_loopback());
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
        let seen = dial_all(Vec::from_iter(dial), self.timeout)
            .await
            .pop()
            .filter(|seen| !seen.chain.is_empty());
        Some(
            seen.map(|seen| (seen.chain, url.host))
                .ok_or("this host cannot reach it"),
        )
    }
}

/// Holds the API servers' certificates to a bundle that the API gives out.
fn hold(
    judge: &mut Judge,
    (name, effect, fix): (&str, &str, &str),
    pem: &[u8],
    served: &[IdentityId],
) {
    let bundle = trust(judge, name, read_certificates(pem).certificates);
    let refused = Vec::from_iter(
        served
            .iter()
            .copied()
            .filter(|id| !judge.reaches_root(*id, bundle, Purpose::Server)),
    );
    api_bundles::given_out(judge, bundle, &refused, effect, fix);
}

fn trust(judge: &mut Judge, name: &str, roots: Vec<Certificate>) -> TrustId {
    judge.add_trust(Trust {
        origin: Origin::foreign(name),
        roots,
        revoked: None,
    })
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
