//! A plan that was sent as protobuf reads ahead under the policy of the session that runs it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};
use datafusion_readahead::Policy;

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

#[test]
fn a_plan_that_reuses_an_aggregate_is_sent_as_stocks() {
    let table = Table::new([write(&events(0..1000), layout(250, 50, true))]);
    let sql = "WITH totals AS (SELECT id % 7, sum(id) AS total FROM t GROUP BY 1)
               SELECT * FROM totals WHERE total = (SELECT max(total) FROM totals)";
    let [off, ours] = [Policy::Off, Policy::Adaptive].map(Setup::new);
    let [(expected, _), (sender, sent)] = [off, ours].map(|setup| {
        let mut sent = None;
        let scan = table.execute(setup, async |ctx| {
            let plan = table.plan(ctx, sql).await?;
            sent = Some(physical_plan_to_bytes(Arc::clone(&plan))?);
            Ok(plan)
        });
        (scan.unwrap(), sent.unwrap())
    });
    assert_eq!(sender.metrics.reused_rows, 7);

    let received = table.execute(ours, async |ctx| {
        physical_plan_from_bytes(&sent, &ctx.task_ctx())
    });
    received.unwrap().assert_same_batches(&expected, sql);
}
