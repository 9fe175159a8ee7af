//! When the socket may send.

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::store::{Network, SLOW_FACTOR};

/// The bytes sent between two waits.
const SLICE: u64 = 256 << 10;

pub(super) struct Pacer {
    network: Network,
    latency: Duration,
    requests: AtomicU32,
    /// When the link will have carried all the slices promised so far.
    link_booked_until: Mutex<Instant>,
}

impl Pacer {
    /// `None` unless the latency is fixed.
    pub(super) fn new(network: Network) -> Option<Self> {
        Some(Self {
            network,
            latency: network.fixed_latency()?,
            requests: AtomicU32::new(0),
            link_booked_until: Mutex::new(Instant::now()),
        })
    }

    pub(super) fn wait_for_first_byte(&self) {
        let number = self.requests.fetch_add(1, Ordering::Relaxed) + 1;
        let is_slow = self
            .network
            .slow_every
            .is_some_and(|period| number.is_multiple_of(period.get()));
        sleep(if is_slow {
            self.latency * SLOW_FACTOR
        } else {
            self.latency
        });
    }

    pub(super) fn send(
        &self,
        to: &TcpStream,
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
            copy(file, start..end, to)?;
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

/// Without a copy, since the server shares the CPU with the engine that is timed.
#[cfg(target_os = "linux")]
fn copy(file: &File, mut range: Range<u64>, to: &TcpStream) -> io::Result<()> {
    while !range.is_empty() {
        let length = (range.end - range.start) as usize;
        if rustix::fs::sendfile(to, file, Some(&mut range.start), length)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn copy(mut file: &File, range: Range<u64>, mut to: &TcpStream) -> io::Result<()> {
    use std::io::{Read, Seek, SeekFrom};

    file.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut file.take(range.end - range.start), &mut to).map(drop)
}
