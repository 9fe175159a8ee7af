//! Makes a table of another library's Arrow data, without copying it.
#![expect(unsafe_code, reason = "Arrow's C interface passes pointers")]

use std::sync::Arc;

use arrow::array::{
    Array, ArrayReader, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array,
};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow::ffi_stream::ArrayStreamReader;
use datafusion::datasource::MemTable;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::exception;
use crate::stream::CAPSULE;

pub(crate) fn table(data: &Bound<'_, PyAny>) -> PyResult<MemTable> {
    let (field, arrays) = match data.hasattr("__arrow_c_stream__")? {
        true => stream(data)?,
        false => array(data)?,
    };
    let has_null_rows = arrays.iter().any(|rows| rows.null_count() > 0);
    let (DataType::Struct(columns), false) = (field.data_type(), has_null_rows) else {
        return Err(PyTypeError::new_err(
            "A table needs named columns, but this is an array",
        ));
    };
    let schema = Arc::new(Schema::new(columns.clone()).with_metadata(field.metadata().clone()));
    let batches = arrays.iter().map(|rows| {
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let columns = rows.as_struct().columns().to_vec();
        RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options).map_err(exception)
    });
    let batches = batches.collect::<PyResult<Vec<_>>>()?;
    MemTable::try_new(schema, vec![batches]).map_err(exception)
}

/// A stream is read to its end now, since it may not be readable twice.
fn stream(data: &Bound<'_, PyAny>) -> PyResult<(Field, Vec<ArrayRef>)> {
    let capsule = data
        .call_method0("__arrow_c_stream__")?
        .cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(CAPSULE))?;
    // SAFETY: by its name the capsule holds a stream. This moves it out and leaves a released one.
    let reader = unsafe { ArrayStreamReader::from_raw(stream.cast().as_ptr()) };
    let (py, mut reader, mut arrays) = (data.py(), reader.map_err(exception)?, vec![]);
    while let Some(array) = py.detach(|| reader.next()) {
        py.check_signals()?;
        arrays.push(array.map_err(exception)?);
    }
    Ok((Field::clone(reader.field()), arrays))
}

fn array(data: &Bound<'_, PyAny>) -> PyResult<(Field, Vec<ArrayRef>)> {
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        data.call_method0("__arrow_c_array__")?.extract()?;
    let schema = schema
        .pointer_checked(Some(c"arrow_schema"))?
        .cast::<FFI_ArrowSchema>();
    let array = array
        .pointer_checked(Some(c"arrow_array"))?
        .cast::<FFI_ArrowArray>();
    // SAFETY: by their names the capsules, which are still alive, hold an array and its schema.
    let array = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.as_ptr()), schema.as_ref()) };
    let array = make_array(array.map_err(exception)?);
    Ok((Field::new("", array.data_type().clone(), true), vec![array]))
}
