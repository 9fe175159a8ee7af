//! The controller's rules, without a request.

use super::*;

const MS: Duration = Duration::from_millis(1);
const MB: u64 = 1_000_000;

struct Bench {
    controller: Controller,
    now: Instant,
}

impl Bench {
    fn new(requests: usize, connections: usize) -> Self {
        let limits = Limits {
            requests,
            connections,
        };
        Self {
            controller: Controller::new(limits, false),
            now: Instant::now(),
        }
    }

    fn unlimited() -> Self {
        Self::new(usize::MAX, usize::MAX)
    }

    fn signalled(&mut self, wanted: Signal) -> Vec<Ticket> {
        let signals = self
            .controller
            .signals
            .extract_if(.., |(_, s)| *s == wanted);
        signals.map(|(ticket, _)| ticket).collect()
    }

    /// Returns the requests that start.
    fn ask(&mut self, client: u64, class: Class, count: usize, bytes: u64) -> Vec<Ticket> {
        let ask = Ask {
            class,
            gets: 1,
            bytes,
            floor: 1,
            is_speculative: class == Class::Ahead,
            is_typical: true,
        };
        for _ in 0..count {
            self.controller.ask(client, ask, self.now);
        }
        self.signalled(Signal::Start)
    }

    fn finish(&mut self, tickets: &[Ticket]) {
        for ticket in tickets {
            self.controller.answered(*ticket, self.now);
            self.controller.leave(*ticket, self.now);
        }
    }

    fn review_after(&mut self, ms: u32) {
        self.review_late(ms, Duration::ZERO);
    }

    /// Every request's task runs, `delay` later than it meant to. The last has them judged.
    fn review_late(&mut self, ms: u32, delay: Duration) {
        self.now += ms * MS;
        for flight in self.controller.flights.values_mut() {
            flight.look(delay, self.now);
        }
        self.controller.review(Ticket(0), delay, self.now);
    }
}

#[test]
fn read_ahead_leaves_a_quarter_of_the_limit_for_decoders() {
    for (max, ahead) in [(1, 0), (2, 1), (8, 6)] {
        let mut bench = Bench::new(max, usize::MAX);
        assert_eq!(bench.ask(0, Class::Ahead, 20, 1).len(), ahead);
        assert_eq!(bench.ask(0, Class::Needed, 20, 1).len(), max - ahead);
    }
}

#[test]
fn only_max_requests_denies_a_partition_what_stock_would_have() {
    for (max, started) in [(usize::MAX, 50), (20, 20)] {
        let mut bench = Bench::new(max, 4);
        let all = (0..50).flat_map(|client| bench.ask(client, Class::Needed, 3, 1));
        assert_eq!(all.count(), (started + 2).min(max));
    }
}

#[test]
fn a_newcomer_passes_a_client_with_a_backlog() {
    let mut bench = Bench::new(4, usize::MAX);
    let running = bench.ask(0, Class::Needed, 10, 1);
    bench.ask(1, Class::Needed, 1, 1);
    bench.finish(&running[..1]);
    assert_eq!(bench.signalled(Signal::Start), [Ticket(11)]);
}

#[test]
fn refusals_lower_the_limit_to_what_the_store_serves() {
    let mut bench = Bench::unlimited();
    for ticket in &bench.ask(0, Class::Ahead, 40, 1)[4..] {
        assert_eq!(bench.controller.failed(*ticket, bench.now), Some(true));
        bench.controller.leave(*ticket, bench.now);
    }
    assert_eq!(bench.controller.limit(), 4);
}

#[test]
fn a_lone_error_is_not_pressure() {
    let mut bench = Bench::unlimited();
    let lone = bench.ask(0, Class::Needed, 1, 1)[0];
    assert_eq!(bench.controller.failed(lone, bench.now), None);
    assert_eq!(bench.controller.limit(), TUNING.first_requests);
}

