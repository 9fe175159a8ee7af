//! `adaptive` and `streaming`: keeps the window full of requests.

use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::cut::SMALL_REQUEST;
use super::request::Purpose;
use super::schedule::{Need, Step};
use super::{File, Scan, State};

/// Each is a task, so their number needs a limit of its own when they are tiny.
const MAX_PIECES: usize = 1024;
/// The least `max_request_size`, so that a tiny budget doesn't fetch byte by byte.
const SMALLEST_REQUEST: u64 = 64;

impl Scan {
    /// This scan's share of what all scans together may hold.
    pub(super) fn share(&self) -> u64 {
        let share = self.account.ceiling(self.settings.max_memory)
            / self.account.memory.active_scans() as u64;
        share.min(self.settings.budget)
    }

    /// Starts the requests and previews that fit. Returns whether there were any.
    pub(super) fn refill(self: &Arc<Self>, state: &mut State) -> bool {
        if !self.settings.policy.is_concurrent() || state.is_closed {
            return false;
        }
        let State {
            files,
            window,
            claims,
            active,
            ..
        } = state;
        let share = self.share();
        let size = window.size(true).min(share);
        let shape = self.shape(size).at_most((size / 4).max(SMALLEST_REQUEST));
        let share = shape.payload_within(share);
        let size = size.min(share);
        let mut pieces: usize = files.iter().map(|file| file.buffer.len()).sum();
        // Room for files that come earlier, but whose plans are not known yet.
        let mut promised = 0;
        let mut has_started = false;
        for file in files.iter_mut() {
            loop {
                let (range, need) = match file.schedule.next_step(&file.buffer, window, shape) {
                    Step::Request { range, need } => (range, need),
                    Step::Wait => return has_started,
                    Step::Done => break,
                };
                let limit = match need {
                    Need::BloomFilter if file.is_open => share,
                    Need::CurrentGroup if file.is_planned => size,
                    _ => window.size(false).min(share),
                };
                let limit = limit.saturating_sub(promised);
                if pieces >= MAX_PIECES || !self.read_ahead(file, range, limit, active.is_some()) {
                    return has_started;
                }
                pieces += 1;
                has_started = true;
            }
            if file.awaits_plan() {
                promised += claims.likely_bytes(&file.source);
            }
        }
        let room = window
            .size(false)
            .min(share)
            .saturating_sub(self.account.staged() + promised);
        self.claim_files(state, room) || has_started
    }

    /// Requests `range`, unless the scan would then hold more than `limit`.
    pub(super) fn read_ahead(
        &self,
        file: &mut File,
        range: Range<u64>,
        limit: u64,
        is_active: bool,
    ) -> bool {
        let bytes = range.end - range.start;
        let wanted = self.account.staged() + bytes;
        // Scans that wait for a join's build side must leave room for that side,
        // and the large ones among them for the small.
        let max_memory = match self.settings.max_memory {
            all if is_active => all,
            all if wanted <= SMALL_REQUEST => all / 4 * 3,
            all => all / 2,
        };
        if wanted > limit {
            if (self.share() + 1..=self.settings.budget).contains(&wanted) {
                self.account.record_shortage(self.settings.max_memory);
            }
            return false;
        }
        let Some(mut charge) = self.account.charge(bytes, max_memory) else {
            return false;
        };
        let step = self.io.store.estimate().pacing_step(SMALL_REQUEST);
        let start = self.io.pace.lock().start_of(bytes, step, Instant::now());
        for piece in file.source.request(vec![range], Purpose::Ahead(start)) {
            file.buffer.insert(piece, Some(charge.split(bytes, bytes)));
        }
        true
    }
}
