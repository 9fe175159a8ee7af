//! Which points a sweep visits: every workload, latency and link, with the rest drawn by lot.

use std::num::NonZero;

use clap::ValueEnum;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::point::Point;
use crate::workload::Workload;

pub(crate) const LATENCIES_MS: [f64; 6] = [0.2, 2.0, 10.0, 50.0, 200.0, 1000.0];
pub(crate) const LINKS_MBIT: [u64; 6] = [1, 10, 100, 1000, 10_000, 100_000];

const PARTITIONS: [usize; 7] = [1, 2, 4, 8, 16, 64, 256];
// In these, 0 is no limit.
const CONNECTIONS_MB: [u64; 4] = [0, 4, 90, 90];
const THROTTLES: [usize; 5] = [0, 0, 0, 8, 40];
const POOLS_MB: [usize; 4] = [0, 0, 4, 32];
/// Too small for the sorted table.
const SORT_POOLS_MB: [usize; 2] = [12, 24];

pub(crate) fn whole(seed: u64, draws: usize) -> Vec<Point> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut points = vec![large_server(seed)];
    for _ in 0..draws {
        for workload in workloads() {
            for latency in LATENCIES_MS {
                for link in LINKS_MBIT {
                    points.push(draw(workload, latency, link, &mut random));
                }
            }
        }
    }
    points
}

/// Those that run on the whole grid.
pub(crate) fn workloads() -> impl Iterator<Item = Workload> {
    let all = Workload::value_variants().iter().copied();
    all.filter(|workload| *workload != Workload::LargeScan)
}

fn draw(workload: Workload, latency: f64, link: u64, random: &mut StdRng) -> Point {
    let pools: &[_] = match workload {
        Workload::SpillingSort => &SORT_POOLS_MB,
        _ => &POOLS_MB,
    };
    Point {
        workload,
        latency: Some(latency),
        link: NonZero::new(link).expect("no link is 0"),
        partitions: NonZero::new(one_of(&PARTITIONS, random)).expect("no count is 0"),
        connection: NonZero::new(one_of(&CONNECTIONS_MB, random)),
        throttle: NonZero::new(one_of(&THROTTLES, random)),
        pool: NonZero::new(one_of(pools, random)),
        seed: random.random_range(0..1000),
    }
}

fn one_of<T: Copy>(choices: &[T], random: &mut StdRng) -> T {
    *choices.choose(random).expect("there is a choice")
}

/// 64 cores and 25 Gbit/s, next to S3.
pub(crate) fn large_server(seed: u64) -> Point {
    Point {
        workload: Workload::LargeScan,
        latency: None,
        link: const { NonZero::new(25_000).unwrap() },
        partitions: const { NonZero::new(64).unwrap() },
        connection: NonZero::new(90),
        throttle: None,
        pool: None,
        seed,
    }
}
