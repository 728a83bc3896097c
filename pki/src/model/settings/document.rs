//! YAML and JSON: etcd's configuration, pod manifests, and ConfigMaps with what they embed.

use serde_json::{Map, Value};

use super::{ELSEWHERE, EndpointList, Entry, ListKind, Object, Settings, Variables};

/// A parser's error may quote a password, so a file that does not parse just gives nothing.
pub(super) fn read(origin: &str, text: &str) -> Vec<Settings> {
    let mut found = Vec::new();
    for document in parse(text) {
        visit_object(origin, &document, &mut found);
    }
    found
}

fn parse(text: &str) -> Vec<Value> {
    crate::base::document::parse_all(text).unwrap_or_default()
}

fn visit_object(file: &str, object: &Value, found: &mut Vec<Settings>) {
    if let Some(items) = object["items"].as_array() {
        return (items.iter()).for_each(|item| visit_object(file, item, found));
    }
    let metadata = &object["metadata"];
    let origin = match (object["kind"].as_str(), metadata["name"].as_str()) {
        (Some(kind), Some(name)) => match metadata["namespace"].as_str() {
            Some(namespace) => format!("{file}: {kind} {namespace}/{name}"),
            None => format!("{file}: {kind} {name}"),
        },
        _ => file.to_owned(),
    };
    let mut settings = Settings::empty(&origin);
    visit("", object, &mut settings, found);
    if object["kind"] == "ConfigMap" {
        read_config_map(object, &mut settings, found);
    }
    found.push(settings);
}

fn visit(parent: &str, value: &Value, settings: &mut Settings, found: &mut Vec<Settings>) {
    match value {
        Value::Object(fields) if matches!(parent, "containers" | "initContainers") => {
            found.push(read_container(&settings.origin, fields));
        }
        // kubeadm's `extraArgs` are pairs like these.
        Value::Object(_) if value["name"].is_string() && value["value"].is_string() => {
            settings.add(
                &strings(&value["name"]).concat(),
                &strings(&value["value"]).concat(),
            );
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                let list = strings(value).join(",");
                settings.add(key, &list);
                settings.add(&format!("{parent}.{key}"), &list);
                visit(key, value, settings, found);
            }
        }
        Value::Array(items) => (items.iter()).for_each(|item| visit(parent, item, settings, found)),
        _ => {}
    }
}

fn read_container(pod: &str, container: &Map<String, Value>) -> Settings {
    let field = |name| container.get(name).unwrap_or(&Value::Null);
    let mut variables = Variables::default();
    let env = field("env").as_array().map_or(&[][..], Vec::as_slice);
    let sets = |wanted: &str| env.iter().any(|variable| variable["name"] == wanted);
    if field("envFrom").is_array()
        && !sets("NO_PROXY")
        && (sets("HTTPS_PROXY") || sets("https_proxy"))
    {
        variables.set("NO_PROXY", ELSEWHERE);
    }
    for variable in env {
        let unset = if variable["valueFrom"].is_null() {
            ""
        } else {
            ELSEWHERE
        };
        if let Some(name) = variable["name"].as_str() {
            variables.set(name, variable["value"].as_str().unwrap_or(unset));
        }
    }
    let words = [strings(field("command")), strings(field("args"))].concat();
    let origin = format!("{pod}, container {}", strings(field("name")).concat());
    Settings::of_process(&origin, &variables, &words)
}

fn read_config_map(map: &Value, settings: &mut Settings, found: &mut Vec<Settings>) {
    let metadata = &map["metadata"];
    let object = Object {
        namespace: metadata["namespace"].as_str().unwrap_or(NAMESPACE).into(),
        name: strings(&metadata["name"]).concat(),
    };
    let mut add = |key: &str, kind, address: &str| {
        settings.lists.push(EndpointList {
            key: key.to_owned(),
            kind,
            entries: vec![Entry::parse(address.trim())],
        });
    };
    // Copies with a number after the name belong to past revisions, and are stale by design.
    let is_endpoints = object.name == "etcd-endpoints";
    if let Some(address) = metadata["annotations"][BOOTSTRAP]
        .as_str()
        .filter(|_| is_endpoints)
    {
        add(BOOTSTRAP, ListKind::Annotation(object.clone()), address);
    }
    let data = map["data"].as_object().into_iter().flatten();
    let data: Vec<_> = data
        .filter_map(|(key, value)| Some((key, value.as_str()?)))
        .collect();
    for (key, address) in data.iter().filter(|_| is_endpoints) {
        add(key, ListKind::Data(object.clone()), address);
    }
    for (key, text) in data.iter().filter(|(_, text)| text.contains("etcd")) {
        let mut embedded = Settings::empty(&format!("{}, key {key}", settings.origin));
        for document in parse(text) {
            visit("", &document, &mut embedded, found);
        }
        found.push(embedded);
    }
}

fn strings(value: &Value) -> Vec<String> {
    let items = (value.as_array().map(Vec::as_slice)).unwrap_or(std::slice::from_ref(value));
    (items.iter().filter_map(Value::as_str))
        .map(str::to_owned)
        .collect()
}

const NAMESPACE: &str = "openshift-etcd";
const BOOTSTRAP: &str = "alpha.installer.openshift.io/etcd-bootstrap";
