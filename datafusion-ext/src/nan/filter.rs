//! Whether a filter drops NaN.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::physical_optimizer::pruning::PruningPredicate;

/// Whether `filter` keeps no row that has a NaN in the float column at `column` of its schema,
/// as `x = 1` and `x BETWEEN 1 AND 2`. It may then prune by bounds that leave out NaN.
pub fn drops_nan(filter: &PruningPredicate, column: usize) -> bool {
    let schema = filter.schema();
    let greatest = f64::from_bits(u64::MAX >> 1);
    let ends = [[-greatest, f64::NEG_INFINITY], [f64::INFINITY, greatest]];
    let files = ends.into_iter().map(|end| spanning(schema, column, end));
    let files = files.collect::<Option<_>>();
    let files = files.map(|files| PrunableStatistics::new(files, Arc::clone(schema)));
    let are_kept = files.and_then(|files| filter.prune(&files).ok());
    are_kept.is_some_and(|are_kept| !are_kept.contains(&true))
}

/// A file of which only the bounds of one column are known.
fn spanning(schema: &SchemaRef, column: usize, bounds: [f64; 2]) -> Option<Arc<Statistics>> {
    let kind = schema.fields().get(column)?.data_type();
    let [min, max] = bounds.map(|bound| ScalarValue::from(bound).cast_to(kind).ok());
    let mut statistics = Statistics::new_unknown(schema);
    let known = &mut statistics.column_statistics[column];
    (known.min_value, known.max_value) = (Precision::Exact(min?), Precision::Exact(max?));
    Some(Arc::new(statistics))
}
