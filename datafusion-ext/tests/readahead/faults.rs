//! Read-ahead that goes wrong matters only if its bytes are needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion_readahead::Policy;
use readahead_sim::{Fault, Request};

use crate::support::*;

const FAULTS: [Fault; 3] = [Fault::Fail, Fault::Hang, Fault::ShortBody];

/// Gives `fault` to the first `times` requests that match, and counts them all.
fn inject(
    rig: &Rig,
    fault: Fault,
    times: usize,
    matches: impl Fn(&Request) -> bool + Send + Sync + 'static,
) -> Arc<AtomicUsize> {
    let hits = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&hits);
    let is_hit = move |get: &Request| matches(get) && counter.fetch_add(1, SeqCst) < times;
    rig.store
        .set_faults(move |get| is_hit(get).then_some(fault));
    hits
}

/// Every request for a byte of data that `off` does not read gets `fault`.
async fn passes_with_faults_on_unneeded_bytes(fault: Fault) {
    let rig = async |policy| {
        Rig::new(policy)
            .with_budget(8 * MB)
            .with_file(&GROUPS)
            .await
    };
    let data_end = row_group(&GROUPS, 31).end;
    for policy in policies() {
        let mut hits = 0;
        for sql in [
            "SELECT * FROM t WHERE id % 2 = 0 LIMIT 520",
            "SELECT * FROM t ORDER BY id LIMIT 1020",
        ] {
            let off = rig(Policy::Off).await;
            let expected = off.run(sql).await.rows;
            let ends = off.store.requests().into_iter().map(|get| get.range.end);
            let unneeded = ends.filter(|end| *end <= data_end).max().unwrap()..data_end;
            assert!(unneeded.start < 16 * MB, "{sql} prunes too little");

            let rig = rig(policy).await;
            let count = inject(&rig, fault, usize::MAX, move |get| {
                overlap(&get.range, &unneeded) > 0
            });
            assert_eq!(rig.run(sql).await.rows, expected, "{policy}: {sql}");
            rig.assert_idle().await;
            hits += count.load(SeqCst);
        }
        assert!(hits > 0, "{policy} met no fault");
    }
}

#[tokio::test(start_paused = true)]
async fn failed_read_ahead_that_is_pruned_or_past_the_limit_is_harmless() {
    passes_with_faults_on_unneeded_bytes(Fault::Fail).await;
    passes_with_faults_on_unneeded_bytes(Fault::ShortBody).await;
}

#[tokio::test(start_paused = true)]
async fn hung_read_ahead_that_is_pruned_or_past_the_limit_is_harmless() {
    passes_with_faults_on_unneeded_bytes(Fault::Hang).await;
}

/// A byte that every policy has asked for before the decoder wants it.
fn late_byte() -> u64 {
    row_group(&GROUPS, 20).start + MB / 2
}

#[tokio::test(start_paused = true)]
async fn read_ahead_that_went_wrong_is_fetched_again_when_needed() {
    let expected = expected(SCAN).await;
    let byte = late_byte();
    for fault in FAULTS {
        for policy in policies() {
            let rig = Rig::new(policy).with_file(&GROUPS).await;
            let hits = inject(&rig, fault, 1, move |get| get.range.contains(&byte));
            assert_eq!(rig.run(SCAN).await.rows, expected, "{policy}, {fault:?}");
            assert_eq!(hits.load(SeqCst), 2, "{policy}, {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_range_that_cannot_be_read_is_named_with_its_file() {
    let byte = late_byte();
    for fault in FAULTS {
        for policy in policies() {
            let rig = Rig::on(store().with_timeout(LATENCY * 100), policy);
            let rig = rig.with_file(&GROUPS).await;
            let hits = inject(&rig, fault, usize::MAX, move |get| {
                get.range.contains(&byte)
            });
            let error = rig.try_run(SCAN).await.unwrap_err().to_string();
            let context = format!("{policy}, {fault:?}: {error}");
            assert!(error.contains("t/00000.parquet"), "{context}");
            let mut ranges = error
                .split(|c: char| !c.is_ascii_digit() && c != '.')
                .filter_map(|word| {
                    let (start, end) = word.split_once("..")?;
                    Some(start.parse::<u64>().ok()?..end.parse().ok()?)
                });
            assert!(ranges.any(|range| range.contains(&byte)), "{context}");
            // Each attempt stands for all of object_store's own retries.
            assert!(hits.load(SeqCst) <= 4, "{hits:?} attempts; {context}");
            rig.assert_idle().await;
        }
    }
}
