//! Sockets and files share the process's limit on descriptors.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use tempfile::TempDir;

use crate::session::{limited_shell, run, shell};
use crate::store::Store;

const FILES: usize = 400;
const ROWS: usize = FILES * 500;

/// Together they hold each `id` below `ROWS` once.
static PARQUET: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let home = TempDir::new().unwrap();
    let copy = format!(
        "COPY (SELECT value AS id, value / 500 AS file FROM range({ROWS}))
         TO 'files/' STORED AS PARQUET PARTITIONED BY (file)"
    );
    run(&mut shell(&home), &[&copy]).unwrap();
    let read = |file| {
        let mut folder = fs::read_dir(home.path().join(format!("files/file={file}"))).unwrap();
        fs::read(folder.next().unwrap().unwrap().path()).unwrap()
    };
    (0..FILES).map(read).collect()
});

/// With the default buffer, a small file is open only for a moment at the end.
const KEEP_FILES_OPEN: &str = "SET datafusion.execution.objectstore_writer_buffer_size = 1024";

fn copy_to_100_files(source: &str) -> String {
    format!(
        "COPY (SELECT id, id % 100 AS part FROM {source}) TO 'out/' STORED AS CSV PARTITIONED BY (part)"
    )
}

/// Spreads the files over buckets and, with 256 descriptors, has `copy` write the view `t` to `out/`.
fn assert_copies(buckets: usize, copy: &str, format: &str) {
    let path = |file| format!("bucket-{}/t/{file}.parquet", file % buckets);
    let server = Store {
        objects: (0..FILES).map(path).zip(PARQUET.clone()).collect(),
        latency: Duration::from_millis(400),
        ..Store::default()
    }
    .start();
    let (tables, selects): (String, Vec<_>) = (0..buckets)
        .map(|n| {
            let table = format!(
                "CREATE EXTERNAL TABLE t{n} STORED AS PARQUET LOCATION 's3://bucket-{n}/t/';"
            );
            (table, format!("SELECT id FROM t{n}"))
        })
        .unzip();
    let statements = [
        "SET datafusion.execution.target_partitions = 2",
        KEEP_FILES_OPEN,
        &tables,
        &format!("CREATE VIEW t AS {}", selects.join(" UNION ALL ")),
        &format!("EXPLAIN ANALYZE {copy}"),
        &format!("CREATE EXTERNAL TABLE copied STORED AS {format} LOCATION 'out/'"),
        "SELECT count(*), count(DISTINCT id), max(id) FROM copied",
    ];
    let home = TempDir::new().unwrap();
    let mut shell = limited_shell(&home, "-n 256");
    server
        .admit(&mut shell)
        .envs([("AWS_ENDPOINT", &*server.url), ("AWS_REGION", "us-east-1")]);
    let output = run(&mut shell, &statements).unwrap();
    assert!(
        output.contains(&format!("\n{ROWS},{ROWS},{}\n", ROWS - 1)),
        "{output}"
    );
    // To give up reading ahead would pass too.
    assert!(output.contains("readahead_fallback=none"), "{output}");
}

#[test]
fn more_files_than_descriptors_are_copied() {
    assert_copies(1, "COPY t TO 'out/all.parquet'", "PARQUET");
}

#[test]
fn the_sockets_of_every_bucket_count() {
    assert_copies(4, "COPY t TO 'out/all.parquet'", "PARQUET");
}

#[test]
fn the_files_being_written_count() {
    assert_copies(1, &copy_to_100_files("t"), "CSV");
}

/// `off` passes this too.
#[test]
fn idle_sockets_leave_room_for_the_files_being_written() {
    assert_copies(4, &copy_to_100_files("t"), "CSV");
}

#[test]
fn the_soft_limit_is_raised() {
    let copy = copy_to_100_files(&format!("range({ROWS}) AS numbers (id)"));
    let under = |limit| {
        let home = TempDir::new().unwrap();
        run(&mut limited_shell(&home, limit), &[KEEP_FILES_OPEN, &copy])
    };
    // Shows that the statement needs more than the limit.
    let error = under("-n 64").unwrap_err();
    assert!(error.contains("Too many open files"), "{error}");
    assert_eq!(under("-S -n 64").unwrap(), format!("count\n{ROWS}\n"));
}
