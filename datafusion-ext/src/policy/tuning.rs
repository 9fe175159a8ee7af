//! Every number that the engine's rules depend on, each with its reason.

const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;

/// The values are in [`TUNING`].
pub(crate) struct Tuning {
    /// What all partitions of a scan may fetch on no evidence at all.
    pub(crate) first_window: u64,
    /// Bytes of window for each that a waiting decoder has consumed. A scan that is
    /// sure to read everything starts as if it had consumed a first window.
    pub(crate) growth: u64,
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
    /// What a file that is opened early counts against the window at least, for its readers.
    pub(crate) smallest_file: u64,
    /// A scan that may stop early opens this many files ahead for each that it finishes.
    pub(crate) files_earned: usize,
    /// Read-ahead takes one part in this many of a pool's free memory. Even bytes that
    /// can be reclaimed leave headroom, or each growing operator would evict them.
    pub(crate) pool_parts: u64,
    /// The same in a pool that cannot reclaim them.
    pub(crate) unguarded_pool_parts: u64,
}

pub(crate) const TUNING: Tuning = Tuning {
    first_window: 12 * MIB,
    growth: 4,
    used_per_wasted: 10,
    window_parts: 4,
    requests_per_window: 16,
    round_trips_per_request: 4,
    small_request: MIB + MIB / 4,
    smallest_paced_request: 256 * KIB,
    gaps_per_round_trip: 8,
    bytes_per_extra_gap: 16,
    connection_buffer: 3 * MIB / 4,
    max_pieces: 1024,
    first_burst: 3 * (MIB + MIB / 4),
    dense: 0.85,
    smallest_file: 64 * KIB,
    files_earned: 8,
    pool_parts: 2,
    unguarded_pool_parts: 8,
};
