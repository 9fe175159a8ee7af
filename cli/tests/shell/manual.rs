//! Runs the SQL of the README and the manual, each page in one shell.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::session::{run, shell};
use crate::store::{Server, Store};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Hosts of the manual for which the loopback store stands in.
const HOSTS: [&str; 2] = ["http://localhost:9000", "https://example.com"];

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let docs = docs.map(|entry| entry.unwrap().path());
    docs.filter(|path| path.is_file())
        .chain([Path::new(ROOT).join("README.md")])
        .collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Four days of two months, and one file by itself. In each file `amount` sums to 4,950.
fn lake(home: &TempDir) -> Server {
    let copy = "COPY (SELECT value % 3 AS kind, value AS amount FROM range(100)) TO 'f.parquet'";
    run(&mut shell(home), &[copy]).unwrap();
    let file = fs::read(home.path().join("f.parquet")).unwrap();
    let days = ["03/day=08", "03/day=09", "04/day=08", "04/day=09"];
    let paths = days.map(|day| format!("bucket/events/month={day}/0.parquet"));
    let paths = paths.into_iter().chain(["data/events.parquet".into()]);
    let store = Store {
        objects: paths.map(|path| (path, file.clone())).collect(),
        latency: Duration::from_millis(2),
        ..Store::default()
    };
    store.start()
}

fn run_page(path: &Path, home: &TempDir, server: &Server) -> Option<String> {
    let mut page = fs::read_to_string(path).unwrap();
    for host in HOSTS {
        page = page.replace(host, &server.url);
    }
    let statements = blocks(&page, "sql");
    statements.first()?;
    let mut shell = shell(home);
    server
        .admit(&mut shell)
        .envs([("AWS_ENDPOINT", &*server.url), ("AWS_REGION", "us-east-1")]);
    let output = run(&mut shell, &statements);
    Some(output.unwrap_or_else(|error| panic!("{}: {error}", path.display())))
}

#[test]
fn every_statement_runs_and_the_lakes_give_their_sums() {
    let home = TempDir::new().unwrap();
    let server = lake(&home);
    let output_of = |name: &str| run_page(&Path::new(ROOT).join(name), &home, &server).unwrap();
    for page in pages() {
        run_page(&page, &home, &server);
    }
    assert!(output_of("README.md").contains("0,34,1683\n"));
    let lakes = output_of("docs/lakes.md");
    let totals: Vec<u32> = lakes.lines().filter_map(|line| line.parse().ok()).collect();
    assert_eq!(totals, [400, 19_800, 4950, 9900, 9900, 9900], "{lakes}");
    assert_eq!(server.strays(), [""; 0]);
}

/// `cargo test --doc` runs the pages that `lib.rs` names.
#[test]
fn every_page_with_rust_is_a_doctest() {
    let lib = fs::read_to_string(Path::new(ROOT).join("datafusion-ext/src/lib.rs")).unwrap();
    for path in pages() {
        let has_rust = !blocks(&fs::read_to_string(&path).unwrap(), "rust").is_empty();
        let name = path.file_name().unwrap().to_str().unwrap();
        assert_eq!(lib.contains(&format!("/{name}\")")), has_rust, "{name}");
    }
}
