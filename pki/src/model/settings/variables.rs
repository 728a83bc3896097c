//! Variables, and how they are filled into a text.

use indexmap::IndexMap;

/// Variables in the order of their first assignment, each with its last value.
#[derive(Default)]
pub(crate) struct Variables(IndexMap<String, String>);

impl Variables {
    pub(crate) fn set(&mut self, name: &str, value: &str) {
        let value = self.expand(value);
        self.0.insert(name.to_owned(), value);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.0.iter()).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Fills in `$NAME`, `${NAME}`, `${NAME:-DEFAULT}` and Kubernetes' `$(NAME)`. What is not known stays as written.
    pub(crate) fn expand(&self, text: &str) -> String {
        let mut parts = text.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = match part.strip_prefix(['{', '(']) {
                Some(inner) => inner.split_once(['}', ')']).unwrap_or_default(),
                None => part.split_at(part.find(|c| !is_name_char(c)).unwrap_or(part.len())),
            };
            let (name, default) = name
                .split_once(":-")
                .map_or((name, None), |(n, d)| (n, Some(d)));
            match self.0.get(name).map(String::as_str).or(default) {
                Some(value) if expanded.len() + value.len() < LONGEST_VALUE => {
                    expanded.extend([value, rest]);
                }
                _ => expanded.extend(["$", part]),
            }
        }
        expanded
    }
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Stands for a value that Kubernetes fills in, and reads as a variable that is not known.
pub(crate) const ELSEWHERE: &str = "$()";

/// Stops variables that are made of each other from doubling without end.
const LONGEST_VALUE: usize = 16 * 1024;
