//! A plan that was sent as protobuf reads ahead under the policy of the session that runs it.

use std::sync::Arc;

use arrow::array::{Float64Array, RecordBatch};
use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};
use datafusion_readahead::{Policy, restore_plan};

use crate::fixtures::{events, layout, write};
use crate::shared::setup::{Activity, Setup};
use crate::table::Table;

#[test]
fn a_plan_from_protobuf_reads_ahead() {
    let files = [0..1000, 1000..2000].map(|ids| write(&events(ids), layout(250, 50, true)));
    let table = Table::new(files)
        .with_pushdown(true)
        .with("execution.batch_size", 64);
    let sql = "SELECT id, v, name FROM t WHERE id >= 300";
    let off = table.query(Setup::new(Policy::Off), sql);
    assert_eq!(
        off.batches().map(RecordBatch::num_rows).sum::<usize>(),
        1700
    );
    let sent = physical_plan_to_bytes(Arc::clone(&off.plan)).unwrap();

    for setup in Setup::all() {
        let scan = table.execute(setup, async |ctx| {
            physical_plan_from_bytes(&sent, &ctx.task_ctx())
        });
        let scan = scan.unwrap_or_else(|failure| panic!("{setup}: {failure:?}"));
        scan.assert_same_batches(&off, sql);
        scan.assert_policy_ran(sql);
        let activity = Activity::of(&scan.metrics);
        // These row groups are too large for `batched` and `pipelined` to fit into a tiny budget.
        let has_room =
            setup.budget.is_none() || !matches!(setup.policy, Policy::Batched | Policy::Pipelined);
        assert!(activity.fits(setup) || !has_room, "{setup}: {activity:?}");
    }
}

/// The rows of `sql`, planned in one session and run in another.
fn restored(table: &Table, sql: &str) -> Vec<String> {
    let setup = Setup::new(Policy::Adaptive);
    let sent = physical_plan_to_bytes(table.query(setup, sql).plan).unwrap();
    let scan = table.execute(setup, async |ctx| {
        let plan = physical_plan_from_bytes(&sent, &ctx.task_ctx())?;
        restore_plan(plan)
    });
    scan.unwrap().rows()
}

#[test]
fn a_restored_plan_finds_a_nan() {
    let floats = Arc::new(Float64Array::from(vec![1.0, f64::NAN, 2.0, 3.0]));
    let rows = RecordBatch::try_from_iter([("f", floats as _)]).unwrap();
    let table = Table::new([write(&rows, layout(250, 50, true))]).with_pushdown(true);
    assert_eq!(restored(&table, "SELECT f FROM t WHERE f > 9"), ["NaN"]);
    let sql = "SELECT count(*) FROM t WHERE f BETWEEN 0 AND 9";
    assert_eq!(restored(&table, sql), ["3"]);
}

#[test]
fn a_restored_plan_reads_a_far_date() {
    let schema = parse_message_type("message spark_schema { required int96 at; }").unwrap();
    let mut file = SerializedFileWriter::new(vec![], schema.into(), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let last_julian_day = [Int96::from(vec![0, 0, 5_373_484])];
    (column
        .typed::<Int96Type>()
        .write_batch(&last_julian_day, None, None))
    .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let table = Table::new([file.into_inner().unwrap().into()]);
    assert_eq!(restored(&table, "SELECT at::DATE FROM t"), ["9999-12-31"]);
}
