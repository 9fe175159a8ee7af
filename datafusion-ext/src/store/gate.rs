//! Limits the requests in flight on one store.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::line::{Line, Turn};

/// Slow answers alone never take the limit below this; only errors do.
const CONGESTED_LIMIT: usize = 8;
/// For this long after a cut, the limit recovers at a quarter of its pace.
const WARY_FOR: Duration = Duration::from_secs(1);

/// Whether a decoder is waiting for a request. It only ever turns on.
#[derive(Debug, Clone)]
pub(crate) struct Urgency(watch::Sender<bool>);

impl Urgency {
    pub(crate) fn new(urgent: bool) -> Self {
        Self(watch::Sender::new(urgent))
    }

    pub(crate) fn raise(&self) {
        self.0
            .send_if_modified(|urgent| !std::mem::replace(urgent, true));
    }

    pub(crate) async fn raised(&self) {
        // Can't fail: `self` is a sender.
        let _ = self.0.subscribe().wait_for(|urgent| *urgent).await;
    }
}

/// One partition of a scan, or one statement's planning. Clients take turns.
#[derive(Debug, Default)]
pub(crate) struct Client([Turn; 2]);

#[derive(Debug)]
pub(crate) struct Gate(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// `readahead.max_requests`.
    max: usize,
    /// At most `max`; lower while the store shows pressure.
    limit: usize,
    /// The most permits that read-ahead may hold, whatever the limit.
    max_ahead: usize,
    running: usize,
    running_urgent: usize,
    running_ahead: usize,
    /// Indexed by urgency.
    lines: [Line<Waiter>; 2],
    last_cut: Option<Instant>,
    successes: usize,
}

#[derive(Debug)]
struct Waiter {
    gets: usize,
    grant: oneshot::Sender<Permit>,
}

impl State {
    /// Read-ahead never holds the last quarter of the permits, and after a cut
    /// one urgent request may pass the limit. So a decoder never waits for
    /// read-ahead, which may hang on a range that nobody will ask for.
    fn admits(&self, gets: usize, urgent: bool) -> bool {
        if urgent {
            self.running + gets <= self.limit
                || (self.running_urgent == 0 && self.running + gets <= self.max)
        } else {
            self.running + gets <= self.limit - self.limit.div_ceil(4)
                && self.running_ahead < self.max_ahead
        }
    }

    fn next_waiter(&mut self) -> Option<(Waiter, bool)> {
        for line in &mut self.lines {
            while line.first().is_some_and(|waiter| waiter.grant.is_closed()) {
                line.pop();
            }
        }
        let urgent = self.lines[usize::from(true)].first().is_some();
        let line = usize::from(urgent);
        // `max` may have shrunk since the waiter chose its size.
        let gets = self.lines[line].first()?.gets.min(self.max.div_ceil(4));
        if !self.admits(gets, urgent) {
            return None;
        }
        self.running += gets;
        self.running_urgent += usize::from(urgent);
        self.running_ahead += usize::from(!urgent);
        let grant = self.lines[line].pop()?.grant;
        Some((Waiter { gets, grant }, urgent))
    }

    fn cut(&mut self, floor: usize) {
        self.limit = self.limit.min((self.running * 3 / 4).max(floor));
        self.last_cut = Some(Instant::now());
    }
}

impl Gate {
    pub(super) fn new(max: usize, max_ahead: usize) -> Self {
        Self(Mutex::new(State {
            max,
            limit: max,
            max_ahead,
            ..State::default()
        }))
    }

    pub(super) fn set_max(self: &Arc<Self>, max: usize) {
        let mut state = self.0.lock();
        if state.max != max {
            (state.max, state.limit) = (max, max);
            drop(state);
            self.admit_waiters();
        }
    }

    /// The most GETs that one permit covers: the share kept for urgent requests.
    pub(crate) fn largest_permit(&self) -> usize {
        self.0.lock().max.div_ceil(4)
    }

