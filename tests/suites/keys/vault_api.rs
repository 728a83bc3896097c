//! What Vault's free edition cannot be made to do: namespaces, a standby, and a server gone wrong.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use certspan_tests::{Scratch, lab, require};
use serde_json::json;

use super::desk::Desk;

const TOKEN: &str = "hvs.scripted-0b1e";
const CREATE: &str = "ca create etcd --key vault://transit/etcd";

/// Gives each reply in turn: a status, further headers and a body. It keeps each request's head.
fn serve(replies: Vec<(u16, String, String)>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&heads);
    std::thread::spawn(move || {
        for (status, headers, body) in replies {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let lines = stream
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty());
            let head = Vec::from_iter(lines).join("\n");
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: "));
            let mut request = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            stream.read_exact(&mut request).unwrap();
            seen.lock().unwrap().push(head);
            let length = body.len();
            let reply = format!(
                "HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
            );
            stream.get_mut().write_all(reply.as_bytes()).unwrap();
        }
    });
    (address, heads)
}

fn busy(status: u16) -> (u16, String, String) {
    let body = json!({ "errors": [format!("busy, says {TOKEN}")] });
    (status, "Retry-After: 0\r\n".into(), body.to_string())
}

fn redirect(to: &str) -> (u16, String, String) {
    (
        307,
        format!("Location: {to}/v1/transit/keys/etcd\r\n"),
        String::new(),
    )
}

#[test]
fn retries_redirects_and_namespaces_are_as_in_vaults_own_client() {
    let scratch = Scratch::new();
    let desk = Desk::new(&scratch).with([("VAULT_TOKEN", TOKEN), ("VAULT_NAMESPACE", "team/etcd")]);
    let at = |address: &str| desk.with([("VAULT_ADDR", address)]);
    let absent = || (404, String::new(), r#"{"errors":[]}"#.to_owned());

    let (active, heads) = serve(vec![busy(412), busy(429), absent()]);
    let (standby, _) = serve(vec![busy(502), redirect(&active)]);
    at(&standby).refuses(CREATE, "has no transit/keys/etcd");
    assert_eq!(heads.lock().unwrap().len(), 3);
    for head in heads.lock().unwrap().iter() {
        assert!(head.starts_with("GET /v1/transit/keys/etcd "), "{head}");
        assert!(
            head.contains("x-vault-namespace: team/etcd") && head.contains(TOKEN),
            "{head}"
        );
    }

    for (status, tries) in [(500, 3), (501, 1), (400, 1)] {
        let (address, heads) = serve(vec![busy(status); 4]);
        at(&address).refuses(CREATE, &format!("with {status}: busy, says TOKEN"));
        assert_eq!(heads.lock().unwrap().len(), tries);
    }
    let (unasked, heads) = serve(vec![absent()]);
    let (second, _) = serve(vec![redirect(&unasked); 2]);
    at(&serve(vec![redirect(&second)]).0).refuses(CREATE, "for the second time");
    at(&second)
        .with([("VAULT_DISABLE_REDIRECTS", "1")])
        .refuses(CREATE, "VAULT_DISABLE_REDIRECTS");
    assert!(heads.lock().unwrap().is_empty());
}

#[test]
fn a_redirect_to_plain_http_gets_no_token() {
    let lab = lab!("openssl");
    let host = lab.host("desk", &[]);
    let desk = Desk::on(&lab, &host).with([("VAULT_TOKEN", TOKEN), ("VAULT_CACERT", "tls.crt")]);
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=vault \
                -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt";
    desk.sh(make).success();
    let reply =
        "HTTP/1.0 307 X\r\nLocation: http://127.0.0.1:8201/v1/\r\nContent-Length: 0\r\n\r\n";
    lab.write("v1/transit/keys/etcd", reply);
    let serve = "s_server -HTTP -accept 127.0.0.1:8200 -cert tls.crt -key tls.key";
    let server = host.command("openssl").args(serve.split(' ')).spawn();
    server.wait_for_log("ACCEPT");
    desk.refuses(CREATE, "from HTTPS to HTTP");
}

#[test]
fn a_signature_that_is_wrong_or_lacking_is_never_written() {
    require!("openssl");
    let scratch = Scratch::new();
    let desk = Desk::new(&scratch).with([("VAULT_TOKEN", TOKEN)]);
    let make =
        "openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 | openssl pkey -pubout";
    let public = desk.sh(make).success().stdout;
    let data = |data| (200, String::new(), json!({ "data": data }).to_string());
    let key = data(json!({ "supports_signing": true, "keys": { "1": { "public_key": public } } }));
    for (reply, cause) in [
        (
            data(json!({ "batch_results": [{ "signature": "vault:v1:MAYCAQECAQE=" }] })),
            "does not verify",
        ),
        (data(json!({ "batch_results": [] })), "is not Transit's"),
        (
            data(json!({ "batch_results": [{ "error": "out of entropy" }] })),
            "out of entropy",
        ),
        (
            (200, String::new(), "<html>Sign in</html>".into()),
            "is not Transit's",
        ),
    ] {
        let (address, _) = serve(vec![key.clone(), reply]);
        desk.with([("VAULT_ADDR", address)]).refuses(CREATE, cause);
    }
}
