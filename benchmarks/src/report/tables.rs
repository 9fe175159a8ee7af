//! The text of a report.

use std::collections::BTreeSet;

use super::group::Group;
use crate::engine::Engine;
use crate::markdown::{Table, count, megabytes, millis, or_dash, ratio};
use crate::protocol::Traffic;
use crate::results::QueryResult;

/// What S3 bills for a GET or a HEAD, and for a page of a listing.
const DOLLARS_PER_GET: f64 = 0.40 / 1e6;
const DOLLARS_PER_LIST: f64 = 5.0 / 1e6;

pub(super) fn dollars_per_thousand_runs(traffic: Traffic) -> String {
    let gets = (traffic.gets + traffic.other_requests).saturating_sub(traffic.lists);
    let dollars = gets as f64 * DOLLARS_PER_GET + traffic.lists as f64 * DOLLARS_PER_LIST;
    format!("{:.2}", dollars * 1e3)
}

pub(super) fn method(group: &Group) -> String {
    let listed = |numbers: BTreeSet<usize>| {
        numbers
            .iter()
            .map(usize::to_string)
            .collect::<Vec<_>>()
            .join(" or ")
    };
    let runs = group
        .results()
        .filter(|(_, result)| result.success)
        .map(|(_, result)| result.iterations.len());
    let cpus = group.files.iter().map(|(_, file)| file.context.num_cpus);
    format!(
        "Runs of each query: {}, of which the median is shown. CPUs: {}.\n",
        listed(runs.collect()),
        listed(cpus.collect())
    )
}

pub(super) fn totals(group: &Group) -> Table {
    let figures = [
        "Queries",
        "Total ms",
        "Of which opening",
        "Speed-up",
        "Worst query",
        "CPU ms",
        "GETs",
        "$ per 1,000 runs",
        "Read MB",
        "Peak RSS MB",
    ];
    let mut table = Table::new(&["Engine"], &figures);
    for (engine, file) in &group.files {
        let answered: Vec<_> = file
            .queries
            .iter()
            .filter(|result| result.success)
            .collect();
        let figures = || answered.iter().map(|result| &result.figures);
        let traffic = figures()
            .filter_map(|figures| figures.traffic)
            .reduce(|a, b| a + b);
        let speed_ups = group
            .beside_off(*engine)
            .map(|(query, off, own)| (query, off / own));
        let worst = speed_ups.min_by(|a, b| a.1.total_cmp(&b.1));
        table.push([
            engine.to_string(),
            answered.len().to_string(),
            or_dash(
                answered
                    .iter()
                    .filter_map(|result| result.ms())
                    .reduce(|a, b| a + b),
                millis,
            ),
            or_dash(
                figures()
                    .filter_map(|figures| figures.open_ms)
                    .reduce(|a, b| a + b),
                millis,
            ),
            or_dash(group.speed_up(*engine), ratio),
            or_dash(worst, |(query, speed_up)| {
                format!("{} ({query})", ratio(speed_up))
            }),
            millis(figures().map(|figures| figures.cpu_ms).sum()),
            or_dash(traffic, |traffic| count(traffic.gets)),
            or_dash(traffic, dollars_per_thousand_runs),
            or_dash(traffic, |traffic| megabytes(traffic.bytes)),
            or_dash(
                figures().filter_map(|figures| figures.peak_rss_bytes).max(),
                megabytes,
            ),
        ]);
    }
    table
}

pub(super) type Column = (&'static str, fn(&QueryResult) -> Option<String>);

const COLUMNS: [Column; 14] = [
    ("Of which opening", |r| r.figures.open_ms.map(millis)),
    ("First batch ms", |r| r.figures.first_batch_ms.map(millis)),
    ("CPU ms", |r| Some(millis(r.figures.cpu_ms))),
    ("GETs", |r| {
        r.figures.traffic.map(|traffic| count(traffic.gets))
    }),
    ("LISTs", |r| {
        Some(r.figures.traffic?.lists).filter(|n| *n > 0).map(count)
    }),
    ("Connections", |r| {
        Some(r.figures.traffic?.connections)
            .filter(|n| *n > 0)
            .map(count)
    }),
    ("Hedges", |r| {
        Some(r.figures.hedges).filter(|n| *n > 0).map(count)
    }),
    ("Read MB", |r| {
        r.figures.traffic.map(|traffic| megabytes(traffic.bytes))
    }),
    ("Wasted MB", |r| Some(megabytes(r.figures.wasted_bytes))),
    ("Peak staged MB", |r| {
        Some(megabytes(r.figures.peak_staged_bytes))
    }),
    ("Peak RSS MB", |r| r.figures.peak_rss_bytes.map(megabytes)),
    ("Streamed row groups", |r| {
        Some(r.figures.streamed_row_groups)
            .filter(|n| *n > 0)
            .map(count)
    }),
    ("In flight at drop", |r| {
        r.figures
            .cancellation
            .map(|drop| count(drop.in_flight_at_drop))
    }),
    ("Sent after drop", |r| {
        r.figures
            .cancellation
            .map(|drop| count(drop.requests_after_drop))
    }),
];

pub(super) fn queries(group: &Group) -> Table {
    let is_used = |column: &&Column| {
        group
            .results()
            .any(|(_, result)| column.1(result).is_some())
    };
    let columns: Vec<_> = COLUMNS.iter().filter(is_used).collect();
    let titles: Vec<_> = ["Time ms", "Speed-up"]
        .into_iter()
        .chain(columns.iter().map(|column| column.0))
        .collect();
    let mut table = Table::new(&["Query", "Engine", "In effect"], &titles);
    for query in group.queries() {
        for (engine, result) in group.results().filter(|(_, result)| result.query == query) {
            let mut row = vec![
                query.to_owned(),
                engine.to_string(),
                result.figures.policy.clone().unwrap_or_default(),
            ];
            match result.ms() {
                None => row.push("failed".to_owned()),
                Some(ms) => {
                    let off = group.ms(Engine::OFF, query);
                    row.extend([millis(ms), or_dash(off, |off| ratio(off / ms))]);
                    row.extend(
                        columns
                            .iter()
                            .map(|column| or_dash(column.1(result), |cell| cell)),
                    );
                }
            }
            table.push(row);
        }
    }
    table
}

/// Failures, and the reasons for which a policy did less than it may.
pub(super) fn notes(group: &Group) -> String {
    let mut notes = BTreeSet::new();
    for (engine, result) in group.results() {
        let error = result.error.as_ref().and_then(|error| error.lines().next());
        notes.extend(
            error.map(|error| format!("- `{engine}` failed on {}: {error}\n", result.query)),
        );
        notes.extend(
            result
                .figures
                .fallbacks
                .iter()
                .map(|note| format!("- `{engine}` fell back: {note}\n")),
        );
    }
    let separator = (!notes.is_empty()).then(|| "\n".to_owned());
    notes.into_iter().chain(separator).collect()
}
