//! Every command line that the help or the manual shows is one that parses.

use std::path::Path;

use clap::{Command, CommandFactory, Parser};

use super::Cli;

/// Checks the lines of `text` that run certspan, and counts them.
fn check_examples(text: &str) -> usize {
    let text = text.replace("\\\n", " ");
    let examples = text.lines().filter_map(|line| {
        let example = line.rsplit("| ").next()?.trim().strip_prefix("certspan ")?;
        // Two spaces start a remark, unless they are a continued line's indent.
        let remark = example
            .match_indices("  ")
            .find(|(at, _)| !example[*at..].trim_start().starts_with('-'));
        let example = &example[..remark.map_or(example.len(), |(at, _)| at)];
        example.split(['>', '|', '#']).next()
    });
    let check = |example: &str| {
        let words = shlex::split(&format!("certspan {example}")).unwrap();
        if let Err(error) = Cli::try_parse_from(words) {
            assert!(!error.use_stderr(), "certspan {example}\n{error}");
        }
    };
    examples.map(check).count()
}

#[test]
fn each_help_has_examples_that_parse() {
    fn check(command: &Command) {
        let examples = check_examples(
            &command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default(),
        );
        assert!(
            examples > 0 || command.has_subcommands(),
            "{command} has no example"
        );
        command.get_subcommands().for_each(check);
    }
    check(&Cli::command());
}

#[test]
fn the_manuals_commands_parse() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut examples = 0;
    for page in docs
        .chain([root.join("README.md")])
        .filter(|path| path.is_file())
    {
        let text = std::fs::read_to_string(page).unwrap();
        let blocks = text
            .split("```sh\n")
            .skip(1)
            .filter_map(|rest| rest.split("```").next());
        examples += blocks.map(check_examples).sum::<usize>();
    }
    assert!(examples > 10, "only {examples} were found");
}
