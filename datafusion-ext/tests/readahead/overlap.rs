//! `adaptive` overlaps round trips across files and across a plan, where they cost anything.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use datafusion_readahead::Policy;
use futures::StreamExt;
use readahead_sim::{Kind, Request};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_next_files_are_fetched_during_this_one() {
    let files = Layout::small(1).files(64);
    for sql in [AGGREGATE, SCAN] {
        let off = Rig::new(Policy::Off)
            .with_table("t", &files)
            .await
            .run(sql)
            .await;
        let rig = Rig::new(Policy::Adaptive).with_table("t", &files).await;
        let answer = rig.run(sql).await;
        assert_eq!(answer.rows, off.rows, "{sql}");
        assert!(
            answer.elapsed * 6 <= off.elapsed,
            "{sql}: {answer:?} against {off:?}"
        );
        let mut log = rig.store.requests();
        log.retain(|request| request.kind == Kind::Get);
        let paths: HashSet<_> = log.iter().map(|get| &get.path).collect();
        assert_eq!((log.len(), paths.len()), (64, 64), "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn files_are_left_for_other_partitions_to_steal() {
    let files = Layout::small(1).files(64);
    let rig = Rig::new(Policy::Adaptive)
        .with_partitions(4)
        .with_table("t", &files)
        .await;
    let plan = rig.plan(SCAN).await.unwrap();
    let mut streams: Vec<_> = (0..4)
        .map(|n| plan.execute(n, rig.ctx.task_ctx()).unwrap())
        .collect();
    // One partition takes a batch and stalls. The others must get most of the work.
    let mut stalled = streams.remove(0);
    stalled.next().await.unwrap().unwrap();
    settle().await;
    let others = streams
        .into_iter()
        .map(datafusion::physical_plan::common::collect);
    let batches = futures::future::try_join_all(others).await.unwrap();
    let rows: usize = batches.iter().flatten().map(|batch| batch.num_rows()).sum();
    assert!(rows >= 45 * 10, "{rows}");
}

/// Joins `t` with a table of the ids from `first_id` to 200 more.
async fn join(policy: Policy, first_id: i64) -> (Answer, Vec<Request>) {
    let build = Layout {
        first_id,
        ..Layout::small(20)
    };
    let rig = Rig::new(policy)
        .with_table("build", &[build.file()])
        .await
        .with_file(&Layout::megabytes(96).file())
        .await;
    let answer = rig
        .run("SELECT sum(b.key), max(t.payload) FROM build b JOIN t ON b.id = t.id")
        .await;
    (answer, rig.store.requests())
}

#[tokio::test(start_paused = true)]
async fn the_probe_side_gets_its_first_window_during_the_build() {
    let probes_early = async |policy| {
        let (_, log) = join(policy, 0).await;
        let (build, probe): (Vec<_>, Vec<_>) = log
            .iter()
            .partition(|r| r.path.as_ref().starts_with("build"));
        let built = build.iter().map(|get| get.finished.unwrap()).max().unwrap();
        probe
            .iter()
            .any(|get| get.sent < built && get.range.start < MB)
    };
    assert!(probes_early(Policy::Adaptive).await);
    assert!(!probes_early(Policy::Off).await);
}

#[tokio::test(start_paused = true)]
async fn a_small_table_is_fetched_early_although_large_ones_wait_too() {
    let rig = Rig::new(Policy::Adaptive)
        .with("readahead.max_memory", 8 * MB)
        .with("readahead.max_request_size", 50_000);
    let rig = rig.with_file(&GROUPS).await;
    let rig = rig.with_table("small", &Layout::small(20).files(1)).await;
    let _large = (rig.start(SCAN).await, rig.start(SCAN).await);
    settle().await;
    assert!(bytes_requested(&rig.store.requests()) >= 4 * MB - 50_000);

    let small = rig.start("SELECT * FROM small").await;
    settle().await;
    rig.store.reset();
    assert_eq!(small.finish().await.unwrap().rows.0.len(), 200);
    assert_eq!(rig.store.stats().gets, 0);
}

#[tokio::test(start_paused = true)]
async fn the_filter_of_a_join_still_prunes_the_probe_side() {
    let (off, stock_log) = join(Policy::Off, 2000).await;
    assert!(bytes_requested(&stock_log) < 4 * MB);
    for policy in policies() {
        let (answer, log) = join(policy, 2000).await;
        assert_eq!(answer.rows, off.rows, "{policy}");
        // The first window is all that goes to waste.
        let bytes = bytes_requested(&log);
        assert!(bytes < 30 * MB, "{policy}: {bytes}");
    }
}

#[tokio::test(start_paused = true)]
async fn adaptive_learns_to_leave_a_fast_store_alone() {
    let instant = store_with(Duration::ZERO)
        .with_connection_bandwidth(None)
        .with_link_bandwidth(None);
    let rig = Rig::on(instant, Policy::Adaptive).with_file(&GROUPS).await;
    rig.run(AGGREGATE).await;
    let metrics = rig.run(AGGREGATE).await.metrics;
    assert_eq!(
        (metrics.bytes_ahead, metrics.fallbacks.len()),
        (0, 1),
        "{metrics:?}"
    );

    let metrics = rig
        .with("readahead.min_latency", 0)
        .run(AGGREGATE)
        .await
        .metrics;
    assert!(metrics.bytes_ahead > 0, "{metrics:?}");
}

#[tokio::test(start_paused = true)]
async fn requests_are_larger_on_a_store_where_each_costs_more() {
    let gets = async |latency| {
        let rig = Rig::on(store_with(Duration::from_millis(latency)), Policy::Adaptive);
        let rig = rig.with_file(&GROUPS).await;
        rig.run(AGGREGATE).await;
        rig.store.reset();
        rig.run(AGGREGATE).await;
        rig.store.stats().gets
    };
    let (near, far) = (gets(3).await, gets(200).await);
    assert!(near >= 2 * far, "{near} GETs at 3 ms, {far} at 200 ms");
}

/// Tokio runs timers and reads sockets between tasks only if none is woken at once.
#[tokio::test(start_paused = true)]
async fn a_decoder_whose_bytes_are_there_yields_to_the_runtimes_driver() {
    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    let rig = Rig::new(Policy::Adaptive).with_file(&GROUPS).await;
    let plan = rig.plan(SCAN).await.unwrap();
    let mut rows = plan.execute(0, rig.ctx.task_ctx()).unwrap();
    rows.next().await.unwrap().unwrap();
    settle().await;

    let woken = Arc::<Woken>::default();
    let waker = Waker::from(Arc::clone(&woken));
    let mut poll = || rows.poll_next_unpin(&mut Context::from_waker(&waker));
    let batches = (0..9).take_while(|_| poll().is_ready()).count();
    // The rest of the first row group.
    assert_eq!((batches, woken.0.load(SeqCst)), (3, false));
    tokio::task::yield_now().await;
    assert!(woken.0.load(SeqCst) && poll().is_ready());
}
