//! A store and what goes wrong with it.
//!
//! A fault belongs to a range, a file, a period or a crowd, and but for `Flaky` never to a request's
//! place in the log. So `off`, which sends other requests, meets the same world.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rand::prelude::*;
use readahead_sim::{Fault, Kind, Profile, Quirk, Request, SimStore};

use super::any;
use super::lake::{File, Lake, Replacement};
use super::queries::Query;
use crate::support::*;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Each with its usual round trip.
const PROFILES: [(Profile, Duration); 3] = [
    (Profile::S3, ms(27)),
    (Profile::S3Express, ms(3)),
    (Profile::Fixed(LATENCY), LATENCY),
];
/// The client's ten retries outlast this, however short its back-offs come out.
const LONGEST_OUTAGE: Duration = ms(900);

#[derive(Debug, Clone)]
pub(super) struct World {
    seed: u64,
    profile: Profile,
    pub(super) round_trip: Duration,
    pub(super) quirks: Vec<Quirk>,
    pub(super) troubles: Vec<Trouble>,
    pub(super) change: Option<(Moment, Change)>,
    thin_link: Option<ThinLink>,
    crowd: Option<Crowd>,
}

#[derive(Debug, Clone)]
pub(super) enum Trouble {
    /// Meets each GET that touches `bytes`.
    Range {
        path: &'static str,
        bytes: Range<u64>,
        fault: Fault,
    },
    /// Fails the first few GETs that touch `bytes`.
    Flaky {
        path: &'static str,
        bytes: Range<u64>,
        failures: usize,
    },
    /// Cuts each GET short that touches `bytes` and ends in the data. Upstream's code reads
    /// footers and indexes, and trusts their length.
    ShortData {
        path: &'static str,
        bytes: Range<u64>,
        data_end: u64,
    },
    File {
        path: &'static str,
        fault: Fault,
    },
    /// As where the credentials or a signed URL don't allow it.
    Verb(Kind),
    Period {
        time: Range<Duration>,
        fault: Fault,
    },
    /// This share of answers is up to 3 s late.
    Stragglers(f64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Change {
    /// Every file is uploaded again with the same bytes.
    Reupload,
    Replace(Replacement),
}

/// All but `At` refer to the last query.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Moment {
    At(Duration),
    BeforeQuery,
    /// After planning and so many batches.
    AfterBatches(usize),
}

#[derive(Debug, Clone, Copy)]
struct ThinLink {
    bytes_per_second: u64,
    is_shared: bool,
    timeout: Duration,
}

/// How many requests may be in flight, and what a further one gets.
#[derive(Debug, Clone, Copy)]
enum Crowd {
    Throttled(usize),
    Forbidden(usize),
    Refused(usize),
}

impl World {
    pub(super) fn calm() -> Self {
        Self {
            seed: 0,
            profile: Profile::Fixed(LATENCY),
            round_trip: LATENCY,
            quirks: vec![],
            troubles: vec![],
            change: None,
            thin_link: None,
            crowd: None,
        }
    }

    pub(super) fn random(rng: &mut StdRng, lake: &Lake, query: Query, has_pressure: bool) -> Self {
        let files = &lake.files_of(query.tables);
        let (profile, round_trip) = any(rng, &PROFILES);
        let (quirks, troubles) = (any(rng, &[0, 0, 1, 1, 2]), any(rng, &[0, 1, 1, 2]));
        let thin_link = ThinLink {
            bytes_per_second: any(rng, &[2_000, 10_000]),
            is_shared: rng.random(),
            timeout: any(rng, &[ms(400), ms(1500), ms(30_000)]),
        };
        let crowd = any(
            rng,
            &[
                Crowd::Throttled as fn(_) -> _,
                Crowd::Forbidden,
                Crowd::Refused,
            ],
        );
        let crowd = crowd(any(rng, &[1, 2, 3, 3, 5]));
        let mut world = Self {
            seed: rng.random(),
            profile,
            round_trip,
            quirks: (0..quirks).map(|_| any(rng, &QUIRKS)).collect(),
            troubles: (0..troubles)
                .map(|_| Trouble::random(rng, files, query, round_trip))
                .collect(),
            change: rng
                .random_bool(0.35)
                .then(|| random_change(rng, files, round_trip)),
            // Drawn either way, so that the switch changes nothing else in a seed.
            thin_link: (rng.random_bool(0.15) && has_pressure).then_some(thin_link),
            crowd: (rng.random_bool(0.2) && has_pressure).then_some(crowd),
        };
        // The client resumes a body that timed out. It is luck whether that
        // meets the same mirror, or starts beyond the bytes that come short.
        let is_short = |trouble: &Trouble| matches!(trouble, Trouble::ShortData { .. });
        let is_mirrored = |quirk: &Quirk| matches!(quirk, Quirk::Mirrors(_));
        if let Some(link) = &mut world.thin_link
            && (world.troubles.iter().any(is_short) || world.quirks.iter().any(is_mirrored))
        {
            link.timeout = ms(30_000);
        }
        world
    }

