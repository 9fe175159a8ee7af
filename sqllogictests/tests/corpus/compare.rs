//! Judges each record of a file: equal, different, skipped or unstable.

use std::collections::BTreeMap;

use datafusion_readahead::Tables;

use crate::known;
use crate::run::{Outcome, Subject, run};
use crate::script::{Script, Sql, Step};
use crate::shared::engine::Rows;
use crate::shared::setup::Setup;
use crate::tally::Tally;

/// How often stock is run again to see whether it varies where a policy differs.
const STOCK_RERUNS: u64 = 12;

type Answer = Result<Rows, String>;

/// The answers of one record that aren't the oracle's.
type Dissent = Vec<(Setup, Answer)>;

/// The first of `setups` runs every record. The others leave out the read-only
/// queries that scan no Parquet, which are most of the time and which no policy sees.
pub(crate) fn compare(script: &Script, setups: &[Setup]) -> Tally {
    let steps = script.steps();
    let mut tally = Tally::default();
    if !script.can_be_set_up() {
        tally.lacking_data = steps.iter().filter(|step| step.sql.is_some()).count();
        return tally;
    }
    let oracle = run(script, &steps, Subject::Stock, |_| true);
    let changes_state: Vec<_> = (steps.iter())
        .map(|step| !step.sql.as_ref().is_some_and(Sql::is_read_only))
        .collect();
    let scans = |index: usize| oracle[index].as_ref().is_some_and(|o| o.scanned_parquet);

    let mut dissents = BTreeMap::<usize, Dissent>::new();
    for (position, &setup) in setups.iter().enumerate() {
        let wanted = |index| position == 0 || changes_state[index] || scans(index);
        let outcomes = run(script, &steps, Subject::Extension(setup), wanted);
        for (index, outcome) in outcomes.into_iter().enumerate() {
            let Some(outcome) = outcome else { continue };
            tally.add_activity(setup, outcome.activity);
            if position == 0 && outcome.as_corpus_expects {
                tally.expected_with_extension += 1;
            }
            if outcome.answer != *answer(&oracle, index) {
                let dissent = dissents.entry(index).or_default();
                dissent.push((setup, outcome.answer));
            }
        }
    }
    let unstable = take_unstable(script, &steps, &oracle, &changes_state, &mut dissents);

    for (index, (step, outcome)) in steps.iter().zip(&oracle).enumerate() {
        let (Some(sql), Some(outcome)) = (&step.sql, outcome) else {
            continue;
        };
        tally.expected_in_stock += usize::from(outcome.as_corpus_expects);
        let (dissent, known) = (dissents.get(&index), known::difference_at(&sql.location));
        if let Some(known) = known.filter(|_| !sql.lacks_data) {
            let fits = |(setup, answer): &(Setup, Answer)| {
                setup.tables == Tables::Lake && format!("{answer:?}").contains(known.answer)
            };
            match dissent {
                Some(dissent) if dissent.iter().all(fits) => {
                    tally.on_purpose += 1;
                    (tally.notes).push(format!("{}: {}", sql.location, known.reason));
                }
                Some(dissent) => (tally.differences).push(describe(sql, &outcome.answer, dissent)),
                None => (tally.differences).push(format!("{} no longer differs", sql.location)),
            }
        } else if let Some(dissent) = dissent {
            (tally.differences).push(describe(sql, &outcome.answer, dissent));
        } else if unstable.contains(&index) {
            tally.unstable += 1;
            tally.notes.push(format!("{}: unstable", sql.location));
        } else if sql.lacks_data {
            tally.lacking_data += 1;
        } else if let (Err(error), false) = (&outcome.answer, sql.expects_error) {
            tally.failing_in_stock += 1;
            let error = error.lines().next().unwrap_or_default();
            tally.notes.push(format!("{}: {error}", sql.location));
        } else {
            tally.equal += 1;
            tally.scanned_parquet += usize::from(outcome.scanned_parquet);
        }
    }
    tally
}

fn answer(outcomes: &[Option<Outcome>], index: usize) -> &Answer {
    &outcomes[index].as_ref().expect("the record ran").answer
}

/// Takes from `dissents` the records on which stock disagrees with itself.
fn take_unstable(
    script: &Script,
    steps: &[Step],
    oracle: &[Option<Outcome>],
    changes_state: &[bool],
    dissents: &mut BTreeMap<usize, Dissent>,
) -> Vec<usize> {
    let mut unstable = Vec::new();
    for rerun in 0..STOCK_RERUNS {
        let Some(&last) = dissents.keys().last() else {
            break;
        };
        let subject = match rerun % 4 {
            0 => Subject::Stock,
            _ => Subject::Perturbed(rerun),
        };
        let wanted = |index| index <= last && changes_state[index] || dissents.contains_key(&index);
        let again = run(script, steps, subject, wanted);
        dissents.retain(|&index, dissent| {
            let first = answer(oracle, index);
            let variation = Distance::between(first, answer(&again, index));
            let excused = (dissent.iter()).all(|(_, a)| Distance::between(first, a) <= variation);
            if excused {
                unstable.push(index);
            }
            !excused
        });
    }
    unstable
}

/// Stock's variation excuses only a difference that goes no further: rows that it
/// merely reorders must still all be there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    None,
    Order,
    Values,
    RowCount,
    Failure,
}

impl Distance {
    fn between(a: &Answer, b: &Answer) -> Self {
        let sorted = |rows: &Rows| {
            let mut rows = rows.clone();
            rows.sort_unstable();
            rows
        };
        match (a, b) {
            _ if a == b => Self::None,
            (Ok(a), Ok(b)) if a.len() != b.len() => Self::RowCount,
            (Ok(a), Ok(b)) if sorted(a) == sorted(b) => Self::Order,
            (Ok(_), Ok(_)) | (Err(_), Err(_)) => Self::Values,
            _ => Self::Failure,
        }
    }
}

fn describe(sql: &Sql, oracle: &Answer, dissent: &Dissent) -> String {
    let lines = |answer: &Answer| match answer {
        Ok(rows) => rows.iter().map(|row| row.join(" ")).collect(),
        Err(error) => vec![error.clone()],
    };
    let setups: Vec<_> = dissent.iter().map(|(setup, _)| setup.to_string()).collect();
    let (stock, ours) = (lines(oracle), lines(&dissent[0].1));
    let row = stock.iter().zip(&ours).take_while(|(a, b)| a == b).count();
    let show = |lines: &[String]| lines.get(row).cloned().unwrap_or("(no more rows)".into());
    format!(
        "DIFFERS {} under {}\n{}\nrow {row} of stock's {}: {}\nrow {row} of our {}: {}\n",
        sql.location,
        setups.join("; "),
        sql.text,
        stock.len(),
        show(&stock),
        ours.len(),
        show(&ours),
    )
}
