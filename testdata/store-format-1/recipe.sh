#!/bin/sh
# Made the store beside it, whose keys are for tests only. It stays as it is: every later release
# must open it. A new format gets a new folder.
set -eu
cat >cluster.toml <<TOML
version = 1
name = "old"
profile = "etcd"
keys = { leaf-validity = "90y", ca-validity = "100y" }
networks = [{ name = "machine", cidr = "127.0.9.0/24" }]

[[nodes]]
name = "cp1"
addresses = ["127.0.9.11"]

[[nodes]]
name = "boot"
role = "bootstrap"
addresses = ["127.0.9.9"]
TOML
certspan issue --create-ca
echo "retired = true" >>cluster.toml
certspan issue
certspan ca rotate etcd-peer
