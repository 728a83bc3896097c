//! Auditing other tools' files, with Go as the judge.

mod bench;
mod chains;
mod differential;
mod embedded;
mod explain;
mod field_faults;
mod fixes;
mod forge;
mod issuers;
mod kubeadm;
mod kubelet;
mod layouts;
mod logs;
mod one_judge;
mod openshift;
mod other_verifiers;
mod saved_files;
mod strict_openssl;
mod twists;
mod untidy;
