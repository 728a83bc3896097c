//! The ways in which a generated chain may stray from a plain one.

use std::sync::LazyLock;

use fastrand::Rng;

use super::chains::{Plan, Twist, pick};
use super::forge::der::{self, NULL, bits, general_name, integer, oid, sequence, tagged};
use super::forge::*;

/// Twists that leave every certificate well formed, or nearly so.
pub const ORDINARY: [Twist; 12] = [
    ("names", names),
    ("names", names),
    ("dates", dates),
    ("basic constraints", basic_constraints),
    ("key usage", key_usage),
    ("extended key usage", usages),
    ("name constraints", name_constraints),
    ("name constraints", name_constraints),
    ("policies", policies),
    ("algorithms", algorithms),
    ("key identifiers", key_identifiers),
    ("version", |plan| {
        plan.alter(|draft, rng| draft.version(pick(rng, &[1, 1, 1, 2, 4])))
    }),
];

pub const ENCODING: [Twist; 5] = [
    ("extensions", extensions),
    ("fields", fields),
    ("odd names", odd_names),
    ("flipped bit", flip),
    ("flipped bit", flip),
];

fn some<T: Clone>(rng: &mut Rng, choices: &[T], most: usize) -> Vec<T> {
    (0..rng.usize(..=most))
        .map(|_| pick(rng, choices))
        .collect()
}

