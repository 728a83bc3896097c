//! Runs certspan and its peers on the same work, and prints a Markdown table. Start it with
//! `tests/bench`; docs/benchmarks.md has the method.

mod growth;
mod hosts;
mod limits;
mod measure;
mod work;

use std::env;

use certspan_tests::Lab;

const INSIDE: &str = "CERTSPAN_BENCH_INSIDE";

const GROUPS: [(&str, fn()); 11] = [
    ("node", work::one_node),
    ("rsa", work::one_node_rsa),
    ("fleet", work::fleet),
    ("audit", work::audit),
    ("validate", work::validate),
    ("doctor", hosts::doctor),
    ("apply", hosts::apply),
    ("transit", work::transit),
    ("growth", growth::try_each),
    ("hosts", hosts::growth),
    ("limits", limits::try_each),
];

fn main() {
    let wanted: Vec<String> = env::args().skip(1).collect();
    let names = GROUPS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no group {unknown:?}; there are {names:?}");
        std::process::exit(2);
    }
    if env::var_os(INSIDE).is_none() {
        std::process::exit(run_on_a_lab_host(&wanted));
    }
    if wanted.is_empty() || (wanted.iter()).any(|name| names[..8].contains(&name.as_str())) {
        measure::print_heading();
    }
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            run();
        }
    }
}

/// Entering the namespaces once keeps that out of every timing.
fn run_on_a_lab_host(args: &[String]) -> i32 {
    let lab = Lab::create();
    let host = lab.host("n0", &["10.1.0.11/24"]);
    let again = host.command(env::current_exe().unwrap()).args(args);
    let kept = ["XDG_CACHE_HOME", measure::EARLIER].into_iter();
    let kept = kept.filter_map(|name| Some((name, env::var_os(name)?)));
    let status = again.env(INSIDE, "1").envs(kept).to_std().status();
    status.unwrap().code().unwrap_or(1)
}
