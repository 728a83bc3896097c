//! `certspan watch` on real etcd, and its alert rules.

use std::fs;
use std::time::Instant;

use certspan_tests::{Command, Host, PATIENCE, Process, eventually, lab, repository, require};

use super::{install, metric, promtool_accepts, samples, start_cluster};

#[test]
fn a_fault_is_logged_when_it_starts_and_ends_and_renewed_files_are_picked_up() {
    let lab = lab!("curl", "promtool");
    let mut members = start_cluster(&lab, 1);
    let (cp1, etcd) = &mut members[0];
    let mut watch = cp1.certspan(["watch", "--interval", "100ms"]).spawn();
    let healthy = scrape_until(cp1, &["certspan_ok"], |ok| ok == 1);
    promtool_accepts(&healthy);
    let link = ["link_verdict", "10.2.0.11:2379", "dialled", "accepted"];
    assert_eq!(metric(&healthy, &link), Some(1), "{healthy}");
    assert_eq!(get(cp1, "/healthz").run().success().stdout, "ok\n");
    get(cp1, "/other").run().failure().says("404");
    get(cp1, "/metrics")
        .args(["-X", "POST"])
        .run()
        .failure()
        .says("405");
    let head = get(cp1, "/healthz").arg("--head").run().success();
    head.says("content-length: 3").says("version=0.0.4");
    watch.wait_for_log("watching");

    etcd.process().kill();
    let down = scrape_until(cp1, &["findings", "\"unreachable\""], |count| count > 0);
    promtool_accepts(&down);
    assert_rules_use_only(&(down + &healthy));
    wait_rounds(cp1, 2);
    let told = watch.log();
    assert!(told.contains("started: error[unreachable]"), "{told}");
    wait_rounds(cp1, 5);
    assert_eq!(watch.log(), told);
    etcd.restart();
    scrape_until(cp1, &["certspan_ok"], |ok| ok == 1);
    watch.wait_for_log("ended: error[unreachable]");

    // A round that cannot run leaves no old verdict standing.
    let file = lab.read("cluster.toml");
    lab.write("cluster.toml", "version = ");
    let failed = scrape_until(cp1, &["round_success"], |success| success == 0);
    assert!(!failed.contains("certspan_ok") && !failed.contains("accepted"));
    lab.write("cluster.toml", file + "[keys]\nleaf-validity = '700d'\n");
    watch.wait_for_log("ended: cannot validate");

    let expiry = ["chain_expiry"];
    let before = metric(&healthy, &expiry).unwrap();
    lab.certspan(["issue", "--renew", "--rekey"])
        .run()
        .success();
    install(&lab, cp1);
    scrape_until(cp1, &expiry, |end| end > before + 300 * 86_400);
    scrape_until(cp1, &["certspan_ok"], |ok| ok == 1);
    watch.terminate().success().says("stopped");
}

#[test]
fn a_blocked_read_holds_up_neither_the_metrics_nor_the_next_round_nor_the_end() {
    let lab = lab!("curl");
    let members = start_cluster(&lab, 1);
    let cp1 = &members[0].0;
    let mut watch = cp1.certspan(["watch", "--interval", "100ms"]).spawn();
    scrape_until(cp1, &["certspan_ok"], |ok| ok == 1);
    let block = cp1.sh("cp cluster.toml sound; mkfifo pipe; mv pipe cluster.toml");

    block.run().success();
    let blocked = scrape_until(cp1, &["round_success"], |success| success == 0);
    assert!(!blocked.contains("certspan_ok"), "{blocked}");
    watch.wait_for_log("was not read within 5 seconds");
    cp1.sh("mv sound cluster.toml").run().success();
    scrape_until(cp1, &["certspan_ok"], |ok| ok == 1);

    block.run().success();
    scrape_until(cp1, &["round_success"], |success| success == 0);
    watch.terminate().success().says("stopped");
}

#[test]
#[ignore = "slow"]
fn memory_and_open_files_hold_steady_over_1000_rounds() {
    let lab = lab!("curl");
    let members = start_cluster(&lab, 1);
    let cp1 = &members[0].0;
    let args = "watch --interval 1ms https://10.1.0.11:2379 https://10.1.0.11:1 -f cluster.toml";
    let watch = cp1.certspan(args.split(' ')).spawn();
    let measure = |rounds| {
        wait_rounds(cp1, rounds);
        // The least of several looks, since a round under way holds sockets.
        let looks = (0..20).map(|_| (wait_rounds(cp1, 1), usage(&watch)).1);
        looks.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))).unwrap()
    };
    // Each thread's heap takes some hundred rounds to fill.
    let (before, after) = (measure(1000), measure(1000));
    println!("(KiB, open files): {before:?} before, {after:?} after");
    assert!(after.0 <= before.0 + 1024, "{before:?} grew to {after:?}");
    assert!(after.1 <= before.1 + 4, "{before:?} grew to {after:?}");
}

