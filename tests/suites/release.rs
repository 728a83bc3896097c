//! What `release/build` ships, installed on a test host.

use certspan_tests::Command;

#[test]
#[ignore = "slow"]
fn the_package_and_the_static_binary_work_on_a_host_without_rust() {
    let Some(cluster) = crate::doctor::cfssl() else {
        return;
    };
    let (site, host) = (&cluster.site, &cluster.members[0]);
    let build = std::process::Command::new(certspan_tests::repository().join("release/build"))
        .arg(site.lab.path("dist"))
        .status();
    assert!(build.unwrap().success());
    let sums = Command::new("sha256sum").args(["-c", "SHA256SUMS"]);
    sums.dir(site.lab.path("dist"))
        .run()
        .success()
        .says(".deb: OK")
        .says("linux-");

    // The machine shares /usr with this one until it gets a layer of its own.
    host.run(
        "for top in bin share; do mkdir /run/$top /run/$top.work
             mount -t overlay own -o lowerdir=/usr/$top,upperdir=/run/$top,workdir=/run/$top.work /usr/$top
         done
         umount /usr/local/sbin/certspan; rm /usr/local/sbin/certspan
         rm -f /etc/dpkg/dpkg.cfg.d/*; mkdir -p /var/lib/dpkg; touch /var/lib/dpkg/status
         dpkg -i dist/*.deb
         test -z \"$(command -v cargo rustc)\"
         cmp /usr/bin/certspan dist/certspan-*-linux-*
         zgrep -q rotate /usr/share/man/man1/certspan-ca.1.gz
         grep -q doctor /usr/share/bash-completion/completions/certspan",
    );
    host.sh("certspan demo")
        .run()
        .success()
        .says("error[san-missing]");
    host.certspan("doctor").assert_clean();

    // It needs no file of the host's to start, and loads none of its libraries to look a name up.
    host.run(
        "mkdir /run/bare; cp /usr/bin/certspan /run/bare; chroot /run/bare /certspan --version",
    );
    host.write("/etc/nsswitch.conf", "hosts: myhostname compat files\n");
    let lookup = host
        .sh("strace -fe openat certspan validate https://e2:2379")
        .run()
        .exits(1);
    lookup
        .says("\"/etc/hosts\"")
        .never_says("libnss")
        .never_says("name-unresolved");

    let key = "pkcs11:object=ca?module-path=/usr/lib/softhsm/libsofthsm2.so";
    let create =
        format!("cd /run; certspan init --node a=10.1.0.1; certspan ca create etcd --key '{key}'");
    host.sh(&create).run().exits(2).says("static build");
}
