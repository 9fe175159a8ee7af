//! Rules out files by what the log says of them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, NullArray, RecordBatch, RecordBatchOptions, UInt64Array,
};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee, collect_columns};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion_readahead::drops_nan;

use super::{Bounds, Summary};

/// Whether the columns of a row are all that decides `filter`.
pub(crate) fn depends_on_row_alone(filter: &Expr) -> bool {
    let is_outside = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
                | Expr::Exists(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::Placeholder(_)
        ))
    };
    !filter.is_volatile() && matches!(filter.exists(is_outside), Ok(false))
}

pub(crate) struct Filters {
    schema: SchemaRef,
    /// With the positions of its columns.
    each: Vec<(Arc<dyn PhysicalExpr>, Vec<usize>)>,
    by_bounds: Option<Arc<PruningPredicate>>,
    /// By column.
    drop_nan: Vec<bool>,
}

impl Filters {
    pub(super) fn new(session: &dyn Session, schema: &SchemaRef, filters: &[Expr]) -> Result<Self> {
        let (logical, mut each) = (DFSchema::try_from(Arc::clone(schema))?, vec![]);
        for filter in filters.iter().filter(|filter| depends_on_row_alone(filter)) {
            let filter = session.create_physical_expr(filter.clone(), &logical)?;
            let columns = Vec::from_iter(collect_columns(&filter).iter().map(|c| c.index()));
            each.push((filter, columns));
        }
        let builder = PruningPredicateBuilder::new()
            .with_file_schema(Arc::clone(schema))
            .with_max_in_list_size(session.config_options().execution.parquet.max_in_list_size);
        let all = conjunction_opt(each.iter().map(|(filter, _)| Arc::clone(filter)));
        let by_bounds = all.and_then(|all| builder.build(all));
        let drop_nan = schema.fields().iter().enumerate().map(|(at, field)| {
            field.data_type().is_floating() && by_bounds.as_ref().is_some_and(|p| drops_nan(p, at))
        });
        Ok(Self {
            schema: Arc::clone(schema),
            drop_nan: drop_nan.collect(),
            by_bounds,
            each,
        })
    }

    /// Sets of values, to one of which a row that passes must be equal in the `column`.
    pub(crate) fn choices(&self, column: &str) -> impl Iterator<Item = &HashSet<ScalarValue>> {
        let is_choice = move |known: &&LiteralGuarantee| {
            known.guarantee == Guarantee::In && known.column.name == column
        };
        let known = self.by_bounds.iter().flat_map(|p| p.literal_guarantees());
        known.filter(is_choice).map(|known| &known.literals)
    }

    /// Which files may hold a row that passes. A filter on constant columns is applied exactly.
    pub(crate) fn survivors(&self, summary: &Summary) -> Result<Vec<bool>> {
        let known = Known(self, summary);
        // As in DataFusion's own pruning, bounds that a filter fails on rule out nothing.
        let by_bounds = self.by_bounds.as_ref().and_then(|p| p.prune(&known).ok());
        let mut survivors = by_bounds.unwrap_or_else(|| vec![true; summary.rows.len()]);
        for (filter, columns) in &self.each {
            if (columns.iter()).all(|at| matches!(summary.columns[*at], Bounds::Constant(_))) {
                let selection = BooleanArray::from(survivors.clone());
                let passed = filter.evaluate_selection(&known.constants()?, &selection)?;
                let passed = passed.into_array(survivors.len())?;
                for (survives, passed) in survivors.iter_mut().zip(as_boolean_array(&passed)?) {
                    *survives &= passed == Some(true);
                }
            }
        }
        Ok(survivors)
    }
}

struct Known<'a>(&'a Filters, &'a Summary);

impl Known<'_> {
    fn bounds(&self, column: &Column) -> Option<&Bounds> {
        self.1
            .columns
            .get(self.0.schema.index_of(&column.name).ok()?)
    }

    /// One `end` of the bounds of `column`, where they hold for all that the filters may keep.
    fn true_bound(
        &self,
        column: &Column,
        end: fn(&Bounds) -> Option<&ArrayRef>,
    ) -> Option<ArrayRef> {
        let at = self.0.schema.index_of(&column.name).ok()?;
        match self.1.columns.get(at)? {
            bounds @ Bounds::Range { hides_nan, .. } if !self.0.drop_nan[at] => {
                nullif(end(bounds)?, &BooleanArray::from(hides_nan.clone())).ok()
            }
            bounds => end(bounds).cloned(),
        }
    }

    /// A row for each file.
    fn constants(&self) -> Result<RecordBatch> {
        let files = self.num_containers();
        let arrays = Vec::from_iter(self.1.columns.iter().map(|bounds| match bounds {
            Bounds::Constant(values) => Arc::clone(values),
            _ => Arc::new(NullArray::new(files)) as ArrayRef,
        }));
        let fields = self.0.schema.fields().iter().zip(&arrays);
        let fields =
            fields.map(|(field, array)| Field::new(field.name(), array.data_type().clone(), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let options = RecordBatchOptions::new().with_row_count(Some(files));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }
}

impl PruningStatistics for Known<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.true_bound(column, Bounds::min)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.true_bound(column, Bounds::max)
    }

    fn num_containers(&self) -> usize {
        self.1.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let (bounds, rows) = (self.bounds(column)?, self.1.rows.iter().enumerate());
        let nulls = rows.map(|(file, rows)| bounds.nulls(file, rows));
        Some(Arc::new(UInt64Array::from_iter(nulls)))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.1.rows.clone()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
