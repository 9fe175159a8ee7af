//! Lets `COPY` write a column from folder names to an Arrow file.
//!
//! Each source file gives that column a dictionary of its own, and an Arrow file can hold only one.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::prelude::{DataFrame, Expr};

pub(super) fn without_dictionaries(frame: DataFrame) -> Result<DataFrame> {
    let mut copy = match frame.logical_plan() {
        LogicalPlan::Copy(copy) if copy.file_type.get_ext() == "arrow" => copy.clone(),
        _ => return Ok(frame),
    };
    let columns = copy.input.schema().iter().map(|(table, field)| {
        let column = Expr::from((table, field));
        match plain(field.data_type()) {
            kind if kind == *field.data_type() => column,
            kind => cast(column, kind).alias_qualified(table.cloned(), field.name()),
        }
    });
    let input =
        LogicalPlanBuilder::from(Arc::clone(&copy.input)).project(Vec::from_iter(columns))?;
    copy.input = Arc::new(input.build()?);
    Ok(DataFrame::new(
        frame.into_parts().0,
        LogicalPlan::Copy(copy),
    ))
}

fn plain(kind: &DataType) -> DataType {
    let within = |field: &FieldRef| -> FieldRef {
        Arc::new(Field::clone(field).with_data_type(plain(field.data_type())))
    };
    match kind {
        DataType::Dictionary(_, values) => plain(values),
        DataType::List(item) => DataType::List(within(item)),
        DataType::LargeList(item) => DataType::LargeList(within(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(within).collect()),
        _ => kind.clone(),
    }
}
