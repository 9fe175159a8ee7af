//! Shapes of file and query that have broken other readers.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_readahead::Policy;
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::encryption::encrypt::FileEncryptionProperties;
use parquet::file::properties::EnabledStatistics;

use crate::fixtures::{batch, events, integers, layout, metadata, strings, write};
use crate::shared::setup::Setup;
use crate::table::{STORE_URL, Table};

/// What `flag = 1` makes of a row group of 100 rows in 5 pages.
#[derive(Debug, Clone, Copy)]
enum Group {
    /// Statistics can't rule it out, but no row passes.
    Emptied,
    /// The page index leaves one page, and two rows of that pass.
    PagePruned,
    /// Two rows pass, and every page must be read.
    Sparse,
    /// Statistics prove that every row passes.
    FullyMatching,
}

impl Group {
    fn flag(self, row: i64) -> i64 {
        match (self, row) {
            (Self::FullyMatching, _) | (Self::PagePruned, 45 | 47) | (Self::Sparse, 3 | 97) => 1,
            (Self::PagePruned, _) => 0,
            (Self::Emptied | Self::Sparse, _) => row % 2 * 2,
        }
    }
}

fn top_five_in_both_directions(groups: &[Group]) {
    let ids = 0..groups.len() as i64 * 100;
    let flag = |id: i64| groups[id as usize / 100].flag(id % 100);
    let rows = batch([
        ("id", integers(ids.clone())),
        ("flag", integers(ids.clone().map(flag))),
        ("text", strings(ids.clone().map(|id| format!("{id:060}")))),
    ]);
    let table = Table::new([write(&rows, layout(100, 20, true))]).with_pushdown(true);
    let passing = ids.filter(|id| flag(*id) == 1);
    let mut expected: Vec<_> = passing.map(|id| format!("{id} {id:060}")).collect();
    for direction in ["ASC", "DESC"] {
        // A small batch makes the TopK filter tighten between row groups.
        for batch_size in [2, 8192] {
            let sql =
                format!("SELECT id, text FROM t WHERE flag = 1 ORDER BY id {direction} LIMIT 5");
            let table = table.clone().with("execution.batch_size", batch_size);
            let scans = table.query_all(&sql);
            assert_eq!(scans[0].rows(), expected[..5], "{groups:?}: {sql}");
            for scan in &scans {
                assert_eq!(scan.pruned("row_groups_pruned_statistics"), 0);
                assert!(
                    scan.pruned("page_index_pages_pruned") >= 4,
                    "{}",
                    scan.setup
                );
                assert!(scan.pruned("pushdown_rows_pruned") >= 100, "{}", scan.setup);
            }
        }
        expected.reverse();
    }
}

#[test]
fn top_k_over_an_emptied_and_a_page_pruned_row_group() {
    use Group::*;
    top_five_in_both_directions(&[Sparse, Emptied, PagePruned, Sparse]);
    top_five_in_both_directions(&[Emptied, PagePruned, Sparse, Sparse]);
}

#[test]
fn top_k_with_fully_matching_row_groups_in_between() {
    use Group::*;
    top_five_in_both_directions(&[Emptied, FullyMatching, PagePruned, FullyMatching, Sparse]);
    top_five_in_both_directions(&[Sparse, Emptied, FullyMatching, Emptied, PagePruned]);
}

#[test]
fn selected_rows_alternate_around_a_page_that_is_skipped_whole() {
    let flag = |id: i64| if (100..200).contains(&id) { 0 } else { id % 2 };
    let rows = batch([
        ("id", integers(0..300)),
        ("flag", integers((0..300).map(flag))),
        ("text", strings((0..300).map(|id| format!("{id:060}")))),
    ]);
    let passing = (0..300).filter(|id| flag(*id) == 1);
    let expected: Vec<_> = passing.map(|id| format!("{id} {id:060}")).collect();
    let table = Table::new([write(&rows, layout(300, 100, true))]).with_pushdown(true);
    // The page index skips the page for the first filter; only its rows do for the second.
    for (filter, pruned) in [("flag = 1", 1), ("flag % 2 = 1", 0)] {
        for batch_size in [64, 8192] {
            let table = table.clone().with("execution.batch_size", batch_size);
            for scan in table.query_all(&format!("SELECT id, text FROM t WHERE {filter}")) {
                assert_eq!(scan.rows(), expected, "{}", scan.setup);
                assert_eq!(scan.pruned("page_index_pages_pruned"), pruned);
            }
        }
    }
}

