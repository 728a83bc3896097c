#!/usr/bin/env bash
# Makes the seeds that hold certificates, with keys for tests only. The others were typed.
set -euo pipefail
seeds=$(cd "$(dirname "$0")/seeds" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

# NAME ISSUER KEY EXTENSION...
mint() {
    local name=$1 issuer=$2 key=$3 flags=()
    shift 3
    for extension; do flags+=(-addext "$extension"); done
    [[ $issuer == "$name" ]] || flags+=(-CA "$issuer.crt" -CAkey "$issuer.key")
    # shellcheck disable=SC2086 # The key may come with options.
    openssl req -config /dev/null -x509 -newkey $key -nodes -days 36500 -subj "/O=lab/CN=$name" \
        -keyout "$name.key" -out "$name.crt" "${flags[@]}" 2>/dev/null
}
ec="ec -pkeyopt ec_paramgen_curve:P-256"
ca=("basicConstraints=critical,CA:true,pathlen:2" "keyUsage=keyCertSign,cRLSign")
mint root root ed25519 "${ca[@]}"
mint middle root "$ec" "${ca[@]}" "extendedKeyUsage=serverAuth,clientAuth" \
    "nameConstraints=critical,permitted;DNS:lab.example,permitted;IP:10.1.0.0/255.255.0.0,permitted;email:lab.example,permitted;URI:.lab.example,excluded;DNS:bad.lab.example,excluded;IP:fd01::/ffff::" \
    "certificatePolicies=1.2.3.4,2.5.29.32.0" "policyMappings=1.2.3.4:1.2.3.5" \
    "policyConstraints=requireExplicitPolicy:0,inhibitPolicyMapping:1" "inhibitAnyPolicy=1"
mint leaf middle "$ec" "extendedKeyUsage=serverAuth,clientAuth" "certificatePolicies=1.2.3.5" \
    'subjectAltName=DNS:cp1.lab.example,DNS:*.a.lab.example,IP:10.1.0.11,email:a.b@lab.example,URI:https://u@h.lab.example:1/p' \
    "authorityInfoAccess=OCSP;URI:http://lab.example" "crlDistributionPoints=URI:http://lab.example"
mint plain root rsa:1024 "subjectAltName=IP:fd00::11" "keyUsage=digitalSignature"

der() { for name; do openssl x509 -in "$name.crt" -outform der; done; }
der leaf middle root >"$seeds/policy/constrained"
der plain root >"$seeds/policy/plain"
der leaf middle middle root root >"$seeds/policy/repeated"
cat leaf.crt middle.crt leaf.key >"$seeds/pem/chain-and-key"
der root >"$seeds/pem/der"
sed 's/^/  /; s/$/\r/' root.crt root.key >"$seeds/pem/indented"
iconv -t UTF-16 root.crt >"$seeds/pem/utf-16"
base64 root.crt >"$seeds/pem/base64"
awk '{ printf "%s\\n", $0 }' root.crt >"$seeds/pem/escaped"
openssl rsa -in plain.key -traditional -outform der -out "$seeds/pem/pkcs1" 2>/dev/null
openssl ec -in leaf.key -out "$seeds/pem/sec1" 2>/dev/null
openssl req -new -key root.key -subj /CN=cp1 -out "$seeds/pem/request"
printf '{"kind":"Secret","metadata":{"name":"a"},"data":{"tls.crt":"%s"}}' "$(base64 -w0 root.crt)" >"$seeds/pem/secret"
printf 'kind: Config\nclusters:\n- cluster: {server: "https://a:1", certificate-authority-data: %s}\n' \
    "$(base64 -w0 root.crt)" >"$seeds/pem/kubeconfig"
