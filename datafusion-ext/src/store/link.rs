//! Learns a store's latency and bandwidth from its answers.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::policy::{MIB, TUNING};

/// The shortest transfer that a clock and a busy thread can tell from none.
const TICK: Duration = Duration::from_millis(2);
/// Bytes per second at which a read from memory copies: 1 GB/s, or into pages
/// that were never touched, on a slow virtual machine, a fifth of that.
const COPYING: [f64; 2] = [1e9, 200e6];

/// What a store is seen to cost.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Estimate {
    /// The time to the first byte of the quicker answers: queues and busy cores only add to it.
    pub(crate) latency: Duration,
    /// Bytes per second on one connection, at best lately.
    pub(crate) connection: f64,
    /// The same on all connections together.
    pub(crate) link: f64,
    /// How long the quickest requests take, copying aside.
    pub(crate) quickest: Duration,
    /// Two requests for fewer bytes than this take longer than one: the slower answer
    /// comes later by more than the second connection saves.
    pub(crate) worth_splitting: u64,
}

impl Estimate {
    pub(crate) fn time_for(&self, bytes: u64) -> Duration {
        self.latency + Duration::from_secs_f64(bytes as f64 / self.connection)
    }
}

/// The highest rate of the last two periods in which there was any.
#[derive(Debug, Default)]
struct Peak {
    rates: [f64; 2],
    since: Option<Instant>,
}

impl Peak {
    fn record(&mut self, rate: f64, now: Instant) {
        if self
            .since
            .is_none_or(|since| now - since > TUNING.rate_memory)
        {
            (self.rates, self.since) = ([0.0, self.rates[0]], Some(now));
        }
        self.rates[0] = self.rates[0].max(rate);
    }

    fn get(&self) -> Option<f64> {
        self.since.map(|_| self.rates[0].max(self.rates[1]))
    }
}

/// The latest values, with the times at which their requests were sent.
#[derive(Debug)]
struct Recent<T>(VecDeque<(Instant, T)>);

impl<T> Recent<T> {
    fn push(&mut self, sent: Instant, value: T) {
        if self.0.len() == TUNING.samples {
            self.0.pop_front();
        }
        self.0.push_back((sent, value));
    }

    fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().map(|(_, value)| value)
    }
}

#[derive(Debug)]
pub(super) struct Link {
    is_local: bool,
    waits: Recent<Duration>,
    /// Those of `waits` that were not overdue, and how many have been since the last of them.
    timely: (Recent<Duration>, usize),
    /// Of the first request, which had to connect.
    first_wait: Option<Duration>,
    /// Each finished request's bytes, whole time, and time of transfer.
    finished: Recent<(u64, Duration, Duration)>,
    connection: Peak,
    all: Peak,
    /// The bytes that have arrived since the first instant, on their way since the second.
    arrivals: Option<(Instant, Instant, u64)>,
    estimate: Estimate,
}

impl Link {
    pub(super) fn new(is_local: bool) -> Self {
        let (latency, rate) = match is_local {
            true => (Duration::ZERO, COPYING[0]),
            false => (TUNING.assumed_latency, TUNING.assumed_bandwidth),
        };
        Self {
            is_local,
            waits: Recent(VecDeque::new()),
            timely: (Recent(VecDeque::new()), 0),
            first_wait: None,
            finished: Recent(VecDeque::new()),
            connection: Peak::default(),
            all: Peak::default(),
            arrivals: None,
            estimate: Estimate {
                latency,
                connection: rate,
                link: rate,
                quickest: latency,
                worth_splitting: 0,
            },
        }
    }

    pub(super) fn estimate(&self) -> Estimate {
        self.estimate
    }

    pub(super) fn record_first_byte(&mut self, sent: Instant, at: Instant) {
        self.first_wait.get_or_insert(at - sent);
        self.waits.push(sent, at - sent);
        let is_overdue = self.overdue_after().is_some_and(|wait| at - sent > wait);
        let (timely, overdue) = &mut self.timely;
        *overdue = if is_overdue { *overdue + 1 } else { 0 };
        if !is_overdue {
            timely.push(sent, at - sent);
        } else if *overdue == TUNING.samples {
            // The store has become slower for all.
            (timely.0, *overdue) = (self.waits.0.clone(), 0);
        }
        self.estimate.latency = quantile(self.waits.values().copied(), 0.25).unwrap_or_default();
    }

