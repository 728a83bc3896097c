//! A profile's `[export]` table: the Kubernetes objects that its files become.

use super::{Rules, Template, Templates};
use crate::base::document::{Field, Table};
use crate::base::name::Hostname;
use crate::base::text::join;

#[derive(Debug, Default)]
pub(crate) struct ExportRules {
    pub(crate) namespace: Option<String>,
    /// For each object that holds one certificate.
    pub(crate) annotations: Vec<(String, Template)>,
    /// If there are none, everything is exported under default names.
    pub(crate) objects: Vec<ObjectRule>,
}

#[derive(Debug)]
pub(crate) struct ObjectRule {
    pub(crate) name: Template,
    pub(crate) holds: Holds,
}

#[derive(Debug)]
pub(crate) enum Holds {
    Certificate(usize),
    Bundle(usize),
    Client(usize),
    /// The files of one folder inside a node's.
    Folder(String),
}

pub(super) fn read(root: &Table, rules: &mut Rules) -> Option<ExportRules> {
    let keys = ["namespace", "annotations", "objects"];
    let table = root.get("export")?.table("[export]", &keys)?;
    let namespace = (table.get("namespace")).and_then(|field| field.parsed(Hostname::parse));
    let annotations = table.get("annotations").map(Field::entries);
    Some(ExportRules {
        namespace: namespace.map(|namespace| namespace.value.to_string()),
        annotations: annotations_of(annotations.unwrap_or_default(), &mut rules.templates),
        objects: table.list("objects", |field| object(field, rules)),
    })
}

fn annotations_of(fields: Vec<Field>, templates: &mut Templates) -> Vec<(String, Template)> {
    (fields.into_iter())
        .filter_map(|field| Some((field.key().to_owned(), templates.compile(field)?)))
        .collect()
}

fn object(field: Field, rules: &mut Rules) -> Option<ObjectRule> {
    let keys = ["name", "certificate", "bundle", "client", "folder"];
    let table = field.table("an object", &keys)?;
    let given: Vec<_> = keys[1..].iter().filter_map(|key| table.get(key)).collect();
    let [field] = given[..] else {
        let help = "give one of `certificate`, `bundle`, `client` and `folder`";
        return table.refuse("an object holds one thing", help);
    };
    let holds = match field.key() {
        kind @ "certificate" => {
            Holds::Certificate(field.position(kind, rules.certificates.iter().map(|c| &*c.name))?)
        }
        kind @ "bundle" => {
            Holds::Bundle(field.position(kind, rules.bundles.iter().map(|b| &*b.name))?)
        }
        kind @ "client" => {
            let names = rules.clients.iter().map(|c| c.name.value.as_str());
            Holds::Client(field.position(kind, names)?)
        }
        _ => {
            let parts = field
                .text()?
                .split('/')
                .filter(|part| !["", "."].contains(part));
            Holds::Folder(join(parts, "/"))
        }
    };
    let name = rules.templates.compile(table.require("name")?)?;
    Some(ObjectRule { name, holds })
}
