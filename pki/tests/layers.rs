//! A module imports only from its own layer or an earlier one, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const LAYERS: [&str; 8] = [
    "base", "x509", "model", "report", "judge", "ca", "io", "ops",
];

/// These layers are one module each, but for the submodules named.
const WHOLE: [(&str, &[&str]); 3] = [
    ("x509", &["crypto", "verify"]),
    ("report", &["explain"]),
    ("judge", &[]),
];

/// A layer's place, and a module in it.
type Module = (usize, String);

fn module<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<Module> {
    let first = names.next()?;
    let layer = LAYERS.iter().position(|layer| *layer == first)?;
    let second = names.next().unwrap_or_default();
    let is_whole = (WHOLE.iter()).any(|(name, apart)| *name == first && !apart.contains(&second));
    match is_whole {
        true => Some((layer, first.to_owned())),
        false => Some((layer, format!("{first}::{second}"))),
    }
}

#[test]
fn imports_point_one_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = BTreeMap::<Module, BTreeSet<Module>>::new();
    for entry in walkdir::WalkDir::new(&source) {
        let entry = entry.unwrap();
        let path = entry.path().strip_prefix(&source).unwrap();
        let Some(name) = path.to_str().unwrap().strip_suffix(".rs") else {
            continue;
        };
        if ["lib", "fuzzing"].contains(&name) || name.ends_with("tests") {
            continue;
        }
        let own = module(name.split('/')).unwrap_or_else(|| panic!("{name} is in no layer"));
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = code.lines().filter(|line| !line.trim().starts_with("//"));
        for rest in lines.flat_map(|line| line.split("crate::").skip(1)) {
            let end = |c: char| !c.is_alphanumeric() && !"_:".contains(c);
            let used = module(rest.split(end).next().unwrap().split("::"))
                .filter(|(_, name)| !name.ends_with("::"))
                .unwrap_or_else(|| panic!("{name} must name the module of crate::{rest}"));
            assert!(used.0 <= own.0, "{name} imports {}", used.1);
            if used != own {
                imports.entry(own.clone()).or_default().insert(used);
            }
        }
    }
    assert!(imports.len() > 30);

    // What is left when no module can be taken off is a circle.
    while let Some(free) = (imports.iter())
        .find(|(_, used)| used.iter().all(|one| !imports.contains_key(one)))
        .map(|(own, _)| own.clone())
    {
        imports.remove(&free);
    }
    assert!(imports.is_empty(), "a circle among {:?}", imports.keys());
}