#[test]
fn a_last_attempt_has_the_store_to_itself() {
    let mut bench = Bench::unlimited();
    let ahead = bench.ask(0, Class::Ahead, 5, 1);
    let alone = bench.ask(1, Class::Alone, 1, 1);
    assert_eq!(
        (alone.len(), bench.signalled(Signal::Stop)),
        (1, ahead.clone())
    );
    assert!(bench.ask(2, Class::Needed, 1, 1).is_empty());
    bench.finish(&alone);
    assert_eq!(bench.signalled(Signal::Start).len(), ahead.len() + 1);
}

#[test]
fn answers_that_are_a_back_off_late_mean_throttling() {
    let mut bench = Bench::unlimited();
    let first = bench.ask(0, Class::Opening, 1000, 1);
    bench.now += 100 * MS;
    bench.finish(&first[..40]);
    let next = bench.signalled(Signal::Start);
    bench.review_after(90);
    assert_eq!(bench.signalled(Signal::Stop), [], "it may be a queue");
    bench.now += 10 * MS;
    bench.finish(&next);
    bench.review_after(10);
    assert_eq!(bench.signalled(Signal::Stop).len(), first.len() - 40);
    assert_eq!(bench.controller.limit(), 35);
}

#[test]
fn a_store_that_is_slow_for_all_is_neither_throttling_nor_hedged() {
    let mut bench = Bench::unlimited();
    let usual = bench.ask(0, Class::Ahead, 60, 1);
    bench.now += 50 * MS;
    bench.finish(&usual);
    bench.now += 1000 * MS;
    bench.ask(0, Class::Ahead, 60, 1);
    (0..40).for_each(|_| bench.review_after(100));
    assert_eq!(bench.controller.signals, []);
}

#[test]
fn a_straggler_is_hedged_once() {
    let mut bench = Bench::unlimited();
    let running = bench.ask(0, Class::Ahead, 60, 1);
    bench.now += 50 * MS;
    bench.finish(&running[1..]);
    bench.review_after(40);
    assert_eq!(bench.controller.signals, []);
    (0..5).for_each(|_| bench.review_after(20));
    assert_eq!(bench.controller.signals, [(running[0], Signal::Hedge)]);
}

#[test]
fn an_answer_that_may_be_waiting_for_a_busy_thread_is_not_late() {
    let mut bench = Bench::unlimited();
    let running = bench.ask(0, Class::Ahead, 60, 1);
    bench.now += 50 * MS;
    bench.finish(&running[1..]);
    bench.now += 200 * MS;
    bench.controller.review(Ticket(0), MS, bench.now);
    assert_eq!(bench.controller.signals, [], "its task has not run yet");
    bench.review_late(20, 100 * MS);
    assert_eq!(bench.controller.signals, []);
    bench.review_after(200);
    assert_eq!(bench.controller.signals, [(running[0], Signal::Hedge)]);
}

#[test]
fn a_request_that_moves_is_never_stalled() {
    let mut bench = Bench::unlimited();
    let [moving, silent] = bench.ask(0, Class::Ahead, 2, 50 * MB)[..] else {
        panic!("both start");
    };
    bench.controller.hurry(silent, 1, bench.now);
    bench.controller.answered(moving, bench.now);
    for _ in 0..9 {
        bench.review_after(1000);
        bench.controller.received(moving, 5 * MB, bench.now);
    }
    bench.review_after(1000);
    assert_eq!(bench.signalled(Signal::Stalled), []);
    bench.finish(&[moving]);
    bench.review_after(20_000);
    assert_eq!(bench.signalled(Signal::Stalled), [silent]);
}

#[test]
fn a_thin_link_gets_one_or_two_requests() {
    let mut bench = Bench::unlimited();
    let burst = bench.ask(0, Class::Ahead, 40, MB);
    assert_eq!(burst.len(), 40);
    for ticket in &burst {
        bench.controller.answered(*ticket, bench.now);
    }
    for _ in 0..3 {
        bench.now += 400 * MS;
        for ticket in &burst {
            bench.controller.received(*ticket, 5000, bench.now);
        }
        bench.review_after(0);
    }
    assert!(bench.signalled(Signal::Stop).len() >= 38);
    assert!(bench.signalled(Signal::Start).len() <= 1);
}
