//! Judges the requests in flight against each other, and against the link's progress.
//!
//! | Seen | Means | Then |
//! |---|---|---|
//! | Many are a back-off late, the others on time | throttling | fewer requests |
//! | All move, but too slowly to end in time | a thin link | fewer bytes |
//! | One is silent while its peers are answered | a straggler | a hedge |
//! | One is silent for very long | it may hang | the decoder asks too |

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Class, Controller, Signal, Ticket};
use crate::policy::TUNING;

/// How the latest requests have fared.
#[derive(Debug, Default)]
pub(super) struct Lateness {
    /// When each was answered in time (`false`), or became overdue (`true`).
    recent: VecDeque<(Instant, bool)>,
    /// When the latest request was sent that has been answered.
    overtaken: Option<Instant>,
    /// Cuts in a row that have not lowered the share of overdue requests.
    futile_cuts: usize,
    pub(super) stalled: usize,
}

impl Lateness {
    pub(super) fn record_answer_to(&mut self, sent: Instant) {
        self.overtaken = self.overtaken.max(Some(sent));
    }

    pub(super) fn record_timely(&mut self, now: Instant) {
        if self.recent.len() >= TUNING.max_pieces {
            self.recent.pop_front();
        }
        self.recent.push_back((now, false));
    }
}

impl Controller {
    pub(in crate::store) fn review(&mut self, now: Instant) {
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
        self.review_stragglers(now);
        self.admit(now);
    }

    /// `object_store` retries a 503 by itself, so throttling shows only as lateness.
    fn review_crowd(&mut self, now: Instant) {
        let Some(patience) = self.link.overdue_after() else {
            return;
        };
        let (overtaken, latency) = (self.lateness.overtaken, self.estimate().latency);
        let recent = &mut self.lateness.recent;
        recent.retain(|(at, _)| *at + patience >= now);
        let mut overdue = vec![];
        for (ticket, flight) in &mut self.flights {
            let ask = self.requests[ticket].ask;
            // A queue, or a busy thread of ours, delays answers too, but keeps their order.
            let is_overtaken = overtaken > Some(flight.sent + latency / 2);
            if ask.is_typical
                && flight.answered.is_none()
                && is_overtaken
                && now > flight.sent + patience
            {
                overdue.push((*ticket, ask.gets));
                if !std::mem::replace(&mut flight.is_overdue, true) {
                    recent.push_back((now, true));
                }
            }
        }
        let late = recent.iter().filter(|(_, is_late)| *is_late).count();
        let timely = recent.len() - late;
        // A store that has throttled once is believed sooner.
        let per_late = TUNING.timely_per_late * if self.crowd.is_cut() { 3 } else { 1 };
        if timely < 2 || late < 3 || late * per_late < timely {
            if late == 0 && timely >= self.limit() {
                self.lateness.futile_cuts = 0;
            }
            return;
        }
        recent.clear();
        // If fewer requests are as late, their number is not the cause.
        self.lateness.futile_cuts += usize::from(self.gets <= self.limit());
        if self.lateness.futile_cuts > 3 {
            return;
        }
        let by_rate = timely as f64 * latency.div_duration_f64(patience);
        let in_time = self.gets - overdue.iter().map(|(_, gets)| gets).sum::<usize>();
        let served = in_time.max(by_rate as usize);
        // A probe that fails costs this wait again.
        self.crowd.cut(
            served - served / 8,
            now + patience * TUNING.used_per_wasted as u32 / 2,
        );
        // Left alone, each would knock again and again, after ever longer back-offs.
        for (ticket, _) in overdue.into_iter().rev() {
            if self.gets > self.limit() && !self.is_within_floor(ticket) {
                self.send_back(ticket);
            }
        }
    }

    fn is_within_floor(&self, ticket: Ticket) -> bool {
        let request = &self.requests[&ticket];
        let awaited = self.clients[&request.client].awaited_gets;
        request.ask.class > Class::Ahead && awaited <= request.ask.floor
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

    fn review_stragglers(&mut self, now: Instant) {
        let estimate = self.estimate();
        let queue = Duration::from_secs_f64(self.bytes as f64 / estimate.link);
        let may_hedge = !self.crowd.is_cut() && self.bytes <= self.byte_limit();
        let is_line_empty = self.requests.len() == self.flights.len();
        for (ticket, flight) in &mut self.flights {
            let (ask, silence) = (
                self.requests[ticket].ask,
                now.saturating_duration_since(flight.heard),
            );
            // A reader may show nothing of a body until its end.
            let body = (estimate.time_for(ask.bytes) - estimate.latency).max(queue);
            if ask.is_speculative
                && !flight.is_stalled
                && silence > TUNING.silence + 2 * (estimate.latency + body)
            {
                (flight.is_stalled, self.lateness.stalled) = (true, self.lateness.stalled + 1);
                self.signals.push((*ticket, Signal::Stalled));
            }
            let body = flight.answered.map_or(Duration::ZERO, |_| body);
            let is_candidate = may_hedge && ask.is_typical && ask.gets == 1 && !flight.is_hedged;
            // While others wait in line, its place is better given to them.
            if is_candidate
                && (is_line_empty || ask.class == Class::Needed)
                && self.hedge_credit >= TUNING.answers_per_hedge
                && silence > (estimate.latency + body).max(TUNING.back_off / 10)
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
