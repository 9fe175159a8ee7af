//! Lays `EXPLAIN ANALYZE` out for a person, and adds the statement's summary.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::common::cast::as_string_array;

use super::Summary;

const WIDTH: usize = 100;

pub(super) fn readable(report: &RecordBatch, summary: &Summary) -> Result<RecordBatch> {
    let (kinds, plans) = (
        as_string_array(report.column(0))?,
        as_string_array(report.column(1))?,
    );
    let kinds = kinds.iter().chain([Some("Summary")]);
    let plans = plans
        .iter()
        .map(|plan| plan.map(lay_out))
        .chain([Some(summary.to_string())]);
    let columns = [StringArray::from_iter(kinds), StringArray::from_iter(plans)];
    let columns = columns.map(|column| Arc::new(column) as _);
    Ok(RecordBatch::try_new(report.schema(), columns.into())?)
}

/// Puts each operator's metrics below it, without those that are zero.
fn lay_out(plan: &str) -> String {
    let mut lines = vec![];
    for line in plan.lines() {
        let text = line.trim_start();
        let indent = &line[..line.len() - text.len()];
        let below = format!("{indent}  : ");
        let (operator, metrics) = (text.strip_suffix(']'))
            .and_then(|text| text.rsplit_once(", metrics=["))
            .unwrap_or((text, ""));
        fill(
            &mut lines,
            items(operator),
            indent,
            &format!("{indent}      "),
        );
        fill(
            &mut lines,
            items(metrics).filter(|metric| !is_zero(metric)),
            &below,
            &below,
        );
    }
    lines.join("\n")
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split_inclusive(", ")
}

/// Rows, and what read-ahead did, are news even when they are none.
fn is_zero(metric: &str) -> bool {
    let Some((name, value)) = metric.split_once('=') else {
        return false;
    };
    let mut digits = value.chars().filter(char::is_ascii_digit).peekable();
    let is_news = name.starts_with("output_rows") || name.starts_with("readahead_");
    !is_news && digits.peek().is_some() && digits.all(|digit| digit == '0')
}

/// Breaks lines between items, and within one only if it has no line of room.
fn fill<'a>(
    lines: &mut Vec<String>,
    items: impl Iterator<Item = &'a str>,
    first: &str,
    rest: &str,
) {
    // A deep plan is indented past the margin.
    let room = WIDTH.saturating_sub(rest.len()).max(WIDTH / 2);
    let words = items.flat_map(|item| item.split_inclusive(move |c| c == ' ' && item.len() > room));
    let (mut prefix, mut line) = (first, String::new());
    for word in words {
        if !line.is_empty() && line.chars().count() + word.chars().count() > room {
            lines.push(format!("{prefix}{}", line.trim_end()));
            (prefix, line) = (rest, String::new());
        }
        line += word;
    }
    if !line.is_empty() {
        lines.push(format!("{prefix}{}", line.trim_end_matches([',', ' '])));
    }
}
