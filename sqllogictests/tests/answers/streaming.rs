//! Everything keeps working when row groups are decoded while they arrive.

use arrow::array::RecordBatch;
use datafusion_readahead::Policy;
use parquet::file::properties::{WriterPropertiesBuilder, WriterVersion};

use crate::fixtures::{
    batch, events, integers, layout, metadata, pages, strings, with_offset_index, write,
};
use crate::shared::setup::Setup;
use crate::table::{Scan, Table, assert_same_rows, rows_of};

/// Three row groups, each far larger than a tiny budget, in each page version,
/// with and without a page index.
fn tables() -> impl Iterator<Item = Table> {
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    let kinds = versions.into_iter().flat_map(|v| [(v, true), (v, false)]);
    kinds.map(|(version, indexed)| {
        let layout = layout(600, 40, indexed).set_writer_version(version);
        Table::new([write(&events(0..1800), layout)]).with("execution.batch_size", 128)
    })
}

/// Compares the setups that stream with `off`, and returns their scans.
fn streamed(table: &Table, sql: &str) -> Vec<Scan> {
    let off = table.query(Setup::new(Policy::Off), sql);
    let setups = Setup::all().filter(|setup| setup.must_stream());
    let scans: Vec<_> = setups.map(|setup| table.query(setup, sql)).collect();
    for scan in &scans {
        scan.assert_same_batches(&off, sql);
        assert_streamed(scan, sql);
    }
    scans
}

fn assert_streamed(scan: &Scan, context: &str) {
    let (setup, metrics) = (scan.setup, &scan.metrics);
    let fallbacks = &metrics.fallbacks;
    assert!(
        metrics.streamed_row_groups > 0,
        "{setup}: {context}: nothing was streamed: {fallbacks:?}"
    );
}

fn assert_row_count(scans: &[Scan], rows: usize) {
    for scan in scans {
        let found: usize = scan.batches().map(RecordBatch::num_rows).sum();
        assert_eq!(found, rows, "{}", scan.setup);
    }
}

#[test]
fn nested_and_dictionary_columns() {
    let expected = rows_of(&events(0..1800));
    for table in tables() {
        for scan in streamed(&table, "SELECT * FROM t") {
            assert_same_rows(&scan.rows(), &expected, &scan.setup.to_string());
        }
    }
}

#[test]
fn pushed_filters() {
    let sql = "SELECT id, name, tags FROM t WHERE k % 2 = 0 AND point['x'] <> 3";
    let passing = (0..1800)
        .filter(|id| id % 7 % 2 == 0 && id % 13 != 3)
        .count();
    for table in tables() {
        let scans = streamed(&table.with_pushdown(true), sql);
        assert_row_count(&scans, passing);
        for scan in scans {
            assert_eq!(scan.pruned("pushdown_rows_pruned"), 1800 - passing);
        }
    }
}

#[test]
fn row_selections_and_row_numbers() {
    let sql = "SELECT file_row_index(), id, name FROM t WHERE id < 70 OR id BETWEEN 250 AND 1500";
    for (index, table) in tables().enumerate() {
        let scans = streamed(&table.with_pushdown(index < 2), sql);
        assert_row_count(&scans, 70 + 1251);
        for batch in scans.iter().flat_map(Scan::batches) {
            assert_eq!(batch.column(0), batch.column(1));
        }
    }
}

#[test]
fn limits_that_end_inside_a_later_row_group() {
    for table in tables() {
        assert_row_count(&streamed(&table, "SELECT * FROM t LIMIT 30 OFFSET 700"), 30);
        let sql = "SELECT id, name FROM t WHERE k % 2 = 1 LIMIT 333";
        assert_row_count(&streamed(&table.with_pushdown(true), sql), 333);
    }
}

#[test]
fn top_k_prunes_the_row_groups_after_a_streamed_one() {
    for (index, table) in tables().enumerate() {
        let direction = ["ASC", "DESC"][index / 2];
        let sql = format!("SELECT * FROM t ORDER BY id {direction} LIMIT 3");
        for scan in streamed(&table.with_pushdown(true), &sql) {
            assert_eq!(scan.pruned("row_groups_pruned_dynamic_filter"), 2);
        }
    }
}

