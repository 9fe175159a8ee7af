//! When the socket may send.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand_distr::{Distribution, LogNormal};
use readahead_sim::Profile;

use super::connection::Connection;
use super::listing::KEYS_PER_PAGE;
use crate::store::{Network, SLOW_FACTOR};

/// The bytes sent between two waits.
const SLICE: u64 = 256 << 10;

pub(super) struct Pacer {
    network: Network,
    /// In ms.
    latency: LogNormal<f64>,
    random: Mutex<StdRng>,
    requests: AtomicU32,
    /// When the link will have carried all the slices promised so far.
    link_booked_until: Mutex<Instant>,
}

impl Pacer {
    /// `None` for `upstream`, whose delays belong to calls and not to requests.
    pub(super) fn new(network: Network) -> Option<Self> {
        // The medians and spreads of the simulated store.
        let (median_ms, sigma) = match network.profile {
            Profile::S3 => (27.0, 0.62),
            Profile::S3Express => (2.5, 0.57),
            Profile::Fixed(latency) => (latency.as_secs_f64() * 1e3, 0.0),
            Profile::Upstream => return None,
        };
        Some(Self {
            network,
            latency: LogNormal::new(f64::ln(median_ms), sigma).ok()?,
            random: Mutex::new(StdRng::seed_from_u64(0)),
            requests: AtomicU32::new(0),
            link_booked_until: Mutex::new(Instant::now()),
        })
    }

    pub(super) fn wait_for_connection(&self) {
        sleep(self.network.set_up_time());
    }

    /// A page of a listing takes longer, the more keys it has.
    pub(super) fn wait_for_first_byte(&self, listed_keys: usize) {
        let number = self.requests.fetch_add(1, Ordering::Relaxed) + 1;
        let is_slow = self
            .network
            .slow_every
            .is_some_and(|period| number.is_multiple_of(period.get()));
        let mut wait = self.draw_latency();
        if is_slow {
            wait *= SLOW_FACTOR;
        }
        sleep(wait + self.network.listing_time() * listed_keys as u32 / KEYS_PER_PAGE as u32);
    }

    fn draw_latency(&self) -> Duration {
        let mut random = self.random.lock().expect("nothing panics under the lock");
        Duration::from_secs_f64(self.latency.sample(&mut *random) / 1e3)
    }

    pub(super) fn send(
        &self,
        to: &mut Connection,
        file: &File,
        range: Range<u64>,
        on_sent: impl Fn(u64),
    ) -> io::Result<()> {
        let [connection, link] = self.network.bandwidths();
        let began = Instant::now();
        for start in range.clone().step_by(SLICE as usize) {
            let end = range.end.min(start + SLICE);
            let due = self
                .book(time_for(end - start, link))
                .max(began + time_for(end - range.start, connection));
            sleep(due.saturating_duration_since(Instant::now()));
            on_sent(end - start);
            to.send_file(file, start..end)?;
        }
        Ok(())
    }

    /// Takes the link's next free `time`, and returns when that ends.
    fn book(&self, time: Duration) -> Instant {
        let mut until = self
            .link_booked_until
            .lock()
            .expect("nothing panics under the lock");
        *until = Instant::now().max(*until) + time;
        *until
    }
}

fn time_for(bytes: u64, bandwidth: Option<u64>) -> Duration {
    bandwidth.map_or(Duration::ZERO, |bandwidth| {
        Duration::from_secs_f64(bytes as f64 / bandwidth as f64)
    })
}
