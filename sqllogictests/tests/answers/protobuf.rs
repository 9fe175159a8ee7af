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