#[test]
fn a_mistake_in_the_setup_ends_it_and_idle_callers_do_not_block_it() {
    let lab = lab!("curl", "python3");
    let members = start_cluster(&lab, 1);
    let cp1 = &members[0].0;
    for (args, message) in [
        ("watch -f absent.toml", "absent.toml"),
        ("watch --interval 0s", "longer than zero"),
        ("watch --listen 9793", "like 127.0.0.1:9793"),
        ("watch --listen localhost:2379", "cannot listen on"),
    ] {
        cp1.certspan(args.split(' ')).run().exits(2).says(message);
    }
    // As when it is deployed, the node has its own files and no store.
    fs::remove_dir_all(lab.path("certs")).unwrap();
    let _watch = cp1.certspan(["watch"]).spawn();
    scrape_until(cp1, &["certspan_ok"], |ok| ok == 1);
    let script = "
import socket, urllib.request
idle = [socket.create_connection(('127.0.0.1', 9793)) for _ in range(100)]
idle[-1].sendall(b'\\x16\\x03 nonsense\\r\\n\\r\\n')
print(idle[-1].recv(99), urllib.request.urlopen('http://127.0.0.1:9793/metrics?x=1', timeout=20).read())";
    let crowd = cp1.command("python3").args(["-c", script]);
    crowd.run().success().says("400").says("certspan_ok");
}

#[test]
fn the_deployed_command_lines_get_as_far_as_the_cluster_file() {
    let lab = lab!();
    let host = lab.host("cp1", &[]);
    for (file, start) in [
        ("kubernetes/watch.yaml", "args: ["),
        ("kubernetes/preflight.yaml", "args: ["),
        ("systemd/certspan-watch.service", "bin/certspan "),
    ] {
        let text = fs::read_to_string(repository().join("deploy").join(file)).unwrap();
        let line = text
            .lines()
            .find_map(|line| line.split_once(start))
            .unwrap()
            .1;
        let line = line
            .replace([',', '"', ']'], "")
            .replace("/etc/", "absent/");
        let outcome = host.certspan(line.split(' ')).run().exits(2);
        outcome
            .says("absent/certspan/cluster.toml")
            .never_says("Usage");
    }
}

#[test]
fn promtool_passes_the_tests_of_the_alert_rules() {
    require!("promtool");
    let promtool = Command::new("promtool").dir(repository().join("deploy/prometheus"));
    for args in ["check rules alerts.yml", "test rules alerts.test.yml"] {
        promtool.clone().args(args.split(' ')).run().success();
    }
}

/// The rules' own tests make their series up, so this holds the names against real ones.
fn assert_rules_use_only(metrics: &str) {
    let rules = fs::read_to_string(repository().join("deploy/prometheus/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("certspan_")) {
        let mut names = samples(metrics).map(|(series, _)| series.split('{').next());
        assert!(names.any(|known| known == Some(name)), "{name}");
    }
    let finding = ["findings", r#"severity="error""#, r#"ignored="false""#];
    assert!(metric(metrics, &finding).is_some());
}

fn get(host: &Host, path: &str) -> Command {
    let url = format!("http://127.0.0.1:9793{path}");
    host.command("curl").args(["-fsS", &url])
}

#[track_caller]
fn scrape_until(host: &Host, parts: &[&str], is_right: impl Fn(i64) -> bool) -> String {
    eventually(&format!("{parts:?} is as expected"), || {
        let metrics = get(host, "/metrics").run().stdout;
        match metric(&metrics, parts).is_some_and(&is_right) {
            true => Ok(metrics),
            false => Err(metrics),
        }
    })
}

/// Waits for as long as rounds keep ending.
fn wait_rounds(host: &Host, more: i64) {
    let name = ["rounds_total"];
    let past = |least| metric(&scrape_until(host, &name, |n| n >= least), &name).unwrap();
    let (mut done, began) = (past(0), Instant::now());
    let goal = done + more;
    while done < goal {
        assert!(began.elapsed() < 5 * PATIENCE, "only {done} of {goal}");
        done = past(goal.min(done + 100));
    }
}

/// Resident memory in KiB, less the program's own pages; and open files.
fn usage(process: &Process) -> (u64, usize) {
    let folder = format!("/proc/{}", process.id());
    let status = fs::read_to_string(format!("{folder}/status")).unwrap();
    assert!(status.contains("Name:\tcertspan"), "{status}");
    let line = status.lines().find(|line| line.starts_with("RssAnon"));
    let memory = line.unwrap().split_whitespace().nth(1).unwrap();
    let files = fs::read_dir(format!("{folder}/fd")).unwrap().count();
    (memory.parse().unwrap(), files)
}
