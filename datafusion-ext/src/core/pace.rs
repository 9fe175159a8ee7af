//! Spreads a burst of read-ahead over time.
//!
//! Requests that start together share the link and end together, so the decoder
//! would wait for the last byte of the window before it gets the first.

use std::time::{Duration, Instant};

use super::Conditions;
use crate::policy::TUNING;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// Nothing is read ahead before this.
    head_start: Option<Instant>,
    /// When the latest burst began, and its bytes so far.
    burst: Option<(Instant, u64)>,
}

impl Pace {
    /// Leaves the link to the first batch until `end`. Only the first call counts.
    pub(super) fn give_head_start(&mut self, end: Instant) {
        self.head_start.get_or_insert(end);
    }

    /// When to send `bytes` more.
    pub(super) fn start_of(&mut self, bytes: u64, conditions: &Conditions) -> Instant {
        // A small request has the link for this long before more join it.
        let situation = &conditions.situation;
        let step = situation.transfer_time(TUNING.small_request);
        self.start_in_steps(bytes, step.min(situation.latency / 4), conditions.now)
    }

    /// What a burst has sent doubles with each `step`, so that it soon fills any link.
    fn start_in_steps(&mut self, bytes: u64, step: Duration, now: Instant) -> Instant {
        let now = self.head_start.map_or(now, |end| end.max(now));
        let due = |(began, sent): (Instant, u64)| {
            began + step.mul_f64((sent as f64 / TUNING.first_burst as f64).max(1.0).log2())
        };
        let going_on = self.burst.filter(|burst| due(*burst) + step > now);
        let (began, sent) = going_on.unwrap_or((now, 0));
        self.burst = Some((began, sent + bytes));
        due((began, sent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(10);

    fn delays(pace: &mut Pace, requests: usize, now: Instant) -> Vec<u128> {
        let delay = |_| (pace.start_in_steps(TUNING.first_burst, STEP, now) - now).as_millis();
        (0..requests).map(delay).collect()
    }

    #[test]
    fn a_burst_doubles_with_each_step_and_is_then_forgotten() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        assert_eq!(
            delays(&mut pace, 9, now),
            [0, 0, 10, 15, 20, 23, 25, 28, 30]
        );
        assert_eq!(delays(&mut pace, 3, now + 5 * STEP), [0, 0, 10]);
    }

    #[test]
    fn a_head_start_is_given_once() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        pace.give_head_start(now + STEP);
        pace.give_head_start(now + 9 * STEP);
        assert_eq!(delays(&mut pace, 3, now), [10, 10, 20]);
    }
}
