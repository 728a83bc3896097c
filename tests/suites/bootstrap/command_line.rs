//! The commands as a person meets them.

use std::net::TcpListener;

use certspan_tests::{Command, Scratch, certspan, certspan_binary, lab, require};

const INIT: [&str; 9] = [
    "init",
    "--name",
    "lab",
    "--network",
    "machine=10.1.0.0/24",
    "--node",
    "cp1=10.1.0.11,etcd-0.lab.example",
    "--node",
    "cp2=10.1.0.12",
];

#[test]
fn the_demo_finds_the_fault_that_it_plants() {
    let outcome = certspan(["demo"]).run().success().never_says("\x1b[");
    outcome
        .says("error[san-missing]")
        .says("127.0.2.12 is cp2's address")
        .says("REFUSED");
    certspan(["demo"])
        .env("CLICOLOR_FORCE", "1")
        .run()
        .says("\x1b[");
    certspan(["demo"])
        .env("CLICOLOR_FORCE", "1")
        .env("NO_COLOR", "1")
        .run()
        .never_says("\x1b[");
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_nowhere_else() {
    require!("python3");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", silent.local_addr().unwrap());
    let args = ["validate", "--timeout", "3s", &url];
    let on_a_terminal = Command::new("python3")
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .arg(certspan_binary());
    let shown = on_a_terminal.args(args).env("TERM", "xterm").spawn();
    certspan(args).run().exits(1).never_says("dialling");
    shown.wait_for_log("dialling: 0 of 1 (");
    shown.wait_for_log("handshake-stalled");
}

#[test]
fn init_plan_and_issue_lead_to_each_other() {
    let scratch = Scratch::new();
    scratch
        .certspan(["issue"])
        .run()
        .exits(2)
        .says("certspan init");
    scratch
        .certspan(INIT)
        .run()
        .success()
        .says("certspan issue --create-ca");
    scratch.certspan(INIT).run().exits(2).says("already exists");
    scratch
        .certspan(["plan", "--check"])
        .run()
        .exits(1)
        .says("certspan issue --create-ca");
    scratch
        .certspan(["issue"])
        .run()
        .exits(2)
        .says("--create-ca");
    assert!(!scratch.path("certs").exists());

    let receipt = scratch
        .certspan(["issue", "--create-ca", "-d", "my certs"])
        .run()
        .success();
    receipt
        .says("nodes/cp2")
        .says("certspan validate --wait 2m -d 'my certs'")
        .never_says("PRIVATE KEY");
    scratch
        .certspan(["plan", "--check", "-d", "my certs"])
        .run()
        .success()
        .says("nothing to change");
    scratch
        .certspan(["plan", "--check", "-d", "my certs", "--at", "+300d"])
        .run()
        .exits(1)
        .says("expires in 6");
}

#[test]
fn init_alone_describes_this_host() {
    let lab = lab!();
    let host = lab.host("cp1", &["10.1.0.11/24", "fd00:1::11/64"]);
    host.certspan(["init"]).run().success();
    let text = lab.read("cluster.toml");
    for line in [
        "cidr = \"10.1.0.0/24\"",
        "cidr = \"fd00:1::/64\"",
        "\"10.1.0.11\"",
        "\"fd00:1::11\"",
    ] {
        assert!(text.contains(line), "{text}");
    }
    assert!(
        !text.contains("fe80") && !text.contains("127.0.0.1"),
        "{text}"
    );
    host.certspan(["issue", "--create-ca"])
        .report()
        .assert_clean();
}

#[test]
fn bad_input_is_told_whole_and_writes_nothing() {
    let scratch = Scratch::new();
    scratch
        .certspan(["init", "--node", "../x=10.1.0.1"])
        .run()
        .exits(2)
        .says("not a legal hostname");
    assert!(!scratch.path("cluster.toml").exists());
    scratch.write(
        "cluster.toml",
        "version = 1\nname = 'lab'\nprofile = 'etcd'\n[[networks]]\nname = 'a'\ncidr = '10.1.0.0/24'\n\
         [[nodes]]\nname = 'cp1'\nadresses = ['10.1.0.1']\n[[nodes]]\nname = 'cp2'\naddresses = ['10.9.0.1']\n",
    );
    let outcome = scratch.certspan(["issue", "--create-ca"]).run().exits(2);
    assert_eq!(outcome.stdout, "");
    outcome
        .says("cluster.toml:9: unknown key")
        .says("did you mean `addresses`?")
        .says("cluster.toml:12: 10.9.0.1");
    assert!(!scratch.path("certs").exists());
}