    /// Waits for room for `gets` requests, moving ahead in line once urgent.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        client: &Client,
        gets: usize,
        urgency: &Urgency,
    ) -> Permit {
        tokio::select! {
            biased;
            () = urgency.raised() => self.wait_in_line(client, gets, true).await,
            permit = self.wait_in_line(client, gets, false) => permit,
        }
    }

    async fn wait_in_line(self: &Arc<Self>, client: &Client, gets: usize, urgent: bool) -> Permit {
        let (grant, permit) = oneshot::channel();
        let line = usize::from(urgent);
        self.0.lock().lines[line].join(&client.0[line], Waiter { gets, grant });
        self.admit_waiters();
        permit.await.expect("the gate outlives its waiters")
    }

    fn admit_waiters(self: &Arc<Self>) {
        loop {
            let Some((Waiter { gets, grant }, urgent)) = self.0.lock().next_waiter() else {
                return;
            };
            let gate = Arc::clone(self);
            // If the waiter has just left, the permit drops here, outside the lock.
            let _ = grant.send(Permit { gate, gets, urgent });
        }
    }

    /// Lowers the limit because the store has become slow.
    pub(crate) fn ease_off(&self) {
        self.0.lock().cut(CONGESTED_LIMIT);
    }
}

#[derive(Debug)]
pub(crate) struct Permit {
    gate: Arc<Gate>,
    gets: usize,
    urgent: bool,
}

impl Permit {
    pub(crate) fn succeeded(self) {
        let mut state = self.gate.0.lock();
        if state.limit < state.max {
            state.successes += 1;
            let is_wary = state.last_cut.is_some_and(|cut| cut.elapsed() < WARY_FOR);
            if !is_wary || state.successes.is_multiple_of(4) {
                state.limit += 1;
            }
        }
    }

    /// Returns whether read-ahead may be to blame, because more requests are in
    /// flight than the `scans` of stock DataFusion would send. If so, lowers the limit.
    pub(crate) fn failed(self, scans: usize) -> bool {
        let mut state = self.gate.0.lock();
        let is_crowded = state.running + 1 > scans + self.gets;
        if is_crowded {
            state.cut(2);
        }
        is_crowded
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.gate.0.lock();
        state.running -= self.gets;
        state.running_urgent -= usize::from(self.urgent);
        state.running_ahead -= usize::from(!self.urgent);
        drop(state);
        self.gate.admit_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    fn fill(gate: &Arc<Gate>, urgent: bool) -> Vec<Permit> {
        let urgency = Urgency::new(urgent);
        std::iter::from_fn(|| gate.acquire(&Client::default(), 1, &urgency).now_or_never())
            .collect()
    }

    #[test]
    fn read_ahead_leaves_permits_for_decoders() {
        for (max, ahead) in [(1, 0), (2, 1), (8, 6)] {
            let gate = Arc::new(Gate::new(max, usize::MAX));
            let held = fill(&gate, false);
            assert_eq!((held.len(), fill(&gate, true).len()), (ahead, max - ahead));
        }
    }

    #[test]
    fn a_cap_on_read_ahead_does_not_hold_back_decoders() {
        let gate = Arc::new(Gate::new(16, 3));
        for _ in 0..2 {
            let held = fill(&gate, false);
            assert_eq!((held.len(), fill(&gate, true).len()), (3, 13));
        }
    }

    #[tokio::test]
    async fn a_waiter_that_becomes_urgent_passes() {
        let gate = Arc::new(Gate::new(4, usize::MAX));
        let _held = fill(&gate, false);
        let urgency = Urgency::new(false);
        let client = Client::default();
        let mut waiter = Box::pin(gate.acquire(&client, 1, &urgency));
        assert!(poll!(&mut waiter).is_pending());
        urgency.raise();
        assert!(poll!(&mut waiter).is_ready());
    }

    #[test]
    fn errors_in_a_crowd_lower_the_limit_until_successes_restore_it() {
        let gate = Arc::new(Gate::new(16, usize::MAX));
        let mut held = fill(&gate, true);
        assert!(held.pop().unwrap().failed(1));
        drop(held);
        assert_eq!(fill(&gate, true).len(), 12);
        for _ in 0..2 {
            fill(&gate, true).into_iter().for_each(Permit::succeeded);
        }
        assert_eq!(fill(&gate, true).len(), 16);
    }

    #[test]
    fn a_lone_error_is_not_pressure() {
        let gate = Arc::new(Gate::new(16, usize::MAX));
        let lone = fill(&gate, true).swap_remove(0);
        assert!(!lone.failed(1));
        assert_eq!(fill(&gate, true).len(), 16);
    }
}
