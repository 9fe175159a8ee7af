//! Requests on a runtime of their own. The only test on the real clock: it needs threads.

use std::collections::BTreeSet;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use datafusion_readahead::ReadAhead;
use parking_lot::Mutex;
use readahead_sim::{Kind, SimStore};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::support::*;

fn runtime(name: &str, workers: usize) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(workers)
        .thread_name(name)
        .enable_time()
        .build()
        .unwrap()
}

/// Whether the requests in flight end. The wait only bounds a failing test.
fn drains(store: &SimStore) -> bool {
    let deadline = Instant::now() + Duration::from_secs(30);
    while store.stats().in_flight > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    store.stats().in_flight == 0
}

#[test]
fn requests_go_on_while_every_worker_is_blocked() {
    let (cpu, io) = (runtime("cpu", 2), runtime("io", 1));
    let file = Layout::small(16).file();
    for policy in policies() {
        let read_ahead = ReadAhead::new()
            .with_policy(policy)
            .with_io_runtime(io.handle().clone());
        let rig = Rig::build(Some(read_ahead), Arc::new(store()), Arc::default());
        let rig = cpu.block_on(rig.with_budget(45_000).with_file(&file));
        let threads = Arc::new(Mutex::new(BTreeSet::new()));
        let senders = Arc::clone(&threads);
        let io_id = io.handle().id();
        rig.store.set_faults(move |request| {
            // A listing is polled by its statement, but a client would start its connections here.
            assert_eq!(Handle::current().id(), io_id);
            let thread = thread::current().name().unwrap().to_owned();
            senders
                .lock()
                .extend((request.kind == Kind::Get).then_some(thread));
            None
        });

        let mut query = cpu.block_on(rig.start(SCAN));
        cpu.block_on(query.take(2)).unwrap();
        // As if in a slow function: from the first meeting to the second.
        let barrier = Arc::new(Barrier::new(3));
        for barrier in [Arc::clone(&barrier), Arc::clone(&barrier)] {
            cpu.spawn(async move { (barrier.wait(), barrier.wait()) });
        }
        barrier.wait();
        let has_drained = drains(&rig.store);
        barrier.wait();
        assert!(
            has_drained,
            "{policy}: a request waits for a blocked worker"
        );

        let answer = cpu.block_on(query.finish()).unwrap();
        assert_eq!(answer.rows.0.len(), 160, "{policy}");
        assert!(answer.metrics.bytes_ahead > 0, "{policy}");
        assert_eq!(
            *threads.lock(),
            BTreeSet::from(["io".to_owned()]),
            "{policy}"
        );
    }
}
