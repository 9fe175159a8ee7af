//! What the shell says a statement has cost, against what the server has seen.

use std::time::Duration;

use indicatif::DecimalBytes;
use tempfile::TempDir;

use crate::session::{parquet, plain_shell, run};
use crate::store::{Server, Store};

const QUERY: &str = "SELECT sum(id) FROM 's3://b/t/' WHERE day <> '0' AND id >= 1000";

/// Four days of three files. The first file of each has no `id` from 1,000 up.
fn lake() -> Server {
    let files = [0, 1000, 2000]
        .map(|first| parquet(&format!("SELECT value + {first} AS id FROM range(1000)")));
    let object = |n: usize| {
        (
            format!("b/t/day={}/{}.parquet", n / 3, n % 3),
            files[n % 3].clone(),
        )
    };
    let store = Store {
        objects: (0..12).map(object).collect(),
        latency: Duration::from_millis(5),
        ..Store::default()
    };
    store.start()
}

#[test]
fn the_counts_are_the_servers() {
    let (home, server) = (TempDir::new().unwrap(), lake());
    for (setting, prefix, files) in [
        ("policy = 'adaptive'", "", "12 listed, 3 pruned, 6 read"),
        (
            "policy = 'adaptive'",
            "EXPLAIN ANALYZE",
            "12 listed, 3 pruned, 6 read",
        ),
        ("policy = 'off'", "", "12 listed, 3 pruned, 6 read"),
        ("tables = 'stock'", "", "6 read"),
    ] {
        let script = format!("SET readahead.{setting}; {prefix} {QUERY}");
        let output = run(server.serve(&mut plain_shell(&home)), &[&script]).unwrap();
        let served = server.served();
        let heads = (served.heads > 0).then(|| format!(", {} HEAD", served.heads));
        let requests = format!(
            "Requests: {} LIST, {} GET{}. Bytes: {} received",
            served.lists,
            served.gets,
            heads.unwrap_or_default(),
            DecimalBytes(served.bytes as u64),
        );
        assert!(
            served.gets >= 9 && output.contains(&requests),
            "{requests}\n{output}"
        );
        assert!(output.contains(files), "{script}\n{output}");
    }
}

#[test]
fn an_analysis_fits_a_screen() {
    let (home, server) = (TempDir::new().unwrap(), lake());
    let sql = format!("EXPLAIN ANALYZE {QUERY}");
    let output = run(server.serve(&mut plain_shell(&home)), &[&sql]).unwrap();
    assert!(
        output.lines().all(|line| line.chars().count() <= 124),
        "{output}"
    );
    assert!(
        output.contains("readahead_hedges=0") && !output.contains("errors=0"),
        "{output}"
    );
}

#[test]
fn profiling_shows_the_calls_to_a_store() {
    let (home, server) = (TempDir::new().unwrap(), lake());
    let mut shell = plain_shell(&home);
    server
        .serve(&mut shell)
        .args(["--object-store-profiling", "trace"]);
    let output = run(&mut shell, &[QUERY]).unwrap();
    assert!(
        output.contains("operation=List") && output.contains("operation=Get"),
        "{output}"
    );
}

#[test]
fn a_create_gives_its_requests_and_claims_no_count_of_files() {
    let (home, server) = (TempDir::new().unwrap(), lake());
    let sql = format!("CREATE TABLE total AS {QUERY}");
    let output = run(server.serve(&mut plain_shell(&home)), &[&sql]).unwrap();
    let gets = format!(", {} GET", server.served().gets);
    assert!(
        output.contains(&gets) && !output.contains("Files:"),
        "{output}"
    );
}
