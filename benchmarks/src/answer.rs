//! Whether two runs of a query gave the same answer, as far as SQL fixes it.

#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Serialize};

/// Sums of floats depend on the order in which partitions finish.
const FLOAT_TOLERANCE: f64 = 1e-9;

type Row = Vec<String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) rows: Vec<Row>,
    pub(crate) float_columns: Vec<usize>,
    /// The columns by which the rows are sorted.
    pub(crate) sort_columns: Vec<usize>,
    /// Whether a LIMIT ends the rows, and so chooses freely among ties with the last.
    pub(crate) cut_at_end: bool,
    /// Likewise for an OFFSET and the first.
    pub(crate) cut_at_start: bool,
}

impl Answer {
    pub(crate) fn of(schema: &Schema, batches: &[RecordBatch]) -> Result<Self> {
        let options = FormatOptions::new().with_null("NULL");
        let mut rows = Vec::new();
        for batch in batches {
            let columns = batch.columns().iter();
            let columns = columns.map(|column| ArrayFormatter::try_new(column, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            for row in 0..batch.num_rows() {
                rows.push(
                    columns
                        .iter()
                        .map(|column| column.value(row).to_string())
                        .collect(),
                );
            }
        }
        let is_float = |column: &usize| schema.field(*column).data_type().is_floating();
        let float_columns = (0..schema.fields().len()).filter(is_float).collect();
        Ok(Self {
            rows,
            float_columns,
            ..Self::default()
        })
    }

    /// Fails with the first difference from `expected`.
    pub(crate) fn check(&self, expected: &Self) -> Result<()> {
        let (found, wanted) = (self.rows.len(), expected.rows.len());
        ensure!(found == wanted, "{found} rows instead of {wanted}");
        for (found, wanted) in self.rows.iter().zip(&expected.rows) {
            ensure!(
                found.len() == wanted.len()
                    && expected.agree(found, wanted, expected.sort_columns.iter().copied()),
                "{found:?} in the place of {wanted:?}"
            );
        }
        let [found, wanted] = [self, expected].map(|answer| {
            let rows = answer.rows.iter().enumerate();
            let rows = rows.filter(|(position, _)| !expected.is_tied_at_cut(*position));
            let mut rows: Vec<_> = rows.map(|(_, row)| row).collect();
            rows.sort_by_cached_key(|row| expected.exact_cells_first(row));
            rows
        });
        for (found, wanted) in found.into_iter().zip(wanted) {
            ensure!(
                expected.agree(found, wanted, 0..wanted.len()),
                "{found:?} instead of {wanted:?}"
            );
        }
        Ok(())
    }

    fn is_tied_at_cut(&self, position: usize) -> bool {
        let is_tied = |edge: Option<&Row>| {
            let keys = self.sort_columns.iter().copied();
            edge.is_some_and(|edge| self.agree(&self.rows[position], edge, keys))
        };
        (self.cut_at_start && is_tied(self.rows.first()))
            || (self.cut_at_end && is_tied(self.rows.last()))
    }

    /// A sort key on which a float's last digits have the least say.
    fn exact_cells_first<'a>(&self, row: &'a Row) -> (Vec<&'a String>, &'a Row) {
        let exact = (0..row.len()).filter(|column| !self.float_columns.contains(column));
        (exact.map(|column| &row[column]).collect(), row)
    }

    fn agree(&self, a: &Row, b: &Row, mut columns: impl Iterator<Item = usize>) -> bool {
        columns.all(|column| {
            let (a, b) = (&a[column], &b[column]);
            a == b
                || (self.float_columns.contains(&column) && are_close(a, b, 0.0, FLOAT_TOLERANCE))
        })
    }

    /// Checks TPC-H query `number` at scale factor 1 against TPC's published answer.
    pub(crate) fn check_tpch(&self, number: u32) -> Result<()> {
        let Some(published) = tpchgen::q_and_a::answers_sf1::answer(number as i32) else {
            bail!("TPC-H has no query {number}");
        };
        let expected: Vec<_> = published.trim().lines().skip(1).collect();
        // TPC shows only the first rows of these, and our texts have no LIMIT.
        let is_prefix = [2, 3, 10, 18, 21].contains(&number);
        let (found, wanted) = (self.rows.len(), expected.len());
        ensure!(
            found == wanted || (is_prefix && found > wanted),
            "{found} rows instead of {wanted}"
        );
        // tpchgen's copy of this answer has lost the last two digits of each key.
        let damaged_columns = usize::from(number == 11);
        for (found, line) in self.rows.iter().zip(expected) {
            let wanted: Vec<_> = line.split('|').map(str::trim).collect();
            let agree = found
                .iter()
                .zip(&wanted)
                .skip(damaged_columns)
                .all(|(found, wanted)| {
                    // TPC rounds to cents, and its own averages are a few cents off.
                    found.trim() == *wanted
                        || (wanted.contains('.') && are_close(found, wanted, 0.01, 1e-7))
                });
            ensure!(
                agree && found.len() == wanted.len(),
                "{found:?} instead of {wanted:?}"
            );
        }
        Ok(())
    }
}

fn are_close(a: &str, b: &str, absolute: f64, relative: f64) -> bool {
    let (Ok(a), Ok(b)) = (a.parse::<f64>(), b.parse::<f64>()) else {
        return false;
    };
    (a - b).abs() <= absolute.max(relative * a.abs().min(b.abs()))
}
