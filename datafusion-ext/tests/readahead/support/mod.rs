//! Files, sessions and request logs for the tests.

mod cost;
mod files;
mod pool;
mod rig;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion_readahead::{Policy, ReadAhead, Tables};
use object_store::memory::InMemory;
use readahead_sim::{Kind, Profile, Quirk, Request, SimStore};

pub(crate) use cost::Cost;
pub(crate) use files::{Difference, GROUPS, Layout, footer, properties, row_group, write};
pub(crate) use pool::{OwnPool, pools};
pub(crate) use rig::{Answer, Rig, Rows, Running, STORE};

pub(crate) const MB: u64 = 1_000_000;
pub(crate) const LATENCY: Duration = Duration::from_millis(50);

/// Reads every byte, for an operator that is certain to want them all.
pub(crate) const AGGREGATE: &str = "SELECT sum(id), sum(key), max(payload) FROM t";
/// Reads every byte, for a caller who may stop.
pub(crate) const SCAN: &str = "SELECT * FROM t";

/// The policies that keep many requests in flight.
pub(crate) const CONCURRENT: [Policy; 2] = [Policy::Streaming, Policy::Adaptive];

pub(crate) const QUIRKS: [Quirk; 7] = [
    Quirk::ListedEtagDiffers,
    Quirk::Mirrors(2),
    Quirk::Mirrors(5),
    Quirk::RefusesIfMatch,
    Quirk::IgnoresIfMatch,
    Quirk::WeakEtags,
    Quirk::FrozenTimes,
];

/// Every policy but `off`.
pub(crate) fn policies() -> impl Iterator<Item = Policy> {
    Policy::ALL.iter().copied().filter(|p| *p != Policy::Off)
}

/// `off` is the baseline, and so opens its tables as stock does too.
pub(crate) fn read_ahead(policy: Policy) -> ReadAhead {
    let tables = match policy {
        Policy::Off => Tables::Stock,
        _ => Tables::Lake,
    };
    ReadAhead::new().with_policy(policy).with_tables(tables)
}

pub(crate) fn store() -> SimStore {
    store_with(LATENCY)
}

pub(crate) fn store_with(latency: Duration) -> SimStore {
    SimStore::new(Arc::new(InMemory::new()), Profile::Fixed(latency))
}

/// What `off` answers to `sql` on [`GROUPS`].
pub(crate) async fn expected(sql: &str) -> Rows {
    let rig = Rig::new(Policy::Off).with_file(&GROUPS).await;
    rig.run(sql).await.rows
}

/// Lets every request that can end do so.
pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_secs(30)).await;
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// The bytes asked for, whether or not they arrived.
pub(crate) fn bytes_requested(log: &[Request]) -> u64 {
    let gets = log.iter().filter(|request| request.kind == Kind::Get);
    gets.map(|get| get.range.end - get.range.start).sum()
}

pub(crate) fn in_flight_at(log: &[Request], time: Duration) -> impl Iterator<Item = &Request> {
    let running = move |r: &&Request| r.sent <= time && r.finished.is_none_or(|end| end > time);
    log.iter().filter(running)
}

/// What `#[tokio::test(start_paused = true)]` makes.
pub(crate) fn paused_runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}
