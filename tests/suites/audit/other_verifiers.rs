//! What we say of Go 1.19, OpenSSL and rustls, against each of them.

use std::path::Path;
use std::time::Duration;

use certspan_tests::{Command, Scratch, available, repository, require};
use rayon::prelude::*;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use webpki::{EndEntityCert, KeyUsage};

use super::chains::{Case, ordinary_case};
use super::differential::{chain_count, go_verdicts, our_verdict};
use super::forge::NOW;

#[test]
fn warnings_about_rustls_are_true() {
    let cases = accepted_by_go(1500);
    let verdicts = cases
        .par_iter()
        .map(|(case, _)| rustls_verdict(case).err())
        .collect();
    compare("rustls", &cases, verdicts);
}

#[test]
fn warnings_about_openssl_are_true() {
    require!("openssl");
    let mut cases = accepted_by_go(700);
    // OpenSSL takes a certificate's last second for expired.
    cases.retain(|(case, _)| !case.twists.contains(&"dates"));
    let verdicts = cases
        .par_iter()
        .map(|(case, _)| openssl_verdict(case, &[]).err())
        .collect();
    compare("OpenSSL", &cases, verdicts);
}

#[test]
fn warnings_about_the_strict_mode_are_true() {
    require!("openssl");
    // Python sets both flags. What it refuses without the strict one is another test's.
    let is_passed = |case: &Case| openssl_verdict(case, &["-partial_chain"]).is_ok();
    let cases: Vec<_> = (accepted_by_go(400).into_par_iter())
        .filter(|(case, _)| case.purpose != "client" && is_passed(case))
        .collect();
    let verdicts = cases
        .par_iter()
        .map(|(case, _)| openssl_verdict(case, &["-partial_chain", "-x509_strict"]).err())
        .collect();
    compare("Python", &cases, verdicts);
}

