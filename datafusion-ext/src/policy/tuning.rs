//! The main numbers that the engine's rules depend on, each with its reason.

use std::time::Duration;

const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;

/// The values are in [`TUNING`].
pub(crate) struct Tuning {
    /// What all partitions of a scan may fetch on no evidence at all.
    pub(crate) first_window: u64,
    /// Bytes of window for each that a waiting decoder has consumed. A scan that is
    /// sure to read everything starts as if it had consumed a first window.
    pub(crate) window_growth: u64,
    /// A scan that may stop early wastes at most one byte for this many that it uses.
    pub(crate) used_per_wasted: u64,
    /// A window holds at least this many requests or row groups, so that some are
    /// in flight while one is decoded.
    pub(crate) window_parts: u64,
    /// A window is cut into this many requests, unless they would be small.
    pub(crate) requests_per_window: u64,
    /// A request transfers for at most this many round trips. Past that, its wait
    /// for the first byte no longer matters, and a second connection does better.
    pub(crate) round_trips_per_request: u64,
    /// Below this, requests multiply the bill for little speed. A little over a MiB,
    /// so that the common page of one MiB and a header is not split.
    pub(crate) small_request: u64,
    /// The least that a column of a streamed row group asks for, however many share the window.
    pub(crate) smallest_paced_request: u64,
    /// A gap is bridged if it transfers in this fraction of a round trip, since
    /// about as many requests wait side by side.
    pub(crate) gaps_per_round_trip: u64,
    /// Or in this time, which is about what any request costs its client and its server.
    pub(crate) request_cost: Duration,
    /// A gap that stock would not read is at most this fraction of its request.
    pub(crate) bytes_per_extra_gap: u64,
    /// About what an HTTP client holds for a connection that it reads at speed.
    pub(crate) connection_buffer: u64,
    /// Each request is a task, so their number needs a limit of its own when they are tiny.
    pub(crate) max_pieces: usize,
    /// The bytes of a burst that are sent at once: enough for the first batches.
    pub(crate) first_burst: u64,
    /// A later filter's columns are fetched early while this share of them gets used.
    pub(crate) dense: f64,
    /// Filtered rows of this many bytes are returned before they fill a batch, or two would be held.
    pub(crate) heavy_batch: usize,
    /// What a file that is opened early counts against the window at least, for its readers.
    pub(crate) smallest_file: u64,
    /// A scan that may stop early opens this many files ahead for each that it finishes.
    pub(crate) files_ahead_per_file: usize,
    /// Read-ahead takes one part in this many of a pool's free memory. Even bytes that
    /// can be reclaimed leave headroom, or each growing operator would evict them.
    pub(crate) pool_parts: u64,
    /// An operator that holds one byte for this many that it has consumed is taken to keep growing.
    pub(crate) consumed_per_retained: u64,
    /// The same in a pool that cannot reclaim them.
    pub(crate) unguarded_pool_parts: u64,
    /// `max_memory = auto` starts here, which fills 8 Gbit/s at 50 ms.
    pub(crate) least_memory: u64,
    /// It grows to no more than this for each partition, which decodes only so fast.
    pub(crate) memory_per_partition: u64,
    /// Nor beyond what the link delivers in this time. Memory that bought more would cost
    /// gigabytes on a far store. A scan that is likely to read on risks as much of the link.
    pub(crate) link_time: Duration,
    /// `cache = auto` is one part in this many of the process's memory. Operators need the rest.
    pub(crate) cache_parts: u64,
    /// One part in this many of the cache is left to new bytes, until a second query uses them.
    pub(crate) unprotected_parts: u64,

