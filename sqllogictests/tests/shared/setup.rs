//! The configurations of the extension that the tests compare.

use std::fmt;
use std::time::Duration;

use datafusion_readahead::{Policy, ReadAhead, ScanMetrics, Tables};

/// A policy and its limits; `None` leaves a limit at its default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Setup {
    pub(crate) policy: Policy,
    pub(crate) tables: Tables,
    pub(crate) budget: Option<u64>,
    pub(crate) request_size: Option<u64>,
}

impl Setup {
    /// `off` is the baseline, and so opens its tables as stock does too.
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            tables: match policy {
                Policy::Off => Tables::Stock,
                _ => Tables::Lake,
            },
            budget: None,
            request_size: None,
        }
    }

    /// Limits that make a file of a few kilobytes take many requests and fill the window.
    pub(crate) fn tiny(policy: Policy) -> Self {
        Self {
            budget: Some(4096),
            request_size: Some(256),
            ..Self::new(policy)
        }
    }

    /// Every policy with default limits, then those that have limits with tiny ones.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let policies = || Policy::ALL.iter().copied();
        let limited = policies().filter(|policy| *policy != Policy::Off);
        policies().map(Self::new).chain(limited.map(Self::tiny))
    }

    pub(crate) fn read_ahead(self) -> ReadAhead {
        // Otherwise `adaptive` reads like stock from a fast store, and goes untested there.
        let mut read_ahead = ReadAhead::new()
            .with_policy(self.policy)
            .with_tables(self.tables)
            .with_min_latency(Duration::ZERO)
            .unwrap();
        if let Some(budget) = self.budget {
            read_ahead = read_ahead.with_budget(budget).unwrap();
        }
        if let Some(size) = self.request_size {
            read_ahead = read_ahead.with_max_request_size(size).unwrap();
        }
        read_ahead
    }

    /// Whether row groups of some kilobytes must be decoded while they arrive.
    pub(crate) fn must_stream(self) -> bool {
        self.policy == Policy::Streaming
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.policy)?;
        if self.tables != Self::new(self.policy).tables {
            write!(f, " tables={}", self.tables)?;
        }
        if let Some(budget) = self.budget {
            write!(f, " budget={budget}")?;
        }
        if let Some(size) = self.request_size {
            write!(f, " max_request_size={size}")?;
        }
        Ok(())
    }
}

/// What the extension did, summed over scans: the proof that a run tested it.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Activity {
    pub(crate) requests: usize,
    pub(crate) bytes_ahead: usize,
    pub(crate) streamed_row_groups: usize,
}

impl Activity {
    pub(crate) fn of(metrics: &ScanMetrics) -> Self {
        Self {
            requests: metrics.requests,
            bytes_ahead: metrics.bytes_ahead,
            streamed_row_groups: metrics.streamed_row_groups,
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes_ahead += other.bytes_ahead;
        self.streamed_row_groups += other.streamed_row_groups;
    }

    /// Whether this is what `setup` does to a varied set of scans.
    pub(crate) fn fits(self, setup: Setup) -> bool {
        if setup.policy == Policy::Off {
            return self == Self::default();
        }
        let streamed = self.streamed_row_groups > 0 || !setup.must_stream();
        self.requests > 0 && self.bytes_ahead > 0 && streamed
    }
}
