//! Judges the requests in flight against each other, and against the link's progress.
//!
//! | Seen | Means | Then |
//! |---|---|---|
//! | Many are a back-off late, the others on time | throttling | fewer requests |
//! | As many are late when few are in flight | an uneven store | no fewer after all |
//! | All move, but too slowly to end in time | a thin link | fewer bytes |
//! | One is silent while its peers are answered | a straggler | a hedge |
//! | One is silent for very long | it may hang | the decoder asks too |

use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Class, Controller, Lateness, Signal, Ticket};
use crate::policy::TUNING;

impl Controller {
    /// The task of `ticket` has run, `delay` later than it meant to.
    pub(in crate::store) fn review(&mut self, ticket: Ticket, delay: Duration, now: Instant) {
        if let Some(flight) = self.flights.get_mut(&ticket) {
            flight.look(delay, now);
        }
        let interval = self.review_interval();
        if self
            .reviewed_at
            .is_some_and(|last| now < last + interval / 2)
        {
            return;
        }
        self.reviewed_at = Some(now);
        self.review_crowd(now);
        self.review_link(now);
        self.review_stragglers();
        self.admit(now);
    }

    /// Notes whether an unanswered request has probably sat out a back-off by now.
    fn is_overdue(&mut self, ticket: Ticket, patience: Duration, now: Instant) -> bool {
        let Some(flight) = self.flights.get_mut(&ticket) else {
            return false;
        };
        let connecting = self.link.time_to_connect() * u32::from(flight.must_connect);
        // A queue delays answers too, but keeps their order.
        let half_trip = self.link.estimate().latency / 2;
        let is_overtaken = self.lateness.overtaken > Some(flight.sent + half_trip);
        let is_slow = self.requests[&ticket].ask.is_typical
            && flight.answered.is_none()
            && flight.silence() > patience + connecting;
        if is_slow && !std::mem::replace(&mut flight.is_slow, true) {
            self.lateness.record_outcome(flight.peers, true);
        }
        let is_overdue = is_slow && is_overtaken;
        if is_overdue && !std::mem::replace(&mut flight.is_overdue, true) {
            self.lateness.late.push_back(now);
        }
        is_overdue
    }

    /// An answer that comes between two reviews may be late too.
    pub(super) fn review_answer(&mut self, ticket: Ticket, now: Instant) {
        let (latency, interval) = (self.estimate().latency, self.review_interval());
        if let Some(flight) = self.flights.get_mut(&ticket)
            && let Some(patience) = self.link.overdue_after()
        {
            let due = (flight.looked.0 + interval).max(flight.sent + latency);
            flight.look(now.saturating_duration_since(due), now);
            self.is_overdue(ticket, patience, now);
        }
    }

    /// `object_store` retries a 503 by itself, so throttling shows only as lateness.
    fn review_crowd(&mut self, now: Instant) {
        let Some(patience) = self.link.overdue_after() else {
            return;
        };
        let mut overdue: Vec<_> = self.flights.keys().copied().collect();
        overdue.retain(|ticket| self.is_overdue(*ticket, patience, now));
        let judged_at = self.lateness.judged_at;
        let Lateness { late, served, .. } = &mut self.lateness;
        let is_recent = |at: &Instant| *at + TUNING.waits_remembered * patience >= now;
        late.retain(is_recent);
        served.retain(|wait| is_recent(&wait.end));
        let is_new = |wait: &&Range<Instant>| Some(wait.end) > judged_at;
        let (late, timely) = (late.len(), served.iter().filter(is_new).count());
        self.undo_needless_cuts();
        // A store that has throttled once is believed sooner.
        let per_late = TUNING.timely_per_late * if self.crowd.is_cut() { 3 } else { 1 };
        if timely < 2 || late < TUNING.least_late || late * per_late < timely {
            return;
        }
        let most_served = self.lateness.most_served();
        let expected = self.lateness.base_rate(most_served) * (late + timely) as f64;
        if ((late - TUNING.least_late) as f64) < 2.0 * expected {
            return;
        }
        self.lateness.late.clear();
        self.lateness.judged_at = Some(now);
        let gets = |ticket| self.requests[ticket].ask.gets;
        let in_time = self.gets - overdue.iter().map(gets).sum::<usize>();
        // The late ones may have held up their scans, so that few are in flight by now.
        let served = in_time.max(most_served);
        if !self.crowd.is_cut() {
            self.crowd_before_lateness = Some((self.crowd.clone(), most_served));
        }
        let crowds = [Some(&mut self.crowd), self.crowd_before_failures.as_mut()];
        for crowd in crowds.into_iter().flatten() {
            crowd.cut(served - served / 8, patience, now);
            crowd.record_refusals(late);
        }
        // Left alone, each would knock again and again, after ever longer back-offs.
        for ticket in overdue.into_iter().rev() {
            if self.gets > self.limit() && !self.is_within_floor(ticket) {
                self.send_back(ticket);
            }
        }
    }

