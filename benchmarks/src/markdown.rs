//! Tables that read well both as Markdown and on a terminal.

use std::fmt;

pub(crate) struct Table {
    /// The header, and then the body.
    rows: Vec<Vec<String>>,
    /// How many columns, from the left, are names and not figures.
    names: usize,
}

impl Table {
    pub(crate) fn new(names: &[&str], figures: &[&str]) -> Self {
        let header = names.iter().chain(figures).map(|title| title.to_string());
        Self {
            rows: vec![header.collect()],
            names: names.len(),
        }
    }

    pub(crate) fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).fold(3, usize::max)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        let rule = widths.iter().enumerate().map(|(column, width)| {
            "-".repeat(width - 1) + if column < self.names { "-" } else { ":" }
        });
        let rule = rule.collect();
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (column, width) in widths.iter().enumerate() {
                let cell = row.get(column).map_or("", String::as_str);
                if column < self.names {
                    write!(f, "| {cell:<width$} ")?;
                } else {
                    write!(f, "| {cell:>width$} ")?;
                }
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// A figure that may not have been measured.
pub(crate) fn or_dash<T>(figure: Option<T>, format: impl FnOnce(T) -> String) -> String {
    figure.map_or("-".to_owned(), format)
}

pub(crate) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub(crate) fn millis(ms: f64) -> String {
    if ms < 10.0 {
        format!("{ms:.1}")
    } else {
        count(ms.round() as u64)
    }
}

pub(crate) fn megabytes(bytes: u64) -> String {
    let megabytes = bytes as f64 / 1e6;
    if megabytes < 1000.0 {
        format!("{megabytes:.1}")
    } else {
        count(megabytes.round() as u64)
    }
}

pub(crate) fn ratio(ratio: f64) -> String {
    format!("{ratio:.2}×")
}
