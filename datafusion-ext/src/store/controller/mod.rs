//! Decides which of a store's requests run. It is handed the time, and has no lock or task.
//!
//! [`admission`] starts requests, and [`review`] judges those that are slow.

mod admission;
mod lateness;
mod review;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::crowd::Crowd;
use super::link::{Estimate, Link};
use crate::policy::TUNING;
use lateness::Lateness;

/// Requests are served in the order of their tickets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Ticket(u64);

/// Who waits for a request, in rising order of claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// Nobody yet.
    Ahead,
    /// A statement's planning, for thousands like it.
    Opening,
    /// A decoder.
    Needed,
    /// The last attempt: the store gets nothing else meanwhile.
    Alone,
}

/// A request, as the controller sees it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ask {
    pub(crate) class: Class,
    /// The most GETs that it has in flight at once.
    pub(crate) gets: usize,
    pub(crate) bytes: u64,
    /// The GETs that stock would have in flight for its client. Only `max_requests` denies those.
    pub(crate) floor: usize,
    /// Whether stock would not send it, so that there is another way to get what is needed of it.
    pub(crate) is_speculative: bool,
    /// Whether its times say something of the store's. A listing's don't.
    pub(crate) is_typical: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Start,
    /// Abort it. It is in line again.
    Stop,
    /// Send it a second time: the store answers its peers, and not it.
    Hedge,
    /// It has been silent for so long that a decoder should ask for its own bytes too.
    Stalled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Limits {
    /// `readahead.max_requests`, which nothing passes.
    pub(super) requests: usize,
    /// What the file descriptors allow, or for a disk the threads. Stock's floor passes it.
    pub(super) connections: usize,
}

/// What keeps requests from being served sooner, if it is not their latency.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bottleneck {
    Throttling,
    Requests,
    Link,
}

#[derive(Debug)]
struct RequestState {
    client: u64,
    ask: Ask,
}

/// A request in flight.
#[derive(Debug)]
struct Flight {
    sent: Instant,
    /// The GETs that were in flight when it was sent.
    peers: usize,
    /// Whether there were too few connections for it to have found one open.
    must_connect: bool,
    answered: Option<Instant>,
    /// When it last showed life.
    heard: Instant,
    /// When its own task last ran, and the longest that it has had to wait for a thread.
    looked: (Instant, Duration),
    received: u64,
    is_hedged: bool,
    is_stalled: bool,
    /// Whether it has waited a back-off longer than usual, and then whether a later one has passed it.
    is_slow: bool,
    is_overdue: bool,
}

impl Flight {
    fn look(&mut self, delay: Duration, now: Instant) {
        // Any timer may be a little late.
        let delay = delay.saturating_sub(TUNING.timer_slack);
        self.looked = (now, self.looked.1.max(delay));
    }

    /// For how long there has surely been nothing to hear. An answer passes through
    /// several tasks, each of which may wait for a busy thread as long as its own has.
    fn silence(&self) -> Duration {
        let (looked, delay) = self.looked;
        (looked.saturating_duration_since(self.heard)).saturating_sub(TUNING.hops * delay)
    }
}

/// One partition of a scan, or one statement's listing or footers. Clients take turns.
#[derive(Debug, Default)]
struct ClientState {
    /// By class, highest last, and then by ticket, earliest last.
    waiting: BTreeSet<(Class, std::cmp::Reverse<Ticket>)>,
    gets: usize,
    /// Those of `gets` that somebody waits for.
    awaited_gets: usize,
}

