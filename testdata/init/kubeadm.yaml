# Written for this project, in the shape of `kubeadm config print init-defaults` (1.34) and
# `kubeadm config print join-defaults`. The tests have `kubeadm config validate` check it.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: abcdef.0123456789abcdef
localAPIEndpoint:
  advertiseAddress: 10.2.0.11
  bindPort: 7443
nodeRegistration:
  name: cp1
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs:
    - name: node-ip
      value: 10.1.0.11
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: lab
kubernetesVersion: v1.34.0
controlPlaneEndpoint: 10.1.0.5:6443
certificateValidityPeriod: 2160h0m0s
encryptionAlgorithm: ECDSA-P384
apiServer:
  certSANs: [127.0.0.1, 10.1.0.5, 10.1.0.12, api.lab.example, "*.lab.example"]
networking:
  dnsDomain: lab.internal
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.100.0.0/16,fd00:100::/112
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
