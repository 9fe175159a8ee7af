//! Learns a store's latency and bandwidth from the requests that it answers.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const SAMPLES: usize = 64;
const REFIT_EVERY: usize = 8;
const PEAK_LIFE: Duration = Duration::from_secs(10);
/// One request in this many may be hedged.
const REQUESTS_PER_HEDGE: usize = 20;
/// Bytes per second at which even a local read copies.
const MEMORY_BANDWIDTH: f64 = 1e9;
/// The same into memory that was never touched, on a slow virtual machine. A file that
/// is read this fast may well be cached, and then its time is the CPU's.
const FRESH_MEMORY_BANDWIDTH: f64 = 200e6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Estimate {
    /// Seconds to the first byte.
    latency: f64,
    /// Bytes per second on one connection.
    bandwidth: f64,
    /// The best of `bandwidth` lately: a link that we fill ourselves slows every connection.
    pub(crate) peak_bandwidth: f64,
    /// How long the quickest requests take, copying aside.
    pub(super) best_latency: Duration,
}

impl Estimate {
    /// Until there are samples: the order of magnitude in AWS's guide to S3.
    const REMOTE: Self = Self {
        latency: 0.03,
        bandwidth: 100e6,
        peak_bandwidth: 100e6,
        best_latency: Duration::from_millis(30),
    };
    const LOCAL: Self = Self {
        latency: 1e-4,
        bandwidth: MEMORY_BANDWIDTH,
        peak_bandwidth: MEMORY_BANDWIDTH,
        best_latency: Duration::ZERO,
    };

    pub(crate) fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_secs_f64(self.seconds_for(bytes as f64))
    }

    fn seconds_for(&self, bytes: f64) -> f64 {
        self.latency + bytes / self.bandwidth
    }
}

#[derive(Debug, Clone, Copy)]
struct Sample {
    bytes: f64,
    sent: Instant,
    seconds: f64,
}

impl Sample {
    fn is_bulk(&self) -> bool {
        self.bytes >= 1e6
    }
}

#[derive(Debug)]
pub(crate) struct Model {
    samples: VecDeque<Sample>,
    recorded: usize,
    estimate: Estimate,
    /// Requests answered and not yet spent on hedges.
    hedge_credit: usize,
    /// When the peak bandwidth was seen.
    peak_at: Option<Instant>,
    /// Bytes per second at which a request's time is put down to copying.
    copy_bandwidth: f64,
}

impl Model {
    pub(super) fn new(is_local: bool) -> Self {
        let (estimate, copy_bandwidth) = if is_local {
            (Estimate::LOCAL, FRESH_MEMORY_BANDWIDTH)
        } else {
            (Estimate::REMOTE, MEMORY_BANDWIDTH)
        };
        Self {
            samples: VecDeque::new(),
            recorded: 0,
            estimate,
            hedge_credit: 0,
            peak_at: None,
            copy_bandwidth,
        }
    }

    pub(super) fn estimate(&self) -> Estimate {
        self.estimate
    }

    /// Returns `true` if recent requests took several times longer than they should.
    pub(super) fn record(&mut self, bytes: u64, sent: Instant, now: Instant) -> bool {
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        let sample = Sample {
            bytes: bytes as f64,
            sent,
            seconds: (now - sent).as_secs_f64().max(1e-6),
        };
        self.samples.push_back(sample);
        self.track_peak(sample, now);
        self.recorded += 1;
        self.hedge_credit = (self.hedge_credit + 1).min(4 * REQUESTS_PER_HEDGE);

        // The first answers of a remote store are news; a disk's are mostly noise.
        let is_news = self.recorded < REFIT_EVERY && self.estimate != Estimate::LOCAL;
        if !is_news && !self.recorded.is_multiple_of(REFIT_EVERY) {
            return false;
        }
        let recent = self.samples.iter().rev().take(REFIT_EVERY);
        let is_congested = self.recorded > REFIT_EVERY && self.slowdown(recent, 0.5) > 4.0;
        self.refit();
        is_congested
    }

