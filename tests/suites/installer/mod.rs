//! Kubernetes on our files, imported CAs and signing requests.
