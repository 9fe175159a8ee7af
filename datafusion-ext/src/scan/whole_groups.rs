//! `batched` and `pipelined`: one call at a time, for whole row groups.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::cut::STOCK_GAP;
use super::request::Purpose;
use super::source::Source;
use super::{File, Scan};
use crate::memory::Charge;

impl Scan {
    /// Fetches what the decoder lacks, and the next row groups with it.
    pub(super) fn start_batched(&self, file: &mut File, missing: Vec<Range<u64>>, buffered: u64) {
        if !missing.is_empty() {
            let ahead =
                self.charge_later_groups(file, missing.last().map(|last| last.end), buffered);
            let purpose = if ahead.is_empty() {
                Purpose::Demand
            } else {
                Purpose::Both
            };
            start_call(file, missing, ahead, purpose);
        }
    }

    /// Fetches the next row groups in the background. Returns whether it did.
    pub(super) fn start_pipelined(&self, source: &Arc<Source>, buffered: u64) -> bool {
        let mut state = self.state.lock();
        // Topping up after every row group would cost a round trip for each.
        let is_half_free = buffered + self.account.staged() <= self.settings.budget / 2;
        let Some((file, _)) = state.file(source).filter(|_| is_half_free) else {
            return false;
        };
        if !self.reads_ahead(source)
            || file.schedule.later_groups(&file.buffer).next().is_none()
            || file.buffer.has_request_in_flight()
        {
            return false;
        }
        let ahead = self.charge_later_groups(file, None, buffered);
        let has_started = !ahead.is_empty();
        if has_started {
            start_call(file, vec![], ahead, Purpose::Ahead(Instant::now()));
        }
        has_started
    }

    /// The next row groups that fit the budget beside the `buffered` one, for a
    /// call whose other ranges stop at `end`.
    fn charge_later_groups(
        &self,
        file: &mut File,
        mut end: Option<u64>,
        buffered: u64,
    ) -> Vec<(Range<u64>, Charge)> {
        let mut ahead = vec![];
        for chunks in file.schedule.later_groups(&file.buffer) {
            // The store fetches small gaps too, so each run pays for the one before it.
            let runs = chunks.chunk_by(|a, b| a.end == b.start).map(|run| {
                let run = run[0].start..run[run.len() - 1].end;
                let gap = end
                    .replace(run.end)
                    .and_then(|end| run.start.checked_sub(end));
                let held = run.end - run.start + gap.filter(|gap| *gap <= STOCK_GAP).unwrap_or(0);
                (run, held)
            });
            let runs: Vec<_> = runs.collect();
            let held = runs.iter().map(|(_, held)| held).sum::<u64>();
            if buffered + self.account.staged() + held > self.settings.budget {
                break;
            }
            let Some(mut charge) = self.account.charge(held, self.settings.max_memory) else {
                break;
            };
            for (run, held) in runs {
                let charge = charge.split(held, run.end - run.start);
                ahead.push((run, charge));
            }
        }
        ahead
    }
}

fn start_call(
    file: &mut File,
    mut ranges: Vec<Range<u64>>,
    ahead: Vec<(Range<u64>, Charge)>,
    purpose: Purpose,
) {
    ranges.extend(ahead.iter().map(|(range, _)| range.clone()));
    ranges.sort_by_key(|range| range.start);
    let mut charges: HashMap<_, _> = ahead.into_iter().collect();
    for piece in file.source.request(ranges, purpose) {
        let charge = charges.remove(&piece.range);
        file.buffer.insert(piece, charge);
    }
}
