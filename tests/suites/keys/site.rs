//! One real etcd member, looked after from a desk on another host.

use certspan_tests::{Command, Etcd, Host, Lab, Report};

use super::desk::Desk;
use super::plain_keys_in;

pub struct Site {
    etcd: Option<Etcd>,
    pub node: Host,
    pub admin: Host,
    pub desk: Desk,
    pub lab: Lab,
}

impl Site {
    pub fn new(lab: Lab) -> Self {
        let (node, admin) = (
            lab.host("cp1", &["10.1.0.11/24"]),
            lab.host("admin", &["10.1.0.99/24"]),
        );
        let desk = Desk::on(&lab, &admin);
        let more = format!("install-dir = {:?}\n", lab.local_dir());
        lab.write("cluster.toml", lab.read("cluster.toml") + &more);
        Self {
            etcd: None,
            node,
            admin,
            desk,
            lab,
        }
    }

    /// Runs a command, follows its steps, and has the admin write to etcd.
    #[track_caller]
    pub fn follow(&mut self, arguments: &str) -> Report {
        let report = self.desk.report(arguments);
        report.assert_clean();
        let has_step = |kind| report.list("steps").iter().any(|step| step["kind"] == kind);
        self.install(has_step("restart"));
        report
    }

    #[track_caller]
    pub fn install(&mut self, restarts: bool) {
        let export = "certspan export node cp1 hosts/cp1; certspan export node admin admin";
        self.desk.sh(export).success();
        match &mut self.etcd {
            Some(etcd) if restarts => etcd.restart(),
            Some(_) => {}
            None => {
                let quick = [
                    ("ETCD_HEARTBEAT_INTERVAL", "20"),
                    ("ETCD_ELECTION_TIMEOUT", "100"),
                ];
                self.etcd = Some(Etcd::start_with(&self.node, self.node.dir(), quick));
            }
        }
        self.etcd().wait_until_ready();
        self.put("admin").until_success();
    }

    pub fn etcd(&self) -> &Etcd {
        self.etcd.as_ref().unwrap()
    }

    /// A write with the client's files in `folder`.
    pub fn put(&self, folder: &str) -> Command {
        let flags = "--cacert=ca.crt --cert=client.crt --key=client.key --command-timeout=2s \
                     --endpoints=https://10.1.0.11:2379 put k v";
        let etcdctl = self.admin.command("etcdctl").dir(self.lab.path(folder));
        etcdctl.args(flags.split_whitespace())
    }

    /// `validate` from the desk, and on the node with no store.
    #[track_caller]
    pub fn validate(&self) -> Report {
        self.node
            .certspan(["validate", "-d", "none"])
            .report()
            .assert_clean();
        let report = self.desk.report("validate");
        report.assert_clean();
        report
    }

    /// Takes CA "etcd" through all four stages, each on evidence from the running member.
    #[track_caller]
    pub fn rotate_to(&mut self, uri: &str) {
        self.follow(&format!("ca rotate etcd --key '{uri}'"));
        for stage in [2, 3, 0] {
            assert_eq!(self.follow("ca rotate").json["cas"][0]["stage"], stage);
        }
        let status = self.desk.report("ca status");
        assert!(
            status.json["cas"][0]["signer"]
                .as_str()
                .unwrap()
                .starts_with(uri),
            "{status}"
        );
        assert!(!self.lab.path("certs/ca/etcd/ca.key").exists());
    }

    /// Boots with the peers' CA on the key `peer`, rotates the other from a file to `first`, has
    /// etcd enforce a CRL of that, and rotates to what `next` gives.
    #[track_caller]
    pub fn live_on(&mut self, peer: &str, first: &str, next: impl FnOnce(&mut Self) -> String) {
        self.desk
            .report(&format!("ca create etcd-peer --key '{peer}'"))
            .assert_clean();
        assert_eq!(self.desk.format(), 2);
        self.follow("issue --create-ca");
        self.rotate_to(first);
        self.desk
            .refuses("ca rotate etcd", "its successor's would be");

        self.desk.sh("cp -a admin stolen").success();
        self.put("stolen").run().success();
        self.follow("revoke admin");
        self.put("stolen").run().failure();
        self.etcd().wait_for_log("revoked");

        let next = next(self);
        self.rotate_to(&next);
        // Only a probe from the held key gets into the peer port from the desk.
        self.validate().assert_links(
            &[("service", "etcd-peer"), ("basis", "dialled")],
            "accepted",
        );
        let keys = plain_keys_in(&self.lab.path("certs/ca"));
        assert!(
            keys.iter().all(|path| path.starts_with("etcd/retired-")),
            "{keys:?}"
        );
    }
}
