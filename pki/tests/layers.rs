//! A module imports only from its own layer or those above it, as `lib.rs` groups them.

use std::collections::HashMap;
use std::path::Path;

#[test]
fn imports_point_one_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut layers, mut layer) = (HashMap::new(), 0);
    for line in std::fs::read_to_string(source.join("lib.rs"))
        .unwrap()
        .lines()
    {
        layer += usize::from(line.starts_with("// "));
        if let Some(name) = line.trim_start_matches("pub ").strip_prefix("mod ") {
            layers.insert(name.trim_end_matches(';').to_owned(), layer);
        }
    }
    assert!(layers["name"] < layers["cluster"] && layers["issue"] < layers["store"]);

    for entry in walkdir::WalkDir::new(&source)
        .into_iter()
        .map(Result::unwrap)
    {
        let path = entry.path().strip_prefix(&source).unwrap();
        let module = path
            .iter()
            .next()
            .and_then(|first| Path::new(first).file_stem()?.to_str());
        let is_code = path.extension().is_some_and(|e| e == "rs") && !path.ends_with("tests.rs");
        let Some(own) = module
            .and_then(|module| layers.get(module))
            .filter(|_| is_code)
        else {
            continue;
        };
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for rest in code.split("crate::").skip(1) {
            let used = rest
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
                .unwrap();
            assert!(
                layers.get(used).is_none_or(|layer| layer <= own),
                "{} imports {used}",
                path.display()
            );
        }
    }
}
