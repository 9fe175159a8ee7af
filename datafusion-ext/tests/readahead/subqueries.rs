//! The main query reads ahead while its scalar subqueries run, and takes their aggregates.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer};
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlanProperties, common, displayable};
use datafusion_readahead::Policy;

use crate::support::*;

const ABOVE_AVERAGE: &str = "SELECT id, payload FROM t WHERE key > (SELECT avg(key) FROM other)";
const TOTALS: &str = "SELECT id % 7 AS class, sum(key) AS total FROM t WHERE id > 3 GROUP BY 1";

fn best_of(main: &str, subquery: &str) -> String {
    format!("SELECT * FROM ({main}) WHERE total >= (SELECT max(total) / 2 FROM ({subquery}))")
}

async fn with_tables(rig: Rig) -> Rig {
    let rig = rig.with_table("t", &Layout::small(4).files(6)).await;
    rig.with_table("other", &[Layout::small(2).file()]).await
}

/// Checks that `adaptive` gives `off`'s rows and leaves nothing. Returns both answers.
async fn race(sql: &str, build: impl Fn(Policy) -> Rig) -> [Answer; 2] {
    let off = with_tables(build(Policy::Off)).await.run(sql).await;
    let rig = with_tables(build(Policy::Adaptive)).await;
    let ours = rig.run(sql).await;
    assert!(!off.rows.0.is_empty(), "{sql}");
    assert_eq!(
        ours.rows.clone().sorted(),
        off.rows.clone().sorted(),
        "{sql}"
    );
    rig.assert_idle().await;
    [off, ours]
}

