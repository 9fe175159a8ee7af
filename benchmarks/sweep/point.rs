//! One workload on one network and machine.

use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use object_store::ObjectStore;
use readahead_sim::{Profile, SimStore};

use crate::workload::Workload;

/// The step of tokio's timer. Every wait ends on one.
const TICK: Duration = Duration::from_millis(1);
/// A shorter latency is simulated on a slowed clock, so that ticks don't swamp it.
const LEAST_LATENCY: Duration = Duration::from_millis(4);
/// After this, object_store asks again for the rest of a request.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const S3_MEDIAN_LATENCY: Duration = Duration::from_millis(27);

#[derive(Debug, Clone, Copy, PartialEq, Args)]
pub(crate) struct Point {
    pub(crate) workload: Workload,
    /// Time to the first byte, in ms [default: S3's, which scatters around 27]
    #[arg(long, value_parser = latency)]
    pub(crate) latency: Option<f64>,
    /// Bandwidth of all connections together, in Mbit/s
    #[arg(long)]
    pub(crate) link: NonZero<u64>,
    /// DataFusion's target_partitions
    #[arg(long)]
    pub(crate) partitions: NonZero<usize>,
    /// Bandwidth of one connection, in MB/s [default: the link's]
    #[arg(long)]
    pub(crate) connection: Option<NonZero<u64>>,
    /// Requests in flight above which the store throttles [default: it never does]
    #[arg(long)]
    pub(crate) throttle: Option<NonZero<usize>>,
    /// Size of the memory pool, in MB [default: unlimited]
    #[arg(long)]
    pub(crate) pool: Option<NonZero<usize>>,
    /// Seeds the store
    #[arg(long, default_value_t = 0)]
    pub(crate) seed: u64,
}

fn latency(text: &str) -> Result<f64> {
    let ms = text.parse()?;
    ensure!((0.01..=10_000.0).contains(&ms), "expected 0.01 to 10000");
    Ok(ms)
}

impl Point {
    fn usual_latency(&self) -> Duration {
        self.latency.map_or(S3_MEDIAN_LATENCY, |ms| {
            Duration::from_micros((ms * 1e3).round() as u64)
        })
    }

    /// How many times as long as in reality everything takes on tokio's clock.
    pub(crate) fn slowdown(&self) -> u32 {
        let latency = self.usual_latency().as_micros();
        LEAST_LATENCY.as_micros().div_ceil(latency) as u32
    }

    /// What a small request takes: its last byte comes a tick after its first.
    pub(crate) fn round_trip(&self) -> Duration {
        self.usual_latency() + TICK / self.slowdown()
    }

    pub(crate) fn link_bytes_per_second(&self) -> u64 {
        self.link.get().saturating_mul(1_000_000 / 8)
    }

    pub(crate) fn store(&self, files: Arc<dyn ObjectStore>) -> SimStore {
        let slowdown = self.slowdown();
        let profile = match self.latency {
            Some(_) => Profile::Fixed(self.usual_latency() * slowdown),
            None => Profile::S3,
        };
        let slowed = |bytes_per_second| bytes_per_second / u64::from(slowdown);
        let connection = self.connection.map(|mb| mb.get().saturating_mul(1_000_000));
        let store = SimStore::new(files, profile)
            .with_seed(self.seed)
            .with_chunked_bodies()
            .with_link_bandwidth(Some(slowed(self.link_bytes_per_second())))
            .with_connection_bandwidth(connection.map(slowed))
            .with_retried_timeout(CLIENT_TIMEOUT * slowdown);
        match self.throttle {
            Some(limit) => store.with_throttle(limit.get()),
            None => store,
        }
    }
}

/// The arguments that give this point again.
impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn flag(name: &str, value: Option<impl fmt::Display>) -> String {
            value.map_or(String::new(), |value| format!(" --{name} {value}"))
        }
        let flags = [
            flag("latency", self.latency),
            flag("link", Some(self.link)),
            flag("partitions", Some(self.partitions)),
            flag("connection", self.connection),
            flag("throttle", self.throttle),
            flag("pool", self.pool),
            flag("seed", Some(self.seed).filter(|seed| *seed != 0)),
        ];
        write!(f, "{}{}", self.workload, flags.concat())
    }
}
