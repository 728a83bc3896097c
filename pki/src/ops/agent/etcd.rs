//! Asking this host's own member.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;

use super::home::Home;
use super::requests::{ChangeMember, Health, Member, Refusal};
use crate::base::name::Host;
use crate::io::probe::{Credential, Dial, Method, dial_all};
use crate::model::membership::{Id, View};
use crate::model::observation::{Ending, Observation};
use crate::model::profile::Protocol;

/// Twice etcd's default election timeout.
const QUESTION: Duration = Duration::from_secs(2);
/// Past etcd's own limit for a request.
const CHANGE: Duration = Duration::from_secs(10);

impl Home<'_> {
    pub(super) async fn health(&self, admin: Option<&Credential>) -> Health {
        let mut health = Health::default();
        let (dial, status) = match self.call(Method::Status, admin, QUESTION).await {
            Ok(answer) => answer,
            Err(Refusal { why, is_denied }) => {
                (health.flaw, health.is_denied) = (Some(why), is_denied);
                health.members = self.members_from_peer_port().await;
                return health;
            }
        };
        let id = |value: &Value| Id(value.as_u64().unwrap_or_default());
        let own = id(&status["header"]["member_id"]);
        health.ids = Some((own, id(&status["header"]["cluster_id"])));
        health.is_leader = id(&status["leader"]) == own;
        // etcd waits for its quorum before it checks who may read, as `etcdctl endpoint health` relies on.
        let read = answer(ask(dial.clone().calling(Method::Read), QUESTION).await);
        health.flaw = read
            .err()
            .filter(|refusal| !refusal.is_denied)
            .map(|refusal| refusal.why);
        let listed = ask(dial.calling(Method::MemberList), QUESTION).await;
        health.members = match View::from_gateway(&listed.reply.body) {
            Some(view) => Some(members(view)),
            None => self.members_from_peer_port().await,
        };
        health
    }

    pub(super) async fn change_member(&self, request: ChangeMember) -> Result<(), Refusal> {
        self.call(request.change, request.admin.as_ref(), CHANGE)
            .await
            .map(drop)
    }

    /// Returns the dial that got through, too. The server is this host's own, so it is not verified:
    /// a member whose certificate has expired must still be heard.
    async fn call(
        &self,
        method: Method,
        admin: Option<&Credential>,
        limit: Duration,
    ) -> Result<(Dial, Value), Refusal> {
        let mut refusal = Refusal {
            why: "nothing listens on its client port".into(),
            is_denied: false,
        };
        let Some((address, own)) = self.own_port(Protocol::EtcdClient) else {
            return Err(refusal);
        };
        let all = own.into_iter().chain(admin.cloned()).map(Some);
        for credential in all.chain([None]) {
            let is_last = credential.is_none();
            let dial = Dial::speaking(None, None, Host::Ip(address.ip()), address, credential);
            match answer(ask(dial.clone().calling(method.clone()), limit).await) {
                Ok(reply) => return Ok((dial, reply)),
                Err(new) if !new.is_denied => return Err(new),
                Err(_) if is_last && refusal.is_denied => {}
                Err(new) => refusal = new,
            }
        }
        Err(refusal)
    }

    /// It answers there with no quorum, and as a learner.
    async fn members_from_peer_port(&self) -> Option<Vec<Member>> {
        let (address, own) = self.own_port(Protocol::EtcdPeer)?;
        for credential in own {
            let dial = Dial::speaking(
                None,
                None,
                Host::Ip(address.ip()),
                address,
                Some(credential),
            );
            let reply = ask(dial.asking("GET /members"), QUESTION).await.reply;
            if let Some(view) = reply
                .cluster_id
                .and_then(|id| View::from_peer_port(&id, &reply.body))
            {
                return Some(members(view));
            }
        }
        None
    }

    fn own_port(&self, protocol: Protocol) -> Option<(SocketAddr, Vec<Credential>)> {
        let route = self
            .blueprint
            .routes
            .iter()
            .find(|route| route.protocol == protocol)?;
        let address = self.listening(self.blueprint.cluster.ports[route.service])?;
        Some((address, self.credentials(route)))
    }

    /// By the kernel's table, since etcd logs a connection that says nothing.
    pub(super) fn listening(&self, port: u16) -> Option<SocketAddr> {
        let mut addresses = self
            .addresses()
            .into_iter()
            .map(|address| SocketAddr::new(address, port));
        let bound = crate::io::host::listening();
        addresses.find(|address| {
            bound.iter().any(|own| {
                own.port() == port && (own.ip() == address.ip() || own.ip().is_unspecified())
            })
        })
    }
}

pub(super) async fn ask(dial: Dial, limit: Duration) -> Observation {
    dial_all(vec![dial], limit).await.pop().unwrap_or_default()
}

fn answer(seen: Observation) -> Result<Value, Refusal> {
    let reply: Value = serde_json::from_slice(&seen.reply.body).unwrap_or_default();
    let (why, is_denied) = match (&seen.ending, reply["error"].as_str()) {
        (Ending::Answered(_), None) => return Ok(reply),
        // etcd's own client tells its errors apart by these texts.
        (_, Some(error)) => (
            error.to_owned(),
            ["permission denied", "user name", "auth token"]
                .iter()
                .any(|text| error.contains(text)),
        ),
        (ending, _) => (
            ending.to_string(),
            matches!(ending, Ending::Alert(_) | Ending::ClosedAfterHandshake),
        ),
    };
    Err(Refusal { why, is_denied })
}

fn members(view: View) -> Vec<Member> {
    let member = |member: crate::model::membership::Member| Member {
        id: member.id,
        has_served: member.has_served(),
        peer_urls: member.peer_urls.iter().map(ToString::to_string).collect(),
        is_learner: member.is_learner,
        name: member.name,
    };
    view.members.into_iter().map(member).collect()
}
