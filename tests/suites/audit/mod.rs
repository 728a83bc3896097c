//! Auditing other tools' files, with Go as the judge.

mod bench;
mod chains;
mod differential;
mod explain;
mod field_faults;
mod fixes;
mod forge;
mod kubeadm;
mod layouts;
mod one_judge;
mod other_verifiers;
mod saved_files;
mod twists;
mod untidy;
