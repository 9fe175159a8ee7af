//! What the requests to one store have in common.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::call::{Call, Fault};
use crate::link::Link;
use crate::log::{Kind, Log, Request};
use crate::profile::{Latencies, Profile};
use crate::quirk::{Quirk, View};
use crate::retry::Failure;

type Faults = Arc<dyn Fn(&Request) -> Option<Fault> + Send + Sync>;

pub(crate) struct Server {
    pub(crate) profile: Profile,
    pub(crate) state: Mutex<State>,
    /// Tells transfers that they may end sooner than expected.
    pub(crate) transfer_aborted: Notify,
}

pub(crate) struct State {
    pub(crate) log: Log,
    pub(crate) link: Link,
    pub(crate) latencies: Latencies,
    /// Picks mirrors and back-offs.
    pub(crate) rng: StdRng,
    pub(crate) faults: Option<Faults>,
    pub(crate) quirks: Vec<Quirk>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) retries_timeouts: bool,
    pub(crate) chunks_bodies: bool,
    pub(crate) listing_time: Duration,
    /// How many requests may be in flight, and what a further one meets.
    pub(crate) crowd: Option<(usize, Failure)>,
}

impl Server {
    pub(crate) fn new(profile: Profile) -> Self {
        let state = State {
            log: Log::new(),
            link: Link::new(profile.connection_bandwidth(), profile.link_bandwidth()),
            latencies: Latencies::new(profile, 0),
            rng: StdRng::seed_from_u64(!0),
            faults: None,
            quirks: Vec::new(),
            timeout: None,
            retries_timeouts: false,
            chunks_bodies: false,
            listing_time: Duration::ZERO,
            crowd: None,
        };
        Self {
            profile,
            state: Mutex::new(state),
            transfer_aborted: Notify::new(),
        }
    }

    pub(crate) fn seed(&self, seed: u64) {
        let mut state = self.state.lock();
        state.latencies = Latencies::new(self.profile, seed);
        state.rng = StdRng::seed_from_u64(!seed);
    }

    pub(crate) fn view(&self) -> View {
        let state = &mut *self.state.lock();
        // A reader that pins a version can't use `get_ranges`, which is all that `upstream` models.
        let hides_versions = self.profile == Profile::Upstream;
        View::pick(&state.quirks, hides_versions, &mut state.rng)
    }

    pub(crate) async fn send(
        self: &Arc<Self>,
        kind: Kind,
        path: &Path,
        range: Range<u64>,
    ) -> Result<Call, Failure> {
        let (refusal, latency) = {
            let mut state = self.state.lock();
            let in_flight = state.log.stats.in_flight;
            let Some((_, refusal)) = state.crowd.filter(|(limit, _)| in_flight >= *limit) else {
                let ticket = state.log.open(kind, path, range);
                let latency = state.latencies.draw();
                return Ok(Call::new(Arc::clone(self), ticket, latency, state.timeout));
            };
            state.log.refuse(kind, path, range);
            if refusal == Failure::Crowded {
                return Err(refusal);
            }
            (refusal, state.latencies.draw())
        };
        sleep(latency).await;
        Err(refusal)
    }
}
