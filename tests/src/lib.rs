//! The lab that the end-to-end tests run in: hosts in namespaces, real etcd, and the real binary.
//!
//! ```no_run
//! use certspan_tests::{Etcd, lab};
//!
//! let lab = lab!(); // Returns early, listed as skipped, without namespaces or etcd.
//! let cp1 = lab.host("cp1", &["10.1.0.11/24", "fd00:1::11/64"]);
//! lab.write("cluster.toml", "...");
//! cp1.certspan(["issue", "--create-ca"]).run().success();
//! let etcd = Etcd::start(&cp1, lab.path("certs/nodes/cp1"));
//! etcd.wait_until_ready();
//! cp1.certspan(["validate"]).report().assert_clean();
//! ```
//!
//! Everything here panics on failure, with the output that explains it.

mod command;
mod etcd;
mod files;
pub mod fleet;
mod kube;
mod lab;
mod machines;
mod process;
mod report;
mod tools;
mod vault;
mod wait;

pub use command::{Command, certspan};
pub use etcd::Etcd;
pub use files::{Scratch, copy_folder};
pub use kube::ApiServer;
pub use lab::{Host, Lab};
pub use machines::{BalancedCluster, CfsslCluster, KubeadmCluster, MACHINES, Machine, Site};
pub use process::{Outcome, Process};
pub use report::{Finding, Report, assert_explains_to};
pub use tools::{
    NAMESPACES, OPERATOR, available, certspan_binary, current_python, go_program, how_many,
    operator_binary, repository, tool,
};
pub use vault::Vault;
pub use wait::{PATIENCE, eventually};

/// Leaves the test, listed as skipped, unless these programs (or [`NAMESPACES`]) are at hand.
#[macro_export]
macro_rules! require {
    ($($need:expr),+ $(,)?) => {
        if !$crate::available(&[$($need),+]) {
            return;
        }
    };
}

/// A new [`Lab`], after requiring namespaces, etcd, etcdctl and any further programs.
#[macro_export]
macro_rules! lab {
    ($($need:expr),* $(,)?) => {{
        $crate::require!($crate::NAMESPACES, "etcd", "etcdctl" $(, $need)*);
        $crate::Lab::create()
    }};
}
