//! Lets `COPY` write a column from folder names to an Arrow file.
//!
//! Each source file gives that column a dictionary of its own, and an Arrow file can hold only one.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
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
        match field.data_type() {
            DataType::Dictionary(_, values) => {
                cast(column, DataType::clone(values)).alias_qualified(table.cloned(), field.name())
            }
            _ => column,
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
