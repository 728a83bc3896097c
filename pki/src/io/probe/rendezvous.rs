//! How rehearsing nodes learn that a peer has come, and that both have finished.
//!
//! They say it with protocol names in the TLS handshake. That works whatever is wrong with their
//! certificates, needs a path in only one direction, and is ignored by a real server.

use std::collections::HashMap;

use tokio::sync::watch;

use crate::base::text::hex;
use crate::x509::crypto::sha256;

/// What this node knows of each of its peers.
pub(crate) struct Rendezvous {
    own_tag: String,
    peers: HashMap<String, watch::Sender<Progress>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// Its listeners are up, so a dial that fails from now on is a fault.
    pub(crate) has_come: bool,
    /// It is a rehearsal, and not a real server.
    pub(crate) rehearses: bool,
    /// We have made all our calls to it.
    pub(crate) we_finished: bool,
    /// It knows that.
    told: bool,
    /// It has made all its calls to us.
    heard: bool,
}

impl Progress {
    /// Whether neither side needs the other any longer.
    pub(crate) fn is_over(&self) -> bool {
        self.we_finished && ((self.told && self.heard) || (self.has_come && !self.rehearses))
    }
}

/// One handshake's exchange, to be recorded once it has taken place.
pub(crate) struct Exchange<'a> {
    peer: &'a watch::Sender<Progress>,
    we_finished: bool,
}

impl Rendezvous {
    pub(crate) fn new<'a>(own: &str, peers: impl IntoIterator<Item = &'a str>) -> Self {
        let peer = |name| (tag(name), watch::Sender::default());
        Self {
            own_tag: tag(own),
            peers: peers.into_iter().map(peer).collect(),
        }
    }

    pub(crate) fn progress(&self, peer: &str) -> Option<&watch::Sender<Progress>> {
        self.peers.get(&tag(peer))
    }

    /// The protocols to offer in a call to `peer`.
    pub(crate) fn call(&self, peer: &str) -> Option<(Exchange<'_>, Vec<Vec<u8>>)> {
        let exchange = Exchange::with(self.progress(peer)?);
        let greeting = format!("{}/{}", state(exchange.we_finished), self.own_tag);
        let offer = [&greeting, WORKING, FINISHED, "http/1.1"];
        Some((exchange, offer.map(|name| name.as_bytes().to_vec()).into()))
    }

    /// If the caller is a peer: the exchange, what it said, and the protocol to select.
    pub(crate) fn answer<'a>(
        &self,
        offer: &'a [Vec<u8>],
    ) -> Option<(Exchange<'_>, &'a [u8], &'static [u8])> {
        let (said, tag) = str::from_utf8(offer.first()?).ok()?.split_once('/')?;
        let exchange = Exchange::with(self.peers.get(tag)?);
        let selected = state(exchange.we_finished);
        Some((exchange, said.as_bytes(), selected.as_bytes()))
    }
}

impl<'a> Exchange<'a> {
    fn with(peer: &'a watch::Sender<Progress>) -> Self {
        let we_finished = peer.borrow().we_finished;
        Self { peer, we_finished }
    }

    /// Records a TLS conversation in which the peer `said` this protocol.
    pub(crate) fn record(&self, said: Option<&[u8]>) {
        let says = |word: &str| said == Some(word.as_bytes());
        self.peer.send_modify(|progress| {
            progress.has_come = true;
            if says(WORKING) || says(FINISHED) {
                progress.rehearses = true;
                progress.told |= self.we_finished;
                progress.heard |= says(FINISHED);
            }
        });
    }
}

fn state(is_finished: bool) -> &'static str {
    if is_finished { FINISHED } else { WORKING }
}

/// A protocol's name has at most 255 bytes, and so may a node's.
fn tag(node: &str) -> String {
    hex(&sha256(node.as_bytes())[..8])
}

const WORKING: &str = "certspan-working";
const FINISHED: &str = "certspan-finished";