#[test]
fn encrypted_footer_and_columns_with_skipped_pages() {
    let (footer, id, name) = (vec![1; 16], vec![2; 16], vec![3; 16]);
    let encryption = FileEncryptionProperties::builder(footer.clone())
        .with_column_key("id", id.clone())
        .with_column_key("name", name.clone());
    let keys = FileDecryptionProperties::builder(footer)
        .with_column_key("id", id)
        .with_column_key("name", name);
    let encrypted =
        layout(500, 50, true).with_file_encryption_properties(encryption.build().unwrap());
    let file = write(&events(0..1000), encrypted);
    assert!(file.ends_with(b"PARE"));

    let sql = "SELECT id, name, tags FROM t WHERE id BETWEEN 120 AND 130 OR id BETWEEN 440 AND 760";
    let plain = Table::new([write(&events(0..1000), layout(500, 50, true))]);
    let expected = plain.query(Setup::new(Policy::Off), sql).rows();
    assert_eq!(expected.len(), 11 + 321);
    let table = Table::new([file]).with_keys(&keys.build().unwrap());
    for pushdown in [false, true] {
        for scan in table.clone().with_pushdown(pushdown).query_all(sql) {
            assert_eq!(scan.rows(), expected, "{}", scan.setup);
            assert_eq!(scan.pruned("page_index_pages_pruned"), 11);
        }
    }
}

/// Requests, bytes and allocations stand for the work, as they don't depend on the machine.
fn work_to_scan(columns: usize) -> Vec<[u64; 4]> {
    let columns = (0..columns as i64).map(|c| (format!("c{c}"), integers(c..c + 10)));
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let layout = layout(1, 1, false)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None);
    let file = write(&rows, layout);
    let table = Table::new([file.clone()]);
    let work = Policy::ALL.iter().map(|&policy| {
        // No SQL: planning it for so many columns would hide the scan's share.
        let source = Arc::new(ParquetSource::new(rows.schema()));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::parse(STORE_URL).unwrap(), source)
            .with_file(PartitionedFile::new(Table::path(0), file.len() as u64));
        let plan = DataSourceExec::from_data_source(config.build());
        let mut scan = None;
        let allocated = allocation_counter::measure(|| {
            scan = Some(table.execute(Setup::new(policy), async |_| Ok(plan as _)));
        });
        let scan = scan.unwrap().unwrap();
        scan.assert_policy_ran("a wide file");
        assert!(
            scan.batches()
                .cloned()
                .eq((0..10).map(|row| rows.slice(row, 1)))
        );
        let (gets, bytes) = (scan.gets.len() as u64, scan.bytes_requested());
        [gets, bytes, allocated.count_total, allocated.bytes_total]
    });
    work.collect()
}

#[test]
fn work_grows_linearly_up_to_ten_thousand_columns() {
    let (narrow, wide) = (work_to_scan(1_000), work_to_scan(10_000));
    for (policy, (narrow, wide)) in Policy::ALL.iter().zip(narrow.iter().zip(&wide)) {
        // Vectors that grow by doubling take up to twice their share.
        assert!(
            narrow
                .iter()
                .zip(wide)
                .all(|(narrow, wide)| *wide <= narrow * 20),
            "{policy}: GETs, bytes, allocations and allocated bytes grow from {narrow:?} to {wide:?}"
        );
    }
}

#[test]
fn two_pushed_filters_on_small_files_without_an_index_cost_no_more_gets_than_off() {
    let files = (0..8).map(|file| {
        write(
            &events(file * 200..file * 200 + 200),
            layout(200, 50, false),
        )
    });
    let files: Vec<_> = files.collect();
    assert!(
        metadata(&files[0])
            .row_group(0)
            .column(0)
            .offset_index_range()
            .is_none()
    );
    let table = Table::new(files).with_pushdown(true);
    // The second pair of filters leaves nothing of most files, so `off` skips their other columns.
    for filters in ["k % 2 = 0 AND v % 3 = 0", "id % 1000 = 7 AND v % 3 = 1"] {
        let sql = format!("SELECT name, tags FROM t WHERE {filters}");
        let off = table.query(Setup::new(Policy::Off), &sql);
        assert!(!off.rows().is_empty() && off.pruned("pushdown_rows_pruned") > 0);
        for &policy in Policy::ALL {
            let scan = table.query(Setup::new(policy), &sql);
            scan.assert_same_batches(&off, &sql);
            scan.assert_policy_ran(&sql);
            let (gets, most) = (scan.gets.len(), off.gets.len());
            assert!(
                gets <= most,
                "{policy}: {sql}: {gets} GETs; off sends {most}"
            );
        }
    }
}
