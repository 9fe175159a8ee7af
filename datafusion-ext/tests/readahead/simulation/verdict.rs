//! Whether a run ended as it may.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion::common::ScalarValue;
use readahead_sim::Outcome;

use super::client::play;
use super::lake::{Lake, Replacement};
use super::peaks::Peaks;
use super::queries::{Entry, Query};
use super::scenario::{Scenario, Settings};
use super::world::{Change, Moment, Trouble};
use crate::support::*;

/// Beyond twice `off`'s, since a query that starts again has two plans for a moment.
const OPERATORS_SLACK: usize = 32 << 10;
/// All files together, our own state, and the store's log of a run with many retries.
const HEAP_SLACK: usize = 512 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    ReadAhead,
    NothingAhead,
    /// The right rows, although a request failed.
    Recovered,
    /// The rows of a file's replacement.
    NewRows,
    /// An error that names a file that was replaced.
    Replaced,
    /// A clear error, where `off` fails too.
    FailsAsOff,
    Dropped,
}

impl Ending {
    pub(super) const ALL: [Self; 7] = [
        Self::ReadAhead,
        Self::NothingAhead,
        Self::Recovered,
        Self::NewRows,
        Self::Replaced,
        Self::FailsAsOff,
        Self::Dropped,
    ];
}

