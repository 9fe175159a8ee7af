//! Rewrites a scan's expressions for the columns of one file.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::physical_plan::parquet::ParquetFileSchemaProvider;
use datafusion::logical_expr::ColumnarValue;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{self, lit};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

use crate::columns::{Column, Kind, Stored};

/// Reads a file by its Parquet types alone, whatever Arrow schema its writer has left in it.
#[derive(Debug)]
pub(super) struct StoredSchema {
    pub(super) has_views: bool,
}

impl ParquetFileSchemaProvider for StoredSchema {
    fn schema(&self, parquet: &SchemaDescriptor) -> Result<SchemaRef> {
        let (schema, mut leaves) = (
            parquet_to_arrow_schema(parquet, None)?,
            parquet.columns().iter(),
        );
        let fields = schema.fields().iter().map(|field| {
            match (with_int96_as_micros(field, &mut leaves), field.data_type()) {
                (field, DataType::Utf8) if self.has_views => retyped(&field, DataType::Utf8View),
                (field, _) => field,
            }
        });
        // DataFusion skips the adapter if this equals the table's schema. Yet a
        // file's column of the same name and type may be another column.
        let schema = Schema::new(Vec::from_iter(fields));
        Ok(Arc::new(schema.with_metadata([("stored", "true")])))
    }
}

fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// As nanoseconds, the years before 1677 and after 2262 would overflow.
fn with_int96_as_micros(
    field: &FieldRef,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
) -> FieldRef {
    let mut visit = |child: &FieldRef| with_int96_as_micros(child, leaves);
    let data_type = match field.data_type() {
        DataType::Struct(children) => DataType::Struct(children.iter().map(visit).collect()),
        DataType::List(element) => DataType::List(visit(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(visit(entries), *is_sorted),
        _ => match leaves.next().map(|leaf| leaf.physical_type()) {
            Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => return Arc::clone(field),
        },
    };
    retyped(field, data_type)
}

#[derive(Debug)]
pub(super) struct Adapters {
    /// Those of the scan's file schema, in its order.
    pub(super) columns: Vec<Column>,
    /// Whether no column of the table can be found by its name.
    pub(super) needs_ids: bool,
}

impl PhysicalExprAdapterFactory for Adapters {
    fn create(&self, logical: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let stored = Stored::new(file.fields());
        if self.needs_ids && !stored.has_ids() && !self.columns.is_empty() {
            return exec_err!(
                "A data file has no field ids, and the table has no name mapping \
                 (schema.name-mapping.default) to find its columns by"
            );
        }
        let at = |position: usize| -> Arc<dyn PhysicalExpr> {
            Arc::new(expressions::Column::new(
                file.field(position).name(),
                position,
            ))
        };
        let (mut fields, mut values) = (vec![], vec![]);
        for (index, field) in logical.fields().iter().enumerate() {
            let found = self.columns.get(index).map(|c| (c, stored.position(c)));
            let (field, value) = match found {
                // A virtual column. Both schemas end with those.
                None => (
                    Arc::clone(field),
                    at(file.fields().len() + index - logical.fields().len()),
                ),
                Some((column, None)) => (Arc::clone(field), lit(column.filler()?)),
                Some((column, Some(position))) => match file.field(position).data_type() {
                    stored if column.kind.is_cast_of(stored) => {
                        (retyped(field, stored.clone()), at(position))
                    }
                    _ => {
                        let (input, kind) = (at(position), Arc::new(column.kind.clone()));
                        (Arc::clone(field), Arc::new(Conform { input, kind }) as _)
                    }
                },
            };
            fields.push(field);
            values.push(value);
        }
        let renamed = Arc::new(Schema::new(fields));
        let casts = DefaultPhysicalExprAdapter::new(logical, renamed);
        Ok(Arc::new(Adapter { casts, values }))
    }
}

/// DataFusion's own adapter, which keeps casts fit for pruning, sees the file under the
/// table's names. Then each of those columns is replaced with its value in the file.
#[derive(Debug)]
struct Adapter {
    casts: DefaultPhysicalExprAdapter,
    values: Vec<Arc<dyn PhysicalExpr>>,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let replace = |expr: Arc<dyn PhysicalExpr>| {
            Ok(match expr.downcast_ref::<expressions::Column>() {
                Some(column) => Transformed::yes(Arc::clone(&self.values[column.index()])),
                None => Transformed::no(expr),
            })
        };
        self.casts.rewrite(expr)?.transform_up(replace).data()
    }
}

/// [`Kind::conform`] as an expression.
#[derive(Debug, Eq)]
struct Conform {
    input: Arc<dyn PhysicalExpr>,
    kind: Arc<Kind>,
}

// A derive can't compare an `Arc<dyn Trait>`: rust-lang/rust#78808.
impl PartialEq for Conform {
    fn eq(&self, other: &Self) -> bool {
        self.input.eq(&other.input) && self.kind == other.kind
    }
}

impl std::hash::Hash for Conform {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.input, &self.kind).hash(state);
    }
}

impl fmt::Display for Conform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "conform({})", self.input)
    }
}

impl PhysicalExpr for Conform {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.kind.data_type())
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.input.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let stored = self.input.evaluate(batch)?.into_array(batch.num_rows())?;
        self.kind.conform(&stored).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let (input, kind) = (children.swap_remove(0), Arc::clone(&self.kind));
        Ok(Arc::new(Self { input, kind }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.input.fmt_sql(f)
    }
}