#[derive(Debug)]
pub(super) struct Controller {
    pub(super) limits: Limits,
    link: Link,
    crowd: Crowd,
    /// As it was before failures that may yet turn out to be their objects' own.
    crowd_before_failures: Option<Crowd>,
    /// The same for lateness, with the number that the store then served at once.
    crowd_before_lateness: Option<(Crowd, usize)>,
    lateness: Lateness,
    tickets: u64,
    requests: BTreeMap<Ticket, RequestState>,
    flights: BTreeMap<Ticket, Flight>,
    clients: BTreeMap<u64, ClientState>,
    /// Of all flights: their GETs, and the bytes still to come.
    gets: usize,
    bytes: u64,
    /// The most GETs that have been in flight, less those aborted, whose connections are closed.
    connections: usize,
    is_one_alone: bool,
    /// When a request last had to wait for the number of others.
    crowded_at: Option<Instant>,
    reviewed_at: Option<Instant>,
    /// Answers that have not been spent on hedges.
    hedge_credit: usize,
    /// What the caller is to do, in order.
    pub(super) signals: Vec<(Ticket, Signal)>,
}

impl Controller {
    pub(super) fn new(limits: Limits, is_local: bool) -> Self {
        Self {
            limits,
            link: Link::new(is_local),
            crowd: Crowd::default(),
            crowd_before_failures: None,
            crowd_before_lateness: None,
            lateness: Lateness::default(),
            tickets: 0,
            requests: BTreeMap::new(),
            flights: BTreeMap::new(),
            clients: BTreeMap::new(),
            gets: 0,
            bytes: 0,
            connections: 0,
            is_one_alone: false,
            crowded_at: None,
            reviewed_at: None,
            hedge_credit: 0,
            signals: vec![],
        }
    }

    pub(super) fn estimate(&self) -> Estimate {
        self.link.estimate()
    }

    pub(super) fn gets_in_flight(&self) -> usize {
        self.gets
    }

    pub(super) fn bottleneck(&self, since: Instant) -> Option<Bottleneck> {
        match self.crowded_at.is_some_and(|crowded| crowded >= since) {
            true if self.crowd.is_cut() => Some(Bottleneck::Throttling),
            _ if self.link.is_saturated() => Some(Bottleneck::Link),
            is_crowded => is_crowded.then_some(Bottleneck::Requests),
        }
    }

    pub(super) fn set_limits(&mut self, limits: Limits, now: Instant) {
        self.limits = limits;
        if self.requests.is_empty() {
            self.dismiss_failures(now);
        }
        self.admit(now);
    }