    /// If half as many requests are late often enough to pass for throttled, their number is not the cause.
    fn undo_needless_cuts(&mut self) {
        let is_uneven = |(_, served): &mut (_, usize)| {
            self.lateness.base_rate(*served) * TUNING.timely_per_late as f64 >= 1.0
        };
        if let Some((crowd, _)) = self.crowd_before_lateness.take_if(is_uneven)
            && self.crowd.is_cut()
        {
            self.crowd = crowd;
        }
    }

    fn is_within_floor(&self, ticket: Ticket) -> bool {
        let request = &self.requests[&ticket];
        let awaited = self.clients[&request.client].awaited_gets;
        request.ask.class > Class::Ahead && awaited <= self.floor(&request.ask)
    }

    /// A burst that was sent before the link had shown how thin it is would time out together.
    fn review_link(&mut self, now: Instant) {
        let limit = self.byte_limit();
        let mut answers = self.flights.values().filter_map(|flight| flight.answered);
        if self.bytes > 2 * limit && answers.any(|first| now > first + TUNING.drain_time / 2) {
            let ahead = self.flights.keys().skip(1).rev().copied();
            let ahead = ahead.filter(|ticket| self.requests[ticket].ask.class == Class::Ahead);
            for ticket in ahead.collect::<Vec<_>>() {
                if self.bytes > limit {
                    self.send_back(ticket);
                }
            }
        }
    }

    fn review_stragglers(&mut self) {
        let estimate = self.estimate();
        let queue = Duration::from_secs_f64(self.bytes as f64 / estimate.link);
        // On a full link a hedge would wait behind the others' bytes, and delay them.
        let backlog = queue * u32::from(self.link.is_saturated());
        let may_hedge = !self.crowd.is_cut() && self.bytes <= self.byte_limit();
        let is_line_empty = self.requests.len() == self.flights.len();
        for (ticket, flight) in &mut self.flights {
            let (ask, silence) = (self.requests[ticket].ask, flight.silence());
            // A reader may show nothing of a body until its end.
            let body = (estimate.time_for(ask.bytes) - estimate.latency).max(queue);
            if ask.is_speculative
                && !flight.is_stalled
                && silence > TUNING.silence + 2 * (estimate.latency + body)
            {
                (flight.is_stalled, self.lateness.stalled) = (true, self.lateness.stalled + 1);
                self.signals.push((*ticket, Signal::Stalled));
            }
            let body = flight.answered.map_or(backlog, |_| body);
            let is_candidate = may_hedge && ask.is_typical && ask.gets == 1 && !flight.is_hedged;
            // While others wait in line, its place is better given to them.
            if is_candidate
                && (is_line_empty || ask.class == Class::Needed)
                && self.hedge_credit >= TUNING.answers_per_hedge
                && silence > (estimate.latency + body).max(TUNING.timer_slack)
                && ask.bytes <= TUNING.first_window
                && let Some(usual) = self.link.wait_of_peers(flight.sent)
                && silence
                    > (usual + body)
                        .mul_f64(TUNING.hedge_after[usize::from(ask.class > Class::Ahead)])
            {
                flight.is_hedged = true;
                self.hedge_credit -= TUNING.answers_per_hedge;
                self.signals.push((*ticket, Signal::Hedge));
            }
        }
    }
}