pub(super) struct Judge<'a> {
    lake: &'a Lake,
    prints_requests: bool,
    /// Seeds share these, so that `off` runs only when one needs an excuse.
    right_rows: HashMap<(&'static str, Option<Replacement>), Rows>,
    peaks_of_off: HashMap<(&'static str, Settings), Peaks>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(lake: &'a Lake, prints_requests: bool) -> Self {
        Self {
            lake,
            prints_requests,
            right_rows: HashMap::new(),
            peaks_of_off: HashMap::new(),
        }
    }

    /// Panics if the run is at fault.
    pub(super) fn try_case(&mut self, scenario: &Scenario) -> Ending {
        let played = play(scenario, self.lake, self.prints_requests);
        let replacement = match scenario.world.change {
            Some((_, Change::Replace(replacement))) if played.has_changed => Some(replacement),
            _ => None,
        };
        let mut has_new_rows = false;
        for answer in &played.answers {
            if !self.is_right(scenario.query, None, &answer.rows) {
                self.assert_new(scenario, replacement, &answer.rows);
                has_new_rows = true;
            }
        }
        if let (Some((Moment::BeforeQuery, _)), Some(Ok(()))) = (scenario.world.change, &played.end)
        {
            let rows = &played.answers.last().unwrap().rows;
            let is_fresh = self.is_right(scenario.query, replacement, rows);
            assert!(is_fresh, "the rows from before the statement: {rows:?}");
        }
        self.assert_memory(scenario, played.peaks);
        match &played.end {
            None => Ending::Dropped,
            Some(Err(error)) => self.excuse(scenario, replacement, &error.to_string()),
            Some(Ok(())) if has_new_rows => Ending::NewRows,
            Some(Ok(())) => {
                if played
                    .requests
                    .iter()
                    .any(|request| request.outcome == Outcome::Failed)
                {
                    Ending::Recovered
                } else if played
                    .answers
                    .iter()
                    .any(|answer| answer.metrics.bytes_ahead > 0)
                {
                    Ending::ReadAhead
                } else {
                    Ending::NothingAhead
                }
            }
        }
    }

    fn assert_new(&mut self, scenario: &Scenario, replacement: Option<Replacement>, rows: &Rows) {
        let Some(replacement) = replacement else {
            panic!("wrong rows: {rows:?}");
        };
        assert!(
            self.is_right(scenario.query, Some(replacement), rows),
            "neither the old rows nor the new: {rows:?}"
        );
    }

    /// Against the limits, and against what `off` needs with nothing in its way.
    fn assert_memory(&mut self, scenario: &Scenario, peaks: Peaks) {
        let limit = |name| scenario.size(name).unwrap_or(usize::MAX);
        assert!(
            peaks.read_ahead <= limit("readahead.max_memory"),
            "{peaks:?}"
        );
        assert!(peaks.cache <= limit("readahead.cache"), "{peaks:?}");
        // With more partitions, what operators hold depends on the order in which batches come.
        let has_other_rows = matches!(scenario.world.change, Some((_, Change::Replace(_))));
        if !scenario.query.needs_memory || scenario.partitions > 1 || has_other_rows {
            return;
        }
        let calm = scenario.calm_alike();
        let key = (calm.query.template, calm.settings.clone());
        let off =
            *(self.peaks_of_off.entry(key)).or_insert_with(|| play(&calm, self.lake, false).peaks);
        assert!(
            peaks.operators <= 2 * off.operators + OPERATORS_SLACK
                && peaks.heap <= off.heap + HEAP_SLACK,
            "{peaks:?} against {off:?}"
        );
    }

    fn excuse(&self, scenario: &Scenario, replacement: Option<Replacement>, error: &str) -> Ending {
        let is_bug = error.contains("Internal error") || error.contains("panic");
        assert!(!is_bug, "{error}");
        if replacement.is_some_and(|(path, _)| error.contains(path)) {
            return Ending::Replaced;
        }
        let off_fails = |scenario: &Scenario| self.rows_under_off(scenario).is_none();
        assert!(
            // Which requests meet that trouble depends on those that came before.
            scenario.world.troubles.iter().any(Trouble::is_flaky)
                || off_fails(scenario)
                || without_lucky_limit(scenario).is_some_and(|whole| off_fails(&whole)),
            "`off` passes, yet: {error}"
        );
        let mut places = scenario
            .query
            .tables
            .iter()
            .map(|table| table.location().trim_end_matches('/'));
        assert!(
            places.any(|place| error.contains(place)),
            "no file or folder is named: {error}"
        );
        Ending::FailsAsOff
    }

    /// `None` if it fails. It may panic on a file that was replaced under it.
    fn rows_under_off(&self, scenario: &Scenario) -> Option<Rows> {
        let off = || play(&scenario.under_off(), self.lake, self.prints_requests);
        let mut played = catch_unwind(AssertUnwindSafe(off)).ok()?;
        played.end?.ok()?;
        played.answers.pop().map(|answer| answer.rows)
    }

    fn is_right(&mut self, query: Query, replacement: Option<Replacement>, rows: &Rows) -> bool {
        let (rows, right) = (
            comparable(rows.clone()),
            self.right_rows(query, replacement),
        );
        let Some(whole) = query.without_limit().filter(|_| picks_any_rows(query)) else {
            return rows == *right;
        };
        let has_right_count = rows.0.len() == right.0.len();
        let candidates = self.right_rows(whole, replacement);
        has_right_count
            && rows.0.is_sorted_by(|a, b| a < b)
            && rows.0.iter().all(|row| candidates.0.contains(row))
    }

    fn right_rows(&mut self, query: Query, replacement: Option<Replacement>) -> &Rows {
        self.right_rows
            .entry((query.template, replacement))
            .or_insert_with(|| {
                let mut calm = Scenario::calm(query);
                calm.world.change =
                    replacement.map(|new| (Moment::BeforeQuery, Change::Replace(new)));
                let mut played = play(&calm, self.lake, false);
                played.end.unwrap().unwrap();
                comparable(played.answers.remove(0).rows)
            })
    }
}

fn picks_any_rows(query: Query) -> bool {
    query.without_limit().is_some() && !query.template.contains("ORDER BY")
}

/// Partitions race to fill a limit, and so do footers that are read while planning. Then it is
/// luck whether `off` stops short of a damaged range, and what counts is whether it could read all.
fn without_lucky_limit(scenario: &Scenario) -> Option<Scenario> {
    let plans_from_footers = matches!(scenario.entry, Entry::Url | Entry::RegisterParquet);
    let has_many_files = scenario
        .query
        .tables
        .iter()
        .any(|table| table.location().ends_with('/'));
    let is_race = scenario.partitions > 1 || plans_from_footers && has_many_files;
    let has_damage = scenario.world.troubles.iter().any(Trouble::is_lasting);
    let query = scenario
        .query
        .without_limit()
        .filter(|_| is_race && has_damage)?;
    Some(Scenario {
        query,
        ..scenario.clone()
    })
}

/// Sorted, and with one type for `payload`, whether its schema was declared or inferred.
fn comparable(mut rows: Rows) -> Rows {
    for value in rows.0.iter_mut().flatten() {
        if let ScalarValue::BinaryView(bytes) = value {
            *value = ScalarValue::Binary(bytes.take());
        }
    }
    rows.sorted()
}