    /// `bytes` of some answer have arrived, which were on their way `since` then.
    pub(super) fn record_arrival(&mut self, bytes: u64, since: Instant, now: Instant) {
        let span = self.estimate.latency.max(TUNING.rate_span);
        let going_on = self.arrivals.filter(|(opened, ..)| now - *opened < span);
        let (opened, earliest, total) = going_on.unwrap_or((now, since, 0));
        let (earliest, total) = (earliest.min(since), total + bytes);
        self.arrivals = Some((opened, earliest, total));
        if now - earliest >= span / 4 {
            let rate = total as f64 / (now - earliest).as_secs_f64();
            self.all.record(rate, now);
            self.update_rates();
        }
    }

    /// One request has got `bytes` so far, the first of them at `answered`.
    pub(super) fn record_transfer(
        &mut self,
        bytes: u64,
        sent: Instant,
        answered: Instant,
        now: Instant,
    ) {
        if bytes < TUNING.smallest_footer_read / 2 {
            return;
        }
        // A body that a busy thread found waiting in its socket must not pass for a fast one.
        let credible = 4.0 * bytes as f64 / (now - sent).max(TICK).as_secs_f64();
        let rate = match now - answered {
            transfer if transfer <= TICK => f64::INFINITY,
            transfer => bytes as f64 / transfer.as_secs_f64(),
        };
        let rate = rate.min(credible.max(TUNING.assumed_bandwidth));
        self.connection.record(rate, now);
        self.update_rates();
    }

    fn update_rates(&mut self) {
        let estimate = &mut self.estimate;
        estimate.connection = self.connection.get().unwrap_or(estimate.connection);
        estimate.link = self.all.get().unwrap_or(0.0).max(estimate.connection);
    }

    pub(super) fn record_end(
        &mut self,
        bytes: u64,
        sent: Instant,
        answered: Instant,
        now: Instant,
    ) {
        self.finished
            .push(sent, (bytes, now - sent, now - answered));
        // A store that is quick to answer may yet be slow to send.
        let has_bulk = self.finished.values().any(|(bytes, ..)| is_bulk(*bytes));
        let telling = (self.finished.values()).filter(|(bytes, ..)| is_bulk(*bytes) || !has_bulk);
        let copying = COPYING[usize::from(self.is_local)];
        let delays = telling.map(|(bytes, took, _)| {
            took.saturating_sub(Duration::from_secs_f64(*bytes as f64 / copying))
        });
        // A disk's first answers are mostly noise.
        if !self.is_local || self.finished.0.len() >= TUNING.samples / 8 {
            self.estimate.quickest = quantile(delays, 0.1).unwrap_or_default();
        }
        self.estimate.worth_splitting = self.bytes_in_scatter().unwrap_or(0);
    }

    /// What a usual request, unlike the best, transfers in half the spread of the waits.
    fn bytes_in_scatter(&self) -> Option<u64> {
        let bulk = self.finished.values().filter(|(bytes, ..)| is_bulk(*bytes));
        let per_mib = bulk.map(|(bytes, _, transfer)| transfer.mul_f64(MIB as f64 / *bytes as f64));
        let has_enough = per_mib.clone().count() >= TUNING.samples / 8;
        let per_mib = quantile(per_mib, 0.5).filter(|_| has_enough)?;
        let slow = quantile(self.waits.values().copied(), 0.75)?;
        let scatter = slow.saturating_sub(self.estimate.latency) / 2;
        Some((scatter.div_duration_f64(per_mib) * MIB as f64) as u64)
    }

