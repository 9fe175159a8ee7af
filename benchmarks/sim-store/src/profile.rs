//! How long each kind of store takes to answer.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand_distr::{Distribution, StandardNormal};

const UPSTREAM_CYCLE_MS: [u64; 20] = [
    30, 100, 25, 85, 32, 200, 28, 130, 35, 70, 30, 150, 30, 110, 28, 180, 32, 25, 100, 30,
];

/// A kind of store. All but `Upstream` give 90 MB/s a connection on a link of 1,000 MB/s.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    /// `s3`: the first byte is log-normal, with a median of 27 ms.
    S3,
    /// `s3-express`: the first byte is log-normal, with a median of 2.5 ms.
    S3Express,
    /// `fixed:N`: the first byte always takes N ms.
    Fixed(Duration),
    /// `upstream`: DataFusion's own simulator. It cycles through 25 to 200 ms, charges a whole
    /// `get_ranges` call as one request, and has unlimited bandwidth and no ETags or versions.
    Upstream,
}

impl Profile {
    /// The bytes per second of one request. `None` is unlimited.
    pub fn connection_bandwidth(self) -> Option<u64> {
        (self != Self::Upstream).then_some(90_000_000)
    }

    /// The bytes per second of all requests together. `None` is unlimited.
    pub fn link_bandwidth(self) -> Option<u64> {
        (self != Self::Upstream).then_some(1_000_000_000)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 => f.write_str("s3"),
            Self::S3Express => f.write_str("s3-express"),
            Self::Fixed(latency) => write!(f, "fixed:{}", latency.as_nanos() as f64 / 1e6),
            Self::Upstream => f.write_str("upstream"),
        }
    }
}

/// The text is not the name of a [`Profile`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParseProfileError(String);

impl fmt::Display for ParseProfileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let valid = "s3, s3-express, upstream, or fixed:N with N in milliseconds";
        write!(f, "unknown profile '{}': expected {valid}", self.0)
    }
}

impl std::error::Error for ParseProfileError {}

impl FromStr for Profile {
    type Err = ParseProfileError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "s3" => Ok(Self::S3),
            "s3-express" => Ok(Self::S3Express),
            "upstream" => Ok(Self::Upstream),
            _ => name
                .strip_prefix("fixed:")
                .and_then(|ms| ms.parse::<f64>().ok())
                .filter(|ms| ms.is_finite() && *ms >= 0.0)
                .map(|ms| Self::Fixed(Duration::from_nanos((ms * 1e6).round() as u64)))
                .ok_or_else(|| ParseProfileError(name.to_owned())),
        }
    }
}

/// The times to first byte of successive requests.
pub(crate) struct Latencies {
    profile: Profile,
    rng: StdRng,
    drawn: usize,
}

impl Latencies {
    pub(crate) fn new(profile: Profile, seed: u64) -> Self {
        Self {
            profile,
            rng: StdRng::seed_from_u64(seed),
            drawn: 0,
        }
    }

    pub(crate) fn draw(&mut self) -> Duration {
        let position = self.drawn % UPSTREAM_CYCLE_MS.len();
        self.drawn += 1;
        match self.profile {
            Profile::S3 => self.log_normal(27.0, 0.62),
            Profile::S3Express => self.log_normal(2.5, 0.57),
            Profile::Fixed(latency) => latency,
            Profile::Upstream => Duration::from_millis(UPSTREAM_CYCLE_MS[position]),
        }
    }

    fn log_normal(&mut self, median_ms: f64, sigma: f64) -> Duration {
        let normal: f64 = StandardNormal.sample(&mut self.rng);
        Duration::from_secs_f64(median_ms * (sigma * normal).exp() / 1e3)
    }
}
