//! `port-in-use`: a service could not listen where it must.

use std::net::SocketAddr;

use crate::base::text::list;
use crate::model::cluster::Node;
use crate::report::{Code, Finding};

pub(crate) fn finding(node: &Node, service: &str, refused: &[SocketAddr]) -> Option<Finding> {
    let (first, name) = (refused.first()?, &node.name);
    let addresses = list(refused);
    let finding = Finding::error(Code::PortInUse, format!("{service} cannot listen on {addresses}: the port is taken"))
        .about([name])
        .evidence("port", first.port())
        .logged_as(format!("listen tcp {first}: bind: address already in use"))
        .fix(format!(
            "see what `ss -ltnp sport = :{}` shows on {name}. If it is {service} itself, leave it running and use `certspan validate`; stop or move anything else",
            first.port()
        ));
    Some(finding)
}
