//! What a person reads stays short, however large the cluster.

use certspan_tests::{Scratch, fleet};

#[test]
fn the_text_for_a_thousand_nodes_fits_two_screens_and_names_the_one_fault() {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", fleet::cluster_file(1000));
    let short = |args: &str, exit| {
        let outcome = scratch.certspan(args.split(' ')).run().exits(exit);
        assert!(outcome.stdout.lines().count() <= 100, "{outcome}");
        let widest = outcome.stdout.lines().map(|line| line.len()).max();
        assert!(widest <= Some(300), "{outcome}");
        outcome
    };
    short("issue --create-ca", 0);
    std::fs::remove_file(scratch.path("certs/nodes/n777/pki/kubelet.key")).unwrap();
    short("audit", 1).says("n777/pki/kubelet.key");
    short("plan", 0).says("n777");
}
