//! Runs the SQL of the README and the manual, each page in one shell.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use readahead_table_writer::{DeltaWriter, IcebergWriter, delta_fields, iceberg_fields, parquet};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::session::{run, shell};
use crate::store::{Server, Store};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Hosts of the manual for which the loopback store stands in.
const HOSTS: [&str; 3] = [
    "http://localhost:9000",
    "http://localhost:8181",
    "https://example.com",
];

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
        objects: (paths.map(|path| (path, file.clone())))
            .chain(logged_tables())
            .collect(),
        latency: Duration::from_millis(2),
        ..Store::default()
    };
    store.start()
}

/// In each, `amount` sums to 1 after the first commit and to 3 after the second. One is in a catalog too.
fn logged_tables() -> Vec<(String, Vec<u8>)> {
    let mut orders = DeltaWriter::new(delta_fields(&[("amount", "long")]), &[], &[]);
    let fields = iceberg_fields(&[(1, "amount", "long")]);
    let (mut trips, mut objects) = (IcebergWriter::new("s3://bucket/trips", 2, fields), vec![]);
    for amount in [1, 2] {
        let name = format!("{amount}.parquet");
        let file = parquet("optional int64 amount = 1;", [json!({"amount": amount})]);
        orders.add(&name, file.clone(), json!({}), Value::Null);
        let entry = trips.store(&name, file, 1);
        trips.add(&entry);
        for (table, files) in [("orders", orders.commit()), ("trips", trips.commit())] {
            let files = files.into_iter();
            objects
                .extend(files.map(|(name, file)| (format!("bucket/{table}/{name}"), file.into())));
        }
    }
    let table = json!({"metadata": trips.metadata()}).to_string();
    objects.push(("v1/namespaces/shop/tables/trips".into(), table.into()));
    objects.push(("v1/config".into(), "{}".into()));
    objects
}

fn run_page(path: &Path, server: &Server) -> Option<String> {
    let mut page = fs::read_to_string(path).unwrap();
    for host in HOSTS {
        page = page.replace(host, &server.url);
    }
    let statements = blocks(&page, "sql");
    statements.first()?;
    let home = TempDir::new().unwrap();
    let mut shell = shell(&home);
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
    let output_of = |name: &str| run_page(&Path::new(ROOT).join(name), &server).unwrap();
    for page in pages() {
        run_page(&page, &server);
    }
    assert!(output_of("README.md").contains("0,34,1683\n"));
    let totals = |name| {
        let output = output_of(name);
        Vec::from_iter(output.lines().filter_map(|line| line.parse::<u32>().ok()))
    };
    assert_eq!(totals("docs/lakes.md"), [400, 9900, 9900, 200, 100, 300]);
    assert_eq!(totals("docs/formats.md"), [3, 3, 1, 1, 3]);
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
