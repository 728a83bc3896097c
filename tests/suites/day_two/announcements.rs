//! A change whose command never got to print its steps.

use certspan_tests::{Command, Scratch, certspan_binary, require};
use serde_json::Value;

use super::crashes::CLUSTER;

const SECOND: &str = "[[nodes]]\nname = 'cp2'\naddresses = ['127.0.9.12']\n";

fn ready_for(command: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", format!("{CLUSTER}{SECOND}"));
    scratch.certspan(["issue", "--create-ca"]).run().success();
    if command == "issue" {
        scratch.write("cluster.toml", format!("{CLUSTER}{SECOND}retired = true"));
    }
    scratch
}

fn holds_in_order(steps: &[Value], wanted: &[Value]) -> bool {
    steps.windows(wanted.len()).any(|window| window == wanted)
}

#[test]
fn the_next_command_names_it_and_prints_its_steps() {
    require!("strace");
    let kill = "strace -f -o trace -e trace=renameat2 -e inject=renameat2:signal=KILL";
    for command in ["revoke admin", "issue", "ca rotate"] {
        let whole = ready_for(command).certspan(command.split(' ')).report();
        let steps = whole.list("steps");
        // Killed as the first folder is swapped, or done but unable to print.
        for script in [
            format!("{kill} \"$0\" {command}"),
            format!("\"$0\" {command} >/dev/full"),
        ] {
            let scratch = ready_for(command);
            let cut = Command::new("sh").dir(scratch.dir()).args(["-c", &script]);
            cut.arg(certspan_binary()).run().failure();

            let plan = scratch.certspan(["plan", "--check"]).report();
            assert!(
                plan.outcome.code == Some(1) && holds_in_order(plan.list("steps"), steps),
                "{plan}"
            );
            let run = |words: &str| scratch.certspan(words.split(' ')).run();
            run("export secrets").exits(2).says("interrupted");
            // A command that fails does not use the announcement up.
            run("revoke nobody").exits(2).says("was interrupted");
            run("plan --check").exits(1);

            let next = scratch.certspan(["issue"]).report();
            assert!(
                command.starts_with(next.json["interrupted"].as_str().unwrap()),
                "{next}"
            );
            assert!(
                holds_in_order(next.assert_clean().list("steps"), steps),
                "{next}"
            );
            assert_eq!(
                next.findings("revoked").len(),
                whole.findings("revoked").len()
            );
            run("plan --check").success();
            run("issue")
                .success()
                .says("nothing to change")
                .never_says("interrupted");
            let last = scratch.certspan(["plan", "--last"]).report();
            assert!(holds_in_order(last.list("steps"), steps), "{last}");
        }
    }
}

#[test]
fn the_last_steps_outlast_a_run_that_has_none() {
    let scratch = Scratch::new();
    scratch
        .certspan(["plan", "--last"])
        .run()
        .exits(2)
        .says("no change's steps");
    let scratch = ready_for("issue");
    let retired = scratch.certspan(["issue"]).report();
    std::fs::remove_file(scratch.path("certs/state.json")).unwrap();
    scratch
        .certspan(["issue"])
        .run()
        .success()
        .says("state-stale");
    let last = scratch.certspan(["plan", "--last"]).report();
    assert_eq!(last.list("steps")[1..], *retired.list("steps"));
    last.outcome
        .says("Leave out those that were done")
        .says("member remove");
    // The steps that are kept are no settings to be judged.
    scratch
        .certspan(["audit", "certs"])
        .run()
        .success()
        .never_says("last-change");
}
