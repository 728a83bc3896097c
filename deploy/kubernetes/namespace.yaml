apiVersion: v1
kind: Namespace
metadata:
  name: certspan
  labels:
    # The pods use the node's network and read its certificates.
    pod-security.kubernetes.io/enforce: privileged