#[tokio::test(start_paused = true)]
async fn the_main_query_reads_while_the_subquery_does() {
    for partitions in [1, 4] {
        let [_, ours] = race(ABOVE_AVERAGE, |p| Rig::new(p).with_partitions(partitions)).await;
        assert!(ours.elapsed < 2 * LATENCY, "{ours:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pushed_filter_waits_for_its_subquery() {
    let sql = "SELECT id, payload FROM t WHERE key > (SELECT max(key) FROM other)";
    let [off, ours] = race(sql, |policy| Rig::new(policy).with_pushdown(true)).await;
    assert_eq!(ours.rows, off.rows);
    assert!(ours.metrics.bytes_ahead > 0, "{ours:?}");
}

#[tokio::test(start_paused = true)]
async fn partitions_that_run_one_after_another_lose_no_file() {
    let [off, _] = race(ABOVE_AVERAGE, Rig::new).await;
    let rig = with_tables(Rig::new(Policy::Adaptive).with_partitions(3)).await;
    let (plan, mut batches) = (rig.plan(ABOVE_AVERAGE).await.unwrap(), vec![]);
    assert_eq!(plan.output_partitioning().partition_count(), 3);
    for partition in 0..3 {
        let rows = plan.execute(partition, rig.ctx.task_ctx()).unwrap();
        batches.extend(common::collect(rows).await.unwrap());
    }
    assert_eq!(Rows::of(&batches).sorted(), off.rows.sorted());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_left_if_the_subquery_fails_or_the_query_is_dropped() {
    let rig = with_tables(Rig::new(Policy::Adaptive)).await;
    let sql = "SELECT payload FROM t WHERE key > (SELECT key FROM other)";
    let error = rig.try_run(sql).await.unwrap_err().to_string();
    assert!(error.contains("more than one row"), "{error}");
    rig.assert_idle().await;

    let running = rig.start(ABOVE_AVERAGE).await;
    let _plan = Arc::clone(&running.plan);
    settle().await;
    assert!(rig.pool().reserved() > 0);
    drop(running);
    rig.assert_idle().await;
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_of_both_is_computed_once() {
    let sql = best_of(TOTALS, TOTALS);
    let [off, ours] = race(&sql, Rig::new).await;
    assert_eq!(ours.rows, off.rows);
    assert_eq!((off.metrics.reused_rows, ours.metrics.reused_rows), (0, 7));
    let [_, once] = race(TOTALS, Rig::new).await;
    assert_eq!(ours.metrics.requests, once.metrics.requests);

    let [_, ours] = race(&sql, |policy| Rig::new(policy).with_partitions(4)).await;
    assert_eq!(ours.metrics.reused_rows, 7);
}

#[tokio::test(start_paused = true)]
async fn aggregates_that_differ_in_anything_are_both_computed() {
    let changes = [
        ("id > 3", "id > 90"),
        ("id % 7", "id % 5"),
        ("sum(key)", "max(key)"),
        ("sum(key)", "sum(id)"),
        ("sum(key)", "sum(DISTINCT key)"),
        ("sum(key)", "sum(key) FILTER (WHERE id < 50)"),
        ("FROM t", "FROM other t"),
    ];
    for (old, new) in changes {
        for is_pushed in [false, true] {
            let sql = best_of(TOTALS, &TOTALS.replace(old, new));
            let [_, ours] = race(&sql, |p| Rig::new(p).with_pushdown(is_pushed)).await;
            assert_eq!(ours.metrics.reused_rows, 0, "{sql}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_that_the_subquery_cuts_short_is_computed_again() {
    let totals = "SELECT id, sum(key) AS total FROM t GROUP BY id";
    let sql = best_of(totals, &format!("{totals} LIMIT 1"));
    let [_, ours] = race(&sql, Rig::new).await;
    assert_eq!(ours.metrics.reused_rows, 0);
}

#[tokio::test(start_paused = true)]
async fn the_largest_groups_are_not_taken_for_the_smallest() {
    let groups = "SELECT id % 100 AS k FROM t GROUP BY id % 100 ORDER BY k";
    let sql = format!(
        "SELECT k FROM ({groups} DESC LIMIT 3) WHERE k > (SELECT max(k) FROM ({groups} LIMIT 3))"
    );
    let [_, ours] = race(&sql, Rig::new).await;
    assert_eq!((ours.rows.0.len(), ours.metrics.reused_rows), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_limit_below_a_join_counts_only_the_rows_that_the_join_leaves() {
    let sql = "WITH totals AS (SELECT id, sum(key) AS total FROM t GROUP BY id)
               SELECT x.*, (SELECT max(total) FROM totals)
               FROM (SELECT id + 200 AS id FROM other) o
               JOIN (SELECT * FROM totals WHERE total >= 0 LIMIT 50) x ON o.id = x.id";
    let [_, ours] = race(sql, Rig::new).await;
    assert_eq!(ours.metrics.reused_rows, 0);
}

#[tokio::test(start_paused = true)]
async fn rows_that_a_join_would_prune_are_reused_only_if_they_cannot_fail() {
    let sql = |condition| {
        format!(
            "WITH totals AS (SELECT id, sum(key) AS total FROM t GROUP BY id)
             SELECT totals.* FROM other JOIN totals ON other.id = totals.id
             WHERE {condition} < (SELECT max(total) FROM totals)"
        )
    };
    let [_, ours] = race(&sql("total"), Rig::new).await;
    assert_eq!(ours.metrics.reused_rows, 240);
    // The total of id 100, in a file that the join's filter prunes.
    let divides = format!("total / (total - {})", 100 * 7919 % 100_003 * 2);
    let [_, ours] = race(&sql(&divides), Rig::new).await;
    assert_eq!(ours.metrics.reused_rows, 0);
}

#[tokio::test(start_paused = true)]
async fn a_users_function_runs_as_often_as_in_stock() {
    let totals = TOTALS.replace("sum(key)", "sum(counted(key))");
    let calls = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    race(&best_of(&totals, &totals), |policy| {
        let (rig, calls) = (Rig::new(policy), &calls[usize::from(policy == Policy::Off)]);
        let calls = Arc::clone(calls);
        rig.ctx.register_udf(create_udf(
            "counted",
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Immutable,
            Arc::new(move |arguments| {
                calls.fetch_add(1, SeqCst);
                Ok(arguments[0].clone())
            }),
        ));
        rig
    })
    .await;
    let [ours, off] = calls.map(|calls| calls.load(SeqCst));
    assert!(off > 0 && ours == off, "{ours} calls against {off}");
}

#[tokio::test(start_paused = true)]
async fn kept_rows_stay_within_the_limits() {
    for limit in ["readahead.budget", "readahead.max_memory"] {
        let [_, ours] = race(&best_of(TOTALS, TOTALS), |p| Rig::new(p).with(limit, 50)).await;
        assert_eq!(ours.metrics.reused_rows, 0, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn kept_rows_give_way_to_an_operator() {
    const POOL: usize = 100 << 20;
    let sql = best_of(TOTALS, TOTALS)
        + " AND total > (SELECT min(key) + count(payload) FROM other WHERE id > 0)";
    let [off, _] = race(&sql, Rig::new).await;
    for is_crowded in [false, true] {
        let pool = Arc::new(GreedyMemoryPool::new(POOL));
        let rig = with_tables(Rig::in_pool(pool, Policy::Adaptive)).await;
        // The second subquery holds the main query back.
        rig.store.set_faults(|get| {
            let is_other = get.path.as_ref().starts_with("other");
            is_other.then_some(readahead_sim::Fault::Delay(40 * LATENCY))
        });
        let running = rig.start(&sql).await;
        let crowd = async {
            tokio::time::sleep(20 * LATENCY).await;
            let operator = MemoryConsumer::new("operator").register(&rig.pool());
            if is_crowded {
                operator.try_grow(POOL + 1).unwrap_err();
            }
        };
        let (answer, ()) = tokio::join!(running.finish(), crowd);
        let answer = answer.unwrap();
        assert_eq!(answer.rows, off.rows);
        assert_eq!(answer.metrics.reused_rows, if is_crowded { 0 } else { 7 });
    }
}

#[tokio::test(start_paused = true)]
async fn the_plan_looks_like_stocks_and_runs_again_after_a_reset() {
    let (sql, mut seen) = (best_of(TOTALS, TOTALS), vec![]);
    for policy in [Policy::Off, Policy::Adaptive] {
        let rig = with_tables(Rig::new(policy)).await;
        let plan = rig.plan(&sql).await.unwrap();
        let text = displayable(plan.as_ref()).indent(true).to_string();
        let run = |plan| Running::new(plan, rig.ctx.task_ctx()).finish();
        let first = run(Arc::clone(&plan)).await.unwrap().rows;
        let second = run(reset_plan_states(plan).unwrap()).await.unwrap().rows;
        seen.push((text, first, second));
    }
    assert_eq!(seen[0], seen[1]);
}
