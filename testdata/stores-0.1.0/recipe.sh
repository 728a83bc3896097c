#!/bin/sh
# Made the stores beside it with the command of commit 4583f8d; their keys are for tests only. They
# stay as they are: every later release must open them. Needs faketime, and /dev/shm on a file
# system of its own.
set -eu
head='version = 1
name = "old"
networks = [{ name = "machine", cidr = "127.0.9.0/24" }]'
long='keys = { leaf-validity = "90y", ca-validity = "100y" }'
node() { printf '[[nodes]]\nname = "cp%s"\naddresses = ["127.0.9.1%s"]\n' "$1" "$1"; }
begin() { mkdir "$1" && cd "$1" && printf '%s\n' "$head" "profile = \"$2\"" "$3" "$(node 1)" >cluster.toml; }

# An adopted SAN, a node that keeps its own keys, and a rotation at stage 2.
(
    begin kubeadm kubeadm "$long"
    sed 's/^addresses.*/&\nextra-sans = ["api.old.example"]/' cluster.toml >before.toml
    certspan issue --create-ca -f before.toml -d before
    cp before/ca/front-proxy/ca.key before/nodes/cp1/pki/front-proxy-ca.key
    cp before/ca/etcd/ca.key before/nodes/cp1/pki/etcd/ca.key
    certspan ca import --from before/nodes/cp1
    node 2 >>cluster.toml
    sed '1a install-dir = "."' cluster.toml >on-node.toml
    certspan csr --node cp2 -f on-node.toml -d on-node
    certspan issue --csr csr
    certspan ca rotate etcd
    certspan ca rotate --force
    rm -r before before.toml on-node on-node.toml csr
)

# A revocation list with a serial that the record has forgotten.
(
    begin forgetful etcd 'keys = { ca-validity = "100y" }'
    faketime -f -800d certspan issue --create-ca
    faketime -f -799d certspan revoke admin
    faketime -f -400d certspan issue
    sed -i 's/keys = {/& leaf-validity = "90y",/' cluster.toml
    certspan issue --renew
)

# `ca` was a link to another file system, so the rotation failed after it was decided.
(
    begin wedged etcd "$long"
    certspan issue --create-ca
    elsewhere=$(mktemp -d -p /dev/shm)
    mv certs/ca "$elsewhere" && ln -s "$elsewhere/ca" certs/ca
    if certspan ca rotate etcd; then exit 1; fi
    rm certs/ca && mv "$elsewhere/ca" certs && rmdir "$elsewhere"
)