#[test]
fn what_we_say_of_go_1_19_is_true() {
    const GO: &str = "/usr/lib/go-1.19/bin/go";
    if !available(&[GO]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write(
        "main.go",
        std::fs::read(repository().join("tests/go/judge/main.go")).unwrap(),
    );
    let build = Command::new(Path::new(GO)).args(["build", "-o", "judge", "main.go"]);
    build
        .dir(scratch.dir())
        .env("CGO_ENABLED", "0")
        .limit(Duration::from_secs(600))
        .run()
        .success();
    let judge = |cases: Vec<Case>| go_verdicts(&scratch.path("judge"), &cases);

    let cases = accepted_by_go(1500);
    let verdicts = judge(cases.iter().map(|(case, _)| case.clone()).collect());
    let verdicts = verdicts
        .into_iter()
        .map(|error| Some(error).filter(|error| !error.is_empty()));
    compare("Go 1.19", &cases, verdicts.collect());

    let is_excused = |case: &Case| {
        let ours = our_verdict(case);
        ours.errors.len() == 1
            && ours
                .messages
                .iter()
                .any(|text| text.contains("Go 1.19 accepts"))
    };
    let cases = (0..chain_count(1500))
        .into_par_iter()
        .map(super::chains::any_case);
    let cases = cases.filter(|case| case.twists.len() == 2 && is_excused(case));
    let verdicts = judge(cases.collect());
    assert!(
        !verdicts.is_empty() && verdicts.iter().all(String::is_empty),
        "{verdicts:?}"
    );
}

/// With the messages of our warnings.
fn accepted_by_go(count: u64) -> Vec<(Case, Vec<String>)> {
    let judged = |case| {
        let ours = our_verdict(&case);
        ours.errors.is_empty().then_some((case, ours.messages))
    };
    (0..chain_count(count))
        .into_par_iter()
        .map(ordinary_case)
        .filter_map(judged)
        .collect()
}

/// No warning may be false, and most refusals must have one.
fn compare(verifier: &str, cases: &[(Case, Vec<String>)], refusals: Vec<Option<String>>) {
    let (mut foreseen, mut missed, mut false_alarms) = (0, Vec::new(), Vec::new());
    for ((case, messages), refusal) in cases.iter().zip(refusals) {
        let names_it = |text: &&String| {
            text.split_once("will refuse")
                .is_some_and(|(who, _)| who.split(" and ").any(|one| one.starts_with(verifier)))
        };
        match (messages.iter().find(names_it), refusal) {
            (Some(_), Some(_)) => foreseen += 1,
            (Some(warning), None) => {
                false_alarms.push(format!("untrue: {warning} {:?}", case.twists))
            }
            (None, Some(refusal)) => {
                missed.push(format!("missed: {refusal} {:?} {}", case.twists, case.host))
            }
            (None, None) => {}
        }
    }
    println!(
        "{verifier}: {} chains, {foreseen} refusals foreseen, {} missed",
        cases.len(),
        missed.len()
    );
    println!("{}", missed.join("\n"));
    assert!(false_alarms.is_empty(), "{}", false_alarms.join("\n"));
    assert!(foreseen > 4 * missed.len());
}

fn rustls_verdict(case: &Case) -> Result<(), String> {
    let read = |pem: &str| Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    let (chain, roots) = (read(&case.chain), read(&case.roots));
    let anchors: Vec<_> = roots
        .iter()
        .flat_map(webpki::anchor_from_trusted_cert)
        .collect();
    let algorithms = webpki::ALL_VERIFICATION_ALGS;
    let now = UnixTime::since_unix_epoch(Duration::from_secs(*NOW as u64));
    let text = |error: webpki::Error| error.to_string();

    let leaf = EndEntityCert::try_from(&chain[0]).map_err(text)?;
    for (other, usage) in [
        ("client", KeyUsage::server_auth()),
        ("server", KeyUsage::client_auth()),
    ] {
        if case.purpose != other {
            (leaf.verify_for_usage(algorithms, &anchors, &chain[1..], now, usage, None, None))
                .map_err(text)?;
        }
    }
    // The handshake would then need a signature by the leaf's key.
    let signature = |hash| case.leaf_key.sign(hash, b"handshake");
    let signatures = [super::forge::Hash::Sha256, super::forge::Hash::Sha384].map(signature);
    let verifies = |signature: &Vec<u8>| {
        algorithms
            .iter()
            .any(|one| leaf.verify_signature(*one, b"handshake", signature).is_ok())
    };
    if !signatures.iter().any(verifies) {
        return Err("the leaf's key is unsupported".into());
    }
    match ServerName::try_from(case.host) {
        Ok(name) => leaf.verify_is_valid_for_subject_name(&name).map_err(text),
        Err(_) => Ok(()),
    }
}

fn openssl_verdict(case: &Case, flags: &[&str]) -> Result<(), String> {
    let scratch = Scratch::new();
    scratch.write("chain.pem", &case.chain);
    scratch.write("roots.pem", &case.roots);
    // Level 2 is the default of Debian, Red Hat and OpenSSL 3.2.
    let options = "verify -auth_level 2 -trusted roots.pem -untrusted chain.pem -attime";
    let mut verify = Command::new("openssl")
        .args(options.split(' '))
        .arg(NOW.to_string())
        .args(flags);
    // Its clients strip brackets and a trailing dot first.
    let host = case.host.trim_matches(['[', ']', '.']);
    if !host.is_empty() {
        let is_address = host.parse::<std::net::IpAddr>().is_ok();
        verify = verify.args([
            if is_address {
                "-verify_ip"
            } else {
                "-verify_hostname"
            },
            host,
        ]);
    }
    for (other, purpose) in [("client", "sslserver"), ("server", "sslclient")] {
        if case.purpose != other {
            let outcome = verify
                .clone()
                .args(["-purpose", purpose, "chain.pem"])
                .dir(scratch.dir())
                .run();
            if outcome.code != Some(0) {
                return Err(outcome.stderr.replace('\n', " "));
            }
        }
    }
    Ok(())
}
