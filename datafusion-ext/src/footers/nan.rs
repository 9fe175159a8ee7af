//! Bounds leave out NaN, while DataFusion sorts it beyond them.

use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

fn has_nan(chunk: &ColumnChunkMetaData) -> bool {
    let count = chunk.statistics().and_then(|known| known.nan_count_opt());
    count.is_some_and(|count| count > 0)
}

/// `footer` without the bounds, and the column index, of the chunks in which it counts a NaN.
pub(super) fn without_false_bounds(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    if !(footer.row_groups().iter()).any(|group| group.columns().iter().any(has_nan)) {
        return Ok(footer);
    }
    let mut footer = footer.into_builder();
    let mut groups = footer.take_row_groups();
    let chunks = groups.iter_mut().flat_map(|group| group.columns_mut());
    for chunk in chunks.filter(|chunk| has_nan(chunk)) {
        let bare = chunk.clone().into_builder().clear_statistics();
        *chunk = (bare.set_column_index_offset(None))
            .set_column_index_length(None)
            .build()?;
    }
    Ok(footer.set_row_groups(groups).build())
}
