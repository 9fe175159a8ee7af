//! Everything that is left out of the comparison.

use std::sync::LazyLock;

use regex::Regex;

use crate::scratch::Scratch;
use crate::shared::engine::Rows;

const OURS: &str = r"readahead_\w+";
const TIMINGS: &str = r"\w*elapsed\w*|\w+_time|time_\w+|\w+_timestamp";
const IO_COUNTERS: &str = r"bytes_scanned|scan_efficiency_ratio|predicate_cache_\w+";

/// Makes rows look as the corpus expects: without our settings and metrics, and with
/// its name for the checkout.
pub(crate) fn as_upstream(mut rows: Rows) -> Rows {
    static METRICS: LazyLock<Regex> = LazyLock::new(|| metrics_named(OURS));
    rows.retain(|row| !row.first().is_some_and(|key| key.starts_with("readahead.")));
    for cell in rows.iter_mut().flatten() {
        if cell.contains(Scratch::root()) {
            *cell = cell.replace(Scratch::root(), "WORKSPACE_ROOT");
        }
        remove(&METRICS, cell);
    }
    rows
}

/// Removes what `EXPLAIN ANALYZE` says of time and I/O.
pub(crate) fn without_timings_and_io(mut rows: Rows) -> Rows {
    static METRICS: LazyLock<Regex> =
        LazyLock::new(|| metrics_named(&format!("{TIMINGS}|{IO_COUNTERS}")));
    if rows
        .first()
        .is_some_and(|row| row.first().is_some_and(|cell| cell == "Plan with Metrics"))
    {
        rows.retain(|row| row[0] != "Duration");
        for cell in rows.iter_mut().flatten() {
            remove(&METRICS, cell);
        }
    }
    rows
}

/// Removes the file that we name in the error about a footer.
pub(crate) fn without_file_name(error: String) -> String {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"Cannot read \S+ as Parquet\ncaused by\n").unwrap());
    NAME.replace_all(&error, "").into_owned()
}

/// Matches `name=value` or `name{labels}=value`, and the comma after it.
fn metrics_named(names: &str) -> Regex {
    Regex::new(&format!(r"\b(?:{names})(?:\{{[^}}]*\}})?=[^,\]]*(?:, )?")).unwrap()
}

fn remove(metrics: &Regex, cell: &mut String) {
    if let Some(start) = cell.find("metrics=[") {
        let kept = metrics.replace_all(&cell[start..], "").replace(", ]", "]");
        cell.replace_range(start.., &kept);
    }
}
