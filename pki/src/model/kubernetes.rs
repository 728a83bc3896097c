//! What the Kubernetes API says of its Nodes, and the CAs that it gives out. It holds no verdict.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::timestamp::Timestamp;
use crate::model::kubeconfig::Kubeconfig;
use crate::x509::{Certificate, read_certificates};

/// A part is `None` if the API does not have it, or it could not be read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ApiView {
    /// What the API servers presented.
    pub(crate) served: Vec<NamedChain>,
    pub(crate) nodes: Option<Vec<ApiNode>>,
    /// What `kubeadm join` trusts.
    pub(crate) cluster_info: Option<Vec<Certificate>>,
    /// What pods trust.
    pub(crate) root_ca: Option<Vec<Certificate>>,
    pub(crate) authentication: Option<Authentication>,
    /// What could not be read, and why.
    pub(crate) unread: Vec<(String, String)>,
}

/// With the file or the URL that it is from.
pub(crate) type NamedChain = (String, Vec<Certificate>);

/// `extension-apiserver-authentication`: whom aggregated APIs, the scheduler and the controller
/// manager let in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Authentication {
    pub(crate) client_cas: Option<Vec<Certificate>>,
    pub(crate) proxy_cas: Option<Vec<Certificate>>,
    /// Any name, if there is none.
    pub(crate) proxy_names: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ApiNode {
    pub(crate) name: String,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) readiness: Readiness,
    /// A taint says that its host is switched off.
    pub(crate) is_shut_down: bool,
    pub(crate) lease: Option<Lease>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Readiness {
    Ready,
    /// With the kubelet's reason.
    NotReady(String),
    /// The node controller has stopped hearing from it.
    Unknown,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// Changes with each renewal.
    pub(crate) renew_time: String,
    /// Since the last renewal, in seconds.
    pub(crate) age: u64,
    pub(crate) duration: u64,
}

impl ApiNode {
    pub(crate) fn read(object: &Value) -> Self {
        let status = &object["status"];
        let ready = items(&status["conditions"]).find(|condition| condition["type"] == "Ready");
        let ready = ready.unwrap_or(&Value::Null);
        let addresses = items(&status["addresses"]).filter(|one| one["type"] == "InternalIP");
        let mut taints = items(&object["spec"]["taints"]).map(|taint| text(&taint["key"]));
        Self {
            name: text(&object["metadata"]["name"]).into(),
            addresses: Vec::from_iter(
                addresses.filter_map(|one| text(&one["address"]).parse().ok()),
            ),
            readiness: match text(&ready["status"]) {
                "True" => Readiness::Ready,
                "False" => Readiness::NotReady(text(&ready["message"]).chars().take(300).collect()),
                _ => Readiness::Unknown,
            },
            is_shut_down: taints.any(|key| SHUT_DOWN.contains(&key)),
            lease: None,
        }
    }

    /// Whether its kubelet has stopped reporting. The Ready condition lags behind the lease, and
    /// never changes while the controller manager is down.
    pub(crate) fn is_silent(&self) -> bool {
        match &self.lease {
            Some(lease) => lease.age > lease.duration,
            None => self.readiness == Readiness::Unknown,
        }
    }
}

impl Lease {
    /// `now` is the API server's clock. That also stamps `managedFields`, while `renewTime` is by
    /// the node's, which may be wrong.
    pub(crate) fn read(object: &Value, now: Timestamp) -> Option<Self> {
        let (spec, time) = (&object["spec"], |of| Timestamp::from_rfc3339(text(of)));
        let writes = items(&object["metadata"]["managedFields"])
            .filter(|write| write["fieldsV1"]["f:spec"]["f:renewTime"].is_object());
        let renewed = writes.filter_map(|write| time(&write["time"])).max();
        Some(Self {
            renew_time: text(&spec["renewTime"]).into(),
            age: now.since(renewed.or(time(&spec["renewTime"]))?).as_secs(),
            duration: spec["leaseDurationSeconds"].as_u64()?,
        })
    }
}

impl Authentication {
    pub(crate) fn read(map: &Value) -> Self {
        let names = text(&map["data"]["requestheader-allowed-names"]);
        Self {
            client_cas: bundle(map, "client-ca-file"),
            proxy_cas: bundle(map, "requestheader-client-ca-file"),
            proxy_names: serde_json::from_str(names).unwrap_or_default(),
        }
    }
}

/// The CAs under this key of a ConfigMap, if it has the key.
pub(crate) fn bundle(map: &Value, key: &str) -> Option<Vec<Certificate>> {
    Some(read_certificates(map["data"][key].as_str()?.as_bytes()).certificates)
}

/// The CAs of the kubeconfig in `cluster-info`.
pub(crate) fn cluster_info(map: &Value) -> Vec<Certificate> {
    let config = Kubeconfig::parse(text(&map["data"]["kubeconfig"]).as_bytes());
    let pem = (config.clusters.first()).and_then(|cluster| cluster.trust.as_ref()?.bytes());
    pem.map_or(Vec::new(), |pem| read_certificates(&pem).certificates)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

const SHUT_DOWN: [&str; 2] = [
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/out-of-service",
];

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_ages_by_the_api_servers_clock_until_its_duration() {
        let write =
            |field: &str, time: &str| json!({"time": time, "fieldsV1": {"f:spec": {field: {}}}});
        let lease = json!({
            "metadata": {"managedFields": [
                write("f:renewTime", "2030-01-01T00:00:00Z"),
                write("f:holderIdentity", "2030-01-01T00:00:30Z"),
            ]},
            "spec": {"renewTime": "2029-01-01T00:00:00.000000Z", "leaseDurationSeconds": 40},
        });
        for (second, is_silent) in [(40, false), (41, true)] {
            let now = Timestamp::from_rfc2822(&format!("Tue, 01 Jan 2030 00:00:{second} GMT"));
            let node = ApiNode {
                lease: Lease::read(&lease, now.unwrap()),
                ..ApiNode::read(&Value::Null)
            };
            assert_eq!(node.is_silent(), is_silent);
        }
    }
}