    /// Until a store has answered: the order of magnitude in AWS's guide to S3.
    pub(crate) assumed_latency: Duration,
    /// The same for one connection, in bytes per second.
    pub(crate) assumed_bandwidth: f64,
    /// The answers from which latency is judged: enough for a quartile, and soon renewed.
    pub(crate) samples: usize,
    /// How long a peak rate counts. A link that we fill ourselves slows each connection for less.
    pub(crate) rate_memory: Duration,
    /// A rate is measured over at least this long, or a burst would pass for the link.
    pub(crate) rate_span: Duration,
    /// The bytes in flight must drain in this time, far within `object_store`'s 30 s timeout.
    pub(crate) drain_time: Duration,
    /// This many round trips of bytes in flight keep a link full, although they come in bursts.
    pub(crate) round_trips_to_fill: u32,
    /// The requests that a store gets at once before it has shown that it serves more.
    pub(crate) first_requests: usize,
    /// Their number grows by this factor in a round trip, until the store first pushes back.
    pub(crate) request_growth: usize,
    /// Their number grows to no more than this, unless stock would send more.
    pub(crate) most_requests: usize,
    /// How long a count of the free file descriptors is used, since counting them is slow.
    pub(crate) descriptors_age: Duration,
    /// `object_store`'s first wait after a 503.
    pub(crate) back_off: Duration,
    /// A timer may be this late on an idle machine, so a shorter delay or silence means nothing.
    pub(crate) timer_slack: Duration,
    /// The least and the most time between two looks at the requests in flight.
    pub(crate) review_interval: [Duration; 2],
    /// With fewer timely answers than this for each late one, the store throttles.
    /// S3's own scatter makes about one in fifty late.
    pub(crate) timely_per_late: usize,
    /// Fewer late answers than this say nothing.
    pub(crate) least_late: usize,
    /// Answers count for this many overdue waits: enough for a trickle of refusals to show.
    pub(crate) waits_remembered: u32,
    /// After a cut the limit first grows by one part in this many, so that few are refused again.
    pub(crate) first_probe_parts: usize,
    /// The tasks that an answer passes through, from the socket to its request.
    pub(crate) hops: u32,
    /// How often a request that was turned away goes back in line, under a lower limit.
    pub(crate) refusals: usize,
    /// A hedge for each this many answers keeps the bill within a tenth.
    pub(crate) answers_per_hedge: usize,
    /// A request is hedged at this multiple of its peers' wait; sooner if somebody waits for it.
    pub(crate) hedge_after: [f64; 2],
    /// A speculative request that is silent for this much longer than expected may hang.
    pub(crate) silence: Duration,
    /// After this many refusals, a table is opened with fewer requests at once than stock's.
    pub(crate) certain_refusals: usize,
    /// A pinned version is taken for gone after this many answers of others in a row.
    pub(crate) first_misses: usize,
    /// Or this many for each mirror that the file has shown. Chance does that once in nine million.
    pub(crate) misses_per_mirror: usize,
    /// A file whose version changes more often than this in one query has none worth pinning.
    pub(crate) pin_moves: usize,
    /// The ranges of a file that are compared with its new version at once.
    pub(crate) rereads_at_once: usize,
    /// The footers that are read at once for a query that may need only a few. So does stock.
    pub(crate) footers_under_limit: usize,
    /// Covers the footer of a few dozen column chunks.
    pub(crate) smallest_footer_read: u64,
    /// A file up to this size is read whole with its footer, if a scan follows: that takes
    /// a twentieth of a round trip more, and saves one.
    pub(crate) small_file: u64,
    /// The footers that are asked for before their size is known: as many as stock reads at once.
    pub(crate) first_probes: usize,
    /// In a large table, so is one file's in this many.
    pub(crate) files_per_probe: usize,
    /// The most listings of one table at once. Each costs as much as 12.5 GETs.
    pub(crate) parallel_listings: usize,
    /// A store that starts a listing at an offset answers within this many times a first page's wait.
    pub(crate) offset_patience: u32,
    /// The bytes of the listings that later statements may start from: some 200,000 files.
    pub(crate) recent_listings: usize,
    /// The logs of this many tables that were read by URL are kept, to read only what is new.
    pub(crate) recent_logs: usize,
    /// The footers that planning asks for at once. The controller admits fewer.
    pub(crate) footer_tasks: usize,
    /// A query is started before its files are confirmed from this many times `min_latency`.
    pub(crate) slow_store: u32,
}

pub(crate) const TUNING: Tuning = Tuning {
    first_window: 12 * MIB,
    window_growth: 4,
    used_per_wasted: 20,
    window_parts: 4,
    requests_per_window: 16,
    round_trips_per_request: 4,
    small_request: MIB + MIB / 4,
    smallest_paced_request: 256 * KIB,
    gaps_per_round_trip: 8,
    request_cost: Duration::from_millis(1),
    bytes_per_extra_gap: 16,
    connection_buffer: 3 * MIB / 4,
    max_pieces: 1024,
    first_burst: 3 * (MIB + MIB / 4),
    dense: 0.85,
    heavy_batch: 4 << 20,
    smallest_file: 64 * KIB,
    files_ahead_per_file: 8,
    pool_parts: 2,
    consumed_per_retained: 4,
    unguarded_pool_parts: 8,
    least_memory: 128 * MIB,
    memory_per_partition: 16 * MIB,
    link_time: Duration::from_millis(200),
    cache_parts: 4,
    unprotected_parts: 4,

    assumed_latency: Duration::from_millis(30),
    assumed_bandwidth: 100e6,
    samples: 64,
    rate_memory: Duration::from_secs(5),
    rate_span: Duration::from_millis(100),
    drain_time: Duration::from_secs(2),
    round_trips_to_fill: 4,
    first_requests: 128,
    request_growth: 4,
    most_requests: 1024,
    descriptors_age: Duration::from_millis(100),
    back_off: Duration::from_millis(100),
    timer_slack: Duration::from_millis(10),
    review_interval: [Duration::from_millis(5), Duration::from_millis(25)],
    timely_per_late: 7,
    least_late: 3,
    waits_remembered: 3,
    first_probe_parts: 8,
    hops: 3,
    refusals: 6,
    answers_per_hedge: 12,
    hedge_after: [2.0, 1.5],
    silence: Duration::from_secs(5),
    certain_refusals: 8,
    first_misses: 4,
    misses_per_mirror: 16,
    pin_moves: 8,
    rereads_at_once: 32,
    footers_under_limit: 32,
    smallest_footer_read: 16 * KIB,
    small_file: 128 * KIB,
    first_probes: 32,
    files_per_probe: 6,
    parallel_listings: 64,
    offset_patience: 4,
    recent_listings: 48 << 20,
    recent_logs: 16,
    footer_tasks: 1024,
    slow_store: 10,
};
