//! Planning costs in proportion to a log's files. The benchmarks time it.

use iceberg::spec::Datum;
use readahead_table_writer::{Checkpoint, Files};
use serde_json::json;

use crate::lake::*;

fn delta_log(files: i64) -> Files {
    let mut table = delta_table(&[]);
    for id in 0..files {
        let bound = json!({"id": id});
        let stats = json!({"numRecords": 1, "minValues": bound, "maxValues": bound});
        table.name(&format!("{id}.parquet"), 1000, json!({}), stats);
    }
    [table.commit(), table.checkpoint(Checkpoint::Classic)].concat()
}

fn iceberg_log(files: i64) -> Files {
    let mut table = iceberg_table(2);
    for id in 0..files {
        let mut entry = table.entry(table.url(&format!("{id}.parquet")), 1000, 1);
        let bound = || [(1, Datum::long(id))].into();
        table.add(entry.lower_bounds(bound()).upper_bounds(bound()));
    }
    table.commit()
}

/// The bytes that planning a scan of every file allocates on the runtime's thread, and its requests.
fn cost(log: Files, files: i64) -> (u64, usize) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let lake = runtime.block_on(Lake::with(log));
    let heap = allocation_counter::measure(|| {
        let rows = runtime.block_on(lake.run("SELECT count(*) FROM {t}"));
        assert_eq!(rows, files.to_string());
    });
    (heap.bytes_total, lake.store.requests().len())
}

#[test]
fn ten_times_the_files_take_ten_times_the_memory_and_no_more_requests() {
    for log in [delta_log, iceberg_log] {
        let [few, many] = [500, 5000].map(|files| cost(log(files), files));
        assert!(
            many.0 < few.0 * 11 && many.1 <= few.1 + 1,
            "{few:?}, {many:?}"
        );
    }
}
