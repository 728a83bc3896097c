//! Just enough DER to write any certificate, legal or not.

use std::net::IpAddr;

use time::OffsetDateTime;

pub fn tagged(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let octets = yasna::construct_der(|writer| writer.write_bytes(content.as_ref()));
    [&[tag], &octets[1..]].concat()
}

pub fn sequence(parts: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    tagged(0x30, Vec::from_iter(parts).concat())
}

pub fn oid(dotted: &str) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_oid(&dotted.parse().unwrap()))
}

pub fn integer(number: i64) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_i64(number))
}

pub fn bits(bytes: &[u8]) -> Vec<u8> {
    tagged(0x03, [&[0], bytes].concat())
}

pub fn flag(is_set: bool) -> Vec<u8> {
    if is_set { vec![1, 1, 0xff] } else { vec![] }
}

pub fn time(unix: i64) -> Vec<u8> {
    let time = OffsetDateTime::from_unix_timestamp(unix).unwrap();
    let format = time::macros::format_description!("[year][month][day][hour][minute][second]Z");
    let text = time.format(format).unwrap();
    match time.year() {
        1950..2050 => tagged(0x17, &text[2..]),
        _ => tagged(0x18, text),
    }
}

/// A name of attributes, each an OID and an encoded value.
pub fn name(attributes: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let set = |(kind, value): &(&str, Vec<u8>)| tagged(0x31, sequence([oid(kind), value.clone()]));
    sequence(attributes.iter().map(set))
}

pub fn common_name(text: &str) -> Vec<u8> {
    name(&[("2.5.4.3", tagged(0x0c, text))])
}

/// `DNS:a.test`, `IP:10.0.0.1`, `IP:10.0.0.0/8`, `email:a@b`, `URI:spiffe://a`, `DN:name` or `RID:1.2.3`.
pub fn general_name(text: &str) -> Vec<u8> {
    let octets = |address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    match text.split_once(':').unwrap() {
        ("email", value) => tagged(0x81, value),
        ("DNS", value) => tagged(0x82, value),
        ("DN", value) => tagged(0xa4, common_name(value)),
        ("URI", value) => tagged(0x86, value),
        ("RID", value) => tagged(0x88, &oid(value)[2..]),
        ("IP", value) => match value.parse::<ipnet::IpNet>() {
            Ok(net) => tagged(0x87, [octets(net.addr()), octets(net.netmask())].concat()),
            Err(_) => tagged(0x87, octets(value.parse().unwrap())),
        },
        _ => panic!("no such kind of name: {text}"),
    }
}

pub fn armour(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

pub const NULL: [u8; 2] = [5, 0];
