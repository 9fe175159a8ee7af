//! We decode and evaluate only what stock would.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, Volatility, create_udaf, create_udf};
use datafusion::parquet::file::properties::EnabledStatistics;
use datafusion_readahead::{Policy, ReadAhead};
use readahead_sim::{Fault, Kind};

use crate::support::*;

const ROWS: i64 = 2400;
const BAD_ROW: i64 = 1010;

/// One row group of 24 MB, which is streamed, with invalid UTF-8 in [`BAD_ROW`].
fn file_with_a_bad_string(has_page_index: bool) -> Bytes {
    let text = |id| format!("{id:08}").repeat(1250);
    let rows = RecordBatch::try_from_iter([
        (
            "id",
            Arc::new(Int64Array::from_iter_values(0..ROWS)) as ArrayRef,
        ),
        (
            "text",
            Arc::new(StringArray::from_iter_values((0..ROWS).map(text))),
        ),
    ]);
    let properties = properties(ROWS as usize, 100)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(!has_page_index);
    let mut file = Vec::from(write(&rows.unwrap(), properties));
    // Headers and lengths take less room than half a value.
    let value = footer(&file.clone().into())
        .row_group(0)
        .column(1)
        .byte_range()
        .0
        + BAD_ROW as u64 * 10_004;
    file[value as usize + 5000] = 0xff;
    file.into()
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_is_an_error_only_in_a_row_that_stock_decodes() {
    for has_page_index in [true, false] {
        let file = file_with_a_bad_string(has_page_index);
        for (rest, passes) in [
            // The nearest row that is kept lies in another page, in the same page, in the same batch.
            ("WHERE id % 1200 = 7", true),
            ("WHERE id % 1000 = 90", true),
            ("WHERE id % 1000 = 5", true),
            ("WHERE id % 500 = 7 LIMIT 2", true),
            ("WHERE id % 1000 = 10", false),
        ] {
            let sql = format!("SELECT id, text FROM t {rest}");
            let rows = async |policy| {
                let rig = Rig::new(policy).with_pushdown(true).with_budget(8 * MB);
                rig.with_file(&file)
                    .await
                    .try_run(&sql)
                    .await
                    .map(|answer| answer.rows)
            };
            let off = rows(Policy::Off).await;
            assert_eq!(off.is_ok(), passes, "{sql}: {off:?}");
            for policy in policies() {
                let ours = rows(policy).await;
                let context = format!("{policy}, page index {has_page_index}: {sql}: {ours:?}");
                assert_eq!(ours.as_ref().ok(), off.as_ref().ok(), "{context}");
            }
        }
    }
}

/// Counts the rows that it is given.
#[derive(Debug)]
struct Tally(Arc<AtomicUsize>);

impl Accumulator for Tally {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.fetch_add(values[0].len(), SeqCst);
        Ok(())
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(0_i64.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Registers the volatile functions `touch` and `tally`, and returns how many rows they have seen.
fn register_volatile_functions(rig: &Rig) -> Arc<AtomicUsize> {
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&seen);
    rig.ctx.register_udf(create_udf(
        "touch",
        vec![Int64],
        Int64,
        Volatility::Volatile,
        Arc::new(move |args| {
            counter.fetch_add(args[0].to_array(1)?.len(), SeqCst);
            Ok(args[0].clone())
        }),
    ));
    let counter = Arc::clone(&seen);
    rig.ctx.register_udaf(create_udaf(
        "tally",
        vec![Int64],
        Arc::new(Int64),
        Volatility::Volatile,
        Arc::new(move |_| Ok(Box::new(Tally(Arc::clone(&counter))))),
        Arc::new(vec![Int64]),
    ));
    seen
}

/// Of two files, one is replaced before the query. The other's rows come before that is known.
async fn runs_as_often_as_under_off(sql: &str) {
    let outcome = async |policy| {
        let read_ahead = ReadAhead::new()
            .with_optimistic_planning()
            .with_policy(policy);
        let rig = Rig::build(Some(read_ahead), Arc::new(store()), Arc::default());
        let seen = register_volatile_functions(&rig);
        for table in ["kept", "replaced"] {
            rig.put(table, &Layout::small(4).files(1)).await;
            rig.open(table, &format!("{table}/00000.parquet")).await;
        }
        rig.put("replaced", &Layout::small(6).files(1)).await;
        rig.store.set_faults(|request| {
            (request.kind == Kind::Head).then_some(Fault::Delay(10 * LATENCY))
        });
        (rig.run(sql).await.rows.sorted(), seen.load(SeqCst))
    };
    let off = outcome(Policy::Off).await;
    assert!(off.1 > 0, "{sql}");
    assert_eq!(outcome(Policy::Adaptive).await, off, "{sql}");
}

#[tokio::test(start_paused = true)]
async fn optimistic_planning_runs_a_volatile_function_as_often_as_off() {
    for sql in [
        "SELECT touch(id) FROM kept UNION ALL SELECT id FROM replaced",
        "SELECT id FROM kept WHERE touch(id) > 5 UNION ALL SELECT id FROM replaced",
        "SELECT id FROM replaced WHERE id > (SELECT max(touch(id)) FROM kept)",
    ] {
        runs_as_often_as_under_off(sql).await;
    }
}

#[tokio::test(start_paused = true)]
async fn optimistic_planning_runs_a_volatile_aggregate_as_often_as_off() {
    for sql in [
        "SELECT tally(id) FROM kept UNION ALL SELECT id FROM replaced",
        "SELECT tally(id) OVER () FROM kept UNION ALL SELECT id FROM replaced",
    ] {
        runs_as_often_as_under_off(sql).await;
    }
}

/// No bound prunes by this filter, and the index is too large to come with the footer.
#[tokio::test(start_paused = true)]
async fn a_pushed_filter_skips_the_pages_that_it_skips_in_stock() {
    let layout = Layout {
        page_rows: 1,
        ..Layout::megabytes(8)
    };
    let (file, sql) = (layout.file(), "SELECT payload FROM t WHERE id % 100 = 99");
    let bytes_under = async |policy| {
        let rig = Rig::new(policy).with_pushdown(true).with_budget(0);
        let rig = rig.with("datafusion.execution.parquet.metadata_size_hint", 64);
        let rig = rig.with_file(&file).await;
        assert_eq!(rig.run(sql).await.rows.0.len(), 8);
        rig.store.stats().bytes
    };
    let off = bytes_under(Policy::Off).await;
    for policy in [Policy::Pipelined, Policy::Adaptive] {
        let bytes = bytes_under(policy).await;
        assert!(bytes < off + MB, "{policy}: {bytes} against {off}");
    }
}
