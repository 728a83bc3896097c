//! A profile's texts that vary by cluster and node, in Jinja syntax.

use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};

use crate::base::document::Field;
use crate::base::error::{Diagnostic, Error};

/// Enough for a loop over every node; it only stops a template that would never end.
const FUEL: u64 = 10_000_000;

#[derive(Clone, Debug)]
pub(crate) struct Template {
    line: usize,
    body: Body,
}

impl Template {
    pub(super) fn is(&self, literal: &str) -> bool {
        matches!(&self.body, Body::Literal(text) if text == literal)
    }
}

#[derive(Clone, Debug)]
enum Body {
    Literal(String),
    /// Its name in the environment.
    Compiled(String),
}

#[derive(Debug)]
pub(crate) struct Templates {
    file: String,
    environment: Environment<'static>,
    count: usize,
}

impl Templates {
    pub(super) fn new(file: &str) -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_keep_trailing_newline(true);
        environment.set_fuel(Some(FUEL));
        environment.add_filter("quote", crate::base::text::quoted);
        Self {
            file: file.to_owned(),
            environment,
            count: 0,
        }
    }

    /// Whether any of them tells a server where to listen.
    #[cfg(feature = "net")]
    pub(crate) fn set_listen_addresses(&self) -> bool {
        (self.environment.templates()).any(|(_, template)| template.source().contains(".listen"))
    }

    pub(super) fn compile(&mut self, field: Field) -> Option<Template> {
        self.compile_source(field, field.verbatim()?.to_owned())
    }

    /// An expression, as a template that renders as nothing when it is false.
    pub(super) fn compile_condition(&mut self, field: Field) -> Option<Template> {
        self.compile_source(field, format!("{{% if {} %}}y{{% endif %}}", field.text()?))
    }

    fn compile_source(&mut self, field: Field, source: String) -> Option<Template> {
        let line = field.line();
        if !source.contains('{') {
            let body = Body::Literal(source);
            return Some(Template { line, body });
        }
        self.count += 1;
        let name = self.count.to_string();
        match self.environment.add_template_owned(name.clone(), source) {
            Ok(()) => Some(Template {
                line,
                body: Body::Compiled(name),
            }),
            Err(error) => field.refuse(describe(&error), "templates use Jinja syntax"),
        }
    }

    pub(crate) fn render(&self, template: &Template, context: &Value) -> Result<String, Error> {
        match &template.body {
            Body::Literal(text) => Ok(text.clone()),
            Body::Compiled(name) => (self.environment.get_template(name))
                .and_then(|compiled| compiled.render(context))
                .map_err(|error| {
                    let help = "docs/profiles.md lists the values that a template may use";
                    self.blame(template, describe(&error), help)
                }),
        }
    }

    /// Renders a path inside a node's folder.
    pub(crate) fn render_path(
        &self,
        template: &Template,
        context: &Value,
    ) -> Result<String, Error> {
        let path = self.render(template, context)?;
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_name = |part: &str| {
            (1..=255).contains(&part.len())
                && !part.starts_with(['.', '-'])
                && part.chars().all(is_legal)
        };
        if path.split('/').all(is_name) {
            return Ok(path);
        }
        Err(self.blame(
            template,
            format!("{path:?} is not a path inside a node's folder"),
            "use letters, digits, `-`, `_` and `.`, and start each part with a letter or digit",
        ))
    }

    pub(crate) fn blame(&self, template: &Template, cause: String, help: &str) -> Error {
        Error::Input(vec![Diagnostic {
            file: self.file.clone(),
            line: template.line,
            cause,
            help: help.to_owned(),
        }])
    }
}

fn describe(error: &minijinja::Error) -> String {
    match error.detail() {
        Some(detail) => format!("template: {}: {detail}", error.kind()),
        None => format!("template: {}", error.kind()),
    }
}