    /// The upper quartile of the waits of requests that were sent with or after one at
    /// `sent`. While the store is slow for all, those are as slow, or have no answer yet.
    pub(super) fn wait_of_peers(&self, sent: Instant) -> Option<Duration> {
        let peers = self.waits.0.iter();
        let peers = peers.filter(|(peer, _)| *peer + self.estimate.latency / 8 >= sent);
        let has_enough = peers.clone().count() >= 3;
        quantile(peers.map(|(_, wait)| *wait), 0.75).filter(|_| has_enough)
    }

    /// The wait past which an answer has probably sat out one of `object_store`'s back-offs.
    pub(super) fn overdue_after(&self) -> Option<Duration> {
        let timely = self.timely.0.values().copied();
        let (latency, median) = (quantile(timely.clone(), 0.25)?, quantile(timely, 0.5)?);
        let scatter = 3 * (median - latency);
        Some(median + scatter.max(TUNING.back_off * 3 / 4))
    }

    /// What a new connection adds to a wait: up to three round trips.
    pub(super) fn time_to_connect(&self) -> Duration {
        let (first, latency) = (self.first_wait.unwrap_or_default(), self.estimate.latency);
        first.saturating_sub(latency).min(3 * latency)
    }

    /// Whether requests spend their time on bytes that the link lets through only slowly.
    pub(super) fn is_saturated(&self) -> bool {
        let (mut bytes, mut took, mut transfer) = (0, Duration::ZERO, Duration::ZERO);
        for sample in self.finished.values() {
            (bytes, took, transfer) = (bytes + sample.0, took + sample.1, transfer + sample.2);
        }
        let is_shared = (bytes as f64) < transfer.as_secs_f64() * self.estimate.connection * 0.7;
        transfer > took * 3 / 4 || (is_shared && transfer > took / 4)
    }
}

fn is_bulk(bytes: u64) -> bool {
    bytes >= TUNING.small_request / 2
}

fn quantile(values: impl Iterator<Item = Duration>, q: f64) -> Option<Duration> {
    let mut values: Vec<_> = values.collect();
    let rank = (values.len().checked_sub(1)? as f64 * q) as usize;
    Some(*values.select_nth_unstable(rank).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Answers `count` requests of 4 MB at once.
    fn feed(link: &mut Link, count: usize, sent: Instant, latency: Duration, rate: f64) {
        let answered = sent + latency;
        let end = answered + Duration::from_secs_f64(4e6 / rate);
        for _ in 0..count {
            link.record_first_byte(sent, answered);
            link.record_arrival(4_000_000, answered, end);
            link.record_transfer(4_000_000, sent, answered, end);
            link.record_end(4_000_000, sent, answered, end);
        }
    }

    #[test]
    fn learns_latency_and_both_bandwidths() {
        for (ms, rate) in [(50, 90e6), (3, 90e6), (200, 10e6), (20, 125e3)] {
            let mut link = Link::new(false);
            feed(&mut link, 8, Instant::now(), ms * MS, rate);
            let found = link.estimate();
            assert_eq!(found.latency, ms * MS);
            assert!((found.connection / rate - 1.0).abs() < 0.01, "{found:?}");
            assert!((found.link / rate - 8.0).abs() < 0.1, "{found:?}");
        }
    }

    #[test]
    fn a_full_link_lowers_a_connections_rate_only_if_it_lasts() {
        let (mut link, start) = (Link::new(false), Instant::now());
        feed(&mut link, 8, start, 50 * MS, 90e6);
        for period in 0..3 {
            let sent = start + period * (TUNING.rate_memory + MS);
            feed(&mut link, 8, sent, 50 * MS, 10e6);
            assert_eq!(link.estimate().connection > 80e6, period < 2);
        }
    }

    #[test]
    fn a_slow_mount_stops_counting_as_local_and_a_slow_cpu_does_not() {
        for (latency, rate, is_slow) in [(20, 1e9, true), (0, 100e6, true), (0, 300e6, false)] {
            let mut link = Link::new(true);
            feed(&mut link, 64, Instant::now(), latency * MS, rate);
            assert_eq!(link.estimate().quickest > MS, is_slow);
        }
    }
}