    pub(super) fn ask(&mut self, client: u64, ask: Ask, now: Instant) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.requests.insert(ticket, RequestState { client, ask });
        self.enqueue(ticket);
        self.admit(now);
        ticket
    }

    /// A decoder now waits for a request that was read ahead.
    pub(super) fn hurry(&mut self, ticket: Ticket, floor: usize, now: Instant) {
        let Some(RequestState { client, ask }) = self.requests.get_mut(&ticket) else {
            return;
        };
        if ask.class == Class::Ahead {
            let client = self.clients.entry(*client).or_default();
            let was_waiting = client
                .waiting
                .remove(&(ask.class, std::cmp::Reverse(ticket)));
            (ask.class, ask.floor) = (Class::Needed, floor);
            match was_waiting {
                true => self.enqueue(ticket),
                false => client.awaited_gets += ask.gets,
            }
            self.admit(now);
        }
    }

    /// The head of a response has come.
    pub(super) fn answered(&mut self, ticket: Ticket, now: Instant) {
        self.review_answer(ticket, now);
        let Some(flight) = self.flights.get_mut(&ticket) else {
            return;
        };
        flight.heard = now;
        if flight.answered.is_some() {
            return;
        }
        flight.answered = Some(now);
        if self.requests[&ticket].ask.is_typical {
            self.link.record_first_byte(flight.sent, now);
            self.hedge_credit = (self.hedge_credit + 1).min(TUNING.first_requests);
            self.lateness.record_answer_to(flight.sent);
            if !flight.is_slow {
                self.lateness.record_outcome(flight.peers, false);
            }
            if !flight.is_overdue {
                self.lateness.record_timely(flight.sent, now);
                self.crowd.record_answer(self.gets, now);
            }
        }
    }

    pub(super) fn received(&mut self, ticket: Ticket, bytes: u64, now: Instant) {
        let Some(flight) = self.flights.get_mut(&ticket) else {
            return;
        };
        let ask = self.requests[&ticket].ask;
        self.bytes -= bytes.min(ask.bytes.saturating_sub(flight.received));
        flight.received += bytes;
        let since = std::mem::replace(&mut flight.heard, now);
        self.link.record_arrival(bytes, since, now);
        // Its first chunks say little, unless they were long in coming.
        let is_telling = flight.received >= ask.bytes || now - flight.sent > TUNING.drain_time / 4;
        if let Some(answered) = flight.answered.filter(|_| ask.gets == 1 && is_telling) {
            (self.link).record_transfer(flight.received, flight.sent, answered, now);
        }
    }

    /// A reader that shows nothing of its responses has returned `bytes`.
    pub(super) fn received_unseen(&mut self, ticket: Ticket, bytes: u64, now: Instant) {
        let Some(Flight { sent, .. }) = self.flights.get(&ticket) else {
            return;
        };
        let (estimate, took) = (self.estimate(), now - *sent);
        // The wait is what the transfer leaves, but no more than it usually is.
        let wait = took.saturating_sub(estimate.time_for(bytes) - estimate.latency);
        let wait = match bytes >= TUNING.small_request / 2 {
            true => wait.min(estimate.latency.max(took / 2)),
            false => wait,
        };
        self.answered(ticket, *sent + wait);
        self.received(ticket, bytes, now);
    }

    pub(super) fn succeeded(&mut self, ticket: Ticket, now: Instant) {
        if let Some(flight) = self.flights.get(&ticket)
            && let Some(answered) = flight.answered
            && let Ask {
                is_typical: true,
                gets: 1,
                ..
            } = self.requests[&ticket].ask
        {
            (self.link).record_end(flight.received, flight.sent, answered, now);
        }
    }

    /// Returns whether the request ran beside others, which may be to blame, and if
    /// so whether it was turned away at once.
    pub(super) fn failed(&mut self, ticket: Ticket, now: Instant) -> Option<bool> {
        let flight = self.flights.get(&ticket)?;
        let others = self.gets - self.requests[&ticket].ask.gets;
        let peers = flight.peers.max(others);
        if peers == 0 {
            return None;
        }
        // A refusal comes while the store still serves the others. By a slow failure they may be done.
        let is_refusal = now - flight.sent < self.estimate().latency / 2;
        let served = if is_refusal { others } else { peers * 3 / 4 };
        (self.crowd_before_failures).get_or_insert_with(|| self.crowd.clone());
        self.crowd_before_lateness = None;
        self.crowd.cut(served, Duration::ZERO, now);
        self.crowd.record_refusals(1);
        Some(is_refusal)
    }

    /// The latest cuts stay: the store is short of room.
    pub(super) fn confirm_overload(&mut self) {
        self.crowd_before_failures = None;
    }

    /// Undoes the cuts for requests of which none has passed when it was sent again.
    pub(super) fn dismiss_failures(&mut self, now: Instant) {
        if let Some(crowd) = self.crowd_before_failures.take() {
            self.crowd = crowd;
            self.admit(now);
        }
    }

    /// The request is over, however it ended.
    pub(super) fn leave(&mut self, ticket: Ticket, now: Instant) {
        self.land(ticket);
        if let Some(RequestState { client, ask }) = self.requests.remove(&ticket)
            && let Some(known) = self.clients.get_mut(&client)
        {
            known
                .waiting
                .remove(&(ask.class, std::cmp::Reverse(ticket)));
            if known.gets == 0 && known.waiting.is_empty() {
                self.clients.remove(&client);
            }
        }
        self.admit(now);
    }

    /// How long a request may wait until its next [`Self::review`].
    pub(super) fn review_interval(&self) -> Duration {
        let [least, most] = TUNING.review_interval;
        (self.estimate().latency / 4).clamp(least, most)
    }
}
