//! The JSON Schemas in `docs/schemas` agree with the readers and the report.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use certspan::{Cluster, Profile};
use certspan_tests::{Scratch, repository};
use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::{Value, json};

use super::cluster_file;

#[test]
fn the_cluster_schema_is_what_the_reader_takes() {
    let read = |file: &Value| Cluster::parse("cluster.json", file.to_string()).map(drop);
    Schema::load("cluster").agrees_with(read, &[EVERY_SETTING]);
}

#[test]
fn the_profile_schema_is_what_the_reader_takes() {
    let redis = fs::read_to_string(repository().join("testdata/redis/profile.toml")).unwrap();
    let redis = redis + RARE_RULES;
    let built_in = Profile::built_in_names().map(|name| Profile::built_in_text(name).unwrap());
    let samples: Vec<_> = [&*redis].into_iter().chain(built_in).collect();
    let read = |file: &Value| Profile::parse("profile.json", file.to_string()).map(drop);
    Schema::load("profile").agrees_with(read, &samples);
}

#[test]
fn the_report_schema_has_every_field_and_choice() {
    use certspan::*;
    let schema = Schema::load("report").json;
    for (path, names) in [
        ("", names::<Report>()),
        ("findings", names::<Finding>()),
        ("findings.severity", names::<Severity>()),
        (
            "findings.code",
            Code::ALL.iter().map(|code| code.name()).collect(),
        ),
        ("links", names::<Link>()),
        ("links.basis", names::<Basis>()),
        ("links.verdict", names::<Verdict>()),
        ("actions", names::<Action>()),
        ("actions.action", names::<ActionKind>()),
        ("steps", names::<Step>()),
        ("steps.kind", names::<StepKind>()),
        ("certificates", names::<CertificateSummary>()),
        ("skipped", names::<Skipped>()),
        ("membership", names::<Membership>()),
        ("cas", names::<CaStatus>()),
    ] {
        let part = path.split_terminator('.').fold(&schema, |part, key| {
            let part = &part["properties"][key];
            part.get("items").unwrap_or(part)
        });
        assert_eq!(choices(part), names, "at {path:?}");
    }
}

#[test]
fn real_reports_fit_the_schema() {
    let (schema, scratch) = (Schema::load("report"), Scratch::new());
    scratch.write("cluster.toml", cluster_file("kubeadm", 2));
    for words in [
        "plan",
        "issue --create-ca",
        "audit --at +2y --ignore expired",
        "audit certs/nodes",
        "ca status",
    ] {
        let mut report = scratch.certspan(words.split(' ')).report().json;
        schema
            .check(&report)
            .unwrap_or_else(|why| panic!("{words}: {why}"));
        report["ok"] = json!("yes");
        assert!(schema.check(&report).is_err());
    }
}

struct Schema {
    json: Value,
    compiled: (boon::Schemas, boon::SchemaIndex),
}

impl Schema {
    fn load(name: &str) -> Self {
        let path = repository().join(format!("docs/schemas/{name}.json"));
        let json: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler.enable_format_assertions();
        compiler.add_resource("urn:schema", json.clone()).unwrap();
        let index = compiler.compile("urn:schema", &mut schemas).unwrap();
        let compiled = (schemas, index);
        Self { json, compiled }
    }

    fn check(&self, document: &Value) -> Result<(), String> {
        let (schemas, index) = &self.compiled;
        schemas
            .validate(document, *index)
            .map_err(|error| format!("{error:#}"))
    }

    /// Spoils each kind of value in the samples in turn. The reader's errors list the keys and
    /// choices that it knows.
    fn agrees_with(&self, read: impl Fn(&Value) -> Result<(), certspan::Error>, samples: &[&str]) {
        let samples: Vec<Value> = samples
            .iter()
            .map(|text| toml::from_str(text).unwrap())
            .collect();
        let mut places = BTreeMap::new();
        for sample in &samples {
            self.check(sample).unwrap();
            read(sample).unwrap();
            self.visit(String::new(), sample, String::new(), &mut places);
        }
        for (in_schema, (sample, pointer)) in &places {
            let part = self.json.pointer(in_schema).unwrap();
            let spoil = |change: &dyn Fn(&mut Value)| {
                let mut spoilt = (*sample).clone();
                change(spoilt.pointer_mut(pointer).unwrap());
                let error = read(&spoilt).err().map(|error| error.to_string());
                (self.check(&spoilt).is_err(), error.unwrap_or_default())
            };
            let assert_lists = |(is_refused, error): (bool, String), lead: &str| {
                let list = error
                    .lines()
                    .find_map(|line| Some(line.split_once(lead)?.1));
                let known: BTreeSet<_> = list.unwrap_or_default().split(", ").collect();
                assert!(is_refused && known == choices(part), "{in_schema}: {error}");
            };
            let (is_refused, error) = spoil(&|value| *value = json!(0.5));
            assert!(
                is_refused && !error.is_empty(),
                "{in_schema} takes a fraction"
            );
            if part.get("enum").is_some() {
                assert_lists(spoil(&|value| *value = json!("qqqqqqqq")), "use one of: ");
            }
            let Some(properties) = part["properties"].as_object() else {
                continue;
            };
            assert_lists(
                spoil(&|table| table["qqqqqqqq"] = json!(1)),
                "its keys are: ",
            );
            for key in properties.keys() {
                let inner = format!("{in_schema}/properties/{key}");
                assert!(places.contains_key(&inner), "no sample has {inner}");
                let (is_refused, error) = spoil(&|t| drop(t.as_object_mut().unwrap().remove(key)));
                let is_required = error.contains(&format!("has no `{key}`"));
                let agrees = if is_refused {
                    !error.is_empty()
                } else {
                    !is_required
                };
                assert!(agrees, "without {inner}: {error}");
            }
        }
    }

