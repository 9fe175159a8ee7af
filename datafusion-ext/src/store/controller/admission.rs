//! May this request start?

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::{Ask, Class, ClientState, Controller, Flight, Signal, Ticket};
use crate::policy::TUNING;

impl Controller {
    /// The GETs that may be in flight, but for stock's floor.
    pub(in crate::store) fn limit(&self) -> usize {
        let allowed = self.limits.requests.min(self.limits.connections);
        allowed.min(self.crowd.limit())
    }

    /// The bytes that the link delivers well before a request would time out. A link
    /// with room delivers them sooner, which raises this.
    pub(super) fn byte_limit(&self) -> u64 {
        let estimate = self.estimate();
        let time = (TUNING.drain_time).max(estimate.latency * TUNING.round_trips_to_fill);
        (estimate.link * time.as_secs_f64()) as u64
    }

    /// Stock's many footers at once are no right on a store that has shown it takes fewer.
    pub(super) fn floor(&self, ask: &Ask) -> usize {
        match ask.class {
            Class::Opening if self.crowd.is_certain() => 1,
            _ => ask.floor,
        }
    }

    /// Read-ahead never gets the last quarter of the limit, and a client always gets
    /// what stock would have. Otherwise a decoder could wait for read-ahead that
    /// hangs on a range which nobody will ask for.
    fn has_slot(&self, ask: &Ask, client: &ClientState) -> bool {
        let (limits, limit) = (self.limits, self.limit());
        let limit = match ask.class {
            Class::Alone => return self.gets == 0,
            Class::Ahead => return self.gets + ask.gets <= limit - limit.div_ceil(4),
            _ if client.awaited_gets < self.floor(ask) => limits.requests,
            Class::Needed if !self.crowd.is_cut() => limits.requests.min(limits.connections),
            _ => limit,
        };
        self.gets + ask.gets <= limit || self.gets == 0
    }

    fn has_room_on_link(&self, ask: &Ask) -> bool {
        ask.class >= Class::Needed || self.bytes == 0 || self.bytes + ask.bytes <= self.byte_limit()
    }

    /// Starts what may start: the highest class first, and of the client that has least.
    pub(super) fn admit(&mut self, now: Instant) {
        while !self.is_one_alone {
            let (mut best, mut blocked) = (None, None);
            for client in self.clients.values() {
                let Some(&(class, ticket)) = client.waiting.last() else {
                    continue;
                };
                let ask = &self.requests[&ticket.0].ask;
                if !self.has_slot(ask, client) {
                    blocked = blocked.max(Some(class));
                } else if self.has_room_on_link(ask) {
                    best = best.max(Some((class, Reverse(client.gets), ticket)));
                }
            }
            if blocked.is_some() {
                self.crowded_at = Some(now);
            }
            match best {
                _ if blocked > Some(Class::Ahead) && self.make_way(blocked) => {}
                Some((class, _, Reverse(ticket)))
                    if blocked != Some(Class::Alone)
                        && (class > Class::Ahead || blocked <= Some(class)) =>
                {
                    self.start(ticket, now);
                }
                _ => return,
            }
        }
    }

    /// Stops the requests that nobody should wait for. Returns whether there were any.
    fn make_way(&mut self, blocked: Option<Class>) -> bool {
        let is_alone = blocked == Some(Class::Alone);
        if !is_alone && self.lateness.stalled == 0 {
            return false;
        }
        let in_the_way = self.flights.iter().filter(|(ticket, flight)| {
            flight.is_stalled || (is_alone && self.requests[ticket].ask.class == Class::Ahead)
        });
        let in_the_way: Vec<_> = in_the_way
            .map(|(t, flight)| (*t, flight.is_stalled))
            .collect();
        for &(ticket, is_stalled) in &in_the_way {
            self.land(ticket);
            if let Some(request) = self.requests.get_mut(&ticket).filter(|_| is_stalled) {
                request.ask.class = Class::Ahead;
            }
            self.send_back(ticket);
        }
        !in_the_way.is_empty()
    }

    pub(super) fn enqueue(&mut self, ticket: Ticket) {
        let request = &self.requests[&ticket];
        let client = self.clients.entry(request.client).or_default();
        client.waiting.insert((request.ask.class, Reverse(ticket)));
    }

    fn start(&mut self, ticket: Ticket, now: Instant) {
        let (client, ask) = (self.requests[&ticket].client, self.requests[&ticket].ask);
        let client = self.clients.entry(client).or_default();
        client.waiting.remove(&(ask.class, Reverse(ticket)));
        client.gets += ask.gets;
        client.awaited_gets += if ask.class > Class::Ahead {
            ask.gets
        } else {
            0
        };
        let flight = Flight {
            sent: now,
            peers: self.gets,
            must_connect: self.gets + ask.gets > self.connections,
            answered: None,
            heard: now,
            looked: (now, Duration::ZERO),
            received: 0,
            is_hedged: false,
            is_stalled: false,
            is_slow: false,
            is_overdue: false,
        };
        self.flights.insert(ticket, flight);
        (self.gets, self.bytes) = (self.gets + ask.gets, self.bytes + ask.bytes);
        self.connections = self.connections.max(self.gets);
        self.is_one_alone = ask.class == Class::Alone;
        self.signals.push((ticket, Signal::Start));
    }

    /// Takes a request out of flight, if it is in flight.
    pub(super) fn land(&mut self, ticket: Ticket) {
        let Some(flight) = self.flights.remove(&ticket) else {
            return;
        };
        let (client, ask) = (self.requests[&ticket].client, self.requests[&ticket].ask);
        let client = self.clients.entry(client).or_default();
        client.gets -= ask.gets;
        client.awaited_gets -= if ask.class > Class::Ahead {
            ask.gets
        } else {
            0
        };
        self.gets -= ask.gets;
        self.bytes -= ask.bytes.saturating_sub(flight.received);
        self.lateness.stalled -= usize::from(flight.is_stalled);
        self.is_one_alone &= ask.class != Class::Alone;
    }

    /// Aborts a request in flight, and puts it in line again.
    pub(super) fn send_back(&mut self, ticket: Ticket) {
        self.land(ticket);
        self.connections = self.connections.saturating_sub(1);
        self.enqueue(ticket);
        self.signals.push((ticket, Signal::Stop));
    }
}
