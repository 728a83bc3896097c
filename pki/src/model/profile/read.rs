//! Reading a profile file.

use super::{
    BundleRule, CaRule, CertificateRule, Client, Content, ExportRules, FileRule, KeyPairRule,
    LinkRule, Packaging, Protocol, Role, Rules, SanSource, Scope, Service, Targets, Template,
    Templates, check, export,
};
use crate::base::document::{Field, Mistakes, Table, Value};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::x509::Purpose;
use crate::x509::crypto::KeyAlgorithm;

pub(super) fn read(file: &str, document: &Value) -> Result<Rules, Error> {
    let mistakes = Mistakes::new(file);
    let rules = read_root(file, mistakes.root(document), &mistakes);
    mistakes.finish(rules)
}

fn read_root(file: &str, root: Field, mistakes: &Mistakes) -> Option<Rules> {
    root.require_version(1)?;
    let root = root.table("the profile", &ROOT_KEYS)?;
    root.require("version");
    let mut reader = Reader {
        templates: Templates::new(file),
        cas: names(&root, "cas"),
        bundles: names(&root, "bundles"),
        certificates: names(&root, "certificates"),
        services: names(&root, "services"),
    };
    // Nothing refers to a key pair, so this only refuses a name that is given twice.
    names(&root, "key-pairs");

    let name = read_name(&root);
    let install_dir = root.require("install-dir").and_then(Field::text);
    let algorithms = root.list("algorithms", |field| {
        field.choice("key algorithm", &KeyAlgorithm::ALL.map(|a| (a.name(), a)))
    });
    let cas = root.require_list("cas", |field| reader.ca(field));
    let bundles = root.require_list("bundles", |field| reader.bundle(field));
    let certificates = root.require_list("certificates", |field| reader.certificate(field));
    let key_pairs = root.list("key-pairs", |field| reader.key_pair(field));
    let services = root.require_list("services", |field| reader.service(field));
    let links = root.list("links", |field| reader.link(field));
    let files = root.list("files", |field| reader.file(field));
    let strict_node_names = root.flag("strict-node-names");
    if mistakes.count() > 0 {
        // A rule that was dropped has shifted the indices of those after it.
        return None;
    }
    let mut rules = Rules {
        name: name?,
        install_dir: install_dir?.to_owned(),
        algorithms,
        strict_node_names,
        clients: root.list("clients", |field| read_client(field, &services)),
        cas,
        bundles,
        certificates,
        key_pairs,
        services,
        links,
        files,
        export: ExportRules::default(),
        templates: reader.templates,
    };
    rules.export = export::read(&root, &mut rules).unwrap_or_default();
    check::roles_hold_their_trust(&rules, &root);
    Some(rules)
}

/// A `[[clients]]` entry, which has one form in a profile and in a cluster file.
pub(crate) fn read_client(field: Field, services: &[Service]) -> Option<Client> {
    let keys = ["name", "service", "common-name", "groups", "retired"];
    let table = field.table("a client", &keys)?;
    let name = table.name();
    let common_name = table.text("common-name");
    let groups = table.list("groups", |field| field.text().map(str::to_owned));
    let retired = table.flag("retired");
    let service = read_service(&table, services)?;
    if services.get(service)?.protocol == Protocol::EtcdPeer {
        return table.refuse(
            format!(
                "a client of {} could speak as a member",
                services[service].name
            ),
            "name the service that clients use",
        );
    }
    let name = name?;
    Some(Client {
        common_name: common_name.unwrap_or(name.value.as_str()).to_owned(),
        name,
        service,
        groups,
        retired,
    })
}

/// The index of the `service` that a table names; by default the first.
pub(crate) fn read_service(table: &Table, services: &[Service]) -> Option<usize> {
    match table.get("service") {
        Some(field) => field.position("service", services.iter().map(|s| s.name.as_str())),
        None => Some(0),
    }
}

/// The names in one list of rules, so that rules can refer to later ones.
fn names(root: &Table, key: &str) -> Vec<String> {
    let mut names = Vec::new();
    root.list(key, |item| {
        let field = item.peek("name")?;
        let name = field.peek_text()?.to_ascii_lowercase();
        if names.contains(&name) {
            return field.refuse(format!("{name:?} is in `{key}` twice"), "rename one");
        }
        names.push(name);
        Some(())
    });
    names
}

fn read_name(table: &Table) -> Option<String> {
    Some(table.name()?.value.to_string())
}