    /// Finds, for each part of the schema, a value that it describes.
    fn visit<'s>(
        &self,
        in_schema: String,
        sample: &'s Value,
        pointer: String,
        places: &mut BTreeMap<String, (&'s Value, String)>,
    ) {
        let inner: Vec<_> = match sample.pointer(&pointer).unwrap() {
            Value::Array(items) => (0..items.len())
                .map(|n| ("items".into(), n.to_string()))
                .collect(),
            Value::Object(table) => {
                (table.keys().map(|k| (format!("properties/{k}"), k.clone()))).collect()
            }
            _ => Vec::new(),
        };
        for (part, key) in inner {
            let part = format!("{in_schema}/{part}");
            if self.json.pointer(&part).is_some() {
                self.visit(part, sample, format!("{pointer}/{key}"), places);
            }
        }
        places.entry(in_schema).or_insert((sample, pointer));
    }
}

/// The keys or the values that a part of a schema allows.
fn choices(part: &Value) -> BTreeSet<&str> {
    let keys = part["properties"]
        .as_object()
        .into_iter()
        .flat_map(|table| table.keys());
    let values = ["enum", "examples"]
        .iter()
        .filter_map(|key| part[key].as_array());
    (keys
        .map(String::as_str)
        .chain(values.flatten().filter_map(Value::as_str)))
    .collect()
}

/// The fields or variants that serde knows of a type.
fn names<T: DeserializeOwned>() -> BTreeSet<&'static str> {
    let mut names: &[&str] = &[];
    assert!(T::deserialize(Inspector(&mut names)).is_err());
    names.iter().copied().collect()
}

type Names = &'static [&'static str];

struct Inspector<'n>(&'n mut Names);

impl<'de> de::Deserializer<'de> for Inspector<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only the names are wanted"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = names;
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.deserialize_struct("", names, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

const EVERY_SETTING: &str = r#"
version = 1
name = "lab"
profile = "etcd"
domain = "lab.example"
advertise = "machine"
install-dir = "/pki"
networks = [{ name = "machine", cidr = "10.1.0.0/24", cover = "nodes" }]
shared = [{ name = "vip", service = "etcd-client", addresses = ["10.1.0.5"], hostnames = ["vip"], port = 443 }]
clients = [{ name = "backup", service = "etcd-client", common-name = "b", groups = ["g"], retired = false }]
ports = { etcd-peer = 2390 }
store = { encrypt-to = ["age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"] }
keys = { algorithm = "ed25519", leaf-validity = "9d", ca-validity = "1y", renew-before = "1d", name-constraints = true, also-permit = ["cp9"] }
kubernetes = { service-cidrs = ["10.96.0.0/12"], dns-domain = "local", external-ca = true, kubelet-certs = true, etcd = "stacked" }
proxy = { https = "http://proxy:3128", http = "http://proxy:3128", no-proxy = "*" }

[[nodes]]
name = "cp1"
addresses = ["10.1.0.11"]
hostnames = ["etcd-0"]
extra-sans = ["192.0.2.1"]
join = false
role = "control-plane"
advertise = "machine"
retired = false
"#;

/// What no profile of ours has a use for.
const RARE_RULES: &str = r#"
[[bundles]]
name = "signer"
path = "signer.crt"
cas = ["redis"]
ca-key = { path = "signer.key", roles = ["bootstrap"] }
reloads = true

[[key-pairs]]
name = "tokens"
roles = ["worker"]
when = "node.first"
key = "tokens.key"
public-key = "tokens.pub"

[[clients]]
name = "old"
retired = true

[[files]]
path = "password"
roles = ["worker"]
when = "node.first"
text = "none"
secret = true
"#;