    fn track_peak(&mut self, sample: Sample, now: Instant) {
        // A first byte that came early must not pass for a fast transfer.
        let transfer = (sample.seconds - self.estimate.latency).max(sample.seconds / 4.0);
        let bandwidth = sample.bytes / transfer;
        let is_stale = self.peak_at.is_none_or(|seen| now - seen > PEAK_LIFE);
        if sample.is_bulk() && (is_stale || bandwidth > self.estimate.peak_bandwidth) {
            (self.estimate.peak_bandwidth, self.peak_at) = (bandwidth, Some(now));
        }
    }

    /// Fits a line to the quicker samples, since queues and busy cores only add time.
    fn refit(&mut self) {
        let mut by_size = Vec::from(self.samples.clone());
        by_size.sort_by(|a, b| a.bytes.total_cmp(&b.bytes));
        let assumed = self.estimate.bandwidth;
        let point = |samples: &[Sample]| {
            let bytes = quantile(samples.iter().map(|s| s.bytes), 0.5);
            let wait = quantile(samples.iter().map(|s| s.seconds - s.bytes / assumed), 0.25);
            (bytes, (wait + bytes / assumed).max(1e-6))
        };
        let third = by_size.len().div_ceil(3);
        let (small, large) = (
            point(&by_size[..third]),
            point(&by_size[by_size.len() - third..]),
        );
        if large.0 > 2.0 * small.0 && large.1 > 1.2 * small.1 {
            let seen = (large.0 - small.0) / (large.1 - small.1);
            // Small requests say little about bandwidth, however long they took.
            let trust = (large.0 / 4e6).min(0.5);
            self.estimate.bandwidth *= (seen / self.estimate.bandwidth).powf(trust);
        }
        let waits = |bandwidth: f64| by_size.iter().map(move |s| s.seconds - s.bytes / bandwidth);
        self.estimate.latency = quantile(waits(self.estimate.bandwidth), 0.25).max(small.1 / 8.0);
        // A store that is quick to answer may yet be slow to send.
        let has_bulk = by_size.iter().any(Sample::is_bulk);
        let telling = by_size.iter().filter(|s| s.is_bulk() || !has_bulk);
        let delays = telling.map(|s| s.seconds - s.bytes / self.copy_bandwidth);
        self.estimate.best_latency = Duration::from_secs_f64(quantile(delays, 0.1).max(0.0));
    }

    /// How many times longer than estimated the quantile `q` of `samples` took.
    fn slowdown<'a>(&self, samples: impl Iterator<Item = &'a Sample>, q: f64) -> f64 {
        quantile(
            samples.map(|s| s.seconds / self.estimate.seconds_for(s.bytes)),
            q,
        )
    }

    /// Whether to send again a request of `bytes` that is still running.
    ///
    /// It is judged against requests that were sent with or after it. While the
    /// store is slow for all, those are as slow, or have not returned.
    pub(crate) fn try_hedge(&mut self, bytes: u64, sent: Instant, now: Instant) -> bool {
        let head_start = Duration::from_secs_f64(self.estimate.latency / 8.0);
        let peers = || {
            self.samples
                .iter()
                .filter(|peer| peer.sent + head_start >= sent)
        };
        if self.hedge_credit < REQUESTS_PER_HEDGE || peers().count() < 3 {
            return false;
        }
        // The upper quartile, so that a store whose times scatter gets more patience.
        let usual = self.estimate.seconds_for(bytes as f64) * self.slowdown(peers(), 0.75);
        let is_straggler = (now - sent).as_secs_f64() > 2.0 * usual;
        if is_straggler {
            self.hedge_credit -= REQUESTS_PER_HEDGE;
        }
        is_straggler
    }
}

