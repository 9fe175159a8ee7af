//! What `EXPLAIN ANALYZE` shows, and a typed view of it.

mod custom;

use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricCategory, MetricType, Time,
};

use crate::policy::Policy;
pub use custom::Bound;
use custom::{Bandwidth, Bounds, Latency, Notes};
pub(crate) use custom::{Custom, Merge};

const POLICY: &str = "readahead_policy";
const FALLBACK: &str = "readahead_fallback";
const REQUESTS: &str = "readahead_requests";
const BYTES_AHEAD: &str = "readahead_bytes";
const BYTES_WASTED: &str = "readahead_wasted_bytes";
const BYTES_CACHED: &str = "readahead_cached_bytes";
const PEAK_STAGED: &str = "readahead_peak_staged_bytes";
const STALL_TIME: &str = "readahead_stall_time";
const POOL_REFUSALS: &str = "readahead_pool_refusals";
const HEDGES: &str = "readahead_hedges";
const STREAMED: &str = "readahead_streamed_row_groups";
const LATENCY: &str = "readahead_latency";
const BANDWIDTH: &str = "readahead_bandwidth";
const BOUND: &str = "readahead_bound";

/// What read-ahead did in all Parquet scans of a plan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanMetrics {
    /// The policy in effect; `None` if no scan ran with one, as under `off`.
    pub policy: Option<Policy>,
    /// Why scans did less than the policy allows.
    pub fallbacks: Vec<String>,
    /// GETs sent, footers aside.
    pub requests: usize,
    /// Bytes requested before the decoder asked for them.
    pub bytes_ahead: usize,
    /// Those of `bytes_ahead` that the decoder never took.
    pub bytes_wasted: usize,
    /// Bytes that needed no request of their own: they were cached, or already on their way.
    pub bytes_cached: usize,
    /// The most bytes that any one partition held ahead of its decoder.
    pub peak_staged_bytes: usize,
    /// Time that decoders waited for data, summed over partitions.
    pub stall_time: Duration,
    /// Times that the memory pool had no room for read-ahead.
    pub pool_refusals: usize,
    /// Slow requests that were sent again.
    pub hedges: usize,
    /// Row groups that were decoded while their pages arrived.
    pub streamed_row_groups: usize,
    /// The time to the first byte that was learned of the store; of the slowest, if there are several.
    pub latency: Duration,
    /// The most bytes per second that the store was seen to deliver, on all connections together.
    pub bandwidth: u64,
    /// What the scans spent most of their time on; `None` if none read anything.
    pub bound: Option<Bound>,
}

impl ScanMetrics {
    /// Reads the metrics of an executed plan.
    pub fn of(plan: &dyn ExecutionPlan) -> Self {
        let (mut total, mut bounds) = (Self::default(), Bounds::default());
        total.add_plan(plan, &mut bounds);
        total.bound = bounds.longest();
        total.fallbacks.sort();
        total.fallbacks.dedup();
        total
    }

    fn add_plan(&mut self, plan: &dyn ExecutionPlan, bounds: &mut Bounds) {
        for metric in plan.metrics().unwrap_or_default().iter() {
            let value = metric.value();
            let notes = || Custom::<Notes>::read(value).unwrap_or_default().0;
            match value.name() {
                POLICY => self.policy = notes().first().and_then(|n| n.parse().ok()),
                FALLBACK => self.fallbacks.extend(notes()),
                REQUESTS => self.requests += value.as_usize(),
                BYTES_AHEAD => self.bytes_ahead += value.as_usize(),
                BYTES_WASTED => self.bytes_wasted += value.as_usize(),
                BYTES_CACHED => self.bytes_cached += value.as_usize(),
                PEAK_STAGED => {
                    self.peak_staged_bytes = self.peak_staged_bytes.max(value.as_usize());
                }
                STALL_TIME => self.stall_time += Duration::from_nanos(value.as_usize() as u64),
                POOL_REFUSALS => self.pool_refusals += value.as_usize(),
                HEDGES => self.hedges += value.as_usize(),
                STREAMED => self.streamed_row_groups += value.as_usize(),
                LATENCY => {
                    self.latency = self
                        .latency
                        .max(Custom::<Latency>::read(value).unwrap_or_default().0)
                }
                BANDWIDTH => {
                    self.bandwidth = self
                        .bandwidth
                        .max(Custom::<Bandwidth>::read(value).unwrap_or_default().0)
                }
                BOUND => bounds.merge(Custom::read(value).unwrap_or_default()),
                _ => {}
            }
        }
        for child in plan.children() {
            self.add_plan(child.as_ref(), bounds);
        }
    }
}

/// The metrics of one partition of a scan.
#[derive(Debug)]
pub(crate) struct Metrics {
    pub(crate) fallback: Arc<Custom<Notes>>,
    pub(crate) requests: Count,
    pub(crate) bytes_ahead: Count,
    pub(crate) bytes_wasted: Count,
    pub(crate) bytes_cached: Count,
    pub(crate) peak_staged: Gauge,
    pub(crate) stall_time: Time,
    pub(crate) pool_refusals: Count,
    pub(crate) hedges: Count,
    pub(crate) streamed_row_groups: Count,
    latency: Arc<Custom<Latency>>,
    bandwidth: Arc<Custom<Bandwidth>>,
    bounds: Arc<Custom<Bounds>>,
}

impl Metrics {
    pub(crate) fn new(set: &ExecutionPlanMetricsSet, partition: usize, policy: Policy) -> Self {
        let metric = || MetricBuilder::new(set).with_type(MetricType::Summary);
        // These vary from run to run, as timings do.
        let count = |name| {
            let metric = metric().with_category(MetricCategory::Timing);
            metric.counter(name, partition)
        };
        Custom::register(set, POLICY, Notes::default()).add(policy.to_string());
        Self {
            fallback: Custom::register(set, FALLBACK, Notes::default()),
            requests: count(REQUESTS),
            bytes_ahead: metric().bytes_counter(BYTES_AHEAD, partition),
            bytes_wasted: metric().bytes_counter(BYTES_WASTED, partition),
            bytes_cached: metric().bytes_counter(BYTES_CACHED, partition),
            peak_staged: metric().bytes_gauge(PEAK_STAGED, partition),
            stall_time: metric().subset_time(STALL_TIME, partition),
            pool_refusals: count(POOL_REFUSALS),
            hedges: count(HEDGES),
            streamed_row_groups: count(STREAMED),
            latency: Custom::register(set, LATENCY, Latency::default()),
            bandwidth: Custom::register(set, BANDWIDTH, Bandwidth::default()),
            bounds: Custom::register(set, BOUND, Bounds::default()),
        }
    }

    pub(crate) fn record_store(&self, latency: Duration, bandwidth: f64) {
        self.latency.update(|known| known.0 = latency);
        self.bandwidth.update(|known| known.0 = bandwidth as u64);
    }

    pub(crate) fn record_time(&self, bound: Bound, time: Duration) {
        self.bounds.update(|bounds| bounds.add(bound, time));
    }
}
