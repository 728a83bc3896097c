//! A client that writes all the time, and the proof that none of its writes was lost.

use std::collections::HashSet;

use certspan_tests::{Command, Process, Site, eventually, go_program};

pub(super) struct Writes(Process);

impl Writes {
    pub(super) fn to_etcd(site: &Site, folder: &str) -> Self {
        let urls = (1..=4).map(|n| format!("https://10.1.0.3{n}:2379"));
        Self::start(
            site.desk
                .command(go_program("writer"))
                .args(["etcd", folder])
                .args(urls),
        )
    }

    pub(super) fn to_kubernetes(site: &Site, kubeconfig: &str, url: &str) -> Self {
        Self::start(
            site.desk
                .command(go_program("writer"))
                .args(["kubernetes", kubeconfig, url]),
        )
    }

    fn start(writer: Command) -> Self {
        let writes = Self(writer.spawn());
        writes.go_on();
        writes
    }

    /// Waits for one more to be acknowledged.
    #[track_caller]
    pub(super) fn go_on(&self) {
        let before = self.acknowledged().len();
        eventually("a write is acknowledged", || {
            (self.acknowledged().len() > before)
                .then_some(())
                .ok_or("none was")
        });
    }

    /// `list` prints the names of all that the cluster holds. Prints the figures too.
    #[track_caller]
    pub(super) fn assert_none_lost(&self, list: Command) {
        self.go_on();
        let acknowledged = self.acknowledged();
        let held = list.until_success().stdout;
        let held =
            HashSet::<&str>::from_iter(held.lines().filter_map(|line| line.rsplit('/').next()));
        let lost = Vec::from_iter(
            acknowledged
                .iter()
                .filter(|(name, _)| !held.contains(name.as_str())),
        );
        assert!(lost.is_empty(), "{lost:?}");
        let pause = acknowledged
            .windows(2)
            .map(|two| two[1].1 - two[0].1)
            .max()
            .unwrap();
        println!(
            "{} writes, none lost; the longest pause was {pause} ms",
            acknowledged.len()
        );
    }

    /// Each with its time, in milliseconds.
    fn acknowledged(&self) -> Vec<(String, u64)> {
        let log = self.0.log();
        let whole = log
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
        whole
            .map(|(name, time)| (name.to_owned(), time.parse().unwrap()))
            .collect()
    }
}
