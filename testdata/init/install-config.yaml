# Written for this project, with the fields of a bare-metal installation. OpenShift has not read
# it, and its secrets are made up.
apiVersion: v1
baseDomain: example.test
metadata:
  name: ocp
controlPlane:
  name: master
  replicas: 2
networking:
  machineNetwork:
    - cidr: 10.1.0.0/24
  clusterNetwork:
    - cidr: 10.128.0.0/14
      hostPrefix: 23
  serviceNetwork:
    - 172.30.0.0/16
proxy:
  httpsProxy: http://robot:made-up-password@proxy.example.test:3128
  noProxy: .example.test
platform:
  baremetal:
    apiVIPs: [10.1.0.5]
    ingressVIPs: [10.1.0.6]
    bootstrapExternalStaticIP: 10.1.0.10
    hosts:
      - name: cp1
        role: master
        bmc: { address: "ipmi://192.0.2.1", username: admin, password: made-up-password }
        networkConfig:
          interfaces:
            - name: eno1
              ipv4: { enabled: true, address: [{ ip: 10.1.0.11, prefix-length: 24 }] }
            - name: eno2
              ipv4: { enabled: true, address: [{ ip: 10.2.0.11, prefix-length: 23 }] }
      - name: cp2
        networkConfig:
          interfaces:
            - name: eno1
              ipv4: { enabled: true, address: [{ ip: 10.1.0.12, prefix-length: 24 }] }
      - name: w1
pullSecret: '{"auths": {"registry.example.test": {"auth": "made-up-password"}}}'
