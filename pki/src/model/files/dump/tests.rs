use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::model::files::{Files, Found, Item, Known};

fn read(text: &str) -> Files {
    let file = Item::at("in/dump".into(), None);
    Files::from(vec![Found::read(file, text.as_bytes(), Known::default())])
}

/// Any JSON made of the words that the reader looks for.
fn document() -> impl Strategy<Value = Value> {
    const WORDS: &[&str] = &[
        "kind",
        "items",
        "data",
        "stringData",
        "metadata",
        "name",
        "clusters",
        "cluster",
        "users",
        "user",
        "server",
        "certificate-authority-data",
        "client-certificate-data",
        "Secret",
        "ConfigMap",
        "Config",
        "https://[",
        "..",
        "/",
        "",
    ];
    let scalar = prop_oneof![
        select(WORDS).prop_map(Value::from),
        Just(json!(1)),
        Just(Value::Null)
    ];
    scalar.prop_recursive(5, 60, 6, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((select(WORDS), inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_other_object_hides_a_secret(kind in select(&["Secret", "Config", "Pod"][..]), fields in vec(document(), 3)) {
        let odd = json!({"kind": kind, "data": fields[0], "users": fields[1], "clusters": fields[2]});
        let sound = json!({"kind": "Secret", "metadata": {"name": "sound"}, "stringData": {"key": "text"}});
        let list = json!({"apiVersion": "v1", "items": [odd, sound]});
        for text in [list.to_string(), format!("---\n{list}")] {
            prop_assert!(read(&text).items.contains_key("in/dump#/default/secrets/sound/key"));
        }
    }

    #[test]
    fn no_name_leads_out_of_its_file(names in vec("[./a#]{0,5}", 3)) {
        let metadata = json!({"namespace": names[0], "name": names[1]});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {&names[2]: ""}});
        let paths = Vec::from_iter(read(&map.to_string()).items.into_keys());
        let inner = paths[1].strip_prefix("in/dump#/").unwrap();
        prop_assert_eq!(inner.split('/').filter(|step| !matches!(*step, "" | "." | "..")).count(), 4);
    }

    #[test]
    fn any_text_is_one_item_at_least(rest in "[-a:&*{}\\[\\]\"'|\n ]{0,40}") {
        let text = format!("apiVersion: v1\nkind: Secret\ndata: {rest}");
        prop_assert!(read(&text).items["in/dump"].certificates().is_empty());
    }
}