#[test]
fn a_budget_below_one_page_makes_progress() {
    let sql = "SELECT id, name, tags FROM t WHERE k <> 3";
    for table in tables().map(|table| table.with_pushdown(true)) {
        let off = table.query(Setup::new(Policy::Off), sql);
        for budget in [0, 1, 30] {
            let setup = Setup {
                budget: Some(budget),
                ..Setup::new(Policy::Streaming)
            };
            let scan = table.query(setup, sql);
            scan.assert_same_batches(&off, sql);
            assert_streamed(&scan, sql);
        }
    }
}

#[test]
fn page_headers_that_straddle_two_requests() {
    const VALUE: usize = 150;
    let rows = batch([("text", strings((0..200).map(|id| format!("{id:0VALUE$}"))))]);
    // Each header holds a whole minimum and maximum, and so is longer than a request.
    let layout = layout(200, 5, true)
        .set_dictionary_enabled(false)
        .set_write_page_header_statistics(true)
        .set_statistics_truncate_length(None);
    let indexed = write(&rows, layout);
    let headers: Vec<_> = (pages(&metadata(&indexed), 0, 0).iter())
        .inspect(|page| assert!(page.compressed_page_size as usize > 7 * VALUE))
        .map(|page| page.offset as u64 + 1..page.offset as u64 + 2 * VALUE as u64)
        .collect();
    let table = Table::new([with_offset_index(&indexed, |_, _, _| None)]);

    for request_size in [64, 65, 256, 1000] {
        let setup = Setup {
            request_size: Some(request_size),
            ..Setup::tiny(Policy::Streaming)
        };
        let scan = table.query(setup, "SELECT * FROM t");
        assert_same_rows(&scan.rows(), &rows_of(&rows), &setup.to_string());
        assert_streamed(&scan, "long headers");
        let mut ends = scan.gets.iter().map(|get| get.range.end);
        let straddled = ends.any(|end| headers.iter().any(|header| header.contains(&end)));
        assert!(straddled, "{setup}: no request ends inside a header");
    }
}

/// Reads `rows` as one row group under a budget of 32 kB, whole and then under a limit.
/// Returns the bytes that the scan under a limit asked for.
fn bytes_for_first_rows(rows: &RecordBatch, layout: WriterPropertiesBuilder) -> u64 {
    let table = Table::new([write(rows, layout)]).with("execution.batch_size", 100);
    let off = table.query(Setup::new(Policy::Off), "SELECT * FROM t");
    assert_same_rows(&off.rows(), &rows_of(rows), "off");
    let setup = Setup {
        budget: Some(32_000),
        request_size: Some(8_000),
        ..Setup::new(Policy::Streaming)
    };
    let whole = table.query(setup, "SELECT * FROM t");
    whole.assert_same_batches(&off, "all rows");
    assert_streamed(&whole, "all rows");
    let first = table.query(setup, "SELECT * FROM t LIMIT 10");
    assert_eq!(first.rows(), rows_of(&rows.slice(0, 10)));
    first.bytes_requested()
}

#[test]
fn a_constant_column_beside_a_wide_one() {
    // The constant column's only page spans all the rows of the wide column's 1 MB.
    let rows = batch([
        ("constant", integers([7; 5000])),
        ("wide", strings((0..5000).map(|id| format!("{id:0200}")))),
    ]);
    for indexed in [true, false] {
        let layout = layout(5000, 5000, indexed)
            .set_write_batch_size(10)
            .set_column_dictionary_enabled("wide".into(), false)
            .set_column_data_page_size_limit("wide".into(), 4000);
        let bytes = bytes_for_first_rows(&rows, layout);
        assert!(bytes < 100_000, "ten rows took {bytes} bytes");
    }
}

#[test]
fn a_dictionary_larger_than_the_budget() {
    // A dictionary of 100 kB, beside a plain column of 500 kB.
    let rows = batch([
        (
            "word",
            strings((0..5000).map(|id| format!("{:096}", id * 7 % 1000))),
        ),
        ("wide", strings((0..5000).map(|id| format!("{id:096}")))),
    ]);
    for indexed in [true, false] {
        let layout = layout(5000, 100, indexed).set_column_dictionary_enabled("wide".into(), false);
        let bytes = bytes_for_first_rows(&rows, layout);
        assert!(
            (100_000..200_000).contains(&bytes),
            "ten rows took {bytes} bytes"
        );
    }
}
