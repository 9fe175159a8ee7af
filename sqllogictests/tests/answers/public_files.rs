//! Files that other programs wrote read alike under every policy, batch size and budget.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use arrow::csv::ReaderBuilder;
use datafusion_readahead::Policy;
use datafusion_sqllogictest::read_dir_recursive;
use parquet::encryption::decrypt::FileDecryptionProperties;

use crate::announce;
use crate::shared::setup::{Activity, Setup};
use crate::shared::test_data;
use crate::table::{Failure, Scan, Table, assert_same_rows, rows_of};

const SQL: &str = "SELECT * FROM t";
const FAR_DATES: &str = "int96_from_spark.parquet";
const BATCH_SIZES: [usize; 3] = [1, 100, 8192];
const BUDGETS: [Option<u64>; 4] = [Some(0), Some(1), Some(4096), None];
/// A batch size that would give more batches than this is raised, to keep the test short.
const MAX_BATCHES: usize = 200;

#[test]
fn apache_parquet_testing() {
    match test_data("PARQUET_TEST_DATA", "parquet-testing") {
        Some(folder) => check_folder(&folder),
        None => announce("skipped apache/parquet-testing: PARQUET_TEST_DATA is not set"),
    }
}

#[test]
fn sparks_far_dates_are_right_with_no_setting() {
    let Some(folder) = test_data("PARQUET_TEST_DATA", "parquet-testing") else {
        return announce("skipped Spark's far dates: PARQUET_TEST_DATA is not set");
    };
    let table = Table::new([fs::read(folder.join(FAR_DATES)).unwrap().into()]);
    let sql = "SELECT a::BIGINT FROM t WHERE a > '2030-01-01'";
    // The last days of the years 9999 and 290000, as the file's description gives them.
    let micros = ["253402225200000000", "9089380393200000000"];
    assert_eq!(
        table.query(Setup::new(Policy::Adaptive), sql).rows(),
        micros
    );
}

#[test]
fn the_folder_in_readahead_test_files() {
    match std::env::var_os("READAHEAD_TEST_FILES") {
        Some(folder) => check_folder(Path::new(&folder)),
        None => announce("skipped your own files: READAHEAD_TEST_FILES is not set"),
    }
}

#[test]
fn pyarrow_duckdb_and_polars() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("other_writers.py");
    for writer in ["pyarrow", "duckdb", "polars"] {
        let import = Command::new("python3")
            .args(["-c", &format!("import {writer}")])
            .output();
        if !import.is_ok_and(|import| import.status.success()) {
            announce(&format!(
                "skipped files written by {writer}: python3 can't import it"
            ));
            continue;
        }
        let folder = tempfile::Builder::new().prefix(writer).tempdir().unwrap();
        let mut write = Command::new("python3");
        assert!(
            write
                .arg(&script)
                .arg(writer)
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        );
        check_folder(folder.path());
    }
}

fn check_folder(folder: &Path) {
    let mut files = read_dir_recursive(folder).unwrap();
    let is_parquet =
        |name: &str| name.ends_with(".parquet") || name.ends_with(".parquet.encrypted");
    files.retain(|file| is_parquet(&file.to_string_lossy()));
    files.sort();
    let (mut activity, mut unreadable) = (Activity::default(), Vec::new());
    for file in &files {
        if check_file(file, &mut activity).is_err() {
            unreadable.push(file.file_name().unwrap());
        }
    }
    assert!(
        activity.fits(Setup::new(Policy::Streaming)),
        "nothing in {folder:?} was read ahead and streamed: {activity:?}"
    );
    announce(&format!(
        "{}: {} files read alike; refused by `off` and every policy: {unreadable:?}",
        folder.display(),
        files.len() - unreadable.len()
    ));
}

/// Returns the failure of a file that `off` can't read, and no policy either.
fn check_file(file: &Path, activity: &mut Activity) -> Result<(), Failure> {
    let name = file.display().to_string();
    let table = open(file);
    let whole = table.try_query(Setup::new(Policy::Off), SQL);
    let whole = whole.inspect_err(|failure| {
        for setup in Setup::all() {
            match table.try_query(setup, SQL).err() {
                Some(Failure::Planning(_) | Failure::Execution(_)) => {}
                other => assert_eq!(other.as_ref(), Some(failure), "{setup}: {name}"),
            }
        }
    })?;
    if let Some(expected) = expected_rows(file, &whole) {
        assert_same_rows(&whole.rows(), &expected, &name);
    }

    let rows: usize = whole.batches().map(|batch| batch.num_rows()).sum();
    let mut batch_sizes = BATCH_SIZES
        .map(|size| size.max(rows / MAX_BATCHES))
        .to_vec();
    batch_sizes.dedup_by_key(|size| rows.min(*size));
    for batch_size in batch_sizes {
        let table = table.clone().with("execution.batch_size", batch_size);
        let off = table.query(Setup::new(Policy::Off), SQL);
        for &policy in Policy::ALL.iter().filter(|policy| **policy != Policy::Off) {
            for budget in BUDGETS {
                let setup = Setup {
                    budget,
                    ..Setup::new(policy)
                };
                let context = format!("{name}, in batches of {batch_size}");
                let scan = table.try_query(setup, SQL);
                let scan = scan.unwrap_or_else(|failure| panic!("{setup}: {context}: {failure:?}"));
                scan.assert_same_batches(&off, &context);
                activity.add(Activity::of(&scan.metrics));
            }
        }
    }
    Ok(())
}

/// Encrypted files are opened with the keys of apache/parquet-testing.
fn open(file: &Path) -> Table {
    let table = Table::new([fs::read(file).unwrap().into()]);
    let name = file.file_name().unwrap().to_string_lossy();
    // Without this, `off` gives other dates than the file has.
    if name == FAR_DATES {
        return table.with("execution.parquet.coerce_int96", "us");
    }
    if !name.ends_with(".encrypted") {
        return table;
    }
    let mut keys = FileDecryptionProperties::builder(b"0123456789012345".into());
    if !name.starts_with("uniform") {
        keys = keys
            .with_column_key("double_field", b"1234567890123450".into())
            .with_column_key("float_field", b"1234567890123451".into());
    }
    if name.contains("aad") {
        keys = keys.with_aad_prefix(b"tester".into());
    }
    table.with_keys(&keys.build().unwrap())
}

/// The rows of the `_expect.csv` beside `file`, if there is one.
fn expected_rows(file: &Path, scan: &Scan) -> Option<Vec<String>> {
    let stem = file.to_str()?.strip_suffix(".parquet")?;
    let csv = PathBuf::from(format!("{stem}_expect.csv"));
    let reader = ReaderBuilder::new(scan.plan.schema())
        .with_header(true)
        .build(fs::File::open(csv).ok()?);
    let batches = reader.unwrap().map(Result::unwrap);
    Some(batches.flat_map(|batch| rows_of(&batch)).collect())
}
