//! Rendering a profile's settings files.

use std::collections::HashMap;

use minijinja::{Value, context};

use super::roster::initial_members;
use crate::base::error::Error;
use crate::judge::Traffic;
use crate::model::blueprint::Blueprint;
use crate::model::cluster::{Description, Node};
use crate::model::inventory::File;
use crate::model::profile::{Content, FileRule};
use crate::model::state::State;

pub(super) struct Renderer<'a> {
    cluster: &'a Description,
    common: Value,
    members: HashMap<&'a str, Value>,
}

impl<'a> Renderer<'a> {
    pub(super) fn new(blueprint: &Blueprint<'a>) -> Self {
        let cluster = blueprint.cluster;
        let [https, http] = cluster.proxy.secret_urls();
        let no_proxy = match cluster.proxy.names_a_proxy() {
            true => Traffic::of(blueprint).corrected_no_proxy(&cluster.proxy, &[]),
            false => String::new(),
        };
        let members = cluster.etcd_members();
        Self {
            cluster,
            common: context! { proxy => context! { https, http, no_proxy }, ..cluster.context() },
            members: members
                .map(|node| (node.name.as_str(), cluster.node_context(node)))
                .collect(),
        }
    }

    /// None for an env file in which no variable has a value. A variable that names one of the
    /// `absent` CRLs is left out, since etcd refuses every caller while its list is missing.
    pub(super) fn render(
        &self,
        rule: &FileRule,
        node: &Node,
        state: &State,
        absent: &[&str],
    ) -> Result<Option<File>, Error> {
        let (initial, joins) = initial_members(state, node.name.as_str());
        let initial = initial
            .iter()
            .filter_map(|member| self.members.get(member.name.as_str()));
        let context = context! {
            node => self.cluster.node_context(node),
            initial_members => initial.cloned().collect::<Value>(),
            joins,
            ..self.common.clone()
        };
        let templates = &self.cluster.profile.templates;
        let mut text = String::new();
        let refuse_absent = |template, text: &str| {
            let is_edge = |c: char| !c.is_alphanumeric() && !"-_./".contains(c);
            let named = text.split(is_edge).find(|word| names_one_of(word, absent));
            named.map_or(Ok(()), |crl| {
                let cause =
                    format!("it names {crl}, but that CA only answers requests, and gives no CRL");
                Err(templates.blame(template, cause, "take that setting out of the profile"))
            })
        };
        match &rule.content {
            Content::Text(template) => {
                text = templates.render(template, &context)?;
                refuse_absent(template, &text)?;
            }
            Content::Env(variables) => {
                for (name, template) in variables {
                    let value = templates.render(template, &context)?;
                    if value.contains(char::is_control) {
                        let cause = format!("{name} would hold a line end or control character");
                        return Err(templates.blame(template, cause, "trim it with {%- and -%}"));
                    }
                    if !value.is_empty() && !names_one_of(&value, absent) {
                        refuse_absent(template, &value)?;
                        text.push_str(&format!("{name}={}\n", env_value(&value)));
                    }
                }
                if text.is_empty() {
                    return Ok(None);
                }
            }
        }
        Ok(Some(if rule.secret {
            File::secret(text.into_bytes())
        } else {
            File::public(text)
        }))
    }
}

/// Whether `value` is nothing but a path that ends in one of `files`.
fn names_one_of(value: &str, files: &[&str]) -> bool {
    let is_folder = |start: &str| {
        start.is_empty() || start.ends_with('/') && !start.starts_with('-') && !start.contains('=')
    };
    (files.iter()).any(|file| value.strip_suffix(file).is_some_and(is_folder))
}

/// Quoted only where needed, in the one way that systemd and a shell read alike.
fn env_value(value: &str) -> String {
    if value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-./:,=@%+[]".contains(c))
    {
        return value.to_owned();
    }
    let mut quoted = String::from('"');
    for c in value.chars() {
        if "\"\\$`".contains(c) {
            quoted.push('\\');
        }
        quoted.push(c);
    }
    quoted + "\""
}
