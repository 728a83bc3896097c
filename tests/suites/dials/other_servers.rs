//! A reply is not yet acceptance: it may be a refusal, or another program's.

use certspan_tests::lab;

use crate::preflight::site::Site;

const NGINX: &str = "
    user root root; daemon off; master_process off; pid nginx.pid; events {}
    http {
        access_log off;
        client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
        uwsgi_temp_path t; scgi_temp_path t;
        ssl_certificate server.crt; ssl_certificate_key server.key;
        ssl_client_certificate ca.crt; ssl_verify_client on;
        server { listen 2379 ssl; return 200 '<html>Welcome</html>'; }
        server { listen 3000 ssl; location / { proxy_pass http://127.0.0.1:9; } }
    }";

#[test]
fn nginx_refuses_in_http_and_is_no_etcd() {
    let site = Site::new(lab!("nginx", "curl"), 1);
    let folder = site.cp(1).dir();
    certspan_tests::copy_folder(site.folder(1), folder);
    site.write(folder.join("nginx.conf"), NGINX);
    let nginx = site.cp(1).command("nginx").arg("-p").arg(folder);
    let _nginx = nginx.args(["-e", "stderr", "-c", "nginx.conf"]).spawn();
    let words = |port: u16, pair: &str| match pair {
        "" => format!("https://10.1.0.1:{port} --cacert ca.crt"),
        _ => format!("https://10.1.0.1:{port} --cacert ca.crt --cert {pair}.crt --key {pair}.key"),
    };
    let validate = |port, pair| {
        let validate = site.validate(1).dir(folder);
        validate.args(words(port, pair).split(' ')).report()
    };
    for (pair, page, code) in [
        ("peer", "The SSL certificate error", "client-cert-refused"),
        ("", "No required SSL certificate", "client-cert-required"),
    ] {
        let curl = site.cp(1).sh(&format!("curl -sS {}", words(2379, pair)));
        curl.dir(folder).until_success().says(page);
        let report = validate(2379, pair);
        report.assert_findings(&[code], &[]);
        report.assert_links(&[], "refused");
        report.finding(code).says("HTTP 400");
    }
    validate(2379, "client").assert_clean();

    let dead_end = validate(3000, "client");
    dead_end.assert_findings(&["unreachable"], &[]);
    dead_end.finding("unreachable").says("HTTP 502");

    let as_etcd = site.validate(1).report();
    as_etcd.finding("not-tls").says("not as this service does");
    as_etcd.assert_links(&[("basis", "dialled")], "unreachable");
}

#[test]
fn junk_is_not_acceptance() {
    let site = Site::new(lab!("go"), 1);
    let _server = site.scripted(1, "-cert server.crt -key server.key junk :2379");
    let words = "https://10.1.0.1:2379 --cacert ca.crt --cert client.crt --key client.key";
    let bare = site.validate(1).args(words.split(' ')).dir(site.folder(1));
    for report in [bare.report(), site.validate(1).report()] {
        report.finding("not-tls").is("error").says("is not HTTP");
        report.assert_links(&[("basis", "dialled")], "unreachable");
    }
}
