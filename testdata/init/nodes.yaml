# Written for this project: the fields of `kubectl get nodes -o yaml` that `init` reads.
apiVersion: v1
kind: List
items:
  - kind: Node
    metadata:
      name: cp1
      labels: { node-role.kubernetes.io/control-plane: "" }
    spec: { podCIDRs: [10.244.0.0/24] }
    status:
      addresses:
        - { type: InternalIP, address: 10.1.0.11 }
        - { type: ExternalIP, address: 192.0.2.11 }
        - { type: InternalDNS, address: cp1.lab.example }
        - { type: Hostname, address: cp1 }
  - kind: Node
    metadata:
      name: cp2
      labels: { node-role.kubernetes.io/control-plane: "" }
    status:
      addresses: [{ type: InternalIP, address: 10.1.0.12 }]
  - kind: Node
    metadata: { name: w1 }
    status:
      addresses: [{ type: InternalIP, address: 10.3.0.21 }]
