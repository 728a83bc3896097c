//! Facts about the host that certspan runs on.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::unhex;
use crate::model::cluster::Description;
use crate::model::draft::Draft;

/// Each address of this host with its prefix length, by interface name.
pub(crate) fn addresses() -> Result<Vec<(String, IpNet)>, Error> {
    let interfaces = if_addrs::get_if_addrs()
        .map_err(Error::io("list the addresses of", "this host".as_ref()))?;
    let addresses = interfaces.into_iter().filter_map(|interface| {
        let length = match &interface.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        Some((
            interface.name.clone(),
            IpNet::new(interface.ip(), length).ok()?,
        ))
    });
    Ok(addresses.collect())
}

/// The TCP sockets that listen on this host.
pub(crate) fn listening() -> Vec<SocketAddr> {
    const LISTEN: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let socket = |row: &str| {
        let columns = Vec::from_iter(row.split_whitespace().take(4));
        let (address, port) = columns
            .get(1)
            .filter(|_| columns.get(3) == Some(&LISTEN))?
            .split_once(':')?;
        // The kernel prints each four bytes as a number.
        let words = unhex(address)?;
        let words = words
            .as_chunks()
            .0
            .iter()
            .map(|word| u32::from_be_bytes(*word));
        let bytes = Vec::from_iter(words.flat_map(u32::to_ne_bytes));
        let address = <[u8; 4]>::try_from(&*bytes)
            .map(IpAddr::from)
            .or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
        Some(SocketAddr::new(
            address.ok()?.to_canonical(),
            u16::from_str_radix(port, 16).ok()?,
        ))
    };
    tables
        .iter()
        .flat_map(|table| table.lines())
        .filter_map(socket)
        .collect()
}

/// The one node whose addresses this host holds, if there is just one.
pub(crate) fn own_node(cluster: &Description) -> Result<Option<usize>, Error> {
    let held = addresses()?.into_iter().map(|(_, address)| address.addr());
    // Every host has 127.0.0.1, so that alone says nothing among several nodes.
    let is_telling = |address: &IpAddr| !address.is_loopback() || cluster.nodes.len() == 1;
    let owners = (held.filter(is_telling)).filter_map(|a| cluster.owner_of(&Host::Ip(a)));
    Ok(match distinct(owners).as_slice() {
        [node] => Some(*node),
        _ => None,
    })
}

impl Draft {
    /// Adds this host as a control-plane node.
    pub fn add_this_host(&mut self) -> Result<(), Error> {
        let name = dns_lookup::get_hostname()
            .map_err(Error::io("read the name of", "this host".as_ref()))?;
        self.add_interfaces(&name, &addresses()?);
        Ok(())
    }
}