fn refer(field: Field, kind: &str, names: &[String]) -> Option<usize> {
    field.position(kind, names.iter().map(String::as_str))
}

struct Reader {
    templates: Templates,
    cas: Vec<String>,
    bundles: Vec<String>,
    certificates: Vec<String>,
    services: Vec<String>,
}

impl Reader {
    fn ca(&mut self, field: Field) -> Option<CaRule> {
        let table = field.table("a CA", &["name", "common-name", "sans", "validity"])?;
        Some(CaRule {
            sans: table.list("sans", |field| Some(field.parsed(Host::parse)?.value)),
            validity: table.get("validity").and_then(Field::span),
            name: read_name(&table)?,
            common_name: self.template(&table, "common-name")?,
        })
    }

    fn bundle(&mut self, field: Field) -> Option<BundleRule> {
        let keys = [
            "name",
            "roles",
            "when",
            "path",
            "cas",
            "with-root",
            "crl",
            "ca-key",
            "signer",
            "reloads",
        ];
        let table = field.table("a bundle", &keys)?;
        let ca_key = table.get("ca-key").and_then(|field| {
            let table = field.table("`ca-key`", &["path", "roles", "when"])?;
            Some((self.template(&table, "path")?, self.scope(&table)))
        });
        Some(BundleRule {
            ca_key,
            scope: self.scope(&table),
            cas: table.require_list("cas", |field| refer(field, "CA", &self.cas)),
            with_root: table.flag("with-root"),
            crl: table.get("crl").and_then(|f| self.templates.compile(f)),
            signer: table.get("signer").and_then(|f| self.templates.compile(f)),
            reloads: table.flag("reloads"),
            name: read_name(&table)?,
            path: self.template(&table, "path")?,
        })
    }

    fn certificate(&mut self, field: Field) -> Option<CertificateRule> {
        let table = field.table("a certificate", &CERTIFICATE_KEYS)?;
        let purposes = [("server", Purpose::Server), ("client", Purpose::Client)];
        Some(CertificateRule {
            scope: self.scope(&table),
            organizations: table.list("organizations", |field| field.text().map(str::to_owned)),
            purposes: table.require_list("usages", |field| field.choice("usage", &purposes)),
            validity: table.get("validity").and_then(Field::span),
            sans: table.list("sans", |field| field.choice("SAN source", &SAN_SOURCES)),
            service_sans: table.list("service-sans", |field| self.templates.compile(field)),
            copy_to_all: table.flag("copy-to-all"),
            reloads: table.flag("reloads"),
            name: read_name(&table)?,
            ca: refer(table.require("ca")?, "CA", &self.cas)?,
            common_name: self.template(&table, "common-name")?,
            packaging: self.packaging(&table)?,
        })
    }

    fn packaging(&mut self, table: &Table) -> Option<Packaging<Template>> {
        let Some(field) = table.get("kubeconfig") else {
            return Some(Packaging::Pair {
                certificate: self.template(table, "cert")?,
                key: self.template(table, "key")?,
            });
        };
        if let Some(extra) = table.get("cert").or(table.get("key")) {
            return extra.refuse(
                "a kubeconfig holds its own certificate and key",
                "give `kubeconfig`, or `cert` and `key`",
            );
        }
        let table = field.table("`kubeconfig`", &["path", "server", "trust"])?;
        Some(Packaging::Kubeconfig {
            path: self.template(&table, "path")?,
            server: self.template(&table, "server")?,
            bundle: self.trusted_bundle(&table)?,
        })
    }

    fn key_pair(&mut self, field: Field) -> Option<KeyPairRule> {
        let table = field.table(
            "a key pair",
            &["name", "roles", "when", "key", "public-key"],
        )?;
        Some(KeyPairRule {
            scope: self.scope(&table),
            name: read_name(&table)?,
            key: self.template(&table, "key")?,
            public_key: self.template(&table, "public-key")?,
        })
    }