fn quantile(values: impl Iterator<Item = f64>, q: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    let rank = ((values.len() - 1) as f64 * q) as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Records requests of 0.1 to 4 MB, and returns whether any showed congestion.
    fn feed(model: &mut Model, count: u64, sent: Instant, latency: f64, bandwidth: f64) -> bool {
        (0..count).fold(false, |congested, i| {
            let bytes = 100_000 + (i * 7 % 16) * 250_000;
            let took = Duration::from_secs_f64(latency + bytes as f64 / bandwidth);
            model.record(bytes, sent, sent + took) || congested
        })
    }

    #[test]
    fn learns_latency_and_bandwidth() {
        for (latency, bandwidth) in [(0.05, 90e6), (0.003, 90e6), (0.2, 10e6), (0.01, 500e6)] {
            let mut model = Model::new(false);
            feed(&mut model, 128, Instant::now(), latency, bandwidth);
            let error = |found: f64, truth: f64| (found / truth - 1.0).abs();
            assert!(
                error(model.estimate.latency, latency) < 0.25,
                "{:?}",
                model.estimate
            );
            assert!(
                error(model.estimate.bandwidth, bandwidth) < 0.25,
                "{:?}",
                model.estimate
            );
        }
    }

    #[test]
    fn a_slow_mount_stops_counting_as_local() {
        for (latency, bandwidth) in [(0.02, 1e9), (0.0001, 100e6)] {
            let mut model = Model::new(true);
            feed(&mut model, 8, Instant::now(), 0.0001, 2e9);
            assert!(model.estimate.best_latency < MS);
            feed(&mut model, 64, Instant::now(), latency, bandwidth);
            assert!(model.estimate.best_latency > 4 * MS);
        }
    }

    #[test]
    fn a_slow_cpu_does_not_pass_for_a_slow_disk() {
        let mut model = Model::new(true);
        feed(&mut model, 64, Instant::now(), 0.0001, 300e6);
        assert!(model.estimate.best_latency < MS);
    }

    #[test]
    fn a_full_link_shrinks_requests_only_if_it_lasts() {
        let (mut model, start) = (Model::new(false), Instant::now());
        feed(&mut model, 64, start, 0.05, 90e6);
        feed(&mut model, 64, start, 0.05, 10e6);
        assert!(((model.estimate.latency * model.estimate.peak_bandwidth) as u64) > 4_000_000);
        feed(&mut model, 64, start + 2 * PEAK_LIFE, 0.05, 10e6);
        assert!(((model.estimate.latency * model.estimate.peak_bandwidth) as u64) < 1_000_000);
    }

    #[test]
    fn notices_congestion() {
        let mut model = Model::new(false);
        assert!(!feed(&mut model, 64, Instant::now(), 0.05, 90e6));
        assert!(feed(&mut model, 8, Instant::now(), 0.5, 90e6));
    }

    #[test]
    fn hedges_one_straggler_in_twenty_requests() {
        let (mut model, sent) = (Model::new(false), Instant::now());
        feed(&mut model, 40, sent, 0.05, 90e6);
        assert!(!model.try_hedge(1_000_000, sent, sent + 100 * MS));
        let hedges = (0..10).filter(|_| model.try_hedge(1_000_000, sent, sent + 300 * MS));
        assert_eq!(hedges.count(), 2);
    }

    #[test]
    fn waits_longer_for_a_store_whose_times_scatter() {
        let hedges_after = |latencies: [f64; 3], waited: Duration| {
            let (mut model, sent) = (Model::new(false), Instant::now());
            for latency in latencies {
                feed(&mut model, 16, sent, latency, 90e6);
            }
            model.try_hedge(1_000_000, sent, sent + waited)
        };
        assert!(hedges_after([0.05, 0.05, 0.05], 140 * MS));
        assert!(!hedges_after([0.03, 0.05, 0.1], 140 * MS));
        assert!(hedges_after([0.03, 0.05, 0.1], 300 * MS));
    }

    #[test]
    fn does_not_hedge_while_the_store_is_slow_for_all() {
        let (mut model, start) = (Model::new(false), Instant::now());
        feed(&mut model, 64, start, 0.05, 90e6);
        let sent = start + 1000 * MS;
        assert!(!model.try_hedge(1_000_000, sent, sent + 450 * MS));
        feed(&mut model, 4, sent, 0.5, 90e6);
        assert!(!model.try_hedge(1_000_000, sent, sent + 600 * MS));
    }
}