fn words(text: &'static str) -> Vec<&'static str> {
    text.split_whitespace().collect()
}

fn names(plan: &mut Plan) {
    let sans = words(
        "DNS:cp1.lab.test DNS:CP1.Lab.Test DNS:cp1.lab.test. DNS:*.lab.test DNS:*.test DNS:* DNS:cp1 \
         DNS:c*.lab.test DNS:cp1.*.test DNS:a_b.lab.test DNS:-a.lab.test DNS: DNS:10.1.0.11 \
         IP:10.1.0.11 IP:::ffff:10.1.0.11 IP:fd00::11 IP:0.0.0.0",
    );
    let hosts = words(
        "cp1.lab.test CP1.LAB.TEST cp1.lab.test. a.cp1.lab.test lab.test cp1 cp1. a_b.lab.test \
         -a.lab.test *.lab.test * . cp1..test 10.1.0.11 [10.1.0.11] ::ffff:10.1.0.11 010.1.0.11 \
         fd00::11 [FD00:0::11] fd00::11%eth0 10.1.0.11:2379 10.1.0.12",
    );
    plan.alter_at(0, |leaf, rng| leaf.sans(&some(rng, &sans, 8)));
    plan.host = pick(&mut plan.rng, &hosts);
}

fn dates(plan: &mut Plan) {
    let far = 40 * 365 * DAY;
    let spans = [
        (-DAY, -1),
        (-DAY, 0),
        (0, DAY),
        (1, DAY),
        (DAY, -DAY),
        (-far, far),
        (0, 0),
    ];
    let (from, to) = pick(&mut plan.rng, &spans);
    plan.alter(|draft, _| draft.seconds(from, to));
}

fn basic_constraints(plan: &mut Plan) {
    plan.alter(|draft, rng| match rng.u8(..8) {
        0 => draft.without(BASIC_CONSTRAINTS),
        1 => draft.basic_constraints(false, None),
        _ => draft.basic_constraints(
            true,
            pick(rng, &[None, Some(0), Some(0), Some(1), Some(2), Some(-1)]),
        ),
    });
}

fn key_usage(plan: &mut Plan) {
    let choices: [&[u8]; 6] = [
        &[0],
        &[7, 0x80],
        &[2, 0x04],
        &[5, 0x20],
        &[7, 0, 0x80],
        &[1, 0x02],
    ];
    plan.alter(|draft, rng| match rng.u8(..6) {
        0 => draft.without(KEY_USAGE),
        _ => draft.with(KEY_USAGE, true, tagged(0x03, pick(rng, &choices))),
    });
}

fn usages(plan: &mut Plan) {
    let known = [
        SERVER,
        SERVER,
        CLIENT,
        CLIENT,
        "2.5.29.37.0",
        "1.3.6.1.5.5.7.3.3",
        "1.2.3.4",
    ];
    plan.alter(|draft, rng| match rng.u8(..8) {
        0 => draft.without(USAGES),
        _ => draft.usages(&some(rng, &known, 3)),
    });
}

fn name_constraints(plan: &mut Plan) {
    let kinds = [
        (
            "DNS:lab.test DNS:.lab.test DNS:LAB.test DNS:test DNS:cp1.lab.test DNS:.cp1.lab.test \
             DNS:ab.test DNS:x.lab.test DNS: DNS:lab.test.",
            "DNS:lab.test DNS:*.lab.test DNS:X.Lab.Test DNS:localhost DNS:a.test. DNS: DNS:a..test",
        ),
        (
            "IP:10.1.0.0/24 IP:10.0.0.0/8 IP:10.1.0.77/24 IP:10.1.0.11/32 IP:10.0.9.0/24 IP:0.0.0.0/0 \
             IP:::/0 IP:fd00::/64 IP:::ffff:10.1.0.0/120",
            "IP:127.0.0.1 IP:::1 IP:fd00::11 IP:::ffff:10.1.0.11 IP:10.1.0.200",
        ),
        (
            r#"email:lab.test email:.lab.test email:a@lab.test email:A@LAB.test email:"a"@lab.test email:@x"#,
            r#"email:a@lab.test email:a@x.LAB.test email:A@lab.test email:"a"@lab.test email:a email:a.@b"#,
        ),
        (
            "URI:lab.test URI:.lab.test URI:other URI: URI:10.1.0.11",
            "URI:spiffe://lab.test/a URI:https://u@x.Lab.test:8443/ URI:urn:a:b URI:https://10.1.0.11 \
             URI:https://[fd00::1]:1 URI:a://lab.test.:1",
        ),
        ("DN:cp1 DN:other RID:1.2.3 DNS:test", "DN:cp1 RID:1.2.3"),
    ];
    let (rules, names) = pick(&mut plan.rng, &kinds);
    let ca = plan.rng.usize(1..plan.line.len());
    plan.alter_at(ca, |ca, rng| {
        let (permitted, excluded) = (some(rng, &words(rules), 3), some(rng, &words(rules), 1));
        ca.name_constraints(rng.u8(..4) > 0, &permitted, &excluded)
    });
    let holder = pick(&mut plan.rng, &[0, 0, 0, 1]);
    plan.alter_at(holder, |draft, rng| {
        draft.sans(
            &[
                words("DNS:cp1.lab.test IP:10.1.0.11"),
                some(rng, &words(names), 2),
            ]
            .concat(),
        )
    });
}

fn policies(plan: &mut Plan) {
    let known = ["1.2.3.1", "1.2.3.2", "2.5.29.32.0"];
    let count = |rng: &mut Rng, tag, odds| match rng.u8(..odds) {
        0 => tagged(tag, [pick(rng, &[0, 0, 1, 2])]),
        _ => vec![],
    };
    for index in 0..plan.line.len() {
        plan.alter_at(index, |mut draft, rng| {
            let asserted = known.iter().filter(|_| rng.u8(..5) < 3);
            let asserted: Vec<_> = asserted.map(|policy| sequence([oid(policy)])).collect();
            let limits = [count(rng, 0x80, 2), count(rng, 0x81, 4)].concat();
            let pair = sequence([0, 1].map(|_| oid(known[rng.usize(..9) / 4])));
            for (id, value) in [
                (
                    "2.5.29.32",
                    (!asserted.is_empty()).then(|| sequence(asserted)),
                ),
                (
                    "2.5.29.36",
                    (!limits.is_empty()).then(|| sequence([limits])),
                ),
                ("2.5.29.33", (rng.u8(..3) == 0).then(|| sequence([pair]))),
                (
                    "2.5.29.54",
                    Some(count(rng, 0x02, 4)).filter(|value| !value.is_empty()),
                ),
            ] {
                draft
                    .extensions
                    .extend(value.map(|value| (id, rng.u8(..8) == 0, value)));
            }
            draft
        });
    }
}

fn algorithms(plan: &mut Plan) {
    static KEYS: LazyLock<[Key; 8]> = LazyLock::new(|| {
        let [tiny, small, usual] = [768, 1024, 2048].map(Key::rsa);
        [
            Key::p224(),
            Key::p256(),
            Key::p384(),
            Key::p521(),
            Key::ed25519(),
            tiny,
            small,
            usual,
        ]
    });
    let hashes = [
        Hash::Sha1,
        Hash::Sha256,
        Hash::Sha256,
        Hash::Sha384,
        Hash::Sha512,
        Hash::Pss,
    ];
    let index = plan.rng.usize(..plan.line.len());
    plan.alter_at(index, |draft, rng| draft.key(pick(rng, &*KEYS)));
    let signed = pick(
        &mut plan.rng,
        &[index.saturating_sub(1), index.saturating_sub(1), index],
    );
    plan.alter_at(signed, |draft, rng| draft.hash(pick(rng, &hashes)));
}

fn key_identifiers(plan: &mut Plan) {
    plan.alter(|draft, rng| match rng.u8(..4) {
        0 => draft.without(KEY_ID),
        1 => draft.with(KEY_ID, rng.u8(..4) == 0, tagged(0x04, [1, 2, 3])),
        2 => draft.with(
            AUTHORITY_KEY_ID,
            rng.u8(..4) == 0,
            sequence([tagged(0x80, [1, 2, 3])]),
        ),
        _ => Draft {
            names_issuer_key: false,
            ..draft
        },
    });
}

fn extensions(plan: &mut Plan) {
    let url = general_name("URI:http://ca.test");
    let known = [
        ("1.2.3.4", NULL.to_vec()),
        ("2.5.29.18", sequence([url.clone()])),
        (
            "2.5.29.31",
            sequence([sequence([tagged(0xa0, tagged(0xa0, &url))])]),
        ),
        (
            "2.5.29.31",
            sequence([sequence([tagged(0xa0, tagged(0xa1, []))])]),
        ),
        (
            "1.3.6.1.5.5.7.1.1",
            sequence([sequence([oid("1.3.6.1.5.5.7.48.1"), url])]),
        ),
        (
            "2.5.29.32",
            sequence([0, 1].map(|_| sequence([oid("1.2.3")]))),
        ),
        (
            "2.5.29.30",
            sequence([tagged(
                0xa0,
                sequence([tagged(0x87, [10, 0, 0, 0, 255, 0, 255, 0])]),
            )]),
        ),
        ("2.5.29.54", integer(-1)),
        (SANS, sequence([general_name("DN:cp1")])),
        (SANS, sequence([])),
        (BASIC_CONSTRAINTS, sequence([vec![1, 1, 1]])),
        (
            BASIC_CONSTRAINTS,
            [sequence([der::flag(true)]), NULL.to_vec()].concat(),
        ),
        (KEY_USAGE, tagged(0x03, [7, 0x86])),
        (
            USAGES,
            sequence([oid(SERVER), oid(CLIENT), oid("1.2.4294967296")]),
        ),
    ];
    plan.alter(|mut draft, rng| {
        let (id, value) = pick(rng, &known);
        match rng.u8(..10) {
            0 => draft.extensions.push(pick(rng, &draft.extensions)),
            1 => draft = draft.with(id, false, NULL.into()),
            _ => draft = draft.with(id, rng.bool(), value),
        }
        draft
    });
}

fn fields(plan: &mut Plan) {
    let serials: [&[u8]; 6] = [&[0], &[0x80], &[0, 1], &[], &[0, 0x80], &[1; 30]];
    let times = words(
        "4912312359Z 491231235959+0100 491231235959+0000 491231235959-2400 491231235960Z 490230000000Z \
         491231235959 500101000000Z 20491231235959Z 99991231235959Z 20491231235959.5Z 204912312359Z",
    );
    let strings: [(u8, &[u8]); 10] = [
        (0x13, b"a*&b"),
        (0x13, b"a_b"),
        (0x14, b"caf\xe9"),
        (0x0c, b"caf\xe9"),
        (0x16, b"caf\xe9"),
        (0x12, b"1 2"),
        (0x1e, b"\0a\0\0"),
        (0x1e, b"\xd8\0"),
        (0x1c, b"\0\0\0a"),
        (0x0c, b""),
    ];
    plan.alter(|mut draft, rng| {
        let (time, (tag, text)) = (pick(rng, &times), pick(rng, &strings));
        let is_long = time.starts_with("20") || time.starts_with("99");
        match rng.u8(..8) {
            0 | 1 => draft.serial = pick(rng, &serials).into(),
            2 | 3 => draft.validity[1] = tagged(0x17 + u8::from(is_long), time),
            4 | 5 => draft.subject = der::name(&[("2.5.4.3", tagged(tag, text))]),
            6 => draft.subject = sequence([]),
            _ => {
                let kind = pick(
                    rng,
                    &[
                        "1.3.101.110",
                        "1.3.101.112",
                        "1.2.3",
                        "1.2.840.113549.1.1.1",
                    ],
                );
                draft.key.spki =
                    sequence([sequence([oid(kind)]), bits(&vec![9; rng.usize(31..33)])]);
            }
        }
        draft
    });
}

fn odd_names(plan: &mut Plan) {
    let pieces = words(r#"a b.c :// https:// // / : :1 @ . % %41 %25 %c3 [ ] [::1] ? # \ " * é"#);
    plan.alter_at(0, |leaf, rng| {
        let odd = match pick(rng, &[0x81, 0x82, 0x86, 0x86, 0x86, 0x87]) {
            0x87 => tagged(0x87, vec![1; pick(rng, &[0, 4, 5, 8, 16])]),
            tag => tagged(tag, some(rng, &pieces, 5).concat()),
        };
        let usual = ["DNS:cp1.lab.test", "IP:10.1.0.11"]
            .map(general_name)
            .concat();
        leaf.with(SANS, false, sequence([usual, odd]))
    });
    if plan.rng.bool() {
        plan.alter_at(1, |ca, _| {
            ca.name_constraints(true, &[], &["DNS:b.c", "URI:b.c", "email:b.c"])
        });
    }
}

fn flip(plan: &mut Plan) {
    plan.alter(|draft, rng| Draft {
        flip: Some((rng.u16(..), 1 << rng.u8(..8))),
        ..draft
    });
}
