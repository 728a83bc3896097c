//! Reading from the Kubernetes API.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use zeroize::Zeroizing;

use crate::base::groups::Groups;
use crate::base::text::join;
use crate::base::timestamp::Timestamp;
use crate::io::probe::{Dial, dial_all};
use crate::model::kubernetes::{self, ApiNode, ApiView, Authentication, Lease};
use crate::model::observation::Ending;
use crate::x509::Certificate;

/// One user's way in. A request goes only to a server that `roots` vouch for.
pub(crate) struct Api {
    pub(crate) dial: Dial,
    pub(crate) roots: Vec<Certificate>,
    pub(crate) token: Option<Zeroizing<String>>,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub(crate) enum Failure {
    #[error("not in the API")]
    Absent,
    #[error("the kubeconfig has neither a certificate nor a token, and its plugin is not run")]
    Anonymous,
    #[error("this user may not read that")]
    Forbidden,
    #[error("the reply is past the limit of 1 MiB")]
    TooLarge,
    #[error("the reply is not what the API would give")]
    Garbled,
    #[error("the API gave no answer that could be trusted")]
    NoAnswer,
}

impl Api {
    pub(crate) async fn view(&self) -> ApiView {
        let (nodes, leases, cluster_info, root_ca, authentication) = tokio::join!(
            self.list(NODES, 50, |node, _| Some(ApiNode::read(node))),
            self.leases(),
            self.get(CLUSTER_INFO),
            self.get(ROOT_CA),
            self.get(AUTHENTICATION),
        );
        let mut unread = Groups::default();
        let mut nodes = noting("the Nodes", nodes, &mut unread);
        let leases = noting("the Nodes' leases", leases, &mut unread);
        set_leases(
            nodes.as_deref_mut().unwrap_or_default(),
            leases.unwrap_or_default(),
        );
        let mut map = |name, reply| noting(name, reply, &mut unread);
        let root_ca = map("kube-root-ca.crt", root_ca);
        ApiView {
            served: Vec::new(),
            nodes,
            cluster_info: map("cluster-info", cluster_info)
                .map(|map| kubernetes::cluster_info(&map)),
            root_ca: root_ca.map(|map| kubernetes::bundle(&map, "ca.crt").unwrap_or_default()),
            authentication: map("extension-apiserver-authentication", authentication)
                .map(|map| Authentication::read(&map)),
            unread: (unread.into_iter())
                .map(|(why, parts)| (join(parts, ", "), why.to_string()))
                .collect(),
        }
    }

    /// Waits until each of `nodes` has renewed its lease, or one has let it lapse. Returns those
    /// that have done neither by `deadline`.
    pub(crate) async fn await_renewals(
        &self,
        nodes: &mut [ApiNode],
        deadline: Instant,
    ) -> Vec<String> {
        let stamp = |node: &ApiNode| Some(node.lease.as_ref()?.renew_time.clone());
        let first = Vec::from_iter(nodes.iter().map(stamp));
        loop {
            let waiting = (nodes.iter().zip(&first))
                .filter(|(node, first)| first.is_some() && stamp(node) == **first)
                .filter(|(node, _)| !node.is_silent());
            let waiting = Vec::from_iter(waiting.map(|(node, _)| node.name.clone()));
            let has_lapsed = nodes
                .iter()
                .any(|node| node.is_silent() && !node.is_shut_down);
            if waiting.is_empty() || has_lapsed || Instant::now() + POLL > deadline {
                return waiting;
            }
            tokio::time::sleep(POLL).await;
            match self.leases().await {
                Ok(leases) => set_leases(nodes, leases),
                Err(_) => return waiting,
            }
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value, Failure> {
        Ok(self.get_dated(path).await?.0)
    }

    async fn leases(&self) -> Result<HashMap<String, Lease>, Failure> {
        let read = |lease: &Value, now| {
            let name = lease["metadata"]["name"].as_str()?;
            Some((name.to_owned(), Lease::read(lease, now)?))
        };
        Ok(HashMap::from_iter(self.list(LEASES, 500, read).await?))
    }

    /// Goes through the pages, and asks for smaller ones where a reply is too large.
    async fn list<T>(
        &self,
        path: &str,
        mut limit: usize,
        read: impl Fn(&Value, Timestamp) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        let (mut all, mut next) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let (page, now) = match self
                .get_dated(&format!("{path}?limit={limit}&continue={next}"))
                .await
            {
                Err(Failure::TooLarge) if limit > 1 => {
                    limit = limit.div_ceil(4);
                    continue;
                }
                page => page?,
            };
            let items = page["items"].as_array().ok_or(Failure::Garbled)?;
            all.extend(items.iter().filter_map(|item| read(item, now)));
            match next_page(&page)? {
                Some(token) => next = token,
                None => return Ok(all),
            }
        }
        Err(Failure::Garbled)
    }

    /// With the time by the API server's clock.
    async fn get_dated(&self, path: &str) -> Result<(Value, Timestamp), Failure> {
        let token = self.token.as_deref().map(String::as_str);
        let dial = self.dial.clone().asking_as(path, token, &self.roots);
        let seen = dial_all(vec![dial], self.timeout)
            .await
            .pop()
            .unwrap_or_default();
        let is_anonymous = token.is_none() && self.dial.credential.is_none();
        match seen.ending {
            Ending::Answered(Some(200)) => {
                let object = serde_json::from_slice(&seen.reply.body).or(Err(Failure::Garbled))?;
                Ok((object, seen.reply.date.unwrap_or_else(Timestamp::now)))
            }
            Ending::Answered(Some(404)) => Err(Failure::Absent),
            Ending::Answered(Some(401 | 403)) if is_anonymous => Err(Failure::Anonymous),
            Ending::Answered(Some(401 | 403)) => Err(Failure::Forbidden),
            Ending::ReplyEndless => Err(Failure::TooLarge),
            _ => Err(Failure::NoAnswer),
        }
    }
}

/// The token that asks for the rest of a list.
pub(crate) fn next_page(page: &Value) -> Result<Option<String>, Failure> {
    // The API's is base64url. Anything else could end the request's line.
    let is_sound = |byte: u8| byte.is_ascii_alphanumeric() || b"-_=".contains(&byte);
    match page["metadata"]["continue"].as_str().unwrap_or_default() {
        "" => Ok(None),
        token if token.bytes().all(is_sound) => Ok(Some(token.into())),
        _ => Err(Failure::Garbled),
    }
}

fn noting<T>(
    what: &'static str,
    reply: Result<T, Failure>,
    unread: &mut Groups<Failure, &'static str>,
) -> Option<T> {
    reply.map_err(|why| unread.add(why, what)).ok()
}

fn set_leases(nodes: &mut [ApiNode], mut leases: HashMap<String, Lease>) {
    for node in nodes {
        node.lease = leases.remove(&node.name);
    }
}

pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub(crate) const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
pub(crate) const ROOT_CA: &str = "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
pub(crate) const AUTHENTICATION: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

const POLL: Duration = Duration::from_millis(500);
/// Kubernetes is made for 5,000 Nodes.
const MOST_PAGES: usize = 5_000;
