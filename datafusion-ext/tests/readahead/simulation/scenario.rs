//! Everything that a seed decides.

use std::time::Duration;

use datafusion_readahead::{Policy, parse_size};
use rand::prelude::*;

use super::any;
use super::lake::Lake;
use super::queries::{Entry, QUERIES, Query};
use super::world::World;
use crate::support::pools;

const SETTINGS: [(&str, &[&str]); 9] = [
    ("readahead.cache", &["0", "0", "5000", "1MB"]),
    ("readahead.budget", &["0", "300", "2500", "6000", "1MB"]),
    ("readahead.max_memory", &["1500", "8000", "1MB", DEFAULT]),
    ("readahead.max_requests", &["1", "2", "5", "256", DEFAULT]),
    ("readahead.max_request_size", &["400", "1500", "8MiB"]),
    ("datafusion.execution.batch_size", &["2", "4", "8192"]),
    (
        "datafusion.execution.parquet.pushdown_filters",
        &["true", "false"],
    ),
    (
        "datafusion.execution.meta_fetch_concurrency",
        &["1", DEFAULT],
    ),
    // Less than a footer, more than one, and more than a file.
    (
        "datafusion.execution.parquet.metadata_size_hint",
        &["64", "1024", "1024", DEFAULT],
    ),
];
const DEFAULT: &str = "";
const AMPLE_MEMORY: usize = 64 << 20;

pub(super) type Settings = Vec<(&'static str, &'static str)>;

#[derive(Debug, Clone)]
pub(super) struct Scenario {
    pub(super) seed: u64,
    pub(super) query: Query,
    pub(super) entry: Entry,
    /// A later run meets what the earlier ones have cached and learned.
    pub(super) runs: usize,
    pub(super) policy: Policy,
    pub(super) is_optimistic: bool,
    pub(super) partitions: usize,
    pub(super) settings: Settings,
    pub(super) pool: usize,
    pub(super) memory_limit: usize,
    /// The share of batches before which the consumer stalls, or an operator wants all memory.
    pub(super) upsets: f64,
    pub(super) drop_after: Option<Duration>,
    pub(super) world: World,
}

impl Scenario {
    pub(super) fn new(seed: u64, lake: &Lake, has_pressure: bool) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let query = any(rng, &QUERIES);
        let world = World::random(rng, lake, query, has_pressure);
        let mut settings = SETTINGS
            .map(|(key, values)| (key, any(rng, values)))
            .to_vec();
        settings.retain(|(_, value)| *value != DEFAULT);
        let tight_limit = any(rng, &[0, 3_000, 20_000, 1 << 20]);
        let patience = world.round_trip.mul_f64(rng.random_range(0.0..8.0));
        Self {
            seed,
            query,
            entry: any(
                rng,
                &[
                    Entry::Create,
                    Entry::Create,
                    Entry::CreateWithSchema,
                    Entry::RegisterParquet,
                    Entry::Url,
                ],
            ),
            runs: any(rng, &[1, 1, 1, 2, 3]),
            policy: any(rng, &[&Policy::ALL[1..], &[Policy::Adaptive]].concat()),
            is_optimistic: rng.random_bool(0.4),
            partitions: any(rng, &[1, 1, 2, 3]),
            settings,
            pool: rng.random_range(0..pools(0).len()),
            memory_limit: if query.needs_memory {
                AMPLE_MEMORY
            } else {
                tight_limit
            },
            upsets: any(rng, &[0.0, 0.3]),
            drop_after: rng.random_bool(0.15).then_some(patience),
            world,
        }
    }

    /// The query under `off`, with nothing in its way.
    pub(super) fn calm(query: Query) -> Self {
        Self {
            seed: 0,
            query,
            entry: Entry::Url,
            runs: 1,
            policy: Policy::Off,
            is_optimistic: false,
            partitions: 1,
            settings: vec![],
            pool: 0,
            memory_limit: AMPLE_MEMORY,
            upsets: 0.0,
            drop_after: None,
            world: World::calm(),
        }
    }

    /// Calm too, but with the plan and the batches that this one has.
    pub(super) fn calm_alike(&self) -> Self {
        let mut settings = self.settings.clone();
        settings.retain(|(key, _)| key.ends_with("batch_size") || key.ends_with("filters"));
        Self {
            settings,
            ..Self::calm(self.query)
        }
    }

    /// The bytes that a setting allows, if it is set.
    pub(super) fn size(&self, name: &str) -> Option<usize> {
        let (_, value) = self.settings.iter().find(|(key, _)| *key == name)?;
        Some(parse_size(value).unwrap() as usize)
    }

    pub(super) fn under_off(&self) -> Self {
        Self {
            policy: Policy::Off,
            drop_after: None,
            ..self.clone()
        }
    }
}