    fn service(&mut self, field: Field) -> Option<Service> {
        let keys = [
            "name",
            "port",
            "protocol",
            "probe",
            "certificate",
            "trust",
            "if-absent",
        ];
        let table = field.table("a service", &keys)?;
        let protocol = table.require("protocol")?.choice("protocol", &PROTOCOLS)?;
        let probe = table.get("probe").and_then(|field| {
            let probe = field.verbatim()?;
            let is_path = probe.starts_with('/') && probe.bytes().all(|b| b.is_ascii_graphic());
            if protocol != Protocol::Tls && !is_path {
                return field.refuse(
                    format!("{probe:?} is not an HTTP path"),
                    "write it like \"/version\"",
                );
            }
            Some(probe.to_owned())
        });
        Some(Service {
            protocol,
            probe,
            if_absent: table.text("if-absent").map(str::to_owned),
            name: read_name(&table)?,
            port: table.require("port")?.port()?,
            certificate: self.named_certificate(&table)?,
            trust: self.trusted_bundle(&table)?,
        })
    }

    fn link(&mut self, field: Field) -> Option<LinkRule> {
        let table = field.table("a link", &["service", "certificate", "trust", "to"])?;
        let targets = [
            ("all", Targets::All),
            ("others", Targets::Others),
            ("self", Targets::Itself),
        ];
        let to = table
            .get("to")
            .and_then(|field| field.choice("target", &targets));
        Some(LinkRule {
            to: to.unwrap_or(Targets::All),
            service: refer(table.require("service")?, "service", &self.services)?,
            certificate: self.named_certificate(&table)?,
            trust: self.trusted_bundle(&table)?,
        })
    }

    fn file(&mut self, field: Field) -> Option<FileRule> {
        let keys = ["path", "roles", "when", "env", "text", "secret", "reloads"];
        let table = field.table("a file", &keys)?;
        let content = match (table.get("env"), table.get("text")) {
            (Some(env), None) => {
                let entries = env.entries().into_iter();
                Content::Env(entries.filter_map(|field| self.variable(field)).collect())
            }
            (None, Some(text)) => Content::Text(self.templates.compile(text)?),
            _ => return table.refuse("a file has one kind of content", "give `env` or `text`"),
        };
        Some(FileRule {
            content,
            scope: self.scope(&table),
            secret: table.flag("secret"),
            reloads: table.flag("reloads"),
            path: self.template(&table, "path")?,
        })
    }

    fn variable(&mut self, field: Field) -> Option<(String, Template)> {
        let name = field.key();
        if !name.starts_with(|c: char| !c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            let cause = format!("{name:?} is not a variable's name");
            return field.refuse(cause, "use letters, digits and `_`");
        }
        Some((name.to_owned(), self.templates.compile(field)?))
    }

    fn scope(&mut self, table: &Table) -> Scope {
        let roles = match table.get("roles") {
            Some(_) => table.require_list("roles", |field| field.choice("role", &Role::CHOICES)),
            None => vec![Role::ControlPlane, Role::Bootstrap],
        };
        let when = (table.get("when")).and_then(|field| self.templates.compile_condition(field));
        Scope { roles, when }
    }

    fn named_certificate(&self, table: &Table) -> Option<usize> {
        let field = table.require("certificate")?;
        refer(field, "certificate", &self.certificates)
    }

    fn trusted_bundle(&self, table: &Table) -> Option<usize> {
        refer(table.require("trust")?, "bundle", &self.bundles)
    }

    fn template(&mut self, table: &Table, key: &str) -> Option<Template> {
        self.templates.compile(table.require(key)?)
    }
}

const ROOT_KEYS: [&str; 14] = [
    "version",
    "name",
    "install-dir",
    "algorithms",
    "strict-node-names",
    "cas",
    "bundles",
    "certificates",
    "key-pairs",
    "services",
    "links",
    "clients",
    "files",
    "export",
];

const CERTIFICATE_KEYS: [&str; 15] = [
    "name",
    "roles",
    "when",
    "ca",
    "common-name",
    "organizations",
    "usages",
    "validity",
    "sans",
    "service-sans",
    "cert",
    "key",
    "kubeconfig",
    "copy-to-all",
    "reloads",
];

const SAN_SOURCES: [(&str, SanSource); 7] = [
    ("addresses", SanSource::Addresses),
    ("names", SanSource::Names),
    ("hostnames", SanSource::Hostnames),
    ("extra", SanSource::Extra),
    ("subnet", SanSource::Subnet),
    ("loopback", SanSource::Loopback),
    ("shared", SanSource::Shared),
];

const PROTOCOLS: [(&str, Protocol); 5] = [
    ("etcd-peer", Protocol::EtcdPeer),
    ("etcd-client", Protocol::EtcdClient),
    ("kubernetes", Protocol::Kubernetes),
    ("https", Protocol::Https),
    ("tls", Protocol::Tls),
];
