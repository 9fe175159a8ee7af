//! The first rows of a result, as text.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use pyo3::IntoPyObject;

/// Becomes the `dict` that `_display.py` lays out.
#[derive(IntoPyObject)]
pub(crate) struct Preview {
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
    has_more: bool,
    is_report: bool,
}

pub(crate) fn preview(
    schema: &Schema,
    batches: &[RecordBatch],
    limit: usize,
    is_report: bool,
) -> Result<Preview, ArrowError> {
    let (options, mut rows) = (FormatOptions::new().with_null("NULL"), vec![]);
    for batch in batches {
        let columns = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in (0..batch.num_rows()).take(limit - rows.len()) {
            let cells = columns
                .iter()
                .map(|column| column.value(row).try_to_string());
            rows.push(cells.collect::<Result<_, _>>()?);
        }
    }
    Ok(Preview {
        columns: schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect(),
        has_more: batches.iter().map(RecordBatch::num_rows).sum::<usize>() > rows.len(),
        rows,
        is_report,
    })
}
