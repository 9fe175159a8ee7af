//! Sets two runs side by side.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::markdown::{Table, count, megabytes, millis, or_dash, ratio};
use crate::results::{QueryResult, Results, files_in};

/// The threshold of upstream's `compare.py`.
const NOISE: f64 = 0.05;

pub(crate) fn compare(baseline: &Path, other: &Path) -> Result<String> {
    let mut text = String::new();
    for a in files_in(baseline)? {
        let b = if a == baseline {
            other.to_owned()
        } else {
            other.join(a.strip_prefix(baseline)?)
        };
        if b.is_file() {
            let table = table(&Results::read(&a)?, &Results::read(&b)?);
            writeln!(text, "A: {}\nB: {}\n\n{table}", a.display(), b.display())?;
        }
    }
    let (baseline, other) = (baseline.display(), other.display());
    ensure!(
        !text.is_empty(),
        "{baseline} and {other} have no result file in common"
    );
    Ok(text)
}

fn table(baseline: &Results, other: &Results) -> Table {
    let figures = ["A ms", "B ms", "Change", "A GETs", "B GETs", "A MB", "B MB"];
    let mut table = Table::new(&["Query"], &figures);
    let (mut total_a, mut total_b) = (0.0, 0.0);
    for a in &baseline.queries {
        let Some(b) = other.find(&a.query) else {
            continue;
        };
        let times = a.ms().zip(b.ms());
        if let Some((a, b)) = times {
            total_a += a;
            total_b += b;
        }
        let time = |result: &QueryResult| result.ms().map_or("failed".to_owned(), millis);
        let traffic = [a, b].map(|result| result.figures.traffic);
        table.push(
            [a.query.clone(), time(a), time(b), or_dash(times, change)]
                .into_iter()
                .chain(traffic.map(|traffic| or_dash(traffic, |traffic| count(traffic.gets))))
                .chain(traffic.map(|traffic| or_dash(traffic, |traffic| megabytes(traffic.bytes)))),
        );
    }
    if total_b > 0.0 {
        table.push([
            "Total".to_owned(),
            millis(total_a),
            millis(total_b),
            change((total_a, total_b)),
        ]);
    }
    table
}

fn change((a, b): (f64, f64)) -> String {
    if (b / a - 1.0).abs() <= NOISE {
        "no change".to_owned()
    } else if b < a {
        ratio(a / b) + " faster"
    } else {
        ratio(b / a) + " slower"
    }
}

#[cfg(test)]
mod tests {
    use crate::results::tests::save;

    #[test]
    fn a_failed_query_counts_for_neither_side() {
        let folder = tempfile::tempdir().unwrap();
        save(folder.path(), "off", "1", &[400]);
        save(folder.path(), "off", "2", &[900]);
        save(folder.path(), "adaptive", "1", &[100]);
        save(folder.path(), "adaptive", "2", &[]);
        let store = folder.path().join("fixed-50");
        let text = super::compare(&store.join("off"), &store.join("adaptive")).unwrap();
        let text = text.replace(' ', "");
        assert!(text.contains("|2|900|failed|-|"), "{text}");
        assert!(text.contains("|Total|400|100|4.00×faster|"), "{text}");
    }
}