    pub(super) async fn store(&self, lake: &Lake) -> SimStore {
        let mut store = SimStore::new(Arc::new(lake.objects().await), self.profile)
            .with_seed(self.seed)
            .with_chunked_bodies()
            .with_retried_timeout(self.thin_link.map_or(ms(30_000), |link| link.timeout));
        store = self
            .quirks
            .iter()
            .copied()
            .fold(store, SimStore::with_quirk);
        store = match self.thin_link {
            Some(link) if link.is_shared => store.with_link_bandwidth(Some(link.bytes_per_second)),
            Some(link) => store.with_connection_bandwidth(Some(link.bytes_per_second)),
            None => store,
        };
        store = match self.crowd {
            Some(Crowd::Throttled(limit)) => store.with_throttle(limit),
            Some(Crowd::Forbidden(limit)) => store.with_forbidden_beyond(limit),
            Some(Crowd::Refused(limit)) => store.with_max_concurrent(limit),
            None => store,
        };
        let (troubles, seed) = (self.troubles.clone(), self.seed);
        let hits = Vec::from_iter(troubles.iter().map(|_| AtomicUsize::new(0)));
        store.set_faults(move |request| {
            let faults = (troubles.iter().zip(&hits))
                .filter_map(|(trouble, hits)| trouble.meets(request, seed, hits));
            // A delay must not hide damage.
            faults.min_by_key(|fault| matches!(fault, Fault::Delay(_)))
        });
        store
    }
}

fn random_change(rng: &mut StdRng, files: &[&File], round_trip: Duration) -> (Moment, Change) {
    let moments = [
        Moment::At(round_trip.mul_f64(rng.random_range(0.0..8.0))),
        Moment::BeforeQuery,
        Moment::AfterBatches(rng.random_range(0..3)),
    ];
    let replace = Change::Replace((any(rng, files).path, any(rng, &Difference::ALL)));
    (
        any(rng, &moments),
        any(rng, &[Change::Reupload, replace, replace]),
    )
}

impl Trouble {
    fn random(rng: &mut StdRng, files: &[&File], query: Query, round_trip: Duration) -> Self {
        let spared = query.spared.filter(|_| rng.random_bool(0.7));
        let (file, area) = match spared {
            Some((path, row_group)) => {
                let file = *files.iter().find(|file| file.path == path).unwrap();
                (file, file.row_groups[row_group].clone())
            }
            None => {
                let file = any(rng, files);
                (file, 0..file.bytes.len() as u64)
            }
        };
        let (path, data_end) = (file.path, file.row_groups.last().unwrap().end);
        let first = rng.random_range(area);
        let bytes = first..first + any(rng, &[1, 200]);
        let delay = Fault::Delay(ms(rng.random_range(1..3000)));
        let fault = any(rng, &[Fault::Fail, Fault::Fail, Fault::Hang, delay]);
        let start = round_trip.mul_f64(rng.random_range(0.0..8.0));
        let period = |length: Duration, fault| Self::Period {
            time: start..start + length,
            fault,
        };
        // Lasting damage to what `off` needs fails both, which tells little.
        let kinds = if spared.is_some() { 0..12 } else { 4..28 };
        match rng.random_range(kinds) {
            0..5 => Self::Range { path, bytes, fault },
            5 => Self::ShortData {
                path,
                bytes,
                data_end,
            },
            6 => Self::File { path, fault },
            7 => Self::Verb(any(rng, &[Kind::Head, Kind::List])),
            8..11 => period(LONGEST_OUTAGE.mul_f64(rng.random()), Fault::Unavailable),
            // An error that the client doesn't retry is over within a round trip.
            11..16 => period(round_trip / 2, Fault::Fail),
            16..18 => period(round_trip, any(rng, &[Fault::Hang, delay])),
            18..20 => Self::Stragglers(any(rng, &[0.1, 0.5])),
            _ => Self::Flaky {
                path,
                bytes,
                failures: rng.random_range(1..4),
            },
        }
    }

    pub(super) fn is_flaky(&self) -> bool {
        matches!(self, Self::Flaky { .. })
    }

    pub(super) fn is_lasting(&self) -> bool {
        !matches!(self, Self::Period { .. } | Self::Stragglers(_))
    }

    fn meets(&self, request: &Request, seed: u64, hits: &AtomicUsize) -> Option<Fault> {
        let is_for = |path: &str| request.path.as_ref() == path;
        let touches = |path, bytes| is_for(path) && overlap(&request.range, bytes) > 0;
        match self {
            Self::Range { path, bytes, fault } => touches(path, bytes).then_some(*fault),
            Self::Flaky {
                path,
                bytes,
                failures,
            } => (touches(path, bytes) && hits.fetch_add(1, SeqCst) < *failures)
                .then_some(Fault::Fail),
            Self::ShortData {
                path,
                bytes,
                data_end,
            } => {
                (touches(path, bytes) && request.range.end <= *data_end).then_some(Fault::ShortBody)
            }
            Self::File { path, fault } => is_for(path).then_some(*fault),
            Self::Verb(kind) => (request.kind == *kind).then_some(Fault::Fail),
            Self::Period { time, fault } => time.contains(&request.sent).then_some(*fault),
            Self::Stragglers(share) => {
                let mut hasher = DefaultHasher::new();
                (seed, &request.path, &request.range, request.sent).hash(&mut hasher);
                let luck = hasher.finish();
                let is_late = ((luck >> 32) as f64) < share * f64::from(u32::MAX);
                is_late.then(|| Fault::Delay(ms(luck % 3000)))
            }
        }
    }
}
