//! Stock is the floor: on a thin link, a crowded store, a tight pool or a layout that defeats
//! read-ahead, we take no longer than `off` and ask for little more.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion_readahead::Policy;
use object_store::memory::InMemory;
use readahead_sim::{Profile, SimStore};

use crate::support::*;

/// object_store's default.
const TIMEOUT: Duration = Duration::from_secs(30);

/// One row group of 40 MB, in pages of one batch each.
static LARGE_GROUP: LazyLock<Bytes> = LazyLock::new(|| {
    Layout {
        group_rows: 4000,
        ..Layout::megabytes(1)
    }
    .file()
});

fn over_http(latency: Duration) -> SimStore {
    store_with(latency)
        .with_chunked_bodies()
        .with_retried_timeout(TIMEOUT)
}

async fn keeps_up_on(store: impl Fn() -> SimStore) {
    let folder = Layout::megabytes(2).files(12);
    for (files, partitions) in [(std::slice::from_ref(&*GROUPS), 1), (&folder, 4)] {
        let cost = async |policy| {
            let rig = Rig::on(store(), policy).with_partitions(partitions);
            rig.with_table("t", files).await.cost(AGGREGATE).await
        };
        let off = cost(Policy::Off).await;
        for policy in policies() {
            let ours = cost(policy).await;
            let context = format!("{policy}, {partitions} partitions");
            ours.assert_keeps_up_with(&off, LATENCY, &context);
            assert!(
                ours.bytes <= off.bytes * 105 / 100,
                "{context}: {ours:?} against {off:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_thin_link_carries_each_byte_once() {
    keeps_up_on(|| over_http(LATENCY).with_link_bandwidth(Some(MB / 2))).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_on_a_slow_connection_is_not_taken_for_hung() {
    keeps_up_on(|| over_http(LATENCY).with_connection_bandwidth(Some(2 * MB))).await;
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_skips_whole_batches_adds_no_round_trips() {
    let latency = 4 * LATENCY;
    for filter in ["id / 25 % 3 = 2", "id / 200 % 2 = 0", "id % 500 = 1"] {
        let sql = format!("SELECT max(payload) FROM t WHERE {filter}");
        let cost = async |policy| {
            let rig = Rig::on(over_http(latency), policy).with_pushdown(true);
            rig.with_file(&LARGE_GROUP).await.cost(&sql).await
        };
        let off = cost(Policy::Off).await;
        // Whoever chooses `streaming` asks for a filter to run stretch by stretch.
        for policy in policies().filter(|policy| *policy != Policy::Streaming) {
            cost(policy)
                .await
                .assert_keeps_up_with(&off, latency, &format!("{policy}: {sql}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_row_group_is_streamed_only_if_the_window_keeps_up() {
    for (budget, streamed) in [(32 * MB, 1), (MB, 0)] {
        let rig = Rig::new(Policy::Adaptive).with_budget(budget);
        let answer = rig.with_file(&LARGE_GROUP).await.run(AGGREGATE).await;
        assert_eq!(answer.metrics.streamed_row_groups, streamed, "{budget}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_group_larger_than_the_pool_adds_no_round_trips() {
    let off = Rig::new(Policy::Off)
        .with_file(&LARGE_GROUP)
        .await
        .cost(AGGREGATE)
        .await;
    for policy in policies() {
        for pool in pools(4 * MB as usize) {
            let context = format!("{policy} in the pool {}", pool.name());
            let rig = Rig::in_pool(pool, policy).with_file(&LARGE_GROUP).await;
            rig.cost(AGGREGATE)
                .await
                .assert_keeps_up_with(&off, LATENCY, &context);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_or_latest_rows_of_sorted_files_take_few_requests() {
    let files = Layout {
        group_rows: 100,
        page_rows: 100,
        ..Layout::small(1)
    }
    .files(60);
    for (order, partitions) in [("DESC", 1), ("DESC", 2), ("ASC", 2)] {
        let sql = format!("SELECT id, payload FROM t ORDER BY id {order} LIMIT 1");
        let cost = async |policy| {
            let rig = Rig::on(over_http(LATENCY), policy).with_partitions(partitions);
            rig.with_table("t", &files).await.cost(&sql).await
        };
        let (off, ours) = (cost(Policy::Off).await, cost(Policy::Adaptive).await);
        let context = format!("{sql} on {partitions} partitions");
        ours.assert_keeps_up_with(&off, LATENCY, &context);
        let is_thrifty = ours.requests <= 4 * off.requests && ours.bytes <= 4 * off.bytes;
        assert!(is_thrifty, "{context}: {ours:?} against {off:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn tiny_pages_that_survive_pruning_are_not_fetched_one_by_one() {
    let latency = Duration::from_millis(2);
    let layout = Layout {
        group_rows: 20_000,
        page_rows: 10,
        payload_bytes: 800,
        ..Layout::small(1)
    };
    let payload = Arc::clone(&layout.rows()["payload"]);
    for period in [4, 50] {
        let page = Int64Array::from_iter_values((0..20_000).map(|row| row / 10 % period));
        let columns = [
            ("page", Arc::new(page) as ArrayRef),
            ("payload", Arc::clone(&payload)),
        ];
        let file = write(
            &RecordBatch::try_from_iter(columns).unwrap(),
            layout.properties(),
        );
        // The second run knows the store.
        let costs = async |policy| {
            let rig =
                Rig::on(over_http(latency), policy).with("datafusion.execution.batch_size", 8192);
            let rig = rig.with_file(&file).await;
            let sql = "SELECT max(payload) FROM t WHERE page = 0";
            [rig.cost(sql).await, rig.cost(sql).await]
        };
        for (ours, off) in costs(Policy::Adaptive)
            .await
            .iter()
            .zip(costs(Policy::Off).await)
        {
            let context = format!("one page in {period}");
            ours.assert_keeps_up_with(&off, latency, &context);
            assert!(ours.requests <= 150, "{context}: {ours:?} against {off:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_sort_that_spills_does_not_fetch_the_file_again_and_again() {
    let limit = 12 * MB;
    let cost = async |policy| {
        let rig = Rig::in_pool(Arc::new(FairSpillPool::new(limit as usize)), policy)
            .with("datafusion.execution.sort_spill_reservation_bytes", 2 * MB);
        rig.with_file(&GROUPS)
            .await
            .cost("SELECT key, payload FROM t ORDER BY key")
            .await
    };
    let off = cost(Policy::Off).await;
    for policy in policies() {
        let ours = cost(policy).await;
        assert_eq!(ours.rows, off.rows, "{policy}");
        assert!(
            ours.bytes <= off.bytes * 11 / 10 + limit / 4,
            "{policy}: {ours:?} against {off:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_that_the_client_retries_by_itself_is_noticed() {
    let ids = Layout::small(1).rows().project(&[0]).unwrap();
    let files = vec![write(&ids, properties(10, 10)); 2000];
    let rig =
        Rig::on(over_http(2 * LATENCY).with_throttle(40), Policy::Adaptive).with_partitions(2);
    rig.put("t", &files).await;
    rig.open("t", "t/").await;
    assert_eq!(rig.run("SELECT sum(id) FROM t").await.rows.text(), "90000");
    let stats = rig.store.stats();
    assert!(stats.refused <= files.len() / 5, "{stats:?}");
}

#[tokio::test(start_paused = true)]
async fn a_store_that_throttles_is_read_no_slower_than_under_off() {
    for limit in [2, 8] {
        let cost = async |policy| {
            let rig = Rig::on(over_http(LATENCY).with_throttle(limit), policy);
            rig.with_file(&GROUPS).await.cost(AGGREGATE).await
        };
        let off = cost(Policy::Off).await;
        for policy in policies() {
            cost(policy).await.assert_keeps_up_with(
                &off,
                LATENCY,
                &format!("{policy}, {limit} at once"),
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_forbids_a_crowd_is_read_if_off_can_read_it() {
    let file = Layout {
        group_rows: 400,
        ..Layout::megabytes(6)
    }
    .file();
    for (seed, (limit, partitions)) in [(1, 1), (2, 1), (4, 1), (4, 2), (4, 4)]
        .into_iter()
        .enumerate()
    {
        let rows = async |policy| {
            let store =
                SimStore::new(Arc::new(InMemory::new()), Profile::S3).with_seed(seed as u64);
            let rig = Rig::on(
                store.with_chunked_bodies().with_forbidden_beyond(limit),
                policy,
            );
            let rig = rig.with_partitions(partitions).with_file(&file).await;
            let context = format!("{policy}, {limit} at once, {partitions} partitions");
            rig.try_run(AGGREGATE).await.expect(&context).rows
        };
        let off = rows(Policy::Off).await;
        for policy in policies() {
            assert_eq!(rows(policy).await, off, "{policy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_whose_answers_are_uneven_is_not_taken_for_throttling() {
    let folder = Layout::megabytes(2).files(12);
    for (files, partitions) in [(std::slice::from_ref(&*GROUPS), 1), (&folder, 2)] {
        let session = async |policy| {
            let store = SimStore::new(Arc::new(InMemory::new()), Profile::Upstream);
            let rig = Rig::on(store, policy).with_partitions(partitions);
            let (rig, mut costs) = (rig.with_table("t", files).await, vec![]);
            for _ in 0..12 {
                costs.push(rig.cost(AGGREGATE).await);
            }
            costs
        };
        let (off, ours) = (session(Policy::Off).await, session(Policy::Adaptive).await);
        let total = |costs: &[Cost]| costs.iter().map(|cost| cost.time).sum::<Duration>();
        assert!(3 * total(&ours) <= total(&off), "{ours:?} against {off:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_group_is_split_only_where_a_second_connection_gains_time() {
    let layout = Layout {
        group_rows: 600,
        ..Layout::megabytes(8)
    };
    let file = layout.file();
    for (bandwidth, is_split) in [(90 * MB, true), (9000 * MB, false)] {
        let store = SimStore::new(Arc::new(InMemory::new()), Profile::S3)
            .with_chunked_bodies()
            .with_connection_bandwidth(Some(bandwidth))
            .with_link_bandwidth(None);
        let rig = Rig::on(store, Policy::Adaptive).with_file(&file).await;
        rig.run(AGGREGATE).await;
        rig.store.reset();
        rig.run(&format!("{AGGREGATE} WHERE id < 600")).await;
        let sizes = rig.store.requests().into_iter();
        let largest = sizes.map(|get| get.range.end - get.range.start).max();
        assert_eq!(largest < Some(5 * MB), is_split, "{bandwidth}: {largest:?}");
    }
}
