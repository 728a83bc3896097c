//! Our verdict against real Go's, on generated chains.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certspan::audit::{Audit, Purpose};
use certspan::{Severity, Timestamp};
use certspan_tests::{Command, Scratch, go_program, require};
use rayon::prelude::*;
use serde_json::json;

use super::chains::{Case, any_case};
use super::forge::NOW;

#[test]
fn our_verdict_is_gos_on_thousands_of_chains() {
    require!("go");
    let cases: Vec<_> = (0..chain_count(5000))
        .into_par_iter()
        .map(any_case)
        .collect();
    let theirs = go_verdicts(&go_program("judge"), &cases);
    let ours: Vec<_> = cases
        .par_iter()
        .map(|case| our_verdict(case).errors)
        .collect();

    let (mut disagreements, mut refused, mut quoted) = (Vec::new(), 0, 0);
    for (seed, (go, ours)) in theirs.iter().zip(&ours).enumerate() {
        if go.is_empty() != ours.is_empty() {
            disagreements.push(format!(
                "seed {seed}: Go {go:?}, we {ours:?}\n{}",
                cases[seed]
            ));
        }
        refused += usize::from(!go.is_empty());
        // One text may go on to give more detail than the other.
        let is_quote =
            |text: &String| !text.is_empty() && (go.starts_with(text) || text.starts_with(go));
        quoted += usize::from(!go.is_empty() && ours.iter().any(is_quote));
    }
    println!(
        "{} chains, {refused} refused, {quoted} in Go's words",
        cases.len()
    );
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    assert!(
        (30..70).contains(&(100 * refused / cases.len())),
        "{refused} refused"
    );
    assert!(
        quoted * 100 >= refused * 90,
        "only {quoted} of {refused} refusals are quoted"
    );
}

#[test]
fn the_exit_status_is_gos_verdict() {
    require!("go");
    let cases: Vec<_> = (0..150).map(any_case).collect();
    let theirs = go_verdicts(&go_program("judge"), &cases);
    cases.par_iter().zip(theirs).for_each(|(case, go)| {
        let scratch = Scratch::new();
        scratch.write("leaf", &case.chain);
        scratch.write("roots", &case.roots);
        let audit = scratch.certspan([
            "audit",
            "leaf",
            "--cacert",
            "roots",
            "--purpose",
            case.purpose,
        ]);
        let (host, at) = (
            format!("--host={}", case.host),
            Timestamp::from_unix(*NOW).to_string(),
        );
        audit
            .args([&host, "--at", &at])
            .run()
            .exits(i32::from(!go.is_empty()));
    });
}

/// `CERTSPAN_CHAINS` makes a longer run.
pub fn chain_count(usual: u64) -> u64 {
    certspan_tests::how_many("CERTSPAN_CHAINS", usual)
}

/// Go's error for each case; empty if it accepts.
pub fn go_verdicts(judge: &Path, cases: &[Case]) -> Vec<String> {
    let line = |case: &Case| {
        let (chain, roots) = (STANDARD.encode(&case.chain), STANDARD.encode(&case.roots));
        json!({"Chain": chain, "Roots": roots, "Host": case.host, "Purpose": case.purpose, "At": *NOW}).to_string()
    };
    let outcome = Command::new(judge)
        .stdin(String::from_iter(cases.iter().map(line)))
        .run()
        .success();
    let verdicts: Vec<_> = (outcome
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap()))
    .collect();
    assert_eq!(verdicts.len(), cases.len());
    verdicts
}

pub struct Verdict {
    /// What each error says that Go logs.
    pub errors: Vec<String>,
    /// The messages of all findings.
    pub messages: Vec<String>,
}

pub fn our_verdict(case: &Case) -> Verdict {
    let purpose = match case.purpose {
        "server" => Purpose::Server,
        "client" => Purpose::Client,
        _ => Purpose::Peer,
    };
    let audit = Audit::new()
        .bytes("leaf.crt", &*case.chain)
        .cacert_bytes("roots.crt", &*case.roots);
    let report = audit
        .host(case.host)
        .purpose(purpose)
        .run(Timestamp::from_unix(*NOW))
        .unwrap();
    for finding in &report.findings {
        let line = finding.logged_as.as_deref().unwrap_or_default();
        certspan_tests::assert_explains_to(line, finding.code.name());
    }
    let errors = report
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error);
    let errors: Vec<_> = errors
        .map(|finding| finding.logged_as.clone().unwrap_or_default())
        .collect();
    assert_eq!(report.ok, errors.is_empty());
    let messages = report
        .findings
        .into_iter()
        .map(|finding| finding.message)
        .collect();
    Verdict { errors, messages }
}
